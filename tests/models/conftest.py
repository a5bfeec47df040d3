from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def photos():
    """Writes smooth pictures of several shapes, whose colour tells their class."""

    def write(folder="photos", **counts):
        rng = np.random.default_rng(0)
        for channel, (name, count) in enumerate((counts or {"cat": 2, "dog": 2}).items()):
            Path(folder, name).mkdir(parents=True)
            for number in range(count):
                pixels = rng.integers(0, 160, (6, 6, 3), np.uint8)
                pixels[..., channel] += 90
                shape = [(75, 50), (41, 66)][number % 2]
                Image.fromarray(pixels).resize(shape).save(Path(folder, name, f"{number}.png"))
        return Path(folder)

    return write
