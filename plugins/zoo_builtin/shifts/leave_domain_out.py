"""The holdout of domain generalisation."""

from dataclasses import replace
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from zoo import Collection, Holdout, Partition, ZooError

HELD = 0.1
"""The share of the other domains for validation, and again for testing."""


class LeaveDomainOut(Holdout):
    """Holdout: train on every domain but one, which the shift `domain` then brings in."""

    domain: str | None = None
    """The one to leave out. By default, the last by name."""
    test: Annotated[float, Field(gt=0, le=1)] = 0.8
    """Its share for testing. Support sets and oracles' validation images come from the rest."""

    def for_smoke(self) -> Self:
        return replace(self, domain=None)

    def held_out(self, in_domain: np.ndarray) -> np.ndarray:
        """Which images training never gets, given which are in `domain`."""
        return in_domain

    def divide(self, data: Collection, rng: np.random.Generator) -> Partition:
        if "domain" in data.tags:
            domains = data.tags["domain"]
        elif "attribute" in data.labels:
            domains = np.char.lower(data.classes["attribute"])[data.labels["attribute"]]
        else:
            raise ZooError("The dataset has no domains. Use domain_folders, say.")
        names = np.unique(domains).tolist()
        wanted = (self.domain or names[-1]).lower()
        if wanted not in names:
            raise ZooError(f"There is no domain '{self.domain}'. Choose from: {', '.join(names)}.")
        left_out, place = self.held_out(domains == wanted), np.empty(len(data))
        groups = 2 * data.labels["class"] + left_out
        for group in np.unique(groups):
            members = rng.permutation(np.flatnonzero(groups == group))
            place[members] = (np.arange(len(members)) + 0.5) / len(members)
        tests = np.where(left_out, self.test, HELD)
        validations = tests + np.where(left_out, (1 - self.test) / 2, HELD)
        part = (place < validations).astype(int) + (place < tests)
        train, validation, test = (np.flatnonzero(part == number) for number in range(3))
        return Partition(train, validation, test, np.flatnonzero(left_out))
