"""The `Adapter` in a service: its status, its alarm, threads, and the kinds of input."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import numpy as np
import pytest
import torch
from PIL import Image

import zoo
from zoo_builtin.methods.auto.learner import Learner


def shuffled(folder):
    """The images, and each one's class."""
    paths = np.random.default_rng(0).permutation(sorted(folder.rglob("*.png")))
    return [Image.open(path).convert("RGB") for path in paths], [p.parent.name for p in paths]


@pytest.fixture
def adapter(own):
    return lambda **options: zoo.Adapter(zoo.load(own.model), own.source, **options)


def test_it_notices_a_shift_and_the_return(own, adapter):
    clean, fog, seen = shuffled(own.clean)[0], shuffled(own.fog)[0], []
    watched = adapter(on_change=seen.append)
    assert watched.status() == zoo.Status(shifted=False, drift=0)
    watched(clean)
    calm = watched.status()
    assert (calm.images, calm.shifted, calm.since, calm.action) == (80, False, None, "nothing")
    assert calm.low <= calm.accuracy <= calm.high and calm.accuracy > 0.8 and calm.unfamiliar < 0.2
    assert not seen
    for image in fog[:20]:
        watched(image)
    now = watched.status()
    assert now.shifted and 78 <= now.since <= 84 and "lower in contrast" in now.changes
    assert now.accuracy is None and "correcting" in now.action
    watched(fog[20:])
    assert watched.status().accuracy > 0.7
    watched(clean[:30])
    assert not watched.status().shifted and 158 <= watched.status().since <= 164
    flips = [one.shifted for one in seen]
    assert any(flips) and not flips[-1]


def test_video_and_ordered_classes_raise_no_alarm_but_black_frames_do(own, adapter):
    (images, names), rng, seen = shuffled(own.clean), np.random.default_rng(0), []
    watched = adapter(method="static", on_change=seen.append)
    watched([images[place] for place in np.argsort(names)])
    for image in images[:25]:
        frames = np.asarray(image) + rng.normal(0, 3, (20, 32, 32, 3))
        watched(frames.clip(0, 255).astype(np.uint8))
    assert not seen
    watched(torch.zeros(20, 3, 16, 16))
    assert seen[0].shifted and "darker" in seen[0].changes and seen[0].action == "nothing"


def test_it_shows_unfamiliar_images(noise, adapter):
    watched = adapter(method="static")
    watched(sorted(noise.iterdir()))
    assert watched.status(estimate=False).unfamiliar is None
    assert watched.status().unfamiliar > 0.5 and watched.status().unfamiliar_images


def test_without_a_reference_it_does_not_claim_that_nothing_shifted(own):
    (model := zoo.load(own.model)).reference = None
    watched = zoo.Adapter(model)
    watched(shuffled(own.fog)[0])
    now = watched.status()
    assert now.shifted is None and now.unfamiliar is None and now.accuracy is not None


def test_a_state_holds_the_alarm(own, adapter):
    first, second, fog = adapter(), adapter(), shuffled(own.fog)[0]
    first(fog[:4])
    first.save("state.pt")
    second.load("state.pt")
    for one in (first, second):
        one(fog[4:20])
    assert first.status() == second.status() and second.status().shifted
    first.reset()
    assert first.status() == adapter().status()


def test_threads_may_share_one(own, adapter):
    (images, names), shared = shuffled(own.fog), adapter()
    classes = np.array(zoo.load(own.model).classes["class"])

    def classify(image):
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
            shared.status()
            return shared(image)["class"].argmax().item()

    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(classify, images))
    assert shared.status().images == 80 and (classes[answers] == names).mean() > 0.8


def test_in_the_background_no_call_waits_for_a_refit(own, adapter, monkeypatch):
    (images, names), watched = shuffled(own.fog), adapter(background=True)
    classes, step = np.array(zoo.load(own.model).classes["class"]), Learner.step
    may_go_on, has_ended = Event(), Event()

    def held_back(*arguments, **options):
        assert may_go_on.wait(60)
        step(*arguments, **options)
        has_ended.set()

    monkeypatch.setattr(Learner, "step", held_back)
    before = watched(images)["class"].argmax(1)
    assert not has_ended.is_set()
    may_go_on.set()
    watched._background.submit(int).result()
    after = watched(images)["class"].argmax(1)
    assert (classes[before] == names).mean() < 0.6 < 0.9 < (classes[after] == names).mean()


def test_every_kind_of_image_gives_one_answer_and_is_left_alone(own):
    watched, path = zoo.Adapter(zoo.load(own.model), method="static"), next(own.flat_fog.iterdir())
    array = np.array(Image.open(path))
    expected, kept = watched([Image.open(path)])["class"], array.copy()
    channels_first = torch.from_numpy(array).permute(2, 0, 1)
    for one in (Image.open(path), path, str(path), array, array / 255, channels_first):
        torch.testing.assert_close(watched(one)["class"], expected)
        torch.testing.assert_close(watched((one, one))["class"], expected.repeat(2, 1))
    torch.testing.assert_close(watched(array[None])["class"], expected)
    assert np.array_equal(array, kept) and watched(array[..., 0])["class"].shape == (1, 4)
    ready = torch.rand(3, 16, 16)
    torch.testing.assert_close(watched([ready]), watched(ready[None]))


def test_what_is_no_image_is_refused_and_not_counted(own):
    watched = zoo.Adapter(zoo.load(own.model), method="static")
    Path("notes.png").write_text("text")
    for message, mistake in {
        "missing.png cannot be read": "missing.png",
        "notes.png cannot be read": ["notes.png"],
        "not a bytes": b"\x89PNG",
        "not a NoneType": [None],
        "is empty": [],
        "not as int64": np.zeros((8, 8, 3), np.int64),
        r"\(height, width, 3\)": np.zeros((8, 8, 7), np.uint8),
        r"in \[0, 1\]": np.full((8, 8, 3), np.nan),
    }.items():
        with pytest.raises(zoo.ZooError, match=message):
            watched(mistake)
    assert watched.status().images == 0
