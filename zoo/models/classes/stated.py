"""Find the names of the outputs in what training code leaves beside the weights."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from zoo.core.errors import ZooError, first_few
from zoo.models.classes.names import are_placeholders
from zoo.models.foreign.pickles import Inert

_LABEL, _NUMBER = "(class|label|cat(egory)?)", "(idx|id|index)s?"
KEYS = re.compile(
    rf"classes|labels|categories|names|vocab|({_LABEL}|target)_?(names?|list|map(ping)?|indices)"
    rf"|{_LABEL}_?(to|2)_?{_NUMBER}|{_NUMBER}_?(to|2)_?{_LABEL}",
    re.IGNORECASE,
)
"""As in torchvision's `class_to_idx`, transformers' `id2label` and MMPreTrain's `classes`."""
DEEPEST_NESTING = 4


def stated_classes(content: object, outputs: int, where: str) -> list[str] | None:
    """The names of exactly this many outputs, from a checkpoint's content or a module."""
    found = {
        key: names
        for key, value in _entries(content, DEEPEST_NESTING)
        if KEYS.fullmatch(key.rpartition(".")[2]) and (names := in_order(value, key))
        if len(names) == outputs and not are_placeholders(names)
    }
    for key, names in found.items():
        for other_key, other in found.items():
            if names != other and sorted(names) == sorted(other):
                raise ZooError(
                    f"{where} has its classes in two orders: {first_few(names, 4)} in '{key}', and "
                    f"{first_few(other, 4)} in '{other_key}'. Give the right one with --classes."
                )
    # Lists of other words may describe the classes. What is numbered is what the folders had.
    maps = [key for key in found if re.search(_NUMBER, key.rpartition(".")[2])]
    return next((found[key] for key in (*maps, *found)), None)


def _entries(value: object, depth: int) -> Iterator[tuple[str, object]]:
    """The keys of nested dicts and the attributes of objects, as dotted paths."""
    if isinstance(value, Inert):
        children = value.items | (value.state if isinstance(value.state, dict) else {})
    else:
        children = dict(value if isinstance(value, Mapping) else getattr(value, "__dict__", {}))
    for key, child in children.items() if depth else ():
        if isinstance(key, str) and not key.startswith("_"):
            yield key, child
            yield from ((f"{key}.{path}", own) for path, own in _entries(child, depth - 1))


def in_order(value: object, key: str) -> list[str] | None:
    """From a list of names, or a dict from names to outputs or from outputs to names."""
    if isinstance(value, str):  # The metadata of safetensors holds only text.
        with suppress(ValueError):
            value = json.loads(value)
    if isinstance(value, Inert):
        value = value.items
    if isinstance(value, Mapping):
        # Names may be numbers too, and then the key or the types tell which side is which.
        sides = [[(k, name) for name, k in value.items()], list(value.items())]
        if re.match(_NUMBER, key.rpartition(".")[2]) or all(map(_is_text, value.values())):
            sides.reverse()
        for pairs in sides:
            names = {str(k): name for k, name in pairs if isinstance(name, str | int)}
            if names.keys() == set(map(str, range(len(value)))):
                return [str(names[str(k)]) for k in range(len(value))]
    elif isinstance(value, list | tuple) and all(map(_is_text, value)):
        return list(value)
    return None


def _is_text(value: object) -> bool:
    return isinstance(value, str)
