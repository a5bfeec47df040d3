"""Translate between transformers' image processors and zoo's preprocessing.

Each model has a processor class with options of its own. So zoo reads what a processor does from
its output for a few images, and not from those options alone.
"""

import json
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from zoo import LoadedModel, Model, Task
from zoo_builtin.loaders.hub import source_of

FILE = "preprocessor_config.json"
RAMP_WIDTH = 640
RAMP_HEIGHT = 400
LARGEST_CROP_ERROR = 0.02
"""As a share of the image's side. A processor that is further from every crop gets a warning."""


def with_preprocessing(loaded: LoadedModel, name: str, channels: int) -> LoadedModel:
    """The model with its processor's preprocessing. A folder may have been saved without one."""
    from transformers import AutoImageProcessor

    folder = Path(name).expanduser()
    if folder.is_dir() and not any(folder.glob("*processor_config.json")):
        return loaded
    processor = AutoImageProcessor.from_pretrained(**source_of(name), trust_remote_code=False)
    settings = _read(processor, "L" if channels == 1 else "RGB")
    own = {"options": json.loads(processor.to_json_string()), "settings": settings}
    return replace(
        loaded, architecture={**(loaded.architecture or {}), "processor": own}, **settings
    )


def save(folder: Path, own: dict[str, Any] | None, model: Model) -> None:
    """Write the model's own processor if its preprocessing is still that, or else a plain one."""
    mean, std = (values.flatten().tolist() for values in (model.mean, model.std))
    is_own = own is not None and all(
        np.allclose(own["settings"][name], value, atol=1e-6)
        for name, value in {"shape": model.shape, "mean": mean, "std": std}.items()
    )
    if (
        own
        and is_own
        and all(own["settings"][n] == getattr(model, n) for n in ("crop", "crop_mode"))
    ):
        options = {key: value for key, value in own["options"].items() if key != "auto_map"}
    else:
        height, width = model.shape
        scaled = {
            side: int(pixels / (model.crop or 1) + 1e-6)
            for side, pixels in (("height", height), ("width", width))
        }
        keeps_aspect = model.crop and model.crop_mode != "squash"
        options = {
            "image_processor_type": "BitImageProcessor",
            "size": {"shortest_edge": min(scaled.values())} if keeps_aspect else scaled,
            "resample": Image.Resampling[model.interpolation.upper()].value,
            "do_center_crop": True,
            "crop_size": {"height": height, "width": width},
            "image_mean": mean,
            "image_std": std,
        }
    (folder / FILE).write_text(json.dumps(options, indent=2), encoding="utf-8")


def _read(processor: Any, image_mode: str) -> dict[str, Any]:
    """The fields of a `LoadedModel` that do what the processor does to RGB or grey images."""

    def run(values: Any) -> np.ndarray:
        pixels = np.broadcast_to(values, (RAMP_HEIGHT, RAMP_WIDTH, 3)).round().astype(np.uint8)
        image = Image.fromarray(pixels).convert(image_mode)
        return processor(image, return_tensors="pt")["pixel_values"][0].double().numpy()

    black, white, red = (run(colour).mean((1, 2)) for colour in (0, 255, (255, 0, 0)))
    is_bgr = bool(abs(red[-1] - black[-1]) > abs(red[0] - black[0]) + 0.5 * abs(white - black)[-1])
    # output = (x - mean) / std, which is -mean / std for black and (1 - mean) / std for white.
    std = 1 / (white - black)
    mean = -black * std

    # A ramp from black to white gets flatter by the share of the side that is kept.
    across = run(255 * _centres(RAMP_WIDTH)[:, None])[0]
    down = run(255 * _centres(RAMP_HEIGHT)[:, None, None])[0]
    lines, (height, width) = (across.mean(0), down.mean(1)), down.shape
    kept = [std[0] * np.polyfit(_centres(len(line)), line, 1)[0] for line in lines]
    if is_bgr:
        mean, std = mean[::-1], std[::-1]
    error, crop, mode = min(_crop_errors(processor, kept, height, width))
    if error > LARGEST_CROP_ERROR:
        Task.note(f"Warning: zoo only comes near the resizing of {type(processor).__name__}.")
    resample = Image.Resampling(int(getattr(processor, "resample", None) or 0))
    return {
        "shape": (height, width),
        "mean": [round(value, 6) + 0.0 for value in mean.tolist()],
        "std": [round(value, 6) for value in std.tolist()],
        "crop": None if (crop, mode) == (1, "squash") else crop,
        "crop_mode": mode,
        "interpolation": resample.name.lower(),
        "is_bgr": is_bgr,
    }


def _centres(pixels: int) -> np.ndarray:
    return (np.arange(pixels) + 0.5) / pixels


def _crop_errors(
    processor: Any, kept: list[float], height: int, width: int
) -> list[tuple[float, float, str]]:
    """For each crop that its options suggest, how far that is from keeping these shares."""
    size = dict(getattr(processor, "size", None) or {})
    scaled = size.get("shortest_edge") or size.get("height") or height
    # 0.875 is built into some processors, such as LeViT's.
    crops = {1.0, 0.875, height / scaled, getattr(processor, "crop_pct", None) or 1.0}
    errors = []
    for crop, mode in product(crops, ("squash", "center_floor")):
        across = crop if mode == "squash" else crop * width / height * RAMP_HEIGHT / RAMP_WIDTH
        errors.append((max(abs(kept[0] - across), abs(kept[1] - crop)), crop, mode))
    return errors
