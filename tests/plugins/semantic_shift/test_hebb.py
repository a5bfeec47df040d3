import pytest
import torch

from zoo_semantic_shift.kernel.hebb import hebb_scan

SIZES = [(1, 1, 1), (1, 5, 3), (7, 33, 2), (13, 70, 37), (4, 257, 9)]


def problem(steps, inputs, outputs, *, resets=False, dtype=torch.float32, device="cpu"):
    generator = torch.Generator().manual_seed(steps + inputs)

    def random(*shape):
        return torch.randn(*shape, generator=generator).to(device, dtype)

    weight = random(outputs, inputs) / inputs**0.5  # Not of unit length, on purpose.
    tensors = [random(steps, inputs), weight, *(0.1 * random(outputs, inputs) for _ in range(7))]
    slots = torch.randint(-6, 3, (steps, outputs), generator=generator)
    return tensors, (slots, random(3, inputs)) if resets else None


def outputs_and_gradients(backend, tensors, resets):
    tensors = [tensor.clone().requires_grad_() for tensor in tensors]
    results = hebb_scan(*tensors, resets, backend=backend)
    generator = torch.Generator().manual_seed(0)
    incoming = [torch.randn(result.shape, generator=generator).to(result) for result in results]
    return [*results, *torch.autograd.grad(results, tensors, incoming)]


def assert_matches_reference(backend, size, resets, device):
    tensors, resets = problem(*size, resets=resets, device=device)
    exact = outputs_and_gradients("reference", [tensor.double() for tensor in tensors], resets)
    for got, wanted in zip(outputs_and_gradients(backend, tensors, resets), exact, strict=True):
        tolerance = 2e-5 * max(wanted.abs().max().item(), 1)
        torch.testing.assert_close(got.double(), wanted, rtol=0, atol=tolerance)


def test_reference_follows_equations_4_and_5():
    x, weight, delta = [[1.0, 2.0]], [[0.6, 0.8]], [[1.0, -1.0]]
    rule = [torch.full((1, 2), value) for value in (0.5, 1.0, 2.0, 3.0, 4.0, 0.25)]
    y, weight, delta = hebb_scan(*map(torch.tensor, (x, weight, delta)), *rule, backend="reference")
    # o = 2.2, so delta = 0.5 * (2.2 x + 2 x + 6.6 - 4 weight) + 0.25 delta.
    assert delta[0].tolist() == pytest.approx([4.45, 5.65])
    norm = (5.05**2 + 6.45**2) ** 0.5
    assert weight[0].tolist() == pytest.approx([5.05 / norm, 6.45 / norm])
    assert y.item() == pytest.approx((5.05 + 2 * 6.45) / norm)


@pytest.mark.parametrize("resets", [False, True])
@pytest.mark.parametrize("size", [*SIZES, (64, 512, 40)])
def test_numba_matches_the_reference(size, resets):
    assert_matches_reference("numba", size, resets, "cpu")


@pytest.mark.parametrize("resets", [False, True])
@pytest.mark.parametrize("size", SIZES)
def test_triton_matches_the_reference(size, resets, triton_device):
    assert_matches_reference("triton", size, resets, triton_device)


def test_triton_programs_may_take_several_rows(triton_device, monkeypatch):
    from zoo_semantic_shift.kernel import hebb_triton

    monkeypatch.setattr(hebb_triton, "SCRATCH_BYTES", 2 * 3 * 5 * 6 * 4)
    assert_matches_reference("triton", (5, 6, 7), True, triton_device)


@pytest.mark.parametrize("kernel", ["forward_kernel", "backward_kernel"])
def test_triton_compiles_for_sm_90(kernel, compile_for_sm_90):
    integers = dict.fromkeys(["steps", "outputs", "inputs"], "i32") | {"slots": "*i32"}
    assert ".target sm_90" in compile_for_sm_90(
        "zoo_semantic_shift.kernel.hebb_triton", kernel, integers, {"BLOCK": 512}
    )


def test_gradients_agree_with_finite_differences():
    tensors, resets = problem(4, 3, 2, resets=True, dtype=torch.float64)
    tensors = [tensor.requires_grad_() for tensor in tensors]
    assert torch.autograd.gradcheck(lambda *inputs: hebb_scan(*inputs, resets), tensors)


def test_a_sequence_may_be_cut_anywhere():
    (x, weight, delta, *rule), _ = problem(9, 12, 5)
    whole = hebb_scan(x, weight, delta, *rule)
    parts = []
    for piece in x.split([4, 0, 1, 4]):
        y, weight, delta = hebb_scan(piece, weight, delta, *rule)
        parts.append(y)
    torch.testing.assert_close((torch.cat(parts), weight, delta), whole)


def test_strided_inputs_work_and_stay_unchanged():
    tensors, _ = problem(6, 8, 4)
    strided = [tensor.T.contiguous().T for tensor in tensors]
    torch.testing.assert_close(hebb_scan(*strided), hebb_scan(*tensors, backend="reference"))
    torch.testing.assert_close(strided, problem(6, 8, 4)[0], rtol=0, atol=0)


def test_a_row_of_zeros_stays_finite():
    zeros = [torch.zeros(2, 3) for _ in range(8)]
    assert all(result.eq(0).all() for result in hebb_scan(torch.ones(4, 3), *zeros))


def test_what_a_kernel_would_read_out_of_bounds_is_refused():
    (x, *matrices), (slots, fresh) = problem(3, 4, 2, resets=True)
    with pytest.raises(ValueError, match="outputs, inputs"):
        hebb_scan(x[:, :3], *matrices)
    with pytest.raises(ValueError, match="one type"):
        hebb_scan(x.double(), *matrices)
    with pytest.raises(ValueError, match="slots"):
        hebb_scan(x, *matrices, (slots[:2], fresh))
    with pytest.raises(RuntimeError, match="past the last"):
        hebb_scan(x, *matrices, (torch.full_like(slots, 3), fresh))
