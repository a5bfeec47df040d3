"""Selecting among a method's swept options on validation streams, and testing the winner."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from zoo import from_run
from zoo.bench.runner.run import reopen
from zoo.bench.store import RunFolder, recorded_cells

PROBES = """
import torch
from zoo import Method
from zoo_builtin.datasets.glyphs import Glyphs

ANSWERS = torch.tensor(Glyphs(size=12, per_pair=5, styles=2).load().labels["class"])

class Scale(Method):
    '''Knows the classes: always right with a positive factor, and never with a negative one.'''

    factor: float = 1

    def predict(self, batch):
        answers = ANSWERS[batch._images.index[batch._positions]]
        return batch.logits | {"class": torch.eye(47)[answers] / self.factor}

    def export(self):
        self.model.heads["class"].bias.fill_(self.factor)
        return self.model

class Spy(Scale):
    support = "required"

    def fit(self, target):
        batch = target.support.batch
        self.support_images = batch._images.index[batch._positions]

    def predict(self, batch):
        return batch.logits

    def arrays(self):
        return {"support": self.support_images}
"""
SOURCE = "tuning={rule: source, shifts: [iid]}"


@pytest.fixture(autouse=True)
def probes(install):
    install("tuned_probes", PROBES, methods={"scale": "Scale", "spy": "Spy"})


def scaled(*factors):
    return f"methods=[static, {{use: scale, factor: {{sweep: {list(factors)}}}}}]"


def classes(table):
    return table.query("head == 'class'").set_index("method")


def test_only_the_winner_is_tested_and_the_rule_is_named(zoo, tiny):
    finished = zoo("run", tiny, scaled(-1, 2, -3), SOURCE, "--out", "out")
    rows = classes(pd.read_csv("out/results.csv"))
    assert finished.status == 0 and list(rows.index) == ["static", "scale"]
    assert list(rows["selection"]) == ["none", "source-tuned"] and not rows["oracle"].any()
    assert rows["selected"]["scale"] == "factor=2"
    assert rows["accuracy"]["scale"] == 1
    folder = RunFolder(Path("out"))
    sizes = sorted(folder.result(path.stem).n for path in Path("out/cells").iterdir())
    assert sizes == [38, 38, 38, 94, 94]  # Three validation streams, and two of the test.
    assert list(pd.read_csv("out/tuning.csv")["selected"]) == [False, True, False]
    assert folder.manifest()["format"] == 3
    for name in ("report.html", "tables.md", "tables.tex"):
        assert "scale (source-tuned)" in Path("out", name).read_text()
    assert "scale (source-tuned)" in finished.out
    assert "too few validation images, as few as 38" in finished.err
    assert "in a tie" not in finished.err
    exported = from_run("out", {"method": "scale"})
    assert (exported.heads["class"].bias == 2).all()


def test_it_resumes_and_takes_more_candidates_but_no_other_rule(run, zoo, tiny):
    run(scaled(-1, -2), SOURCE)
    written = {path: path.stat().st_mtime_ns for path in Path("out/cells").iterdir()}
    finished = zoo("run", tiny, scaled(3, -1, -2, 1), SOURCE, "--out", "out")
    assert "2 of 4 validation cells are done" in finished.err
    assert "tie, such as between factor=3 and factor=1" in finished.err
    assert classes(pd.read_csv("out/results.csv"))["selected"]["scale"] == "factor=3"
    assert all(path.stat().st_mtime_ns == time for path, time in written.items())
    for other in ([scaled(3, 1), SOURCE], [scaled(3, -1, -2, 1), "tuning={rule: target}"]):
        assert "Choose another --out" in zoo("run", tiny, *other, "--out", "out").err

    # With a validation cell missing, as after a kill, no winner is reported.
    trial = recorded_cells(RunFolder(Path("out")).manifest())[-1]
    Path(f"out/cells/{trial['key']}.npz").unlink()
    assert zoo("report", "out").status == 0
    assert list(classes(pd.read_csv("out/results.csv"))["status"]) == ["ok", "missing"]
    refused = zoo("export", "out", "method=scale", "--out", "model.safetensors")
    assert refused.status == 2 and "selected no options" in refused.err


@pytest.mark.parametrize("rule", ["source", "target"])
def test_only_the_target_rule_meets_the_target_domain_and_it_is_an_oracle(run, rule):
    table = run(
        "data.per_pair=10",
        "train.epochs=1",
        "holdout={use: leave_domain_out, test: 0.5}",
        "shifts=domain",
        "shots=1",
        "methods={use: spy, factor: {sweep: [1, 2]}}",
        SOURCE if rule == "source" else "tuning={rule: target}",
    )
    assert set(table["selection"]) == {f"{rule}-tuned"}
    assert set(table["oracle"]) == {rule == "target"}
    folder = RunFolder(Path("out"))
    (parts,) = reopen(folder, torch.device("cpu")).parts.values()
    target = np.concatenate([part.reserved.ids for part in vars(parts).values()])
    _, *trials = recorded_cells(folder.manifest())
    for key in (trial["key"] for trial in trials):
        seen = np.concatenate([folder.images(key), folder.arrays(key, "method/")["support"]])
        assert set(np.isin(seen, target)) == {rule == "target"}
        assert not np.isin(seen, [*parts.test.ids, *parts.test.reserved.ids]).any()


def test_the_source_rule_cannot_bring_in_a_domain(zoo, tiny, own_cache):
    tuning = "tuning={rule: source, shifts: domain}"
    domains = ["data.per_pair=10", "holdout=leave_domain_out", "shifts=domain"]
    refused = zoo("run", tiny, *domains, scaled(1, 2), tuning)
    assert refused.status == 2 and "does not suit the source's validation images" in refused.err
    assert not (own_cache / "models").exists()


def test_tuning_on_the_tests_own_corruption_is_an_oracle(run):
    tuning = "tuning={rule: source, shifts: {use: contrast, severity: 1}}"
    table = run(scaled(1, 2), "shifts=[contrast, inverse]", tuning).query("method == 'scale'")
    assert dict(zip(table["shift"], table["oracle"], strict=True)) == {
        "contrast": True,
        "inverse": False,
    }


def test_a_sweep_is_an_oracle_on_the_test_split_alone(run):
    rows = classes(run(scaled(1, 2)))
    assert list(rows["oracle"]) == [False, True, True]
    assert "scale factor=2 (test sweep) (oracle)" in Path("out/tables.md").read_text()
    rows = classes(run(scaled(1, 2), "split=validation", out="validation"))
    assert not rows["oracle"].any() and rows["selection"].iloc[-1] == "validation sweep"


def test_a_candidate_that_fails_is_passed_over(run, zoo, tiny):
    finished = zoo("run", tiny, scaled(0, 1), SOURCE, "--out", "out")
    assert finished.status == 1 and "factor=0 failed in tuning" in finished.err
    assert classes(pd.read_csv("out/results.csv"))["selected"]["scale"] == "factor=1"
    rows = classes(run(scaled(0), SOURCE, out="none", status=1))
    assert rows["status"]["scale"] == "failed" and "Every candidate" in rows["error"]["scale"]


def test_a_dry_run_lists_the_validation_cells(zoo, tiny):
    listed = zoo("run", tiny, scaled(1, 2, 3), SOURCE, "repeats=2", "--dry-run").out
    assert "source validation images, to tune: 6" in listed and "\nCells: 4" in listed


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["tuning=source"], "Write tuning as"),
        (["tuning={shifts: iid}"], "'source' or 'target'"),
        (["tuning.rule=source"], "needs `shifts`"),
        (["tuning={rule: target, shifts: iid}"], "the recipe's own shifts"),
        ([SOURCE, "tuning.shift=iid"], "Did you mean 'shifts'?"),
        ([SOURCE, "tuning.methods=static"], "No method 'static' has a swept option"),
        ([SOURCE, "split=validation"], "cannot also score the winner"),
        ([SOURCE, "methods=[scale, {use: scale, factor: {sweep: [1, 2]}}]"], "Give one a `name`"),
    ],
)
def test_mistakes_in_the_section_are_named(zoo, tiny, overrides, words):
    refused = zoo("validate", tiny, scaled(1, 2), *overrides)
    assert refused.status == 2 and words in refused.err
