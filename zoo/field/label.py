"""Pick the images that are most worth labelling, and a random share that checks the result."""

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
from zoo.field.inspection import Inspection
from zoo.field.labelling_page import write_labelling
from zoo.field.source import SourceFolder
from zoo.field.target import MOST_IMAGES, TargetFolder

CHECK_SHARE = 0.25
DIRECTIONS = 32
"""Images are clustered in this many principal directions of their features."""
ITERATIONS = 25
HEADER = ["path", "class", "purpose"]


@torch.inference_mode(False)
def label(
    model: Model,
    target: str | Path,
    source: str | Path | None = None,
    *,
    budget: int,
    out: str | Path | None = None,
    device: str | None = None,
    skip_unreadable: bool = False,
    class_from: str | None = None,
    force: bool = False,
    command: str | None = None,
) -> dict[str, str]:
    """`budget` absolute paths, each with its purpose: `teach`, or `check` if drawn at random.

    `out` names a CSV to write for a person to fill in, which gets a contact sheet beside it.
    `source` helps to tell near-duplicates from images that are merely alike. Without `force`,
    neither replaces a file that `label` did not write, or that has changed since. The page shows
    `command` as the one to run next.
    """
    table, sheet = (None, None) if out is None else outputs(out, source, target, force=force)
    reading: dict[str, Any] = {"skip_unreadable": skip_unreadable, "class_from": class_from}
    origin = None if source is None else SourceFolder(source, model, device, **reading)
    folder = TargetFolder(target, model, False, origin, device, **reading)
    model = folder.model
    most = min(len(folder.collection), MOST_IMAGES)
    if not 1 <= budget <= most:
        raise ZooError(f"The budget lies between 1 and {most:,} images here, not at {budget:,}.")
    seen = Inspection.of(model, origin, folder, device, many=budget > 100)
    sample = seen.target
    if budget > len(sample.scenes):
        raise ZooError(f"Only {len(sample.scenes):,} images can be read, fewer than the budget.")
    pool = sample.distinct
    if budget > len(pool):
        note(f"Warning: there are only {len(pool):,} distinct scenes, so some picks are alike.")
        pool = np.concatenate([pool, np.setdiff1d(np.arange(len(sample.scenes)), pool)])
    checks = int(CHECK_SHARE * budget)  # The sample is in random order, so its first will do.
    picks = pool[_representatives(sample.batch[pool].features, budget, checks)]
    purposes = {
        str(Path(sample.files[place]).absolute()): "check" if rank < checks else "teach"
        for rank, place in enumerate(picks)
    }
    if table:
        path_cell = PathCells(table.path)
        rows = [HEADER, *([path_cell(path), "", own] for path, own in purposes.items())]
        with table.drafting() as draft:
            write(draft, b"".join(map(csv_line, rows)))
    if table and sheet:
        images = only(sample.sample.collection, picks)
        with sheet.drafting() as draft:
            write_labelling(
                draft, table=table.path, rows=rows, images=images, model=model, command=command
            )
    return purposes


def outputs(
    out: str | Path, *inputs: str | Path | None, force: bool
) -> tuple[Output, Output | None]:
    """The table, and the contact sheet beside it, unless the table goes into a pipe."""
    if Path(out).suffix.lower() == ".html":
        raise ZooError("--out names the CSV. The contact sheet is written beside it.")
    table = Output(out, "label", *inputs, force=force)
    if is_stream(table.path):
        return table, None
    return table, Output(table.path.with_suffix(".html"), "label", *inputs, force=force)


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
