"""The one thing that has changed in a target, from what the monitors report, and its words."""

from dataclasses import dataclass
from math import hypot
from typing import Literal

import numpy as np

from zoo.core.class_names import titles
from zoo.core.defaults import SHIFT_TEST, UNFAMILIAR
from zoo.engine.scoring.intervals import Interval, wilson
from zoo.field.inspection import Inspection

Kind = Literal["none", "appearance", "mix", "unfamiliar", "accuracy"]

NOTABLE_SHARE = 0.2
"""More unfamiliar images than this are a finding. About 5% of ordinary ones pass for such."""
DOUBTS = (
    (50, "a slight change may hide"),
    (3, "only a large change would show"),
    (0, "no change could show"),
)
"""What so many distinct images leave open."""


@dataclass(frozen=True)
class Finding:
    """Three sentences for a person."""

    explanation: str
    certainty: str
    advice: str


def what_changed(seen: Inspection) -> Kind:
    """Changed images draw a model to some classes, so appearance comes before the mix."""
    looks_changed = seen.report(SHIFT_TEST).level != "none"
    if _unfamiliar_share(seen).low > NOTABLE_SHARE:
        if not looks_changed or seen.is_unrelated:
            return "unfamiliar"
        # New things also look new. The camera has changed only if the familiar things show it.
        marks = seen.report(UNFAMILIAR).unfamiliar
        assert marks is not None
        if seen.report(SHIFT_TEST, among=~marks).level == "none":
            return "unfamiliar"
    if looks_changed:
        return "appearance"
    if seen.estimate.mix_changed:
        return "mix"
    return "accuracy" if clear_loss(seen) else "none"


def in_words(kind: Kind, seen: Inspection) -> Finding:
    """What was found, how sure that is, and what to do."""
    is_adapted = seen.reference is not None and seen.reference.written_by == "adapt"
    usual = "those that the model was adapted to" if is_adapted else "the source's"
    count = len(seen.target.distinct)
    images = f"{count:,} distinct image{'' if count == 1 else 's'}"
    if kind == "appearance":
        report = seen.report(SHIFT_TEST)
        *others, last = report.changes or [""]
        how = f"{', '.join(others)} and {last}" if others else last
        return Finding(
            f"The images are {how} than {usual}." if how else f"The images look unlike {usual}.",
            f"Neither chance nor another mix of classes explains this in {images}.",
            "Adapt the model to them, which needs no labels.",
        )
    if kind == "unfamiliar":
        share = _unfamiliar_share(seen)
        return Finding(
            f"{share.value:.0%} of the images resemble no class that the model knows.",
            f"Judging by {images}, the share is {share.low:.0%} to {share.high:.0%}. "
            "About 5% is usual.",
            "Do not adapt without labels, which would leave their answers wrong. Look at them, "
            "and label some if they show new classes, or known ones in another style.",
        )
    if kind == "mix":
        return Finding(
            f"The images look like {usual}, but the mix of classes differs: {_largest_move(seen)}.",
            f"Chance does not explain this in {images}.",
            "Another mix does the model no harm. If it will last, adapting to it can still help.",
        )
    if kind == "accuracy":
        return Finding(
            f"The images look like {usual}, yet the model seems less accurate on them.",
            f"This rests only on an estimate, from {images}.",
            "Label some, to measure it.",
        )
    doubt = next(text for least, text in DOUBTS if count >= least)
    return Finding(
        f"The images look like {usual}, and nothing shows that their classes differ.",
        f"This rests on {images}, in which {doubt}.",
        "Keep the model as it is.",
    )


def clear_loss(seen: Inspection) -> Interval | None:
    """The fall from the source's accuracy to the estimate, if its interval lies above 0."""
    before, now = seen.source_accuracy, seen.estimated_accuracy
    if before is None or now is None:
        return None
    loss = before.value - now.value
    low = loss - hypot(before.value - before.low, now.high - now.value)
    high = loss + hypot(before.high - before.value, now.value - now.low)
    return Interval(loss, low, high) if low > 0 else None


def answer_shares(seen: Inspection) -> np.ndarray:
    """Each output's share of the model's answers, which are those of `zoo predict`."""
    counts = np.bincount(seen.answers, minlength=len(seen.model.classes["class"]))
    return np.asarray(counts / counts.sum())


def _unfamiliar_share(seen: Inspection) -> Interval:
    return wilson(seen.unfamiliar or 0.0, len(seen.target.distinct))


def _largest_move(seen: Inspection) -> str:
    now, before = answer_shares(seen), seen.source_mix
    k = int((now if before is None else now - before).argmax())
    names = seen.model.classes["class"]
    text = f"the model takes {_percent(now[k])} of them for '{titles(names)[names[k]]}'"
    return text if before is None else f"{text}, which made up {_percent(before[k])}"


def _percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.02 else f"{share:.0%}"
