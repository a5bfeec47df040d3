"""Help pages that say what to type, where Typer would show Python's types."""

from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption


class Command(TyperCommand):
    """A subcommand."""

    def get_params(self, ctx: Any) -> list[Any]:
        return [_in_words(param) for param in super().get_params(ctx)]

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [one for one in self.get_params(ctx) if isinstance(one, TyperArgument)]
        return ["[OPTIONS]", *(_usage(argument) for argument in arguments)]


class Group(TyperGroup):
    """`zoo` itself."""

    def get_params(self, ctx: Any) -> list[Any]:
        return [_in_words(param) for param in super().get_params(ctx)]


def _in_words(param: Any) -> Any:
    if param.metavar is None:
        is_flag = isinstance(param, TyperOption) and param.is_flag
        param.metavar = "" if is_flag else param.name.upper()
    if isinstance(param, TyperArgument):  # Its name says it all, and no setting hides its type.
        vars(param)["display_type_rich"] = lambda ctx: None
    return param


def _usage(argument: TyperArgument) -> str:
    name = str(argument.metavar)
    return name if argument.required or name.startswith("[") else f"[{name}]"
