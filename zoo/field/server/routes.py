"""The HTTP routes. None reads a path or a URL that a client names."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from zoo.core.errors import ZooError
from zoo.field.server.intake import Intake
from zoo.field.server.page import status_page
from zoo.field.server.service import Service

READING = ["GET", "HEAD"]


def application(service: Service) -> FastAPI:
    """FastAPI's own documentation pages are off: they load scripts from elsewhere."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with service.running():
            yield

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    intake, metrics = Intake(service.resize), service.metrics

    async def predict(request: Request) -> Response:
        began, code = time.perf_counter(), 500
        try:
            with intake.place_in_queue():
                pixels = await intake.pixels(request)
                answer = await asyncio.wrap_future(service.batcher.submit(pixels))
            code = 200
        except HTTPException as refusal:
            code = refusal.status_code
            raise
        except ZooError as error:
            raise HTTPException(500, f"The method failed. {error}") from error
        finally:
            metrics.requests.labels(code).inc()
        metrics.seconds.observe(time.perf_counter() - began)
        return JSONResponse(answer)

    app.add_route("/predict", predict, ["POST"])  # A plain route: it has nothing to validate.

    @app.api_route("/status", methods=READING)
    async def status() -> Response:
        facts = vars(service.status).copy()
        del facts["unfamiliar_images"]
        return JSONResponse(facts)

    @app.api_route("/health", methods=READING)
    async def health() -> Response:
        return JSONResponse({"status": "ok"})

    @app.api_route("/metrics", methods=READING)
    async def prometheus() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.api_route("/", methods=READING)
    def page() -> Response:
        return HTMLResponse(status_page(service.status, list(service.history)))

    return app
