"""The manual's links lead somewhere, and its reference is current."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PATTERNS = ("*.md", "docs/*.md", "plugins/*/README.md")
PAGES = sorted(page for pattern in PATTERNS for page in ROOT.glob(pattern))


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.S | re.M)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_every_link_and_anchor_resolves(page):
    links = re.findall(r"\]\((?!https?://)([^)\s]+)\)", prose(page))
    assert [link for link in links if not resolves(link, page)] == []


def test_the_pages_that_comments_name_exist():
    folders = ("zoo", "plugins", "benchmarks", "recipes")
    files = (
        f for name in folders for f in (ROOT / name).rglob("*") if f.suffix in (".py", ".yaml")
    )
    named = {
        (page, file.name)
        for file in files
        for page in re.findall(r"docs/\w+\.md", file.read_text(encoding="utf-8"))
    }
    assert {(page, name) for page, name in named if not (ROOT / page).exists()} == set()


def test_the_reference_is_current():
    page = runpy.run_path(str(ROOT / "docs/reference.py"))["page"]()
    stored = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    assert page == stored, "Run python docs/reference.py."
