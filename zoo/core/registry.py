"""Find components by their entry points, and import only those that are used."""

import ast
import inspect
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from importlib.metadata import EntryPoint, distributions, version

from zoo.core.errors import ZooError, suggestion
from zoo.core.source_code import syntax

DISTRIBUTION = "shiftzoo"
KINDS = ("backbone", "dataset", "shift", "method", "monitor", "loader")


@dataclass(frozen=True)
class Entry:
    """A component that an installed package, or a plugin file, offers."""

    kind: str
    name: str
    package: str
    """The distribution's name, or the file's."""
    point: EntryPoint

    @property
    def qualified(self) -> str:
        """The name that no other package can claim."""
        return f"{self.package}:{self.name}"

    def load(self) -> type:
        """Import the component's class."""
        try:
            if self.package != DISTRIBUTION:
                self._refuse_incompatible()
            loaded = self.point.load()
        except (Exception, SystemExit) as error:
            raise ZooError(
                f"The {self.kind} '{self.name}' of the package {self.package} is broken: "
                f"{type(error).__name__}: {error}"
            ) from error
        if not isinstance(loaded, type):
            raise ZooError(f"The {self.kind} '{self.name}' of {self.package} is not a class.")
        if inspect.isabstract(loaded):
            missing = min(getattr(loaded, "__abstractmethods__", ""))
            raise ZooError(f"The {self.kind} '{self.name}' of {self.package} has no `{missing}`.")
        return loaded

    def _refuse_incompatible(self) -> None:
        from packaging.requirements import Requirement

        ours = version(DISTRIBUTION)
        for need in map(Requirement, (self.point.dist and self.point.dist.requires) or ()):
            applies = need.name.lower() == DISTRIBUTION and not need.marker
            if applies and not need.specifier.contains(ours, prereleases=True):
                raise ImportError(f"it needs {need}, and this is {ours}")

    def summary(self) -> str:
        """The first line of the class's docstring.

        Only importing shows that a plugin is broken. Our own components are tested
        with zoo, so their source is read instead, which spares loading torch.
        """
        if self.package == DISTRIBUTION and (tree := syntax(self.point.module)):
            for node in tree.body:
                if isinstance(node, ast.ClassDef) and node.name == self.point.attr:
                    return (ast.get_docstring(node) or "").partition("\n")[0]
        return (inspect.getdoc(self.load()) or "").partition("\n")[0]


from_files: list[Entry] = []
"""The components of the files that `plugin_files` has registered."""


@cache
def offered() -> tuple[Entry, ...]:
    """What every installed package offers zoo, recipes included, by name."""
    found: dict[str, Entry] = {}
    seen = set()
    for distribution in distributions():
        try:
            points = [p for p in distribution.entry_points if p.group.startswith("zoo.")]
        except (TypeError, ValueError):  # One package's damaged metadata harms no other.
            continue
        package = distribution.name if points else ""
        if package in seen:  # A second copy, which the first on the path hides.
            continue
        seen.add(package)
        for point in points:
            entry = Entry(point.group.removeprefix("zoo.")[:-1], point.name, package, point)
            found.setdefault(f"{point.name} {entry.kind} {package}", entry)
    return tuple(found[key] for key in sorted(found))


def entries() -> list[Entry]:
    """Every component, by kind: the installed ones by name, then those of plugin files."""
    return [entry for kind in KINDS for entry in (*offered(), *from_files) if entry.kind == kind]


def matching(name: str, kind: str | None = None) -> list[Entry]:
    """The entries that answer to `name` or `package:name`, in any letter case."""
    package, _, bare = name.strip().lower().rpartition(":")
    return [
        entry
        for entry in entries()
        if kind in (None, entry.kind)
        and entry.name.lower() == bare
        and package.replace("_", "-") in ("", entry.package.lower().replace("_", "-"))
    ]


def find(kind: str, name: str) -> Entry:
    """The one entry of this kind and name."""
    found = matching(name, kind)
    if len(found) > 1:
        choices = " or ".join(f"'{entry.qualified}'" for entry in found)
        raise ZooError(f"More than one package has a {kind} '{name}'. Write {choices}.")
    if found:
        return found[0]
    if other := matching(name):
        raise ZooError(f"'{name}' is a {other[0].kind}, not a {kind}.")
    known = [entry.name for entry in entries() if entry.kind == kind]
    advice = suggestion(name, known)
    if not from_files and not get_close_matches(name.lower(), known):
        advice += " For one of your own, give --plugin FILE.py."
    raise ZooError(f"There is no {kind} '{name}'. {advice}")
