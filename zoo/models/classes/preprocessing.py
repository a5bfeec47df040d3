"""Catch a wrong size or normalisation: with the right one, most of the model's errors vanish."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from zoo.core.contracts.model import Model
from zoo.core.errors import ZooError
from zoo.models.classes.evidence import Evidence, Examples, is_better
from zoo.models.classes.names import is_unnamed

USUAL_SIZES = (32, 64, 128, 224)
USUAL_NORMALISATIONS = (
    ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),  # ImageNet's.
    ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
    ((0, 0, 0), (1, 1, 1)),
    ((0, 0, 0), (1 / 255, 1 / 255, 1 / 255)),  # Pixels from 0 to 255.
)
TRIAL_IMAGES = 16
"""A setting is first tried on this many of the errors, and dropped unless it mends half."""
BATCH = 32

Setting = Callable[[np.ndarray], Iterator[Tensor]]
"""Gives the images at these positions, in batches, as the model would get them under it."""


def refuse_wrong_preprocessing(
    examples: Examples, evidence: Evidence, readings: Sequence[np.ndarray]
) -> None:
    """Raise if another setting halves the errors, each setting under its best reading.

    It is not taken, as the best of a few usual settings need not be the one of the training.
    """
    model = examples.model

    def hits(answers: np.ndarray, among: np.ndarray) -> np.ndarray:
        labels = evidence.labels[among]
        allowed = [_best_reading(labels, answers)] if is_unnamed(model) else readings
        return max((answers == reading[labels] for reading in allowed), key=np.sum)

    everything = np.arange(len(evidence.labels))
    now = hits(evidence.answers, everything)
    if not is_better(np.ones_like(now), now):
        return
    errors = np.random.default_rng(0).permutation(everything[~now])[:TRIAL_IMAGES]
    found, is_poor = {}, now.mean() <= (1 + 1 / len(set(evidence.labels))) / 2
    for flags, setting in _other_settings(model, examples, evidence.positions, is_poor=is_poor):
        answers = _answers(model, setting(evidence.positions[errors]))
        if answers is not None and hits(answers, errors).mean() >= 0.5:
            answers = _answers(model, setting(evidence.positions))
            found[flags] = now if answers is None else hits(answers, everything)
    flags, best = max(found.items(), key=lambda item: item[1].sum(), default=("", now))
    if is_better(best, now) and (~best).sum() <= (~now).sum() / 2:
        is_size = flags.startswith("--size")
        used = _size_flag(model.size) if is_size else _normalisation_flags(model.mean, model.std)
        raise ZooError(
            f"The {'size' if is_size else 'normalisation'} seems wrong. On {len(now):,} labelled "
            f"images of {examples.where} the model gets {now.mean():.0%} with {used}, and "
            f"{best.mean():.0%} with {flags}. Give the values that it was trained with."
        )


def _best_reading(labels: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Of all the ways to give each class an output of its own."""
    confusion = np.zeros((labels.max() + 1, max(answers.max(), labels.max()) + 1))
    np.add.at(confusion, (labels, answers), 1)
    return linear_sum_assignment(confusion, maximize=True)[1]


def _other_settings(
    model: Model, examples: Examples, positions: np.ndarray, *, is_poor: bool
) -> Iterator[tuple[str, Setting]]:
    """Alternatives to what is unverified, each with its flags.

    On shifted images another setting can undo the shift, so only the source overrules a user. And
    a user may choose a size for speed, so that stands unless the model `is_poor`: nearer to chance
    than to all right.
    """

    def resized(size: int | None, wanted: np.ndarray) -> Iterator[Tensor]:
        return (part.images for part in examples.read(wanted, size)[1].split(BATCH))

    def renormalised(mean: Tensor, std: Tensor, wanted: np.ndarray) -> Iterator[Tensor]:
        # The model then applies its own mean and deviation, which this undoes in advance.
        return ((x - mean) / std * model.std + model.mean for x in resized(None, wanted))

    doubt = model.unverified.get("size")
    if doubt == "assumed" or (doubt and examples.is_source and is_poor):
        for size in dict.fromkeys((examples.own_size(), *USUAL_SIZES)):
            if size != model.size:
                yield _size_flag(size), partial(resized, size)
    doubt = model.unverified.get("normalisation")
    if doubt == "assumed" or (doubt and examples.is_source):
        pairs = list(torch.tensor(USUAL_NORMALISATIONS, device=model.device))
        if examples.is_source:  # Many are trained with their own images' statistics.
            spread = positions[:: -(-len(positions) // BATCH)]
            std, mean = torch.std_mean(next(resized(None, spread)), (0, 2, 3))
            pairs.append(torch.stack([mean, std.clamp_min(1e-3)]))
        for mean, std in (pair.view(2, 3, 1, 1) for pair in pairs):
            if not (mean.allclose(model.mean) and std.allclose(model.std)):
                yield _normalisation_flags(mean, std), partial(renormalised, mean, std)


@torch.no_grad()
def _answers(model: Model, batches: Iterator[Tensor]) -> np.ndarray | None:
    """None if the network takes no images of this size."""
    try:
        return torch.cat([model(x)["class"].argmax(1) for x in batches]).cpu().numpy()
    except Exception:  # It is the user's code.
        return None


def _size_flag(size: int) -> str:
    return f"--size {size}"


def _normalisation_flags(mean: Tensor, std: Tensor) -> str:
    means, stds = (" ".join(f"{v:.3g}" for v in t.flatten().tolist()) for t in (mean, std))
    return f"--mean {means} --std {stds}"
