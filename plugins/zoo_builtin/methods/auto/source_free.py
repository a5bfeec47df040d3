"""What `auto` does with no source images.

All that it then knows of them is batch normalisation's running statistics, which cannot tell
another mix of classes from a change of appearance.
"""

from concurrent.futures import Executor, Future
from contextlib import suppress
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor
from torch.special import entr

from zoo import Batch, Logits, Method, Model, Target
from zoo_builtin.nn.moments import restore_moments, stored_moments
from zoo_builtin.nn.norms import BatchNorm

WINDOW = 128
"""It decides on this many of the latest images."""
FEWEST_IMAGES = 16
INTERVAL = 64
"""It decides again whenever the window has doubled, or this many images have come."""
LEAST_LOG_RATIO = 0.7
"""The first normalisation's variances must be off by a factor of about 2, on average."""
LEAST_INFORMATION_RATIO = 1.5
"""And the correction must multiply the predictions' mutual information by this."""
LEAST_INFORMATION_GAIN = 0.25
"""And add this many nats to it. Images of one class have none, which any noise would multiply."""


class _Reached(Exception):
    """Ends a forward pass at the first normalisation."""


class SourceFree(Method):
    """Correct the first half of the batch normalisations, on strong evidence, or else nothing.

    The later half responds to which classes are there, so correcting it would erase them.
    """

    trains_on_target = False
    images: bool = True
    """As `auto` has it."""

    def start(self) -> None:
        norms = {
            name: norm
            for name, norm in self.model.body.named_modules()
            if isinstance(norm, BatchNorm) and norm.track_running_stats
        }
        self.moments = {
            name: stored_moments(norms[name]) for name in list(norms)[: len(norms) // 2]
        }
        self.corrected: Model | None = None
        self.window: list[Tensor] = []
        self.until_decision = FEWEST_IMAGES
        self.background: Executor | None = None
        self.pending: Future[Model | None] | None = None
        """A decision that is under way in the background."""

    def fit(self, target: Target) -> None:
        self.background = target.background
        if target.stream is not None:
            self._take_in(target.stream[torch.randperm(len(target.stream))[:WINDOW].numpy()])

    def predict(self, batch: Batch) -> Logits:
        self._take_in(batch)
        return self.corrected(batch.images) if self.corrected else batch.logits

    def _take_in(self, batch: Batch) -> None:
        if self.moments and self.images:
            self.window = [*self.window, *batch.images][-WINDOW:]
            self.until_decision -= len(batch)
            if self.pending and self.pending.done():
                done, self.pending = self.pending, None
                self.corrected = done.result()
            if self.until_decision <= 0 and not self.pending:
                images = torch.stack(self.window)
                if self.background:
                    self.pending = self.background.submit(self._corrected_for, images)
                else:
                    self.corrected = self._corrected_for(images)
                self.until_decision = min(len(self.window), INTERVAL)

    def _corrected_for(self, images: Tensor) -> Model | None:
        """A corrected copy of the model, if these images call for one."""
        first, inputs = self.model.body.get_submodule(next(iter(self.moments))), []

        def stop(_: object, given: tuple[Tensor]) -> None:
            inputs.append(given[0].float())
            raise _Reached

        with first.register_forward_pre_hook(stop), suppress(_Reached):
            self.model(images)
        assert isinstance(first, BatchNorm) and first.running_var is not None
        variance, floor = (
            inputs[0].transpose(0, 1).flatten(1).var(1),
            1e-3 * first.running_var.mean(),
        )
        ratios = (variance + floor + 1e-8) / (first.running_var + floor + 1e-8)
        if ratios.log().abs().mean() < LEAST_LOG_RATIO:
            return None
        corrected = deepcopy(self.model)
        after = restore_moments(corrected, self.model, self.moments, images, images.new_ones(1))
        old, new = _information(self.model(images)["class"]), _information(after["class"])
        helps = new > LEAST_INFORMATION_RATIO * old and new > old + LEAST_INFORMATION_GAIN
        return corrected if helps else None

    def current_action(self) -> str:
        return "correcting the early layers' moments" if self.corrected else "nothing"

    def export(self) -> Model:
        return deepcopy(self.corrected or self.model)

    def explain(self) -> str:
        if self.corrected:
            found = (
                "The images look very different, so it corrected the early batch normalisations."
            )
        elif self.moments:
            found = "It found no change that it could safely correct, so the model is unchanged."
        else:
            found = "This model stores too few statistics of its source, so it is unchanged."
        limits = "With no source, auto uses no labels and corrects only very changed images."
        return f"{limits} {found}"

    def state_dict(self) -> dict[str, Any]:
        return {
            "window": [image.clone() for image in self.window],
            "until_decision": self.until_decision,
            "corrected": self.corrected.state_dict() if self.corrected else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.window, self.until_decision = state["window"], state["until_decision"]
        if state["corrected"] is not None:
            self.corrected = deepcopy(self.model)
            self.corrected.load_state_dict(state["corrected"])


def _information(logits: Tensor) -> Tensor:
    """H(mean p) - mean H(p): high where predictions are both certain and diverse."""
    p = logits.softmax(1)
    return entr(p.mean(0)).sum() - entr(p).sum(1).mean()
