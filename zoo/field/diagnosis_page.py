"""The page of `zoo diagnose`."""

import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from zoo.core.class_names import titles
from zoo.core.files import write
from zoo.field.class_chart import Shares, class_chart
from zoo.field.diagnose import Diagnosis
from zoo.field.exhibits import Picture
from zoo.field.photos import Photo
from zoo.pages.charts import Chart, chart
from zoo.pages.markup import Sheet
from zoo.pages.palette import BLUE
from zoo.pages.rendering import render

TONES = {"none": "good", "mix": "plain"}
"""Any other finding is a warning."""
MIX_COLUMNS = {"source": "Usual", "target": "The model's answers"}


def write_diagnosis(path: Path, found: Diagnosis) -> None:
    """Write the finding, and the images and figures that show it."""
    exhibits = found.exhibits
    pictured = (name for side in vars(exhibits).values() for _, name in side)
    called = titles([*found.class_mix, *pictured])

    def photos(side: Iterable[tuple[Picture, str]]) -> list[tuple[Photo, str]]:
        return [(Photo.of(picture), called[name]) for picture, name in side]

    mix = {called[name]: shares for name, shares in found.class_mix.items()}
    page = render(
        "diagnosis",
        found=found,
        tone=TONES.get(found.finding, "warn"),
        command=shlex.split(found.command),
        source=photos(exhibits.source),
        target=photos(exhibits.target),
        odd=photos(exhibits.odd),
        mix_chart=mix and _mix_chart(mix, found),
        mix_sheet=_mix_sheet(mix),
        surprise_chart=found.surprise_reading and _surprise_chart(found.surprise),
        surprise_sheet=_surprise_sheet(found.surprise),
    )
    write(path, page)


def _mix_chart(mix: Mapping[str, Mapping[str, float]], found: Diagnosis) -> Chart:
    note = "The answers are those of zoo predict."
    if found.finding == "appearance":
        note += " Changed images draw a model to some classes, so the true mix may be as usual."
    shares = {name: Shares(own["source"], own["target"]) for name, own in mix.items()}
    return class_chart("Each class's share", shares, ("usual", "the model's answers"), note)


def _mix_sheet(mix: Mapping[str, Mapping[str, float]]) -> Sheet:
    commonest = sorted(mix, key=lambda name: -mix[name]["target"])
    rows = [[name, *(f"{100 * mix[name][key]:.1f}" for key in MIX_COLUMNS)] for name in commonest]
    return Sheet("The mix of classes (%)", [["Class", *MIX_COLUMNS.values()], *rows])


def _surprise_chart(surprise: Mapping[str, float]) -> Chart:
    """Layers go by number, as their names are often long and alike."""

    def draw(figure: Figure, narrow: bool) -> None:
        axes = figure.subplots()
        axes.bar(range(1, len(surprise) + 1), list(surprise.values()), color=BLUE)
        axes.set(xlim=(0.4, len(surprise) + 0.6), ylim=(0, 1))
        axes.set_xlabel("layer, from the input to the answer")
        axes.xaxis.set_major_locator(MaxNLocator(6 if narrow else 12, integer=True))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(axis="y")

    return chart("Surprised units in each layer", draw)


def _surprise_sheet(surprise: Mapping[str, float]) -> Sheet:
    rows = [[f"{n}. {name}", f"{100 * surprise[name]:.0f}"] for n, name in enumerate(surprise, 1)]
    return Sheet("Surprised units (%)", [["Layer", "Share"], *rows])
