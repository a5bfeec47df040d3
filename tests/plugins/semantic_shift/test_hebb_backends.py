import sys

import pytest
import torch

from zoo_semantic_shift.kernel.hebb import hebb_scan

MODULE = "zoo_semantic_shift.kernel.hebb_triton"


def scan(backend=None, dtype=torch.float32):
    """The scan's results and gradients, on inputs that bfloat16 holds exactly."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(5, 6, generator=generator).bfloat16().to(dtype)
    matrices = (0.2 * torch.randn(8, 3, 6, generator=generator)).requires_grad_()
    y, weight, delta = hebb_scan(x, *matrices, backend=backend)
    return y, weight, delta, *torch.autograd.grad(y.square().sum(), matrices)


@pytest.mark.parametrize("kernel", ["forward_kernel", "backward_kernel"])
def test_a_triton_that_cannot_compile_falls_back(kernel, break_kernel, assert_falls_back):
    break_kernel(f"{MODULE}.{kernel}", RuntimeError("Failed to find C compiler.\nSet CC."))
    assert_falls_back(scan, "Failed to find C compiler")


def test_a_triton_that_cannot_be_imported_falls_back(
    triton_is_fastest, monkeypatch, assert_falls_back
):
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.delitem(sys.modules, MODULE, raising=False)
    assert_falls_back(scan, "ModuleNotFoundError")


def test_triton_asked_for_by_name_does_not_fall_back(break_kernel):
    break_kernel(f"{MODULE}.forward_kernel", RuntimeError("no compiler"))
    with pytest.raises(RuntimeError, match="no compiler"):
        scan("triton")


def test_a_full_gpu_is_not_blamed_on_triton(break_kernel):
    break_kernel(f"{MODULE}.forward_kernel", torch.OutOfMemoryError())
    with pytest.raises(torch.OutOfMemoryError):
        scan()


@pytest.mark.parametrize("backend", ["reference", None])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast_changes_no_result(backend, dtype):
    with torch.autocast("cpu", torch.bfloat16):
        got = scan(backend, dtype)
    torch.testing.assert_close(got, scan(backend), atol=0, rtol=0)
