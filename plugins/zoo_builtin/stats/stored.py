"""A calibration is one flat dict of tensors. These put groups of tensors into it, and back."""

from collections.abc import Mapping

from torch import Tensor


def flattened(**groups: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Each tensor under the key `group/name`."""
    return {f"{group}/{name}": t for group, named in groups.items() for name, t in named.items()}


def group_of(stored: Mapping[str, Tensor], group: str) -> dict[str, Tensor]:
    """One group's tensors, by name."""
    prefix = f"{group}/"
    return {key.removeprefix(prefix): t for key, t in stored.items() if key.startswith(prefix)}
