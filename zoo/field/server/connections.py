"""Bound the connections, and the time that one may take to send its headers.

uvicorn has no setting for the second. Its `limit_concurrency` keeps idle connections open and
refuses every request instead, `/health` included.
"""

import asyncio
import socket

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

MOST_CONNECTIONS = 512
HEADER_SECONDS = 10
"""From connecting, or from the last answer, to the end of a request's headers."""
MOST_HEADER_BYTES = 16 * 2**10
ACCEPTED_AT_ONCE = 64
"""A connection is counted a few turns of the event loop after it is accepted. With so few a turn,
the process stays under the usual limit of 1,024 open files."""


class Connection(H11Protocol):
    """One connection more than the limit closes the one that has been idle the longest."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._deadline = self.loop.call_later(HEADER_SECONDS, self._close_if_idle)
        if len(self.connections) > MOST_CONNECTIONS:
            idle = (one for one in self.connections if isinstance(one, Connection) and one.is_idle)
            oldest = min(idle, key=lambda one: one._deadline.when())
            self.connections.discard(oldest)
            oldest.transport.abort()

    def on_response_complete(self) -> None:
        self._deadline.cancel()
        self._deadline = self.loop.call_later(HEADER_SECONDS, self._close_if_idle)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        super().connection_lost(exc)

    @property
    def is_idle(self) -> bool:
        """Whether it has no request under way, or its client does not read the answers."""
        return self.cycle is None or self.cycle.response_complete or self.flow.write_paused

    def _close_if_idle(self) -> None:
        if self.is_idle:
            self.transport.close()


class Server(uvicorn.Server):
    """It logs errors alone, as a client can cause any number of warnings."""

    def __init__(self, app: ASGIApp) -> None:
        config = uvicorn.Config(
            app,
            http=Connection,
            ws="none",
            backlog=ACCEPTED_AT_ONCE,
            h11_max_incomplete_event_size=MOST_HEADER_BYTES,
            log_level="error",
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=10,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():  # asyncio also takes `backlog` for the kernel's queue.
            listener.listen(socket.SOMAXCONN)
