"""Run a recipe."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zoo.bench import planner
from zoo.bench.checks import check
from zoo.bench.recipe.bundled import locate
from zoo.bench.runner.planning import planned
from zoo.core.errors import ZooError
from zoo.core.identity import digest
from zoo.core.model_code import model_code, supplied
from zoo.core.plugin_files import plugin_files

if TYPE_CHECKING:
    import pandas as pd

    from zoo.bench.store import RunFolder


def run(
    recipe: str | Path,
    overrides: Sequence[str] = (),
    *,
    out: str | Path | None = None,
    device: str | None = None,
    smoke: bool = False,
    jobs: int | None = None,
    executor: str = "local",
    resources: Mapping[str, Any] | None = None,
    plugins: Sequence[str | Path] = (),
    model: str | None = None,
    force: bool = False,
) -> pd.DataFrame:
    """Do as `zoo run` does, and return the table of results.csv. See `status` for failed cells."""
    from zoo.bench.report.publish import publish
    from zoo.bench.report.results import Results

    overrides = [overrides] if isinstance(overrides, str) else overrides
    with plugin_files(plugins), model_code(model):
        plan = checked_plan(recipe, overrides, smoke=smoke)
        folder = run_folder(plan, recipe, out, force=force)
        with execute(plan, folder, device, jobs, executor, resources or {}):
            results = Results.read([folder])
            publish(results, folder, summary=False)
    return results.public()


def checked_plan(recipe: str | Path, overrides: Sequence[str], *, smoke: bool) -> planner.Plan:
    """The plan of a recipe, by path or name, in which no mistake is left."""
    marks = (
        ["own_model=true"] if supplied() else []
    )  # So the stored recipe says that it needs code.
    return check(planned(locate(str(recipe)), [*overrides, *marks], smoke=smoke))


def run_folder(
    plan: planner.Plan, given: str | Path, out: str | Path | None, *, force: bool
) -> RunFolder:
    """Where the plan of the recipe `given` is run, if it replaces nothing there that it may not."""
    from zoo.bench.runner.resuming import refuse_others
    from zoo.bench.store import RunFolder

    recipe = plan.recipe
    name = f"{recipe.name}-smoke" if recipe.smoke else recipe.name
    path = Path(out or f"runs/{name}-{digest(recipe.text)[:8]}").expanduser()
    folder = RunFolder(path, force=force)
    refuse_others(folder, plan)
    folder.check_recipe(locate(str(given)))
    folder.check_report()
    return folder


@contextmanager
def execute(
    plan: planner.Plan,
    folder: RunFolder,
    device: str | None,
    jobs: int | None,
    executor: str,
    resources: Mapping[str, Any],
) -> Iterator[None]:
    """Compute the cells that the folder lacks, and hold it for the block."""
    from zoo.bench.report.results import Results
    from zoo.bench.runner.run import Run, stored_fingerprint
    from zoo.bench.workers.choice import open_pool
    from zoo.bench.workers.dispatch import dispatch
    from zoo.core.device import find_device

    with ExitStack() as held:
        if pool := open_pool(executor, jobs, device, resources, folder.path):
            held.callback(pool.close)
        own_device = find_device("cpu" if pool else device and device.split(",")[0])
        prepared = Run(plan, own_device, stored=stored_fingerprint(folder))
        held.enter_context(folder.claimed())
        workers = f"{pool.size} {executor} workers ({device or 'auto'})" if pool else None
        prepared.begin(folder, workers)
        try:
            for cells in prepared.rounds(folder):
                if pool:
                    dispatch(cells, folder, pool)
                else:
                    prepared.compute(cells, folder)
        except KeyboardInterrupt:
            with suppress(ZooError), folder.output.drafting() as draft:
                Results.read([folder]).write_csv(draft / "results.csv")
            raise
        yield
