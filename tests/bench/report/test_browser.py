"""The report in a browser, against the run's stored answers."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from zoo.bench.report.results import Results
from zoo.bench.report.streams import stretches
from zoo.bench.store import RunFolder

METHOD, SHIFT = "<img src=x>", "</svg>$b^$"
ROWS = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText.split('\\n')))"


def test_the_page_the_terminal_and_the_files_agree(zoo, tiny, learns, charts, open_page):
    methods = f'methods=[static, {{use: bn, name: "{METHOD}"}}, prior_filter]'
    shifts = f'shifts={{use: sequence, shifts: [{{use: contrast, name: "{SHIFT}"}}, iid]}}'
    finished = zoo("run", tiny, methods, shifts, "repeats=2", "--out", "out")
    page, said = open_page("out/report.html"), " ".join(finished.out.split())
    assert f"{page.inner_text('#finding')} {page.inner_text('#sure')}" in said
    assert page.inner_text("#finding").startswith(f"{METHOD} does best")
    assert said.endswith(f"Next: {page.inner_text('.command code')}")
    assert page.locator("img").count() == 1  # The samples.

    card = page.locator("#tables .card").first
    card.get_by_label("Show each seed").press("Space")
    header, *rows = card.locator("tr").evaluate_all(ROWS)
    labels = [row[0][0] for row in rows]
    assert labels == ["No source", "static", METHOD, "Source images", "prior_filter"]
    with page.expect_download() as saved:
        card.get_by_text("CSV").click()
    table = pd.read_csv(io.BytesIO(Path(saved.value.path()).read_bytes()), index_col="method")
    all_heads = pd.read_csv("out/tables.csv", index_col="method")
    pd.testing.assert_frame_equal(table, all_heads.query("head == 'class'"))
    cells = pd.read_csv("out/results.csv").query("head == 'class'").set_index("method")
    for (method,), *entries in (row for row in rows if row[1:]):
        for (name,), (figure, interval, repeats) in zip(header[1:], entries, strict=True):
            stored = 100 * cells["accuracy" if name == "mean" else f"accuracy:{name}"][method]
            assert figure in said and figure.lstrip("↓").startswith(f"{stored.mean():.1f}")
            assert repeats == " · ".join(f"{one:.1f}" for one in stored)
            low, mean, high = table.loc[method, [f"low:{name}", name, f"high:{name}"]]
            assert interval == f"{low:.1f} to {high:.1f}" and 0 <= low < mean < high <= 100
            assert mean == pytest.approx(stored.mean(), abs=1e-3)

    results = Results.read([RunFolder(Path("out"))])
    parts = stretches(results, results.table.query("head == 'class'"))
    drawn = page.locator("svg:visible", has_text="images seen").locator("text").all_text_contents()
    assert [part.name for part in parts] == [name for (name,) in header[1:-1]]
    for part in parts:
        assert part.name in drawn and METHOD in drawn
        means = [100 * np.mean(part.accuracy[method]) for method in table.index]
        assert means == pytest.approx(list(table[part.name]), abs=1e-3)

    phone = open_page("out/report.html", phone=True, dark=True)
    sizes = phone.locator("svg:visible text").evaluate_all(
        """texts => texts.map(text => {
            const {a, b} = text.getScreenCTM();
            return parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b);
        })"""
    )
    assert min(sizes) >= 10
