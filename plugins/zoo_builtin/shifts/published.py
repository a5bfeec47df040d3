"""The division that a dataset comes with."""

import numpy as np

from zoo import Collection, Holdout, Partition, ZooError
from zoo_builtin.shifts.groups import groups_of

ONE_IN = 6
"""One in this many of each class's images is held out: 400 of EMNIST Balanced's 2,400."""


class Published(Holdout):
    """Holdout: the dataset's own parts, or for a missing one the last sixth of each class."""

    def divide(self, data: Collection, rng: np.random.Generator) -> Partition:
        if "part" in data.tags:
            part, order = data.tags["part"].astype("U11"), np.arange(len(data))
        else:  # Such data is sorted, by attribute say, so its last sixth would be a shift.
            part, order = np.full(len(data), "train", "U11"), rng.permutation(len(data))
        # Validation needs clean images too, if there are any. A published test part never gets
        # them from training, as a finished model has seen those.
        is_clean = np.ones(len(data), bool) if data.reserved is None else ~data.reserved
        for name in ("test", "validation"):
            if name in (part if name == "test" else part[is_clean]) or not is_clean.any():
                continue
            training = order[part[order] == "train"]
            for members in groups_of(data.labels["class"][training]):
                own = training[members]
                part[own[len(own) - len(own) // ONE_IN :]] = name
            if name not in part[is_clean]:
                raise ZooError(f"No class has the {ONE_IN} images that a {name} part needs.")
        return Partition(
            *(np.flatnonzero(part == name) for name in ("train", "validation", "test"))
        )
