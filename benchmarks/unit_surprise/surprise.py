"""Soft binning and a step of `surprise`, each against plain torch, on cnn5 and 185 images.

python benchmarks/unit_surprise/surprise.py [DEVICE]
"""

import statistics
import sys
import time
from copy import deepcopy

import torch

from zoo import Model
from zoo.core.device import describe, find_device, keep_freed_memory
from zoo_builtin.backbones.cnn5 import Cnn5
from zoo_builtin.kernels.bins import soft_counts
from zoo_builtin.methods.few_shot.base import loss_of
from zoo_builtin.nn.units import units_of
from zoo_builtin.stats.histograms import Histograms
from zoo_unit_surprise.methods.surprise import Surprise


def milliseconds(*works, rounds=9):
    """The median time of each, taken in turns."""
    times = [[] for _ in works]
    for _ in range(rounds + 1):
        for work, taken in zip(works, times, strict=True):
            began = time.perf_counter()
            work()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            taken.append(1e3 * (time.perf_counter() - began))
    return [statistics.median(taken[1:]) for taken in times]


def main():
    keep_freed_memory()
    device = find_device(sys.argv[1] if len(sys.argv) > 1 else None)
    print(describe(device))
    x = torch.randn(185 * 14 * 14, 64, device=device)
    low, high = x.aminmax(dim=0)
    plain, fused = milliseconds(
        lambda: soft_counts(x, low, high, backend="reference"), lambda: soft_counts(x, low, high)
    )
    print(f"binning conv1: plain {plain:.0f} ms, fused {fused:.1f} ms, {plain / fused:.1f}x")

    model = Model(Cnn5(), 28, {"class": [str(k) for k in range(47)]}).eval()
    model.to(device, memory_format=torch.channels_last)
    images = torch.rand(185, 3, 28, 28, device=device)
    labels = {"class": torch.arange(185, device=device) % 37}
    stored = Histograms.of(model, units_of(model), lambda: [images], activated=False).stored()
    trained = deepcopy(model)
    optimizer = torch.optim.SGD(trained.parameters(), 1e-6, momentum=0.9)

    def sgd():
        optimizer.zero_grad()
        loss_of(trained(images / 4), labels).backward()
        optimizer.step()

    usual, worst = (
        Surprise(lr=1e-6, **o).begin(model, stored) for o in ({}, {"alpha": -1, "beta": 99})
    )
    plain, *ruled = milliseconds(
        sgd, lambda: usual.step(images / 4, labels), lambda: worst.step(images / 4, labels)
    )
    print(f"SGD step: {plain:.0f} ms")
    for title, taken in zip(("first layer open", "every gate open"), ruled, strict=True):
        print(f"surprise step, {title}: {taken:.0f} ms, {taken / plain:.2f}x")


if __name__ == "__main__":
    main()
