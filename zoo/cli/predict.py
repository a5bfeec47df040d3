"""`zoo predict`."""

import csv
import sys
from codecs import getwriter
from pathlib import Path
from typing import Annotated

import typer

from zoo.cli import model_options as given
from zoo.cli.arguments import Device, Plugins
from zoo.errors import ZooError
from zoo.files import is_stream, replacing, writable
from zoo.terminal import inert, printable


def predict(
    model: given.ModelName,
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A folder, a zip file, a CSV or one image.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="The table to write.")],
    source: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="The images that the model was trained on. Marks images unlike any class.",
        ),
    ] = None,
    device: Device = None,
    skip_unreadable: given.Skip = False,
    weights: given.Weights = None,
    classes: given.Classes = None,
    size: given.Size = None,
    crop: given.Crop = None,
    mean: given.Mean = None,
    std: given.Std = None,
    class_from: given.ClassFrom = None,
    template: given.Template = None,
    weights_key: given.WeightsKey = None,
    plugins: Plugins = None,
) -> None:
    """Write each image's class and confidence."""
    from zoo.jobs.predict import predict as job

    out = writable(out, given.file_of(model), weights, classes, source, folder)
    loaded = given.open_model(
        model,
        weights,
        classes,
        source,
        class_from=class_from,
        size=size,
        crop=crop,
        mean=mean,
        std=std,
        template=template,
        weights_key=weights_key,
    )
    others = [head for head in loaded.classes if head != "class"]
    count, problem = 0, None
    with replacing(out) as file:
        table = csv.writer(getwriter("utf-8")(file, "backslashreplace"), lineterminator="\n")
        titles = (inert(title) for head in others for title in (head, f"{head}_confidence"))
        table.writerow(
            ["path", "class", "confidence", *titles, *(["unfamiliar"] if source else [])]
        )
        try:
            for one in job(
                loaded,
                folder,
                device=device,
                skip_unreadable=skip_unreadable,
                source=source,
                class_from=class_from,
            ):
                cells = [
                    (inert(one.labels[h]), f"{one.confidences[h]:.6f}") for h in ("class", *others)
                ]
                mark = [] if one.unfamiliar is None else [int(one.unfamiliar)]
                table.writerow([inert(one.path), *(cell for pair in cells for cell in pair), *mark])
                count += 1
        except ZooError as error:
            if not count:
                raise
            problem = error  # What was classified is kept.
    summary = f"Predictions for {count:,} image{'' if count == 1 else 's'}: {out}"
    print(printable(summary), file=sys.stderr if is_stream(out) else sys.stdout)
    if problem:
        raise problem
