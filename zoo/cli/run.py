"""`zoo run`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from zoo.cli.arguments import Code, Force, Overrides, Plugins, RecipeName
from zoo.core.errors import ZooError
from zoo.core.terminal import say


def run(
    recipe: RecipeName,
    overrides: Overrides = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where results go. By default a folder in ./runs."),
    ] = None,
    device: Annotated[
        str | None,
        typer.Option(
            help="cpu, mps, cuda, or several: cuda:0,cuda:1. By default the best present."
        ),
    ] = None,
    smoke: Annotated[
        bool, typer.Option("--smoke", help="Try every component on tiny embedded data, offline.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would be trained and run, and stop.")
    ] = False,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", help="Workers at once. By default one a device.")
    ] = None,
    executor: Annotated[str, typer.Option(help="Where they run: local, ray or slurm.")] = "local",
    resource: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="What each asks of Ray or submitit: num_cpus=4."),
    ] = None,
    plugins: Plugins = None,
    code: Code = None,
    force: Force = False,
) -> None:
    """Run a recipe. Run it again, and it resumes."""
    from zoo.bench.run import checked_plan, execute, run_folder

    plan = checked_plan(recipe, overrides or (), smoke=smoke)
    if dry_run:
        from zoo.cli.dry_run import print_plan

        print_plan(plan)
        return
    from zoo.bench.report.publish import publish
    from zoo.bench.report.results import Results
    from zoo.core.device import keep_freed_memory

    keep_freed_memory()
    resources = dict(map(_parse_resource, resource or ()))
    folder = run_folder(plan, recipe, out, force=force)
    try:
        with execute(plan, folder, device, jobs, executor, resources):
            results = Results.read([folder])
            publish(results, folder)
    except KeyboardInterrupt:
        say("Stopped. The same command resumes the run.")
        raise typer.Exit(130) from None
    if results.unfinished():
        raise typer.Exit(1)


def _parse_resource(text: str) -> tuple[str, Any]:
    from zoo.core.document import Mistakes, parse

    key, equals, value = text.partition("=")
    if not equals:
        raise ZooError(f"Write --resource as KEY=VALUE, not '{text}'.")
    return key, parse(value, lambda line: f"--resource {key}", Path(), Mistakes()).plain()
