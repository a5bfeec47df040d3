import sys
from threading import Event

import pytest
import torch

from zoo_builtin.kernels import backends
from zoo_builtin.kernels.bins import soft_counts
from zoo_semantic_shift.kernel.hebb import hebb_scan


def scan_and_count(backend=None, dtype=torch.float32):
    """Both operations' results, and the scan's gradients, on inputs that bfloat16 holds exactly."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(600, 6, generator=generator).bfloat16().to(dtype)
    matrices = (0.2 * torch.randn(8, 3, 6, generator=generator)).requires_grad_()
    y, weight, delta = hebb_scan(x[:5], *matrices, backend=backend)
    counts = soft_counts(x, -torch.ones(6), torch.ones(6), backend=backend)
    return y, weight, delta, counts, *torch.autograd.grad(y.square().sum(), matrices)


@pytest.fixture
def triton_is_fastest(monkeypatch):
    monkeypatch.setattr(backends, "fastest", lambda x: "triton")
    monkeypatch.setattr(backends, "_triton_failed", Event())


def break_kernel(monkeypatch, name, error):
    pytest.importorskip("triton")
    if torch.cuda.is_available():
        pytest.skip("these tensors need Triton's interpreter, which is off beside a GPU")

    def fail(*args, **kwargs):
        raise error

    monkeypatch.setattr(f"{name}.run", fail)


def assert_falls_back_with_one_line(capsys, cause):
    for _ in range(2):
        torch.testing.assert_close(scan_and_count(), scan_and_count("reference"), atol=2e-3, rtol=0)
    (line,) = capsys.readouterr().err.splitlines()
    assert "Triton cannot run" in line
    assert cause in line


@pytest.mark.parametrize(
    "kernel",
    [
        "zoo_semantic_shift.kernel.hebb_triton.forward_kernel",
        "zoo_semantic_shift.kernel.hebb_triton.backward_kernel",
        "zoo_builtin.kernels.bins_triton.count_kernel",
    ],
)
def test_a_triton_that_cannot_compile_falls_back(kernel, triton_is_fastest, monkeypatch, capsys):
    break_kernel(monkeypatch, kernel, RuntimeError("Failed to find C compiler.\nSet CC."))
    assert_falls_back_with_one_line(capsys, "Failed to find C compiler")


def test_a_triton_that_cannot_be_imported_falls_back(triton_is_fastest, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "triton", None)
    for name in ("zoo_semantic_shift.kernel.hebb_triton", "zoo_builtin.kernels.bins_triton"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    assert_falls_back_with_one_line(capsys, "ModuleNotFoundError")


def test_triton_asked_for_by_name_does_not_fall_back(triton_is_fastest, monkeypatch):
    break_kernel(
        monkeypatch,
        "zoo_semantic_shift.kernel.hebb_triton.forward_kernel",
        RuntimeError("no compiler"),
    )
    with pytest.raises(RuntimeError, match="no compiler"):
        scan_and_count("triton")


def test_a_full_gpu_is_not_blamed_on_triton(triton_is_fastest, monkeypatch):
    break_kernel(
        monkeypatch,
        "zoo_semantic_shift.kernel.hebb_triton.forward_kernel",
        torch.OutOfMemoryError(),
    )
    with pytest.raises(torch.OutOfMemoryError):
        scan_and_count()


@pytest.mark.parametrize("backend", ["reference", None])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast_changes_no_result(backend, dtype):
    with torch.autocast("cpu", torch.bfloat16):
        got = scan_and_count(backend, dtype)
    torch.testing.assert_close(got, scan_and_count(backend), atol=0, rtol=0)
