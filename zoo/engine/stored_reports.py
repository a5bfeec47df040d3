"""A monitor's report as arrays, which is how runs and the cache store it."""

import json
from collections.abc import Mapping

import numpy as np

from zoo.core.contracts.monitor import Report


def report_arrays(report: Report, prefix: str = "") -> dict[str, np.ndarray]:
    """A monitor's report as arrays to save."""
    findings = vars(report).copy()
    arrays = {f"arrays/{name}": array for name, array in findings.pop("arrays").items()}
    arrays |= {name: own for name, own in findings.items() if isinstance(own, np.ndarray)}
    plain = {name: own for name, own in findings.items() if name not in arrays}
    arrays["findings"] = json.dumps(plain, default=float)
    return {prefix + name: np.asarray(array) for name, array in arrays.items()}


def report_from(stored: Mapping[str, np.ndarray]) -> Report:
    """The inverse of `report_arrays`."""
    fields, arrays = json.loads(stored["findings"].item()), {}
    for name in stored:
        if name.startswith("arrays/"):
            arrays[name.removeprefix("arrays/")] = stored[name]
        elif name != "findings":
            fields[name] = stored[name]
    return Report(**fields, arrays=arrays)
