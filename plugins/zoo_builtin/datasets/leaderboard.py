"""The settings and results of the online test-time adaptation benchmark.

It is Marsden, Döbler and Yang's, at github.com/mariodoebler/test-time-adaptation: the settings are
those of `classification/cfgs`, and the error rates those of `classification/benchmark.md`.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from zoo import Backbone, MethodSettings
from zoo_builtin.backbones.trained import Trained
from zoo_builtin.loaders.torchvision_models import published_name

REPOSITORY = "mariodoebler/test-time-adaptation"
FIGURES_SOURCE = f"Marsden, Döbler and Yang, {REPOSITORY}, benchmark.md (mean of five seeds)"
FISHER_IMAGES = 2000

RESNET = "torchvision/resnet50.imagenet1k_v1"
SWIN = "torchvision/swin_b.imagenet1k_v1"
VIT = "torchvision/vit_b_16.imagenet1k_v1"
WIDE_RESNET = "robustbench/cifar10/standard"
RESNEXT = "robustbench/cifar100/hendrycks2020augmix_resnext"

Options = dict[str, str | float | bool]


@dataclass(frozen=True, kw_only=True)
class Table:
    """One data set's part of the benchmark."""

    size: int
    classes: int
    batch_size: int
    images: Mapping[str, int]
    """Of each corruption, by protocol."""
    settings: Mapping[str, MethodSettings]
    errors: Mapping[tuple[str, str], Mapping[str, float]]
    """By protocol and model, each method's mean error at severity 5, in percent."""


def model_of(backbone: Backbone) -> str:
    """The name of the published model that a backbone is, unchanged, or else an empty one."""
    if type(backbone) is not Trained or not backbone.pretrained or not backbone.model:
        return ""
    if backbone.classes or backbone.mean or backbone.std:
        return ""
    if backbone.model.lower().startswith("torchvision/"):
        return published_name(backbone.model, backbone.file)
    # RobustBench publishes no checksums, so a file may hold any weights.
    return "" if backbone.file else backbone.model.lower()


def _settings(
    folder: str, step: Options, eata: Options, sar: Options, cotta: Options
) -> dict[str, MethodSettings]:
    """`step` is the optimiser that most methods share."""
    options: dict[str, Options] = {
        "static": {},
        "bn": {},
        "tent": step,
        "eata": step | eata | {"fisher_images": FISHER_IMAGES},
        "rdumb": step | {"similarity": 0.05 if folder == "imagenet_c" else 0.4, "interval": 1000},
        "sar": {"optimizer": "sgd"} | sar,
        "deyo": step,
        "roid": step,
        "cmf": step,
        "cotta": cotta,
        "rotta": {"lr": 1e-3, "capacity": 64},
        "lame": {"affinity": "rbf", "neighbours": 5},
    }
    files = {"static": "source", "bn": "norm_test"}
    sources = {
        name: f"{REPOSITORY}, cfgs/{folder}/{files.get(name, name)}.yaml" for name in options
    }
    sources["sar"] += ". Its methods/sar.py always takes plain SGD"
    if "lr" not in sar:
        sources["sar"] += ", at 0.00025, or 0.001 for a transformer, as zoo does by default"
    return {name: MethodSettings(own, sources[name]) for name, own in options.items()}


def _cifar_settings(folder: str, similarity: float, confidence: float) -> dict[str, MethodSettings]:
    adam: Options = {"optimizer": "adam", "lr": 1e-3}
    return _settings(
        folder,
        adam,
        eata={"fisher_weight": 1.0, "similarity": similarity},
        sar={"lr": 1e-3},
        cotta=adam | {"restoration": 0.01, "confidence": confidence, "symmetric_loss": False},
    )


def _row(*errors: float | None) -> dict[str, float]:
    methods = ("static", "bn", "tent", "eata", "sar", "cotta", "rotta", "lame", "roid")
    return {name: error for name, error in zip(methods, errors, strict=True) if error is not None}


IMAGENET = Table(
    size=224,
    classes=1000,
    batch_size=64,
    images={"continual": 5000, "mixed": 5000, "sorted": 50_000},
    settings=_settings(
        "imagenet_c",
        {"optimizer": "nesterov", "lr": 2.5e-4},
        eata={"fisher_weight": 2000.0, "similarity": 0.05},
        sar={},
        cotta={
            "optimizer": "nesterov",
            "lr": 0.01,
            "restoration": 0.001,
            "confidence": 0.1,
            "symmetric_loss": True,
        },
    ),
    errors={
        ("continual", RESNET): _row(82.0, 68.6, 62.6, 58.0, 61.9, 63.1, 67.3, 93.5, 54.5),
        ("continual", SWIN): _row(64.0, None, 64.0, 52.8, 63.7, 59.3, 62.7, 84.8, 47.0),
        ("continual", VIT): _row(60.2, None, 54.5, 49.8, 51.7, 77.0, 58.3, 79.9, 45.0),
        ("mixed", RESNET): _row(82.0, 82.5, 86.4, 72.3, 79.4, 76.0, 78.1, 95.1, 69.5),
        ("mixed", SWIN): _row(64.0, None, 62.6, 56.3, 60.6, 63.3, 62.6, 64.6, 55.0),
        ("mixed", VIT): _row(60.2, None, 55.0, 51.8, 52.3, 89.3, 58.2, 62.6, 50.7),
        # The table repeats the source model's error on the 5,000 here, so that is left out.
        ("sorted", SWIN): _row(None, None, 86.7, 74.2, 59.3, 99.5, 75.5, 47.0, 18.5),
        ("sorted", VIT): _row(None, None, 80.6, 76.2, 53.9, 98.8, 65.1, 44.1, 16.8),
    },
)
CIFAR10 = Table(
    size=32,
    classes=10,
    batch_size=200,
    images={"continual": 10_000, "mixed": 10_000},
    settings=_cifar_settings("cifar10_c", similarity=0.4, confidence=0.92),
    errors={
        ("continual", WIDE_RESNET): _row(43.5, 20.4, 20.0, 17.9, 20.4, 16.5, 19.3, 64.3, 16.2),
        ("mixed", WIDE_RESNET): _row(43.5, 33.8, 44.1, 28.6, 33.8, 32.5, 33.4, 75.2, 28.0),
    },
)
CIFAR100 = Table(
    size=32,
    classes=100,
    batch_size=200,
    images={"continual": 10_000, "mixed": 10_000},
    settings=_cifar_settings("cifar100_c", similarity=0.1, confidence=0.72),
    errors={
        ("continual", RESNEXT): _row(46.4, 35.4, 62.2, 32.2, 32.0, 32.8, 34.8, 98.5, 29.3),
        ("mixed", RESNEXT): _row(46.4, 45.8, 82.5, 36.9, 45.5, 43.1, 45.4, 98.4, 35.0),
    },
)
