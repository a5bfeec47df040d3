"""The page of `zoo label`, in which a person fills in the table.

It holds neither the model's answers nor the rows' purposes. People tend to accept a suggestion, so
labels made beside the model's answers would flatter the model that they are meant to judge.
"""

import os
import shlex
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote
from zlib import crc32

from zoo.core.class_names import titles
from zoo.core.contracts.dataset import Collection
from zoo.core.contracts.model import Model
from zoo.core.csv_text import csv_line
from zoo.core.files import write
from zoo.core.identity import digest
from zoo.field.exhibits import Picture
from zoo.field.photos import Photo
from zoo.pages.rendering import render

LONGEST_SIDE = 1024
PAGE_PIXELS = 200 * LONGEST_SIDE**2
"""More images than that share this many pixels, which keeps the page to some tens of megabytes."""


def write_labelling(
    path: Path,
    *,
    table: Path,
    rows: Sequence[Sequence[str]],
    images: Collection,
    model: Model,
    command: str | None = None,
) -> None:
    """`rows` is the table, with its header and a row for each image. `command` takes the result."""
    header, *body = rows
    column = header.index("class")
    longest = min(LONGEST_SIDE, int((PAGE_PIXELS / len(body)) ** 0.5))
    pictures = Picture.at(range(len(body)), images, model)
    photos = [Photo.of(picture, longest) for picture in pictures]
    entries = [
        {
            "key": _storage_key(table, row, photo),
            "given": row[column],
            "left": csv_line([*row[:column], ""]).decode().removesuffix("\n"),
            "right": csv_line(["", *row[column + 1 :]]).decode(),
            "folder": photo.folder,
            "name": photo.name,
            "link": _link(Path(picture.path), table.parent),
        }
        for row, picture, photo in zip(body, pictures, photos, strict=True)
    ]
    aliases = defaultdict(list)
    for alias, name in model.aliases.items():
        aliases[name].append(alias)
    task = {
        "key": digest([entry["key"] for entry in entries]),
        "file": table.name,
        "header": csv_line(header).decode(),
        "rows": entries,
        "classes": [
            {"name": name, "title": title, "aliases": aliases[name]}
            for name, title in titles(model.classes["class"]).items()
        ],
    }
    page = render(
        "labelling",
        table=table,
        task=task,
        photos=photos,
        unlabelled=sum(not row[column] for row in body),
        command=command and shlex.split(command),
    )
    write(path, page)


def _storage_key(table: Path, row: Sequence[str], photo: Photo) -> str:
    """Under which the browser keeps a label.

    It is the same when the page is written again, unless the row or the image has changed. So a
    class that was typed into the table since then wins over the browser's.
    """
    return digest(str(table.absolute()), list(row), crc32(photo.content))


def _link(image: Path, folder: Path) -> str | None:
    """From the page's folder to the file at its full size. An image in a zip file has none."""
    if not image.is_file():
        return None
    if image.absolute().anchor != folder.absolute().anchor:
        return image.absolute().as_uri()
    return quote(os.fsencode(Path(os.path.relpath(image, folder)).as_posix()))
