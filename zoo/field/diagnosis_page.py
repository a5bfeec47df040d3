"""The page of `zoo diagnose`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zoo.core import registry
from zoo.core.contracts.method import Outcome
from zoo.core.contracts.monitor import Monitor
from zoo.core.files import write
from zoo.pages.rendering import as_png, drawn, render

MOST_CLASSES = 20
MAP_READINGS = {
    "none": "The tests found no shift, so what surprise shows is that of a finite sample.",
    "low": "The change is one of appearance. It enters at the first layers, and is passed on.",
    "high": "The change is one of content, to which the last layers respond.",
}


def write_diagnosis(
    path: Path,
    found: Mapping[str, Any],
    monitor: str,
    arrays: Mapping[str, np.ndarray],
    images: np.ndarray,
    compared: Mapping[str, tuple[np.ndarray, np.ndarray]],
) -> None:
    """Write the finding, its images, and the figures of the monitor that made it."""
    kind: type[Monitor] = registry.find("monitor", monitor).load()
    mix = sorted(found["class_mix"].items(), key=lambda item: -max(item[1].values()))
    page = render(
        "diagnosis",
        found=found,
        images=zip(found["most_surprising"], map(as_png, images), strict=True),
        compared={
            name: [list(map(as_png, own)) for own in both] for name, both in compared.items()
        },
        mix=mix[:MOST_CLASSES],
        reading=_read_map(found),
        figures=drawn(kind.figures([Outcome("target", None, arrays)])),
    )
    write(path, page)


def _read_map(found: Mapping[str, Any]) -> str:
    """What the map shows, and how that squares with the verdict."""
    shares = np.array(list(found["surprise"].values()) or [0])
    third = max(len(shares) // 3, 1)
    early, late = shares[:third].mean(), shares[-third:].mean()
    text = (
        f"{early:.0%} of the first layers' units are surprised, and {late:.0%} of the last layers'."
    )
    if found["level"] == "high" and found["changes"]:
        return f"{text} The content differs, and so does the look, which the first layers show."
    if found["level"] == "high" and early > late:
        return (
            f"{text} The change is one of content. Other things also have other colours and edges."
        )
    return f"{text} {MAP_READINGS[found['level']]}"
