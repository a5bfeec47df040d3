"""`zoo cache`."""

import shutil
from pathlib import Path
from typing import Annotated

import typer
from filelock import FileLock, Timeout

from zoo.core.errors import ZooError, suggestion
from zoo.core.files import cache_folder
from zoo.core.terminal import printable

KINDS = ("downloads", "features", "images", "models")


def cache(
    kind: Annotated[str | None, typer.Argument(help=f"Only one of: {', '.join(KINDS)}.")] = None,
    clear: Annotated[
        bool, typer.Option("--clear", help="Delete it. Runs' results and saved models stay.")
    ] = False,
) -> None:
    """Show the cache's size, or clear it."""
    if kind and kind.lower() not in KINDS:
        raise ZooError(f"The cache has no '{kind}'. {suggestion(kind, KINDS)}")
    root = cache_folder()
    print(printable(f"Cache: {root}"))
    for name in [kind.lower()] if kind else KINDS:
        # Only what zoo made: ZOO_CACHE may name a folder that holds other things too.
        entries = [entry for entry in root.glob(f"{name}/{'[0-9a-f]' * 20}") if entry.is_dir()]
        size = sum(map(_size, entries))
        line = f"  {name:10}{size / 1e6:10,.1f} MB"
        if clear:
            busy = [entry for entry in entries if not _try_remove(entry)]
            line += f", but for {len(busy)} entries in use, cleared" if busy else " cleared"
        print(line)


def _size(entry: Path) -> int:
    return sum(path.stat().st_size for path in entry.iterdir() if path.exists())


def _try_remove(entry: Path) -> bool:
    try:
        with FileLock(entry / ".lock").acquire(blocking=False):
            shutil.rmtree(entry, ignore_errors=True)
    except Timeout:
        return False
    return True
