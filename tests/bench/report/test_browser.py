"""The report, as Chromium lays it out."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--window-size=800,600"),
    *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
]
PROBE = """<script>onload = () => { document.body.textContent = JSON.stringify({
    scripts: document.scripts.length,
    requests: performance.getEntriesByType("resource").length,
    widths: [...document.images].map(image => image.naturalWidth),
    overflows: document.documentElement.scrollWidth > innerWidth,
    lines: document.body.innerText.split("\\n").filter(Boolean),
})}</script>"""

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")


def test_the_page_is_whole_begins_with_the_finding_and_runs_nothing(run, tmp_path):
    name = "<script>document.write(1)</script>"
    run(f'methods=[static, {{use: bn, name: "{name}"}}]', "shifts=[iid, inverse]")
    probed = tmp_path / "alone.html"
    probed.write_bytes(Path("out/report.html").read_bytes() + PROBE.encode())
    command = [CHROMIUM, *FLAGS, f"--user-data-dir={tmp_path / 'user'}", "--dump-dom"]
    dom = subprocess.run([*command, probed.as_uri()], capture_output=True, check=True, timeout=120)
    page = json.loads(html.unescape(re.search("<body>(.*)</body>", dom.stdout.decode())[1]))
    assert (page["scripts"], page["requests"], page["overflows"]) == (1, 0, False)
    assert len(page["widths"]) == 2 and all(page["widths"])
    assert "static" in page["lines"][1] and "over 2 shifts" in page["lines"][1]
    assert any(line.startswith(f"{name}\t") for line in page["lines"])
    assert {"Gain in class accuracy, and cost", "How to reproduce it"} <= set(page["lines"])
