"""A benchmark is a dataset that knows how papers test on it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from zoo.core.contracts.dataset import Collection, Dataset

if TYPE_CHECKING:
    from zoo.core.contracts.backbone import Backbone
    from zoo.core.contracts.shift import Shift


@dataclass(frozen=True)
class MethodSettings:
    """The options with which papers run a method on a benchmark."""

    options: Mapping[str, str | float | bool]
    source: str
    """Where they come from."""


class Benchmark(Dataset):
    """A recipe that names one of its `protocol`s gets its streams and its methods' settings.

    Whatever the recipe says itself wins.
    """

    protocols: ClassVar[Mapping[str, str]]
    """Each one's name, and what it is."""

    @abstractmethod
    def streams(self, protocol: str, images: int | None) -> Mapping[str, Shift]:
        """The protocol's streams by label, with at most `images` images of each domain."""

    @classmethod
    def method_settings(cls, images: int | None = None) -> Mapping[str, MethodSettings]:
        """By the method's name in the registry. `images` is the recipe's cap."""
        return {}

    def published(
        self, protocol: str, data: Collection, backbone: Backbone, method: str, batch_size: int
    ) -> tuple[float, str] | None:
        """A paper's accuracy and its citation, if it had these very images, model and batches.

        zoo asks only about the whole of a protocol's one stream, with the method's settings.
        """
        return None
