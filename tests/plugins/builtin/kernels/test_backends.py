import sys

import pytest
import torch

from zoo_builtin.kernels.bins import soft_counts

MODULE = "zoo_builtin.kernels.bins_triton"


def count(backend=None, dtype=torch.float32):
    """Soft counts, on inputs that bfloat16 holds exactly."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(600, 6, generator=generator).bfloat16().to(dtype)
    return soft_counts(x, -torch.ones(6), torch.ones(6), backend=backend)


def test_a_triton_that_cannot_compile_falls_back(break_kernel, assert_falls_back):
    break_kernel(f"{MODULE}.count_kernel", RuntimeError("Failed to find C compiler.\nSet CC."))
    assert_falls_back(count, "Failed to find C compiler")


def test_a_triton_that_cannot_be_imported_falls_back(
    triton_is_fastest, monkeypatch, assert_falls_back
):
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.delitem(sys.modules, MODULE, raising=False)
    assert_falls_back(count, "ModuleNotFoundError")


def test_triton_asked_for_by_name_does_not_fall_back(break_kernel):
    break_kernel(f"{MODULE}.count_kernel", RuntimeError("no compiler"))
    with pytest.raises(RuntimeError, match="no compiler"):
        count("triton")


def test_a_full_gpu_is_not_blamed_on_triton(break_kernel):
    break_kernel(f"{MODULE}.count_kernel", torch.OutOfMemoryError())
    with pytest.raises(torch.OutOfMemoryError):
        count()


@pytest.mark.parametrize("backend", ["reference", None])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast_changes_no_result(backend, dtype):
    with torch.autocast("cpu", torch.bfloat16):
        got = count(backend, dtype)
    torch.testing.assert_close(got, count(backend), atol=0, rtol=0)
