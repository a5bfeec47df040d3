"""The holdout of single-source domain generalisation."""

from typing import Annotated

import numpy as np
from pydantic import Field

from zoo_builtin.shifts.leave_domain_out import LeaveDomainOut


class SingleDomain(LeaveDomainOut):
    """Holdout: train on one domain. The shift `domain` then brings in each of the others."""

    domain: str | None = None
    """The one to train on. By default, the last by name."""
    test: Annotated[float, Field(gt=0, le=1)] = 0.8
    """Each other domain's share for testing. The rest is for support sets and oracles."""

    def held_out(self, in_domain: np.ndarray) -> np.ndarray:
        return ~in_domain

    def strata(self, domain_numbers: np.ndarray, held_out: np.ndarray) -> np.ndarray:
        return domain_numbers

    def source_share(self, images: int) -> float:
        # One domain may have few images of a class, of which a tenth would round to none.
        return 1 / images if 3 <= images < 10 else super().source_share(images)
