"""Consoles and cells in which users' text stays text."""

from rich.console import Console


def console(*, stderr: bool = False) -> Console:
    """A console that reads no markup or emoji codes into what it prints."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def printable(text: str) -> str:
    """The text with control characters, but for line breaks, spelled out."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def say(text: str, *, style: str | None = None) -> None:
    """Print a message to stderr, with long paths left whole."""
    console(stderr=True).print(printable(text), style=style, soft_wrap=True)
