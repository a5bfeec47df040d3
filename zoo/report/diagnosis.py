"""The page of `zoo diagnose`."""

from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from zoo import registry
from zoo.contracts.method import Outcome
from zoo.contracts.monitor import Monitor
from zoo.files import write
from zoo.report.rendering import drawn, render


def write_diagnosis(
    path: Path,
    found: Mapping[str, Any],
    monitor: str,
    arrays: Mapping[str, np.ndarray],
    images: np.ndarray,
) -> None:
    """Write the finding, its most surprising images and the figures of the monitor that made it."""
    kind: type[Monitor] = registry.find("monitor", monitor).load()
    pictures = []
    for pixels in images:
        Image.fromarray(pixels).save(png := BytesIO(), "png")
        pictures.append(png.getvalue())
    figures = drawn(kind.figures([Outcome("target", None, arrays)]))
    shown = zip(found["most_surprising"], pictures, strict=True)
    write(path, render("diagnosis", found=found, images=shown, figures=figures))
