"""Estimates of accuracy: where the answer can be worked out, and for a model that has learned."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

from zoo import Labelled, Source, choose_statistics
from zoo.core.contracts.reference import Reference
from zoo.data.activations import Activations
from zoo.field.stream.watch import batch_of
from zoo_builtin.monitors.accuracy_estimate import AccuracyEstimate
from zoo_builtin.monitors.confidence_estimators import Atc, Cott, Doc


def rows(confidences, answers):
    first = torch.tensor(
        [c if k == 0 else 1 - c for c, k in zip(confidences, answers, strict=True)]
    )
    return torch.stack([first, 1 - first], 1)


@pytest.mark.parametrize(
    ("monitor", "expected"),
    [(Doc(), 0.75 + 0.8 - 0.75), (Atc(), 0.75), (Cott(), 0.75), (Cott(mix="source"), 0.25)],
)
def test_on_a_target_of_one_class(monitor, expected):
    # Three of the source's four answers are right, so ATC's threshold lies between 0.6 and 0.7.
    # The source's mix forces three target images into class 1, where they have p < 0.5.
    source = {"p": rows([0.9, 0.8, 0.7, 0.6], [0, 1, 1, 0]), "labels": torch.tensor([0, 1, 1, 1])}
    started = monitor.begin(None, source | {"temperature": torch.tensor(1.0)})
    started.observe(None, {"class": rows([0.95, 0.9, 0.8, 0.55], [0] * 4).log()})
    assert started.report().accuracy == pytest.approx(expected, abs=1e-5)


@pytest.fixture(scope="module")
def calibration(learned, learned_source):
    return AccuracyEstimate().calibrate(learned, learned_source)


@pytest.fixture
def estimate(learned, calibration):
    def estimate(images, logits=None, *, model=learned, known=calibration, adapted=None):
        monitor = AccuracyEstimate().begin(model, known)
        monitor.adapted = adapted
        monitor.observe(images.batch, images.batch.logits if logits is None else {"class": logits})
        return monitor.report()

    return estimate


def hits(images, logits=None):
    logits = images.batch.logits["class"] if logits is None else logits
    return (logits.argmax(1) == images.labels["class"]).numpy()


def of_classes(images, *classes):
    return images[np.flatnonzero(np.isin(images.labels["class"], classes))]


def with_reference(model, **facts):
    model = deepcopy(model)
    model.reference = Reference(written_by="adapt", fitted_by=("auto",), **facts)
    return model


@pytest.mark.parametrize(
    ("shift", "tolerance"),
    [
        ("clean", 0.03),
        ("blurred", 0.06),
        ("faint", 0.08),
        ("recoloured", 0.13),
    ],
)
def test_the_estimate_follows_a_learned_models_accuracy(estimate, shifted_digits, shift, tolerance):
    target = shifted_digits(shift)
    assert estimate(target).accuracy == pytest.approx(hits(target).mean(), abs=tolerance)


@pytest.mark.parametrize(
    ("shift", "widest"), [("clean", 0.1), ("blurred", 0.25), ("recoloured", 0.45)]
)
def test_the_interval_holds_and_a_bias_is_no_mix(estimate, shifted_digits, shift, widest):
    found = estimate(target := shifted_digits(shift))
    assert found.low <= hits(target).mean() <= found.high < found.low + widest
    assert found.mix_changed is False and found.gain == 0


def test_it_knows_which_answers_are_wrong(estimate, shifted_digits):
    found, is_right = estimate(target := shifted_digits("clean")), hits(target)
    assert found.correctness.mean() == pytest.approx(found.accuracy, abs=1e-3)
    assert found.correctness[is_right].mean() > found.correctness[~is_right].mean() + 0.2


@pytest.mark.parametrize("classes", [(1,), (0, 6), (2, 4, 7)])
def test_another_mix_is_named_and_is_no_loss(estimate, shifted_digits, classes):
    found = estimate(target := of_classes(shifted_digits("clean"), *classes))
    assert found.accuracy == pytest.approx(hits(target).mean(), abs=0.06)
    assert found.mix_changed and sum(found.class_mix[k] for k in classes) > 0.9


def test_two_images_a_class_make_a_reference_of_the_same_size(
    learned, learned_source, calibration, estimate, shifted_digits
):
    train = learned_source.train
    pairs = np.concatenate([np.flatnonzero(train.labels["class"] == k)[:2] for k in range(10)])
    small = AccuracyEstimate().calibrate(learned, replace(learned_source, train=train[pairs]))
    assert [own.shape for own in small.values()] == [own.shape for own in calibration.values()]
    found = estimate(target := shifted_digits("clean"), known=small)
    assert found.low <= hits(target).mean() <= found.high and found.unfamiliar.mean() < 0.15


def test_images_that_trained_the_model_do_not_pass_for_held_out(
    learned, learned_source, estimate, shifted_digits
):
    train, target = learned_source.train, shifted_digits("clean")
    seen, new = (
        estimate(target, known=AccuracyEstimate().calibrate(learned, source))
        for source in (Source(train, train, is_held_out=False), Source(train, train))
    )
    assert seen.low < new.low - 0.03 and "may have trained" in seen.explanation


def test_too_few_images_get_no_figure(estimate, shifted_digits):
    found = estimate(shifted_digits("clean")[:29])
    assert (found.accuracy, found.low, found.high, found.gain) == (None,) * 4
    assert "30 distinct images" in found.cannot_tell and found.correctness.shape == (29,)


def test_without_a_reference_only_an_even_mix_gets_a_figure(estimate, shifted_digits):
    found = estimate(target := shifted_digits("clean"), known={})
    assert found.accuracy == pytest.approx(hits(target).mean(), abs=0.08)
    assert "--source" in estimate(of_classes(target, 1), known={}).cannot_tell


def test_an_adapted_model_is_graded_from_what_adapt_found(learned, estimate, shifted_digits):
    target = shifted_digits("clean")
    answered = replace(target, labels={"class": target.batch.logits["class"].argmax(1)})
    source = Source(answered[:800], answered[800:], labels_are_answers=True, is_held_out=False)
    known = AccuracyEstimate().calibrate(learned, source)
    found = estimate(target, model=with_reference(learned, accuracy=(0.6, 0.5, 0.7)), known=known)
    assert (found.accuracy, found.low, found.high) == pytest.approx((0.6, 0.5, 0.7), abs=0.015)
    for part in (known, {}):
        unknown = estimate(target, model=with_reference(learned), known=part)
        assert unknown.accuracy is None and "trained on unlabelled images" in unknown.cannot_tell


@pytest.mark.parametrize(
    ("shift", "classes"), [("faint", range(10)), ("blurred", range(10)), ("clean", (0, 6))]
)
def test_a_methods_gain_is_told_from_its_harm(learned, estimate, shifted_digits, shift, classes):
    target = of_classes(shifted_digits(shift)[:500], *classes)
    choose_statistics(adapted := deepcopy(learned), "batch")
    logits = adapted(target.batch.images)["class"]
    found, after = estimate(target, logits, adapted=adapted), hits(target, logits).mean()
    assert np.sign(found.gain) == np.sign(after - hits(target).mean())
    assert np.sign(np.nanmean(found.recall_gains)) == np.sign(found.gain)
    assert found.low <= after <= found.high


def test_a_method_gains_nothing_by_confidence_or_by_collapse(estimate, shifted_digits):
    target = shifted_digits("blurred")[:300]
    own, logits = estimate(target), target.batch.logits["class"]
    assert estimate(target, 10 * logits).accuracy == own.accuracy
    collapsed = estimate(target, logits + 100 * torch.eye(10)[0])
    assert collapsed.gain_high < 0 and collapsed.accuracy < 0.25


def test_unrelated_images_get_no_figure(learned, estimate):
    blotches = torch.rand(100, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    pixels = torch.nn.functional.interpolate(255 * blotches, 16, mode="bilinear").byte()
    batch = batch_of(pixels.permute(0, 2, 3, 1).contiguous(), Activations(learned))
    found = estimate(Labelled(batch, {}))
    assert found.accuracy is None and "class" in found.cannot_tell


def test_images_in_which_no_class_shows_get_no_figure(estimate, shifted_digits):
    found = estimate(target := shifted_digits("inverted"))
    assert hits(target).mean() < 0.15 and found.accuracy is None


def test_heavy_noise_on_two_classes_is_not_called_unrelated(
    learned, learned_source, estimate, shifted_digits
):
    source = Source(
        *(of_classes(own, 3, 8) for own in (learned_source.train, learned_source.validation))
    )
    images = of_classes(shifted_digits("clean"), 3, 8).batch.images
    noise = torch.randn(images.shape, generator=torch.Generator().manual_seed(0))
    pixels = (255 * (images + 1.5 * noise).clamp(0, 1)).byte().permute(0, 2, 3, 1).contiguous()
    target = Labelled(batch_of(pixels, Activations(learned)), {})
    found = estimate(target, known=AccuracyEstimate().calibrate(learned, source))
    assert found.unfamiliar.mean() < 0.5 and found.gain is not None


def test_keeping_a_model_gives_no_figure_where_there_was_none(learned, estimate, shifted_digits):
    target = shifted_digits("inverted")
    answered = replace(target, labels={"class": target.batch.logits["class"].argmax(1)})
    source = Source(answered[:800], answered[800:], labels_are_answers=True, is_held_out=False)
    kept = deepcopy(learned)
    kept.reference = Reference(written_by="adapt", labels_are_answers=True)
    found = estimate(target, model=kept, known=AccuracyEstimate().calibrate(learned, source))
    assert found.accuracy is None and "could not tell" in found.cannot_tell
