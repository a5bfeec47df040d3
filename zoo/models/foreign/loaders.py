"""Find the loader of a MODEL."""

from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path

from zoo.core import registry
from zoo.core.contracts.loader import Loader
from zoo.core.errors import ZooError
from zoo.core.progress import note


def loader_named(name: str) -> Loader:
    """The loader that a model file names."""
    return _instance(registry.find("loader", name))


def loader_of(model: str) -> tuple[str, Loader]:
    """The name of the first loader that recognises a MODEL, and that loader."""
    asked = []
    for name, loader in _loaders():
        if loader.recognises(model):
            return name, loader
        asked.append(loader)
    if Path(model).expanduser().is_dir():
        raise ZooError(f"{model} is a folder, but has no config.json that a loader knows.")
    # `zoo train --backbone` takes both, so a backbone's name may have been meant.
    backbones = [entry.name for entry in registry.entries() if entry.kind == "backbone"]
    known = [name for loader in asked for name in loader.close_names(model)] + backbones
    close = get_close_matches(model.lower(), [name for name in known if name != model], n=1)
    advice = f"Did you mean '{close[0]}'?" if close else "`zoo list loaders` shows the kinds."
    raise ZooError(f"'{model}' is no file, and no model that zoo knows. {advice}")


def _loaders() -> Iterator[tuple[str, Loader]]:
    """Plugins come first, since the built-ins take any `owner/name` for a model on the hub."""
    entries = [entry for entry in registry.entries() if entry.kind == "loader"]
    for entry in sorted(entries, key=lambda entry: entry.package == registry.DISTRIBUTION):
        try:
            yield entry.qualified, _instance(entry)
        except ZooError as error:
            note(str(error))


def _instance(entry: registry.Entry) -> Loader:
    kind = entry.load()
    if not issubclass(kind, Loader):
        raise ZooError(f"The loader '{entry.name}' of {entry.package} is no zoo.Loader.")
    return kind()
