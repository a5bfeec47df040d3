"""The page of `zoo adapt --html` and `zoo evaluate --against --html`, in Chromium."""

import json
import shlex
from pathlib import Path

import pytest

import zoo as library
from tests.field.page_text import rows, stats
from zoo.engine.scoring.gain import Gain
from zoo.engine.scoring.intervals import Interval
from zoo.field.class_chart import MOST_CLASSES, Shares, class_chart
from zoo.pages.markup import NO_FIGURE


def figure(kind, *numbers):
    """As the terminal has it, without the brackets."""
    return str(kind(*numbers)).replace("(", "").replace(")", "")


def test_adapting_and_then_comparing(zoo, own, open_page):
    adapt = ("adapt", own.model, "--target", own.flat_fog, "--out", "new.safetensors")
    found = json.loads(zoo(*adapt, "--json", "--html", "adapt.html").out)
    page = open_page("adapt.html", phone=True, dark=True)
    shown, answers = stats(page), found["answers"]
    assert page.inner_text("#finding").startswith("Adapting raised the estimated accuracy")
    assert page.inner_text("#sure").lower() == f"{found['reason']}.".lower()
    after = figure(Interval, found["after"], *found["intervals"]["after"])
    assert shown["Accuracy after"] == f"{after} estimated"
    assert shown["Gain"] == figure(Gain, found["gain"], found["gain_low"], found["gain_high"])
    assert shown["Changed answers"] == f"{answers['changed']} of 80 images"
    for name, (before, after, *estimate) in rows(page.locator("#classes")).items():
        assert answers["by_class"].pop(name) == {"before": int(before), "after": int(after)}
        gain = found["per_class"].get(name, {}).get("estimated_recall_gain")
        assert estimate in ([], [NO_FIGURE]) if gain is None else estimate == [f"{100 * gain:+.1f}"]
    assert not answers["by_class"]
    assert "<script>" in page.locator(".chart.narrow text").all_text_contents()
    assert page.locator("#changed img").count() == 12 and "✓" not in page.inner_text("#changed")
    assert zoo(*shlex.split(page.inner_text(".command code"))[1:]).status == 0

    compare = ("evaluate", own.model, own.fog, "--against", "new.safetensors")
    found, said = json.loads(zoo(*compare, "--json", "--html", "p.html").out), zoo(*compare).out
    page = open_page("p.html")
    shown, gain = stats(page), Gain(found["gain"], found["gain_low"], found["gain_high"])
    assert page.inner_text("#finding") == "The model is worse than the other."
    assert f"{page.inner_text('#finding')} {page.inner_text('#sure')}" in said
    assert shown["Gain"] == f"{100 * gain.value:+.1f} points {gain.ends} by labels"
    assert gain.ends in said and page.inner_text(".command code") in said
    assert page.inner_text(".command code").startswith("zoo predict new.safetensors")
    assert shown["The other's accuracy"].startswith(figure(Interval, *found["against"].values()))
    assert {name: cells[2:] for name, cells in rows(page.locator("#classes")).items()} == {
        name: ["20", f"{100 * one['against']['recall']:.1f}", f"{100 * one['recall']:.1f}"]
        for name, one in found["per_class"].items()
    }
    spoiled = page.locator("#spoiled figure").all()
    assert len(spoiled) == 12
    for image in spoiled:
        label = Path(image.get_attribute("title")).parent.name
        assert image.inner_text().startswith(f"{label} ✓\n→")


def test_a_kept_model_claims_no_after(zoo, own, open_page):
    adapt = ("adapt", own.model, "--target", own.clean, "--no-labels", "--out", "m.safetensors")
    found = json.loads(zoo(*adapt, "--json", "--html", "p.html").out)
    page = open_page("p.html")
    assert found["verdict"] == "kept" and "kept as it is" in page.inner_text("#finding")
    assert "Accuracy after" not in stats(page)
    assert stats(page)["Accuracy"].startswith(f"{found['before']:.1%}")


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        (["evaluate", "--html", "p.html"], "--against"),
        (["evaluate", "--against", "m", "--html", "mine.html"], "--force"),
        (["adapt", "--out", "m", "--html", "mine.html", "--target"], "--force"),
        (["adapt", "--out", "m", "--html", "./m", "--target"], "a path of its own"),
    ],
)
def test_a_bad_path_is_refused_before_the_work(zoo, own, flags, error):
    Path("mine.html").write_text("mine")
    finished = zoo(flags[0], own.model, *flags[1:], own.fog)
    assert finished.status == 2 and error in " ".join(finished.err.split())
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]


def test_of_many_classes_the_chart_has_the_greatest_rises_and_falls():
    classes = {f"class {n}.": Shares(0.5, n / 1000) for n in range(1000)}
    drawn = class_chart("Recall", classes, ("before", "after"))
    shown = [name for name in classes if name in drawn.svg]
    assert len(shown) == MOST_CLASSES and (shown[0], shown[-1]) == ("class 0.", "class 999.")
    assert "Of 1,000 classes" in drawn.note


def test_no_image_that_taught_a_model_is_shown_as_its_success(own):
    model = library.load(own.model)
    taught = library.adapt(model, own.source, own.fog).model
    on_taught, on_new = (
        library.evaluate(taught, folder, against=model).changed_answers
        for folder in (own.fog, own.more_fog)
    )
    assert on_taught.facts()["changed"] > 12 and not on_taught.examples
    assert len(on_new.examples) == 12
