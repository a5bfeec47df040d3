import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoo import ZooError
from zoo.data.splits import draw
from zoo_semantic_shift.shifts.class_attribute_shift import ClassAttributeShift

pairs = st.lists(st.tuples(st.integers(0, 11), st.integers(0, 5)), min_size=1, max_size=300)
seeds, tasks, occurrences = st.integers(0, 2**32), st.integers(1, 14), st.integers(1, 25)


def columns(pairs):
    return dict(zip(("class", "attribute"), np.array(pairs).T, strict=True))


@given(pairs, tasks, occurrences, seeds)
def test_a_pair_lies_in_one_block_and_pairs_spread_out(pairs, k, n, seed):
    labels = columns(pairs)
    blocks = ClassAttributeShift(tasks=k, occurrences=n).blocks(labels, np.random.default_rng(seed))
    assert len(set(zip(pairs, blocks, strict=True))) == len(set(pairs))
    for label in set(labels["class"]):
        own = labels["class"] == label
        assert len(set(blocks[own])) == min(n, len(set(labels["attribute"][own])))


def test_class_attribute_shift_needs_attributes(make_split):
    with pytest.raises(ZooError, match="no attribute"):
        draw(make_split({"class": [0, 1]}), ClassAttributeShift())


@given(pairs, tasks, occurrences, seeds)
def test_each_image_comes_once_in_contiguous_blocks_of_one_task(
    tasks_of, make_split, pairs, k, n, seed
):
    split, shift = make_split(columns(pairs)), ClassAttributeShift(tasks=k, occurrences=n)
    order = shift.apply(split, np.random.default_rng(seed)).ids
    blocks, classes = shift.blocks(split.labels, np.random.default_rng(seed)), split.labels["class"]
    assert sorted(order) == list(range(len(pairs)))
    assert (np.diff(blocks[order]) >= 0).all() and len(set(blocks)) <= k * n
    for task in tasks_of(classes, blocks):
        assert len(task) <= np.ceil(len(set(classes)) / k)
        assert len(set(blocks[np.isin(classes, list(task))])) <= n


def test_the_seed_alone_decides_the_order(make_split):
    split = make_split({"class": np.arange(60) % 4, "attribute": np.arange(60) % 3})
    first, again, other = (
        draw(split, ClassAttributeShift(tasks=2), s).ids.tolist() for s in (0, 0, 1)
    )
    assert first == again != other
