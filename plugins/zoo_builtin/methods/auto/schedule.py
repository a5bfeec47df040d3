"""When the learner learns, whatever the batches' size, and on whichever thread."""

from concurrent.futures import Executor, Future
from copy import deepcopy
from functools import partial
from math import sqrt
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo import Logits, Model
from zoo_builtin.methods.auto.correction import MEMORY
from zoo_builtin.methods.auto.equaliser import Equaliser, Filter
from zoo_builtin.methods.auto.learner import Learner
from zoo_builtin.methods.auto.objective import WINDOW
from zoo_builtin.methods.auto.reference import UnitReference


class Schedule:
    """Answers one segment's images with `model`, and takes a step for every WINDOW of them.

    A step reads the latest scenes. Until WINDOW have come, it is due whenever their number has
    doubled, and the learner begins anew.
    """

    def __init__(
        self,
        model: Model,
        source: Model,
        reference: UnitReference,
        background: Executor | None,
        equaliser: Equaliser | None = None,
    ) -> None:
        self.model, self.background = model, background
        if background:  # The learner's hooks would also read other threads' passes.
            model, source = deepcopy(model), deepcopy(source)
        self.learner = Learner(model, source, reference, equaliser)
        self.filter: Filter | None = None
        """The one that goes with `model`."""
        self.pending: Future[Logits] | None = None
        """A step that is under way in the background, on the learner's own copy."""
        self.lags = False
        """Whether `model` still waits for the segment's first step, in the background."""
        self.window: list[Tensor] = []
        self.waiting, self.fresh = 0, 0
        """How many images have come since the last step, and how many scenes."""
        self.begun_with = 0
        """How many scenes the learner read when it last began."""
        self.images = 0
        """How many the segment has had."""

    def restart(self) -> None:
        """Begin a new segment. What the steps learnt stays, as much of it suits any shift."""
        self._finish_pending()
        self.window, self.waiting, self.fresh, self.begun_with, self.images = [], 0, 0, 0, 0

    def answer(self, images: Tensor, new_scene: np.ndarray) -> Logits:
        """The logits for the segment's next images."""
        count = len(images) // WINDOW
        cuts = [len(images) * part // count for part in range(1, count)]
        if not self.window and (rest := len(images) % WINDOW) >= WINDOW / 2:  # Learn the sooner.
            cuts = list(range(rest, len(images), WINDOW))
        parts = zip(images.tensor_split(cuts), np.split(new_scene, cuts), strict=True)
        answers = [self._answer(*part) for part in parts]
        return {head: torch.cat([own[head] for own in answers]) for head in answers[0]}

    def _answer(self, images: Tensor, new_scene: np.ndarray) -> Logits:
        scenes = [image for image, is_new in zip(images, new_scene, strict=True) if is_new]
        self.window = [*self.window, *scenes][-max(WINDOW, len(scenes)) :]
        self.waiting, self.fresh = self.waiting + len(images), self.fresh + len(scenes)
        self.images += len(images)
        if self.pending and self.pending.done():
            self._finish_pending()
        size = len(self.window)
        begins = 2 * self.begun_with <= min(size, WINDOW)
        if size > 1 and not self.pending and (begins or self.waiting >= self._interval):
            self.lags = bool(self.background) and not self.begun_with
            learn = partial(self._learn, torch.stack(self.window), min(self.fresh, size), begins)
            self.waiting, self.fresh, self.begun_with = 0, 0, size if begins else self.begun_with
            if self.background:
                self.pending = self.background.submit(learn)
            else:
                logits, self.filter = learn(), self.learner.filter
                if len(scenes) == len(images):  # The step's own pass has answered them.
                    return {head: scores[-len(images) :] for head, scores in logits.items()}
        with torch.no_grad():
            return self.model(self.filter(images) if self.filter else images)

    def plain_model(self) -> Model:
        """A new one that needs no filter, once the learner is at rest."""
        self._finish_pending()
        if self.filter and len(self.window) > 1:
            return self.learner.model_for(torch.stack(self.window))
        return deepcopy(self.model)

    @property
    def _interval(self) -> int:
        """In images. A background step answers none, so these thin out as the segment lasts."""
        return min(max(2 * self.images // WINDOW, WINDOW), MEMORY) if self.background else WINDOW

    def _learn(self, window: Tensor, fresh: int, begins: bool) -> Logits:
        if begins:
            self.learner.restart()
        # The rate falls as the segment's moments fill, or the steps' noise would outlast the shift.
        pooled = max(len(self.learner.answers), WINDOW)
        return self.learner.step(window, fresh, pace=sqrt(WINDOW / pooled))

    def _finish_pending(self) -> None:
        if pending := self.pending:
            self.pending, self.lags = None, False
            pending.result()
            self.model.load_state_dict(self.learner.model.state_dict())
            self.filter = self.learner.filter

    def state_dict(self) -> dict[str, Any]:
        """All but the model's weights."""
        if self.pending:
            self.pending.result()
        return {
            "learner": self.learner.state_dict(),
            "window": [image.clone() for image in self.window],  # A view would save its batch.
            "images": self.images,
            "waiting": self.waiting,
            "fresh": self.fresh,
            "begun_with": 0 if self.pending else self.begun_with,  # `model` may lack that step.
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The inverse of `state_dict`."""
        if state["learner"]:
            self.learner.load_state_dict(state["learner"])
            self.filter = self.learner.filter
        else:  # An older state's weights are corrected ones.
            self.learner.has_begun = True
        self.window, self.waiting = state["window"], state["waiting"]
        self.fresh, self.begun_with = state["fresh"], state["begun_with"]
        self.images = state["images"]
