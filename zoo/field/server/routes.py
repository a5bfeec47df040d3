"""The HTTP routes. None reads a path or a URL that a client names."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import asdict, replace

from fastapi import FastAPI, HTTPException, Request
from fastapi.exception_handlers import http_exception_handler
from fastapi.responses import HTMLResponse, JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST, Counter, generate_latest
from pydantic import BaseModel, Field, StrictInt, ValidationError
from starlette.types import ASGIApp, Receive, Scope, Send

from zoo.core.errors import ZooError
from zoo.core.progress import note_once
from zoo.field.adapter import TooManyStreamsError
from zoo.field.server.batcher import Answer
from zoo.field.server.intake import Intake
from zoo.field.server.service import Service
from zoo.field.status import StreamRecord
from zoo.field.stream.answer_id import UnknownError

READING = ["GET", "HEAD"]
MOST_LABEL_BYTES = 4096
REFUSALS: dict[type[ZooError], int] = {UnknownError: 404, TooManyStreamsError: 429}
"""Any other `ZooError` is a 400."""


class Label(BaseModel):
    """The body of `POST /label`."""

    id: str
    name: str | StrictInt | None = Field(alias="class")


def application(service: Service) -> ASGIApp:
    """FastAPI's own documentation pages are off: they load scripts from elsewhere."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with service.running():
            yield

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    intake, adapter, metrics = Intake(service.resize), service.adapter, service.metrics
    drawing = asyncio.Lock()  # One page at a time, so that reloading cannot starve the answers.

    async def predict(request: Request) -> Response:
        began, stream = time.perf_counter(), request.query_params.get("stream", "")
        with _counted(metrics.requests), _refusing(), intake.requests.taken(1):
            adapter.admit(stream)
            pixels = await intake.pixels(request)
            answer = await _answer(asyncio.wrap_future(service.batcher.submit(pixels, stream)))
        metrics.seconds.observe(time.perf_counter() - began)
        return JSONResponse(answer)

    app.add_route("/predict", predict, ["POST"])  # For its 405 and its redirect.

    @app.post("/label")
    async def label(request: Request) -> Response:
        with _counted(metrics.label_requests), _refusing(), intake.requests.taken(1):
            async with intake.body(request, MOST_LABEL_BYTES) as body:
                given = _parsed_label(body.getvalue())
            result = await asyncio.to_thread(adapter.label, given.id, given.name)
        return JSONResponse({"result": result})

    @app.api_route("/status", methods=READING)
    async def status(stream: str = "") -> Response:
        with _refusing():
            facts = asdict(replace(adapter.status(stream, estimate=False), unfamiliar_images=()))
        del facts["unfamiliar_images"]
        return JSONResponse(facts)

    @app.api_route("/streams", methods=READING)
    async def streams() -> Response:
        return JSONResponse(list(adapter.records))

    @app.delete("/streams", status_code=204)
    def forget(stream: str) -> None:
        with _refusing():
            adapter.reset(stream)

    @app.api_route("/health", methods=READING)
    async def health() -> Response:
        return JSONResponse({"status": "ok"})

    @app.api_route("/metrics", methods=READING)
    async def prometheus() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.api_route("/", methods=READING)
    async def page(request: Request, stream: str | None = None) -> Response:
        with _refusing(), intake.requests.taken(1):
            async with drawing:
                shown = adapter.records.values() if stream is None else [adapter.record(stream)]
                html = await asyncio.to_thread(_page, list(shown), str(request.base_url))
        return HTMLResponse(html)

    return _with_shortcut(app, predict)


def _with_shortcut(app: FastAPI, predict: Callable[[Request], Awaitable[Response]]) -> ASGIApp:
    """Take `POST /predict` past FastAPI's middleware and router, of which it needs nothing."""

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        if (scope.get("method"), scope.get("path")) != ("POST", "/predict"):
            return await app(scope, receive, send)
        request = Request(scope, receive)
        try:
            response = await predict(request)
        except HTTPException as refusal:
            response = await http_exception_handler(request, refusal)
        await response(scope, receive, send)

    return dispatch


def _page(streams: list[StreamRecord], url: str) -> bytes:
    from zoo.field.server.page import status_page  # Its charts' library would delay the start.

    return status_page(streams, url)


def _parsed_label(body: bytes) -> Label:
    try:
        return Label.model_validate_json(body)
    except ValidationError:
        raise ZooError('Send JSON such as {"id": "the answer\'s id", "class": "church"}.') from None


async def _answer(coming: asyncio.Future[Answer]) -> Answer:
    try:
        return await coming
    except TooManyStreamsError:
        raise
    except Exception as error:  # It may recur with every request, so it is logged once.
        note_once(message := f"The method failed. {error}")
        raise HTTPException(500, message) from error


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except ZooError as error:
        raise HTTPException(REFUSALS.get(type(error), 400), str(error)) from error


@contextmanager
def _counted(counter: Counter) -> Iterator[None]:
    code = 500
    try:
        yield
        code = 200
    except HTTPException as refusal:
        code = refusal.status_code
        raise
    finally:
        counter.labels(code).inc()
