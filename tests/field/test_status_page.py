"""The server's page, in Chromium."""

from dataclasses import replace

import pytest

import zoo
from tests.field.page_text import stats
from tests.field.serving import shuffled
from zoo.engine.scoring.gain import Gain
from zoo.engine.scoring.intervals import Interval
from zoo.field.server.page import MOST_CHARTS, status_page
from zoo.field.status import Moment, Period, Status, StreamRecord
from zoo.pages.markup import NO_FIGURE

URL = "http://127.0.0.1:8000/"
MARKUP = "</svg><img src=x onerror=alert(1)> $a$"


def record(name, **status):
    """Of a stream that has been shifted for the second of its two minutes."""
    estimated, measured = Interval(0.9, 0.8, 0.95), Interval(0.5, 0.3, 0.7)
    unknown = dict.fromkeys(["unfamiliar", "shifted"]) | {"reverted": False, "drift": 0.5}
    history = tuple(
        Moment(time=1.8e9 + 30 * n, images=n, estimated=estimated, measured=own, **unknown)
        for n, own in enumerate([None, measured, None, measured, measured])
    )
    periods = (
        Period(since=0, time=1.8e9, shifted=False, labels=20, measured=measured),
        Period(since=1200, time=1.8e9 + 60, shifted=True, changes=("darker", "noisier")),
    )
    return StreamRecord(Status(stream=name, images=2000, **status), history, periods)


def test_its_figures_are_the_status_of_each_stream(own, open_page):
    adapter = zoo.Adapter(zoo.load(own.model), own.source, method="static", device="cpu")
    adapter(shuffled(own.clean), stream="door")
    paths = shuffled(own.fog, own.more_fog)
    answers = adapter(paths, stream=MARKUP)
    for answer, path in list(zip(answers.ids, paths, strict=True))[-40:]:
        adapter.label(answer, path.parent.name)
    fog, door = adapter.status(MARKUP), adapter.status("door")

    page = open_page(status_page(list(adapter.records.values()), URL), phone=True)
    assert page.inner_text("#finding").startswith(f"In “{MARKUP}”, the images now look")
    assert "brighter" in page.inner_text("#finding")
    assert page.locator(".stream > h2").all_inner_texts() == [MARKUP, "door"]
    first, second = (stats(one) for one in page.locator(".stream").all())
    measured, estimated = fog.measured, door.estimated
    assert first["Measured accuracy"] == f"{measured.value:.1%} {measured.ends} on 40 labels"
    assert second["Measured accuracy"] == "Not known No label has come."
    assert second["Estimated accuracy"] == f"{estimated.value:.1%} {estimated.ends} without labels"
    assert page.locator("#streams tbody tr").last.locator("td").all_inner_texts()[1:] == [
        NO_FIGURE,
        str(estimated),
        "80",
    ]
    assert page.inner_text(".command code").endswith(f"{URL}label")


def test_history_keeps_the_measured_apart_and_dates_each_shift(open_page):
    one = record(MARKUP, shifted=True, changes=("darker", "noisier"), since=1200, since_time=1.8e9)
    page = open_page(status_page([one], URL), dark=True)
    assert page.inner_text("#finding") == "The images now look darker and noisier."
    assert "Jan 2027" in page.inner_text("#sure") and "cannot tell" in page.inner_text("#sure")
    assert not any("%" in text for text in stats(page).values())  # The old figures have ended.
    titles = {"Accuracy, measured by labels", "Accuracy, estimated without labels"}
    assert titles < set(page.locator(".chart.wide text").all_text_contents())
    latest, earlier = (row.split("\t") for row in page.locator("tbody tr").all_inner_texts())
    assert (latest[0], *latest[2:5]) == ("2. darker and noisier", "1,200", "0", NO_FIGURE)
    assert (earlier[0], *earlier[2:5]) == ("1. as usual", "0", "20", "50.0% (30% to 70%)")


def test_a_stream_whose_images_all_came_in_one_second_has_a_chart(own, open_page, monkeypatch):
    monkeypatch.setattr("zoo.field.stream.history.STEP_SECONDS", float("inf"))
    adapter = zoo.Adapter(zoo.load(own.model), own.source, method="static", device="cpu")
    for paths in (shuffled(own.clean), shuffled(own.fog, own.more_fog)):
        adapter(paths)
    assert len(adapter.record().history) == 1 < len(adapter.record().periods)
    page = open_page(status_page([adapter.record()], URL))
    assert "Drift from the usual images" in page.locator(".chart.wide text").all_text_contents()


@pytest.mark.parametrize(
    ("status", "finding"),
    [
        (Status(), "No image has come yet."),
        (Status(images=9), "zoo cannot tell whether the images have changed."),
        (Status(images=9, shifted=False, since=5), "The images look as usual again."),
        (Status(images=9, reverted=True, gain=Gain(-0.3, -0.5, -0.1)), "Adapting did harm, so"),
    ],
)
def test_the_finding(status, finding):
    assert f'id="finding">{finding}' in status_page([StreamRecord(status, (), ())], URL).decode()


def test_many_streams_are_all_listed_with_the_harmed_ones_first():
    streams = [replace(record(f"camera {n}", reverted=n in (6, 7)), history=()) for n in range(9)]
    page = status_page(streams, URL).decode()
    assert page.count('href="?stream=camera+') == 9 and page.count("<h2>") == MOST_CHARTS
    assert page.index("camera 7") < page.index("camera 0") and "harm in 2 of 9" in page
