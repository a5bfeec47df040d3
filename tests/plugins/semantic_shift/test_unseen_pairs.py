import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoo import ZooError
from zoo_builtin.datasets.pair_folders import PairFolders
from zoo_builtin.shifts.seen_pairs import SeenPairs
from zoo_semantic_shift.shifts.unseen_pairs import UnseenPairs

seeds = st.integers(0, 2**32)


def check_unseen(divide, data, seed):
    train, validation, test = divide(UnseenPairs(), data, seed)
    assert not (train & test or train & validation or validation & test)
    assert {noun for noun, _ in train} == set(data.labels["class"])
    assert {attribute for _, attribute in train} == set(data.labels["attribute"])
    assert min((validation + test).values()) >= 5


@given(seeds, seeds)
def test_unseen_pairs_are_new_but_their_labels_are_not(long_tailed, divide, data_seed, seed):
    check_unseen(divide, long_tailed(data_seed), seed)


def test_both_hold_on_the_products(divide, shared_data):
    data = PairFolders(root=shared_data / "products.zip").load()
    assert (len(data), *map(len, data.classes.values())) == (11662, 58, 28)
    check_unseen(divide, data, 0)
    train, _, test = divide(SeenPairs(), data, 0)
    assert set(test) <= set(train)


@given(seeds)
def test_the_seed_alone_decides(long_tailed, divide, data_seed):
    data = long_tailed(data_seed)
    assert divide(UnseenPairs(), data, 1) == divide(UnseenPairs(), data, 1)


@pytest.mark.parametrize(
    ("noun", "attribute", "cause"),
    [
        ([0, 1, 2] * 9, [0, 1, 2] * 9, "Too few pairs"),
        ([0, 0, 1, 1] * 4, [0, 1, 0, 1] * 4, "have 5 images"),
    ],
)
def test_an_impossible_division_is_an_error(make_split, noun, attribute, cause):
    data = make_split({"class": noun, "attribute": attribute})._data
    with pytest.raises(ZooError, match=cause):
        UnseenPairs().divide(data, np.random.default_rng(0))
