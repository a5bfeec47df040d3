"""`open_page`, which shows a page in a real Chromium."""

import os
import re
import shutil
import subprocess
import time
from pathlib import Path
from urllib.parse import urljoin

import pytest

FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--disable-extensions"),
    *("--disable-dev-shm-usage", "--remote-debugging-port=0"),
    *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
]
DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 375, "height": 740}


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    """The address of one browser, for the whole session."""
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium on the PATH")
    folder = tmp_path_factory.mktemp("chromium")
    command, log = [program, *FLAGS, f"--user-data-dir={folder}", "about:blank"], folder / "log"
    with log.open("w") as stderr, subprocess.Popen(command, stderr=stderr) as process:
        try:
            deadline = time.monotonic() + 120
            while not (address := re.search(r"(ws://\S+)\n", log.read_text())):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.05)
            yield address[1]
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def browser(chromium):
    """Connected for one module only: meanwhile Playwright's event loop forbids `asyncio.run`."""
    api = pytest.importorskip("playwright.sync_api", reason="needs Playwright")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.connect_over_cdp(chromium)


@pytest.fixture
def open_page(browser, tmp_path):
    """Opens a path, a URL or a page's bytes, and gives Playwright's `Page`.

    The test fails if the page is wider than the window, logs an error, or asks for anything but
    itself. A served page may ask its own server.
    """
    context, faults = browser.new_context(), []

    def open_page(source, *, phone=False, dark=False):
        if isinstance(source, bytes):
            (tmp_path / "shown.html").write_bytes(source)
            source = tmp_path / "shown.html"
        is_served = str(source).startswith("http://")
        url = source if is_served else Path(source).absolute().as_uri()
        own = (urljoin(url, "/") if is_served else url, "data:", "blob:")
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda said: said.type == "error" and faults.append(said.text))
        page.on("request", lambda asked: asked.url.startswith(own) or faults.append(asked.url))
        page.set_viewport_size(PHONE if phone else DESKTOP)
        page.emulate_media(color_scheme="dark" if dark else "light")
        page.goto(url)
        excess = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
        assert page.evaluate(excess) == 0, "The page is wider than the window."
        assert not faults
        return page

    yield open_page
    context.close()
    assert not faults
