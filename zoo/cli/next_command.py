"""Spell out the command that a user would run next."""

import shlex
from dataclasses import fields
from pathlib import Path

from zoo.cli.model_options import ModelFlags

FIRST_ROUND = 50
"""The labels that it suggests to begin with, at most."""


def typed(model: ModelFlags, command: str, *arguments: str | Path | int | None) -> str:
    """`zoo COMMAND MODEL ARGUMENTS`, with the model's flags as given, quoted for a shell.

    An argument that is None drops out, with the flag before it.
    """
    words = ["zoo", command, model.name]
    for argument in arguments:
        if argument is None:
            words.pop()
        else:
            words.append(str(argument))
    for field in fields(model)[1:]:
        words += _flag(field.name, getattr(model, field.name))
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
