"""`auto` on a small random model of each of timm's families: does its export give its logits?

python benchmarks/families.py [FAMILY...]

It takes each family's model with the fewest parameters, with two blocks if it offers that, and at
the least size that it accepts. The source is drawn noise, and the stream is the same, paler. A row
gives what `auto` did, and the largest gap between the exported logits and the adapter's, as a share
of their deviation. The filter is off, as an export never has it.
"""

import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import timm
import torch
from PIL import Image

import zoo
from ablation import varied
from zoo.core.progress import silence
from zoo_builtin.nn.heads import bias_of, classifier

CLASSES = ["blue", "green", "red"]
SIZES = (32, 64, 84, 96, 128)
TOLERANCE = 0.01
MOST_PARAMETERS = 150e6
CANDIDATES = 5
"""Of a family's names, this many are measured: those with a word for small, and the shortest."""
SMALL = ("test", "zepto", "atto", "pico", "nano", "xxs", "tiny", "_t", "xs", "small", "0", "18")


def parameters(name, **options):
    with suppress(Exception), torch.device("meta"):
        return sum(p.numel() for p in timm.create_model(name, **options).parameters())
    return np.inf


def smallest(family):
    def rank(name):
        return next((n for n, word in enumerate(SMALL) if word in name), len(SMALL)), len(name)

    return min(sorted(timm.list_models(module=family), key=rank)[:CANDIDATES], key=parameters)


def built(name):
    """With layer scales and batch statistics like a trained model's, so that images matter."""
    usual = getattr(timm.get_pretrained_cfg(name), "input_size", (3, 224, 224))[-1]
    shallow = {"depth": 2} if parameters(name, depth=2) < parameters(name) else {}
    if parameters(name, **shallow) > MOST_PARAMETERS:
        raise RuntimeError("not tried, for its size")
    for size in (*SIZES, min(usual, 256)):
        for options in ({"img_size": size}, {}):
            with suppress(Exception), torch.no_grad():
                network = timm.create_model(name, num_classes=3, **options, **shallow)
                for title, parameter in network.named_parameters():
                    if "gamma" in title:
                        parameter.fill_(0.5)
                    elif parameter.dim() > 1 and not parameter.any():  # Some heads begin at zero.
                        parameter.normal_(std=0.02)
                for layer in network.modules():
                    if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
                        layer.momentum = 1
                network(torch.rand(8, 3, size, size) * 2 - 1)
                return network.eval(), size
    raise RuntimeError("timm cannot build it")


def gap(name, source):
    network, size = built(name)
    model = zoo.load(network, classes=CLASSES, size=size, mean=[0.5] * 3, std=[0.5] * 3)
    paths = sorted(source.rglob("*.png"), key=lambda path: path.name)
    pixels = np.stack([Image.open(path).resize((size, size)) for path in paths[:16]])
    images = torch.from_numpy(pixels // 3 + 160).permute(0, 3, 1, 2) / 255
    with torch.no_grad():  # Or a random model gives all images one answer, and needs no correction.
        usual = model.eval()(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255)["class"].mean(0)
        bias_of(classifier(model.heads["class"])).sub_(usual)
    adapter = zoo.Adapter(model, source, method="{use: auto, labels: false}", device="cpu")
    adapter(images)
    method, images = adapter._streams[""].session.method, images[:8]  # Too few for another step.
    temperature = method.reweighting.filter.statistics.temperature["class"]
    exported, logits = method.export()(images)["class"] * temperature, adapter(images)["class"]
    return method.current_action(), ((exported - logits).abs().max() / logits.std()).item()


def main():
    silence()
    rng, failures = np.random.default_rng(0), []
    families = sys.argv[1:] or sorted(f for f in timm.list_modules() if timm.list_models(module=f))
    with TemporaryDirectory() as folder, varied("no filter"):
        for number in range(24):
            pixels = rng.integers(0, 200, (32, 32, 3), np.uint8)
            pixels[..., 2 - number % 3] += 50
            (own := Path(folder, CLASSES[number % 3])).mkdir(exist_ok=True)
            Image.fromarray(pixels).save(own / f"{number:02}.png")
        for family in families:
            torch.manual_seed(0)
            name = smallest(family)
            try:
                action, found = gap(name, Path(folder))
            except Exception as error:
                action, found = f"{type(error).__name__}: {error}", np.nan
            failures += [] if found < TOLERANCE else [family]
            print(f"{name:32} {found:8.1e}  {action}", flush=True)
    print(f"{len(families) - len(failures)} of {len(families)} agree. Others: {failures}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
