"""Decide what changed, and adapt to just that. `docs/auto.md` describes the method."""

from collections import Counter
from copy import deepcopy
from dataclasses import replace
from functools import partial
from math import log
from typing import Any, Self

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from zoo import Batch, Logits, Method, Model, Source, Target, ZooError
from zoo_builtin.methods.auto.frames import Frames, frame_limit
from zoo_builtin.methods.auto.rehearsed_head import RehearsedHead, calibrate_head, tolerates_moments
from zoo_builtin.methods.auto.segments import Piece, Segmenter
from zoo_builtin.methods.auto.source_free import SourceFree
from zoo_builtin.methods.few_shot.surprise_plus.method import SurprisePlus
from zoo_builtin.methods.label_shift.mix_filter import MixFilter, MixFiltering, calibrate_filter
from zoo_builtin.nn.moments import restore_moments
from zoo_builtin.stats.source_summary import SourceSummary, summarise

WINDOW_PIXELS = 2**20
"""The window holds as many of the segment's latest images as have this many pixels."""
SMALLEST_WINDOW = 64
LARGEST_WINDOW = 512
LEAST_MIX_DISTANCE = 0.1
"""In total variation. The moments aim at the estimated mix if it is this far from the source's."""
MILD_AGREEMENT = 0.5
"""A change is mild if correcting it leaves this share of the predictions as they were."""
LEAST_STRENGTH = 0.1
"""Bounds the penalty that a weak rehearsal brings."""
LEAST_LOG_PROBABILITY = log(1e-30)
"""The filter's own floor."""
VERDICTS = {
    (False, False): "nothing changed",
    (True, False): "the images' appearance changed",
    (False, True): "the mix of labels changed",
    (True, True): "both appearance and the mix of labels changed",
}


class Auto(MixFiltering):
    """Find out whether the images changed, the label mix, both or neither, and adapt to that."""

    support = "optional"
    calibration_options = ("source_images",)

    images: bool = True
    """Adapt to changes of appearance."""
    labels: bool = True
    """Adapt to changes in the mix of labels."""
    toll: NonNegativeFloat = 0.3
    """A penalty. Changed images bias predictions, which looks like another mix. On such images a
    mix must explain each prediction better than the source's by this many nats, or by a third of
    that if the change is mild."""
    source_images: PositiveInt = 3000
    """At most this many training images describe the source."""

    @property
    def needs_source(self) -> bool:
        return False

    def for_smoke(self) -> Self:
        return replace(self, source_images=256)

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        stored = summarise(model, source, self.source_images) | calibrate_filter(model, source)
        summary = SourceSummary.restore(stored)
        if not tolerates_moments(model, source, summary):
            stored |= calibrate_head(model, source, summary)
        return stored | {"frame_limit": frame_limit(source.train[: self.source_images])}

    def start(self) -> None:
        self.delegate: Method | None = None
        """The method that does the work instead, if there is a support set or no source."""
        if not self.calibration:
            self.delegate = SourceFree(images=self.images).begin(self.model)
            return
        self.summary = SourceSummary.restore(self.calibration)
        self.segmenter = Segmenter(self.summary.statistics)
        self.frames = Frames(self.calibration["frame_limit"].item())
        self.reweighting: Logits = {}
        """What the filter added to the log-probabilities of the latest scene."""
        self.verdict = VERDICTS[False, False]
        self.filter, self.corrected = MixFilter(self, self.calibration), deepcopy(self.model)
        self.head: RehearsedHead | None = None
        """It makes the corrections if the model does not tolerate those of its moments."""
        if "head/images" in self.calibration:
            self.head = RehearsedHead(self.model, self.calibration)
            self.corrected.heads = deepcopy(self.head.heads)
        fitting = WINDOW_PIXELS // self.model.size**2
        self.window_size = min(max(fitting, SMALLEST_WINDOW), LARGEST_WINDOW)
        self.window: list[Tensor] = []
        self.until_correction = 0
        """After this many more images the correction is renewed."""
        self.is_shifted = self.is_mild = False
        self.verdicts = Counter[str]()

    def fit(self, target: Target) -> None:
        if target.support is not None and self.delegate is None:
            self.delegate = SurprisePlus().begin(self.model, self.calibration)
        if self.delegate:
            self.delegate.fit(target)

    def predict(self, batch: Batch) -> Logits:
        if self.delegate:
            return self.delegate.predict(batch)
        firsts = self.frames.new_scenes(batch.images)
        edges = np.append(firsts, len(batch))
        parts = [self._predict_last_scene(batch[: edges[0]])] if edges[0] else []
        scenes = batch if len(firsts) == len(batch) else batch[firsts]
        points = self.summary.statistics.points(scenes) if len(scenes) else None
        for piece in () if points is None else self.segmenter.pieces(points):
            own = edges[piece.span.start : piece.span.stop + 1]
            parts.append(self._predict(batch[own[0] : own[-1]], own[:-1] - own[0], piece))
        return {head: torch.cat([part[head] for part in parts]) for head in parts[0]}

    def _predict(self, batch: Batch, firsts: np.ndarray, piece: Piece) -> Logits:
        """For images of one segment. Only those at `firsts`, which begin scenes, are evidence."""
        self.is_shifted = piece.is_shifted and self.images
        if piece.earlier < len(self.window):  # A new segment has begun.
            del self.window[: len(self.window) - piece.earlier]
            self.until_correction = 0
            if self.head:
                self.head.restart()
        self.window += batch[firsts].images
        del self.window[: -max(self.window_size, len(firsts))]
        self.until_correction -= len(firsts)
        if self.head:
            self.head.observe(batch[firsts].features, len(batch))
        corrected = self._correct() if self.is_shifted and self.until_correction <= 0 else {}
        if corrected and len(firsts) == len(batch):
            logits = {head: scores[-len(batch) :] for head, scores in corrected.items()}
        else:
            logits = self._logits(batch)
        scene_of = firsts.searchsorted(np.arange(len(batch)), "right") - 1
        mix_shifted = np.zeros(len(batch), bool)
        if self.labels:
            evidence = {head: scores[firsts] for head, scores in logits.items()}
            posteriors, chances = self.filter.update(evidence, self._penalty)
            mix_shifted = chances.cpu().numpy()[scene_of] > 0.5
            for head, log_p in self.filter.statistics.log_probabilities(logits).items():
                change = posteriors[head] - log_p[firsts].clamp_min(LEAST_LOG_PROBABILITY)
                logits = logits | {head: log_p.clamp_min(LEAST_LOG_PROBABILITY) + change[scene_of]}
                self.reweighting[head] = change[-1].clone()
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
        return (
            self.corrected.classify(batch.features) if self.head else self.corrected(batch.images)
        )

    def _correct(self) -> Logits:
        """Correct the model for the window. Returns its images' logits, if they came on the way."""
        images, self.until_correction = torch.stack(self.window), len(self.window)
        if self.head:
            self.head.correct(self.corrected, images)
            return {}
        return self._restore_moments(images)

    def _restore_moments(self, images: Tensor) -> Logits:
        """Give these images the source's moments, and return their logits.

        Moments that aim at a wrong mix make that mix look right. So each correction starts from
        the source's mix and a fresh filter, and never from the last estimate.
        """
        moments, source_mix = self.summary.moments, self.filter.source_mix["class"]
        # A video shows few scenes, whose own looks must not pass for the camera's.
        is_video = self.frames.is_video
        aim = partial(
            restore_moments, self.corrected, self.model, moments, images, cautious=is_video
        )
        logits = aim(source_mix)
        if not self.labels:
            return logits
        before = self.model(images[-SMALLEST_WINDOW:])["class"].argmax(1)
        after = logits["class"][-SMALLEST_WINDOW:].argmax(1)
        self.is_mild = (before == after).float().mean().item() >= MILD_AGREEMENT
        # The correction hides part of any other mix, so a mild change is read without it.
        evidence = self.model(images) if self.is_mild else logits
        posteriors, shifted = MixFilter(self, self.calibration).update(evidence, self._penalty)
        mix = source_mix.lerp(posteriors["class"].exp(), shifted[:, None]).mean(0)
        if (mix - source_mix).abs().sum() / 2 < LEAST_MIX_DISTANCE:
            return logits
        return aim(mix)

    @property
    def _penalty(self) -> float:
        if not self.is_shifted:
            return 0
        if self.head:  # The less the rehearsal explains, the more bias is left.
            return self.toll / max(self.head.strength, LEAST_STRENGTH)
        return self.toll / 3 if self.is_mild else self.toll

    def export(self) -> Model:
        if self.delegate:
            return self.delegate.export()
        return self.filter.fold_into(deepcopy(self.corrected if self.is_shifted else self.model))

    def explain(self) -> str:
        if self.delegate:
            return self.delegate.explain()
        shares = (
            (verdict, n / self.verdicts.total()) for verdict, n in self.verdicts.most_common()
        )
        found = [f"{verdict} for {share:.0%}" for verdict, share in shares if share >= 0.005]
        text = f"It found that {', '.join(found)} of the images." if found else ""
        return f"{text} {self.head.explain()}" if self.head and self.is_shifted else text

    def state_dict(self) -> dict[str, Any]:
        if isinstance(self.delegate, SourceFree):
            return {"source_free": self.delegate.state_dict()}
        return {
            "regime": {
                "points": torch.tensor(self.segmenter.points),
                "scene": [self.frames.last, self.frames.links, self.reweighting, self.verdict],
                "head": self.head and self.head.state_dict(),
            },
            "experts": self.filter.state_dict(),
            "corrected": self.corrected.state_dict(),
            "kept": [image.clone() for image in self.window],  # A view would save its whole batch.
            "due": self.until_correction,
            "altered": self.is_shifted,
            "mild": self.is_mild,
            "verdicts": dict(self.verdicts),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if ("source_free" in state) != isinstance(self.delegate, SourceFree):
            had = "no source" if "source_free" in state else "a source"
            raise ZooError(f"The state is that of an adapter with {had}. Make this one likewise.")
        if self.delegate:
            self.delegate.load_state_dict(state["source_free"])
            return
        self.segmenter.points = state["regime"]["points"].cpu().numpy()
        if scene := state["regime"].get("scene"):  # The first release kept none.
            last, self.frames.links, self.reweighting, self.verdict = scene
            self.frames.last = last.cpu()
        self.filter.load_state_dict(state["experts"])
        self.window, self.until_correction = state["kept"], state["due"]
        if bool(self.head) == bool(head := state["regime"].get("head")):
            self.corrected.load_state_dict(state["corrected"])
            if self.head:
                self.head.load_state_dict(head)
        else:  # It was saved with the other kind of correction, so one is made at the next batch.
            self.until_correction = 0
        self.is_shifted, self.is_mild = state["altered"], state["mild"]
        self.verdicts = Counter(state["verdicts"])
