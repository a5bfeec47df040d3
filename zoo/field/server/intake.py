"""Turn a request's body into pixels, or refuse it before it reaches the adapter."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from io import BytesIO

import numpy as np
import torch
from fastapi import HTTPException, Request
from PIL import Image, UnidentifiedImageError
from starlette.requests import ClientDisconnect

from zoo.core.contracts.resize import Resize
from zoo.data.metadata import open_image
from zoo.data.reading import LARGE_PIXELS, used_up, why_unreadable

MOST_REQUESTS = 128
"""At once, from the first byte to the answer."""
MOST_BYTES = 20 * 2**20
MOST_HELD_BYTES = 512 * 2**20
"""Of all bodies together."""
MOST_PIXELS = 50 * 10**6
MOST_DECODED_PIXELS = 25 * 10**6
"""A JPEG is decoded at a fraction of its size, and any other image whole."""
MOST_WAITING_PIXELS = 400 * 10**6
"""Of the large images together. One thread decodes those, so that no small one waits for them."""
FEWEST_DECODERS = 3
MOST_DECODERS = 8
"""Other images get as many threads as torch has, within these bounds: torch's are idle while a
batch gathers."""
UPLOAD_SECONDS = 30
STALLED_SECONDS = 0.5
"""An upload that has been silent for longer gives up its place to a request that needs it."""
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF")
"""Pillow reads more, but some by running other programs."""


@dataclass
class Budget:
    """An amount that the requests under way share."""

    left: int
    refusal: str
    make_room: Callable[[], bool] = lambda: False
    """Tries to end another request, whose share then comes back a moment later."""

    def take(self, amount: int) -> None:
        """Hold this much, or refuse."""
        if amount > self.left and not self.make_room():
            raise _too_busy(self.refusal)
        self.left -= amount

    @contextmanager
    def taken(self, amount: int) -> Iterator[None]:
        """Likewise, until the block ends."""
        self.take(amount)
        try:
            yield
        finally:
            self.left += amount


class Intake:
    """It is used from the event loop alone."""

    def __init__(self, resize: Resize) -> None:
        threads = min(max(torch.get_num_threads(), FEWEST_DECODERS), MOST_DECODERS)
        self._resize, self._decoders = resize, ThreadPoolExecutor(threads, "zoo-decode")
        self._large_decoder = ThreadPoolExecutor(1, "zoo-decode-large")
        self._uploads: dict[asyncio.Timeout, float] = {}
        """The time limit of each that is under way, and when its client last sent something."""
        self.requests = Budget(MOST_REQUESTS, "The queue is full.", self._end_stalled)
        self._bytes = Budget(MOST_HELD_BYTES, "Too many bytes are uploading.", self._end_stalled)
        self._pixels = Budget(MOST_WAITING_PIXELS, "Too many large images are being decoded.")
        Image.init()
        self._formats = [name for name in FORMATS if name in Image.OPEN]

    @asynccontextmanager
    async def body(self, request: Request, most_bytes: int) -> AsyncIterator[BytesIO]:
        """Its bytes count as held until the block ends."""
        if int(request.headers.get("content-length", 0)) > most_bytes:
            raise _too_many_bytes(most_bytes)
        body, size, limit = BytesIO(), 0, asyncio.timeout(UPLOAD_SECONDS)
        try:
            async with limit:
                self._uploads[limit] = time.monotonic()
                async for chunk in request.stream():
                    self._uploads[limit] = time.monotonic()
                    if size + len(chunk) > most_bytes:
                        raise _too_many_bytes(most_bytes)
                    self._bytes.take(len(chunk))
                    size += body.write(chunk)
            del self._uploads[limit]
            yield body
        except (TimeoutError, ClientDisconnect):
            if limit not in self._uploads:
                raise _too_busy("The upload stalled while other requests waited.") from None
            raise HTTPException(408, f"The body did not come within {UPLOAD_SECONDS} s.") from None
        finally:
            self._uploads.pop(limit, None)
            self._bytes.left += size

    def _end_stalled(self) -> bool:
        """End the upload that has been silent the longest, if it has stalled."""
        uploads = {limit: heard for limit, heard in self._uploads.items() if not limit.expired()}
        oldest = min(uploads, key=uploads.__getitem__, default=None)
        if oldest is None or time.monotonic() - uploads[oldest] < STALLED_SECONDS:
            return False
        del self._uploads[oldest]
        oldest.reschedule(0)
        return True

    async def pixels(self, request: Request) -> np.ndarray:
        """The body, as the model's input."""
        loop = asyncio.get_running_loop()
        async with self.body(request, MOST_BYTES) as body:
            found = await loop.run_in_executor(self._decoders, self._decode_if_small, body)
            if isinstance(found, np.ndarray):
                return found
            with self._pixels.taken(found):
                return await loop.run_in_executor(self._large_decoder, self._decode, body)

    def _decode_if_small(self, body: BytesIO) -> np.ndarray | int:
        """The model's input or, for a large image, how many pixels decoding would give."""
        with self._opened(body) as image:
            if image.width * image.height <= LARGE_PIXELS:
                return used_up(image, self._resize)
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            image.draft("RGB", (self._resize.least_side, self._resize.least_side))
            if image.width * image.height > MOST_DECODED_PIXELS:
                raise Image.DecompressionBombError
            return image.width * image.height

    def _decode(self, body: BytesIO) -> np.ndarray:
        with self._opened(body) as image:
            return used_up(image, self._resize)

    @contextmanager
    def _opened(self, body: BytesIO) -> Iterator[Image.Image]:
        """An error in the block becomes a refusal."""
        try:
            yield open_image(body, self._formats)
        except UnidentifiedImageError:
            kinds = ", ".join(self._formats)
            message = f"Send an image file as the whole body, and not in a form: {kinds}."
            raise HTTPException(415, message) from None
        except Image.DecompressionBombError:
            message = (
                f"The image is too large. A JPEG may have {MOST_PIXELS // 10**6} megapixels, "
                f"and any other {MOST_DECODED_PIXELS // 10**6}."
            )
            raise HTTPException(413, message) from None
        except Exception as error:  # Each decoder has errors of its own.
            raise HTTPException(400, f"Unreadable image: {why_unreadable(error)}.") from None


def _too_many_bytes(most: int) -> HTTPException:
    limit = f"{most // 2**20} MiB" if most >= 2**20 else f"{most:,} bytes"
    return HTTPException(413, f"The body is over {limit}.")


def _too_busy(reason: str) -> HTTPException:
    return HTTPException(503, reason, {"Retry-After": "1"})
