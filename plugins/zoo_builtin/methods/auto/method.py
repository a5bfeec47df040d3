"""Decide what changed, and adapt to just that."""

from collections import Counter
from copy import deepcopy
from dataclasses import replace
from typing import Self

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from zoo import Batch, Logits, Model, Source, Target
from zoo_builtin.methods.auto.segments import Regime
from zoo_builtin.methods.few_shot.surprise_plus.method import SurprisePlus
from zoo_builtin.methods.label_shift.mix_filter import Filtering
from zoo_builtin.nn.moments import restore_moments
from zoo_builtin.stats.image_statistics import Looks

PIXELS, FEWEST, MOST = 2**20, 64, 512
"""It keeps as many of the latest images as have this many pixels, within these bounds."""
SETTLED = 0.1
"""If it finds a mix further than this from the source's, the moments aim at that one."""
MILD = 0.5
"""A change is mild if correcting it leaves this share of the predictions as they were."""

VERDICTS = {
    (False, False): "nothing changed",
    (True, False): "the images' appearance changed",
    (False, True): "the mix of labels changed",
    (True, True): "both appearance and the mix of labels changed",
}


class Auto(Filtering):
    """Find out whether the images changed, the label mix, both or neither, and adapt to that."""

    support = "optional"

    images: bool = True
    """Adapt to changes of appearance."""
    labels: bool = True
    """Adapt to changes in the mix of labels."""
    toll: NonNegativeFloat = 0.3
    """Changed images bias predictions, which looks like another mix. On such images a mix must
    explain each prediction better than the source's by this many nats, or by a third of that
    if the change is mild."""
    source_images: PositiveInt = 3000
    """At most this many training images describe the source."""

    def for_smoke(self) -> Self:
        return replace(self, source_images=256)

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        described = SurprisePlus(source_images=self.source_images).calibrate(model, source)
        return super().calibrate(model, source) | described

    def start(self) -> None:
        super().start()
        self.regime, self.corrected = Regime(Looks.restore(self.calibration)), deepcopy(self.model)
        self.capacity = min(max(PIXELS // self.model.size**2, FEWEST), MOST)
        self.kept: list[Tensor] = []
        self.due, self.altered, self.mild = 0, False, False
        self.verdicts: dict[str, int] = {}
        self.few_shot: SurprisePlus | None = None

    def fit(self, target: Target) -> None:
        if target.support is not None:
            self.few_shot = SurprisePlus().begin(self.model, self.calibration)
            self.few_shot.fit(target)

    def predict(self, batch: Batch) -> Logits:
        if self.few_shot:
            return self.few_shot.predict(batch)
        pieces = self.regime.pieces(self.regime.looks.points(batch))
        parts = [self._predict(batch[span], earlier, altered) for span, earlier, altered in pieces]
        return {head: torch.cat([part[head] for part in parts]) for head in parts[0]}

    def _predict(self, batch: Batch, earlier: int, altered: bool) -> Logits:
        self.altered = altered and self.images
        if earlier < len(self.kept):
            del self.kept[: len(self.kept) - earlier]
            self.due = 0
        self.kept += batch.images
        del self.kept[: -max(self.capacity, len(batch))]
        self.due -= len(batch)
        if not self.altered:
            logits = batch.logits
        elif self.due > 0:
            logits = self.corrected(batch.images)
        else:
            logits = {head: scores[-len(batch) :] for head, scores in self._correct().items()}

        shifted = batch.images.new_zeros(len(batch))
        if self.labels:
            logits, shifted = self.filtered(logits, self.experts, self._toll)
        found = Counter(VERDICTS[self.altered, mixed] for mixed in (shifted > 0.5).tolist())
        self.verdicts = dict(found + Counter(self.verdicts))
        return logits

    def _correct(self) -> Logits:
        """Restore the source's moments for the kept images. The next time is when they double.

        Moments that aim at a wrong mix make it look right, so no estimate starts from the last.
        """
        images, self.due = torch.stack(self.kept), len(self.kept)
        stored, usual = self.calibration, self.calibration["mix/class"]
        logits = restore_moments(self.corrected, self.model, stored, images, usual)
        if not self.labels:
            return logits
        before, after = self.model(images[-FEWEST:])["class"], logits["class"][-FEWEST:]
        self.mild = (before.argmax(1) == after.argmax(1)).float().mean().item() >= MILD
        # Aiming at the source's mix blurs any other, which a mild change leaves plain to see.
        posteriors, shifted = self.filtered(
            self.model(images) if self.mild else logits, {}, self._toll
        )
        mix = usual.lerp(posteriors["class"].exp(), shifted[:, None]).mean(0)
        if (mix - usual).abs().sum() / 2 < SETTLED:
            return logits
        return restore_moments(self.corrected, self.model, stored, images, mix)

    @property
    def _toll(self) -> float:
        return self.toll * self.altered / (3 if self.mild else 1)

    def export(self) -> Model:
        if self.few_shot:
            return self.few_shot.export()
        return self.folded(deepcopy(self.corrected if self.altered else self.model))

    def explain(self) -> str:
        if self.few_shot:
            return self.few_shot.explain()
        total = sum(self.verdicts.values())
        shares = (
            (verdict, count / total) for verdict, count in Counter(self.verdicts).most_common()
        )
        found = [f"{verdict} for {share:.0%}" for verdict, share in shares if share >= 0.005]
        return f"It found that {', '.join(found)} of the images." if found else ""
