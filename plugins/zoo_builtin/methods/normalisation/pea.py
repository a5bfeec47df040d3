"""Progressive embedding alignment."""

from math import gcd
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from zoo import Batch, Logits, Method, Model, Source, ZooError
from zoo_builtin.nn.losses import entropy
from zoo_builtin.stats.source_summary import stage_outputs

SOURCE_IMAGES = 512
CHUNK = 64
GROUP = 32
"""A convolutional block is whitened in groups of this many channels."""
RIDGE = 1e-5
ENTROPY_JUMP = 1
"""The target's statistics restart when the mean entropy exceeds its average by this many nats."""


class Pea(Method):
    """Give each block's output the source's mean and covariance, the more the farther it is."""

    citation = (
        "Architecture-agnostic test-time adaptation via backprop-free embedding alignment, 2026"
    )
    needs = "a body with blocks that put out maps or tokens"
    predicts = "after"
    frozen_backbone = True
    calibration_options = ()

    momentum: Annotated[float, Field(gt=0, le=1)] = 0.02
    """Each batch's share of the target's statistics."""

    @torch.no_grad()
    def check(self, model: Model) -> None:
        blank = torch.zeros(2, 3, model.size, model.size, device=model.device)
        if not _blocks(model, blank):
            raise ZooError("its body cannot be stopped between blocks.")

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        sample, sums = source.train.batch[:SOURCE_IMAGES], dict[int, Tensor]()
        for part in sample.split(CHUNK):
            for stage, output in _blocks(model, part.images).items():
                moments = _moments(_grouped(output).cpu().double())
                sums[stage] = sums.get(stage, 0) + moments * len(part) / len(sample)
        stored = {}
        for stage, moments in sums.items():
            mean, covariance = _mean_and_covariance(moments)
            stored[f"{stage}/mean"] = mean.float()
            stored[f"{stage}/variance"] = covariance.diagonal(dim1=1, dim2=2).float()
            stored[f"{stage}/root"] = _power(covariance, 0.5).float()
        return stored

    def start(self) -> None:
        self.means: dict[int, Tensor] = {}
        self.covariances: dict[int, Tensor] = {}
        self.usual_entropy: float | None = None

    def predict(self, batch: Batch) -> Logits:
        outputs = _blocks(self.model, batch.images)
        distances = torch.stack([self._distance(stage, x) for stage, x in outputs.items()])
        weights = (distances - distances.min()) / (distances.max() - distances.min() + 1e-12)
        start = min(outputs) + 1
        x = outputs[start - 1]
        for stage, weight in zip(outputs, weights, strict=True):
            x, start = self.model.features(x, start, stage + 1), stage + 1
            x = x.lerp(self._aligned(stage, x), weight)
        logits = self.model(x, start)
        self._watch(entropy(logits["class"]).mean().item())
        return logits

    def _distance(self, stage: int, output: Tensor) -> Tensor:
        """|source mean - batch mean| + |source variances - batch variances|."""
        variance, mean = torch.var_mean(_grouped(output), 1, correction=0)
        apart = (self.calibration[f"{stage}/mean"][:, 0] - mean).norm()
        return apart + (self.calibration[f"{stage}/variance"] - variance).norm()

    def _aligned(self, stage: int, output: Tensor) -> Tensor:
        """(x - target mean) target covariance^-1/2 source covariance^1/2 + source mean."""
        x = _grouped(output)
        mean = x.mean(1, keepdim=True)
        covariance = (x - mean).mT @ (x - mean) / x.shape[1]
        for running, new in ((self.means, mean), (self.covariances, covariance)):
            running[stage] = running.get(stage, new).lerp(new, self.momentum)
        whitening = _power(self.covariances[stage].cpu().double(), -0.5).to(x)
        x = (x - self.means[stage]) @ (whitening @ self.calibration[f"{stage}/root"])
        rows, axis = (x + self.calibration[f"{stage}/mean"]).transpose(0, 1), _channel_axis(output)
        return rows.reshape(output.movedim(axis, -1).shape).movedim(-1, axis)

    def _watch(self, now: float) -> None:
        usual = now if self.usual_entropy is None else self.usual_entropy
        self.usual_entropy = usual + self.momentum * (now - usual)
        if now > usual + ENTROPY_JUMP:
            self.start()

    def state_dict(self) -> dict[str, Any]:
        return {"means": self.means, "covariances": self.covariances, "entropy": self.usual_entropy}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.means, self.covariances = state["means"], state["covariances"]
        self.usual_entropy = state["entropy"]


def _blocks(model: Model, images: Tensor) -> dict[int, Tensor]:
    """By stage, the outputs that are maps or tokens. The stem counts only if it is all there is."""
    outputs = {stage: x for stage, x in enumerate(stage_outputs(model, images)) if x.dim() > 2}
    return {stage: x for stage, x in outputs.items() if stage > 0} or outputs


def _channel_axis(output: Tensor) -> int:
    """Maps are (N, C, H, W), but Swin's are (N, H, W, C)."""
    is_swin = output.dim() == 4 and output.shape[1] == output.shape[2] != output.shape[3]
    return 1 if output.dim() == 4 and not is_swin else -1


def _grouped(output: Tensor) -> Tensor:
    """As (groups, positions of all images, channels of a group)."""
    axis = _channel_axis(output)
    channels = output.shape[axis]
    size = gcd(channels, GROUP) if axis == 1 else channels
    return output.movedim(axis, -1).reshape(-1, channels // size, size).transpose(0, 1)


def _moments(x: Tensor) -> Tensor:
    """For each group, a row of means above the matrix of mean products."""
    return torch.cat([x.mean(1, keepdim=True), x.mT @ x / x.shape[1]], 1)


def _mean_and_covariance(moments: Tensor) -> tuple[Tensor, Tensor]:
    mean = moments[:, :1]
    return mean, moments[:, 1:] - mean.mT @ mean


def _power(covariance: Tensor, exponent: float) -> Tensor:
    values, vectors = torch.linalg.eigh(covariance)
    return vectors * (values.clamp_min(0) + RIDGE)[:, None] ** exponent @ vectors.mT
