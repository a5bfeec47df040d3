"""Pick images for a person to label: at random, where two models differ, or typical ones."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from zoo.core.contracts.model import Model
from zoo.core.csv_text import PathCells, csv_line
from zoo.core.errors import ZooError
from zoo.core.files import is_stream, write
from zoo.core.outputs import Output
from zoo.core.progress import note
from zoo.data.decode import only
from zoo.field.draws import Round
from zoo.field.grading import Contest
from zoo.field.inspection import Inspection
from zoo.field.labelling_page import write_labelling
from zoo.field.source import SourceFolder
from zoo.field.target import FEWEST_IMAGES, MOST_IMAGES, TargetFolder, TargetSample

CHECKED = 4
"""One label in this many is marked for `zoo adapt` to check its result on."""
DIRECTIONS = 32
"""Images are clustered in this many principal directions of their features."""
ITERATIONS = 25
HEADER = ["path", "class", "purpose", "draw"]


@torch.inference_mode(False)
def label(
    model: Model,
    target: str | Path,
    source: str | Path | None = None,
    *,
    budget: int,
    out: str | Path | None = None,
    labels: str | Path | None = None,
    against: Model | None = None,
    teach: bool = False,
    device: str | None = None,
    skip_unreadable: bool = False,
    class_from: str | None = None,
    force: bool = False,
    command: str | None = None,
) -> dict[str, str]:
    """`budget` absolute paths, drawn at random, each with its purpose in `adapt`: teach or check.

    `out` names a CSV to write for a person to fill in, which gets a page beside it. It begins with
    the rows of `labels`, an earlier table. With `against`, only images on which the two models
    differ are drawn, which may be fewer than `budget`. With `teach`, those to teach from are not
    drawn but typical. Without `force`, no file is replaced that `label` did not write, or that has
    changed since. The page shows `command` as the one to run next.
    """
    if teach and against is not None:
        raise ZooError("Give --teach or --against, not both: typical images cannot judge a model.")
    table, page = (None, None) if out is None else outputs(out, source, target, labels, force=force)
    reading: dict[str, Any] = {"skip_unreadable": skip_unreadable, "class_from": class_from}
    origin = None if source is None else SourceFolder(source, model, device, **reading)
    folder = TargetFolder(target, model, labels or False, origin, device, **reading)
    most = min(len(folder.collection), MOST_IMAGES)
    if not 1 <= budget <= most:
        raise ZooError(f"The budget lies between 1 and {most:,} images here, not at {budget:,}.")
    many = against is not None or bool(labels) or budget > FEWEST_IMAGES / 10
    seen = Inspection.of(folder.model, origin, folder, device, many=many)
    sample, is_open = seen.target, (seen.target.labels == "") & ~seen.is_taught
    if against is not None:
        contest = Contest.of(seen, against, target, labels or False, device, **reading)
        is_open &= contest.is_changed & ~contest.is_taught
    order = np.flatnonzero(is_open)[sample.ranks[is_open].argsort()]
    if not len(order):
        which = "" if against is None else " on which the models differ"
        raise ZooError(f"There is no image{which} left to label. `zoo evaluate` has its answer.")
    if len(order) < budget:
        note(f"Only {len(order):,} images are left to label.")
        budget = len(order)

    picks = drawn = order[: budget // CHECKED if teach else budget]
    purposes = ["teach" if (place + 1) % CHECKED else "check" for place in range(budget)]
    if teach:
        picks = np.concatenate([drawn, _typical(sample, drawn, order, budget - len(drawn))])
        purposes = ["check"] * len(drawn) + ["teach"] * (budget - len(drawn))
    if table:
        number = max((own.number for own in sample.rounds), default=0) + 1
        own = Round(number, against is None, int(sample.ranks[drawn].max(initial=0)) + 1)
        cells = [str(own)] * len(drawn) + [""] * (budget - len(drawn))
        places, rows = _rows(sample, picks, purposes, cells, PathCells(table.path))
        with table.drafting() as draft:
            write(draft, b"".join(map(csv_line, rows)))
    if table and page:
        images = only(sample.sample.collection, places)
        with page.drafting() as draft:
            write_labelling(
                draft, table=table.path, rows=rows, images=images, model=seen.model, command=command
            )
    files = np.array(sample.files, object)[picks]
    return {str(Path(file).absolute()): own for file, own in zip(files, purposes, strict=True)}


def _rows(
    sample: TargetSample,
    picks: np.ndarray,
    purposes: list[str],
    draws: list[str],
    path_cell: PathCells,
) -> tuple[np.ndarray, list[list[str]]]:
    """The table, with the earlier labels before the picks, and the position of each row's image."""
    earlier, files = np.flatnonzero(sample.labels != ""), sample.files
    earlier = earlier[sample.ranks[earlier].argsort()]
    places = np.concatenate([earlier, picks])
    columns = (
        [path_cell(str(Path(files[place]).absolute())) for place in places],
        sample.labels[places].tolist(),
        sample.purposes[earlier].tolist() + purposes,
        sample.draw_cells[earlier].tolist() + draws,
    )
    return places, [HEADER, *map(list, zip(*columns, strict=True))]


def outputs(
    out: str | Path, *inputs: str | Path | None, force: bool
) -> tuple[Output, Output | None]:
    """The table, and the page beside it, unless the table goes into a pipe."""
    if Path(out).suffix.lower() == ".html":
        raise ZooError("--out names the CSV. The page is written beside it.")
    table = Output(out, "label", *inputs, force=force)
    if is_stream(table.path):
        return table, None
    return table, Output(table.path.with_suffix(".html"), "label", *inputs, force=force)


def _typical(sample: TargetSample, drawn: np.ndarray, others: np.ndarray, count: int) -> np.ndarray:
    """So many of the `others`, that stand for what the labelled and the drawn images do not."""
    fixed = np.concatenate([np.flatnonzero(sample.labels != ""), drawn])
    free = others[~np.isin(others, drawn)]
    if len(distinct := free[np.isin(free, sample.distinct)]) >= count:
        free = distinct
    pool = np.concatenate([fixed, free])
    picks = _representatives(sample.batch[pool].features, len(fixed) + count, len(fixed))
    return np.asarray(pool[picks[len(fixed) :]])


def _representatives(features: Tensor, count: int, fixed: int) -> np.ndarray:
    """The first `fixed` images, then the one nearest to each other centre of k-means.

    The first images are centres that never move, so that no label is spent beside them.
    """
    generator, x = torch.Generator().manual_seed(0), features.flatten(1).float().cpu()
    left, _, _ = torch.linalg.svd(normalize(x - x.mean(0)), full_matrices=False)
    points, seeds = normalize(left[:, : min(DIRECTIONS, len(x) // 4 + 1)]), list(range(fixed))
    distances = torch.cdist(points, points[seeds]).amin(1) if fixed else torch.ones(len(x))
    while len(seeds) < count:  # k-means++.
        seeds.append(int(torch.multinomial(distances.square() + 1e-9, 1, generator=generator)))
        distances = distances.minimum((points - points[seeds[-1]]).norm(dim=1))
    centres = points[seeds]
    for _ in range(ITERATIONS):
        members = torch.cdist(points, centres).argmin(1)
        sizes = members.bincount(minlength=count)[:, None]
        means = torch.zeros_like(centres).index_add_(0, members, points) / sizes.clamp_min(1)
        centres[fixed:] = torch.where(sizes > 0, means, centres)[fixed:]
    picks = list(range(fixed))
    for distances in torch.cdist(centres[fixed:], points):
        distances[picks] = torch.inf
        picks.append(int(distances.argmin()))
    return np.array(picks)
