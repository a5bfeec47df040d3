"""Whether bfloat16 and torch.compile pay on this machine, for ResNet-18 in batches of 64.

python benchmarks/options.py [DEVICE] [SIZE]
"""

import sys
import time

import torch
from torch.utils.benchmark import Timer

from zoo import Model, Training
from zoo.core.device import describe, find_device, keep_freed_memory, move_to
from zoo.models.fast_layers import use_fast_layers
from zoo_builtin.backbones.resnet18 import ResNet18


def main(device=None, size=64):
    keep_freed_memory()
    device, size = find_device(device), int(size)
    print(describe(device))
    images = torch.rand(64, 3, size, size, device=device)
    labels = {"class": torch.arange(64, device=device) % 2}
    for precision, compiled in (("float32", False), ("bfloat16", False), ("auto", True)):
        backbone = ResNet18(pretrained=False, precision=precision)
        model = use_fast_layers(move_to(Model(backbone, size, {"class": "ab"}), device))
        loss = torch.compile(Training().loss) if compiled else Training().loss

        def step(loss=loss, model=model):
            loss(model, images, labels).backward()

        began = time.perf_counter()
        step()
        first = time.perf_counter() - began
        timer = Timer("step()", globals={"step": step}, num_threads=torch.get_num_threads())
        usual = 1e3 * timer.blocked_autorange(min_run_time=3).median
        title = f"{precision}, compiled" if compiled else precision
        print(f"{title}: {usual:.0f} ms a step; the first took {first:.0f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
