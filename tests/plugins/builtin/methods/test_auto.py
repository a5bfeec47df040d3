"""`auto`'s parts, on noise whose class is its colour."""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
import timm
import torch
from torch import nn

import zoo
from zoo import Source
from zoo.data.activations import Activations
from zoo.data.batches import labelled
from zoo.field.stream.watch import batch_of
from zoo_builtin.methods.auto.correction import ATTRIBUTE, Tracker
from zoo_builtin.methods.auto.learner import Learner
from zoo_builtin.methods.auto.method import Auto
from zoo_builtin.methods.auto.objective import compare, self_training_loss
from zoo_builtin.methods.auto.reference import Tally, UnitReference
from zoo_builtin.methods.auto.reweighting import Reweighting
from zoo_builtin.methods.auto.schedule import Schedule
from zoo_builtin.methods.auto.units import settable_layers

PLAIN = {"mean": [0.5] * 3, "std": [0.5] * 3}


@pytest.fixture(scope="module")
def colours(make_split):
    """Noise in which the class's channel is brighter."""
    labels, rng = np.arange(450) % 3, np.random.default_rng(0)
    pixels = rng.integers(0, 160, (450, 32, 32, 3), dtype=np.uint8)
    pixels[np.arange(450), ..., labels] += 40
    return make_split({"class": labels}, pixels)


def by_colour(convolution):
    """A classifier of the mean colour. Its body also puts out the brightness, thrice."""
    convolution.weight.data = torch.cat([torch.eye(3), torch.ones(3, 3) / 3])[..., None, None]
    convolution.bias.data.zero_()
    head = nn.Linear(6, 3, bias=False)
    head.weight.data = 10 * torch.eye(3, 6)
    network = nn.Sequential(convolution, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)
    return zoo.load(network, classes="rgb", size=32, **PLAIN)


def source_and_reddened(model, split):
    def redden(images, _):
        return images + torch.tensor([0.25, 0.05, 0.05])[:, None, None]

    seen, rng = Activations(model), np.random.default_rng(0)
    data = labelled(split.take(np.arange(300)), seen)
    target = labelled(split.take(np.arange(300, 450)).alter(redden, rng), seen)
    return Source(data[:240], data[240:]), target


ONE_COLOUR = pytest.mark.xfail(
    strict=True, reason="Where the class is the mean colour, one class passes for part of the tint."
)


@pytest.mark.parametrize("classes", [(0, 1, 2), pytest.param((1,), marks=ONE_COLOUR)])
def test_it_undoes_a_tint_with_no_normalisation_to_train(colours, classes):
    model = by_colour(nn.Conv2d(3, 6, 1))
    source, target = source_and_reddened(model, colours)
    target = target[np.flatnonzero(np.isin(target.labels["class"], classes))]
    method = Auto().begin(model, Auto().calibrate(model, source))
    logits = torch.cat([method.predict(part)["class"] for part in target.batch.split(32)])
    before, after = (
        (z.argmax(1) == target.labels["class"]).float().mean()
        for z in (target.batch.logits["class"], logits)
    )
    assert before < 0.4 and after > 0.9
    assert "restored the surprised layers' moments" in method.explain()


@pytest.mark.parametrize("name", ["test_vit", "test_convnext", "test_mambaout", "test_nfnet"])
def test_the_export_gives_the_streams_logits(name, colours):
    torch.manual_seed(0)
    options = {"img_size": 32} if name == "test_vit" else {}
    network = timm.create_model(name, num_classes=3, **options)
    model = zoo.load(network, classes="rgb", size=32, **PLAIN)
    source, target = source_and_reddened(model, colours)
    options = Auto(labels=False)
    method = options.begin(model, options.calibrate(model, source))
    method.predict(target.batch[:128])
    exported, rest = method.export(), target.batch[128:]  # These are too few for another step.
    logits = method.predict(rest)["class"]
    assert not torch.allclose(logits, rest.logits["class"], atol=1e-6, rtol=0)
    temperature = method.reweighting.filter.statistics.temperature["class"]
    torch.testing.assert_close(
        exported(rest.images)["class"] * temperature, logits, atol=1e-4, rtol=1e-3
    )


def test_a_transformers_settable_layer_is_its_patch_embedding():
    network = timm.create_model("test_vit", num_classes=3, img_size=32)
    (layer,) = settable_layers(zoo.load(network, classes="rgb", size=32, **PLAIN))
    assert layer.endswith("patch_embed.proj")


def test_the_reference_holds_no_images_and_needs_two_a_class(colours):
    model = by_colour(nn.Conv2d(3, 6, 1))
    source, _ = source_and_reddened(model, colours)
    sizes = []
    for data in (source, Source(source.train[:6], source.validation[:3])):
        stored = Auto().calibrate(model, data)
        assert all(tensor.isfinite().all() for tensor in stored.values())
        sizes.append({name: t.shape for name, t in UnitReference.restore(stored).stored().items()})
    assert sizes[0] == sizes[1]


def test_unchanged_images_cost_no_copy_and_no_pass_of_its_own(colours):
    model = by_colour(nn.Conv2d(3, 6, 1))
    source, _ = source_and_reddened(model, colours)
    method = Auto().begin(model, Auto().calibrate(model, source))
    logits = method.predict(source.validation.batch)["class"]
    assert logits.argmax(1).equal(source.validation.batch.logits["class"].argmax(1))
    assert not {"model", "schedule"} & set(vars(method))


@pytest.mark.parametrize("classes", [2, 10, 1000])
def test_a_shift_surprises_the_units_and_another_mix_does_not(classes):
    generator = torch.Generator().manual_seed(0)
    effects = torch.randn(classes, 500, generator=generator)
    effects -= effects.mean(0)
    between, mix = effects.square().mean(0), torch.full((classes,), 1 / classes)
    reference = UnitReference(torch.zeros(500), between + 1, between, mix, {})

    def surprise(labels, offset=0):
        units = effects[labels] + torch.randn(32, 500, generator=generator) + offset
        return compare(units, 20.0 * nn.functional.one_hot(labels, classes), reference).surprise

    mixed, alone = torch.randint(classes, (32,), generator=generator), torch.zeros(32).long()
    assert surprise(mixed) < 1.3 and surprise(alone) < 1.3
    assert surprise(mixed, 1) > 5 and surprise(alone, 3) > 5


def test_self_training_sharpens_answers_and_favours_no_class():
    logits = torch.randn(32, 10, generator=torch.Generator().manual_seed(0))
    logits[:, 0] += 1
    (gradient,) = torch.autograd.grad(self_training_loss(logits.requires_grad_()), logits)
    torch.testing.assert_close(gradient.sum(0), torch.zeros(10))
    assert (logits - 10 * gradient).softmax(1).amax(1).mean() > logits.softmax(1).amax(1).mean()


def test_a_tally_in_parts_is_an_analysis_of_variance():
    generator, labels = torch.Generator().manual_seed(0), torch.arange(6000) % 100
    effects = 2 * torch.randn(100, 3, generator=generator)
    rows = 1000 + effects[labels] + torch.randn(6000, 3, generator=generator)
    tally = Tally(100)
    for part in zip(rows.split(700), labels.split(700), strict=True):
        tally.add(*part)
    expected = torch.stack([rows.mean(0), rows.var(0), effects.var(0, correction=0)])
    torch.testing.assert_close(tally.summary(), expected, rtol=0.03, atol=0)


@pytest.mark.parametrize(
    ("mix_change", "late_share", "undone"), [(0, 1, 0.99), (1, 1, 0), (0, 0.25, 0.25)]
)
def test_a_layer_is_corrected_as_far_as_the_mix_does_not_explain_it(mix_change, late_share, undone):
    """The source's channels are standard, and its classes' means have a deviation of 1."""
    norm, ones = nn.BatchNorm2d(50).eval(), torch.ones(2, 50)
    moments = torch.stack([ones * torch.tensor([[0], [1]]), ones, ones])
    dials = torch.tensor([1, 1 / 256, mix_change, late_share])
    x = 0.9 + torch.randn(256, 50, 4, 4, generator=torch.Generator().manual_seed(0))
    Tracker(norm, moments, dials, is_late=True).correct(norm, x)
    assert 1 - norm(x).mean().item() / 0.9 == pytest.approx(undone, abs=0.02)


@pytest.mark.parametrize(("faded", "restored"), [(50, True), (25, False)])
def test_an_embedding_is_amplified_only_if_nearly_all_its_channels_faded(faded, restored):
    """Low contrast fades them all. A blur empties some, and those then hold only noise."""
    layer, ones = nn.Conv2d(50, 50, 1), torch.ones(2, 50)
    layer.weight.data, layer.bias.data = torch.eye(50)[..., None, None], torch.zeros(50)
    moments = torch.stack([ones * torch.tensor([[0], [1]]), ones, ones])
    x = torch.randn(256, 50, 4, 4, generator=torch.Generator().manual_seed(0))
    x[:, :faded] /= 5
    Tracker(layer, moments, torch.tensor([1, 1 / 256, 0, 1]), is_late=False).correct(layer, x)
    assert layer(x)[:, :faded].std().item() == pytest.approx(1 if restored else 0.2, rel=0.05)


@pytest.mark.parametrize(("blame", "reweights"), [(1, False), (0, True)])
def test_a_steady_leaning_is_another_mix_as_far_as_no_bias_is_left(colours, blame, reweights):
    model = by_colour(nn.Conv2d(3, 6, 1))
    calibration = Auto().calibrate(model, source_and_reddened(model, colours)[0])
    reweighting = Reweighting(Auto(), calibration, toll=0.3)
    reweighting.filter.restart(is_changed=True)
    logits = torch.randn(200, 3, generator=torch.Generator().manual_seed(0))
    logits[:, 0] += 1.5
    scaled = logits * reweighting.filter.statistics.temperature["class"]
    found, _ = reweighting.apply({"class": scaled}, np.ones(200, bool), blame)
    before, after = ((z.argmax(1) == 0).float().mean() for z in (logits, found["class"]))
    assert (after > before + 0.1) == reweights


@pytest.mark.parametrize(("margin", "blame"), [(0.01, 1), (20, 0)])
def test_an_unsure_networks_leaning_is_a_bias_though_its_units_are_unsurprised(
    colours, margin, blame
):
    model = by_colour(nn.Conv2d(3, 6, 1))
    source, target = source_and_reddened(model, colours)
    method = Auto().begin(model, Auto().calibrate(model, source))
    method.predict(target.batch[:32])
    learner, temperatures = method.schedule.learner, method.reweighting.filter.statistics
    learner.surprise = torch.tensor(1.0)
    learner.answers = margin * temperatures.temperature["class"] * torch.eye(3)[[0] * 32]
    assert method._blame() == pytest.approx(blame, abs=0.03)


def test_the_export_of_a_mixed_stream_is_corrected_for_unfiltered_images(colours):
    model = by_colour(nn.Conv2d(3, 6, 1))
    source, target = source_and_reddened(model, colours)
    method = Auto(labels=False).begin(model, Auto().calibrate(model, source))
    method.predict(target.batch[:32])
    method.schedule.learner.equaliser.is_mixed = True
    method.predict(target.batch[32:])
    answers = method.export()(target.batch.images)["class"].argmax(1)
    assert (answers == target.labels["class"]).float().mean() > 0.9
    assert "filtered each image" in method.explain()


def faded_stream(model, target, brightening):
    """The target's images, with their detail faded about their own mean colour."""
    images = target.batch.images
    faded = images.lerp(images.mean((2, 3), keepdim=True), 0.8) + brightening
    pixels = (255 * faded.clamp(0, 1)).round().byte().permute(0, 2, 3, 1).contiguous()
    return batch_of(pixels, Activations(model))


LIKE_NEGATIVES = pytest.mark.xfail(
    strict=True, reason="Brightened noise passes for negatives, and is inverted."
)


@pytest.mark.parametrize("brightening", [0, pytest.param(0.2, marks=LIKE_NEGATIVES)])
def test_a_filter_is_resumed_with_the_state_and_left_out_of_an_export(colours, brightening):
    model = by_colour(nn.Conv2d(3, 6, 1))
    source, target = source_and_reddened(model, colours)
    options, stream = Auto(labels=False), faded_stream(model, target, brightening)
    calibration = options.calibrate(model, source)
    first, second = (options.begin(model, calibration) for _ in range(2))
    first.predict(stream[:128])
    assert "filtered the images" in first.explain() and not first.trains_for_consistency
    second.model.load_state_dict(first.model.state_dict())
    second.load_state_dict(first.state_dict())
    assert second.predict(stream[128:])["class"].equal(first.predict(stream[128:])["class"])
    exported = first.export()
    assert exported.state_dict().keys() == model.state_dict().keys()
    assert (
        exported(stream.images)["class"].argmax(1) == target.labels["class"]
    ).float().mean() > 0.9


def test_it_follows_a_change_that_deepens_within_a_segment(colours):
    model = by_colour(nn.Conv2d(3, 6, 1))
    source, target = source_and_reddened(model, colours)
    learner = Learner(deepcopy(model), model, UnitReference.of(model, source.train))
    images = target.batch.images[:32]
    learner.step(images)
    redder = images + torch.tensor([0.15, 0, 0])[:, None, None]
    offsets = [learner.step(redder)["class"].mean(0).diff()[0].abs() for _ in range(24)]
    assert offsets[-1] < offsets[0] / 3
    assert not any(hasattr(layer, ATTRIBUTE) for layer in learner.model.modules())


@pytest.mark.parametrize(("classes", "begins"), [(1, False), (32, True)])
def test_a_mild_surprise_is_enough_only_where_the_answers_vary(
    colours, monkeypatch, classes, begins
):
    model = by_colour(nn.Conv2d(3, 6, 1))
    source, target = source_and_reddened(model, colours)
    learner = Learner(deepcopy(model), model, UnitReference.of(model, source.train))
    monkeypatch.setattr(
        "zoo_builtin.methods.auto.learner.coverage", lambda _: torch.tensor(classes / 32).sqrt()
    )
    monkeypatch.setattr(
        "zoo_builtin.methods.auto.learner.compare",
        lambda *given: compare(*given)._replace(surprise=torch.tensor(2.0)),
    )
    learner.step(target.batch.images[:32])
    assert learner.has_begun is begins


def test_a_step_in_the_background_runs_no_model_that_other_threads_use(colours):
    """Its hooks would read their passes too."""
    model, ran = by_colour(nn.Conv2d(3, 6, 1)), []
    source, target = source_and_reddened(model, colours)
    reference = UnitReference.of(model, source.train)
    shared = next(layer for layer in model.modules() if isinstance(layer, nn.Conv2d))
    shared.register_forward_pre_hook(lambda layer, _: ran.append(layer))
    with ThreadPoolExecutor(1) as background:
        schedule = Schedule(deepcopy(model), model, reference, background)
        schedule.answer(target.batch.images[:32], np.ones(32, bool))
    assert schedule.learner.has_begun and ran and shared not in ran


def test_steps_in_the_background_thin_out(colours):
    model = by_colour(nn.Conv2d(3, 6, 1))
    source, target = source_and_reddened(model, colours)
    reference, images, steps = UnitReference.of(model, source.train), target.batch.images[:32], []
    with ThreadPoolExecutor(1) as background:
        schedule = Schedule(deepcopy(model), model, reference, background)
        for _ in range(160):
            schedule.answer(images, np.ones(32, bool))
            steps.append(schedule.pending is not None and bool(schedule.pending.result()))
    assert sum(steps[:16]) == 16 and sum(steps[-32:]) == 4


def test_a_probe_reads_no_pass_of_another_thread():
    """An adapter's estimate runs the saved model while `auto` probes it."""
    model, met = by_colour(nn.Conv2d(3, 6, 1)), []

    def summary(_, x):
        met.append(len(x))
        if len(met) == 1:
            with ThreadPoolExecutor(1) as other:
                other.submit(model, torch.rand(3, 3, 32, 32)).result()
        return x.mean((2, 3))

    _, units = model.probe(torch.rand(5, 3, 32, 32), settable_layers(model), summary)
    assert met == [5] and units.shape == (5, 3)
