"""The random order in which a folder's images are drawn, and the rounds that a table records.

The order follows from the images' paths within the folder, so every command finds it again. A round
of `zoo label` takes all images up to some rank in it, or all those on which two models differ. The
order is as random within any part of the folder, so one table serves any model and any pair.
"""

import os
import re
from collections.abc import Sequence
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

import numpy as np

CELL = re.compile(r"round (\d{1,6}): (all|differing) of first (\d{1,9})")
USUAL_ROUNDS = (50, 200, 800, 3200)
"""The plan for labels that follow the order, in a table that has lost its column `draw`."""


class Round(NamedTuple):
    """Its text is a cell of the table's column `draw`, a stored format."""

    number: int
    is_whole: bool
    """False if it took only images on which two models differ."""
    reach: int
    """It took images whose rank is below this."""

    def __str__(self) -> str:
        kind = "all" if self.is_whole else "differing"
        return f"round {self.number}: {kind} of first {self.reach}"


def draw_ranks(files: Sequence[str]) -> np.ndarray:
    """Each image's rank. Images that join the folder later fall anywhere among the others."""
    paths = [Path(file).absolute() for file in files]
    depth = len(Path(os.path.commonpath(list({path.parent for path in paths}))).parts)
    names = ("/".join(path.parts[depth:]) for path in paths)
    keys = [blake2b(os.fsencode(name), digest_size=8).hexdigest() for name in names]
    return np.argsort(keys, kind="stable").argsort()


def rounds_in(cells: np.ndarray, ranks: np.ndarray) -> list[Round]:
    """From the first. If the folder has grown, a round reaches as far as its images now lie."""
    found = []
    for cell in np.unique(cells).tolist():
        if parts := CELL.fullmatch(cell):
            reach = max(int(parts[3]), int(ranks[cells == cell].max()) + 1)
            found.append(Round(int(parts[1]), parts[2] == "all", reach))
    return sorted(found)
