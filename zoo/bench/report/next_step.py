"""The command that a report leads to."""

from collections.abc import Sequence
from itertools import count, islice
from typing import NamedTuple

from zoo.bench.report.gains import Comparison
from zoo.bench.report.results import Results, Row
from zoo.core.contracts.method import Method

ENOUGH_SEEDS = 3


class Step(NamedTuple):
    """A command's words, and what it is for."""

    why: str
    command: list[str]


def next_step(results: Results, comparisons: Sequence[Comparison]) -> Step:
    """Finish the run, then give it enough seeds, and then take a model from it."""
    table = results.table
    unfinished = table[table["status"] != "ok"]
    first = (unfinished if len(unfinished) else table).iloc[0]
    folder = results.runs[first["run"]].folder.path
    again = ["zoo", "run", str(folder / "recipe.yaml")]
    if len(unfinished):
        smoke = ["--smoke"] if first["smoke"] else []
        return Step("Run the cells that are left", [*again, "--out", str(folder), *smoke])
    if first["smoke"]:
        return Step("Run it in full", again)
    seeds = table["seed"].unique().tolist()
    if len(seeds) < ENOUGH_SEEDS:
        seeds += islice((seed for seed in count() if seed not in seeds), ENOUGH_SEEDS - len(seeds))
        why = "Add seeds, to see how much of this is chance. Finished cells are kept"
        return Step(why, [*again, f"seeds={seeds}", "--out", str(folder)])
    for leader in filter(None, (one.leader for one in comparisons)):
        kind = results.method_class(cell := leader.best_cell)
        if kind and kind.export is not Method.export:
            why = f"Save the model that {cell['method']} adapted where it gains most"
            return Step(why, _export(results, cell, "method", "shift", "shots", "batch_size"))
    return Step("Save the source model", _export(results, first.to_dict()))


def _export(results: Results, cell: Row, *columns: str) -> list[str]:
    """Names the cell by its method, and by those of its columns that differ within its run."""
    run = results.runs[cell["run"]]
    planned = run.manifest["cells"]
    own = planned[cell["planned"]]
    where = [
        f"{column}={own[column]}"
        for column in ("holdout", "backbone", *columns)
        if column == "method" or len({one[column] for one in planned}) > 1
    ]
    return ["zoo", "export", str(run.folder.path), *where, "--out", "model.safetensors"]
