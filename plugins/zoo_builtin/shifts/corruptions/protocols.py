"""The streams of the corruption benchmarks' protocols."""

from dataclasses import replace
from typing import Literal, Self

import numpy as np

from zoo import Shift, Split, ZooError
from zoo_builtin.shifts.corruptions import blur, digital, noise, weather
from zoo_builtin.shifts.corruptions.base import Corruption

CORRUPTIONS: dict[str, type[Corruption]] = {
    "gaussian_noise": noise.GaussianNoise,
    "shot_noise": noise.ShotNoise,
    "impulse_noise": noise.ImpulseNoise,
    "defocus_blur": blur.DefocusBlur,
    "glass_blur": blur.GlassBlur,
    "motion_blur": blur.MotionBlur,
    "zoom_blur": blur.ZoomBlur,
    "snow": weather.Snow,
    "frost": weather.Frost,
    "fog": weather.Fog,
    "brightness": weather.Brightness,
    "contrast": digital.Contrast,
    "elastic_transform": digital.ElasticTransform,
    "pixelate": digital.Pixelate,
    "jpeg_compression": digital.JpegCompression,
}
"""In the order of every paper's table, and of the continual stream."""


class CorruptionStream(Shift):
    """Every test image under each of some corruptions."""

    corruptions: tuple[Corruption, ...]
    order: Literal["in_turn", "mixed", "sorted"] = "in_turn"
    """`sorted` plays them in turn too, each from its first class to its last."""
    from_files: bool = True
    """Take the dataset's domains, such as `fog_5`. False corrupts its clean images."""
    images: int | None = None
    """At most this many under each corruption."""

    @property
    def level(self) -> Literal["low"]:
        return "low"

    @property
    def continual(self) -> bool:
        return len(self.corruptions) > 1 and not self.mixed

    @property
    def mixed(self) -> bool:
        return self.order == "mixed"

    @property
    def sorted_by_class(self) -> bool:
        return self.order == "sorted"

    @property
    def segment(self) -> str:
        """None of its own if it has several corruptions: it names each."""
        return "" if self.corruptions[1:] else _column(self.corruptions[0])

    def for_smoke(self) -> Self:
        return replace(self, corruptions=self.corruptions[:2], from_files=False, images=64)

    def apply(self, split: Split, rng: np.random.Generator) -> Split:
        if self.from_files:
            parts = [self._arranged(domain, rng) for domain in self._domains(split)]
        else:
            photos = self._arranged(split, rng)
            parts = [one.apply(self._arranged(photos, rng), rng) for one in self.corruptions]
        if len(parts) == 1:
            return parts[0]
        pairs = zip(parts, self.corruptions, strict=True)
        stream = Split.join([part.named(_column(one)) for part, one in pairs])
        return stream.take(rng.permutation(len(stream))) if self.mixed else stream

    def _domains(self, split: Split) -> list[Split]:
        shifted = split.reserved or split
        tags, domains = shifted.tags.get("domain", np.array([""])), []
        for one in self.corruptions:
            if not (is_own := tags == (name := f"{one.segment}_{one.severity}")).any():
                raise ZooError(f"This part of the data has no images of '{name}'.")
            domains.append(shifted.take(is_own))
        return domains

    def _arranged(self, photos: Split, rng: np.random.Generator) -> Split:
        """At most `images` of them, in a new order."""
        order, labels = rng.permutation(len(photos)), photos.labels["class"]
        if not self.sorted_by_class:
            return photos.take(order[: self.images])
        # A cap keeps whole classes. A thin sample of all would lose the runs that sorting is for.
        turn = rng.permutation(len(photos.classes["class"]))
        kept = order[turn[labels[order]].argsort(kind="stable")][: self.images]
        return photos.take(kept[labels[kept].argsort(kind="stable")])


def _column(corruption: Corruption) -> str:
    """Tables are of the highest severity, so only another is named."""
    return corruption.segment + ("" if corruption.severity == 5 else f"_{corruption.severity}")
