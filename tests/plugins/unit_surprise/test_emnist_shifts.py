from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from zoo import ZooError
from zoo.data.splits import divide, draw
from zoo_builtin.shifts.compose import Compose
from zoo_builtin.shifts.corruptions.noise import ImpulseNoise, ShotNoise
from zoo_builtin.shifts.corruptions.weather import Fog
from zoo_builtin.shifts.published import Published
from zoo_unit_surprise.shifts.background import Background
from zoo_unit_surprise.shifts.marks import DottedLine, GaussianBlur, Inverse, Stripe, Zigzag
from zoo_unit_surprise.shifts.new_classes import NewClasses
from zoo_unit_surprise.shifts.unseen_classes import UnseenClasses

TEXTURES = [Background(texture=name) for name in ("crystals", "grass", "sky", "bricks", "oranges")]


def parts_of(make_split, classes, holdout, **tags):
    split = make_split({"class": classes})
    return divide(replace(split._data, tags=tags), split._images.pixels, holdout)


def alter(shift, images):
    return shift.alter(images, torch.Generator().manual_seed(0))


def test_validation_is_the_last_sixth_of_each_classs_training_images(make_split):
    part = np.array(["train"] * 24 + ["test"] * 4)
    parts = parts_of(make_split, np.arange(28) % 2, Published(), part=part)
    assert list(parts.validation._images.index) == [20, 21, 22, 23]
    assert list(parts.test._images.index) == [24, 25, 26, 27]


@given(st.lists(st.integers(8, 30), min_size=3, max_size=9), st.integers(1, 2), st.integers(0, 99))
def test_unseen_classes_come_only_through_new_classes(make_split, sizes, seen, seed):
    classes = np.arange(len(sizes)).repeat(sizes)
    parts = parts_of(make_split, classes, UnseenClasses(seen=seen, seed=seed))
    used = []
    for part in (parts.train, parts.validation, parts.test):
        new = draw(part, NewClasses(), seed)
        assert set(part.labels["class"]) == set(range(seen))
        assert set(new.labels["class"]) == set(range(seen, len(sizes)))
        used += [*part._images.index, *new._images.index]
    assert sorted(used) == list(range(len(classes)))


@pytest.mark.parametrize("step", [1, -1])
def test_new_classes_compose_with_an_alteration(make_split, step):
    test = parts_of(make_split, np.arange(60) % 5, UnseenClasses(seen=2)).test
    stream = draw(test, Compose(shifts=(NewClasses(classes=(2, 4)), Inverse())[::step]))
    assert set(stream.labels["class"]) == {2, 4}
    assert stream._images.read(np.arange(len(stream))).eq(1).all()


def test_a_class_that_is_not_held_out_is_refused_with_the_choices(make_split):
    test = parts_of(make_split, np.arange(60) % 5, UnseenClasses(seen=2)).test
    with pytest.raises(ZooError, match=r"Class 1 is not held out\. Choose from: 2, 3, 4"):
        draw(test, NewClasses(classes=(1, 2)))


@pytest.mark.parametrize("shift", [*TEXTURES, DottedLine(), Zigzag()])
def test_random_marks_are_seeded_and_differ_between_images(shift):
    blank = torch.zeros(4, 3, 28, 28)
    marked = alter(shift, blank)
    assert torch.equal(marked, alter(shift, blank)) and not torch.equal(marked[0], marked[1])
    assert marked.min() >= 0 and 0.1 < marked.max() <= 1 and blank.eq(0).all()


def test_a_background_is_the_distance_to_the_binarised_character():
    Image.new("RGB", (5, 40), (51, 102, 255)).save("picture.png")
    images = torch.tensor([0.4, 0.6]).view(2, 1, 1, 1).expand(2, 3, 8, 8)
    corner = alter(Background(image=Path("picture.png")), images)[:, :, 7, 7]
    torch.testing.assert_close(corner, torch.tensor([[0.2, 0.4, 1.0], [0.8, 0.6, 0.0]]))
    with pytest.raises(ZooError, match="Cannot read the picture"):
        Background(image=Path("nowhere.png"))


def test_stripe_inverts_the_outer_quarters():
    assert (
        alter(Stripe(), torch.zeros(1, 3, 28, 28))[0, 0, 0].tolist() == [1] * 7 + [0] * 14 + [1] * 7
    )


def test_the_blur_runs_along_one_axis():
    dot = torch.zeros(1, 3, 28, 28)
    dot[..., 14, 14] = 1
    column = alter(GaussianBlur(), dot)[0, 0, :, 14]
    assert column.sum() == pytest.approx(1)
    assert (column * (torch.arange(28) - 14) ** 2).sum() == pytest.approx(9, abs=0.05)


@pytest.mark.parametrize("kind", [Fog, ImpulseNoise, ShotNoise])
def test_without_a_severity_grey_stays_grey(kind):
    changed = alter(kind(severity=None), torch.full((90, 3, 28, 28), 0.5))
    assert torch.equal(changed[:, 0], changed[:, 2]) and not torch.equal(changed[0], changed[89])
