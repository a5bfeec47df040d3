"""zoo's methods beside other people's code, on the same images and with the same random draws.

The folders of code are checkouts of mariodoebler/test-time-adaptation, DequanWang/tent,
mr-eggplant/EATA, mr-eggplant/SAR and DPCore's repository. `--help` lists the comparisons.
"""

import sys
from copy import deepcopy
from importlib import import_module
from math import log
from pathlib import Path
from unittest.mock import patch

import numpy as np
import timm
import torch
import typer
from torchvision import datasets, transforms

import zoo
from peers import Plain, benchmark_method, products
from zoo.core.device import find_device, seeded
from zoo.engine.preparation import frozen_copy, parse_component
from zoo.engine.session import Session
from zoo_builtin.methods.normalisation.bn import Bn
from zoo_builtin.methods.online.cmf import Cmf
from zoo_builtin.methods.online.dpcore import Dpcore
from zoo_builtin.methods.online.eata import Eata
from zoo_builtin.methods.online.roid import Roid
from zoo_builtin.methods.online.sar import Sar
from zoo_builtin.methods.online.tent import Tent
from zoo_builtin.methods.static import Static

STEPS, BATCH = 10, 16
VIT = "timm/vit_small_patch16_224.augreg_in21k_ft_in1k"
CORRUPTIONS = "gaussian_noise,defocus_blur,fog,contrast"
IMAGENET_BATCH = 64
IMAGENET_SETTINGS = {"lr": 2.5e-4, "optimizer": "nesterov"}
"""The benchmark's, for every architecture."""
RIVALS = {
    "static": (Static(), "source", "Source"),
    "tent": (Tent(**IMAGENET_SETTINGS), "tent", "Tent"),
    "eata": (Eata(**IMAGENET_SETTINGS), "eata", "EATA"),
    "roid": (Roid(**IMAGENET_SETTINGS), "roid", "ROID"),
    "cmf": (Cmf(**IMAGENET_SETTINGS), "cmf", "CMF"),
}
"""zoo's method, and the benchmark's file and class."""

app = typer.Typer(add_completion=False)


class Given:
    """A batch of these images."""

    def __init__(self, images, model=None):
        self.images, self.model = images, model

    def __len__(self):
        return len(self.images)

    def __getitem__(self, positions):
        return Given(self.images[positions], self.model)

    def split(self, size):
        return [Given(images, self.model) for images in self.images.split(size)]

    @property
    def logits(self):
        return self.model(self.images)


def photos(folder, count, size, *, by_class=False):
    """Random images of a folder of classes, as bytes, and their labels."""
    crop = [transforms.Resize(size), transforms.CenterCrop(size), transforms.PILToTensor()]
    found = datasets.ImageFolder(folder, transforms.Compose(crop))
    chosen = np.random.default_rng(0).permutation(len(found))[:count]
    pixels, labels = zip(*(found[i] for i in (sorted(chosen) if by_class else chosen)), strict=True)
    return torch.stack(pixels), torch.tensor(labels)


def corrupted(pixels, names, severity):
    """Batches of bytes. Each corruption in turn has an equal share of them."""
    batches, generator = list(pixels.split(IMAGENET_BATCH)), torch.Generator().manual_seed(0)
    for place, batch in enumerate(batches):
        name = names[place * len(names) // len(batches)]
        shift = parse_component(zoo.Shift, f"{{use: {name}, severity: {severity}}}", name)
        batches[place] = (255 * shift.alter(batch / 255, generator).clamp(0, 1)).round().byte()
    return batches


def started(method, model, source):
    """zoo's method on this model, as a function from images to logits."""
    known = zoo.Source(zoo.Labelled(Given(source), {}), None)
    session = Session(method, model, method.calibrate(deepcopy(model), known), zoo.Target())
    return lambda images: session.predict(Given(images, model))["class"]


def streamed(predict, batches, device):
    """The logits of a stream. Each step has its own seed, so that all code gets the same draws."""
    found = []
    for step, pixels in enumerate(batches):
        with seeded(step, device):
            found.append(predict(pixels.to(device) / 255).detach().cpu())
    return torch.cat(found)


def percent(is_true):
    return f"{100 * is_true.float().mean():.2f}"


@app.command()
def accuracy(
    imagenet: Path,
    benchmark: Path,
    models: str = f"microsoft/resnet-18,{VIT}",
    methods: str = ",".join(RIVALS),
    corruptions: str = CORRUPTIONS,
    severity: int = 3,
    images: int = 50_000,
    source_images: int = 2000,
    size: int = 224,
    by_class: bool = False,
    device: str = "auto",
):
    """Accuracy on one continual stream of IMAGENET/test, with the benchmark's ImageNet settings."""
    pixels, labels = photos(imagenet / "test", images, size, by_class=by_class)
    batches, device = corrupted(pixels, corruptions.split(","), severity), find_device(device)
    source = photos(imagenet / "train", source_images, size)[0].to(device) / 255
    loaded = {name: zoo.load(name, size=size) for name in models.split(",")}
    torch.jit.script = lambda function: function  # New versions of torch have none.
    torch.Tensor.cuda = lambda tensor: tensor.to(device)  # Their CMF asks for a GPU.
    print(
        f"| {len(labels)} images | Method | zoo | Benchmark | Same class |\n|---|---|--:|--:|--:|"
    )
    for name, model in loaded.items():
        for method in methods.split(","):
            ours, file, kind = RIVALS[method]
            plain = Plain(model, torch.contiguous_format).to(device)
            plain.mean, plain.std = plain.mean.to(device), plain.std.to(device)
            with patch("torch.cuda.is_available", lambda: device.type == "cuda"):
                theirs = benchmark_method(
                    *(benchmark, file, kind, plain, len(model.classes["class"])),
                    lr=IMAGENET_SETTINGS["lr"],
                    batch_size=IMAGENET_BATCH,
                    source=[(part,) for part in source.split(IMAGENET_BATCH)],
                    size=size,
                )
            theirs.device, theirs.d_margin = device, 0.05  # The latter is EATA's on ImageNet.
            ours = started(ours, frozen_copy(model, str(device)).model, source)
            found, expected = (streamed(f, batches, device).argmax(1) for f in (ours, theirs))
            shares = map(percent, (found == labels, expected == labels, found == expected))
            print("", name, method, *shares, "", sep=" | ", flush=True)


@app.command()
def dpcore(
    imagenet: Path,
    checkout: Path,
    model: str = VIT,
    corruptions: str = CORRUPTIONS,
    severity: int = 5,
    images: int = 50_000,
    size: int = 224,
    source_images: int = 2000,
    steps: int = 50,
    beside_authors: bool = True,
    device: str = "auto",
):
    """DPCore's gain on a continual stream, and its logits beside those of its authors' code.

    That code asserts ViT-B's width, so for another ViT run `python -O`.
    """
    pixels, labels = photos(imagenet / "test", images, size)
    batches, device = corrupted(pixels, corruptions.split(","), severity), find_device(device)
    source = photos(imagenet / "train", source_images, size)[0].to(device) / 255
    vit, options = frozen_copy(zoo.load(model, size=size), str(device)).model, Dpcore(steps=steps)
    known = zoo.Source(zoo.Labelled(Given(source), {}), None)
    with seeded(0, device):
        ours = options.begin(vit, options.calibrate(vit, known))
    found = streamed(lambda x: ours.predict(Given(x))["class"], batches, device)
    for name, scores in (
        ("static", streamed(lambda x: vit(x)["class"], batches, device)),
        ("dpcore", found),
    ):
        print(f"{name}: {percent(scores.argmax(1) == labels)}", flush=True)
    print(ours.explain())
    if not beside_authors:
        return
    torch.jit.script = lambda function: function
    torch.Tensor.cuda = lambda tensor: tensor.to(device)
    sys.path.append(str(checkout / "imagenet"))
    code, plain = (
        import_module("dpcore"),
        timm.create_model(model.split("/")[-1], True, img_size=size),
    )
    prompted = code.PromptViT(plain.requires_grad_(False), options.prompts).to(device)
    prompted.prompts.data = ours.initial[None].clone()
    theirs = code.DPCore(prompted, torch.optim.AdamW([prompted.prompts]), E_OOD=steps)
    theirs.train_info = ours.calibration["statistics"].flip(0)
    expected = streamed(lambda x: theirs((x - vit.mean) / vit.std)[0], batches, device)
    gaps = [f"{gap.abs().max():.0e}" for gap in (found - expected).split(IMAGENET_BATCH)]
    print(f"authors: {percent(expected.argmax(1) == labels)}, with {len(theirs.coreset)} domains")
    print("The largest difference in a logit, by batch:", *gaps)


@app.command()
def logits(
    archive: str,
    tent: str,
    eata: str,
    sar: str,
    benchmark: str,
    precision: str = "float32",
    lr: float = 2.5e-4,
):
    """The logits of TENT, EATA, SAR, ROID and CMF, over ten steps on fogged products."""
    torch.jit.script = lambda function: function  # New versions of torch have none.
    sys.path += [tent, eata, sar]
    tent, eata, sar, sam = map(import_module, ("tent", "eata", "sar", "sam"))
    model, _, fogged = products(archive)
    model, classes = model.to(getattr(torch, precision)), len(model.classes["class"])
    batches = fogged._images.read(np.arange(STEPS * BATCH)).to(model.mean.dtype).split(BATCH)
    torch.set_default_dtype(model.mean.dtype)

    def configured(code):
        plain = code.configure_model(Plain(model, torch.contiguous_format))
        return plain, *code.collect_params(plain)

    def compare(title, ours, theirs, calibration=None):
        ours, unadapted = ours.begin(model, calibration), Bn().begin(model)
        apart = moved = 0
        for step, images in enumerate(batches):
            torch.manual_seed(step)
            expected = theirs(images.contiguous()).detach()
            torch.manual_seed(step)
            apart = max(apart, (ours.predict(Given(images))["class"] - expected).abs().max())
        moved = ours.forward(images)["class"] - unadapted.predict(Given(images))["class"]
        print(f"{title}: logits within {apart:.1e}; adapting moved them by {moved.abs().max():.2f}")

    plain, trained, _ = configured(tent)
    compare("TENT", Tent(lr=lr), tent.Tent(plain, torch.optim.SGD(trained, lr, 0.9)))

    plain, trained, names = configured(eata)
    fishers = {
        n: [1e-3 * torch.rand_like(p), p.detach().clone()]
        for n, p in zip(names, trained, strict=True)
    }
    theirs = eata.EATA(
        plain, torch.optim.SGD(trained, lr, 0.9), fishers, e_margin=0.4 * log(classes), d_margin=0.3
    )
    fisher = torch.cat([own for own, _ in fishers.values()])
    compare("EATA", Eata(lr=lr, similarity=0.3), theirs, {"fisher": fisher})

    plain, trained, _ = configured(sar)
    optimizer = sam.SAM(trained, torch.optim.SGD, lr=lr, momentum=0.9)
    compare("SAR", Sar(lr=lr), sar.SAR(plain, optimizer, margin_e0=0.4 * log(classes)))

    torch.Tensor.cuda = lambda tensor: tensor  # Their CMF asks for a GPU.
    for name, kind in (("ROID", Roid), ("CMF", Cmf)):
        plain = Plain(deepcopy(model), torch.contiguous_format)
        theirs = benchmark_method(
            benchmark, name.lower(), name, plain, classes, lr=lr, batch_size=BATCH
        )
        theirs.use_prior_correction = False  # It differs on purpose, and changes no weight.
        ours = kind(lr=lr, optimizer="nesterov", prior_correction=False)
        compare(name, ours, lambda x, theirs=theirs: theirs([x]))


if __name__ == "__main__":
    app()
