"""Parse YAML into values that remember where they were written."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from zoo.core.errors import ZooError

FORMAT = 3
"""Of the recipes that runs store. In format 1, shifts have their `former_defaults`. For the methods
of formats 1 and 2, see `zoo.bench.recipe.retired`."""
MAX_BYTES = 256 * 1024
MAX_VALUES = 50_000
MAX_DEPTH = 32

# YAML 1.2's rules. PyYAML's own would read `1e-3` as text, `no` as false and `010` as 8.
_SCALARS: tuple[tuple[str, Callable[[str], object]], ...] = (
    (r"|~|null", lambda text: None),
    (r"true|false", lambda text: text.lower() == "true"),
    (r"[-+]?\d{1,18}", int),
    (r"[-+]?(\d+\.\d*|\.\d+|\d+(?=e))(e[-+]?\d{1,2})?", float),
)


@dataclass(frozen=True)
class Node:
    """A scalar, a list of nodes or a dict of nodes."""

    value: Any
    where: str
    """`file:line`, or the override that gave it."""
    folder: Path
    """What a relative path here is relative to."""
    text: str | None = None
    """A scalar as it was typed, for options that want `007` and not 7."""
    format: int = FORMAT
    """That of the recipe which it is part of."""

    def in_format(self, format: int) -> "Node":
        """The same node, and all below it, as part of a recipe of that format."""
        value = self.value
        if isinstance(value, dict):
            value = {key: node.in_format(format) for key, node in value.items()}
        elif isinstance(value, list):
            value = [node.in_format(format) for node in value]
        return replace(self, value=value, format=format)

    def with_value(self, value: Any) -> "Node":
        """A node at the same place with another value."""
        return replace(self, value=value, text=None)

    def plain(self) -> Any:
        """The value without its places."""
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.plain() for node in self.value]
        return self.value


class Mistakes:
    """Everything wrong with a recipe, gathered so that it is reported at once."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, str], None] = {}
        self.count = 0
        """Repeats included, so that a caller can tell whether one step added any."""

    def add(self, where: str, message: str) -> None:
        """Note a mistake. One that a sweep repeats is reported once."""
        self._found[where, message] = None
        self.count += 1

    def raise_any(self) -> None:
        """Raise them all as one error, in the order of their lines."""

        def line(mistake: tuple[str, str]) -> int:
            number = mistake[0].rpartition(":")[2]
            return int(number) if number.isdecimal() else MAX_BYTES

        if self._found:
            found = sorted(self._found, key=line)
            raise ZooError("\n".join(f"{where}: {message}" for where, message in found))


def read(path: Path, mistakes: Mistakes) -> Node:
    """The recipe in a file."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ZooError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise ZooError(f"{path} is too large: a recipe has at most {MAX_BYTES // 1024} KiB.")
    return parse(content, lambda line: f"{path}:{line}", path.absolute().parent, mistakes)


def parse(
    content: str | bytes, place: Callable[[int], str], folder: Path, mistakes: Mistakes
) -> Node:
    """One YAML document. `place` words a line number."""
    seen = 0

    def convert(node: yaml.Node, where: str, depth: int) -> Node:
        nonlocal seen
        seen += 1
        if seen > MAX_VALUES:
            raise ZooError(
                f"{where}: a recipe has at most {MAX_VALUES:,} values, aliases unfolded."
            )
        if depth > MAX_DEPTH:
            raise RecursionError
        if isinstance(node, yaml.ScalarNode):
            return Node(
                node.value if node.style else _scalar(node.value), where, folder, node.value
            )
        if isinstance(node, yaml.SequenceNode):
            return Node(
                [convert(item, line(item), depth + 1) for item in node.value], where, folder
            )
        merged: dict[str, Node] = {}
        own: dict[str, Node] = {}
        for key, value in node.value:
            child = convert(value, line(key), depth + 1)
            name = key.value.strip().lower() if isinstance(key, yaml.ScalarNode) else None
            if name is None:
                mistakes.add(child.where, "A key must be a word. Are the braces doubled?")
            elif name == "<<" and isinstance(child.value, dict):
                merged |= child.value
            elif name in own:
                mistakes.add(child.where, f"'{name}' is given twice; first at {own[name].where}.")
            else:
                own[name] = child
        return Node(merged | own, where, folder)

    def line(node: yaml.Node) -> str:
        return place(node.start_mark.line + 1)

    try:
        root = yaml.compose(content, Loader=yaml.SafeLoader)
        return convert(root, line(root), 0) if root else Node(None, place(1), folder)
    except RecursionError:
        raise ZooError(f"{place(1)}: a recipe nests at most {MAX_DEPTH} levels deep.") from None
    except yaml.MarkedYAMLError as error:
        raise ZooError(_syntax_message(error, place)) from error
    except (yaml.YAMLError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise ZooError(f"{place(1)}: this is not UTF-8 text ({reason}). Save it so.") from error


def _scalar(text: str) -> object:
    for pattern, convert in _SCALARS:
        if re.fullmatch(pattern, text, re.IGNORECASE | re.ASCII):
            return convert(text)
    return text


def _syntax_message(error: yaml.MarkedYAMLError, place: Callable[[int], str]) -> str:
    where = place(error.problem_mark.line + 1 if error.problem_mark else 1)
    if "'\\t'" in (error.problem or ""):
        return f"{where}: YAML allows no tab here. Use spaces."
    text = (error.problem_mark and error.problem_mark.buffer) or ""
    if "\xa0" in text:
        where = place(text.count("\n", 0, text.index("\xa0")) + 1)
        return (
            f"{where}: this line has a no-break space, as text copied from a page may. Retype it."
        )
    context = ""
    if error.context and error.context_mark:
        context = f" ({error.context} from line {error.context_mark.line + 1})"
    return f"{where}: this is not valid YAML: {error.problem}{context}."
