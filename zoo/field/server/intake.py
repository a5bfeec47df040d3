"""Turn a request's body into pixels, or refuse it before it reaches the adapter."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from io import BytesIO

import numpy as np
from fastapi import HTTPException, Request
from PIL import Image, UnidentifiedImageError
from starlette.requests import ClientDisconnect

from zoo.core.contracts.resize import Resize
from zoo.data.metadata import open_image
from zoo.data.reading import LARGE_THREADS, as_shown, why_unreadable

MOST_REQUESTS = 128
"""At once, from the first byte to the answer."""
MOST_BYTES = 20 * 2**20
MOST_HELD_BYTES = 512 * 2**20
"""Of all bodies together."""
MOST_PIXELS = 50 * 10**6
UPLOAD_SECONDS = 30
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF")
"""Pillow reads more, but some by running other programs."""


class Intake:
    """It is used from the event loop alone."""

    def __init__(self, resize: Resize) -> None:
        self._resize, self._decoders = resize, ThreadPoolExecutor(LARGE_THREADS, "zoo-decode")
        self._requests = self._held_bytes = 0
        Image.init()
        self._formats = [name for name in FORMATS if name in Image.OPEN]

    @contextmanager
    def place_in_queue(self) -> Iterator[None]:
        """Hold one, or refuse."""
        if self._requests >= MOST_REQUESTS:
            raise _busy()
        self._requests += 1
        try:
            yield
        finally:
            self._requests -= 1

    async def pixels(self, request: Request) -> np.ndarray:
        """The body, as the model's input."""
        if int(request.headers.get("content-length", 0)) > MOST_BYTES:
            raise _too_many_bytes()
        body, size = BytesIO(), 0
        try:
            async with asyncio.timeout(UPLOAD_SECONDS):
                async for chunk in request.stream():
                    size += body.write(chunk)
                    self._held_bytes += len(chunk)
                    if size > MOST_BYTES:
                        raise _too_many_bytes()
                    if self._held_bytes > MOST_HELD_BYTES:
                        raise _busy()
            return await asyncio.wrap_future(self._decoders.submit(self._decode, body))
        except (TimeoutError, ClientDisconnect):
            raise HTTPException(408, f"The body did not come within {UPLOAD_SECONDS} s.") from None
        finally:
            self._held_bytes -= size

    def _decode(self, body: BytesIO) -> np.ndarray:
        try:
            image = open_image(body, self._formats)
            if image.width * image.height <= MOST_PIXELS:
                return as_shown(image, self._resize)
        except UnidentifiedImageError:
            kinds = ", ".join(self._formats)
            message = f"Send an image file as the whole body, and not in a form: {kinds}."
            raise HTTPException(415, message) from None
        except Image.DecompressionBombError:
            pass
        except Exception as error:  # Each decoder has errors of its own.
            raise HTTPException(400, f"Unreadable image: {why_unreadable(error)}.") from None
        raise HTTPException(413, f"The image has over {MOST_PIXELS // 10**6} megapixels.")


def _busy() -> HTTPException:
    return HTTPException(503, "The queue is full.", {"Retry-After": "1"})


def _too_many_bytes() -> HTTPException:
    return HTTPException(413, f"The body is over {MOST_BYTES // 2**20} MiB.")
