import numpy as np
import pytest
import torch

from zoo import Model
from zoo.data.activations import Activations
from zoo.data.batches import labelled
from zoo_builtin.backbones.cnn5_bn import Cnn5Bn


@pytest.fixture(scope="session")
def split(make_split):
    rng = np.random.default_rng(0)
    labels = {"class": np.arange(40) % 5, "attribute": np.arange(40) % 3}
    return make_split(labels, rng.integers(0, 256, (40, 16, 16, 3), dtype=np.uint8))


@pytest.fixture
def model(split):
    torch.manual_seed(0)
    return Model(Cnn5Bn(), 16, split.classes).eval().requires_grad_(False)


@pytest.fixture
def seen_by(split):
    """The labelled images, with a model as their source."""
    return lambda model: labelled(split, Activations(model))


@pytest.fixture
def stream(seen_by):
    """A method's class logits for the images, met in batches that end at `cuts`."""

    def stream(method, model, cuts=(16, 32, 39), order=slice(None), calibration=None):
        batch, started = seen_by(model).batch[order], method.begin(model, calibration)
        spans = zip((0, *cuts), (*cuts, len(batch)), strict=True)
        return torch.cat([started.predict(batch[start:stop])["class"] for start, stop in spans])

    return stream
