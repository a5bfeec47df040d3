"""Compare what a component computes on a device with what it computes on the CPU in float32."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo.core.contracts.backbone import Backbone
from zoo.core.contracts.component import Component
from zoo.core.contracts.method import Method
from zoo.core.contracts.model import Logits
from zoo.core.contracts.monitor import Monitor
from zoo.core.contracts.shift import Shift
from zoo.core.contracts.split import Split
from zoo.core.device import move_to
from zoo.engine.steps import implements
from zoo.testing.backbones import built
from zoo.testing.bench import require, sample
from zoo.testing.shifts import drawn, pixels_of
from zoo.testing.trial import MonitorTrial, Trial, train_for

LIMITS = {"float32": 0.02, "bfloat16": 0.08}
"""The largest difference that rounding explains. GPUs convolve float32 with 10 bits of mantissa."""
RERUNS = 4
RERUN_MARGIN = 2
"""Methods and shifts may draw random numbers, which differ between devices, or break ties. So they
may also differ by this many times as much as reruns on the CPU do, with other seeds and, for a
method, with noise of the size of rounding errors on the weights."""


@dataclass(frozen=True)
class Difference:
    """From the CPU's result, as a share: 0 is equal."""

    value: float
    limit: float

    @property
    def is_small(self) -> bool:
        """Whether rounding and chance explain it. NaN is not small."""
        return self.value <= self.limit


def precisions(device: torch.device) -> list[str]:
    """Those worth comparing there. On the CPU, float32 is the reference itself."""
    if device.type == "cpu":
        return ["bfloat16"]
    has_bfloat16 = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
    return ["float32", "bfloat16"] if has_bfloat16 else ["float32"]


def compare_method(method: Method, device: str, precision: str) -> Difference:
    """The mean total variation distance between its probabilities, and between its export's."""

    def outputs(trial: Trial, seed: int = 0) -> list[Logits]:
        session = trial.session(seed=seed)
        found = [trial.logits(session, [*trial.stream[:-1].split(32), trial.stream[-1:]])]
        require(
            all(isinstance(a, np.ndarray) for a in session.method.arrays().values()), "Bad arrays."
        )
        if implements(method, "export"):
            found.append(session.export()(trial.stream.images))
        return found

    def distance(first: list[Logits], second: list[Logits]) -> float:
        pairs = [(a[head], b[head]) for a, b in zip(first, second, strict=True) for head in a]
        gaps = [(a.cpu().softmax(1) - b.cpu().softmax(1)).abs().sum(1).mean() / 2 for a, b in pairs]
        return torch.stack(gaps).max().item()

    train_for(method, device)  # Only to see that it can. The comparison needs the same weights.
    expected = outputs(Trial(method))
    value, limit = distance(outputs(Trial(method, device, precision)), expected), LIMITS[precision]
    if value > limit:
        reruns = (outputs(_with_rounding_noise(Trial(method), s), s) for s in range(1, 1 + RERUNS))
        limit += RERUN_MARGIN * max(distance(rerun, expected) for rerun in reruns)
    return Difference(value, limit)


def _with_rounding_noise(trial: Trial, seed: int) -> Trial:
    torch.manual_seed(seed)
    for weight in trial.source.model.body.parameters():
        weight.mul_(1 + 2**-8 * torch.randn_like(weight))
    trial.source.forget()
    return trial


def compare_monitor(monitor: Monitor, device: str, precision: str) -> Difference:
    """The largest of its scores' relative error, its surprise shares' mean difference, and half
    its estimate's difference: one image that changes sides moves an estimate by a point.
    """
    expected = MonitorTrial(monitor).observed().report()
    found = MonitorTrial(monitor, device, precision).observed().report()
    require(found.level == expected.level, f"It finds '{found.level}', not '{expected.level}'.")
    gaps = [abs((found.accuracy or 0) - (expected.accuracy or 0)) / 2]
    if found.image_scores is not None and expected.image_scores is not None:
        gaps.append(
            _relative(torch.tensor(found.image_scores), torch.tensor(expected.image_scores))
        )
    if found.surprise and expected.surprise:
        gaps.append(
            np.mean([abs(found.surprise[n] - s) for n, s in expected.surprise.items()]).item()
        )
    return Difference(np.max(gaps), LIMITS[precision])


def compare_backbone(backbone: Backbone, device: str, precision: str) -> Difference:
    """The relative error of its features. A training step must give finite gradients."""
    model, images = built(replace(backbone, precision="float32"))
    with torch.no_grad():
        expected = model.features(images)
    model = move_to(model, torch.device(device))
    model.backbone = replace(model.backbone, precision=precision)  # type: ignore[arg-type]
    with torch.no_grad():
        found = model.features(images.to(device))
    model.train().requires_grad_()(images.to(device))["class"].square().mean().backward()
    gradients = (p.grad for p in model.parameters() if p.grad is not None)
    require(all(g.isfinite().all() for g in gradients), "Some gradients are not finite.")
    return Difference(_relative(found.cpu(), expected), LIMITS[precision])


def compare_shift(shift: Shift, device: str, precision: str) -> Difference:
    """The mean difference of its pixels. The order of the images must be the same."""
    expected, found = drawn(shift), drawn(shift, sample(device))
    require(np.array_equal(found._images.index, expected._images.index), "Its order differs.")
    value, limit = (pixels_of(found).cpu() - pixels_of(expected)).abs().mean(), LIMITS["float32"]
    if value > 1 / 255:  # Other random numbers gave other pixels. Compare the change's size.
        size = _size_of_change(expected)
        value = abs(_size_of_change(found) - size)
        if value > limit:
            reruns = (drawn(shift, seed=seed) for seed in range(1, 1 + RERUNS))
            limit += RERUN_MARGIN * max(abs(_size_of_change(one) - size).item() for one in reruns)
    return Difference(value.item(), limit)


def _size_of_change(shifted: Split) -> Tensor:
    return (pixels_of(shifted).cpu() - pixels_of(sample())[shifted._images.index]).abs().mean()


def _relative(found: Tensor, expected: Tensor) -> float:
    return ((found - expected).norm() / expected.norm().clamp_min(1e-30)).item()


COMPARISONS: dict[type[Component], Callable[[Any, str, str], Difference]] = {
    Backbone: compare_backbone,
    Shift: compare_shift,
    Method: compare_method,
    Monitor: compare_monitor,
}
"""The other kinds compute nothing on a device."""
