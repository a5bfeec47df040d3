"""`zoo run`."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from zoo import registry
from zoo.cli.arguments import Overrides, RecipeName
from zoo.errors import ZooError
from zoo.recipe.bundled import locate
from zoo.terminal import printable, say

if TYPE_CHECKING:
    from zoo.planner import Plan

SMOKE_DATA = f"{registry.DISTRIBUTION}:glyphs"


def run(
    recipe: RecipeName,
    overrides: Overrides = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where results go. By default a folder in ./runs."),
    ] = None,
    device: Annotated[
        str | None, typer.Option(help="cuda, cuda:1, mps or cpu. By default the best present.")
    ] = None,
    smoke: Annotated[
        bool, typer.Option("--smoke", help="Try every component on tiny embedded data, offline.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the cells and the models, and stop.")
    ] = False,
) -> None:
    """Run a recipe. Run it again, and it resumes."""
    from zoo import planner
    from zoo.identity import digest
    from zoo.recipe.load import load
    from zoo.recipe.model import Choice
    from zoo.recipe.smoke import smoke as shrink

    loaded = load(locate(recipe), overrides or ())
    if smoke:
        loaded = shrink(loaded, Choice(registry.find("dataset", SMOKE_DATA).load()(), "glyphs"))
    plan = planner.plan(loaded)
    planner.check(plan)
    if dry_run:
        _list(plan)
        return
    name = f"{loaded.name}{'-smoke' * smoke}-{digest(loaded.text)[:8]}"
    _execute(plan, (out or Path("runs", name)).expanduser(), device)


def _list(plan: Plan) -> None:
    for heading, items in (("Models to train", plan.models), ("Cells", plan.cells)):
        print(f"{heading}: {len(items)}")
        for item in items:
            print(f"  {printable(item.title)}")


def _execute(plan: Plan, out: Path, device: str | None) -> None:
    from zoo.cli.report import publish
    from zoo.device import find_device, keep_freed_memory
    from zoo.report.results import Results
    from zoo.runner.run import Run
    from zoo.store import RunFolder

    folder, found = RunFolder(out), find_device(device)
    folder.refuse_others({cell.request for cell in plan.cells})
    keep_freed_memory()
    prepared = Run(plan, found)
    with folder.claimed():
        try:
            prepared.execute(folder)
        except KeyboardInterrupt:
            with suppress(ZooError):  # Stopped before anything was recorded.
                Results.read([folder]).write_csv(out / "results.csv")
            say("Stopped. The same command resumes the run.")
            raise typer.Exit(130) from None
        results = Results.read([folder])
        publish(results, out)
    if results.unfinished():
        raise typer.Exit(1)
