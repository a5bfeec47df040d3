"""Run one training phase, with a checkpoint each epoch and selection on validation data."""

from math import ceil, cos, pi
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from zoo.core.contracts.batch import Labelled
from zoo.core.contracts.model import Model
from zoo.core.contracts.split import Split
from zoo.core.contracts.training import Training
from zoo.core.errors import ZooError
from zoo.core.files import is_whole_zip, replacing
from zoo.core.identity import seed_from
from zoo.core.progress import Task, note
from zoo.data.activations import Activations
from zoo.data.batches import labelled
from zoo.data.splits import Parts, draw_for_training
from zoo.models.training.augment import augment
from zoo.models.training.folder_training import FolderTraining

WARM_UP = 0.15
"""The share of the steps over which the rate of one cycle rises."""


class Trainer:
    """Each epoch is seeded afresh, so a resumed phase ends as an unbroken one does."""

    def __init__(self, source: Activations, phase: Training, parts: Parts, seed: int) -> None:
        self.source, self.phase, self.parts, self.seed = source, phase, parts, seed
        self.model: Model = source.model
        self.model.requires_grad_(True).body.requires_grad_(not phase.frozen)
        self.loss = torch.compile(phase.loss) if phase.compile else phase.loss
        groups = phase.parameter_groups(self.model)
        self.rates = [group["lr"] for group in groups]
        shared: dict[str, Any] = {
            "weight_decay": phase.weight_decay,
            "fused": self.model.device.type != "mps" or None,
        }
        self.optimizer = (
            torch.optim.AdamW(groups, **shared)
            if phase.optimizer == "adamw"
            else torch.optim.SGD(groups, momentum=0.9, **shared)
        )

    def run(self, checkpoint: Path, title: str) -> list[dict[str, float]]:
        """Leave the best epoch's weights in the model; return each epoch's validation accuracy."""
        history, best = self._resume(checkpoint)
        if history:
            note(f"Resuming {title} after epoch {len(history)}")
        else:
            self.initialise()
        if not self.phase.epochs:
            return history
        steps = ceil(len(self.parts.train) / self.phase.batch_size)
        with Task(f"Training {title}", (self.phase.epochs - len(history)) * steps) as task:
            for epoch in range(len(history), self.phase.epochs):
                self.train_epoch(epoch, task)
                scores = self.validate()
                if all(sum(scores.values()) > sum(earlier.values()) for earlier in history):
                    best = {name: value.clone() for name, value in self.model.state_dict().items()}
                history.append(scores)
                self._save(checkpoint, history, best)
                listed = ", ".join(f"{head} {score:.1%}" for head, score in scores.items())
                note(f"  epoch {epoch + 1}/{self.phase.epochs}: validation {listed}")
        self.model.load_state_dict(best or self.model.state_dict())
        return history

    def initialise(self) -> None:
        """Let the phase set its new weights from the training images."""
        torch.manual_seed(seed_from(self.seed, "initialise"))
        self.model.eval()
        self.phase.initialise(self.model, self._images("train", 0))

    def train_epoch(self, epoch: int, task: Task) -> None:
        """One pass over the training images."""
        phase, model = self.phase, self.model
        torch.manual_seed(seed_from(self.seed, phase.title, epoch))
        model.train().body.train(not phase.frozen)
        model.reset_state()
        images = self._images("train", epoch)
        steps = ceil(len(images) / phase.batch_size)
        total = torch.zeros((), device=model.device)
        for step, part in enumerate(images.split(phase.batch_size)):
            task.advance()
            if len(part) == 1 < phase.batch_size:
                continue  # Batch normalisation cannot train on one image.
            factor = self._rate_factor((epoch + (step + 0.5) / steps) / phase.epochs)
            for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
                group["lr"] = rate * factor
            x = part.batch.features if phase.frozen else augment(part.batch.images, phase.augment)
            loss = self.loss(model, x, part.labels)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            total += loss.detach()
        if not total.isfinite():
            raise ZooError(f"Training diverged in epoch {epoch + 1}. Lower its learning rate.")

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        """Each head's accuracy on the validation images, which it meets as one stream."""
        model = self.model.eval()
        model.reset_state()
        images = self._images("validation", 0)
        hits: dict[str, list[Tensor]] = {head: [] for head in images.labels}
        for part in images.split(self.phase.batch_size):
            features = (
                part.batch.features if self.phase.frozen else model.features(part.batch.images)
            )
            for head, logits in model.classify(features).items():
                hits[head].append(logits.argmax(1) == part.labels[head])
        scores = {head: torch.cat(own).sum().item() / len(images) for head, own in hits.items()}
        if isinstance(self.phase, FolderTraining) and self.phase.log_priors:
            # The mean of the classes' accuracies, which is what balanced training aims at.
            weights = 1 / images.labels["class"].bincount()[images.labels["class"]]
            scores["class"] = (weights[torch.cat(hits["class"])].sum() / weights.sum()).item()
        return scores

    def _images(self, part: str, epoch: int) -> Labelled:
        split = getattr(self.parts, part)
        if self.phase.order is not None:
            # Repeated to the training images' number, validation images fall into blocks as
            # long as theirs. Far shorter ones would select against memory.
            split = Split.join([split] * max(len(self.parts.train) // len(split), 1))
        drawn = draw_for_training(split, self.phase.order, self.seed, self.phase.title, epoch)
        return labelled(drawn, self.source)

    def _rate_factor(self, progress: float) -> float:
        if self.phase.schedule == "constant":
            return 1.0
        if progress < WARM_UP:
            return (1 - cos(pi * progress / WARM_UP)) / 2
        return (1 + cos(pi * (progress - WARM_UP) / (1 - WARM_UP))) / 2

    def _save(self, path: Path, history: list[dict[str, float]], best: dict[str, Tensor]) -> None:
        state = {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
        with replacing(path) as file:
            try:
                torch.save(state | {"history": history, "best": best}, file)
            except RuntimeError as error:  # torch hides a full disk behind its own error.
                raise (error.__context__ or error) from None

    def _resume(self, path: Path) -> tuple[list[dict[str, float]], dict[str, Tensor]]:
        if not is_whole_zip(path):
            return [], {}
        state = torch.load(path, map_location=self.model.device, weights_only=True)
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        return state["history"], state["best"]
