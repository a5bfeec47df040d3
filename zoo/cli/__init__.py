"""The `zoo` command."""

import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper

from zoo.core.errors import ZooError
from zoo.core.terminal import say


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0 when done, 1 when something failed, and 2 for bad input."""
    if isinstance(sys.stdout, TextIOWrapper):  # Not every pipe's encoding has every character.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Pillow's warning. Decoding has a limit of its own, and names the file.
    warnings.filterwarnings("ignore", message=r"Image size .* exceeds limit")
    try:
        with _tidy_when_terminated():
            _dispatch(sys.argv[1:] if arguments is None else arguments)
    except ZooError as error:
        say(str(error), style="red")
        sys.exit(2)
    except OSError as error:
        place = f": {error.filename}" if error.filename else ""
        say(f"{error.strerror or error}{place}. Finished work is kept.", style="red")
        sys.exit(1)
    except RuntimeError as error:
        if type(error).__name__ != "OutOfMemoryError":  # torch's, which may not be loaded.
            raise
        say("The device ran out of memory. Lower --size, or give --device cpu.", style="red")
        sys.exit(1)


@contextmanager
def _tidy_when_terminated() -> Iterator[None]:
    """Unwind on SIGTERM as on Ctrl-C, which removes drafts, and only then die of the signal."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    terminated = threading.Event()

    def unwind(*_: object) -> None:
        if not terminated.is_set():  # `timeout` signals both the process and its group.
            terminated.set()
            raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if terminated.is_set():
            say("Stopped by SIGTERM. Finished work is kept.")
            sys.stdout.flush()
            signal.raise_signal(signal.SIGTERM)


def _dispatch(arguments: list[str]) -> None:
    # A plain `zoo list [KIND] [--json]` skips Typer, because importing it and the other commands
    # makes a listing take 1.8 times as long. Typer gets all else, such as --help and --plugin.
    words = [word for word in arguments if word != "--json"]
    if arguments[:1] == ["list"] and len(words) <= 2 and all(map(str.isalpha, words)):
        from zoo.cli.catalogue import print_catalogue

        print_catalogue(words[1] if words[1:] else None, as_json="--json" in arguments)
        sys.exit(0)
    from zoo.cli.app import app

    app(arguments, prog_name="zoo")
