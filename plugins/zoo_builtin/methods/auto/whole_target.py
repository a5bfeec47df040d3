"""What `auto` does when it has the whole target at once, as it has a folder."""

from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch

from zoo import Batch, Logits, Model, batch_norms, has_gradients
from zoo_builtin.methods.auto.correction import Correction
from zoo_builtin.methods.auto.verdicts import VERDICTS
from zoo_builtin.methods.few_shot.refit.body import self_train
from zoo_builtin.methods.label_shift.mix_filter import MixFilter
from zoo_builtin.stats.frames import Frames

CHUNK = 64
MOST_IMAGES = 1200
IMAGES_A_CLASS = 10
"""It reads the larger of these numbers of scenes, drawn at random."""
FEWEST_TRAINING_IMAGES = 128
EPOCHS = 3
BATCH = 32
FEWEST_STEPS = 30
MOST_STEPS = 120
RATE = 4e-4


class Fitted(NamedTuple):
    """One frozen model for the whole target."""

    model: Model
    changes_body: bool
    explanation: str
    is_trained: bool = False

    def predict(self, batch: Batch) -> Logits:
        """Each image is classified alone."""
        return (
            self.model(batch.images) if self.changes_body else self.model.classify(batch.features)
        )


def fit_whole_target(
    target: Batch, correction: Correction, frames: Frames, *, adapts_to_images: bool
) -> Fitted:
    """Make one correction, and train a network with batch normalisation on its own clusters."""
    scenes = _scenes(target, frames, len(correction.model.classes["class"]))
    statistics, model = correction.summary.statistics, correction.model
    is_shifted = adapts_to_images and statistics.differ(statistics.points(scenes))
    account, changes_body = "", False
    if is_shifted:
        window = scenes[-correction.window_size :]
        correction.body.is_cautious, correction.has_whole_target = frames.is_video, True
        correction.observe(scenes, len(target))
        correction.renew(window.images, window)
        model, account = correction.corrected, correction.explain()
        changes_body = correction.changes_body
        if _can_train(correction, len(scenes)):
            steps = min(max(EPOCHS * len(scenes) // BATCH, FEWEST_STEPS), MOST_STEPS)
            account = (
                f"{correction.body.explain()} The images show most classes, so it then trained the "
                f"body for {steps} steps on their own clusters."
            )
            trained = _trained(correction, scenes, steps)
            said = f"It found that {VERDICTS[True, False]}. {account}"
            return Fitted(trained, True, said, is_trained=True)
    fitted, has_other_mix = Fitted(deepcopy(model), changes_body, ""), False
    mixes = MixFilter(correction.options, correction.calibration)
    if correction.toll is not None:
        for part in scenes.split(CHUNK):
            chances = mixes.update(fitted.predict(part), correction.penalty if is_shifted else 0)[1]
            has_other_mix = bool(chances[-1] > 0.5)
    said = f"It found that {VERDICTS[is_shifted, has_other_mix]}. {account}".strip()
    return Fitted(mixes.fold_into(fitted.model), changes_body, said)


def _scenes(target: Batch, frames: Frames, classes: int) -> Batch:
    """One image of each scene, in random order."""
    starts = range(0, len(target), CHUNK)
    firsts = np.concatenate(
        [at + frames.new_scenes(target[at : at + CHUNK].images) for at in starts]
    )
    order = torch.randperm(len(firsts), generator=torch.Generator().manual_seed(0)).numpy()
    return target[firsts[order[: max(MOST_IMAGES, IMAGES_A_CLASS * classes)]]]


def _can_train(correction: Correction, scenes: int) -> bool:
    """Training normalises by the batch, which needs the source's mix, and serves only one head."""
    choice, model = correction.body.choice, correction.model
    return (
        choice.is_repeatable
        and scenes >= FEWEST_TRAINING_IMAGES
        and bool(batch_norms(model.body))
        and has_gradients(model, model.parameters())
        and len(model.heads) == 1
    )


def _trained(correction: Correction, scenes: Batch, steps: int) -> Model:
    model = deepcopy(correction.corrected)
    model.heads.load_state_dict(correction.plain_heads)
    images = torch.cat([(255 * part.images).round().byte() for part in scenes.split(CHUNK)])
    unknown = torch.full((len(images),), -1, device=images.device)
    self_train(model, images, unknown, steps, RATE, BATCH)
    return model
