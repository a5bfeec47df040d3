"""The page of `zoo label`."""

from collections.abc import Sequence
from pathlib import Path

from numpy.typing import ArrayLike

from zoo.core.files import write
from zoo.pages.rendering import as_png, render


def write_contact_sheet(
    path: Path,
    table: str,
    files: Sequence[str],
    images: Sequence[ArrayLike],
    classes: Sequence[str],
) -> None:
    """Each image with its line in the table. The model's answers would sway a person."""
    shown = [(Path(file).name, as_png(pixels)) for file, pixels in zip(files, images, strict=True)]
    write(path, render("contact_sheet", table=table, images=shown, classes=classes))
