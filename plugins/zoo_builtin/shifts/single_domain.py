"""The holdout of single-source domain generalisation."""

import numpy as np

from zoo_builtin.shifts.leave_domain_out import LeaveDomainOut


class SingleDomain(LeaveDomainOut):
    """Holdout: train on one domain. The shift `domain` then brings in each of the others."""

    domain: str | None = None
    """The one to train on. By default, the last by name."""

    def held_out(self, in_domain: np.ndarray) -> np.ndarray:
        return ~in_domain
