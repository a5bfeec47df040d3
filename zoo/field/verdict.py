"""Compare an adapted model with the original, and say what the user must know."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from zoo.engine.scoring.gain import Gain, estimated_gain, measured_gain
from zoo.engine.scoring.intervals import Interval, effective_count
from zoo.field.fitting import Fitted
from zoo.field.inspection import FEWEST_SCENES, Inspection, Score

LEAST_ESTIMATED_GAIN = 0.01
TRAINED_SHARE = 0.4
"""A model that was trained on the target agrees with its clusters, right or wrong. So only about
this share of the gain that the estimator then finds is real."""
NOTABLE_LOSS = 0.02
"""A loss of accuracy beyond this gets a warning."""
LEFT_OUT_LOSS = 0.03


@dataclass(frozen=True)
class Comparison:
    """Of the two on the target, by labelled images that neither was fitted to, or by estimate."""

    original: Inspection
    adapted: Inspection
    before: Score
    after: Interval
    gain: Gain
    is_measured: bool
    checks: int
    """How many labels took part."""

    @classmethod
    def of(cls, original: Inspection, fitted: Fitted, held: np.ndarray) -> Self:
        """`held` has the positions of those images."""
        adapted = original.with_model(fitted.model)
        target, before = original.target, original.score(held)
        differences = adapted.hits[held].astype(float) - original.hits[held]
        if len(held) and (target.labels != "").all():
            gain = measured_gain(differences, effective_count(target.scenes[held]))
            return cls(
                original, adapted, before, adapted.score(held).accuracy, gain, True, len(held)
            )
        is_changed = adapted.answers != original.answers
        estimate = (adapted.estimate.accuracy or 0) - (original.estimate.accuracy or 0)
        if fitted.is_trained and estimate > 0:
            estimate *= TRAINED_SHARE
        firsts = np.unique(target.scenes[held], return_index=True)[1]
        known = differences[firsts][is_changed[held][firsts]]
        gain = estimated_gain(estimate, is_changed[target.distinct].mean(), known)
        after = (
            gain.added_to(before.accuracy) if fitted.is_trained else adapted.score(held).accuracy
        )
        return cls(original, adapted, before, after, gain, False, len(held))

    @property
    def doubt(self) -> str | None:
        """Why nothing that is estimated of this target can be believed, if so."""
        if (self.original.target.labels != "").any():
            return None
        if self.original.is_unrelated:
            return f"{self.original.unfamiliar:.0%} of the images resemble no class of the source"
        if len(self.original.target.distinct) < FEWEST_SCENES:
            return f"it takes {FEWEST_SCENES} distinct images, or labels, to show a gain"
        return None

    @property
    def shows_gain(self) -> bool:
        """Whether the evidence is for the adapted model."""
        return not self.doubt and self.gain.value > (
            0 if self.is_measured else LEAST_ESTIMATED_GAIN
        )

    def warnings(self) -> list[str]:
        """About the target, for a user who gets the adapted model."""
        if self.doubt:
            return [f"zoo cannot tell whether adapting helped or did harm: {self.doubt}."]
        if self.gain.value < 0:
            verb = "did" if self.is_measured else "probably did"
            return [f"Adapting {verb} harm on these images: {self.gain}. Keep the original."]
        if self.gain.low < -NOTABLE_LOSS:
            advice = "More labels" if self.checks else "A few labels, from `zoo label`,"
            return [
                f"The gain is not certain, and may be a loss: {self.gain}. {advice} would tell."
            ]
        return []


def source_warnings(original: Inspection, adapted: Inspection, *, forget: bool) -> list[str]:
    """About held-out source images: all of them, and those of classes that the labels leave out."""
    if not (original.source and adapted.source):
        return []
    labels = original.source.data.validation.labels["class"].cpu().numpy()
    before, after = (
        own.samples[1].batch.logits["class"].argmax(1).cpu().numpy() == labels
        for own in (original.source, adapted.source)
    )
    found = []
    if before.mean() - after.mean() > NOTABLE_LOSS:
        found.append(
            f"On source images accuracy fell from {before.mean():.0%} to {after.mean():.0%}. "
            "Use the adapted model only on images like the target's."
        )
    taught = original.target.outputs(original.model)
    is_left_out = ~np.isin(labels, taught)
    if (taught >= 0).any() and is_left_out.any() and not forget:
        old, new = before[is_left_out].mean(), after[is_left_out].mean()
        if old - new > LEFT_OUT_LOSS:
            found.append(f"The classes with no labels fell from {old:.0%} to {new:.0%} there.")
    return found
