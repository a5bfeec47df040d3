"""The parts that all pages share, in a browser."""

import csv
import io
import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest

from zoo.pages.charts import chart, short
from zoo.pages.markup import Sheet
from zoo.pages.rendering import _pages

NAME = "</svg><img src=x>$a^$"
WORDS = ["zoo", "adapt", "my model's.pt", "$(date)  `id`", NAME]
TEMPLATE = """{% extends "base.html.jinja" %}{% import "kit.html.jinja" as kit %}
{% block body %}
{{ kit.opening(name, "Sure.", words, "Next", "warn") }}{{ kit.table(sheet) }}{{ kit.figure(chart) }}
{% endblock %}"""


@pytest.fixture(scope="module")
def html():
    def draw(figure, narrow):
        figure.subplots().barh([short(NAME), short("long\x00" * 30)], [1, 2])

    rows = [["class", *"abcdefghijklmnop"], [NAME, *["+1.5"] * 16], ["=1+1", *["-2"] * 16]]
    values = {"sheet": Sheet("Recall", rows), "chart": chart("Mix", draw)}
    return _pages().from_string(TEMPLATE).render(name=NAME, words=WORDS, **values).encode()


def saved(page, label):
    with page.expect_download() as download:
        page.get_by_text(label, exact=True).press("Enter")
    return Path(download.value.path()).read_bytes()


def test_users_text_stays_text_on_the_page_and_in_every_download(open_page, html):
    page = open_page(html, dark=True)
    assert page.inner_text("#finding") == page.inner_text("tbody th") == NAME
    assert not page.locator("img").count()
    rows = list(csv.reader(io.StringIO(saved(page, "CSV").decode())))
    assert [row[:2] for row in rows[1:]] == [[NAME, "1.5"], ["'=1+1", "-2"]]
    assert rb"\$a\textasciicircum{}\$" in saved(page, "LaTeX")
    assert NAME in ElementTree.fromstring(saved(page, "SVG")).itertext()
    pdf = saved(page, "PDF")
    assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf


def test_the_first_key_reaches_the_command_and_a_shell_reads_the_copy_as_meant(open_page, html):
    page = open_page(html)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.get_by_text("Copied").wait_for()
    assert shlex.split(page.evaluate("navigator.clipboard.readText()")) == WORDS


@pytest.mark.parametrize("dark", [False, True])
def test_a_charts_text_can_be_read_on_a_phone(open_page, html, dark):
    texts = open_page(html, phone=True, dark=dark).locator("svg:visible text")
    styles = texts.evaluate_all("""texts => texts.map(text => {
        const style = getComputedStyle(text);
        const shade = style.fill.match(/\\d+/g).reduce((sum, part) => sum + part / 3, 0);
        return [parseFloat(style.fontSize) * text.getScreenCTM().a, shade];
    })""")
    assert styles and all(pixels >= 10.5 for pixels, _ in styles)
    assert all(shade > 160 if dark else shade < 110 for _, shade in styles)
