"""The page of `zoo diagnose`, in Chromium."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import zoo as library
from tests.field.page_text import rows, stats
from zoo.engine.scoring.intervals import Interval
from zoo.field.diagnosis_page import write_diagnosis


def test_it_says_what_the_terminal_and_the_json_say(zoo, own, open_page):
    command = ("diagnose", own.model, "--source", own.source, "--target", own.flat_fog)
    found, said = json.loads(zoo(*command, "--json", "--out", "p.html").out), zoo(*command).out
    page = open_page("p.html")
    opening = [page.inner_text(part) for part in ("#finding", "#sure", ".command code")]
    assert opening == [found["explanation"], found["certainty"], found["command"]]
    assert "brighter" in opening[0] and all(text in said for text in opening)

    shown, estimate = stats(page), Interval(**found["estimated_accuracy"])
    assert shown["Estimated accuracy"] == f"{estimate.value:.1%} {estimate.ends} without labels"
    loss, low, high = (round(100 * found["loss"][key]) for key in ("value", "low", "high"))
    assert loss > 40 and shown["Estimated loss"] == f"{loss} points {low} to {high}"
    assert f"{estimate.value:.1%} (90% interval {estimate.ends})" in said
    assert f"{loss} points ({low} to {high})" in said

    answers = library.predict(library.load(own.model), own.flat_fog)
    counts = Counter(one.labels["class"] for one in answers)
    assert rows(page.locator("#mix")) == {
        name: [f"{100 * shares['source']:.1f}", f"{100 * counts[name] / counts.total():.1f}"]
        for name, shares in found["class_mix"].items()
    }
    assert {"<script>", "=1+1"} < set(page.locator(".chart.wide text").all_text_contents())
    assert page.locator("#source img").count() == page.locator("#target img").count() == 9
    assert page.eval_on_selector("#target img", "image => image.naturalWidth") == 32  # Not 16.
    assert ("Surprised units" in page.inner_text("main")) == bool(found["surprise_reading"])


def test_unfamiliar_images_are_shown_and_an_unknown_accuracy_has_no_figure(own, noise, open_page):
    found = library.diagnose(library.load(own.model), own.source, noise)
    unknown = {"estimated_accuracy": None, "loss": None, "cannot_tell": "<b>Why</b>."}
    write_diagnosis(Path("p.html"), replace(found, **unknown, surprise_reading="It grows."))
    page = open_page("p.html", phone=True, dark=True)
    assert stats(page)["Estimated accuracy"] == "Not known <b>Why</b>."
    assert stats(page)["Unfamiliar images"].startswith(f"{found.unfamiliar:.0%}")
    paths = [one.get_attribute("title") for one in page.locator("#unfamiliar figure").all()]
    assert len(paths) == 12 and paths[:10] == found.unfamiliar_images
    assert "Estimated loss" not in stats(page) and page.inner_text("#reading") == "It grows."
    assert rows(page.locator("#layers"))["5. fc2"] == [f"{100 * found.surprise['fc2']:.0f}"]
