"""The orders in which training code usually puts classes."""

import re
from collections.abc import Sequence

Order = list[str]
"""A name for each of a model's outputs."""


def are_numbers(names: Sequence[str]) -> bool:
    """Whether all are whole numbers, which may then stand for outputs."""
    return all(re.fullmatch(r"\d{1,18}", name, re.ASCII) for name in names)


def numbered_orders(names: Sequence[str], outputs: int) -> dict[str, Order]:
    """The ways in which these numbers, perhaps only some of them, could count the outputs."""
    if not are_numbers(names):
        return {}
    spelling, orders = {int(name): name for name in names}, {}
    for first in (0, 1):
        numbers = range(first, first + outputs)
        if len(spelling) == len(names) and all(number in numbers for number in spelling):
            order = [spelling.get(number, str(number)) for number in numbers]
            orders[f"numbers from {first}"] = order
            if all(name == str(number) for number, name in spelling.items()):
                orders[f"numbers from {first}, sorted as text"] = sorted(order)
    return orders


def sorted_orders(names: Sequence[str], outputs: int) -> dict[str, Order]:
    """The ways in which these names are sorted, if there is one for each output."""
    if len(names) != outputs:
        return {}
    return {
        "sorted as torchvision sorts folders": sorted(names),
        "sorted as timm sorts folders": sorted(names, key=_natural),
        "sorted without regard to letter case": sorted(names, key=str.lower),
    }


def _natural(name: str) -> list[str | int]:
    """A key under which `Part2` comes before `part10`."""
    pieces = re.split(r"(\d+)", name.lower())
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)]
