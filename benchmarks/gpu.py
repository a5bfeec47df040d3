"""Everything that needs a GPU: its tests, the kernels, and speed and accuracy beside the peer.

python benchmarks/gpu.py IMAGENET_DIR TEST_TIME_ADAPTATION

IMAGENET_DIR has `train/<wnid>/` and `test/<wnid>/`. The second folder is a checkout of
mariodoebler/test-time-adaptation. Run it in an environment with '.[dev]'. `--help` lists the sizes.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from copy import deepcopy
from itertools import cycle, islice
from pathlib import Path
from unittest.mock import patch

import torch
import typer
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import PILToTensor

import parity
import zoo
from peers import Plain, benchmark_method
from zoo.core.device import describe, find_device, seeded
from zoo.core.graphs.passes import PATIENCE
from zoo.data.images import to_float
from zoo.engine.norms import choose_statistics
from zoo.engine.preparation import frozen_copy
from zoo.engine.session import Session
from zoo.field.stream.watch import batch_of
from zoo_builtin.nn.losses import entropy

ROOT = Path(__file__).parents[1]
MODELS = "timm/resnet50.a1_in1k,google/vit-base-patch16-224"
METHODS = ("static", "tent", "eata", "roid")
CHECKS = (
    "-m pytest -m gpu",
    "-m pytest tests/plugins/builtin/kernels tests/plugins/semantic_shift/test_hebb*.py",
    "benchmarks/semantic_shift/hebb.py",
    "benchmarks/unit_surprise/surprise.py cuda",
    "benchmarks/options.py cuda 224",
)
RECIPE = """
data: {{use: folder, root: images, size: {size}}}
holdout: published
backbone: {{use: trained, file: model.safetensors}}
train: {{epochs: 0}}
shifts: [iid]
methods: [{methods}]
batch_size: {batch}
"""


class Clock:
    """Times a step on batches that are already on the device."""

    def __init__(self, batches, warm_up, steps):
        self.batches, self.warm_up, self.steps = batches, warm_up, steps

    def rate(self, step, prepare=lambda pixels: pixels):
        """Images a second, after the warm-up."""
        batches = cycle([prepare(pixels) for pixels in self.batches])
        for count in (self.warm_up, self.steps):
            began = self._now()
            for batch in islice(batches, count):
                step(batch)
        return self.steps * len(self.batches[0]) / (self._now() - began)

    def _now(self):
        if self.batches[0].is_cuda:
            torch.cuda.synchronize()
        return time.perf_counter()


def zoo_rate(clock, name, frozen, source, *, graphs):
    method, model = parity.RIVALS[name][0], frozen.model

    def step(pixels):
        session.predict(batch_of(pixels, frozen))
        frozen.forget()  # Else `static` would look its answers up.

    with patch.dict(os.environ, ZOO_GRAPHS=str(int(graphs))), seeded(0, model.device):
        known = zoo.Source(zoo.Labelled(parity.Given(source), {}), None)
        session = Session(method, model, method.calibrate(deepcopy(model), known), zoo.Target())
        return clock.rate(step)


def peer_rate(clock, name, model, source, checkout, *, mixed):
    """It gets float images in its own layout, so its loader costs it nothing."""
    plain, batch = Plain(model, torch.contiguous_format), len(clock.batches[0])
    method = benchmark_method(
        *(checkout, *parity.RIVALS[name][1:], plain, len(model.classes["class"])),
        lr=parity.IMAGENET_SETTINGS["lr"],
        batch_size=batch,
        source=[(part,) for part in source.split(batch)],
        size=model.size,
    )
    method.d_margin = 0.05  # EATA's on ImageNet.
    if mixed:
        method.mixed_precision, method.scaler = True, torch.amp.GradScaler(model.device.type)
    return clock.rate(torch.no_grad()(method), lambda pixels: to_float(pixels).contiguous())


def bare_rate(clock, name, model):
    """The method's passes alone, in bfloat16 and one graph. ROID's second has half the batch."""
    plain = Plain(model, torch.channels_last).requires_grad_(False)
    images = to_float(clock.batches[0])
    views = [images, images[: max(len(images) // 2, 2)]][: 2 if name == "roid" else 1]
    if name != "static":
        choose_statistics(plain, "batch")
        trained = [parameter.requires_grad_() for parameter in zoo.affines(plain)]
        steps = torch.optim.SGD(trained, 2.5e-4, 0.9, foreach=True)

    def step():
        with torch.autocast(model.device.type, torch.bfloat16, cache_enabled=False):
            logits = [plain(view) for view in views]
        if name != "static":
            steps.zero_grad()
            sum(entropy(scores.float()).mean() for scores in logits).backward()
            steps.step()

    if not images.is_cuda:
        return clock.rate(lambda _: step())
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    with torch.cuda.graph(graph, stream=side):
        step()
    return clock.rate(lambda _: graph.replay())


def write_jpegs(folder, pixels, labels, names, count):
    """As ImageNet-C stores them. Past the last image they repeat."""
    images = zip(pixels.cpu().numpy(), labels.tolist(), strict=True)
    for place, (image, label) in enumerate(islice(cycle(images), count)):
        (folder / names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / names[label] / f"{place}.jpg", quality=85)


def decoding_rate(folder, batch):
    """Of torch's own loader, on every core."""
    images = ImageFolder(folder, PILToTensor())
    loader = DataLoader(images, batch, shuffle=True, num_workers=len(os.sched_getaffinity(0)))
    began = time.perf_counter()
    return sum(len(pixels) for pixels, _ in loader) / (time.perf_counter() - began)


def file_rates(folder, model, batch, files, device):
    """Of whole cells of `zoo run`, with their start and their captures."""
    zoo.save(model, folder / "model.safetensors")
    methods = "static, " + ", ".join(f"{{use: {m}, lr: 2.5e-4}}" for m in METHODS[1:])
    (folder / "files.yaml").write_text(RECIPE.format(size=model.size, methods=methods, batch=batch))
    with (
        tempfile.TemporaryDirectory() as scratch,
        patch.dict(os.environ, ZOO_CACHE=f"{scratch}/cache"),
        patch("zoo.data.decode.MOST_FILES", 0),  # However few they are, they stream.
    ):
        table = zoo.run(folder / "files.yaml", out=f"{scratch}/run", device=str(device))
    return files / table.groupby("method")["seconds"].mean()


def table(title, columns, rows):
    print(f"\n{title}\n\n| Model | Method | {' | '.join(columns)} |")
    print("|---|---|" + "--:|" * len(columns))
    for name, method, *numbers in rows:
        cells = (f"{number:,.0f}" if number >= 100 else f"{number:.2f}" for number in numbers)
        print(f"| {name} | {method} | {' | '.join(cells)} |", flush=True)


def main(
    imagenet: Path,
    checkout: Path,
    models: str = MODELS,
    size: int = 224,
    batch: int = 64,
    images: int = 2048,
    source_images: int = 2000,
    warm_up: int = PATIENCE + 16,
    steps: int = 200,
    files: int = 100_000,
    accuracy_images: int = 50_000,
    products: Path | None = None,
    checks: bool = True,
    device: str = "cuda",
):
    """Each part runs to its end, whatever the checks find. --products adds the sweep on a CPU."""
    target = find_device(device)
    print(f"{describe(target)}; {len(os.sched_getaffinity(0))} cores; torch {torch.__version__}")
    run = [f"{shlex.quote(sys.executable)} {check}" for check in CHECKS if checks]
    failed = [command for command in run if subprocess.call(command, shell=True, cwd=ROOT)]
    torch.jit.script = lambda function: function  # New versions of torch have none.
    torch.backends.cudnn.benchmark = True  # The peer's default. zoo's own steps turn it off.

    clean, labels = parity.photos(imagenet / "test", images, size)
    noisy = torch.cat(parity.corrupted(clean, ["gaussian_noise"], 3))
    clean, noisy = (x.permute(0, 2, 3, 1).contiguous().to(target) for x in (clean, noisy))
    clock = Clock([part for part in noisy.split(batch) if len(part) == batch], warm_up, steps)
    source, own = to_float(clean[:source_images]), {}

    def step_rows():
        for name in models.split(","):
            frozen = frozen_copy(zoo.load(name, size=size), device)
            for method in METHODS:
                ours, plain = (
                    zoo_rate(clock, method, frozen, source, graphs=g) for g in (True, False)
                )
                peer, mixed = (
                    peer_rate(clock, method, frozen.model, source, checkout, mixed=mixed)
                    for mixed in (False, True)
                )
                bare, own[name, method] = bare_rate(clock, method, frozen.model), ours
                ratios = (ours / peer, ours / mixed, ours / bare)
                yield name, method, ours, plain, peer, mixed, bare, *ratios

    table(
        "Images a second, on the device. The targets: 3 times the peer, and 0.8 of the bare loop.",
        ["zoo", "No graphs", "Peer", "Peer, mixed", "Bare", "/ peer", "/ mixed", "/ bare"],
        step_rows(),
    )

    def file_rows(folder):
        names = sorted(path.name for path in (imagenet / "test").iterdir() if path.is_dir())
        for part, count in (("train", len(clean)), ("val", batch)):  # Only speed is read here.
            write_jpegs(folder / "images" / part, clean, labels, names, count)
        write_jpegs(folder / "images/test", noisy, labels, names, files)
        decoding = decoding_rate(folder / "images/test", batch)
        for name in models.split(","):
            rates = file_rates(folder, zoo.load(name, size=size), batch, files, target)
            for method in METHODS:
                alone = decoding, own[name, method]
                yield name, method, rates[method], *alone, rates[method] / min(alone)

    with tempfile.TemporaryDirectory() as scratch:
        table(
            "Images a second, from JPEG files. The target: 0.8 of the slower part.",
            ["zoo run", "Decoding alone", "Steps alone", "/ the slower"],
            list(file_rows(Path(scratch))),
        )

    print("\nAccuracy. The target: within 0.5 points.\n")
    sizes = {"images": accuracy_images, "source_images": source_images, "size": size}
    parity.accuracy(imagenet, checkout, models, **sizes, device=device)
    if products:
        print("\nThe sweep on a CPU. The target: 2 times the peer.\n", flush=True)
        sweep = [sys.executable, ROOT / "benchmarks/sweep.py", products, checkout]
        subprocess.run(sweep, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, check=True)
    if failed:
        sys.exit("These failed:\n" + "\n".join(failed))


if __name__ == "__main__":
    typer.run(main)
