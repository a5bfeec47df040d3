import numpy as np
import pytest
import torch

from zoo import ZooError
from zoo.core import registry
from zoo.data.splits import draw
from zoo_builtin.shifts.class_shift import ClassShift
from zoo_builtin.shifts.compose import Compose
from zoo_builtin.shifts.corruptions.base import Corruption
from zoo_builtin.shifts.corruptions.blur import _scatter
from zoo_builtin.shifts.corruptions.digital import Contrast
from zoo_builtin.shifts.corruptions.noise import GaussianNoise, ImpulseNoise, ShotNoise
from zoo_builtin.shifts.corruptions.weather import Brightness, Fog
from zoo_builtin.shifts.filters import plasma
from zoo_builtin.shifts.iid import Iid
from zoo_builtin.shifts.sequence import Sequence

SHIFTS = [entry.load() for entry in registry.entries() if entry.kind == "shift"]
CORRUPTIONS = [kind for kind in SHIFTS if issubclass(kind, Corruption)]


def scenes(count, side):
    return plasma(torch.Generator().manual_seed(0), 3 * count, side, 1.15).view(
        count, 3, side, side
    )


@pytest.fixture(scope="module")
def split(make_split):
    pixels = (255 * scenes(300, 16)).byte().permute(0, 2, 3, 1).contiguous().numpy()
    return make_split({"class": np.arange(300) % 6}, pixels)


def read(split):
    return split._images.read(np.arange(len(split)))


def test_there_are_fifteen():
    assert len(CORRUPTIONS) == 15


@pytest.mark.parametrize("side", [8, 33, 64, 130])
@pytest.mark.parametrize("kind", CORRUPTIONS)
def test_every_severity_is_seeded_and_leaves_its_input(kind, side):
    images, state = scenes(2, side), torch.get_rng_state()
    for severity in range(1, 6):
        first, again = (
            kind(severity=severity).alter(images, torch.Generator().manual_seed(1))
            for _ in range(2)
        )
        assert first.shape == images.shape
        assert torch.equal(first, again)  # NaN would be unequal.
    assert not torch.equal(first, images)
    assert torch.equal(images, scenes(2, side))
    assert torch.equal(state, torch.get_rng_state())


# The elastic transform trades a global distortion for a local one as severity rises.
@pytest.mark.parametrize("kind", [k for k in CORRUPTIONS if k.__name__ != "ElasticTransform"])
def test_the_highest_severity_does_more_than_the_lowest(kind):
    images = scenes(8, 64)
    mild, harsh = (
        (
            kind(severity=s).alter(images, torch.Generator().manual_seed(0)).clamp(0, 1) - images
        ).std()
        for s in (1, 5)
    )
    assert harsh > mild


def test_noise_has_the_published_strength():
    grey, generator = torch.full((4, 3, 224, 224), 0.5), torch.Generator().manual_seed(0)
    assert GaussianNoise(severity=2).alter(grey, generator).std() == pytest.approx(0.12, rel=0.01)
    assert ShotNoise(severity=1).alter(grey, generator).var() == pytest.approx(0.5 / 60, rel=0.02)
    specks = ImpulseNoise(severity=5).alter(grey, generator)
    assert [(specks == v).float().mean() for v in (0, 1)] == pytest.approx([0.135] * 2, rel=0.02)


def test_glass_scatter_equals_the_pixel_by_pixel_loop():
    side, reach = 20, 2
    moves = torch.randint(
        -reach, reach, (2, 1, side, side), generator=torch.Generator().manual_seed(3)
    )
    places = np.arange(side * side).reshape(side, side)
    for row in range(side - reach, reach, -1):
        for column in range(side - reach, reach, -1):
            down, right = moves[:, 0, row, column].tolist()
            places[row, column] = places[row + down, column + right]
    assert _scatter(1, side, reach, torch.Generator().manual_seed(3))[0].tolist() == list(
        places.flat
    )


def test_a_severity_and_its_parameters_exclude_each_other():
    with pytest.raises(ZooError, match="not both"):
        Fog(severity=2, strength=1)


def test_a_stream_is_the_same_however_it_is_cut(split, monkeypatch):
    whole = read(draw(split, GaussianNoise(), 0))
    assert 0 <= whole.min() < whole.max() <= 1
    monkeypatch.setattr("zoo.data.images.KEPT_BYTES", 0)
    stream = draw(split, GaussianNoise(), 0)
    for positions in (np.arange(250, 270), np.array([299, 3]), np.array([256])):
        assert torch.equal(stream._images.read(positions), whole[positions])
    assert not torch.equal(read(draw(split, GaussianNoise(), 1)), whole)


@pytest.mark.parametrize("batch_size", [1, 50])
def test_a_shuffled_pass_over_a_large_stream_alters_each_image_about_once(
    make_split, monkeypatch, batch_size
):
    split, altered = make_split({"class": np.zeros(5000, int)}), []

    def noise(images, generator):
        altered.append(len(images))
        return torch.rand(images.shape, generator=generator)

    whole = read(split.alter(noise, np.random.default_rng(0)))
    altered.clear()
    monkeypatch.setattr("zoo.data.images.KEPT_BYTES", 2000)  # Three of the twenty chunks.
    monkeypatch.setattr("zoo.data.altered_chunks.DISK_RESERVE_BYTES", 0)
    stream = split.alter(noise, np.random.default_rng(0))
    for positions in np.random.default_rng(1).permutation(5000)[:1000].reshape(-1, batch_size):
        assert torch.equal(stream._images.read(positions), whole[positions])
    assert sum(altered) <= (5000 if batch_size > 1 else 6000)


@pytest.mark.parametrize("step", [1, -1])
def test_a_corruption_composes_with_an_ordering(split, step):
    stream = draw(split, Compose(shifts=(ClassShift(tasks=6), Contrast())[::step]), 0)
    assert np.count_nonzero(np.diff(stream.labels["class"])) == 5
    expected = Contrast().alter(read(split)[stream._images.index], torch.Generator())
    torch.testing.assert_close(read(stream), expected, rtol=0, atol=0.51 / 255)


@pytest.mark.parametrize(("images", "each"), [("all", 300), ("divided", 100)])
def test_corruptions_follow_one_another(split, images, each):
    stream = draw(split, Sequence(shifts=(Contrast(), Iid(), Brightness()), images=images), 0)
    assert (len(stream), len(set(stream._images.index))) == (3 * each, 300)
    flat, clean, bright = read(split)[stream._images.index].split(each)
    expected = [Contrast().alter(flat, None), clean, Brightness().alter(bright, None)]
    torch.testing.assert_close(read(stream), torch.cat(expected), rtol=0, atol=0.51 / 255)
