"""What a recipe's `protocol` takes from its benchmark: streams, and the methods' settings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from zoo.bench.recipe.sweeps import Variant
from zoo.core import registry
from zoo.core.contracts.benchmark import Benchmark, MethodSettings
from zoo.core.contracts.dataset import Dataset
from zoo.core.contracts.method import Method
from zoo.core.contracts.shift import Shift
from zoo.core.document import Mistakes, Node
from zoo.core.errors import ZooError, suggestion
from zoo.core.options import Choice, build, resolve, validate


@dataclass(frozen=True)
class Protocols:
    """Those that a recipe names."""

    benchmark: Benchmark
    names: list[str]
    images: int | None
    where: str

    def shifts(self, mistakes: Mistakes) -> list[Choice[Shift]]:
        """Their streams, named after them. One of several also has its own label."""
        choices = []
        for name in self.names:
            try:
                streams = self.benchmark.streams(name, self.images)
            except ZooError as error:
                mistakes.add(self.where, str(error))
                continue
            for label, shift in streams.items():
                swept = (("shift", label),) if label else ()
                choices.append(Choice(shift, name, swept, self.where))
        return choices

    def with_settings(self, method: Variant) -> Variant:
        """A method's entry, with the published value of each option that it leaves out."""
        node = method.node
        entry = resolve(Method, node, Mistakes())
        settings = entry and settings_of(self.benchmark.method_settings(self.images), entry)
        if not settings:
            return method
        defaults = {
            option: replace(node, value=value, text=str(value))
            for option, value in settings.options.items()
        }
        given = node.value if isinstance(node.value, dict) else {"use": node}
        return Variant(node.with_value(defaults | given), method.swept)


def settings_of(
    settings: Mapping[str, MethodSettings], entry: registry.Entry
) -> MethodSettings | None:
    """A bare name means the built-in method, not a stranger's of the same name."""
    return settings.get(entry.name if entry.package == registry.DISTRIBUTION else entry.qualified)


def read_protocols(
    section: Node | None, data: list[Variant], images: int | None, mistakes: Mistakes
) -> Protocols | None:
    """The key `protocol`, or None if it is empty or wrong."""
    if section is None or section.value is None or not data:
        return None
    given = validate(list[str], "protocol", section, mistakes)
    if given is None or (dataset := build(Dataset, data[0].node, mistakes)) is None:
        return None
    if not isinstance(dataset, Benchmark):
        mistakes.add(section.where, "This dataset has no protocols. Give `shifts` instead.")
        return None
    names = list(dict.fromkeys(name.strip().lower() for name in given))
    unknown = [name for name in names or [""] if name not in dataset.protocols]
    for name in unknown:
        hint = suggestion(name, dataset.protocols)
        mistakes.add(section.where, f"The dataset has no protocol '{name}'. {hint}")
    return None if unknown else Protocols(dataset, names, images, section.where)
