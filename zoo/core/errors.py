"""The error that stands for bad input, and help with wording it."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class ZooError(Exception):
    """Input that zoo cannot use. The message alone tells a person what to change."""


def suggestion(wrong: str, choices: Iterable[str]) -> str:
    """A sentence with the nearest choice or, when none is near, with all of them."""
    choices = list(choices)
    if close := get_close_matches(wrong.lower(), choices, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none."


def first_few(items: Sequence[str], most: int = 8) -> str:
    """A list for a message, cut short if it is long."""
    rest = f", and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest
