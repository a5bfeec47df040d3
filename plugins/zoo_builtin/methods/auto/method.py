"""Decide what changed, and adapt to just that. `docs/auto.md` describes the method."""

from collections import Counter
from concurrent.futures import Executor, Future
from copy import deepcopy
from dataclasses import replace
from math import log
from typing import Any, Self

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from zoo import Batch, Logits, Model, Source, Target, ZooError
from zoo_builtin.methods.auto.body import tolerates_moments
from zoo_builtin.methods.auto.correction import Correction
from zoo_builtin.methods.auto.rehearsal import calibrate_head
from zoo_builtin.methods.auto.segments import Piece, Segmenter
from zoo_builtin.methods.auto.source_free import SourceFree
from zoo_builtin.methods.auto.verdicts import VERDICTS, summary_of
from zoo_builtin.methods.auto.whole_target import Fitted, fit_whole_target
from zoo_builtin.methods.label_shift.mix_filter import MixFilter, MixFiltering, calibrate_filter
from zoo_builtin.stats.frames import Frames, frame_limit
from zoo_builtin.stats.source_summary import SourceSummary, summarise

LEAST_LOG_PROBABILITY = log(1e-30)
"""The filter's own floor."""


class Auto(MixFiltering):
    """Find out whether the images changed, the label mix, both or neither, and adapt to that."""

    calibration_options = ("source_images",)

    images: bool = True
    """Adapt to changes of appearance."""
    labels: bool = True
    """Adapt to changes in the mix of labels."""
    toll: NonNegativeFloat = 0.3
    """A penalty. Changed images bias predictions, which looks like another mix. On such images a
    mix must explain each prediction better than the source's by this many nats, or by a third of
    that if the change is slight."""
    source_images: PositiveInt = 3000
    """At most this many training images describe the source."""
    whole_target: bool = False
    """Read the whole target first, and fit one model to it. `zoo adapt` does. It may then train."""

    @property
    def needs_source(self) -> bool:
        return False

    def offline(self, shots: int) -> bool:
        return self.whole_target

    def for_smoke(self) -> Self:
        return replace(self, source_images=256)

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        stored = summarise(model, source, self.source_images) | calibrate_filter(model, source)
        summary = SourceSummary.restore(stored)
        if not tolerates_moments(model, source, summary):
            stored |= calibrate_head(model, source, summary)
        return stored | {"frame_limit": frame_limit(source.train[: self.source_images])}

    def start(self) -> None:
        self.source_free: SourceFree | None = None
        """It does the work instead, if there is no source."""
        self.fitted: Fitted | None = None
        """The model for the whole target, if that was given."""
        if not self.calibration:
            self.source_free = SourceFree(images=self.images).begin(self.model)
            return
        toll = self.toll if self.labels else None
        self.correction = Correction(self.model, self.calibration, self, toll)
        self.filter = MixFilter(self, self.calibration)
        self.segmenter = Segmenter(self.correction.summary.statistics)
        self.frames = Frames(self.calibration["frame_limit"].item())
        self.reweighting: Logits = {}
        """What the filter added to the log-probabilities of the latest scene."""
        self.verdict, self.verdicts = VERDICTS[False, False], Counter[str]()
        self.window: list[Tensor] = []
        """The segment's latest scenes."""
        self.until_correction = 0
        """After this many more the correction is renewed."""
        self.is_shifted = False
        self.is_settled = False
        """Whether the renewal may repeat the body's last correction without comparing others."""
        self.background: Executor | None = None
        self.pending: Future[Correction] | None = None
        """A renewal that is under way in the background."""

    def fit(self, target: Target) -> None:
        self.background = target.background
        if self.source_free:
            self.source_free.fit(target)
        elif self.whole_target and target.stream is not None:
            self.fitted = fit_whole_target(
                target.stream, self.correction, self.frames, adapts_to_images=self.images
            )

    def predict(self, batch: Batch) -> Logits:
        if other := self.source_free or self.fitted:
            return other.predict(batch)
        firsts = self.frames.new_scenes(batch.images)
        edges = np.append(firsts, len(batch))
        parts = [self._predict_last_scene(batch[: edges[0]])] if edges[0] else []
        scenes = batch if len(firsts) == len(batch) else batch[firsts]
        points = self.segmenter.statistics.points(scenes) if len(scenes) else None
        for piece in () if points is None else self.segmenter.pieces(points):
            own = edges[piece.span.start : piece.span.stop + 1]
            parts.append(self._predict(batch[own[0] : own[-1]], own[:-1] - own[0], piece))
        return {head: torch.cat([part[head] for part in parts]) for head in parts[0]}

    def _predict(self, batch: Batch, firsts: np.ndarray, piece: Piece) -> Logits:
        """For images of one segment. Only those at `firsts`, which begin scenes, are evidence."""
        was_shifted, self.is_shifted = self.is_shifted, piece.is_shifted and self.images
        if piece.earlier < len(self.window):  # A new segment has begun.
            del self.window[: len(self.window) - piece.earlier]
            if self.pending:
                self.pending.cancel()
            self.until_correction, self.is_settled, self.pending = 0, False, None
            self.correction.restart()
        if self.pending and self.pending.done():
            done, self.pending = self.pending, None
            self.correction = done.result().take_over_from(self.correction)
            self.is_settled = self.correction.body.choice.is_repeatable
        if self.background and self.is_shifted and not was_shifted:
            self.correction.undo()  # It was made for an earlier change.
            self.until_correction, self.is_settled = 0, False
        scenes = batch if len(firsts) == len(batch) else batch[firsts]
        self.window += scenes.images
        del self.window[: -max(self.correction.window_size, len(scenes))]
        self.until_correction -= len(scenes)
        self.correction.observe(scenes, len(batch))
        features = None
        if self.is_shifted and self.until_correction <= 0 and not self.pending:
            features = self._renew(scenes, piece.earlier + len(scenes))
        if features is not None and scenes is batch:
            logits = self.correction.corrected.classify(features[-len(batch) :])
        else:
            logits = self._logits(batch)
        scene_of = firsts.searchsorted(np.arange(len(batch)), "right") - 1
        mix_shifted = np.zeros(len(batch), bool)
        if self.labels:
            evidence = {head: scores[firsts] for head, scores in logits.items()}
            penalty = self.correction.penalty if self.is_shifted else 0
            if self.frames.is_video:  # Frames that pass for scenes look like a run of one class.
                penalty = max(penalty, self.toll)
            posteriors, chances = self.filter.update(evidence, penalty)
            mix_shifted = chances.cpu().numpy()[scene_of] > 0.5
            for head, log_p in self.filter.statistics.log_probabilities(logits).items():
                change = posteriors[head] - log_p[firsts].clamp_min(LEAST_LOG_PROBABILITY)
                logits = logits | {head: log_p.clamp_min(LEAST_LOG_PROBABILITY) + change[scene_of]}
                self.reweighting[head] = change[-1].clone()
        self.is_settled &= not mix_shifted.any()
        verdicts = [VERDICTS[self.is_shifted, own] for own in mix_shifted.tolist()]
        self.verdicts.update(verdicts)
        self.verdict = verdicts[-1]
        return logits

    def _predict_last_scene(self, batch: Batch) -> Logits:
        """For further frames of the scene that the last batch ended with."""
        self.verdicts[self.verdict] += len(batch)
        if not self.labels:
            return self._logits(batch)
        calibrated = self.filter.statistics.log_probabilities(self._logits(batch))
        return {
            head: log_p.clamp_min(LEAST_LOG_PROBABILITY) + self.reweighting[head]
            for head, log_p in calibrated.items()
        }

    def _logits(self, batch: Batch) -> Logits:
        if not self.is_shifted:
            return batch.logits
        return self.correction.corrected.classify(self.correction.features(batch))

    def _renew(self, latest: Batch, segment_length: int) -> Tensor | None:
        """Correct for the window. Returns its images' features, if they came on the way."""
        correction, body = self.correction, self.correction.body
        self.until_correction = correction.interval(segment_length)
        body.is_cautious = self.frames.is_video
        images = torch.stack(self.window)
        if self.background:
            self.pending = correction.renew_copy(images, self.background, repeat=self.is_settled)
            return None
        features = correction.renew(images, latest, repeat=self.is_settled)
        self.is_settled = body.choice.is_repeatable
        return features

    def current_action(self) -> str:
        if self.source_free:
            return self.source_free.current_action()
        actions = [self.correction.action] if self.is_shifted else []
        if self.verdict in (VERDICTS[False, True], VERDICTS[True, True]):
            actions.append("reweighting the classes")
        return ", and ".join(filter(None, actions)) or "nothing"

    def export(self) -> Model:
        if self.source_free:
            return self.source_free.export()
        if self.fitted:
            return self.fitted.model
        model = self.correction.corrected if self.is_shifted else self.model
        return self.filter.fold_into(deepcopy(model))

    @property
    def trains_on_target(self) -> bool:
        return bool(self.fitted and (self.fitted.is_trained or self.correction.is_clustered))

    def explain(self) -> str:
        if self.source_free:
            return self.source_free.explain()
        if self.fitted:
            return self.fitted.explanation
        account = self.correction.explain() if self.is_shifted else ""
        return f"{summary_of(self.verdicts)} {account}".strip()

    def state_dict(self) -> dict[str, Any]:
        if self.source_free:
            return {"source_free": self.source_free.state_dict()}
        return {
            "regime": {
                "points": torch.tensor(self.segmenter.points),
                "scene": [self.frames.last, self.frames.links, self.reweighting, self.verdict],
                "correction": self.correction.state_dict(),
                "settled": self.is_settled,
            },
            "experts": self.filter.state_dict(),
            "corrected": self.correction.corrected.state_dict(),
            "kept": [image.clone() for image in self.window],  # A view would save its whole batch.
            "due": 0 if self.pending else self.until_correction,
            "altered": self.is_shifted,
            "verdicts": dict(self.verdicts),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if ("source_free" in state) != bool(self.source_free):
            had = "no source" if "source_free" in state else "a source"
            raise ZooError(f"The state is that of an adapter with {had}. Make this one likewise.")
        if self.source_free:
            self.source_free.load_state_dict(state["source_free"])
            return
        segment = state["regime"]
        self.segmenter.points = segment["points"].cpu().numpy()
        last, self.frames.links, self.reweighting, self.verdict = segment["scene"]
        self.frames.last = last.cpu()
        self.filter.load_state_dict(state["experts"])
        self.window, self.is_shifted = state["kept"], state["altered"]
        self.verdicts = Counter(state["verdicts"])
        if self.correction.load_state_dict(segment["correction"], state["corrected"]):
            self.until_correction, self.is_settled = state["due"], segment["settled"]
