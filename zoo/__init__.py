"""A YAML-driven model zoo for image classifiers that meet shifted data.

The names here are all that a program or a plugin may import. They load on first use, so that
commands which need no torch start at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from zoo.checking.suite import checks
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
    from zoo.jobs.adapt import Adaptation, adapt
    from zoo.jobs.diagnose import Diagnosis, diagnose
    from zoo.jobs.from_run import from_run
    from zoo.jobs.predict import Prediction, predict
    from zoo.jobs.run import run
    from zoo.jobs.serve import Adapter
    from zoo.jobs.train import train
    from zoo.progress import Task
    from zoo.weights.file import save
    from zoo.weights.load import load
    from zoo.weights.onnx import save_onnx

__all__ = [
    "Adaptation",
    "Adapter",
    "Backbone",
    "Batch",
    "Collection",
    "Dataset",
    "Diagnosis",
    "Holdout",
    "Labelled",
    "Logits",
    "Method",
    "Model",
    "Network",
    "Outcome",
    "Partition",
    "Prediction",
    "Shift",
    "Source",
    "Split",
    "Target",
    "Task",
    "Training",
    "ZooError",
    "adapt",
    "cache_folder",
    "checks",
    "diagnose",
    "from_run",
    "load",
    "predict",
    "run",
    "save",
    "save_onnx",
    "train",
]

_HOMES = {
    "checking.suite": ("checks",),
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
    "jobs.adapt": ("Adaptation", "adapt"),
    "jobs.diagnose": ("Diagnosis", "diagnose"),
    "jobs.from_run": ("from_run",),
    "jobs.predict": ("Prediction", "predict"),
    "jobs.run": ("run",),
    "jobs.serve": ("Adapter",),
    "jobs.train": ("train",),
    "progress": ("Task",),
    "weights.file": ("save",),
    "weights.load": ("load",),
    "weights.onnx": ("save_onnx",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"zoo.{home}"), name)
        raise AttributeError(f"module 'zoo' has no attribute {name!r}")
