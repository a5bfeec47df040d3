import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from zoo.bench.report.findings import of_setting
from zoo.bench.report.gains import comparisons
from zoo.bench.report.results import Results
from zoo.bench.report.tables import by_domain, by_holdout, by_shift
from zoo.bench.store import Result, RunFolder
from zoo.pages.markup import Bold

SWEEP = "{use: class_shift, tasks: 3, occurrences: {sweep: [1, 2, 5, 10, 20]}}"


def read():
    return Results.read([RunFolder(Path("out"))])


def rewrite(accuracies, images=1000):
    """Replace the stored cells, in order, by ones whose first images are right; None removes."""
    folder = RunFolder(Path("out"))
    for cell, accuracy in zip(folder.manifest()["cells"], accuracies, strict=True):
        Path(f"out/cells/{cell['key']}.npz").unlink()
        if accuracy is not None:
            scores = dict.fromkeys(["class", "attribute", "pair"], accuracy)
            arrays = {
                "image": np.arange(images),
                "label/class": np.ones(images),
                "prediction/class": np.arange(images) < round(accuracy * images),
            }
            folder.save(cell["key"], Result(scores, images, 1.0), arrays)
    table, *_ = *by_domain(read(), "class"), *by_shift(read(), "class")
    return {method: list(map(str, row)) for method, row in table.rows.items()}


def bold(table):
    """The methods that are best in each column."""
    _, *rows = table.sheet().rows
    return [[row[0] for row in rows if isinstance(row[n], Bold)] for n in range(1, len(rows[0]))]


def test_table_2_and_figures_2_to_5_come_from_a_run_of_the_grid(zoo, tiny, charts):
    shifts = f"shifts=[iid, {SWEEP}, {SWEEP.replace('class_', 'class_attribute_')}]"
    grid = [shifts, "holdout={sweep: [seen_pairs, unseen_pairs]}", "methods=[static, bn]"]
    finished = zoo("run", tiny, *grid, "--out", "out")
    assert finished.status == 0
    tables = finished.out.partition("Results:")[0]
    assert max(map(len, tables.splitlines())) <= 80 and "…" not in tables
    assert len(re.findall(r"(?<![\d.↓])20(?![\d.])", tables)) == 4 and "its occurrences" in tables

    (table,) = by_holdout(Results.read([RunFolder(Path("out"))]))
    heads = ("class", "attribute", "pair")
    assert table.columns == [f"{h}_pairs {head}" for h in ("seen", "unseen") for head in heads]
    rows = pd.read_csv("out/results.csv").query("shift == 'iid' and method == 'bn'")
    assert [score.mean for score in table.rows["bn"]] == pytest.approx(list(rows["accuracy"]))
    page = Path("out/report.html").read_text()
    assert page.count("<h3>Accuracy against occurrences") == 4
    assert len(list(Path("out/figures").glob("accuracy-against-occurrences-*.pdf"))) == 4
    assert not re.search(r'(src|href)="(?!data:|#)', page)


def test_harm_is_flagged_and_one_draw_has_no_interval(run):
    run("methods=[static, bn, tent]")
    assert rewrite([0.5, 0.48, 0.498]) == {"static": ["50.0"], "bn": ["↓48.0"], "tent": ["49.8"]}


def test_unfinished_cells_do_not_vanish_from_a_mean(run):
    run("methods=[static, bn, tent]", "repeats=2")
    assert rewrite([0.5, 0.7, None, 0.6, None, None]) == {
        "static": ["55.0 ±7.1"],
        "bn": ["70.0 (1/2)"],
        "tent": ["missing"],
    }


def test_shifts_of_one_level_are_averaged(run):
    run("shifts=[iid, fog, snow]")
    assert rewrite([0.9, 0.2, 0.4]) == {"static": ["90.0", "20.0", "40.0", "30.0", "50.0"]}


def test_users_text_stays_text(zoo, tiny, charts):
    names = ["<script>", "=1+1", "[red]x", "../$\\\\frac$", "\\e[2J"]
    methods = ", ".join(f'{{use: static, name: "{name}"}}' for name in names)
    shifts = 'shifts={use: class_shift, name: "../../<script>=a_b", occurrences: {sweep: [1, 2]}}'
    finished = zoo("run", tiny, f"methods=[{methods}]", shifts, "--out", "out")
    assert finished.status == 0 and "[red]x" in finished.out and "\x1b" not in finished.out
    assert "<script>" not in Path("out/report.html").read_text()
    assert "'=1+1" in set(pd.read_csv("out/results.csv")["method"])
    assert {path.parent for path in Path().rglob("*.svg")} == {Path("out/figures")}


def test_runs_merge_without_pooling_different_cells(run, zoo):
    run(out="a")
    run("methods=[static, bn]", out="b")
    run("train.epochs=1", out="c")
    assert zoo("report", "a", "b").status == zoo("report", "a", "b", "--out", "b").status == 2
    assert zoo("report", "a", "b", "--out", "both").status == 0
    assert list(pd.read_csv("both/results.csv")["method"]) == ["static"] * 3 + ["bn"] * 3
    assert zoo("report", "a", "c", "--out", "both").status == 0
    assert pd.read_csv("both/results.csv")["backbone"].nunique() == 2


def test_a_loss_is_flagged_only_where_its_interval_is_below_zero(run):
    run("methods=[static, bn]")
    assert rewrite([0.5, 0.4], images=10)["bn"] == ["40.0"]
    assert "Worse" not in str(of_setting(next(comparisons(read()))))
    assert rewrite([0.5, 0.4], images=100)["bn"] == ["↓40.0"]
    assert "Worse" in str(of_setting(next(comparisons(read()))))


def test_methods_with_labels_are_not_ranked_against_those_without(run):
    tuned = "{use: tent, name: swept, lr: {sweep: [1]}}"
    few = "{use: finetune, epochs: 1}, {use: finetune, name: twin, epochs: 1, lr: 0.1}"
    table = run(f"methods=[static, bn, {tuned}, {few}]", "shots=1")
    assert set(table.query("labelled")["method"]) == {"finetune", "twin"}
    rewrite([0.5, 0.6, 0.9, 0.7, 0.4])
    without, labelled = by_shift(read(), "class")
    assert without.title.endswith("no labels") and labelled.title.endswith("1 shot")
    assert list(labelled.rows) == ["static", "finetune", "twin"]
    assert (bold(without), bold(labelled)) == ([["bn"]], [["finetune"]])
    assert [[gain.method for gain in found.gains] for found in comparisons(read())] == [
        ["bn", "static", "swept lr=1 (test sweep) (oracle)"],
        ["finetune", "static", "twin"],
    ]


def test_continual_streams_are_not_pooled_with_the_others(run):
    run("shifts=[inverse, {use: sequence, shifts: [inverse, stripe]}, stripe]")
    assert rewrite([0.2, 0.9, 0.4]) == {"static": ["20.0", "40.0", "30.0"]}
    _, continual = by_shift(read(), "class")
    assert continual.title.endswith("continual") and continual.columns == ["sequence"]


def test_the_spread_is_over_seeds_where_there_are_several(run):
    run("seeds=[0, 1]", "repeats=2", "methods=bn")
    assert rewrite([0.1, 0.5, 0.3, 0.7]) == {"bn": ["40.0 ±14.1"]}


def test_domains_get_a_column_each_and_their_mean(run):
    domains = "{sweep: [sans, bold]}"
    run(
        "data.per_pair=10",
        "train.epochs=1",
        f"holdout={{use: leave_domain_out, domain: {domains}}}",
        f"shifts={{use: domain, folder: {domains}}}",
        "methods=[static, bn]",
    )
    rewrite([0.5, 0.7, 0.4, 0.3])
    (table,) = by_domain(read(), "class")
    assert table.sheet().rows == [
        ["method", "sans", "bold", "mean"],
        ["static", "50.0", "40.0", "45.0"],
        ["bn", "70.0", "↓30.0", "50.0"],
    ]
    assert bold(table) == [["bn"], ["static"], ["bn"]]
    (found,) = comparisons(read())
    assert (found.shifts, found.gains[0].worst_shift) == (2, "bold")


def test_bold_needs_a_clear_lead_over_all_that_see_no_more(run):
    run("methods=[static, prior_filter, bn, tent]")
    for accuracies, expected, finding in [
        ([0.5, 0.8, 0.7, 0.6], ["bn", "prior_filter"], "prior_filter, which sees source images,"),
        ([0.5, 0.6, 0.7, 0.6], ["bn"], "bn does best"),
        ([0.5, 0.6, 0.702, 0.7], [], "not clearly ahead of tent."),
    ]:
        rewrite(accuracies)
        (table,) = by_shift(read(), "class")
        assert bold(table) == [expected]
        assert finding in of_setting(next(comparisons(read()))).sentence
    labels = [row[0] for row in table.sheet().rows[1:]]
    assert labels == ["No source", "static", "bn", "tent", "Source images", "prior_filter"]


def test_a_method_that_reuses_features_is_not_faster_than_the_model(run):
    run("methods=[static, lame, bn]")
    folder = RunFolder(Path("out"))
    for cell, seconds in zip(folder.manifest()["cells"], [0.94, 0.01, 1.88], strict=True):
        key = cell["key"]
        arrays = {k: v for k, v in folder.arrays(key, "").items() if k != "result"}
        folder.save(key, replace(folder.result(key), seconds=seconds), arrays)
    times = {gain.method: gain.milliseconds for gain in next(comparisons(read())).gains}
    assert times == pytest.approx({"static": 10, "lame": 10, "bn": 20})


def test_each_reports_next_command_runs_and_leads_to_a_model(zoo, tiny, learns):
    def follow(finished):
        assert finished.status == 0, finished.err
        return shlex.split(finished.out.partition("Next:")[2])[1:]

    given = ["methods=[static, adabn]", "shifts=[iid, contrast]", "--out", "my run's"]
    more_seeds = follow(zoo("run", tiny, *given))
    assert "seeds=[0, 1, 2]" in more_seeds
    export = follow(zoo(*more_seeds))
    next(Path("my run's/cells").iterdir()).unlink()
    assert follow(zoo(*follow(zoo("report", "my run's")))) == export
    table = pd.read_csv("my run's/results.csv").query("head == 'class'")
    gains = table.pivot_table("accuracy", "shift", "method").eval("adabn - static")
    assert export[:4] == ["export", "my run's", "method=adabn", f"shift={gains.idxmax()}"]
    assert zoo(*export).status == 0 and Path("model.safetensors").exists()


def test_an_earlier_reports_figures_go_unless_they_were_edited(run):
    run()
    with RunFolder(Path("out")).output.drafting() as draft:
        (draft / "figures").mkdir()
        for name in ("stale.png", "edited.png"):
            (draft / "figures" / name).write_text(name)
    Path("out/figures/edited.png").write_text("mine")
    run("--force")
    assert [path.name for path in Path("out/figures").iterdir()] == ["edited.png"]
