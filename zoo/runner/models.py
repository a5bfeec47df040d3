"""Trained models and their calibrations: made once, then read from the cache."""

import json
from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from zoo.contracts.activations import Activations, Memory
from zoo.contracts.batch import labelled
from zoo.contracts.method import Method, Source
from zoo.contracts.model import Model
from zoo.files import cache_folder, locked, write
from zoo.identity import digest, identity, seed_from
from zoo.planner import ModelPlan
from zoo.runner.decode import Decoded
from zoo.runner.parts import Parts, draw
from zoo.runner.trainer import Trainer

FORMAT = 1


def fetch_weights(data: Decoded, plans: Iterable[ModelPlan]) -> None:
    """Get the published weights that training will need, so that none is missed hours later."""
    wanted = {
        digest(identity(plan.backbone)): plan.backbone
        for plan in plans
        if plan.parent is None and plan.backbone.pretrained
        if not (_folder(data, plan) / "model.safetensors").exists()
    }
    for backbone in wanted.values():
        backbone.build(data.pixels.shape[1])


class Models:
    """The models of one holdout and seed."""

    def __init__(self, data: Decoded, parts: Parts, device: torch.device) -> None:
        self.data, self.parts, self.device = data, parts, device
        self._memory = Memory()
        self._ready: dict[str, Activations | Exception] = {}
        self._calibrations: dict[Path, dict[str, Tensor]] = {}

    def get(self, plan: ModelPlan) -> Activations:
        """The finished model. One whose training failed is not trained again for each cell."""
        if plan.key not in self._ready:
            try:
                self._ready[plan.key] = Activations(self._obtain(plan), self._memory)
            except Exception as error:
                self._ready[plan.key] = error
        ready = self._ready[plan.key]
        if isinstance(ready, Exception):
            raise ready
        return ready

    def calibration(self, plan: ModelPlan, method: Method) -> dict[str, Tensor]:
        """What the method reads from this model and its source data."""
        if type(method).calibrate is Method.calibrate:
            return {}
        path = _folder(self.data, plan) / f"calibration-{digest(identity(method))}.safetensors"
        if path not in self._calibrations:
            source = self.get(plan)
            with locked(path.parent, f"calibrating {plan.title}"):
                stored = _read(path)
                if stored is None:
                    torch.manual_seed(seed_from(plan.seed, "calibrate"))
                    train, validation = (
                        labelled(draw(part, None, plan.seed, "calibrate"), source)
                        for part in (self.parts.train, self.parts.validation)
                    )
                    _write(
                        path, method.calibrate(deepcopy(source.model), Source(train, validation))
                    )
                    stored = _read(path) or {}
            self._calibrations[path] = {name: t.to(self.device) for name, t in stored.items()}
        return self._calibrations[path]

    def _obtain(self, plan: ModelPlan) -> Model:
        folder = _folder(self.data, plan)
        path = folder / "model.safetensors"
        with locked(folder, f"training {plan.title}"):
            weights = _read(path)
            if weights is None:
                model = self._starting_point(plan)
                trainer = Trainer(
                    Activations(model, self._memory), plan.phases[-1], self.parts, plan.seed
                )
                history = trainer.run(folder / "checkpoint.pt", plan.title)
                write(folder / "history.json", json.dumps({"model": plan.title, "epochs": history}))
                _write(path, model.state_dict())
                (folder / "checkpoint.pt").unlink()
                weights = _read(path) or {}
        # Always from the file, so that a first run and a later one hold the very same model.
        model = self._blank(plan, pretrained=False)
        for phase in plan.phases:
            phase.extend(model)
        model.load_state_dict(weights)
        return self._placed(model).eval().requires_grad_(False)

    def _starting_point(self, plan: ModelPlan) -> Model:
        if plan.parent is None:
            torch.manual_seed(seed_from(plan.seed, "weights"))
            model = self._blank(plan, pretrained=plan.backbone.pretrained)
        else:
            model = deepcopy(self.get(plan.parent).model).cpu()
        torch.manual_seed(seed_from(plan.seed, "extend", len(plan.phases)))
        plan.phases[-1].extend(model)
        return self._placed(model)

    def _blank(self, plan: ModelPlan, *, pretrained: bool) -> Model:
        backbone = replace(plan.backbone, pretrained=pretrained)
        return Model(backbone, self.data.pixels.shape[1], self.data.collection.classes)

    def _placed(self, model: Model) -> Model:
        layout = torch.contiguous_format if self.device.type == "mps" else torch.channels_last
        return model.to(self.device, memory_format=layout)  # type: ignore[call-overload,no-any-return]


def _folder(data: Decoded, plan: ModelPlan) -> Path:
    return cache_folder("models", digest(FORMAT, data.fingerprint, plan.key))


def _read(path: Path) -> dict[str, Tensor] | None:
    try:
        return load(path.read_bytes())
    except (FileNotFoundError, SafetensorError):
        return None


def _write(path: Path, tensors: Mapping[str, Tensor]) -> None:
    plain = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    write(path, save(plain, metadata={"format": str(FORMAT)}))
