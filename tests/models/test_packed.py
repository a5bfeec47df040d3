import pytest
import torch
from torch import nn

from zoo.models.fast_layers.packed import with_packed_weights

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 3, "padding": 1, "bias": False},
        {"kernel_size": (1, 3), "stride": 2, "dilation": 2},
        {"kernel_size": 1},
    ],
)
@torch.no_grad()
def test_a_twin_answers_as_torch_does_at_any_size_and_layout(options):
    plain = nn.Conv2d(32, 8, **options)
    twin = with_packed_weights(plain)
    for count, side in ((2, 7), (1, 5), (33, 12)):
        maps = torch.randn(count, side, side, 32).permute(0, 3, 1, 2)
        for x in (maps, maps.contiguous()):
            torch.testing.assert_close(twin(x), plain(x), check_stride=count > 1)
    assert twin._packed is not None and twin.weight is plain.weight and type(plain) is nn.Conv2d


def test_gradients_pass_through_a_twin():
    plain, x = nn.Conv2d(32, 8, 3), torch.randn(2, 5, 5, 32).permute(0, 3, 1, 2).requires_grad_()
    found = (torch.autograd.grad(own(x).sum(), x) for own in (with_packed_weights(plain), plain))
    torch.testing.assert_close(*found)
