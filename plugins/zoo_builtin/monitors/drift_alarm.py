"""The detector as an alarm on a stream."""

from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field
from torch import Tensor

from zoo import Batch, Logits, Model, Monitor, Report, Source
from zoo_builtin.stats.changes import in_a_sentence
from zoo_builtin.stats.detector import MEAN_RUN, PART, Detector, calibrate_detector


class DriftAlarm(Monitor):
    """Raise an alarm when the images begin to look different, and lower it when they return."""

    calibration_options = ()
    reference_part: ClassVar[str | None] = PART

    mean_run: Annotated[float, Field(ge=10, le=1e12)] = MEAN_RUN
    """The mean number of unshifted scenes to a false alarm that it is designed for."""

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        return calibrate_detector(source)

    def start(self) -> None:
        self.detector = Detector(self.calibration, self.mean_run)
        self.new_scenes: list[int] = []
        """The positions in the last batch of the images that were no repeated frames."""

    @property
    def since(self) -> int:
        """How many images came before the latest change: a shift, a further one, or the return."""
        return self.detector.since

    @property
    def drift(self) -> float:
        """From 0 to 1: how far the latest scenes lie from the source's."""
        return self.detector.drift

    def observe(self, batch: Batch, logits: Logits) -> None:
        self.new_scenes = np.flatnonzero(self.detector.observe(batch).new_scene).tolist()

    def report(self) -> Report:
        changes = list(self.detector.changes)
        if self.detector.shifted:
            how = in_a_sentence(changes)
            explanation = f"Since image {self.since:,} the images have looked {how}."
            return Report(explanation=explanation, level="low", changes=changes)
        since = f" since image {self.since:,}" if self.since else ""
        explanation = f"The images have looked like the source's{since}."
        return Report(explanation=explanation, level="none", changes=changes)

    def state_dict(self) -> dict[str, Any]:
        """What the stream has changed. Its keys are a stored format."""
        return self.detector.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The inverse of `state_dict`."""
        if "bets" in state:  # Format 2 had other statistics, so only its findings carry over.
            findings = {name: state[name] for name in ("images", "since", "changes")}
            state = self.detector.state_dict() | findings | {"evidence": int(state["is_shifted"])}
        self.detector.load_state_dict(state)
