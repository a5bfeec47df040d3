"""The figure that a paper gives for a cell, where its protocol is the same."""

from zoo.bench.planner import Cell
from zoo.bench.recipe.model import Recipe
from zoo.bench.recipe.protocol import settings_of
from zoo.bench.store import Published
from zoo.core import registry
from zoo.core.contracts.dataset import Collection
from zoo.core.identity import identity


def published(recipe: Recipe, cell: Cell, data: Collection) -> Published | None:
    """None as soon as the recipe departs from its protocol in anything that changes a result."""
    protocols = recipe.protocols
    if protocols is None or protocols.images or recipe.smoke or recipe.split != "test":
        return None
    is_trained_further = any(phase.epochs for phase in cell.model.phases)
    if is_trained_further or cell.has_support or cell.selection:
        return None
    benchmark, protocol = protocols.benchmark, cell.shift.name
    streams = benchmark.streams(protocol, None) if protocol in protocols.names else {}
    entry = registry.find("method", cell.method.use)
    settings = settings_of(benchmark.method_settings(), entry)
    if settings is None or len(streams) != 1:
        return None
    theirs = [*streams.values(), entry.load()(**settings.options)]
    ours = [cell.shift.component, cell.method.component]
    if identity(ours, code=False) != identity(theirs, code=False):
        return None
    found = benchmark.published(protocol, data, cell.model.backbone, entry.name, cell.batch_size)
    return Published(source=found[1], accuracy=found[0]) if found else None
