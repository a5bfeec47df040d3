"""Check a recipe's entries against components' options, and build the components."""

from dataclasses import MISSING, dataclass, fields
from functools import cache
from math import isfinite
from pathlib import Path
from types import UnionType
from typing import (
    Annotated,
    Any,
    Generic,
    Literal,
    TypeVar,
    Union,
    cast,
    get_args,
    get_origin,
    get_type_hints,
)

from pydantic import TypeAdapter, ValidationError

from zoo.core import registry
from zoo.core.contracts.backbone import Backbone
from zoo.core.contracts.component import Component
from zoo.core.contracts.dataset import Dataset
from zoo.core.contracts.loader import Loader
from zoo.core.contracts.method import Method
from zoo.core.contracts.monitor import Monitor
from zoo.core.contracts.shift import Holdout, Shift
from zoo.core.document import Mistakes, Node
from zoo.core.errors import ZooError, suggestion

C = TypeVar("C", bound=Component)

GROUPS: dict[type, str] = {
    Backbone: "backbone",
    Dataset: "dataset",
    Holdout: "shift",
    Shift: "shift",
    Method: "method",
    Monitor: "monitor",
    Loader: "loader",
}
"""The registry's kind for each contract."""


@dataclass(frozen=True, eq=False)
class Choice(Generic[C]):
    """One value of one of a recipe's axes."""

    component: C
    name: str
    """The recipe's `name`, or else the registry's."""
    swept: tuple[tuple[str, object], ...] = ()
    where: str = ""
    use: str = ""
    """The name in the registry."""

    @property
    def options(self) -> str:
        """The swept options, as in `lr=0.001 optimizer=adam`."""
        return " ".join(f"{option}={value}" for option, value in self.swept)

    @property
    def label(self) -> str:
        """The name, followed by any swept options."""
        return f"{self.name} {self.options}".strip()


def resolve(contract: type, node: Node, mistakes: Mistakes) -> registry.Entry | None:
    """The registry entry that `name` or `{use: name, ...}` stands for. Imports nothing."""
    role = contract.__name__.lower()
    use = node.value.get("use") if isinstance(node.value, dict) else node
    if use is None or not isinstance(use.value, str):
        keys = list(node.value) if isinstance(node.value, dict) else []
        name = keys[0] if keys and registry.matching(keys[0]) else "NAME"
        mistakes.add(node.where, f"Write a {role} as {name} or {{use: {name}, option: value}}.")
        return None
    try:
        return registry.find(GROUPS[contract], use.value)
    except ZooError as error:
        message = str(error)
        if contract is Backbone and "/" in use.value:
            message = (
                f"There is no backbone '{use.value}'. Write {{use: trained, model: {use.value}}}, "
                f"or {{use: features, model: {use.value}}} for new heads."
            )
        mistakes.add(use.where, message)
        return None


def given_options(node: Node) -> dict[str, Node]:
    """An entry's keys, but for `use` and `name`."""
    given = node.value if isinstance(node.value, dict) else {}
    return {key: child for key, child in given.items() if key not in ("use", "name")}


def build(contract: type[C], node: Node, mistakes: Mistakes) -> C | None:
    """The component that an entry describes, or None after noting its mistakes."""
    entry = resolve(contract, node, mistakes)
    if entry is None:
        return None
    try:
        kind = entry.load()
    except ZooError as error:
        mistakes.add(node.where, str(error))
        return None
    if not issubclass(kind, contract):
        actual = next((c.__name__.lower() for c in GROUPS if issubclass(kind, c)), "plain class")
        mistakes.add(
            node.where, f"'{entry.name}' is a {actual}, not a {contract.__name__.lower()}."
        )
        return None
    former = kind.former_defaults if node.format == 1 and contract is Shift else {}
    given = {key: node.with_value(value) for key, value in former.items()} | given_options(node)
    return configure(kind, entry.name, given, node.where, mistakes)


def configure(
    kind: type[C], title: str, given: dict[str, Node], where: str, mistakes: Mistakes
) -> C | None:
    """An instance of `kind` with these options, or None after noting their mistakes."""
    before, hints = mistakes.count, option_types(cast(type, kind))
    values = {}
    for key, node in given.items():
        if key in hints:
            values[key] = validate(hints[key], key, node, mistakes)
        else:
            mistakes.add(node.where, f"'{title}' has no option '{key}'. {suggestion(key, hints)}")
    for field in fields(kind):
        if field.name not in given and field.default is field.default_factory is MISSING:
            mistakes.add(where, f"'{title}' needs the option '{field.name}'.")
    if mistakes.count > before:
        return None
    try:
        return kind(**values)
    except (ZooError, TypeError) as error:
        mistakes.add(where, f"'{title}': {error}")
        return None


@cache
def option_types(kind: type) -> dict[str, Any]:
    """Each option's annotation."""
    hints = get_type_hints(kind, include_extras=True)
    return {field.name: hints[field.name] for field in fields(kind)}


def validate(hint: Any, key: str, node: Node, mistakes: Mistakes) -> Any:
    """A node's value as the annotation wants it."""
    before = mistakes.count
    value = _prepare(hint, node, mistakes)
    if mistakes.count > before:
        return None
    try:
        value = _adapter(hint).validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        wrong = first["input"]
        advice = ""
        if isinstance(wrong, list):
            advice = " To try several values, write {sweep: [...]}."
        shown = "empty" if wrong is None else f"{wrong!r:.60}"
        problem = first["msg"].replace("Input should", "It should", 1)
        mistakes.add(node.where, f"'{key}' cannot be {shown}. {problem}.{advice}")
        return None
    if isinstance(value, float) and not isfinite(value):
        mistakes.add(node.where, f"'{key}' cannot be {value}. It should be a finite number.")
    return value


_adapter = cache(TypeAdapter[Any])


def _allowed_types(hint: Any) -> list[Any]:
    """The types that an annotation allows, without None and constraints."""
    if get_origin(hint) is Annotated:
        return _allowed_types(get_args(hint)[0])
    if get_origin(hint) in (Union, UnionType):
        return [form for part in get_args(hint) for form in _allowed_types(part)]
    return [] if hint is type(None) else [hint]


def _prepare(hint: Any, node: Node, mistakes: Mistakes) -> Any:
    """Do what pydantic cannot: build nested components, anchor paths, forgive letter case."""
    forms = _allowed_types(hint)
    if node.value is None or len(forms) != 1:
        return node.plain()
    (form,) = forms
    if form in GROUPS:
        return build(form, node, mistakes)
    if get_origin(form) is list or get_args(form)[1:] == (...,):
        items = node.value if isinstance(node.value, list) else [node]
        return [_prepare(get_args(form)[0], item, mistakes) for item in items]
    if node.text is None:
        return node.plain()
    if form is Path:
        try:
            return node.folder / Path(node.text).expanduser()
        except RuntimeError:  # `~name`, where no user has that name.
            return node.folder / node.text
    if get_origin(form) is Literal:
        return next((c for c in get_args(form) if str(c).lower() == node.text.lower()), node.value)
    # pydantic would take `true` for the number 1. Given as text, it is refused.
    is_flag_for_number = isinstance(node.value, bool) and form is not bool
    return node.text if form is str or is_flag_for_number else node.value
