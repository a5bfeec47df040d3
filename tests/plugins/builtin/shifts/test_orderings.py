import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoo.data.splits import draw
from zoo_builtin.shifts.class_shift import ClassShift
from zoo_builtin.shifts.iid import Iid

pairs = st.lists(st.tuples(st.integers(0, 11), st.integers(0, 5)), min_size=1, max_size=300)
seeds, tasks, occurrences = st.integers(0, 2**32), st.integers(1, 14), st.integers(1, 25)


def columns(pairs):
    noun, attribute = np.array(pairs).T
    return {"class": noun, "attribute": attribute}


@given(pairs, tasks, occurrences, seeds)
def test_each_image_comes_once_in_contiguous_blocks(make_split, pairs, k, n, seed):
    split, shift = make_split(columns(pairs)), ClassShift(tasks=k, occurrences=n)
    order = shift.apply(split, np.random.default_rng(seed))._images.index
    assert sorted(order) == list(range(len(pairs)))
    blocks = shift.blocks(split.labels, np.random.default_rng(seed))[order]
    assert (np.diff(blocks) >= 0).all()
    assert len(set(blocks)) <= k * n


@given(pairs, tasks, occurrences, seeds)
def test_each_class_is_in_one_task(tasks_of, pairs, k, n, seed):
    labels = columns(pairs)
    blocks = ClassShift(tasks=k, occurrences=n).blocks(labels, np.random.default_rng(seed))
    for task in tasks_of(labels["class"], blocks):
        assert len(task) <= np.ceil(len(set(labels["class"])) / k)
        assert len(set(blocks[np.isin(labels["class"], list(task))])) <= n


@given(tasks, st.integers(1, 4), seeds)
def test_classes_are_divided_equally_and_fill_every_block(tasks_of, k, n, seed):
    classes = np.arange(17).repeat(9)
    blocks = ClassShift(tasks=k, occurrences=n).blocks(
        {"class": classes}, np.random.default_rng(seed)
    )
    sizes = [len(task) for task in tasks_of(classes, blocks)]
    assert (len(sizes), len(set(blocks))) == (k, k * n)
    assert max(sizes) - min(sizes) <= 1


@given(pairs, tasks, occurrences, seeds)
def test_a_class_spreads_evenly_over_its_blocks(pairs, k, n, seed):
    labels = columns(pairs)
    blocks = ClassShift(tasks=k, occurrences=n).blocks(labels, np.random.default_rng(seed))
    for label in set(labels["class"]):
        _, counts = np.unique(blocks[labels["class"] == label], return_counts=True)
        assert len(counts) == min(n, counts.sum())
        assert counts.max() - counts.min() <= 1


def test_small_classes_miss_blocks_at_random():
    labels = {"class": np.arange(200)}
    blocks = ClassShift(tasks=1, occurrences=5).blocks(labels, np.random.default_rng(0))
    assert np.bincount(blocks, minlength=5).min() > 20


def test_a_tasks_blocks_are_shuffled_among_the_others(make_split):
    split = make_split({"class": np.arange(4).repeat(20)})
    classes = draw(split, ClassShift(tasks=4, occurrences=10), 0).labels["class"]
    assert 15 < np.count_nonzero(np.diff(classes)) <= 39


@pytest.mark.parametrize("shift", [Iid(), ClassShift(tasks=2)])
def test_the_seed_alone_decides_the_order(make_split, shift):
    split = make_split({"class": np.arange(60) % 4, "attribute": np.arange(60) % 3})
    first, again, other = (draw(split, shift, seed)._images.index.tolist() for seed in (0, 0, 1))
    assert first == again != other
    assert sorted(first) == list(range(60))
