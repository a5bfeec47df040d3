"""An adaptation, and an evaluation against another model, in the words of their one page."""

from zoo.core.errors import first_few
from zoo.engine.scoring.gain import Gain
from zoo.engine.scoring.intervals import Interval
from zoo.field.adaptation import Adaptation
from zoo.field.comparison_page import ComparisonView, Figure, Recall
from zoo.field.evaluate import Evaluation

NO_LABELS = "No label measures it."


def of_adaptation(found: Adaptation, saved: str) -> ComparisonView:
    """If the model was kept, the gain, the classes and the images are the rejected candidate's."""
    gain, is_kept = _gain(found), found.verdict == "kept"
    basis = "on held-out labels" if found.basis == "labels" else "estimated"
    before, after = _accuracy(found, "before"), _accuracy(found, "after")
    accuracies = [Figure("Accuracy", after, found.cannot_tell or basis)]
    if not is_kept:
        accuracies = [
            Figure("Accuracy before", before, basis if before else NO_LABELS),
            Figure("Accuracy after", after, found.cannot_tell or basis),
        ]
    reason = f"{found.reason[0].upper()}{found.reason[1:]}."
    return ComparisonView(
        title="adaptation",
        subject=saved,
        finding=_verdict(found, before, after),
        certainty=reason,
        tone="plain" if is_kept else _tone(gain),
        sides=("original", "candidate") if is_kept else ("before", "after"),
        accuracies=accuracies,
        gain=Figure("The candidate's gain" if is_kept else "Gain", gain, "" if gain else NO_LABELS),
        recalls={
            name: Recall(own["labelled"], own["recall_before"], own["recall_after"])
            for name, own in found.per_class.items()
            if own["labelled"]
        },
        estimated_gains={
            name: own["estimated_recall_gain"]
            for name, own in found.per_class.items()
            if own["estimated_recall_gain"] is not None
        },
        answers=found.changed_answers,
        grounds={
            "The verdict": reason,
            "The method": found.explanation,
            "The candidate": "It was not saved. The changed answers are its own." * is_kept,
            "Labels": _labels(found),
            "The source": _on_source(found),
            "Confidence": f"The saved model's mean on these images is {found.confidence:.1%}.",
        },
        warnings=found.warnings,
    )


def of_evaluation(found: Evaluation, name: str, other: str) -> ComparisonView:
    """The names are the two models', as the user gave them."""
    assert found.comparison and found.changed_answers
    gain, (finding, _, certainty) = _gain(found), found.comparison.partition(". ")
    accuracy = theirs = None
    if found.accuracy is not None and found.low is not None and found.high is not None:
        accuracy = Interval(found.accuracy, found.low, found.high)
    if found.against:
        theirs = Interval(*(found.against[key] for key in ("accuracy", "low", "high")))
    basis = f"on {found.labelled:,} labels" if found.basis == "labels" else "estimated"
    return ComparisonView(
        title="comparison",
        subject=f"{name} against {other}",
        finding=f"{finding}.",
        certainty=certainty,
        tone=_tone(gain),
        sides=("the other", "the model"),
        accuracies=[
            Figure("The other's accuracy", theirs, "by labels" if theirs else NO_LABELS),
            Figure("The model's accuracy", accuracy, found.cannot_tell or basis),
        ],
        gain=Figure("Gain", gain, "by labels" if gain else NO_LABELS),
        recalls={
            name: Recall(own["labelled"], own["against"]["recall"], own["recall"])
            for name, own in found.per_class.items()
            if own["against"] and own["recall"] is not None
        },
        answers=found.changed_answers,
        grounds={
            "The model": name,
            "The other": other,
            "The gain": "Only an image on which the two differ can be won or lost, so only labels "
            "of those count. No estimate has a say.",
            "The model's accuracy": found.explanation,
            "The classes": found.other_mix or "",
        },
    )


def _verdict(found: Adaptation, before: Interval | None, after: Interval | None) -> str:
    """A named method is obeyed, so `adapted` alone does not say that it helped."""
    if found.verdict == "kept":
        return "The model was kept as it is."
    if found.new_classes:
        return f"The model was adapted, and learned {first_few(found.new_classes)}."
    if not (verb := {"good": "raised", "bad": "lowered"}.get(_tone(_gain(found)))):
        return "The model was adapted, but its gain is not certain."
    what = "accuracy" if found.basis == "labels" else "estimated accuracy"
    span = f" from {before.value:.1%} to {after.value:.1%}" if before and after else ""
    return f"Adapting {verb} the {what}{span}."


def _labels(found: Adaptation) -> str:
    text = "No label measures the accuracy."
    if found.basis == "labels":
        text = f"{found.held_out:,} measure the accuracy. None trained the model that it grades."
    if more := found.more_labels:
        text += f" About {more:,} more, of images whose answer changed, would settle the gain."
    return text


def _on_source(found: Adaptation) -> str:
    before, after = _accuracy(found, "source_before"), _accuracy(found, "source_after")
    if not before:
        return ""
    images = "held-out images" if found.source_is_held_out else "images that may have trained it"
    change = str(before) if found.verdict == "kept" else f"{before} before, and {after} after"
    return f"The accuracy on {images} is {change}."


def _accuracy(found: Adaptation, name: str) -> Interval | None:
    ends = found.intervals.get(name)
    return Interval(getattr(found, name), *ends) if ends else None


def _gain(found: Adaptation | Evaluation) -> Gain | None:
    if found.gain is None or found.gain_low is None or found.gain_high is None:
        return None
    return Gain(found.gain, found.gain_low, found.gain_high)


def _tone(gain: Gain | None) -> str:
    if gain is None or gain.low <= 0 <= gain.high:
        return "plain"
    return "good" if gain.low > 0 else "bad"
