"""`zoo predict`."""

import sys
from itertools import chain, islice
from pathlib import Path
from typing import Annotated

import typer

from zoo.cli import model_options as given
from zoo.cli.arguments import Force
from zoo.core.csv_text import PathCells, csv_line
from zoo.core.errors import ZooError
from zoo.core.files import is_stream, replacing
from zoo.core.outputs import Output
from zoo.core.terminal import printable


@given.takes_model
def predict(
    model: given.ModelFlags,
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
    force: Force = False,
) -> None:
    """Write each image's class and confidence."""
    from zoo.field.predict import predict as job

    table = Output(out, "predict", *model.files, source, folder, force=force)
    loaded = model.open(source)
    predictions = job(loaded, folder, source=source, **model.reading)
    first = list(islice(predictions, 1))  # Lists DIR before a draft can appear in it.
    others = [head for head in loaded.classes if head != "class"]
    count, problem, path_cell = 0, None, PathCells(table.path, keep_absolute=True)
    with table.drafting() as draft, replacing(draft) as file:
        titles = [title for head in others for title in (head, f"{head}_confidence")]
        titles += ["unfamiliar"] if source else []
        file.write(csv_line(["path", "class", "confidence", *titles]))
        try:
            for one in chain(first, predictions):
                cells = [(one.labels[h], f"{one.confidences[h]:.6f}") for h in ("class", *others)]
                mark = [] if one.unfamiliar is None else [int(one.unfamiliar)]
                file.write(csv_line([path_cell(one.path), *chain(*cells), *mark]))
                count += 1
        except ZooError as error:
            problem = error  # What was classified is kept.
    summary = f"Predictions for {count:,} image{'' if count == 1 else 's'}: {out}"
    print(printable(summary), file=sys.stderr if is_stream(out) else sys.stdout)
    if problem:
        raise problem
