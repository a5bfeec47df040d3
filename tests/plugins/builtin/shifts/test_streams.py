import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoo import Shift, ZooError
from zoo.data.splits import divide, draw
from zoo_builtin.shifts.appearance import Appearance
from zoo_builtin.shifts.corruptions.digital import Contrast
from zoo_builtin.shifts.dirichlet import Dirichlet
from zoo_builtin.shifts.domain import Domain
from zoo_builtin.shifts.gradual import Gradual
from zoo_builtin.shifts.iid import Iid
from zoo_builtin.shifts.leave_domain_out import LeaveDomainOut
from zoo_builtin.shifts.mixed import Mixed
from zoo_builtin.shifts.sequence import Sequence
from zoo_builtin.shifts.subset import Subset
from zoo_builtin.shifts.video import Video


class Inverse(Appearance):
    def alter(self, images, generator):
        return 1 - images


def pixels_of(split):
    return split._images.read(np.arange(len(split)))


def test_dirichlet_keeps_each_image_and_clumps_with_its_concentration(make_split):
    split, kinds = make_split({"class": np.arange(2000) % 10}), []
    for concentration in (0.01, 1, 1000):
        stream = draw(split, Dirichlet(concentration=concentration, runs=False), 0)
        assert sorted(stream._images.index) == list(range(2000))
        kinds.append(np.mean([len(set(w)) for w in stream.labels["class"].reshape(-1, 50)]))
    assert kinds[0] < 3 < kinds[1] < kinds[2]


def test_mixed_interleaves_its_shifts(make_split):
    stream = draw(make_split({"class": np.zeros(200, int)}), Mixed(shifts=(Iid(), Inverse())), 0)
    inverted = pixels_of(stream)[:, 0, 0, 0]
    assert inverted.sum() == 100 and inverted.diff().abs().sum() > 70


def test_gradual_rises_and_falls(make_split):
    pixels = np.zeros((9, 32, 32, 3), np.uint8)
    pixels[:, :16] = 255
    shift = Gradual(shifts=(Contrast(),), images="divided")
    spreads = pixels_of(draw(make_split({"class": [0] * 9}, pixels), shift, 0)).std((1, 2, 3))
    assert (spreads[:5].diff() < 0).all() and spreads.tolist() == spreads.flip(0).tolist()
    with pytest.raises(ZooError, match="severity"):
        Gradual(shifts=(Iid(),))


def test_passes_repeat_the_images_in_new_orders(make_split):
    shifts: tuple[Shift, ...] = (Iid(), Inverse())
    stream = draw(
        make_split({"class": [0] * 50}), Sequence(shifts=shifts, images="divided", passes=3), 0
    )
    passes = stream._images.index.reshape(3, 50)
    assert (np.sort(passes) == np.arange(50)).all() and set(passes[0, :25]) != set(passes[1, :25])


@given(st.integers(2, 4), st.integers(2, 5), st.integers(10, 30), st.integers(0, 9))
def test_a_left_out_domain_never_trains(make_split, domains, classes, each, seed):
    index = np.arange(domains * classes * each)
    split = make_split({"class": index % classes, "attribute": index // classes % domains})
    parts = divide(split._data, split._images.pixels, LeaveDomainOut(domain="1", seed=seed))
    assert all(1 not in part.labels["attribute"] for part in vars(parts).values())
    stream = draw(parts.test, Domain(), 0)
    assert set(stream.labels["attribute"]) == {1} and len(stream) == pytest.approx(
        0.8 * classes * each, abs=classes
    )


def test_video_holds_each_scene_with_shake_and_noise(make_split):
    pixels = np.full((6, 32, 32, 3), 64, np.uint8)
    pixels[:, 16, 16] = 255
    split = make_split({"class": np.arange(6) % 2}, pixels)
    stream = draw(split, Video(frames=20, scenes=4, jitter=0.07, noise=0.02), 0)
    scenes = stream.ids.reshape(4, 20)
    assert (scenes == scenes[:, :1]).all() and len(set(scenes[:, 0])) == 4
    frames = pixels_of(stream)
    rows, columns = np.divmod(frames[:, 0].flatten(1).argmax(1).numpy(), 32)
    assert set(rows) == set(columns) == {14, 15, 16, 17, 18}
    assert frames[..., :8].std().item() == pytest.approx(0.02, abs=0.002)


def test_subset_keeps_some_classes_or_a_few_images_in_their_order(make_split):
    split, rng = make_split({"class": np.arange(90) % 9}), np.random.default_rng(0)
    third = Subset(classes=0.33).apply(split, rng)
    assert len(third) == 30 and len(set(third.labels["class"])) == 3
    assert (np.diff(third.ids) > 0).all()
    assert list(Subset(images=7).apply(split, rng).ids) == list(split.ids[:7])
