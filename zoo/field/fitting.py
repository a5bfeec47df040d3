"""Run one method on a user's target, and divide its labels between fitting and checking."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil

import numpy as np
from torch import Tensor

from zoo.core.contracts.batch import Labelled
from zoo.core.contracts.method import Method, Target
from zoo.core.contracts.reference import Reference
from zoo.core.device import seeded
from zoo.core.errors import ZooError
from zoo.core.progress import Task
from zoo.data.folders import rank_in_class
from zoo.engine.describing import with_taught
from zoo.engine.session import Session
from zoo.field.inspection import Inspection

MOST_SHOTS = 50
BATCH = 64
HELD_OUT = 3
"""One in this many of each class's labelled images measures the result."""


@dataclass(frozen=True)
class Fitted:
    """An adapted model on the target, and what its method said."""

    seen: Inspection
    explanation: str
    is_trained_for_consistency: bool


def has_purposes(seen: Inspection) -> bool:
    """Whether `zoo label` has said which labels teach and which check."""
    return bool((seen.target.purposes[seen.target.labels != ""] != "").any())


def held_out(seen: Inspection) -> np.ndarray:
    """For each image, whether its label checks the result: whole scenes, drawn at random.

    A label that has already trained the model cannot.
    """
    target, scenes = seen.target, []
    is_labelled = target.labels != ""
    is_free = is_labelled & ~seen.is_taught
    if has_purposes(seen):
        scenes = target.scenes[is_free & (target.purposes == "check")].tolist()
    else:
        is_drawn = rank_in_class(np.where(is_free, target.labels, "")) % HELD_OUT == 1
        for name in np.unique(target.labels[is_free]):
            own = is_free & (target.labels == name)
            scenes += _a_third(target.scenes[own], target.scenes[own & is_drawn])
    is_held = is_free & np.isin(target.scenes, scenes)
    return np.asarray(is_held & (is_labelled & ~is_held).any())


def _a_third(scenes: np.ndarray, drawn: np.ndarray) -> list[int]:
    """Whole scenes of one class, with as many images as were drawn. The drawn ones come first."""
    sizes, taken, room = Counter(scenes.tolist()), [], len(drawn)
    for scene in dict.fromkeys([*drawn.tolist(), *sizes]):
        if sizes[scene] <= room:
            taken.append(scene)
            room -= sizes[scene]
    return taken or list(sizes)[1:2]


def fit_unlabelled(method: Method, seen: Inspection, most: int | None = None) -> Fitted:
    """Adapt to the images alone. With `most`, to that many distinct ones at most."""
    positions = seen.target.distinct[:most] if most else np.arange(len(seen.target.scenes))
    return _run(method, seen, seen.calibrations.of(method), positions, None, None)


def fit_labelled(
    method: Method, seen: Inspection, calibration: Mapping[str, Tensor], is_held: np.ndarray
) -> Fitted:
    """Adapt to all but the held images. The new model remembers whose labels it was given."""
    target, images = seen.target, seen.target.labelled(seen.model)
    is_given = ~is_held & (target.labels != "")
    ranks = rank_in_class(np.where(is_given, target.labels, ""))
    is_validation = is_given & (ranks % 2 == 1) & method.oracle
    support, validation, is_streamed = None, None, ~is_held
    if method.oracle and not (validation := images[np.flatnonzero(is_validation)]):
        raise ZooError("This method needs three labelled images of some class.")
    if method.support != "unused":
        is_support = is_given & ~is_validation & (ranks < MOST_SHOTS * (1 + method.oracle))
        support = images[np.flatnonzero(is_support)]
        if method.support == "required":
            is_streamed &= ~is_support
    fitted = _run(method, seen, calibration, np.flatnonzero(is_streamed), support, validation)
    model = fitted.seen.model
    history = model.reference or Reference(written_by="adapt")
    model.reference = with_taught(history, target.batch[np.flatnonzero(is_given)])
    return fitted


def _run(
    method: Method,
    seen: Inspection,
    calibration: Mapping[str, Tensor],
    positions: np.ndarray,
    support: Labelled | None,
    validation: Labelled | None,
) -> Fitted:
    stream = seen.target.batch[positions]
    whole = stream if method.offline(len(support or ())) else None
    with seeded(0, seen.model.device), Task("Adapting", len(stream)) as task:
        known = Target(support=support, stream=whole, validation=validation)
        session = Session(method, seen.model, calibration, known)
        if not (support or whole):
            # No small last batch, whose statistics some methods would keep.
            for part in np.array_split(np.arange(len(stream)), ceil(len(stream) / BATCH)):
                session.predict(stream[part])
                task.advance(len(part))
        session.require_finite()
        adapted, started = seen.with_model(session.export()), session.method
        return Fitted(adapted, started.explain(), started.trains_for_consistency)
