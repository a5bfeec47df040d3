"""Refuse what cannot work in a plan, before any data is read or anything is trained."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import chain, product

from zoo.bench.planner import Plan
from zoo.bench.recipe.model import Recipe
from zoo.core.contracts.backbone import Backbone
from zoo.core.contracts.method import Method
from zoo.core.contracts.training import Training
from zoo.core.document import Mistakes
from zoo.core.errors import ZooError
from zoo.core.options import Choice
from zoo.core.progress import note
from zoo.core.registry import DISTRIBUTION

NO_SOURCE = "Set data.source to clean training images."


def check(plan: Plan) -> Plan:
    """Refuse every method and shift that cannot work with the rest of the recipe.

    A protocol's table has gaps instead, as papers' tables do, so its plan comes back without them.
    """
    from zoo.core.contracts.model import Model

    recipe, mistakes = plan.recipe, Mistakes()
    for method in recipe.methods:
        if method.component.support == "required" and not any(recipe.shots):
            mistakes.add(method.where, f"'{method.name}' needs labelled images. Set shots: 5, say.")
    _check_pairs(recipe, mistakes)
    _check_source(recipe, mistakes)
    unfit: dict[Choice[Method], dict[str, str]] = {method: {} for method in recipe.methods}
    for backbone in recipe.backbones:
        untrained = replace(backbone.component, pretrained=False)
        try:
            blank = Model(untrained, recipe.data.component.size, {"class": ["a", "b"]})
        except ZooError as error:
            mistakes.add(backbone.where, str(error))
            continue
        # A plugin's own `head` may hold weights for only the data's number of classes.
        # The run checks those, once it knows that number.
        has_plain_head = type(untrained).head is Backbone.head
        if has_plain_head or backbone.use.startswith(f"{DISTRIBUTION}:"):
            check_heads(recipe, backbone, [2], mistakes)
        for method in recipe.methods:
            model = deepcopy(blank)
            try:
                for phase in method.component.training(recipe.trainings[0].component):
                    phase.extend(model)
                method.component.check(model)
            except ZooError as error:
                unfit[method][backbone.label] = f"cannot adapt {backbone.label}: {error}"
            else:
                if not recipe.data.component.has_source and _reads_source(method.component):
                    unfit[method][backbone.label] = f"reads the source. {NO_SOURCE}"
    for method, reasons in unfit.items():
        fits_some = len(reasons) < len(recipe.backbones)
        may_lack_cells = recipe.protocols and (fits_some or method.label in recipe.optional_methods)
        if not may_lack_cells or recipe.baseline in (method.label, method.name):
            for reason in reasons.values():
                mistakes.add(method.where, f"'{method.name}' {reason}")
    mistakes.raise_any()
    return _without(plan, unfit) if any(unfit.values()) else plan


def _without(plan: Plan, unfit: dict[Choice[Method], dict[str, str]]) -> Plan:
    """`unfit` has each method's reason by the label of each backbone on which it cannot run."""
    recipe = plan.recipe
    gaps = set()
    for method, reasons in unfit.items():
        for reason in dict.fromkeys(reasons.values()):
            note(f"Leaving out '{method.label}', which {reason}")
        for backbone, training in product(reasons, recipe.trainings):
            gaps.add((f"{backbone} {training.label}".strip(), method))
    kept = (cell for cell in plan.cells if (cell.model.backbone_label, cell.method) not in gaps)
    if pairs := {(cell.model.backbone_label, cell.method_label) for cell in kept}:
        return plan.only(pairs)
    raise ZooError("None of the recipe's methods can run.")


def _reads_source(method: Method) -> bool:
    trains = any(phase.epochs for phase in method.training(Training(epochs=0)))
    return method.needs_source or trains


def _check_source(recipe: Recipe, mistakes: Mistakes) -> None:
    """Note all but the methods that need the source images which the data lacks."""
    if recipe.data.component.has_source:
        return
    for training in recipe.trainings:
        if training.component.epochs:
            mistakes.add(training.where, f"Training needs the source. {NO_SOURCE}")
    for monitor in recipe.monitors:
        if monitor.component.needs_source:
            mistakes.add(monitor.where, f"'{monitor.name}' reads the source. {NO_SOURCE}")


def check_heads(
    recipe: Recipe, backbone: Choice[Backbone], outputs: Sequence[int], mistakes: Mistakes
) -> None:
    """Note each training of 0 epochs that would leave heads of these sizes random."""
    skipped = [training for training in recipe.trainings if training.component.epochs == 0]
    if skipped and _has_random_heads(backbone.component, recipe.data.component.size, outputs):
        for training in skipped:
            mistakes.add(training.where, f"With 0 epochs, {backbone.label}'s heads stay random.")


def _has_random_heads(backbone: Backbone, size: int, outputs: Sequence[int]) -> bool:
    """Whether `finish` leaves the heads alone, and `head` gives other weights each time."""
    if type(backbone).finish is not Backbone.finish:
        return not getattr(backbone, "keeps_heads", True)
    width = replace(backbone, pretrained=False).build(size).width
    for count in outputs:
        first, second = (backbone.head(width, count).parameters() for _ in range(2))
        if not all(one.equal(other) for one, other in zip(first, second, strict=True)):
            return True
    return False


def _check_pairs(recipe: Recipe, mistakes: Mistakes) -> None:
    """Note each holdout and shift that is left without cells."""
    pairs = [
        (holdout, shift)
        for holdout, shift in product(recipe.holdouts, recipe.shifts)
        if shift.component.applies_to(holdout.component)
    ]
    paired = set(chain(*pairs))
    for holdout in recipe.holdouts:
        if holdout not in paired:
            mistakes.add(
                holdout.where, f"'{holdout.label}' trains on the images of every shift listed."
            )
    # A sweep over all domains may outnumber the holdouts. Only a whole entry must find one.
    used = {shift.name for _, shift in pairs}
    for shift in recipe.shifts:
        if pairs and shift.name not in used:
            mistakes.add(shift.where, f"Every holdout trains on the images of '{shift.label}'.")
