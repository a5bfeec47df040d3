"""The CIFAR checkpoints of RobustBench on which test-time adaptation is compared."""

from collections.abc import Sequence
from http.client import HTTPException
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn
from torch.hub import download_url_to_file

from zoo import LoadedModel, Loader, ModelRequest, Task, ZooError, cache_folder
from zoo_builtin.loaders.cifar import CLASSES
from zoo_builtin.loaders.cifar_networks import ResNeXt, WideResNet
from zoo_builtin.loaders.hub import first_line

PREFIX = "robustbench/"
DRIVE = "https://drive.usercontent.google.com/download?export=download&confirm=t&id="


class Checkpoint(NamedTuple):
    """One of RobustBench's models."""

    network: type[WideResNet | ResNeXt]
    classes: int
    mean: float
    std: float
    drive_id: str


CHECKPOINTS = {
    "robustbench/cifar10/Standard": Checkpoint(
        WideResNet, 10, 0.0, 1.0, "1t98aEuzeTL8P7Kpd5DIrCoCL21BNZUhC"
    ),
    "robustbench/cifar10/Hendrycks2020AugMix_ResNeXt": Checkpoint(
        ResNeXt, 10, 0.5, 0.5, "1uGP3nZbL3LC160kOsxwkkt6tDd4qbZT1"
    ),
    "robustbench/cifar100/Hendrycks2020AugMix_ResNeXt": Checkpoint(
        ResNeXt, 100, 0.5, 0.5, "1ocnHbvDdOBLvgNr6K7vEYL08hUdkD1Rv"
    ),
}


class RobustBenchLoader(Loader):
    """RobustBench's WRN-28-10 and AugMix ResNeXt-29, such as robustbench/cifar10/Standard."""

    citation = "Croce et al., RobustBench: a standardized adversarial robustness benchmark, 2021"
    example_name = "robustbench/cifar100/Hendrycks2020AugMix_ResNeXt"

    def recognises(self, name: str) -> bool:
        return name.lower().startswith(f"{PREFIX}cifar") and not Path(name).is_dir()

    def load(self, request: ModelRequest) -> LoadedModel:
        checkpoint, architecture = _find(request.name), {"name": request.name.lower()}
        return LoadedModel(
            module=self.build(architecture, (32, 32)),
            architecture=architecture,
            weights=_download(request.name, checkpoint) if request.pretrained else None,
            classes=CLASSES[checkpoint.classes],
            shape=(32, 32),
            mean=[checkpoint.mean] * 3,
            std=[checkpoint.std] * 3,
        )

    def build(self, architecture: dict[str, Any], shape: tuple[int, int]) -> nn.Module:
        checkpoint = _find(architecture["name"])
        return checkpoint.network(checkpoint.classes)

    def close_names(self, name: str) -> Sequence[str]:
        return list(CHECKPOINTS)


def _find(name: str) -> Checkpoint:
    for known, checkpoint in CHECKPOINTS.items():
        if known.lower() == name.lower():
            return checkpoint
    raise ZooError(f"zoo has no '{name}'. Choose from: {', '.join(CHECKPOINTS)}.")


def _download(name: str, checkpoint: Checkpoint) -> Path:
    path, url = cache_folder("downloads", checkpoint.drive_id) / "weights.pt", DRIVE
    url += checkpoint.drive_id
    advice = f"Get it from {url}, and give it with --weights or, in a recipe, as backbone.file."
    if not path.exists():
        Task.note(f"Downloading {name}")
        try:
            download_url_to_file(url, str(path), progress=False)
        except (OSError, HTTPException) as error:
            raise ZooError(f"Cannot download {name} ({first_line(error)}). {advice}") from error
        if path.read_bytes().lstrip().startswith(b"<"):  # Drive's page on its daily quota.
            path.unlink()
            raise ZooError(f"Google Drive gave a web page in place of {name}. {advice}")
    return path
