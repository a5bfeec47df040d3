"""The detector of changed images, on drawn pictures whose classes differ in colour and grain."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.functional import avg_pool2d, interpolate, one_hot

from zoo import Labelled, Source
from zoo_builtin.datasets.glyphs import Glyphs
from zoo_builtin.monitors.drift_alarm import DriftAlarm
from zoo_builtin.shifts.video import Video
from zoo_builtin.stats import pixel_statistics as measuring
from zoo_builtin.stats.detector import Detector, calibrate_detector, judge_folder

CHANGES = {
    "darker": lambda x: x - 0.3,
    "lower in contrast": lambda x: 0.5 + 0.2 * (x - 0.5),
    "blurrier": lambda x: avg_pool2d(x, 5, 1, 2, count_include_pad=False),
    "noisier": lambda x: x + 0.15 * torch.randn_like(x),
}


class Pixels:
    """As much of a `Batch` as the detector reads. By default the model gives one answer to all."""

    def __init__(self, *parts, answers=None):
        self.images = torch.cat(parts)
        self.answers = torch.zeros(len(self), dtype=torch.long) if answers is None else answers

    @property
    def logits(self):
        return {"class": one_hot(self.answers)}

    def __len__(self):
        return len(self.images)

    def __getitem__(self, positions):
        return Pixels(self.images[positions], answers=self.answers[positions])

    def split(self, size):
        return (self[start : start + size] for start in range(0, len(self), size))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def pictures(labels):
    """Blotches of three sizes. Each class has its own tint, and its own strength of the finest."""
    traits = torch.randn(1000, 4, 1, 1, generator=torch.Generator().manual_seed(0))[labels]
    coarse, middle, fine = (
        interpolate(torch.randn(len(labels), 3, side, side), 24, mode="bilinear")
        * torch.empty(len(labels), 1, 1, 1).uniform_(0.7, 1.3)
        for side in (3, 8, 24)
    )
    detail = 0.12 * coarse + 0.08 * middle + 0.03 * (0.15 * traits[:, 3:]).exp() * fine
    tint = 0.04 * traits[:, :3] + 0.03 * torch.randn(len(labels), 3, 1, 1)
    return (0.5 + tint + detail).clamp(0, 1)


@cache
@torch.random.fork_rng()
def calibrated(classes, each):
    torch.manual_seed(1)
    labels = torch.randperm(classes * each) % classes
    source = Labelled(Pixels(pictures(labels)), {"class": labels})
    return calibrate_detector(Source(source, source))


@pytest.fixture(scope="module", params=[(2, 100), (10, 2), (1000, 2)], ids=str)
def case(request):
    """A calibration, and a function that draws clean images of its classes."""
    classes, each = request.param
    return calibrated(classes, each), lambda count: pictures(torch.randint(classes, (count,)))


@pytest.fixture(scope="module")
def ten():
    return calibrated(10, 30)


def clean(count):
    return pictures(torch.randint(10, (count,)))


def changed(word, images):
    return CHANGES[word](images).clamp(0, 1)


def filmed(images, frames):
    return Video().alter(images.repeat_interleave(frames, 0), torch.default_generator).clamp(0, 1)


def test_clean_streams_stay_silent_in_any_order_and_on_video(case):
    calibration, draw = case
    one_class_after_another = pictures(torch.arange(2).repeat_interleave(260))
    stream = Pixels(draw(300), one_class_after_another, filmed(draw(20), 10))
    seen = Detector(calibration).observe(stream)
    assert not seen.shifted.any() and not seen.segment.any()
    assert seen.new_scene[:300].mean() > 0.9 and 15 <= seen.new_scene[-200:].sum() <= 25


def test_it_dates_a_shift_a_second_one_and_the_return(case):
    calibration, draw = case
    stream = [draw(30), changed("noisier", draw(30)), changed("blurrier", draw(30)), draw(30)]
    pieces = list(Detector(calibration).observe(Pixels(*stream)).pieces())
    assert pieces == [(slice(n, n + 30), n, 0 < n < 90) for n in (0, 30, 60, 90)]


def test_a_tint_that_one_class_could_have_is_a_shift_if_the_answers_vary():
    calibration, labels = calibrated(1000, 2), torch.randint(1000, (300,))
    images = pictures(labels)
    images[50:250] += torch.tensor([0.06, 0, -0.06])[:, None, None]
    assert not Detector(calibration).observe(Pixels(images)).shifted.any()
    for size in (1, 300):
        detector = Detector(calibration)
        dates = {}
        for part in Pixels(images, answers=labels).split(size):
            for _, date, shifted in detector.observe(part).pieces():
                dates[date] = shifted
        assert list(dates.values()) == [False, True, False]
        assert list(dates) == pytest.approx([0, 50, 250], abs=8)
    assert judge_folder(calibration, Pixels(images, answers=labels)[50:250]).changes == ["redder"]


def test_classes_in_any_order_stay_silent_with_a_model_that_is_half_right():
    labels = torch.cat([torch.randint(1000, (300,)), torch.arange(10).repeat_interleave(50)])
    answers = labels.where(torch.rand(800) < 0.5, torch.randint(1000, (800,)))
    seen = Detector(calibrated(1000, 2)).observe(Pixels(pictures(labels), answers=answers))
    assert not seen.shifted.any()


def test_one_odd_class_among_hundreds_is_no_shift():
    labels, blue = torch.randperm(1000) % 500, torch.tensor([-0.3, 0, 0.3])[:, None, None]
    images = pictures(labels) + blue * (labels < 2)[:, None, None, None]
    source = Labelled(Pixels(images.clamp(0, 1)), {"class": labels})
    stream = Pixels((pictures(torch.randint(2, (100,))) + blue).clamp(0, 1))
    assert not Detector(calibrate_detector(Source(source, source))).observe(stream).shifted.any()
    assert Detector(calibrated(1000, 2)).observe(stream).shifted.all()


def test_the_part_is_small_whatever_the_source(case, ten):
    shapes = [{name: tensor.shape for name, tensor in part.items()} for part in (case[0], ten)]
    assert shapes[0] == shapes[1] and sum(tensor.nbytes for tensor in ten.values()) < 100_000


@pytest.mark.parametrize("word", CHANGES)
def test_a_change_is_named_by_the_stream_and_the_folder_alike(ten, word):
    detector, images = Detector(ten), Pixels(changed(word, clean(40)))
    detector.observe(images[:10])
    assert detector.shifted and detector.drift > 0.2
    detector.observe(images[10:])
    verdict = judge_folder(ten, images)
    assert verdict.shifted and verdict.p_value < 1e-6
    assert detector.changes[0] == verdict.changes[0] == word


def test_shifts_mixed_image_by_image_are_one_segment(case):
    calibration, draw = case
    mixed = torch.cat([changed(word, draw(50)) for word in CHANGES])[torch.randperm(200)]
    seen = Detector(calibration).observe(Pixels(mixed))
    assert seen.shifted[30:].all() and len(set(seen.segment[30:])) == 1


def test_a_few_noisy_scenes_and_black_frames_are_a_shift(ten):
    for frames in (changed("noisier", filmed(clean(4), 10)), torch.zeros(5, 3, 24, 24)):
        assert Detector(ten).observe(Pixels(frames)).shifted.all()
        assert judge_folder(ten, Pixels(frames)).shifted


def test_distinct_glyphs_are_new_scenes_and_their_frames_are_not():
    glyphs = Glyphs(per_pair=10).load()
    drawn = torch.randperm(600)  # The first ten characters.
    small = [glyphs.read(int(place)).convert("RGB").resize((16, 16)) for place in drawn]
    images = torch.tensor(np.stack(small)).movedim(3, 1) / 255
    labels = torch.tensor(glyphs.labels["class"])[drawn]
    source = Labelled(Pixels(images[:300]), {"class": labels[:300]})
    calibration = calibrate_detector(Source(source, source))
    for stills in (images[300:], images[300:][labels[300:].argsort()]):
        assert Detector(calibration).observe(Pixels(stills)).new_scene.mean() > 0.97
    seen = Detector(calibration).observe(Pixels(filmed(images[300:340], 10)))
    assert seen.new_scene.sum() < 50 and not seen.shifted.any()


def test_a_folders_frames_count_once_in_any_order(ten):
    verdict = judge_folder(ten, Pixels(filmed(clean(6), 30)[torch.randperm(180)]))
    assert not verdict.shifted and verdict.changes == [] and len(verdict.scenes) == 6


def test_neither_the_batches_nor_a_restart_change_what_it_finds(ten):
    stream = Pixels(clean(20), changed("darker", filmed(clean(20), 2)), clean(20))
    whole, detector = Detector(ten), Detector(ten)
    new_scenes = []
    for part in [*stream[:40].split(1), *stream[40:].split(7)]:
        state, detector = detector.state_dict(), Detector(ten)
        detector.load_state_dict(state)
        new_scenes += detector.observe(part).new_scene.tolist()
        if detector.images == 54:
            assert (detector.shifted, detector.since) == (True, 20) and "darker" in detector.changes
    assert whole.observe(stream).new_scene.tolist() == new_scenes
    assert (whole.since, whole.shifted) == (detector.since, detector.shifted) == (60, False)


def test_the_alarm_goes_on_from_a_state_of_format_2(ten):
    stored = torch.load(Path(__file__).parents[2] / "stored/states-2/auto.pt")["watch"]["alarm"]
    alarm = DriftAlarm().begin(None, ten)
    alarm.load_state_dict(stored | {"is_shifted": True, "since": 5})
    assert (alarm.report().level, alarm.since) == ("low", 5)
    alarm.observe(Pixels(clean(12)), {})
    assert (alarm.report().level, alarm.since) == ("none", stored["images"])


def test_two_readers_of_a_batch_measure_it_once(ten, monkeypatch):
    calls, measure, batch = [], measuring._measure, Pixels(clean(8))
    monkeypatch.setattr(measuring, "_measure", lambda x: calls.append(len(x)) or measure(x))
    for _ in range(2):
        Detector(ten).observe(batch)
    assert calls == [8]


@pytest.mark.parametrize("shape", [(1, 1), (8, 8), (17, 45), (224, 224)])
def test_any_size_of_image_has_finite_statistics(shape):
    images = torch.stack([torch.rand(3, *shape), torch.zeros(3, *shape)])
    kept, found = images.clone(), measuring.pixel_statistics(images)
    assert found.shape == (2, measuring.COLUMNS) and np.isfinite(found).all()
    assert torch.equal(images, kept)


def test_a_source_of_one_image_calibrates_and_raises_no_alarm():
    assert not Detector(calibrated(1, 1)).observe(Pixels(pictures([0] * 50))).shifted.any()
