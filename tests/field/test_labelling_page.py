"""The page of `zoo label`, in Chromium."""

import csv
import json
import shlex
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from zoo.data.folders import list_images
from zoo.field.labelling_page import write_labelling

MARKUP = "<img src=x onerror=alert(1)>"


def saved(page, path="saved.csv"):
    with page.expect_download() as download:
        page.keyboard.press("Control+s")
    download.value.save_as(path)
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def classes(page):
    return [row["class"] for row in saved(page)]


def enter(page, text):
    page.keyboard.type(text)
    page.keyboard.press("Enter")


@pytest.fixture
def write_page():
    """Writes the page of four photos of 1,500 by 500 pixels, for a model with these classes."""
    Path("night", MARKUP).mkdir(parents=True)
    for number in range(4):
        pixels = np.full((500, 1500, 3), 60 * number, np.uint8)
        Image.fromarray(pixels).save(Path("night", MARKUP, f"{number} #&.jpg"))
    _, images = list_images("night", labels=False)

    def write_page(names, given=("",) * 4, aliases=None):
        model = SimpleNamespace(classes={"class": names}, aliases=aliases or {}, pixel_ranges={})
        rows = [[path, own, "a, b"] for path, own in zip(images.files, given, strict=True)]
        rows = [["path", "class", "note"], *rows]
        write_labelling(Path("l.html"), table=Path("l.csv"), rows=rows, images=images, model=model)
        return "l.html"

    return write_page


def test_from_the_first_key_to_a_table_that_evaluate_reads(zoo, own, open_page):
    assert zoo("label", own.model, own.fog, "--budget", 12, "--out", "l.csv").status == 0
    page = open_page("l.html")
    keys = dict(line.split("\n")[::-1] for line in page.locator("#choices li").all_inner_texts())
    assert set(keys) == {"<script>", "=1+1", "[red]", "Ring"}
    for _ in range(12):
        page.keyboard.press(keys[Path(page.inner_text("#folder")).name])
    assert page.inner_text("#count") == "12 of 12 labelled"

    rows = saved(page, "downloads/l.csv")
    with Path("l.csv").open(newline="") as file:
        assert [row | {"class": ""} for row in rows] == list(csv.DictReader(file))
    truths = [Path(row["path"]).parent.name for row in rows]
    assert [row["class"] for row in rows] == [name.replace("=", "'=") for name in truths]

    _, *command = shlex.split(page.inner_text(".command code"))
    moved = zoo(*["downloads/l.csv" if word == "l.csv" else word for word in command], "--json")
    assert "12 have labels, of 4 classes" in moved.err and "lacks" not in moved.err
    Path("downloads/l.csv").replace("l.csv")
    assert json.loads(zoo(*command, "--json").out) == json.loads(moved.out)


def test_the_original_is_shown_large_with_its_folder(write_page, open_page):
    page = open_page(write_page(["a", MARKUP]))
    shape = page.eval_on_selector("#image", "i => [i.naturalWidth, i.naturalHeight, i.clientWidth]")
    assert shape[:2] == [1024, 341] and shape[2] > 700
    assert page.inner_text("#stage figcaption") == f"Image 1 night/{MARKUP}/0 #&.jpg"
    link = page.eval_on_selector("#name", "a => decodeURIComponent(new URL(a.href).pathname)")
    assert Path(link) == Path("night", MARKUP, "0 #&.jpg").absolute()
    page = open_page("l.html", phone=True, dark=True)
    page.click(f"#choices >> text={MARKUP}")
    assert page.inner_text("#last") == f"Image 1: {MARKUP}."


def test_search_among_a_thousand_classes(write_page, open_page):
    names = [f"kind {n}" for n in range(996)] + ["n02981792 Catamaran", "tabby_cat", "cat"]
    names.append("crème brûlée")
    page = open_page(write_page(names, aliases={"moggy": "tabby_cat"}))
    page.keyboard.type("cat")
    assert page.locator("#choices li").all_inner_texts() == ["cat", "Catamaran", "tabby_cat"]
    page.keyboard.press("Escape")
    for text in ("brulee CR", "kind 12", "mog"):
        enter(page, text)
    page.keyboard.press("2")  # The second class that was used.
    assert classes(page) == ["crème brûlée", "kind 12", "tabby_cat", "kind 12"]


def test_numbered_classes_are_typed_as_they_are_named(write_page, open_page):
    page = open_page(write_page([str(n) for n in range(10)]))
    page.keyboard.type("0719")
    assert classes(page) == ["0", "7", "1", "9"]
    page = open_page(write_page([str(n) for n in range(120)], given=["", "", "3", "3"]))
    page.keyboard.press("Delete")  # The images are the same, so the browser has their labels.
    assert classes(page) == ["", "7", "3", "3"]
    enter(page, "11")
    assert classes(page) == ["11", "7", "3", "3"]


def test_a_typo_makes_no_class_and_a_new_class_stays_text(write_page, open_page):
    page, new = open_page(write_page(["cat", "dog"])), '@new, "odd"'
    enter(page, new)
    assert page.inner_text("#count") == "0 of 4 labelled"
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    enter(page, "odd")
    assert classes(page) == [f"'{new}", f"'{new}", "", ""]
    assert {row["note"] for row in saved(page)} == {"a, b"}


def test_skip_undo_and_reload_lose_nothing(write_page, open_page):
    page = open_page(write_page(["cat", "dog"]))
    for key in ("1", "ArrowRight", "2", "ArrowLeft", "1"):
        page.keyboard.press(key)
    page.reload()
    assert page.inner_text("#position") == "Image 4" and classes(page) == ["cat", "", "cat", ""]
    page.keyboard.press("Control+z")
    assert page.inner_text("#position") == "Image 3" and classes(page) == ["cat", "", "dog", ""]
    page.keyboard.type("22")
    assert page.inner_text("#position") == "Image 2" and "skipped" in page.inner_text("#last")

    # A class that was typed into the table since then wins. The other labels are still there.
    page = open_page(write_page(["cat", "dog"], given=["dog", "", "", ""]))
    assert classes(page) == ["dog", "", "dog", "dog"]
