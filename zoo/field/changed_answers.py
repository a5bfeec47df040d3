"""Where two models answer the same images differently."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from zoo.field.exhibits import Picture
from zoo.field.inspection import Inspection

MOST_MOVES = 20
MOST_EXAMPLES = 12


class Change(NamedTuple):
    """An image whose answer changed. Its label is empty if it has none."""

    picture: Picture
    before: str
    after: str
    label: str


@dataclass(frozen=True)
class ChangedAnswers:
    """These are counts of answers. They say what changed, and not whether it helped."""

    before: list[str]
    after: list[str]
    """Each image's answer."""
    examples: list[Change]
    """Drawn at random, one of a scene. None has trained either model, which it would flatter."""
    spoiled: list[Change]
    """Likewise, of the labelled images that were right before."""

    @classmethod
    def between(cls, before: Inspection, after: Inspection) -> Self:
        """Both are of one sample. A class that both models have goes by its name in `after`."""
        target, names = after.target, after.model.classes["class"]

        def as_after(own: list[str]) -> np.ndarray:
            outputs = zip(own, after.model.outputs_for(own), strict=True)
            return np.array([name if k is None else names[k] for name, k in outputs], object)

        old = as_after(list(before.model.classes["class"]))[before.answers]
        new = np.array(names, object)[after.answers]
        given, places = np.unique(target.labels, return_inverse=True)
        labels = as_after(given.tolist())[places]
        changed = target.distinct[(old != new)[target.distinct]]  # The sample is in random order.
        changed = changed[~(before.is_taught | after.is_taught)[changed]]

        def shown(places: np.ndarray) -> list[Change]:
            return [
                Change(one, old[one.place], new[one.place], labels[one.place])
                for one in Picture.at(places[:MOST_EXAMPLES], target.sample.collection, after.model)
            ]

        spoiled = changed[(old == labels)[changed]]
        return cls(old.tolist(), new.tolist(), shown(changed), shown(spoiled))

    def facts(self) -> dict[str, Any]:
        """For the JSON. `moves` has the commonest changes: from, to, and of how many images."""
        old, new = Counter(self.before), Counter(self.after)
        moves = Counter((a, b) for a, b in zip(self.before, self.after, strict=True) if a != b)
        return {
            "images": len(self.before),
            "changed": moves.total(),
            "by_class": {n: {"before": old[n], "after": new[n]} for n in sorted(old | new)},
            "moves": [[*pair, count] for pair, count in moves.most_common(MOST_MOVES)],
        }
