"""Which optional steps of the lifecycle a component has."""

from typing import Literal

from zoo.core import registry
from zoo.core.contracts.method import Method
from zoo.core.contracts.monitor import Monitor


def implements(
    component: Method | Monitor, step: Literal["calibrate", "export", "state_dict"]
) -> bool:
    """Whether its class overrides this step of its contract."""
    contract = Method if isinstance(component, Method) else Monitor
    return getattr(type(component), step) is not getattr(contract, step)


def part_name(component: Method | Monitor) -> str | None:
    """Its `reference_part`, unless a subclass has since changed what `calibrate` returns."""
    for kind in type(component).__mro__:
        if "reference_part" in vars(kind):
            return component.reference_part
        if "calibrate" in vars(kind):
            break
    return None


def plugin_name(component: Method | Monitor) -> str:
    """What a recipe calls it or, for a class that is no plugin, its nearest base that is."""
    names = {(entry.point.module, entry.point.attr): entry.name for entry in registry.entries()}
    homes = [(kind.__module__, kind.__qualname__) for kind in type(component).__mro__]
    return next((names[home] for home in homes if home in names), "your own component")


def reads_source(kind: type[Method]) -> bool:
    """Whether it is given source images: to calibrate on, or to train its model in its own way."""
    return kind.calibrate is not Method.calibrate or kind.training is not Method.training


def adapts_online(method: Method) -> bool:
    """Whether the stream alone is enough for it, with no labels and no look ahead."""
    return not (method.support == "required" or method.oracle or method.offline(0))
