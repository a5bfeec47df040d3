"""Trained models: made once, then read from the cache."""

import json
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import torch

from zoo.core.contracts.dataset import Dataset
from zoo.core.contracts.model import Model
from zoo.core.contracts.resize import Range
from zoo.core.device import move_to, seeded
from zoo.core.errors import ZooError
from zoo.core.files import cache_folder, locked, write
from zoo.core.identity import digest, identity, seed_from
from zoo.core.progress import note
from zoo.data.activations import Activations, Memory
from zoo.data.decode import Decoded, decode, own_resize
from zoo.data.splits import Parts
from zoo.data.stamps import PREFIX
from zoo.data.tensor_files import read_tensors, write_tensors
from zoo.models.classes.in_recipes import inherit_heads
from zoo.models.fast_layers import use_fast_layers
from zoo.models.training.plan import ModelPlan
from zoo.models.training.trainer import Trainer

FORMAT = 1


def decode_for(dataset: Dataset, plans: Iterable[ModelPlan], stored: str = "") -> Decoded:
    """A recipe's data. A trained backbone that records a range for deep images gets that range.

    `stored` is the fingerprint of a run that goes on. Its images are read as they were then.
    """
    streamed = stored.startswith(PREFIX) if stored else None
    data = decode(dataset, streamed=streamed)
    if dataset.pixel_range or not data.pixel_ranges:
        return data
    backbones = {digest(identity(p.backbone)): p.backbone for p in plans if p.backbone.pretrained}
    recorded: dict[str, Range] = {}
    for backbone in backbones.values():
        blank = Model(replace(backbone, pretrained=False), dataset.size, data.collection.classes)
        for kind, own in blank.pixel_ranges.items():
            if kind in data.pixel_ranges and recorded.setdefault(kind, own) != own:
                raise ZooError(
                    f"The backbones take different ranges of {kind} images: {recorded[kind]} and "
                    f"{own}. Give each a recipe of its own, or set data.pixel_range."
                )
    ranges = data.pixel_ranges | recorded
    if ranges == data.pixel_ranges:
        return data
    for kind, (black, white) in recorded.items():
        note(f"The backbone takes {kind} images from {black:g} to {white:g}, so that range holds.")
    resize = replace(own_resize(dataset), pixel_ranges=ranges)
    return decode(dataset, data.collection, resize=resize, streamed=streamed)


class Models:
    """The models of one holdout and seed.

    They have fast layers, which `use_plain_layers` must remove from any that a user gets.
    """

    def __init__(self, data: Decoded, parts: Parts, device: torch.device) -> None:
        self.data, self.parts, self.device = data, parts, device
        self._memory = Memory()
        self._ready: dict[str, Activations | Exception] = {}

    def get(self, plan: ModelPlan) -> Activations:
        """The finished model. One whose training failed is not trained again for each cell."""
        if plan.key not in self._ready:
            try:
                with seeded(plan.seed, self.device):
                    model = self._obtain(plan)
                self._ready[plan.key] = Activations(model, self._memory)
            except Exception as error:
                self._ready[plan.key] = error
        ready = self._ready[plan.key]
        if isinstance(ready, Exception):
            raise ready
        return ready

    def try_starting(self, plans: Iterable[ModelPlan]) -> None:
        """Get the published weights that training will need, and match their classes with the
        data's, so that no mistake shows hours later."""
        wanted = {
            digest(identity(plan.backbone)): plan
            for plan in plans
            if plan.parent is None and plan.backbone.pretrained
            if not (self.folder(plan) / "model.safetensors").exists()
        }
        for plan in wanted.values():
            self._blank(plan, pretrained=True)

    def folder(self, plan: ModelPlan) -> Path:
        """Where the model is cached, and with it what methods read from it."""
        return _folder(self.data, plan)

    def _obtain(self, plan: ModelPlan) -> Model:
        folder = _folder(self.data, plan)
        path = folder / "model.safetensors"
        with locked(folder, f"training {plan.title}"):
            weights = read_tensors(path)
            if weights is None:
                model = self._starting_point(plan)
                source = Activations(model, self._memory, epochs=True)
                trainer = Trainer(source, plan.phases[-1], self.parts, plan.seed)
                history = trainer.run(folder / "checkpoint.pt", plan.title)
                write(folder / "history.json", json.dumps({"model": plan.title, "epochs": history}))
                write_tensors(path, model.state_dict())
                (folder / "checkpoint.pt").unlink(missing_ok=True)
                weights = read_tensors(path) or {}
        # Always from the file, so that a first run and a later one hold the very same model.
        model = self._blank(plan, pretrained=False)
        for phase in plan.phases:
            phase.extend(model)
        model.load_state_dict(weights)
        return self._place(model).eval().requires_grad_(False)

    def _starting_point(self, plan: ModelPlan) -> Model:
        if plan.parent is None:
            torch.manual_seed(seed_from(plan.seed, "weights"))
            model = self._blank(plan, pretrained=plan.backbone.pretrained)
        else:
            model = deepcopy(self.get(plan.parent).model).cpu()
        torch.manual_seed(seed_from(plan.seed, "extend", len(plan.phases)))
        plan.phases[-1].extend(model)
        return self._place(model)

    def _place(self, model: Model) -> Model:
        """On the device. Fast layers put out channels-last maps, which not every body takes."""
        model = move_to(model, self.device)
        return use_fast_layers(model) if model.channels_last else model

    def _blank(self, plan: ModelPlan, *, pretrained: bool) -> Model:
        backbone = replace(plan.backbone, pretrained=pretrained)
        model = Model(backbone, self.data.pixels.shape[1], self.data.collection.classes)
        model.crop, model.pixel_ranges = self.data.crop, dict(self.data.pixel_ranges)
        if pretrained:
            inherit_heads(model, backbone, self.parts.train, self.device)
        return model


def _folder(data: Decoded, plan: ModelPlan) -> Path:
    return cache_folder("models", digest(FORMAT, data.fingerprint, plan.key))
