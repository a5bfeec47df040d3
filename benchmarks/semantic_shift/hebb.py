"""The fused Hebbian scan against the eager loop: 64 steps of 512 -> 1024.

python benchmarks/semantic_shift/hebb.py [DEVICE]
"""

import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch

from zoo.core.device import describe, find_device
from zoo_semantic_shift.kernel.hebb import hebb_scan


def problem(device, steps=64, inputs=512, outputs=1024):
    torch.manual_seed(0)
    weight = torch.nn.functional.normalize(torch.randn(outputs, inputs))
    rule = [0.05 * torch.randn(outputs, inputs) for _ in range(7)]
    return [t.to(device).requires_grad_() for t in (torch.rand(steps, inputs), weight, *rule)]


def forward(tensors, backend):
    with torch.no_grad():
        hebb_scan(*tensors, backend=backend)


def both(tensors, backend):
    torch.autograd.grad(hebb_scan(*tensors, backend=backend)[0].square().sum(), tensors)


def seconds(work, tensors, backend, repeats):
    times = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        work(tensors, backend)
        if tensors[0].is_cuda:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:])


def extra_megabytes(device, backend):
    """The peak of a forward and backward pass over what was held before. Linux or CUDA."""
    both(problem(device, 2, 8, 2), backend)
    tensors = problem(device)
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        both(tensors, backend)
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    before = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    both(tensors, backend)
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before) / 1e6


def main():
    device = find_device(sys.argv[1] if len(sys.argv) > 1 else None)
    if len(sys.argv) > 2:
        print(f"{extra_megabytes(device, None if sys.argv[2] == 'fused' else 'reference'):.0f}")
        return
    print(describe(device))
    tensors = problem(device)
    both(problem(device, 2, 8, 2), None)  # Compile, so that the processes below do not.
    for name in ("eager", "fused"):
        command = [sys.executable, __file__, str(device), name]
        print(f"{name}: {subprocess.check_output(command, text=True).strip()} MB more memory")
    for title, work in (("forward", forward), ("forward and backward", both)):
        # In turns, so that both meet the same noise from the rest of the machine.
        rounds = [
            (seconds(work, tensors, "reference", 2), seconds(work, tensors, None, 15))
            for _ in range(7)
        ]
        eager, fused = map(statistics.median, zip(*rounds, strict=True))
        ratios = [slow / fast for slow, fast in rounds]
        print(
            f"{title}: eager {eager * 1e3:.0f} ms, fused {fused * 1e3:.1f} ms, "
            f"{eager / fused:.1f}x (rounds: {min(ratios):.1f} to {max(ratios):.1f})"
        )


if __name__ == "__main__":
    main()
