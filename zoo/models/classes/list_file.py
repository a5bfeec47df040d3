"""Read the file of `--classes`, as people and libraries write such lists."""

import json
import re
from contextlib import suppress
from pathlib import Path

from zoo.core.errors import ZooError
from zoo.core.files import read_text
from zoo.models.classes.stated import in_order

NUMBERED = re.compile(r"(\d+)\s*[\s,;:]\s*(\S.*)")
TITLE = re.compile(r"((class|label|category)[ _]?(names?)?|classes|labels|names?):?", re.IGNORECASE)


def read_class_list(path: Path) -> list[str]:
    """One name a line, perhaps under a title or after its number; or a JSON list or map."""
    text = read_text(path)
    with suppress(ValueError):
        if isinstance(content := json.loads(text), list | dict):
            if names := in_order(content, ""):
                return names
            raise ZooError(f"{path} is JSON, but no list of names, nor a map of them to outputs.")
    lines = [_unquoted(line.strip(" \t,;")) for line in text.splitlines()]
    lines = [line for line in lines if line]
    if lines and TITLE.fullmatch(lines[0]):
        del lines[0]
    rows = [found.groups() for line in lines if (found := NUMBERED.fullmatch(line))]
    numbers = [int(number) for number, _ in rows]
    if len(rows) == len(lines) and sorted(numbers) == list(range(len(lines))):
        return [_unquoted(name) for _, name in sorted(rows, key=lambda row: int(row[0]))]
    return lines


def _unquoted(name: str) -> str:
    is_quoted = len(name) > 1 and name[0] == name[-1] and name[0] in "\"'"
    return name[1:-1].strip() if is_quoted else name
