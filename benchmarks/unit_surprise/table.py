"""One seed of the surprise paper's Table 1, against a plain loop with the same stopping rule.

python benchmarks/unit_surprise/table.py EMNIST_ROOT [OUT]

The plain loop runs the whole network at each step of each fit, and fits each layer anew for
FlexTune. Both sides get the same source model and histograms, draw the same images, score the
same clean ones after each fit, and take the shifts in turns.
"""

import sys
import tempfile
import time
from collections import defaultdict
from copy import deepcopy
from itertools import groupby
from math import inf
from pathlib import Path
from statistics import mean

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from zoo.bench import planner
from zoo.bench.recipe.bundled import locate
from zoo.bench.recipe.load import load
from zoo.bench.runner.cell import Episode, _calibrations, run_cell
from zoo.bench.runner.run import Run
from zoo.bench.store import RunFolder
from zoo.core.device import describe, find_device, keep_freed_memory
from zoo.models.fast_layers import use_plain_layers
from zoo.models.training.models import Models
from zoo_builtin.kernels.bins import soft_counts
from zoo_builtin.methods.few_shot.base import FewShot
from zoo_builtin.nn.units import units_of, watching
from zoo_builtin.stats.histograms import surprise
from zoo_unit_surprise.methods.parents import parent_surprise

RULE = FewShot


def tensors(split, most=None):
    positions = np.arange(len(split))[:most]
    images = split._images.read(positions)
    return images, torch.as_tensor(split.labels["class"][positions], device=images.device)


@torch.no_grad()
def accuracy(model, images, labels):
    winners = torch.cat([model(chunk)["class"].argmax(1) for chunk in images.split(256)])
    return (winners == labels).float().mean().item()


def run_epochs(trained, step):
    lowest, stale = inf, 0
    for _ in range(RULE.epochs):
        before = [parameter.detach().clone() for parameter in trained]
        loss = step().item()
        stale = 0 if loss < lowest - RULE.tolerance else stale + 1
        if loss < lowest:
            best, lowest = before, loss
        if stale == RULE.patience:
            break
    if loss != lowest:
        for parameter, kept in zip(trained, best, strict=True):
            parameter.data.copy_(kept)


def finetune(source, layer, images, labels):
    model = deepcopy(source)
    trained = list((model if layer == "sgd" else model.layers[layer]).requires_grad_().parameters())
    optimizer = torch.optim.SGD(trained, 0.01 if layer == "sgd" else 0.1, momentum=0.9)

    def step():
        loss = cross_entropy(model(images)["class"], labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss

    run_epochs(trained, step)
    return model


def rule(source, stored, images, labels):
    model = deepcopy(source).requires_grad_()
    units, scores = units_of(model), {}
    momentum = {parameter: torch.zeros_like(parameter) for parameter in model.parameters()}

    def see(name, output):
        low, high, expected = (stored[f"{kind}/{name}"] for kind in ("low", "high", "source"))
        counts = soft_counts(units[name].samples(output), low, high, backend="reference")
        scores[name] = surprise(expected, counts / counts.sum(1, True), "kl", decimal=True)

    def step():
        with watching(units, see, activated=False):
            loss = cross_entropy(model(images)["class"], labels)
        model.zero_grad()
        loss.backward()
        for name, layer in units.items():
            gate = (scores[name] > 0.01) & (parent_surprise(layer, scores) < 0.01)
            for parameter in layer.parameters():
                momentum[parameter][gate] = (0.9 * momentum[parameter] + parameter.grad)[gate]
                parameter.data[gate] -= 0.1 * momentum[parameter][gate]
        return loss

    run_epochs(list(model.parameters()), step)
    return model


def plain_column(source, stored, episode):
    """Each method's accuracy on one shift."""
    support, stream, clean = map(tensors, (episode.support(5), episode.stream, episode.source))
    validation = tensors(episode.validation, RULE.validation_images)
    fitted = {layer: finetune(source, layer, *support) for layer in (*source.layers, "sgd")}
    candidates = [finetune(source, layer, *support) for layer in source.layers]
    fitted["flextune"] = max(candidates, key=lambda model: accuracy(model, *validation))
    fitted["surprise"] = rule(source, stored, *support)
    for model in fitted.values():
        accuracy(model, *clean)
    return {name: accuracy(model, *stream) for name, model in ({"static": source} | fitted).items()}


def main(root, out):
    keep_freed_memory()
    plan = planner.plan(load(locate("emnist_surprise_cpu"), [f"data.root={root}", "seeds=[0]"]))
    run, folder = Run(plan, find_device()), RunFolder(Path(out))
    print(describe(run.device))
    parts, last = next(iter(run.parts.values())), plan.cells[-1]
    models = Models(run.data, parts, run.device)
    source = use_plain_layers(deepcopy(models.get(last.model).model))
    stored = _calibrations(models, last.model).of(last.method.component)
    seconds, scores = defaultdict(float), defaultdict(list)
    with folder.claimed():
        run.begin(folder)
        for shift, group in groupby(plan.cells, lambda cell: cell.shift):
            cells = list(group)
            began, episode = time.perf_counter(), Episode(parts, cells[0])
            for cell in cells:
                result, arrays = run_cell(cell, episode, models)
                folder.save(cell.key, result, arrays)
                scores["zoo", cell.method.label].append(result.accuracy["class"])
            between, episode = time.perf_counter(), Episode(parts, cells[0])
            for name, score in plain_column(source, stored, episode).items():
                scores["plain", name].append(score)
            ours, plain = between - began, time.perf_counter() - between
            seconds["zoo"] += ours
            seconds["plain"] += plain
            print(f"{shift.label}: plain {plain:.0f} s, zoo {ours:.0f} s", flush=True)
    for name in (method.label for method in plan.recipe.methods):
        print(
            f"{name}: plain {mean(scores['plain', name]):.1%}, zoo {mean(scores['zoo', name]):.1%}"
        )
    plain, ours = seconds["plain"], seconds["zoo"]
    print(f"Whole table: plain {plain:.0f} s, zoo {ours:.0f} s, {plain / ours:.2f}x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else scratch)
