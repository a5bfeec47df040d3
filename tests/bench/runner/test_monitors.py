"""A recipe's monitors, given here in a plugin file."""

import re
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import zoo as library
from zoo.bench.store import RunFolder

PLUGIN = """
import time

import torch
from matplotlib.figure import Figure
from zoo import Method, Monitor, Report

class Noisy(Method):
    def predict(self, batch):
        return {head: x + torch.randn_like(x) for head, x in batch.logits.items()}

class Vandal(Monitor):
    def start(self):
        self.confidences = []

    def observe(self, batch, logits):
        self.confidences.append(logits["class"].softmax(1).amax(1))
        for tensor in (*self.model.parameters(), batch.images, *logits.values()):
            tensor.uniform_()
        time.perf_counter.hours += 1

    def report(self):
        scores = torch.cat(self.confidences).numpy()
        return Report(
            explanation=f"<{len(self.confidences)} batches>",
            p_value=scores.mean(),
            image_scores=scores,
            arrays={"first": scores[:2]},
        )

    @classmethod
    def figures(cls, outcomes):
        yield f"{outcomes[0].shift} has {len(outcomes[0].arrays['first'])}", Figure((1, 1))

class Broken(Vandal):
    def observe(self, batch, logits):
        raise KeyError("oops")
"""


@pytest.fixture
def plugin(monkeypatch):
    """Its monitor takes an hour a batch, by the runner's clock."""
    real = time.perf_counter

    def clock():
        return real() + 3600 * clock.hours

    clock.hours = 0
    monkeypatch.setattr(time, "perf_counter", clock)
    Path("mine.py").write_text(PLUGIN)
    return "mine.py"


def test_a_monitor_sees_each_cells_logits_and_changes_nothing(zoo, tiny, plugin, charts):
    methods = "methods=[static, noisy, bn]"
    table = library.run(tiny, [methods, "monitors=vandal"], out="watched", plugins=[plugin])
    assert zoo("run", tiny, methods, "--plugin", plugin, "--out", "plain").status == 0
    assert table["seconds"].max() < 3600
    watched, plain = RunFolder(Path("watched")), RunFolder(Path("plain"))
    for cell, twin in zip(watched.manifest()["cells"], plain.manifest()["cells"], strict=True):
        for kind in ("prediction/", "confidence/"):
            np.testing.assert_equal(
                watched.arrays(cell["key"], kind), plain.arrays(twin["key"], kind)
            )
        report, confidences = (
            watched.report(cell["key"], 0),
            plain.arrays(twin["key"], "confidence/"),
        )
        np.testing.assert_allclose(report.image_scores, confidences["class"], rtol=1e-5)
        assert report.p_value == pytest.approx(report.image_scores.mean())
    page = Path("watched/report.html").read_text()
    assert "<td>static, noisy, bn</td><td>&lt;4 batches&gt;</td>" in page
    assert "iid has 2 (vandal on static" in page

    # Without the plugin, the report lacks only its figures.
    assert zoo("report", "watched").status == 0
    assert "&lt;4 batches&gt;" in Path("watched/report.html").read_text()


def test_a_monitor_that_fails_is_named(run, plugin):
    table = run("monitors=broken", "--plugin", plugin, status=1)
    assert table["error"].str.contains("in the monitor 'broken'").all()


def test_estimates_stand_beside_the_truth_in_a_column_a_table_and_a_figure(
    zoo, tiny, learns, charts
):
    monitors = "monitors=[accuracy_estimate, atc, doc, cott, unfamiliar]"
    finished = zoo("run", tiny, "methods=[static, bn]", monitors, "--out", "out")
    table = pd.read_csv("out/results.csv").query("head == 'class'")
    names = [name.removeprefix("estimate:") for name in table if name.startswith("estimate:")]
    assert names == ["accuracy_estimate", "atc", "doc", "cott"]
    error = 100 * (table["estimate:atc"] - table["accuracy"]).abs().mean()
    assert re.search(rf"atc +{len(table)} +{error:.1f} ", finished.out)
    assert Path("out/figures/estimated-against-true-class-accuracy.svg").exists()
