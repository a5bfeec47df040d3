"""zoo's answers beside those of each library's own pipeline, on published weights.

    python benchmarks/agreement.py DIR MODEL...

It takes 100 JPEGs from DIR, and crops each to one of several shapes, so that resizing counts.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image, ImageOps

import zoo

IMAGES = 100
COMPARED_LOGITS = 4
SHAPES = [(500, 375), (333, 500), (640, 427), (300, 300)]
ZERO_SHOT_CLASSES = [
    "fish",
    "dog",
    "cassette player",
    "chain saw",
    "church",
    "French horn",
    "garbage truck",
    "gas pump",
    "golf ball",
    "parachute",
]


def write_jpegs(source, folder):
    paths = sorted(path for path in source.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    for number, place in enumerate(np.random.default_rng(0).permutation(len(paths))[:IMAGES]):
        image = ImageOps.fit(Image.open(paths[place]).convert("RGB"), SHAPES[number % len(SHAPES)])
        image.save(folder / f"{number:03}.jpg", quality=90)


def library(name):
    """The options for zoo.load; and the library's preprocessing and network."""
    if name.startswith("timm/"):
        import timm

        network = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
        return {}, lambda image: transform(image)[None], network

    from transformers import pipeline

    is_zero_shot = "clip" in name or "siglip" in name
    task = "zero-shot-image-classification" if is_zero_shot else "image-classification"
    own = pipeline(task, name, device="cpu")

    def preprocess(image):
        return own.image_processor(image, return_tensors="pt")["pixel_values"]

    if not is_zero_shot:
        return {}, preprocess, lambda pixels: own.model(pixels).logits
    inputs = own.preprocess(Image.new("RGB", (8, 8)), ZERO_SHOT_CLASSES)["text_inputs"][0]
    # The pipeline encodes the prompts anew for each image. Once gives the same.
    encoded = own.model.text_model(**inputs)
    own.model.text_model.forward = lambda *args, **kwargs: type(encoded)(**encoded)
    options = {"classes": ZERO_SHOT_CLASSES}
    return options, preprocess, lambda x: own.model(**inputs, pixel_values=x).logits_per_image


@torch.no_grad()
def compare(name, folder):
    options, preprocess, network = library(name)
    model, agreed, error = zoo.load(name, **options), 0, 0.0
    for number, found in enumerate(zoo.predict(model, folder, device="cpu")):
        pixels = preprocess(Image.open(found.path))
        logits = network(pixels)
        agreed += found.labels["class"] == model.classes["class"][logits.argmax()]
        if number < COMPARED_LOGITS:
            own = model(pixels * model.std + model.mean)["class"]
            error = max(error, (own - logits).abs().max().item())
    print(f"{name}: top-1 {agreed} of {IMAGES}, logits within {error:.0e}, ", end="")
    print(f"{len(model.stages)} stages", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        write_jpegs(Path(sys.argv[1]), Path(scratch))
        for name in sys.argv[2:]:
            compare(name, Path(scratch))
