import pytest
import torch

from zoo_builtin.kernels.bins import soft_counts

SIZES = [(1, 1), (7, 3), (70, 33), (300, 5)]


def problem(rows, units, device="cpu"):
    """Activations that reach well beyond both ends of their ranges."""
    generator = torch.Generator().manual_seed(rows)
    x, low = (
        2 * torch.randn(rows, units, generator=generator),
        -torch.rand(units, generator=generator),
    )
    return x.to(device), low.to(device), (low + 2.5).to(device)


def assert_matches_reference(backend, size, tau, device):
    x, low, high = problem(*size, device)
    exact = soft_counts(x.double(), low, high, tau, backend="reference")
    got = soft_counts(x, low, high, tau, backend=backend)
    torch.testing.assert_close(got.double() / len(x), exact / len(x), atol=2e-5, rtol=0)


def test_eight_bins_span_the_range_with_one_beyond_each_end():
    x = torch.tensor([[-9.0], [1.0], [8.0], [15.0], [99.0]])
    counts = soft_counts(x, torch.zeros(1), torch.full((1,), 16.0), backend="reference")
    assert counts[0].tolist() == pytest.approx([1, 1, 0, 0, 0.5, 0.5, 0, 0, 1, 1], abs=0.005)


@pytest.mark.parametrize("tau", [0.01, 0.3])
@pytest.mark.parametrize("size", [*SIZES, (20_000, 64)])
def test_numba_matches_the_reference(size, tau):
    assert_matches_reference("numba", size, tau, "cpu")


@pytest.mark.parametrize("size", SIZES)
def test_triton_matches_the_reference(size, triton_device):
    assert_matches_reference("triton", size, 0.01, triton_device)


def test_triton_compiles_for_sm_90(compile_for_sm_90):
    types = {"inverse_tau": "fp32", "rows": "i32", "units": "i32"}
    ptx = compile_for_sm_90(
        "zoo_builtin.kernels.bins_triton", "count_kernel", types, {"ROWS": 8, "UNITS": 32}
    )
    assert ".target sm_90" in ptx


@pytest.mark.parametrize("backend", ["reference", "numba"])
def test_a_dead_unit_gives_no_nan(backend):
    counts = soft_counts(
        torch.tensor([[0.0], [5.0]]), torch.zeros(1), torch.zeros(1), backend=backend
    )
    assert counts[0].tolist() == pytest.approx([0.5, 0.5, *[0] * 7, 1], abs=1e-4)


def test_gradients_flow_when_they_are_wanted():
    x, low, high = problem(9, 2)
    soft_counts(x.requires_grad_(), low, high)[:, 4].sum().backward()
    assert x.grad.abs().sum() > 0
