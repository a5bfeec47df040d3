"""`zoo predict`."""

import csv
from codecs import getwriter
from pathlib import Path
from typing import Annotated

import typer

from zoo.cli import model_options as given
from zoo.cli.arguments import Device
from zoo.errors import ZooError
from zoo.files import replacing, writable
from zoo.terminal import inert, printable


def predict(
    model: given.ModelName,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder, a zip file or a CSV.")],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="The table to write.")],
    device: Device = None,
    skip_unreadable: given.Skip = False,
    weights: given.Weights = None,
    classes: given.Classes = None,
    size: given.Size = None,
    crop: given.Crop = None,
    mean: given.Mean = None,
    std: given.Std = None,
) -> None:
    """Write each image's class and confidence."""
    from zoo.jobs.predict import predict as job

    out = writable(out, model, weights, classes, folder)
    loaded = given.open_model(
        model, weights, classes, None, size=size, crop=crop, mean=mean, std=std
    )
    others = [head for head in loaded.classes if head != "class"]
    count, problem = 0, None
    with replacing(out) as file:
        table = csv.writer(getwriter("utf-8")(file, "backslashreplace"), lineterminator="\n")
        titles = (inert(title) for head in others for title in (head, f"{head}_confidence"))
        table.writerow(["path", "class", "confidence", *titles])
        try:
            for one in job(loaded, folder, device=device, skip_unreadable=skip_unreadable):
                cells = [
                    (inert(one.labels[h]), f"{one.confidences[h]:.6f}") for h in ("class", *others)
                ]
                table.writerow([inert(one.path), *(cell for pair in cells for cell in pair)])
                count += 1
        except ZooError as error:
            if not count:
                raise
            problem = error  # What was classified is kept.
    print(printable(f"Predictions for {count:,} images: {out}"))
    if problem:
        raise problem
