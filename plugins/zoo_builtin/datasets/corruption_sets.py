"""What the corruption benchmarks have in common: four protocols, and the published files.

In the files, every corruption is made from the same photos. CIFAR-C's validation images are
therefore its test photos under other corruptions, and a divided stream may show one photo twice.
ImageNet-C's validation photos differ from its test photos with a `subset`, or with a `per_class`
of up to 25.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import Field

from zoo import Backbone, Benchmark, Collection, MethodSettings, Shift, ZooError
from zoo_builtin.datasets import leaderboard
from zoo_builtin.shifts.corruptions.protocols import CORRUPTIONS, CorruptionStream


class CorruptionBenchmark(Benchmark):
    """Test images under each of ImageNet-C's corruptions."""

    citation = (
        "Hendrycks and Dietterich, Benchmarking neural network robustness "
        "to common corruptions and perturbations, 2019"
    )
    protocols = {
        "reset": "The method starts afresh for each corruption.",
        "continual": "The corruptions come in turn, with no reset.",
        "mixed": "The images of all the corruptions are shuffled into one stream.",
        "sorted": "As continual, with each corruption's images sorted by class.",
    }
    table: ClassVar[leaderboard.Table]
    from_files: ClassVar[bool] = False

    root: Path | None = None
    corruptions: tuple[str, ...] = ()
    """Those to test on, in the order in which they arrive. By default, the fifteen."""
    severities: Annotated[tuple[Annotated[int, Field(ge=1, le=5)], ...], Field(min_length=1)] = (5,)
    """Those of each corruption, likewise."""

    @classmethod
    def method_settings(cls, images: int | None = None) -> Mapping[str, MethodSettings]:
        settings = dict(cls.table.settings)
        if images and images < leaderboard.FISHER_IMAGES:  # Else the source would take longest.
            eata = settings["eata"]
            settings["eata"] = replace(eata, options={**eata.options, "fisher_images": images})
        return settings

    def streams(self, protocol: str, images: int | None) -> Mapping[str, Shift]:
        corruptions = tuple(
            CORRUPTIONS[name](severity=severity)
            for name in self.tested()
            for severity in dict.fromkeys(self.severities)
        )
        order: Any = protocol if protocol in ("mixed", "sorted") else "in_turn"
        whole = CorruptionStream(
            corruptions=corruptions, order=order, from_files=self.from_files, images=images
        )
        if protocol != "reset":
            return {"": whole}
        alone = (replace(whole, corruptions=(one,)) for one in corruptions)
        return {stream.segment: stream for stream in alone}

    def tested(self) -> list[str]:
        """The names of the corruptions that its protocols play."""
        names = list(dict.fromkeys(map(str.lower, self.corruptions or CORRUPTIONS)))
        if unknown := [name for name in names if name not in CORRUPTIONS]:
            raise ZooError(
                f"No protocol has the corruption '{unknown[0]}'. "
                f"Choose from: {', '.join(CORRUPTIONS)}."
            )
        return names

    def given_root(self) -> Path:
        """`root`, which a recipe may leave out until it is run."""
        if self.root is None:
            raise ZooError(
                "Set data.root to the images' folder, or try the recipe offline with --smoke."
            )
        return self.root


class CorruptionSet(CorruptionBenchmark):
    """Published files: a domain for each corruption and severity, and perhaps clean images."""

    from_files = True

    source: Path | None = None
    corruptions: tuple[str, ...] = ()
    """Those to load, in a protocol's order. By default all that are there."""
    validation: tuple[str, ...] = ("gaussian_blur", "saturate", "spatter", "speckle_noise")
    """The corruptions that are for validation and not for testing: the authors' extra four."""

    @property
    def has_source(self) -> bool:
        return self.source is not None

    def part_of(self, corruption: str) -> str:
        """The part that a corruption's images are in."""
        return "validation" if corruption in map(str.lower, self.validation) else "test"

    def tested(self) -> list[str]:
        names = [n for n in self.corruptions or CORRUPTIONS if self.part_of(n.lower()) == "test"]
        if not names:
            raise ZooError("All its corruptions are for validation, so a protocol tests none.")
        return CorruptionBenchmark.tested(replace(self, corruptions=tuple(names)))

    def published(
        self, protocol: str, data: Collection, backbone: Backbone, method: str, batch_size: int
    ) -> tuple[float, str] | None:
        table = self.table
        ours = (self.size, self.crop, len(data.classes["class"]), batch_size)
        if ours != (table.size, None, table.classes, table.batch_size):
            return None
        if self.tested() != list(CORRUPTIONS) or set(self.severities) != {5}:
            return None
        error = table.errors.get((protocol, leaderboard.model_of(backbone)), {}).get(method)
        if error is None or not self.has_published_images(protocol, data):
            return None
        return round(1 - error / 100, 3), leaderboard.FIGURES_SOURCE

    def has_published_images(self, protocol: str, data: Collection) -> bool:
        """Whether each corruption has as many test images as it had for the published figures."""
        assert data.reserved is not None
        domains = data.tags["domain"][data.reserved]
        each = self.table.images[protocol]
        return all((domains == f"{name}_5").sum() == each for name in CORRUPTIONS)
