"""Which optional steps of the lifecycle a component has."""

from typing import Literal

from zoo.core.contracts.method import Method
from zoo.core.contracts.monitor import Monitor


def implements(
    component: Method | Monitor, step: Literal["calibrate", "export", "state_dict"]
) -> bool:
    """Whether its class overrides this step of its contract."""
    contract = Method if isinstance(component, Method) else Monitor
    return getattr(type(component), step) is not getattr(contract, step)


def adapts_online(method: Method) -> bool:
    """Whether the stream alone is enough for it, with no labels and no look ahead."""
    return not (method.support == "required" or method.oracle or method.offline(0))
