"""Which optional steps of the lifecycle a component has."""

from typing import Literal

from zoo.contracts.method import Method
from zoo.contracts.monitor import Monitor


def implements(component: Method | Monitor, step: Literal["calibrate", "export"]) -> bool:
    """Whether its class overrides this step of its contract."""
    contract = Method if isinstance(component, Method) else Monitor
    return getattr(type(component), step) is not getattr(contract, step)
