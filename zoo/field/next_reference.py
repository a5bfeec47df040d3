"""The reference of the model that `zoo adapt` hands back."""

from dataclasses import replace

import numpy as np
import torch

from zoo.core.contracts.batch import Batch, Labelled
from zoo.core.contracts.monitor import Monitor
from zoo.core.contracts.reference import Reference
from zoo.core.defaults import SHIFT_TEST
from zoo.core.progress import note
from zoo.data.features import FolderPixels
from zoo.data.images import Images, to_bytes
from zoo.engine.describing import CHUNK, describe_source, describe_target, with_accuracy
from zoo.engine.preparation import parse_component
from zoo.engine.scoring.intervals import Interval
from zoo.engine.steps import part_name
from zoo.field.adaptation import Comparison
from zoo.field.finding import what_changed
from zoo.field.inspection import Inspection
from zoo.models.reference import model_checksum


def after_adapting(final: Inspection, found: Comparison) -> Reference:
    """The target is now the model's normal state.

    Later estimates start from its accuracy. A few labels leave that more open than the estimate
    does, which then stands if they bear it out.
    """
    accuracy, guess = found.after, found.estimated_after
    is_measured = found.labels_for(is_kept=False) > 0
    if accuracy and guess and _is_sharper(guess, accuracy):
        accuracy, is_measured = guess, False
    return with_accuracy(_of_target(final, found.original), accuracy, is_measured=is_measured)


def after_keeping(found: Comparison, *, is_informed: bool) -> Reference | None:
    """A shift that adapting cannot mend is normal too, or a server would go on trying to.

    A target in which nothing has changed, or that zoo could not judge, adds nothing.
    """
    seen = found.original
    change = what_changed(seen) if seen.can_report(SHIFT_TEST) else None
    if is_informed and change != "none":
        is_measured = found.labels_for(is_kept=True) > 0
        return with_accuracy(_of_target(seen, seen), found.before, is_measured=is_measured)
    if seen.reference is None and seen.source:
        return describe_source(seen.calibrations, "export")
    return seen.reference


def after_lesson(final: Inspection, original: Inspection) -> Reference:
    """A folder that only shows new classes is no sample of what the model will meet.

    So it joins the source. Without one, only the appearance of the images is still known, as that
    does not depend on the model.
    """
    if final.source:
        images = _joined(final, final.source.data.train, final.target.labelled(final.model))
        guessed = not final.source.folder.has_labels
        return describe_target(final.model, images, labels_are_answers=guessed)
    assert final.reference is not None  # It knows whose labels it was given.
    if (old := original.reference) is None:
        return final.reference
    appearance = part_name(parse_component(Monitor, SHIFT_TEST, ""))
    return replace(
        final.reference.history(),
        written_by=old.written_by,
        parts={name: part for name, part in old.parts.items() if name == appearance},
        scene_limit=old.scene_limit,
        model_checksum=model_checksum(final.model),
    )


def _of_target(seen: Inspection, original: Inspection) -> Reference:
    note("Summarising the target for the model's reference")
    target = seen.target
    is_unknown = (target.outputs(seen.model) < 0)[target.distinct]
    images = target.labelled(seen.model)[target.distinct]
    reference = describe_target(seen.model, images, labels_are_answers=bool(is_unknown.any()))
    # The old limit chose these images, so one taken from them would grow with every round.
    limit = original.reference.scene_limit if original.reference else None
    return replace(reference, scene_limit=limit or reference.scene_limit)


def _is_sharper(guess: Interval, measured: Interval) -> bool:
    is_borne_out = measured.low <= guess.value <= measured.high
    return is_borne_out and guess.high - guess.low < measured.high - measured.low


def _joined(seen: Inspection, *parts: Labelled) -> Labelled:
    chunks = [to_bytes(some.images).cpu() for part in parts for some in part.batch.split(CHUNK)]
    index = np.arange(sum(map(len, parts)))
    pixels = FolderPixels(torch.cat(chunks).contiguous().numpy(), seen.model.device)
    labels = {head: torch.cat([part.labels[head] for part in parts]) for head in seen.model.classes}
    return Labelled(Batch(Images.plain(pixels, index), index, seen.frozen), labels)
