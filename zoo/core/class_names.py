"""When two spellings name the same class."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from unicodedata import normalize

from zoo.core.errors import ZooError


def find_outputs(
    names: Sequence[str], own: Sequence[str], aliases: Mapping[str, str]
) -> list[int | None]:
    """Each name's place among a model's own, which also go by these aliases."""
    exact = {name: place for place, name in enumerate(own)}
    spellings = [(one, place) for place, name in enumerate(own) for one in _forms(name, place)]
    spellings += [(alias, exact[name]) for alias, name in aliases.items() if name in exact]
    as_typed, loosely = defaultdict[str, set[int]](set), defaultdict[str, set[int]](set)
    for spelling, place in spellings:
        as_typed[spelling].add(place)
        loosely[folded(spelling)].add(place)

    def output(name: str) -> int | None:
        places = {exact[name]} if name in exact else as_typed[name] or loosely[folded(name)]
        if len(places) > 1:
            choices = " or ".join(f"'{own[place]}'" for place in sorted(places))
            raise ZooError(f"The class '{name}' could be {choices}. Use one of those names.")
        return min(places, default=None)

    return [output(name) for name in names]


def _forms(name: str, place: int) -> list[str]:
    """What a class goes by: `n01440764 tench` by either part, and output 134, `crane 134`, also by
    the name that it shares with another."""
    if re.match(r"n\d{8} ", name):
        return [name, *name.split(" ", 1)]
    return [name, name.removesuffix(f" {place}")]


def titles(names: Iterable[str]) -> dict[str, str]:
    """What a page calls each class: `n01440764 tench` is `tench`, unless another is called so."""
    plain = {name: re.sub(r"^n\d{8} ", "", name) for name in names}
    counts = Counter(plain.values())
    return {name: own if counts[own] == 1 else name for name, own in plain.items()}


def folded(name: str) -> str:
    """A class's name without what does not count: letter case, spacing and underscores."""
    return " ".join(normalize("NFC", name).casefold().replace("_", " ").split())
