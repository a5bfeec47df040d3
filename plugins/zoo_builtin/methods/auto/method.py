"""Decide what changed, and adapt to just that. `docs/auto.md` describes the method."""

from collections import Counter
from concurrent.futures import Executor
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from zoo import Batch, Logits, Method, Model, Source, Target, ZooError
from zoo_builtin.methods.auto.equaliser import Equaliser, calibrate_equaliser
from zoo_builtin.methods.auto.hedge import FEW_CLASSES, Hedge
from zoo_builtin.methods.auto.objective import WINDOW, answer_shares, effective_classes
from zoo_builtin.methods.auto.older_states import upgraded
from zoo_builtin.methods.auto.reference import UnitReference
from zoo_builtin.methods.auto.reweighting import Reweighting
from zoo_builtin.methods.auto.schedule import Schedule
from zoo_builtin.methods.auto.source_free import without_reference
from zoo_builtin.methods.auto.verdicts import VERDICTS, summary_of
from zoo_builtin.methods.auto.whole_target import WholeTarget
from zoo_builtin.methods.label_shift.mix_filter import MixFiltering, calibrate_filter
from zoo_builtin.stats.detector import Detector, Seen, calibrate_detector
from zoo_builtin.stats.pixel_statistics import pixel_statistics


class Auto(MixFiltering):
    """Find out whether the images changed, the label mix, both or neither, and adapt to that."""

    calibration_options = ("source_images",)
    reference_part = "auto/3"

    images: bool = True
    """Adapt to changes of appearance."""
    labels: bool = True
    """Adapt to changes in the mix of labels."""
    toll: NonNegativeFloat = 0.3
    """A penalty. A video's frames that pass for scenes look like a run of one class. So there a mix
    must explain each prediction better than the source's by this many nats."""
    source_images: PositiveInt = 3000
    """At most this many training images describe the source."""
    whole_target: bool = False
    """Read the whole target first, and fit one model to it. `zoo adapt` does."""

    @property
    def needs_source(self) -> bool:
        return False

    def offline(self, shots: int) -> bool:
        return self.whole_target

    def for_smoke(self) -> Self:
        return replace(self, source_images=256)

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        units = UnitReference.of(model, source.train[: self.source_images]).stored()
        pixels = calibrate_detector(source) | calibrate_equaliser(source)
        return units | pixels | calibrate_filter(model, source)

    def start(self) -> None:
        self.delegate: Method | None = None
        """It does the work instead, if there is no reference or the whole target is given."""
        if not self.calibration:
            self.delegate = without_reference(self._source, self.images).begin(self._source)
            self.model = self.delegate.model  # So that its weights are saved.
            return
        self.detector = Detector(self.calibration)
        self.hedge = Hedge(self.calibration)
        self.reweighting = Reweighting(self, self.calibration, self.toll)
        self.background: Executor | None = None
        self.segment: int | None = None
        """The detector's segment to which `model` is adapted, while the images are shifted."""
        self.answers: list[int] = []
        """The adapted model's latest."""
        self.verdicts = Counter[str]()

    @cached_property
    def schedule(self) -> Schedule:
        """Made at the first shift, so that unchanged images cost no copy of the model."""
        reference, equaliser = UnitReference.restore(self.calibration), Equaliser(self.calibration)
        return Schedule(self.model, self._source, reference, self.background, equaliser)

    def fit(self, target: Target) -> None:
        self.background = target.background
        if self.calibration and self.whole_target and target.stream is not None:
            self.delegate = WholeTarget(images=self.images).begin(self._source, self.calibration)
        if self.delegate:
            self.delegate.fit(target)

    def predict(self, batch: Batch) -> Logits:
        if self.delegate:
            return self.delegate.predict(batch)
        seen, parts = self._observe(batch), []
        for span, segment, is_shifted in seen.pieces():
            last, self.segment = self.segment, segment if is_shifted and self.images else None
            if self.segment != last:
                self.reweighting.filter.restart(is_changed=self.segment is not None)
            if self.segment not in (None, last):
                self.hedge.restart()
                self.schedule.restart()
            own = batch if span == slice(0, len(batch)) else batch[span]  # A part is read again.
            parts.append(self._answer(own, seen.new_scene[span]))
        return {head: torch.cat([part[head] for part in parts]) for head in parts[0]}

    def _observe(self, batch: Batch) -> Seen:
        """The detector asks how varied the answers are. The latest ones spare it a pass."""
        if self.segment is None or not self.answers:
            return self.detector.observe(batch)
        return self.detector.take(
            pixel_statistics(batch.images), np.resize(self.answers[-len(batch) :], len(batch))
        )

    def _answer(self, batch: Batch, new_scene: np.ndarray) -> Logits:
        """For images of one segment."""
        is_shifted, other_mix = self.segment is not None, np.zeros(len(batch), bool)
        logits = self._adapted_logits(batch.images, new_scene) if is_shifted else batch.logits
        self.answers = logits["class"].argmax(1).tolist() if is_shifted else []
        if self.labels:
            blame = self._blame()
            logits = self._hedged(logits, batch, new_scene, blame)
            logits, other_mix = self.reweighting.apply(logits, new_scene, blame)
        self.verdicts.update(VERDICTS[is_shifted, own] for own in other_mix.tolist())
        return logits

    def _adapted_logits(self, images: Tensor, new_scene: np.ndarray) -> Logits:
        lagged, logits = self.schedule.lags, self.schedule.answer(images, new_scene)
        if lagged and not self.schedule.lags:  # The uncorrected answers' bias would pass for a mix.
            self.reweighting.filter.restart(is_changed=True)
        return logits

    def _hedged(self, logits: Logits, batch: Batch, new_scene: np.ndarray, blame: float) -> Logits:
        """The original makes its pass only while it may get a share. It cannot read negatives."""
        if not self.is_adapting or self.schedule.learner.is_inverted or self.schedule.lags:
            self.hedge.restart()
            return logits
        latest = self.schedule.learner.answers[-WINDOW:]
        are_few = bool(len(latest) and effective_classes(answer_shares(latest)) < FEW_CLASSES)
        if are_few or self.hedge.original_keeps_up:
            return self.hedge.apply(logits, batch.logits, new_scene, blame, has_few_classes=are_few)
        self.hedge.share = 0
        return logits

    def _blame(self) -> float:
        """The share of a steady leaning to some classes that may be the network's own bias.

        It is small once the corrected units are unsurprised, and most answers are likely right.
        """
        if not (self.is_adapting and len(latest := self.schedule.learner.answers[-WINDOW:])):
            return 1
        temperature = self.reweighting.filter.statistics.temperature["class"]
        confidence = (latest / temperature).softmax(1).amax(1).mean().item()
        odds_of_error = (1 - confidence) / confidence
        return min(max(self.schedule.learner.trust.item() ** 4, (odds_of_error / 2) ** 2), 1)

    @property
    def is_adapting(self) -> bool:
        """Whether the latest images met a changed network."""
        return self.segment is not None and self.schedule.learner.has_begun

    def current_action(self) -> str:
        if self.delegate:
            return self.delegate.current_action()
        actions = ["correcting the network's statistics"] if self.is_adapting else []
        actions += ["reweighting the classes"] if self.reweighting.has_other_mix else []
        return ", and ".join(actions) or "nothing"

    def export(self) -> Model:
        if self.delegate:
            return self.delegate.export()
        model = deepcopy(self._source) if self.segment is None else self.schedule.plain_model()
        model = self.hedge.fold_into(model.eval().requires_grad_(False), self._source)
        return self.reweighting.filter.fold_into(model)

    @property
    def trains_on_target(self) -> bool:
        if self.delegate:
            return self.delegate.trains_on_target
        return self.segment is not None and self.schedule.learner.is_trained

    @property
    def trains_for_consistency(self) -> bool:
        return bool(self.delegate and self.delegate.trains_for_consistency)

    def explain(self) -> str:
        if self.delegate:
            return self.delegate.explain()
        account = "" if self.segment is None else self.schedule.learner.account()
        if share := round(100 * self.hedge.share):
            account += f" The original's answers may be as good, so they count {share}%."
        return f"{summary_of(self.verdicts)} {account}".strip()

    def state_dict(self) -> dict[str, Any]:
        if self.delegate:
            return {"source_free": self.delegate.state_dict()}
        return {
            "detector": self.detector.state_dict(),
            "segment": self.segment,
            "schedule": self.schedule.state_dict() if "schedule" in vars(self) else None,
            "hedge": self.hedge.state_dict(),
            "reweighting": self.reweighting.state_dict(),
            "answers": self.answers,
            "verdicts": dict(self.verdicts),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if ("source_free" in state) != bool(self.delegate):
            had = "no source" if "source_free" in state else "a source"
            raise ZooError(f"The state is that of an adapter with {had}. Make this one likewise.")
        if self.delegate:
            self.delegate.load_state_dict(state["source_free"])
            return
        if "detector" not in state:
            state = upgraded(state, self.model, self.calibration)
        self.detector.load_state_dict(state["detector"])
        self.reweighting.load_state_dict(state["reweighting"])
        self.segment, self.verdicts = state["segment"], Counter(state["verdicts"])
        self.answers = state["answers"]
        if state["hedge"]:
            self.hedge.load_state_dict(state["hedge"])
        if state["schedule"]:
            self.schedule.load_state_dict(state["schedule"])
