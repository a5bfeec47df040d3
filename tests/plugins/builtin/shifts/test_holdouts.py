from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoo import ZooError
from zoo_builtin.datasets.pair_folders import PairFolders
from zoo_builtin.shifts.seen_pairs import SeenPairs
from zoo_semantic_shift.shifts.unseen_pairs import UnseenPairs

seeds = st.integers(0, 2**32)


@st.composite
def labels(draw):
    """Long-tailed pairs, with gaps."""
    rng = np.random.default_rng(draw(seeds))
    shape = draw(st.integers(4, 12)), draw(st.integers(4, 8))
    sizes = rng.geometric(0.1, shape) * (rng.random(shape) < 0.8)
    noun, attribute = np.indices(shape).reshape(2, -1).repeat(sizes.ravel(), 1)
    return {"class": noun, "attribute": attribute}


def divide(holdout, data, seed):
    """Each part's pairs, after the checks that hold for any holdout."""
    partition = holdout.divide(data, np.random.default_rng(seed))
    parts = partition.train, partition.validation, partition.test
    assert sorted(np.concatenate(parts)) == list(range(len(data)))
    assert len(partition.test) >= 0.2 * len(data) - 1e-9
    assert len(partition.validation) >= 0.1 * (len(data) - len(partition.test)) - 1e-9
    columns = data.labels["class"], data.labels["attribute"]
    return [Counter(zip(*(column[part] for column in columns), strict=True)) for part in parts]


def check_unseen(data, seed):
    train, validation, test = divide(UnseenPairs(), data, seed)
    assert not (train & test or train & validation or validation & test)
    assert {noun for noun, _ in train} == set(data.labels["class"])
    assert {attribute for _, attribute in train} == set(data.labels["attribute"])
    assert min((validation + test).values()) >= 5


@given(labels(), seeds)
def test_seen_pairs_all_occur_in_training(make_split, labels, seed):
    data = make_split(labels)._data
    train, validation, test = divide(SeenPairs(), data, seed)
    assert set(validation + test) <= set(train)
    assert test.total() < 0.2 * len(data) + 1


@given(labels(), seeds)
def test_unseen_pairs_are_new_but_their_labels_are_not(make_split, labels, seed):
    check_unseen(make_split(labels)._data, seed)


def test_both_hold_on_the_products(shared_data):
    data = PairFolders(root=shared_data / "products.zip").load()
    assert (len(data), *map(len, data.classes.values())) == (11662, 58, 28)
    check_unseen(data, 0)
    train, _, test = divide(SeenPairs(), data, 0)
    assert set(test) <= set(train)


@pytest.mark.parametrize("holdout", [SeenPairs(), UnseenPairs()])
@given(labels=labels())
def test_the_seed_alone_decides(make_split, holdout, labels):
    data = make_split(labels)._data
    assert divide(holdout, data, 1) == divide(holdout, data, 1)


@pytest.mark.parametrize(
    ("holdout", "noun", "attribute", "cause"),
    [
        (UnseenPairs(), [0, 1, 2] * 9, [0, 1, 2] * 9, "Too few pairs"),
        (UnseenPairs(), [0, 0, 1, 1] * 4, [0, 1, 0, 1] * 4, "have 5 images"),
        (SeenPairs(), [0, 0, 1, 1], [0, 1, 0, 1], "one of each pair"),
    ],
)
def test_an_impossible_division_is_an_error(make_split, holdout, noun, attribute, cause):
    data = make_split({"class": noun, "attribute": attribute})._data
    with pytest.raises(ZooError, match=cause):
        holdout.divide(data, np.random.default_rng(0))
