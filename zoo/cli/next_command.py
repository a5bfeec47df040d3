"""Spell out the command that a user would run next."""

import shlex
from dataclasses import fields
from pathlib import Path

from zoo.cli.model_options import ModelFlags

READING = ("device", "skip_unreadable", "class_from", "plugins")
"""The flags that still apply to a model file that zoo wrote. It holds what the others say."""


def typed(
    model: ModelFlags, command: str, *arguments: str | Path | int | None, saved: Path | None = None
) -> str:
    """`zoo COMMAND MODEL ARGUMENTS`, with the model's flags as given, quoted for a shell.

    An argument that is None drops out, with the flag before it. `saved` is a model file that zoo
    wrote, to take MODEL's place.
    """
    words = ["zoo", command, str(saved or model.name)]
    for argument in arguments:
        if argument is None:
            words.pop()
        else:
            words.append(str(argument))
    for name in READING if saved else [field.name for field in fields(model)[1:]]:
        words += _flag(name, getattr(model, name))
    return shlex.join(words)


def _flag(name: str, value: object) -> list[str]:
    flag = "--" + name.replace("_", "-")
    match value:
        case None | False:
            return []
        case True:
            return [flag]
        case _ if name == "plugins" and isinstance(value, list | tuple):
            return [word for path in value for word in ("--plugin", str(path))]
        case tuple():
            return [flag, *map(str, value)]
    return [flag, str(value)]
