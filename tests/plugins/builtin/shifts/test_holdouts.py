import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoo import ZooError
from zoo_builtin.shifts.seen_pairs import SeenPairs

seeds = st.integers(0, 2**32)


@given(seeds, seeds)
def test_seen_pairs_all_occur_in_training(long_tailed, divide, data_seed, seed):
    data = long_tailed(data_seed)
    train, validation, test = divide(SeenPairs(), data, seed)
    assert set(validation + test) <= set(train)
    assert test.total() < 0.2 * len(data) + 1


@given(seeds)
def test_the_seed_alone_decides(long_tailed, divide, data_seed):
    data = long_tailed(data_seed)
    assert divide(SeenPairs(), data, 1) == divide(SeenPairs(), data, 1)


def test_pairs_of_one_image_cannot_be_divided(make_split):
    data = make_split({"class": [0, 0, 1, 1], "attribute": [0, 1, 0, 1]})._data
    with pytest.raises(ZooError, match="one of each pair"):
        SeenPairs().divide(data, np.random.default_rng(0))
