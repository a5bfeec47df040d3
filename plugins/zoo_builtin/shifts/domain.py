"""Shifted images that come with the dataset."""

from typing import Literal

import numpy as np

from zoo import Holdout, Shift, Split, ZooError
from zoo_builtin.shifts.leave_domain_out import LeaveDomainOut, domains_of

USE_A_HOLDOUT = "To keep a domain from training, use the holdout leave_domain_out or single_domain."


class Domain(Shift):
    """One of the dataset's own domains that training did not get, in the classes that it saw."""

    folder: str | None = None
    """The domain's name. By default, all that training did not get, mixed."""

    @property
    def level(self) -> Literal["low"]:
        return "low"

    @property
    def segment(self) -> str:
        return self.folder or "domain"

    def applies_to(self, holdout: Holdout) -> bool:
        if self.folder is None or not isinstance(holdout, LeaveDomainOut) or holdout.domain is None:
            return True
        return bool(holdout.held_out(np.array(self.folder.lower() == holdout.domain.lower())))

    def for_smoke(self) -> "Domain":
        return _SmokeDomain()

    def apply(self, split: Split, rng: np.random.Generator) -> Split:
        if split.reserved and np.isin(split.ids, split.reserved.ids).any():
            raise ZooError(
                "An earlier shift has already brought in reserved images. To have several "
                "domains in one stream, put them in a `sequence` or in `mixed`."
            )
        if self.folder is not None:
            return _named_domain(split, self.folder.lower())
        if held_out := _held_out_domains(split):
            return held_out
        raise ZooError(f"There are no images of a domain that training lacked. {USE_A_HOLDOUT}")


class _SmokeDomain(Domain):
    """The embedded data has no domains, so unless a holdout makes some, its clean images do."""

    def apply(self, split: Split, rng: np.random.Generator) -> Split:
        return _held_out_domains(split) or split


def _known_classes(split: Split) -> np.ndarray:
    """Those of the training images. Data with none is for a finished model, which knows all."""
    seen = split.seen_in_training("class")
    return seen if len(seen) else np.arange(len(split.classes["class"]))


def _held_out_domains(split: Split) -> Split | None:
    classes, reserved = _known_classes(split), split.reserved
    if reserved and (held_out := reserved.take(np.isin(reserved.labels["class"], classes))):
        return held_out
    if "domain" not in split.tags:
        return None
    # A published test part may have domains of its own, which no holdout had to reserve.
    is_new = ~np.isin(split.tags["domain"], split.seen_in_training("domain"))
    return split.take(is_new & np.isin(split.labels["class"], classes))


def _named_domain(split: Split, name: str) -> Split:
    everything = Split.join([split, split.reserved]) if split.reserved else split
    if "domain" in split.take(np.arange(0)).tags:  # Of no images, so that no text is copied.
        is_named, trained = everything.has_tag("domain", name), split.seen_in_training("domain")
    else:
        is_named = domains_of(everything) == name
        trained = np.char.lower(split.classes["attribute"])[split.seen_in_training("attribute")]
    if name in trained:
        raise ZooError(
            f"Training got the domain '{name}', so it is no shift: `iid` gives such images. "
            f"{USE_A_HOLDOUT}"
        )
    if not is_named.any():
        others = ", ".join(np.setdiff1d(domains_of(everything), trained))
        raise ZooError(
            f"There is no domain '{name}' in this part of the data. "
            + (f"Choose from: {others}." if others else "It has only the source's domains.")
        )
    named = everything.take(is_named)
    return named.take(np.isin(named.labels["class"], _known_classes(split)))
