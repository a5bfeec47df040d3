"""Whether a folder's results belong to the plan that is about to write there."""

from typing import Any

from zoo.bench.planner import Plan
from zoo.bench.runner.manifest import versions
from zoo.bench.runner.planning import planned, recipe_format, stored_plan
from zoo.bench.store import RunFolder, recorded_cells
from zoo.core.document import FORMAT
from zoo.core.errors import ZooError


def refuse_others(folder: RunFolder, plan: Plan, fingerprint: str | None = None) -> None:
    """Raise unless the folder is free, or holds only cells that the plan asks for again."""
    if not folder.has_results():
        return
    manifest = folder.manifest()
    if not _is_asked_again(folder, manifest, plan.requests):
        if _differs_only_in_defaults(folder, manifest, plan.requests):
            raise ZooError(
                f"{folder.path} is from a release in which a shift of this recipe had other "
                "defaults. To go on with those, see the changelog. Or choose another --out."
            )
        raise ZooError(
            f"{folder.path} holds results that this recipe does not ask for "
            "(see recipe.yaml there). Choose another --out."
        )
    if fingerprint not in (None, manifest["fingerprint"]):
        raise ZooError(f"{folder.path} holds results on other images. Choose another --out.")


def _is_asked_again(folder: RunFolder, manifest: dict[str, Any], requests: set[str]) -> bool:
    if {cell["request"] for cell in recorded_cells(manifest)} <= requests:
        return True
    if recipe_format(manifest) == FORMAT and manifest["versions"] == versions():
        return False
    # Other versions wrote it. A request hashes every option, and a component may have
    # gained one since, so compare with what the stored recipe asks for today.
    try:
        return stored_plan(folder).requests <= requests
    except ZooError:
        return False


def _differs_only_in_defaults(
    folder: RunFolder, manifest: dict[str, Any], requests: set[str]
) -> bool:
    """Whether the stored recipe would ask for no other cells, had it been written today."""
    if recipe_format(manifest) == FORMAT:
        return False
    try:
        return planned(folder.path / "recipe.yaml", smoke=manifest["smoke"]).requests <= requests
    except ZooError:
        return False
