import numpy as np
import pytest
import torch

from zoo.data import feed
from zoo.data.decode import decode
from zoo.data.images import Images, Pixels
from zoo_builtin.datasets.folder import Folder

FAKE = torch.device("meta")


@pytest.mark.parametrize("can_pin", [True, False])
@pytest.mark.parametrize("is_altered", [False, True])
def test_streamed_images_cross_as_pinned_bytes_and_nothing_waits(
    patterns, fake_device, monkeypatch, can_pin, is_altered
):
    data, pinned = decode(Folder(root=patterns, size=12), streamed=True), []

    def pin(tensor):
        pinned.append(tensor.dtype)
        if not can_pin:
            raise RuntimeError("out of memory")
        return tensor.clone()

    def stream(device):
        images = Images.plain(Pixels(data.pixels, device), np.arange(470)[::-1])
        return images.altered(lambda x, generator: 1 - x, 0) if is_altered else images

    monkeypatch.setattr(torch.Tensor, "pin_memory", pin)
    monkeypatch.setattr(feed, "_cannot_pin", set())
    images = stream(FAKE)
    with fake_device.counting() as traffic:
        batches = [images.read(positions) for positions in np.arange(470).reshape(10, -1)]
    assert not traffic.waits and torch.uint8 in pinned and set(pinned) <= {torch.uint8, torch.long}
    assert len(pinned) == (traffic.copies.total() if can_pin else 1)
    assert is_altered or traffic.copies.total() == len(batches)
    assert torch.cat(batches).cpu().equal(stream(torch.device("cpu")).read(np.arange(470)))
