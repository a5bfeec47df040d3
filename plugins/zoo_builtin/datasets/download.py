"""Download a dataset's archive into the cache, once."""

import hashlib
import logging
from pathlib import Path
from zipfile import is_zipfile

import pooch
import requests
from filelock import FileLock

from zoo import Task, ZooError, cache_folder


class _ProgressBar:
    """A task as pooch wants its progress bar."""

    def __init__(self, task: Task) -> None:
        self.task, self.total, self.finished = task, 0, False

    def update(self, size: int) -> None:
        if not self.finished:
            self.task.total = self.total
            self.task.advance(size)

    def reset(self) -> None:
        self.finished = True

    def close(self) -> None:
        pass


def download_zip(title: str, url: str, checksum: str | None = None) -> Path:
    """The archive at `url`. A download that is cut short leaves nothing behind."""
    folder = cache_folder("downloads", hashlib.sha256(url.encode()).hexdigest()[:20])
    path = folder / "archive.zip"
    advice = (
        f"Get it from {url} and set data.root to the file or its unpacked folder, "
        "or try the recipe offline with --smoke."
    )
    with FileLock(folder / ".lock"):
        if path.exists():
            return path
        pooch.get_logger().setLevel(logging.WARNING)
        try:
            with Task(f"Downloading {title}", 0) as task:
                fetch = pooch.HTTPDownloader(_ProgressBar(task), chunk_size=2**18, timeout=20)
                pooch.retrieve(url, checksum, path.name, folder, downloader=fetch)
        except requests.RequestException as error:
            raise ZooError(f"Cannot download {title} ({type(error).__name__}). {advice}") from error
        except ValueError as error:
            raise ZooError(f"The download of {title} has the wrong checksum. {advice}") from error
        if not is_zipfile(path):
            path.unlink()
            raise ZooError(f"The download of {title} is no zip file. {advice}")
    return path
