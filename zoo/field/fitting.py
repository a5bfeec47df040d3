"""Run one method on a user's target, and divide its labels between fitting and checking."""

from collections import Counter
from dataclasses import dataclass
from math import ceil

import numpy as np

from zoo.core.contracts.method import Method, Target
from zoo.core.contracts.model import Model
from zoo.core.device import seeded
from zoo.core.errors import ZooError
from zoo.core.progress import Task
from zoo.data.folders import rank_in_class
from zoo.engine.session import Session
from zoo.field.inspection import Inspection
from zoo.field.target import TargetSample

MOST_SHOTS = 50
BATCH = 64
HELD_OUT = 3
"""One in this many of each class's labelled images measures the result."""


@dataclass(frozen=True)
class Fitted:
    """An adapted model on its device, and what the method said."""

    method: Method
    model: Model
    explanation: str
    is_trained: bool
    """The method's `trains_on_target`."""


def held_out(target: TargetSample) -> np.ndarray:
    """The positions of the labelled images that check the result: whole scenes, drawn at random."""
    is_labelled, scenes = target.labels != "", []
    if (target.purposes[is_labelled] != "").any():
        scenes = target.scenes[is_labelled & (target.purposes == "check")].tolist()
    else:
        is_drawn = rank_in_class(target.labels) % HELD_OUT == 1
        for name in np.unique(target.labels[is_labelled]):
            own = target.labels == name
            scenes += _a_third(target.scenes[own], target.scenes[own & is_drawn])
    is_held = is_labelled & np.isin(target.scenes, scenes)
    return np.flatnonzero(is_held if (is_labelled & ~is_held).any() else [])


def _a_third(scenes: np.ndarray, drawn: np.ndarray) -> list[int]:
    """Whole scenes of one class, with as many images as were drawn. The drawn ones come first."""
    sizes, taken, room = Counter(scenes.tolist()), [], len(drawn)
    for scene in dict.fromkeys([*drawn.tolist(), *sizes]):
        if sizes[scene] <= room:
            taken.append(scene)
            room -= sizes[scene]
    return taken or list(sizes)[1:2]


def fit(method: Method, seen: Inspection, held: np.ndarray, most: int | None = None) -> Fitted:
    """Adapt to all but the `held` images. With `most`, to that many distinct ones at most."""
    target, model = seen.target, seen.model
    calibration = seen.calibrations.of(method)
    is_used = ~np.isin(np.arange(len(target.scenes)), held)
    is_labelled = is_used & (target.labels != "")
    support = validation = None
    if is_labelled.any():
        images = target.labelled(model)
        ranks = rank_in_class(np.where(is_labelled, target.labels, ""))
        is_validation = is_labelled & (ranks % 2 == 1) & method.oracle
        if method.oracle and not (validation := images[np.flatnonzero(is_validation)]):
            raise ZooError("This method needs three labelled images of some class.")
        if method.support != "unused":
            is_support = is_labelled & ~is_validation & (ranks < MOST_SHOTS * (1 + method.oracle))
            support = images[np.flatnonzero(is_support)]
            if method.support == "required":
                is_used &= ~is_support
    positions = np.flatnonzero(is_used)
    stream = target.batch[np.intersect1d(positions, target.distinct)[:most] if most else positions]
    whole = stream if method.offline(len(support or ())) else None
    with seeded(0, model.device), Task("Adapting", len(stream)) as task:
        known = Target(support=support, stream=whole, validation=validation)
        session = Session(method, model, calibration, known)
        if not (support or whole):
            # No small last batch, whose statistics some methods would keep.
            for part in np.array_split(np.arange(len(stream)), ceil(len(stream) / BATCH)):
                session.predict(stream[part])
                task.advance(len(part))
        session.require_finite()
        used = session.method
        return Fitted(method, session.export(), used.explain(), used.trains_on_target)
