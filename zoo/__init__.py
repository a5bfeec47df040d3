"""A YAML-driven model zoo for image classifiers that meet shifted data.

The names here are all that a plugin may import. They load on first use, so that
commands which need no torch start at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from zoo.contracts.backbone import Backbone, Network
    from zoo.contracts.batch import Batch, Labelled
    from zoo.contracts.dataset import Collection, Dataset
    from zoo.contracts.method import Method, Outcome, Source, Target
    from zoo.contracts.model import Logits, Model
    from zoo.contracts.shift import Holdout, Partition, Shift
    from zoo.contracts.split import Split
    from zoo.contracts.training import Training
    from zoo.errors import ZooError
    from zoo.files import cache_folder
    from zoo.progress import Task

__all__ = [
    "Backbone",
    "Batch",
    "Collection",
    "Dataset",
    "Holdout",
    "Labelled",
    "Logits",
    "Method",
    "Model",
    "Network",
    "Outcome",
    "Partition",
    "Shift",
    "Source",
    "Split",
    "Target",
    "Task",
    "Training",
    "ZooError",
    "cache_folder",
]

_HOMES = {
    "contracts.backbone": ("Backbone", "Network"),
    "contracts.batch": ("Batch", "Labelled"),
    "contracts.dataset": ("Collection", "Dataset"),
    "contracts.method": ("Method", "Outcome", "Source", "Target"),
    "contracts.model": ("Logits", "Model"),
    "contracts.shift": ("Holdout", "Partition", "Shift"),
    "contracts.split": ("Split",),
    "contracts.training": ("Training",),
    "errors": ("ZooError",),
    "files": ("cache_folder",),
    "progress": ("Task",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"zoo.{home}"), name)
        raise AttributeError(f"module 'zoo' has no attribute {name!r}")
