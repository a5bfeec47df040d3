"""Serve a model that watches its own stream."""

import socket
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

from zoo.core import defaults
from zoo.core.contracts.method import Method
from zoo.core.contracts.model import Model
from zoo.core.errors import ZooError
from zoo.core.files import is_stream, writable
from zoo.core.progress import note
from zoo.core.registry import DISTRIBUTION
from zoo.field.adapter import Adapter


def require_server() -> None:
    """Refuse, before any work, if the extra is not installed."""
    if not all(map(find_spec, ("fastapi", "prometheus_client", "uvicorn"))):
        raise ZooError(f"zoo serve needs an extra: pip install '{DISTRIBUTION}[serve]'")


def serve(
    model: Model,
    source: str | Path | None = None,
    *,
    method: str | Method = defaults.STREAM_METHOD,
    host: str = "127.0.0.1",
    port: int = 8000,
    state: str | Path | None = None,
    device: str | None = None,
    skip_unreadable: bool = False,
    class_from: str | None = None,
    force: bool = False,
    max_streams: int = defaults.MAX_STREAMS,
) -> None:
    """Classify the images that are posted to `/predict`, until the process is stopped.

    `state` is a file that is saved as it goes. If it exists, the server resumes from it. One
    that it cannot resume from is refused or, with `force`, replaced.
    """
    require_server()
    from zoo.field.server.announcer import Announcer
    from zoo.field.server.connections import Server
    from zoo.field.server.routes import application
    from zoo.field.server.service import Service, warm_up
    from zoo.field.server.state_keeper import claimed_state

    path = None if state is None else writable(state, source)
    if path and is_stream(path):
        raise ZooError(f"{path} is no ordinary file, so it cannot hold a state.")
    with ExitStack() as stack:
        listener = stack.enter_context(_bound(host, port))
        keeper = stack.enter_context(claimed_state(path, force=force)) if path else None
        announcer = Announcer()
        adapter = Adapter(
            model,
            source,
            method=method,
            device=device,
            skip_unreadable=skip_unreadable,
            class_from=class_from,
            on_change=announcer.announce,
            background=True,
            max_streams=max_streams,
        )
        warm_up(adapter, model.size)
        if keeper:
            keeper.resume(adapter)
        announcer.begin(adapter.records.values())
        if adapter.status(estimate=False).shifted is None:
            note("The model has no reference, so without --source there is no alarm.")
        app = application(Service(adapter, model, keeper))
        listener.listen(socket.SOMAXCONN)
        address = f"[{host}]" if ":" in host else host
        note(f"Serving on http://{address}:{listener.getsockname()[1]}")
        Server(app).run([listener])


def _bound(host: str, port: int) -> socket.socket:
    """Bound before the long work, so that a taken port shows at once. It is not yet listening."""
    if not 0 <= port <= 65535:
        raise ZooError(f"A port is a number from 0 to 65535, not {port}.")
    listener = None
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            host, port, type=socket.SOCK_STREAM
        )[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        if listener:
            listener.close()
        reason = getattr(error, "strerror", error)
        raise ZooError(f"Cannot serve on {host}, port {port}: {reason}.") from error
    return listener
