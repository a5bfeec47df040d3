"""Describe components and recipes as JSON Schema."""

from dataclasses import is_dataclass
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from zoo.bench.recipe.entries import LISTS
from zoo.bench.recipe.load import AXES, COMPONENTS, REQUIRED, SETTINGS
from zoo.bench.recipe.tuning import Rule
from zoo.core import registry
from zoo.core.contracts.component import Component
from zoo.core.contracts.training import Training
from zoo.core.errors import ZooError

Schema = dict[str, Any]


@cache
def options_schema(kind: type) -> dict[str, Schema]:
    """Each option's type, description and default. A nested component is a `$ref`."""
    options: dict[str, Schema] = TypeAdapter(kind).json_schema().get("properties", {})
    # pydantic reads only the class's own docstrings.
    for base in (base for base in kind.__bases__ if base is not Component and is_dataclass(base)):
        for name, inherited in options_schema(base).items():
            if "description" in inherited:
                options[name].setdefault("description", inherited["description"])
    return options


def recipe_schema() -> Schema:
    """A schema of recipes with the installed components, for editors."""
    classes = []
    for entry in registry.entries():
        try:
            classes.append((entry, entry.load()))
        except ZooError:
            continue  # `zoo list` names broken plugins.
    definitions = {
        contract.__name__: {
            "anyOf": [
                form
                for entry, kind in classes
                if issubclass(kind, contract)
                for form in _component_forms(entry, kind)
            ]
            or [{"not": {}}]  # JSON Schema allows no empty `anyOf`.
        }
        for contract in COMPONENTS.values()
    }
    single = {key: {"$ref": f"#/$defs/{kind.__name__}"} for key, kind in COMPONENTS.items()}
    single |= {key: TypeAdapter(hint).json_schema() for key, (hint, _) in AXES.items()}
    properties = {key: one if key == "data" else _allow_sweep(one) for key, one in single.items()}
    for key in LISTS:
        properties[key] = {"anyOf": [{"type": "array", "items": properties[key]}, properties[key]]}
    properties |= {key: TypeAdapter(hint).json_schema() for key, (hint, _) in SETTINGS.items()}
    properties["protocol"] = TypeAdapter(list[str] | str | None).json_schema()
    properties["train"] = _object_schema(_option_schemas(Training))
    tuning = {
        "rule": TypeAdapter(Rule).json_schema(),
        "shifts": properties["shifts"],
        "methods": TypeAdapter(list[str] | str).json_schema(),
    }
    properties["tuning"] = {"anyOf": [_object_schema(tuning, "rule"), {"type": "null"}]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "zoo recipe",
        **_object_schema(properties, *(key for key in REQUIRED if key != "shifts")),
        "anyOf": [{"required": ["shifts"]}, {"required": ["protocol"]}],
        "$defs": definitions,
    }


def _object_schema(properties: Schema, *required: str) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": list(required),
        "additionalProperties": False,
    }


def _allow_sweep(schema: Schema) -> Schema:
    forms = [
        schema,
        _object_schema({"sweep": {"type": "array", "items": schema, "minItems": 1}}, "sweep"),
    ]
    return {"anyOf": forms} | {k: schema[k] for k in ("description", "default") if k in schema}


def _option_schemas(kind: type) -> Schema:
    options = {}
    for name, schema in options_schema(kind).items():
        # A list of one may be written as its item.
        lists = [form for form in schema.get("anyOf", [schema]) if "items" in form]
        items = [_allow_sweep(form["items"]) for form in lists]
        options[name] = _allow_sweep(schema)
        options[name]["anyOf"] += items + [{"type": "array", "items": item} for item in items]
    return options


def _component_forms(entry: registry.Entry, kind: type) -> list[Schema]:
    name = {"enum": [entry.name, entry.qualified], "description": entry.summary()}
    keys = {"use": _allow_sweep(name), "name": {"type": "string"}} | _option_schemas(kind)
    # Where `use` is swept, the other names in the sweep are other components'.
    keys["use"]["anyOf"][1]["properties"]["sweep"] = {"type": "array", "contains": name}
    return [name, _object_schema(keys, "use")]
