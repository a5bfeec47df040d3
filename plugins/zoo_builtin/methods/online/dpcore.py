"""A dynamic coreset of visual prompts."""

from dataclasses import replace
from math import log
from typing import Annotated, Any, Self

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from zoo import Batch, Logits, Method, Model, Source
from zoo_builtin.nn.losses import entropy
from zoo_builtin.nn.prompts import prompted_features, random_prompts, require_promptable, tokens_of

CHUNK = 64
CONFIDENT = 1 / 2 - 1 / log(1000)
"""A confident image has an entropy below this share of ln K: ln 1000 / 2 - 1 on ImageNet."""
MOST_READ = 10
"""For each confident source image that is wanted, at most this many are read."""

Several = Annotated[int, Field(ge=2)]


class Dpcore(Method):
    """Learn prompts that give the features the source's statistics, and keep one set a domain."""

    citation = (
        "Zhang et al., DPCore: dynamic prompt coreset for continual test-time adaptation, 2025"
    )
    needs = "a vision transformer"
    frozen_backbone = True
    calibration_options = ("source_images",)

    prompts: PositiveInt = 8
    """How many tokens it adds to each image."""
    lr: PositiveFloat = 0.1
    """AdamW's rate."""
    steps: PositiveInt = 50
    """On the first batch of a new domain. A batch of a known one takes one step."""
    ratio: PositiveFloat = 0.8
    """A domain is known if the kept prompts bring the distance to the source below this share."""
    temperature: PositiveFloat = 3
    """Divides the distances to the known domains, whose softmax weighs their prompts."""
    rate: Annotated[float, Field(ge=0, le=1)] = 0.999
    """How far a batch moves a known domain, if that has all the weight."""
    source_images: Several = 300
    """This many confidently classified source images give the statistics."""
    buffer: Several = 64
    """Images that arrive alone wait until this many make a batch. They get the latest prompts."""

    def for_smoke(self) -> Self:
        return replace(self, steps=min(self.steps, 3), source_images=min(self.source_images, CHUNK))

    def check(self, model: Model) -> None:
        require_promptable(model)

    @torch.no_grad()
    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        features, unsure = [], []
        for part in source.train.batch[: MOST_READ * self.source_images].split(CHUNK):
            features.append(model.features(part.images))
            logits = model.classify(features[-1])["class"]
            unsure.append(entropy(logits) >= CONFIDENT * log(logits.shape[1]))
            if (~torch.cat(unsure)).sum() >= self.source_images:
                break
        # Where too few are confident, the others make up the number.
        chosen = torch.cat(unsure).byte().argsort(stable=True)[: self.source_images]
        return {"statistics": _statistics(torch.cat(features)[chosen])}

    def start(self) -> None:
        self.initial = random_prompts(self.model, self.prompts)
        self.latest = self.initial[:0]
        self.known_statistics = self.initial.new_zeros(0, *self.calibration["statistics"].shape)
        self.known_prompts = self.initial.new_zeros(0, *self.initial.shape)
        """With `known_statistics`, the coreset: an entry for each domain."""
        self.waiting: list[Tensor] = []

    def predict(self, batch: Batch) -> Logits:
        tokens = tokens_of(self.model, batch.images)
        if len(batch) > 1:
            return self.model.classify(self._adapt(tokens).detach())
        logits = self.model.classify(prompted_features(self.model, tokens, self.latest))
        self.waiting.append(tokens)
        if len(self.waiting) >= self.buffer:
            self._adapt(torch.cat(self.waiting))
            self.waiting.clear()
        return logits

    def explain(self) -> str:
        return f"Domains for which it has learned prompts: {len(self.known_prompts)}."

    def state_dict(self) -> dict[str, Any]:
        return {
            "initial": self.initial,
            "latest": self.latest,
            "coreset": [self.known_statistics, self.known_prompts],
            "waiting": self.waiting,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.initial, self.latest = state["initial"], state["latest"]
        self.known_statistics, self.known_prompts = state["coreset"]
        self.waiting = state["waiting"]

    def _adapt(self, tokens: Tensor) -> Tensor:
        """The batch's features, in the pass that fed its last step."""
        plain = _statistics(self.model.features(tokens, 1))
        if len(self.known_prompts):
            weights = (-_distance(self.known_statistics, plain) / self.temperature).softmax(0)
            prompts = (weights[:, None, None] * self.known_prompts).sum(0).requires_grad_()
            features = prompted_features(self.model, tokens, prompts)
            loss = self._from_source(_statistics(features))
            # The step's one wait for the device. A mask would cost every batch all the `steps`.
            if loss < self.ratio * self._from_source(plain):
                loss.backward()
                torch.optim.AdamW([prompts], self.lr).step()
                self._update_known(weights, _statistics(features.detach()), prompts.detach())
                return features
            del features, loss  # Frees their graph.
        return self._learn_domain(tokens, plain)

    def _learn_domain(self, tokens: Tensor, plain: Tensor) -> Tensor:
        prompts = self.initial.clone().requires_grad_()
        optimizer = torch.optim.AdamW([prompts], self.lr)
        for _ in range(self.steps):
            features = prompted_features(self.model, tokens, prompts)
            self._from_source(_statistics(features)).backward()
            optimizer.step()
            optimizer.zero_grad()
        self.latest = prompts.detach()
        self.known_statistics = torch.cat([self.known_statistics, plain[None]])
        self.known_prompts = torch.cat([self.known_prompts, self.latest[None]])
        return features

    def _update_known(self, weights: Tensor, statistics: Tensor, prompts: Tensor) -> None:
        """As in the authors' code, these statistics are prompted ones, and deviations only grow."""
        shares, change = self.rate * weights[:, None, None], statistics - self.known_statistics
        change[:, 1].clamp_(min=0)
        self.known_statistics = self.known_statistics + shares * change
        self.known_prompts, self.latest = self.known_prompts.lerp(prompts, shares), prompts

    def _from_source(self, statistics: Tensor) -> Tensor:
        return _distance(statistics, self.calibration["statistics"])


def _statistics(features: Tensor) -> Tensor:
    """A row of means, and a row of standard deviations."""
    return torch.stack([features.mean(0), features.std(0)])


def _distance(first: Tensor, second: Tensor) -> Tensor:
    """|mean - mean'| + |deviation - deviation'|."""
    return (first - second).norm(dim=-1).sum(-1)
