"""What every loader must do."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import SkipTest

import torch
from torch import Tensor

from zoo.core.contracts.loader import LoadedModel, Loader, ModelRequest
from zoo.core.contracts.model import Model
from zoo.models.foreign.body import prepare
from zoo.models.foreign.examine import trial_images
from zoo.models.foreign.external import from_loaded
from zoo.testing.bench import require

SHAPE = (64, 64)
"""For a model that names none."""


def _load(loader: Loader) -> LoadedModel:
    """Its example, with random weights."""
    if not loader.example_name:
        raise SkipTest("It has no `example_name`.")
    torch.manual_seed(0)
    loaded = loader.load(ModelRequest(name=loader.example_name, pretrained=False))
    return replace(loaded, module=prepare(loaded.module))


def _as_model(loaded: LoadedModel) -> Model:
    return from_loaded(loaded, loaded.shape or SHAPE, loader=None, renamed={}, class_count=None)


@torch.no_grad()
def _features(model: Model) -> Tensor:
    return model.features(trial_images(model.size))


def recognises_only_its_own(loader: Loader) -> None:
    if loader.example_name:
        require(loader.recognises(loader.example_name), "It does not recognise its example.")
    with TemporaryDirectory() as folder:
        for name in ("no_such_model", folder, str(Path(folder, "absent"))):
            require(not loader.recognises(name), f"It takes '{name}' for one of its models.")


def outputs_are_finite(loader: Loader) -> None:
    loaded = _load(loader)
    model = _as_model(loaded)
    require(
        model.classify(_features(model))["class"].isfinite().all(), "Its logits are not finite."
    )
    outputs, names = len(model.classes["class"]), len(loaded.classes or ())
    is_named = names in (0, outputs) or (names, outputs) == (1, 2)
    require(is_named, f"It names {names} classes for {outputs} outputs.")


def preprocessing_is_whole(loader: Loader) -> None:
    loaded = _load(loader)
    require((loaded.mean is None) == (loaded.std is None), "Give both mean and std, or neither.")
    for values in (loaded.mean, loaded.std):
        is_valid = values is None or (len(values) in (1, 3) and max(values) <= 1)
        require(is_valid, "A mean or std has three numbers, for images in [0, 1].")


def a_saved_model_can_be_rebuilt(loader: Loader) -> None:
    loaded = _load(loader)
    if loaded.architecture is None and loader.runs_code:
        return  # Rightly: a model file never names code.
    if loaded.architecture is None:
        raise SkipTest("Its models have no `architecture`, so their files open only as --weights.")
    stored = json.loads(json.dumps(loaded.architecture))
    rebuilt = replace(loaded, module=prepare(loader.build(stored, loaded.shape or SHAPE)))
    first, second = _as_model(loaded), _as_model(rebuilt)
    shapes = [{n: t.shape for n, t in m.body.state_dict().items()} for m in (first, second)]
    require(shapes[0] == shapes[1], "`build` gives other layers than `load`.")
    second.body.load_state_dict(first.body.state_dict())
    require(torch.allclose(_features(first), _features(second)), "`build` gives other features.")


def a_seed_reproduces(loader: Loader) -> None:
    first, second = (_features(_as_model(_load(loader))) for _ in range(2))
    require(torch.equal(first, second), "Two loads differ. Draw random numbers from torch alone.")


CHECKS: list[Callable[[Loader], None]] = [
    recognises_only_its_own,
    outputs_are_finite,
    preprocessing_is_whole,
    a_saved_model_can_be_rebuilt,
    a_seed_reproduces,
]
