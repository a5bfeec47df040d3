"""Keep a mistyped label from becoming a class."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile
from operator import eq

import numpy as np

from zoo.core.class_names import folded
from zoo.core.contracts.dataset import Collection
from zoo.core.contracts.model import Model
from zoo.core.errors import ZooError
from zoo.models.classes.evidence import Evidence, Examples

RARE = 2
"""A label that is given no more often than this may be a slip."""
COMMON = 5
"""A class that has this many times as many images as the slip is what was meant."""

_folded = lru_cache(2**16)(folded)


def refuse_mistyped(data: Collection, where: str) -> None:
    """For images to train on: raise for a rare class that is spelt nearly as a common one."""
    names = data.classes["class"]
    counts = np.bincount(data.labels["class"], minlength=len(names))
    for k in np.flatnonzero((counts > 0) & (counts <= RARE)).tolist():
        common = [names[other] for other in np.flatnonzero(counts >= COMMON * counts[k]).tolist()]
        if meant := _meant(names[k], common):
            raise _mistyped(where, names[k], int(counts[k]), meant)


def refuse_mistyped_new(model: Model, examples: Examples) -> None:
    """Raise for a class that the model lacks, but has in nearly that spelling: if it is rare, or
    if it stands in that class's place and the model takes its images for that class."""
    own, outputs = model.classes["class"], model.outputs_for(examples.names)
    for k, name in enumerate(examples.names):
        if outputs[k] is None and (meant := _meant(name, [*own, *model.aliases])):
            count, (output,) = int((examples.labels == k).sum()), model.outputs_for([meant])
            if count <= RARE or (
                output not in outputs
                and Evidence.gather(examples, [k], 32).own_answers() == {k: output}
            ):
                raise _mistyped(examples.where, name, count, meant)


def _mistyped(where: str, name: str, count: int, meant: str) -> ZooError:
    return ZooError(
        f"In {where}, {count:,} image{' has' if count == 1 else 's have'} the label '{name}'. Did "
        f"you mean '{meant}'? If it is a class of its own, give it more images, beside '{meant}'."
    )


def _meant(name: str, choices: Sequence[str]) -> str | None:
    """One slip leaves the first letter or the last in place, which rules out most at once."""
    typed = _folded(name)
    for one in choices:
        meant = _folded(one)
        if (typed[:1] == meant[:1] or typed[-1:] == meant[-1:]) and _is_one_slip(typed, meant):
            return one
    return None


def _is_one_slip(typed: str, meant: str) -> bool:
    """Whether one letter was added, dropped, changed, or swapped with the next.

    Codes differ that little by design, so short names and digits do not count.
    """
    if len(meant) < 3 or abs(len(typed) - len(meant)) > 1:
        return False
    start = _shared_start(typed, meant)
    end = _shared_start(typed[start:][::-1], meant[start:][::-1])
    ours, theirs = typed[start : len(typed) - end], meant[start : len(meant) - end]
    is_swap = len(ours) == 2 and ours == theirs[::-1]
    is_last_word = not end and re.fullmatch(r".*\W", meant[:start])  # As in `grade a`.
    is_code = re.search(r"\d", theirs or ours) or is_last_word
    return (is_swap or max(len(ours), len(theirs)) == 1) and not is_code


def _shared_start(first: str, second: str) -> int:
    return len(list(takewhile(bool, map(eq, first, second))))
