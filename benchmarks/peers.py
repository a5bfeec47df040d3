"""What the comparisons with other people's code share. Their checkouts lie outside this tree."""

import sys
from copy import deepcopy
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
from PIL import Image
from torch import nn

import zoo
from zoo.bench.recipe.bundled import locate
from zoo.bench.runner.planning import planned
from zoo.bench.runner.run import Run
from zoo.core.device import find_device
from zoo.data.splits import draw
from zoo.models.fast_layers import use_plain_layers
from zoo.models.training.models import Models
from zoo_builtin.shifts.corruptions.weather import Fog


def products(archive, saved=None):
    """The robustness recipe's ResNet-18 with its class head alone, its parts, and a fogged test.

    The model is trained, unless `saved` is the file that `zoo export` wrote of it.
    """
    overrides = [f"data.root={archive}", "methods=[static]"]
    if saved:
        overrides.append("backbone.pretrained=false")  # Nothing need be downloaded.
    plan = planned(locate("robustness"), overrides, smoke=False)
    run = Run(plan, find_device("cpu"))
    (parts,) = run.parts.values()
    if saved:
        model = zoo.load(saved)
    else:
        trained = Models(run.data, parts, run.device).get(plan.cells[0].model).model
        model = use_plain_layers(deepcopy(trained))
    if "attribute" in model.heads:
        del model.heads["attribute"], model.classes["attribute"]
    return model, parts, draw(parts.test, Fog(severity=5), 0)


def write_folder(split, folder, count):
    """A split's first images as PNG files, in a folder for each class."""
    for place, label in enumerate(split.labels["class"][:count]):
        pixels = (split._images.read(np.array([place]))[0] * 255).round().byte().permute(1, 2, 0)
        path = Path(folder, split.classes["class"][label], f"{place}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.numpy()).save(path)


class Plain(nn.Module):
    """The same weights in torch's own layers, from images to logits."""

    def __init__(self, model: zoo.Model, layout):
        super().__init__()
        self.mean, self.std = model.mean, model.std
        self.body, self.head = deepcopy(model.body), deepcopy(model.heads["class"])
        self.to(memory_format=layout)

    def forward(self, images):
        return self.head(self.body((images - self.mean) / self.std))


def benchmark_method(checkout, file, name, model, classes, *, lr, batch_size, source=None, size=64):
    """A method of mariodoebler/test-time-adaptation, without the imports of its other parts."""
    root = Path(checkout, "classification")
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    for stub in ("methods", "utils", "models", "models.model", "datasets", "datasets.data_loading"):
        sys.modules.setdefault(stub, ModuleType(stub))
    for package in ("methods", "utils"):
        sys.modules[package].__path__ = [str(root / package)]
    sys.modules["models.model"].ResNetDomainNet126 = type("Unused", (), {})
    sys.modules["datasets.data_loading"].get_source_loader = lambda **_: (None, source)
    sections = {
        "MODEL": {
            "EPISODIC": False,
            "RESET_AFTER_NUM_UPDATES": 0,
            "ARCH": "resnet18",
            "CKPT_PATH": "",
        },
        "CORRUPTION": {"DATASET": "products"},
        "OPTIM": {
            "STEPS": 1,
            "METHOD": "SGD",
            "LR": lr,
            "MOMENTUM": 0.9,
            "DAMPENING": 0,
            "WD": 0,
            "NESTEROV": True,
        },
        "TEST": {"BATCH_SIZE": batch_size, "WINDOW_LENGTH": 1, "DEBUG": False},
        "CMF": {"ALPHA": 0.99, "GAMMA": 0.99, "Q": 0.005, "TYPE": "lp"},
        "SOURCE": {"NUM_SAMPLES": 2000, "PERCENTAGE": 1, "NUM_WORKERS": 0},
        "EATA": {"MARGIN_E0": 0.4, "D_MARGIN": 0.2, "FISHER_ALPHA": 2000},
        "SAR": {"RESET_CONSTANT_EM": 0.2 * np.log(classes) / np.log(1000)},
        "ROID": dict.fromkeys(("USE_WEIGHTING", "USE_PRIOR_CORRECTION", "USE_CONSISTENCY"), True)
        | {"MOMENTUM_SRC": 0.99, "MOMENTUM_PROBS": 0.9, "TEMPERATURE": 1 / 3},
    }
    sections = {section: SimpleNamespace(**values) for section, values in sections.items()}
    settings = SimpleNamespace(**sections, MIXED_PRECISION=False, DATA_DIR="")
    settings.MODEL.ADAPTATION = file
    transforms = import_module("torchvision.transforms")
    model.model_preprocess = transforms.Compose([transforms.CenterCrop(size)])
    kind = getattr(import_module(f"methods.{file}"), name)
    kind.batch_size = batch_size  # Its BN method reads this, which nothing sets.
    return kind(settings, model, classes)
