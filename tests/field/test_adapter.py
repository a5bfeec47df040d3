import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

import zoo


@pytest.fixture(scope="module")
def batches(own):
    images = [Image.open(path).convert("RGB") for path in sorted(own.flat_fog.iterdir())]
    return [images[:30], images[30:31], images[31:70], images[70:]]


@pytest.mark.parametrize(
    "method",
    [
        "auto",
        "{use: eata, optimizer: adam, margin: 1}",
        "{use: cotta, augmentations: 1}",
        "{use: rotta, capacity: 16}",
        "{use: roid, lr: 0.1}",
        "{use: sar, lr: 0.1}",
        "t3a",
        "flh_ftl",
        "alpha_bn",
    ],
)
def test_reset_save_and_load_are_exact(own, batches, method):
    first, second = (zoo.Adapter(zoo.load(own.model), own.source, method=method) for _ in range(2))
    opening = [first(batch) for batch in batches[:2]]
    first.save("state.pt")
    second.load("state.pt")
    with torch.inference_mode():
        for batch in batches[2:]:
            torch.testing.assert_close(second(batch), first(batch), rtol=0, atol=0)
        first.reset()
    torch.testing.assert_close([first(batch) for batch in batches[:2]], opening, rtol=0, atol=0)


def test_it_leaves_the_callers_model_and_random_numbers_alone(own, batches):
    model = zoo.load(own.model)
    adapter, state = zoo.Adapter(model, method="{use: roid, lr: 1}"), torch.get_rng_state()
    adapter(batches[0])
    assert torch.equal(state, torch.get_rng_state())
    torch.testing.assert_close(model.state_dict(), zoo.load(own.model).state_dict())


def test_misuse_is_named(own):
    model = zoo.load(own.model)
    adapter = zoo.Adapter(model, method="tent")
    adapter.save("tent.pt")
    for message, mistake in {
        r"in \[0, 1\]": lambda: adapter(torch.randn(2, 3, 16, 16)),
        "16, 16": lambda: adapter(torch.rand(2, 3, 8, 8)),
        "needs `source`": lambda: zoo.Adapter(model, method="flh_ftl"),
        "Use zoo.adapt": lambda: zoo.Adapter(model, own.source, method="shot"),
        "another model or method": lambda: zoo.Adapter(model, method="sar").load("tent.pt"),
        "not a whole state": lambda: adapter.load(own.model),
    }.items():
        with pytest.raises(zoo.ZooError, match=message):
            mistake()


def test_every_job_takes_a_plain_module(own):
    trained = zoo.load(own.model)
    module = torch.nn.Sequential(trained.body, trained.heads["class"])
    model = zoo.load(
        module, classes=trained.classes["class"], size=16, mean=[0.5] * 3, std=[0.5] * 3
    )
    assert zoo.diagnose(model, own.source, own.fog).level == "low"
    found = zoo.adapt(model, own.source, own.fog)
    assert found.before < 0.6 and found.after > 0.9
    zoo.save(found.model, "a.safetensors")
    again = zoo.load(module, weights="a.safetensors")
    assert list(zoo.predict(again, own.fog)) == list(zoo.predict(found.model, own.fog))
    with pytest.raises(zoo.ZooError, match="written in Python"):
        zoo.load("a.safetensors")


def test_a_source_that_is_the_target_is_refused(own):
    shutil.copytree(own.source, "copy")
    for job in (zoo.adapt, zoo.diagnose):
        with pytest.raises(zoo.ZooError, match="the same images"):
            job(zoo.load(own.model), own.source, "copy")


@pytest.mark.parametrize("method", ["adabn", "tent", "{use: tau_norm, tau: 1}"])
def test_no_source_is_asked_for_where_none_is_needed(own, method):
    found = zoo.adapt(zoo.load(own.model), target=own.fog, method=method)
    assert method.startswith("{") or found.after > found.before + 0.2
    with pytest.raises(zoo.ZooError, match="--source"):
        zoo.adapt(zoo.load(own.model), target=own.fog, method="eata")


def test_familiar_images_in_one_folder_are_not_learned_as_a_class(own):
    Path("field/shelf").mkdir(parents=True)
    for path in own.clean.rglob("*.png"):
        shutil.copy(path, "field/shelf")
    with pytest.raises(zoo.ZooError, match=r"--no-labels.*--class-from outer"):
        zoo.adapt(zoo.load(own.model), own.source, "field")
    found = zoo.adapt(zoo.load(own.model), own.source, "field", class_from="outer")
    assert found.new_classes == ["shelf"]


def test_a_second_diagnosis_makes_no_second_pass(own, monkeypatch):
    model, passed, features = zoo.load(own.model), [], zoo.Model.features
    first = zoo.diagnose(model, own.source, own.flat_fog)
    monkeypatch.setattr(
        zoo.Model,
        "features",
        lambda self, x, *rest: passed.append(len(x)) or features(self, x, *rest),
    )
    assert zoo.diagnose(model, own.source, own.flat_fog) == first and sum(passed) <= 4


def test_auto_without_a_source_corrects_a_strong_change_and_nothing_else(own, batches):
    model = zoo.load(own.model)
    model.reference = None
    found = zoo.adapt(model, target=own.fog)
    assert found.after > found.before + 0.2 and "With no source" in found.explanation
    for target in (own.clean, own.rings):
        kept = zoo.adapt(model, target=target, labels=False)
        torch.testing.assert_close(kept.model.state_dict(), model.state_dict(), rtol=0, atol=0)
        assert "unchanged" in kept.explanation
    with pytest.raises(zoo.ZooError, match="give --source"):
        zoo.adapt(model, target=own.new)
    first, second = zoo.Adapter(model), zoo.Adapter(model)
    first(batches[0])
    first.save("state.pt")
    second.load("state.pt")
    torch.testing.assert_close(first(batches[1]), second(batches[1]), rtol=0, atol=0)
    with pytest.raises(zoo.ZooError, match="with no source"):
        zoo.Adapter(model, own.source).load("state.pt")


@pytest.mark.parametrize("classes", [slice(4), slice(1)])
def test_auto_trains_on_a_folder_of_all_classes_or_of_one(own, accuracy, classes):
    names = sorted(path.name for path in own.fog.iterdir())[classes]
    for folder in (own.fog, own.more_fog):
        for name in names:
            shutil.copytree(folder / name, f"field/{name}", dirs_exist_ok=True)
    found = zoo.adapt(zoo.load(own.model), own.source, "field", method="auto", labels=False)
    assert "steps that bring the units back" in found.explanation
    zoo.save(found.model, "adapted.safetensors")
    assert accuracy("adapted.safetensors", "field") > 0.85
