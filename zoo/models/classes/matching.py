"""Match the classes of labelled images with a model's outputs, and check that against its answers.

Names that the model has are matched as names. Outputs without names, and labels that are only
numbers, have several plausible readings, and the model's answers choose among them. A reading that
they contradict, or a guess that they do not support, is never used.
"""

from copy import copy
from itertools import combinations

import numpy as np

from zoo.core.contracts.model import Model
from zoo.core.errors import ZooError, first_few
from zoo.core.progress import note
from zoo.models.classes.evidence import FEWEST_OF_A_CLASS, MOST_CLASSES, Evidence, Examples
from zoo.models.classes.names import has_foreign_head, is_unnamed, name_outputs
from zoo.models.classes.orders import Order, numbered_orders, sorted_orders
from zoo.models.classes.preprocessing import refuse_wrong_preprocessing

BY_NAME = "by name"
BY_POSITION = "numbers from 0"
BY_ANSWERS = "the order of its answers"


def match(model: Model, examples: Examples) -> tuple[Model, list[str]]:
    """The model, with names for outputs that had none; and the model's name for each class.

    A class that the model lacks keeps its own name. The given model is not changed.
    """
    names, by_name = examples.names, _by_name(model, examples)
    orders = _plausible_orders(model, examples, by_name)
    readings = _distinct(
        ({BY_NAME: by_name} if _has_names_for(model, by_name, orders) else {})
        | {title: _reading(order, examples) for title, order in orders.items()}
    )
    if not readings:
        return model, list(names)
    evidence = Evidence.gather(examples, _telling_classes(examples, list(readings.values())))
    if not len(evidence.labels):  # None can be read, which the job itself reports.
        return model, list(names)
    refuse_wrong_preprocessing(examples, evidence, list(readings.values()))

    title = max(readings, key=lambda one: evidence.hits(readings[one]).sum())
    if BY_NAME in readings and not evidence.prefers(readings[title], by_name):
        title = BY_NAME
    reading = readings[title]
    if moved := evidence.misplaced(reading):
        if title == BY_NAME or len(names) != len(model.classes["class"]):
            _object_to_order(model, examples, moved, is_stated=title == BY_NAME)
        else:
            title, (evidence, reading) = BY_ANSWERS, _own_order(examples, evidence)
            orders[title] = [names[k] for k in reading.argsort()]
            readings = {title: reading}
    if not _is_supported(model, examples, evidence, readings, title):
        return model, list(names)

    model = copy(model)
    if title != BY_NAME:
        _announce(examples, title, orders[title], evidence.hits(reading))
        if is_unnamed(model):
            name_outputs(model, orders[title])
    if examples.is_source:
        model.unverified = {}
    own = model.classes["class"]
    return model, [name if k < 0 else own[k] for name, k in zip(names, reading, strict=True)]


def _by_name(model: Model, examples: Examples) -> np.ndarray:
    return np.array([-1 if k is None else k for k in model.outputs_for(examples.names)])


def _plausible_orders(model: Model, examples: Examples, by_name: np.ndarray) -> dict[str, Order]:
    names, outputs = examples.names, len(model.classes["class"])
    if is_unnamed(model):
        return numbered_orders(names, outputs) | sorted_orders(names, outputs)
    return numbered_orders(names, outputs) if (by_name < 0).any() else {}


def _has_names_for(model: Model, by_name: np.ndarray, orders: dict[str, Order]) -> bool:
    """The numbers that stand in for unnamed outputs count as names only if nothing else does."""
    return bool((by_name >= 0).any()) and not (is_unnamed(model) and orders)


def _reading(order: Order, examples: Examples) -> np.ndarray:
    outputs = {name: output for output, name in enumerate(order)}
    return np.array([outputs[name] for name in examples.names])


def _distinct(readings: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Of equal readings, the first."""
    firsts: dict[bytes, str] = {}
    for title, reading in readings.items():
        firsts.setdefault(reading.tobytes(), title)
    return {title: readings[title] for title in firsts.values()}


def _telling_classes(examples: Examples, readings: list[np.ndarray]) -> list[int]:
    """Classes to sample: first some on which each two readings differ, then any."""
    present = np.unique(examples.labels[examples.labels >= 0])
    present = np.random.default_rng(0).permutation(present)
    present = present[np.max(readings, axis=0)[present] >= 0]
    differing = [present[(a != b)[present]][:8] for a, b in combinations(readings, 2)]
    return list(dict.fromkeys(np.concatenate([*differing, present]).tolist()))[:MOST_CLASSES]


def _own_order(examples: Examples, evidence: Evidence) -> tuple[Evidence, np.ndarray]:
    """The reading that the answers spell out, if every class has an answer of its own."""
    classes = range(len(examples.names))
    if len(classes) > MOST_CLASSES:
        evidence = Evidence.gather(examples, classes, 2 * FEWEST_OF_A_CLASS)
    own = evidence.own_answers()
    if unclear := [examples.names[k] for k in classes if k not in own]:
        raise ZooError(
            f"The model's outputs are in no usual order of the classes of {examples.where}, and "
            f"its answers do not show the places of {first_few(unclear)}. "
            "List the classes in the outputs' order, with --classes."
        )
    return evidence, np.array([own[k] for k in classes])


def _object_to_order(
    model: Model, examples: Examples, moved: dict[int, int], *, is_stated: bool
) -> None:
    """Refuse, unless zoo itself trained the outputs: then the shift did swap these classes."""
    own = model.classes["class"]
    swaps = first_few([f"'{examples.names[k]}' for '{own[output]}'" for k, output in moved.items()])
    finding = f"In {examples.where} the model takes {swaps}."
    if is_stated and not (examples.is_source or has_foreign_head(model)):
        note(f"Warning: {finding} Are these labels right?")
        return
    otherwise = "" if examples.is_source else " If they are, and the shift is why, give --source."
    raise ZooError(
        f"The order of the classes seems wrong. {finding} Check that the labels are right, and "
        f"that the names are in the outputs' order, which --classes sets.{otherwise}"
    )


def _is_supported(
    model: Model,
    examples: Examples,
    evidence: Evidence,
    readings: dict[str, np.ndarray],
    title: str,
) -> bool:
    """Refuses a guess that the answers do not bear out. False if the labels are no classes."""
    reading, where = readings[title], examples.where
    rivals = [t for t in readings if t != title and not evidence.prefers(reading, readings[t])]
    beats_chance, score = evidence.beats_chance(reading), f"{evidence.hits(reading).mean():.0%}"
    is_guess = title != BY_NAME and not (title == BY_POSITION and is_unnamed(model) and not rivals)
    if is_guess and (rivals or not beats_chance):
        if not is_unnamed(model) and examples.is_source:
            return False
        raise ZooError(_undecided(model, where, score, [title, *rivals] if beats_chance else []))
    assumed = [
        part for part in ("size", "normalisation") if model.unverified.get(part) == "assumed"
    ]
    is_telling = len(set(evidence.labels)) > 1 and len(evidence.labels) >= 4 * FEWEST_OF_A_CLASS
    if examples.is_source and assumed and is_telling and not beats_chance:
        raise ZooError(
            f"On its own source, {where}, the model gets {score}, which is no better than chance. "
            f"zoo assumed its {' and '.join(assumed)}: give the --size, --mean and --std that it "
            "was trained with, and check the order of its classes."
        )
    return True


def _undecided(model: Model, where: str, score: str, tied: list[str]) -> str:
    why = (
        f"Its answers fit these alike: {'; '.join(tied)}."
        if tied
        else f"In the likeliest order it gets {score}, which is no better than chance."
    )
    if not is_unnamed(model):
        return (
            f"The labels of {where} are numbers, and the model's classes have names. {why} "
            "Use those names or, if the folders are no classes, give --no-labels."
        )
    return (
        f"The model does not name its outputs, and {where} does not show their order. {why} "
        "List the classes in the outputs' order, with --classes, and check --size, --mean and "
        "--std."
    )


def _announce(examples: Examples, title: str, order: Order, hits: np.ndarray) -> None:
    note(
        f"Taking its outputs to be {first_few(order, 12)}, in that order ({title}): it then gets "
        f"{hits.mean():.0%} of {len(hits):,} labelled images of {examples.where} right."
    )
