"""What the fast layers gain: one thread's CPU time for a ResNet-18 and a batch of 64, in turns.

python benchmarks/layers.py [SIZE]
"""

import statistics
import sys
import time
from copy import deepcopy
from functools import partial

import torch

from zoo import Model, affines
from zoo.core.device import keep_freed_memory, move_to
from zoo.models.fast_layers import use_fast_layers
from zoo_builtin.backbones.resnet18 import ResNet18

ROUNDS = 5


def seconds(work):
    began = time.process_time()
    work()
    return time.process_time() - began


def step(model, images):
    loss = model(images)["class"].logsumexp(1).mean()
    if loss.requires_grad:
        loss.backward()


def main(size=64):
    keep_freed_memory()
    torch.set_num_threads(1)
    size = int(size)
    plain = move_to(Model(ResNet18(pretrained=False), size, {"class": "ab"}), torch.device("cpu"))
    models, images = (plain, use_fast_layers(deepcopy(plain))), torch.rand(64, 3, size, size)
    for title, trained in (
        ("forward", lambda model: []),
        ("forward and backward to the normalisations", affines),
        ("forward and backward to all weights", Model.parameters),
    ):
        for model in models:
            for parameter in trained(model.requires_grad_(False)):
                parameter.requires_grad_()
        rounds = [[seconds(partial(step, m, images)) for m in models] for _ in range(ROUNDS + 1)]
        slow, fast = (1e3 * statistics.median(times) for times in zip(*rounds[1:], strict=True))
        print(f"{title}: torch {slow:.0f} ms, fast {fast:.0f} ms, {1 - fast / slow:.0%} less")


if __name__ == "__main__":
    main(*sys.argv[1:])
