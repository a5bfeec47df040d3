"""The holdout of domain generalisation.

Each class of a source domain is divided 80:10:10 for training, validation and testing. What a
held-out domain does not give to testing is halved between support sets and oracles' validation
images. In data that has no domains, the attributes stand for them.
"""

from dataclasses import replace
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from zoo import Collection, Holdout, Partition, Split, ZooError
from zoo_builtin.shifts.groups import groups_of


class LeaveDomainOut(Holdout):
    """Holdout: train on every domain but one, which the shift `domain` then brings in."""

    domain: str | None = None
    """The one to leave out. By default, the last by name."""
    test: Annotated[float, Field(gt=0, le=1)] = 0.8
    """Its share for testing. Support sets and oracles' validation images come from the rest."""

    def for_smoke(self) -> Self:
        return replace(self, domain=None, test=0.2)  # Of five images, two are left for shots.

    def held_out(self, in_domain: np.ndarray) -> np.ndarray:
        """Which domains training never gets, given which of them is `domain`."""
        return in_domain

    def strata(self, domain_numbers: np.ndarray, held_out: np.ndarray) -> np.ndarray:
        """Numbers for the groups of domains, in each of which every class is divided by itself."""
        return held_out

    def source_share(self, images: int) -> float:
        """The share of a source group of this size for testing, and again for validation."""
        return 0.1

    def divide(self, data: Collection, rng: np.random.Generator) -> Partition:
        names, domain_numbers = np.unique(domains_of(data), return_inverse=True)
        wanted = (self.domain or names[-1]).lower()
        if wanted not in names:
            raise ZooError(f"There is no domain '{self.domain}'. Choose from: {', '.join(names)}.")
        if len(names) == 1:
            raise ZooError(f"The dataset has only the domain '{wanted}'.")
        held_out = self.held_out(names == wanted)[domain_numbers]
        groups = len(names) * data.labels["class"] + self.strata(domain_numbers, held_out)
        quantile = np.empty(len(data))  # Each image's rank in its shuffled group, from 0 to 1.
        share = np.empty(len(data))
        for group in groups_of(groups):
            members = rng.permutation(group)
            quantile[members] = (np.arange(len(members)) + 0.5) / len(members)
            share[members] = self.source_share(len(members))
        test_end = np.where(held_out, self.test, share)
        validation_end = test_end + np.where(held_out, (1 - self.test) / 2, share)
        part = (quantile < validation_end).astype(int) + (quantile < test_end)
        train, validation, test = (np.flatnonzero(part == number) for number in range(3))
        return Partition(train, validation, test, np.flatnonzero(held_out))


def domains_of(images: Collection | Split) -> np.ndarray:
    """Each image's domain, in lower case: its `domain` tag, or else its attribute."""
    if "domain" in (tags := images.tags):
        return tags["domain"]
    if "attribute" in images.labels:
        return np.char.lower(images.classes["attribute"])[images.labels["attribute"]]
    raise ZooError("The dataset has no domains. Use domain_folders, say.")
