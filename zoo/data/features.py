"""Keep a frozen model's features on disk, so that commands on the same images share one pass."""

import hashlib
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from zlib import crc32

import numpy as np
import torch
from torch import Tensor

from zoo.core.contracts.model import Model
from zoo.core.errors import ZooError
from zoo.core.files import cache_folder
from zoo.core.identity import digest
from zoo.core.progress import note
from zoo.data.body_digest import body_digest
from zoo.data.feed import to_device
from zoo.data.images import Pixels, to_float

FORMAT = 1
LIMIT_BYTES = 2 * 10**9
"""For all models together. The oldest features make room."""
CPU_BATCH_PIXELS = 2**20
"""A CPU is quickest on batches whose activations stay in its caches: 20 images at 224 px."""
SETUP = """
    PRAGMA synchronous = OFF;  -- Still safe under kills. Checksums cover a power cut.
    PRAGMA page_size = 32768;  -- A page of 4 kB would hold only one row of 512 features.
    CREATE TABLE IF NOT EXISTS features (key BLOB UNIQUE, value BLOB, checksum INTEGER);
    BEGIN;
"""
DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB")


class FolderPixels(Pixels):
    """A user's images, whose features are kept on disk.

    A recipe's are not. An image's features vary in their last bits with the batch that computed
    them, and a run promises the same bits whatever ran before it.
    """


class FeatureCache:
    """The output of a model's body, for as long as nobody changes the body."""

    @torch.no_grad()
    def __init__(self, model: Model) -> None:
        self.model = model
        self._store, body = Store(), body_digest(model)
        # The body's output for one fixed image stands for what no digest sees: the device, hooks,
        # and the libraries that the body calls.
        probe = np.random.default_rng(0).integers(0, 256, (1, model.size, model.size, 3), np.uint8)
        self._example = self.compute(probe)
        self._prefix = digest(body, _to_bytes(self._example)[0].hex()).encode()

    @torch.no_grad()
    def features(self, pixels: np.ndarray) -> Tensor:
        """The features of (N, size, size, 3) uint8 images. Only those not on disk are computed."""
        keys = [self._key(image) for image in pixels]
        rows = self._store.read(keys)
        if missing := [place for place, key in enumerate(keys) if key not in rows]:
            computed = self.compute(pixels if len(missing) == len(keys) else pixels[missing])
            new = dict(zip((keys[place] for place in missing), _to_bytes(computed), strict=True))
            self._store.write(new)
            rows |= new
        joined = torch.frombuffer(bytearray().join(map(rows.__getitem__, keys)), dtype=torch.uint8)
        features = joined.view(self._example.dtype).view(len(keys), *self._example.shape[1:])
        return to_device(features, self.model.device)

    def _key(self, image: np.ndarray) -> bytes:
        # The decoded pixels stand for the file and for how it was resized.
        content = hashlib.sha256(self._prefix)
        content.update(np.ascontiguousarray(image).data)
        return content.digest()[:16]

    @torch.no_grad()
    def compute(self, pixels: np.ndarray) -> Tensor:
        """The same, past the disk, and without waiting for the device."""
        model, images = self.model, to_device(pixels, self.model.device)
        step = max(CPU_BATCH_PIXELS // model.size**2, 1) if images.is_cpu else len(images)
        batches = images.tensor_split(-(-len(images) // step))
        return torch.cat([model.features(to_float(batch)) for batch in batches])


def _to_bytes(features: Tensor) -> list[bytes]:
    return [
        row.tobytes() for row in features.flatten(1).cpu().contiguous().view(torch.uint8).numpy()
    ]


class Store:
    """Bytes by key, in one SQLite file, whose transactions survive kills and other processes.

    It is only a cache: a damaged row is a missing one, and a file that cannot be used is done
    without.
    """

    def __init__(self) -> None:
        self._is_usable = True

    def read(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Those of the keys' values that are stored and whole."""
        values = {}

        def select(database: sqlite3.Connection) -> None:
            query = "SELECT value, checksum FROM features WHERE key = ?"
            for key in keys:
                for value, checksum in database.execute(query, [key]):
                    if isinstance(value, bytes) and crc32(value, crc32(key)) == checksum:
                        values[key] = value

        self._transact(select)
        return values

    def write(self, values: Mapping[bytes, bytes]) -> None:
        """Add these, and drop the oldest rows while the file is over its limit."""
        rows = [(key, value, crc32(value, crc32(key))) for key, value in values.items()]

        def insert(database: sqlite3.Connection) -> None:
            database.executemany("REPLACE INTO features VALUES (?, ?, ?)", rows)
            drop_oldest = "DELETE FROM features WHERE rowid = (SELECT min(rowid) FROM features)"
            while _used_bytes(database) > LIMIT_BYTES and database.execute(drop_oldest).rowcount:
                pass

        self._transact(insert)

    def _transact(self, work: Callable[[sqlite3.Connection], None]) -> None:
        """Each transaction connects anew, so that `zoo cache --clear` may come between two."""
        if not self._is_usable:
            return
        try:
            path = cache_folder("features", digest(FORMAT)) / "features.sqlite"
            with closing(sqlite3.connect(path, timeout=30)) as database, database:
                database.executescript(SETUP)
                work(database)
        except (sqlite3.Error, OSError, ZooError) as error:
            if getattr(error, "sqlite_errorname", "").startswith(DAMAGE):
                with suppress(OSError):
                    path.unlink()
            else:
                self._is_usable = False
                note(f"Going on without the cache of features: {error}")


def _used_bytes(database: sqlite3.Connection) -> int:
    pages, free, size = (
        database.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size
