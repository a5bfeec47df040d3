"""What keeps a comparison fair: ranges of pixels, moments of prediction, and resets."""

import torch

from zoo import Training, registry
from zoo.training import trainer
from zoo_builtin.shifts.corruptions.noise import GaussianNoise


def test_augmentations_and_corruptions_get_images_before_normalisation(run, own_cache, monkeypatch):
    ranges = {}

    def watch(owner, name, place):
        original = getattr(owner, name)

        def watched(*arguments):
            ranges.setdefault(name, []).append(torch.stack(arguments[place].aminmax()))
            return original(*arguments)

        monkeypatch.setattr(owner, name, watched)

    watch(trainer, "augment", 0)
    watch(Training, "loss", 2)
    watch(GaussianNoise, "alter", 1)
    run("train.epochs=1", "train.augment=[flip, crop]", "shifts=[gaussian_noise]")
    for found in (torch.stack(ranges[name]) for name in ("augment", "loss", "alter")):
        assert found.min() == 0 and 0.8 < found.max() <= 1


def test_each_method_that_learns_from_the_stream_says_when_it_predicts():
    methods = {e.name: e.load() for e in registry.entries() if e.kind == "method"}
    before = {"tent", "eata", "rdumb", "sar", "deyo", "roid", "cotta", "rotta", "flh_ftl"}
    assert {methods[name].predicts for name in before} == {"before"}
    assert {methods[name].predicts for name in ("ttt", "t3a", "prior_filter", "auto")} == {"after"}


def test_a_continual_stream_and_its_shifts_alone_are_separate_cells(run):
    continual = "{use: sequence, name: continual, shifts: [inverse, stripe]}"
    table = run(f"shifts=[inverse, stripe, {continual}]", "methods=[tent]")
    counts = table.query("head == 'class'").set_index("shift")["n"]
    assert counts.to_dict() == {"inverse": 94, "stripe": 94, "continual": 188}
