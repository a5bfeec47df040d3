"""`zoo serve`."""

from pathlib import Path
from typing import Annotated

import typer

from zoo.cli import model_options as given
from zoo.core import defaults


@given.takes_model
def serve(
    model: given.ModelFlags,
    source: given.OptionalSource = None,
    method: Annotated[
        str, typer.Option(metavar="NAME", help="A method that adapts online. static only watches.")
    ] = defaults.STREAM_METHOD,
    host: Annotated[
        str,
        typer.Option(metavar="ADDRESS", help="Where to listen. There is no authentication."),
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    state: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Saved as it goes. A restart resumes from it."),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace a --state that it cannot resume from.")
    ] = False,
    max_streams: Annotated[
        int, typer.Option(min=0, metavar="N", help="Of named streams. Each has its own state.")
    ] = defaults.MAX_STREAMS,
) -> None:
    """Classify over HTTP, adapt, and raise an alarm when the images shift."""
    from zoo.field.server.heap import share_one_heap

    share_one_heap()  # Before the imports, which start threads.
    from zoo.core.files import writable
    from zoo.field.server.serve import require_server
    from zoo.field.server.serve import serve as job

    require_server()
    if state:
        writable(state, *model.files, source)
    loaded = model.open(source)
    job(
        loaded,
        source,
        method=method,
        host=host,
        port=port,
        state=state,
        force=force,
        max_streams=max_streams,
        **model.reading,
    )
