"""`zoo evaluate`, `zoo label`, and the tables of labels between them."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import zoo as library


@pytest.fixture
def evaluate(zoo, own):
    def evaluate(target, *more):
        finished = zoo("evaluate", own.model, target, "--json", *more)
        assert finished.status == 0, finished.err
        return json.loads(finished.out)

    return evaluate


def fill(file):
    table = pd.read_csv(file)
    table["class"] = [Path(path).parent.name for path in table["path"]]
    table.to_csv(file, index=False)
    return table


@pytest.fixture
def filled(own):
    """The table that `zoo label` writes for the fogged images, as a person fills it in."""
    library.label(library.load(own.model), own.fog, budget=16, out="l.csv")
    return fill("l.csv")


def test_with_labels_the_figures_are_those_of_the_predictions(evaluate, zoo, own):
    answers = library.predict(library.load(own.model), own.fog)
    rows = [(Path(p.path).parent.name, p.labels["class"], p.confidences["class"]) for p in answers]
    table = pd.DataFrame(rows, columns=["label", "answer", "confidence"])
    hits, found = table["label"] == table["answer"], evaluate(own.fog)
    assert found["basis"] == "labels" and found["low"] < hits.mean() < found["high"]
    assert found["accuracy"] == pytest.approx(hits.mean())
    assert found["confidence"] == pytest.approx(table["confidence"].mean(), abs=1e-4)
    recalls = hits.groupby(table["label"]).mean()
    assert {name: own["value"] for name, own in found["recall"].items()} == recalls.to_dict()
    assert {name: own["recall"] for name, own in found["per_class"].items()} == recalls.to_dict()
    assert found["balanced_accuracy"]["value"] == pytest.approx(recalls.mean())
    wrong = table[~hits].value_counts(["label", "answer"]).to_dict()
    assert {(label, answer): n for label, answer, n in found["confusions"]} == wrong
    assert "[red]" in zoo("evaluate", own.model, own.fog).out


@pytest.mark.parametrize("target", ["clean", "fog"])
def test_an_estimate_holds_the_truth_and_reads_no_labels(evaluate, own, accuracy, target):
    folder = getattr(own, target)
    found = evaluate(folder, "--no-labels", "--source", own.source)
    assert found["basis"] == "estimate" and not found["labelled"] and not found["recall"]
    assert {own["recall"] for own in found["per_class"].values()} == {None}
    assert found["low"] <= accuracy(own.model, folder) <= found["high"]
    assert found["accuracy"] == pytest.approx(accuracy(own.model, folder), abs=0.1)


def test_an_estimate_ignores_the_models_temperature(own):
    model = library.load(own.model)
    usual = library.evaluate(model, own.flat_fog, own.source)
    for parameter in model.heads.parameters():
        parameter.data /= 4
    cooled = library.evaluate(model, own.flat_fog, own.source)
    assert cooled.confidence < usual.confidence - 0.05
    assert cooled.accuracy == pytest.approx(usual.accuracy, abs=0.02)


def test_it_says_when_it_cannot_tell(evaluate, zoo, own, noise):
    unrelated = evaluate(noise, "--source", own.source)
    assert "resemble no class" in unrelated["cannot_tell"] and unrelated["accuracy"] is None
    one = next(own.clean.glob("*/*"))
    text = zoo("evaluate", own.model, one).out
    assert "cannot tell" in text and "%" not in text
    assert [evaluate(one)[name] for name in ("accuracy", "low", "high")] == [None] * 3


def test_copies_do_not_narrow_an_interval(evaluate, own):
    for path in own.fog.glob("*/*"):
        Path("copies", path.parent.name).mkdir(parents=True, exist_ok=True)
        for number in range(4):
            shutil.copy(path, Path("copies", path.parent.name, f"{number}-{path.name}"))
    once, often = evaluate(own.fog), evaluate("copies")
    assert often["images"] == 320 and often["accuracy"] == once["accuracy"]
    assert often["high"] - often["low"] == pytest.approx(once["high"] - once["low"], abs=0.02)


def test_label_writes_an_empty_table_and_a_sheet_and_never_overwrites_labels(zoo, own):
    command = ["label", own.model, own.clean, "--teach", "--out", "l.csv", "--budget"]
    assert zoo(*command, 5).status == zoo(*command, 12).status == 0
    table = pd.read_csv("l.csv")
    assert table["path"].nunique() == 12 and table["class"].isna().all()
    assert table["purpose"].value_counts().to_dict() == {"teach": 9, "check": 3}
    assert len({Path(path).parent for path in table["path"]}) == 4
    page = Path("l.html").read_text()
    assert page.count("data:image/png") == 12 and "<script>" not in page
    table.assign(**{"class": "Ring"}).to_csv("l.csv", index=False)
    assert "never overwrites" in zoo(*command, 12).err and "Ring" in Path("l.csv").read_text()


@pytest.mark.parametrize("budget", [0, 81])
def test_a_budget_beyond_the_images_is_refused(zoo, own, budget):
    finished = zoo("label", own.model, own.clean, "--budget", budget, "--out", "l.csv")
    assert finished.status == 2 and "between 1 and 80" in finished.err


def test_only_the_random_labels_measure(evaluate, own, filled):
    assert evaluate(own.fog, "--labels", "l.csv")["labelled"] == 16
    library.label(library.load(own.model), own.fog, budget=16, out="teach.csv", teach=True)
    table = fill("teach.csv")
    table.drop(columns="draw").to_csv("old.csv", index=False)
    for file in ("teach.csv", "old.csv"):
        found = evaluate(own.fog, "--labels", file)
        assert found["labelled"] == 4 and "12 labels are no random sample" in found["explanation"]


def test_a_table_of_ones_own_measures_only_if_it_is_like_the_folder(evaluate, own):
    paths = pd.DataFrame({"path": sorted(own.clean.glob("*/*"))})
    for rows, count in ((paths.sample(20, random_state=0), 20), (paths[:20], 0)):
        rows.to_csv("own.csv", index=False)
        fill("own.csv")
        found = evaluate(own.clean, "--labels", "own.csv")
        assert (found["labelled"], found["basis"]) == (count, "labels" if count else "estimate")


def test_a_second_round_extends_the_first_until_the_accuracy_is_known(
    evaluate, zoo, own, filled, accuracy
):
    first = evaluate(own.fog, "--labels", "l.csv")
    command = shlex.split(
        zoo("evaluate", own.model, own.fog, "--labels", "l.csv").out.split("\n")[-2]
    )
    assert zoo(*command[1:]).status == 0
    table = pd.read_csv(command[-1])
    assert table["path"].nunique() == 16 + first["more_labels"]
    pd.testing.assert_frame_equal(table[:16].replace("'=1+1", "=1+1"), filled)
    assert evaluate(own.fog, "--labels", command[-1]) == first
    fill(command[-1]).sort_values("path").to_csv("sorted.csv", index=False)
    second = evaluate(own.fog, "--labels", "sorted.csv")
    assert first["low"] <= second["low"] <= accuracy(own.model, own.fog) <= second["high"]
    assert second["high"] - second["low"] < 0.13


def test_a_skipped_row_widens_the_interval(evaluate, own, filled):
    whole = evaluate(own.fog, "--labels", "l.csv")
    filled[3:].to_csv("l.csv", index=False)
    found = evaluate(own.fog, "--labels", "l.csv")
    assert found["labelled"] == 13 and "3 more were drawn" in found["explanation"]
    assert found["high"] - found["low"] > whole["high"] - whole["low"]


def test_two_models_are_compared_by_labels_where_they_differ(evaluate, zoo, own, accuracy):
    blind = library.load(own.model)
    blind.heads["class"].bias[0] -= 1000
    library.save(blind, "blind.safetensors")
    against = ["--against", "blind.safetensors"]
    truth = accuracy(own.model, own.clean) - accuracy("blind.safetensors", own.clean)
    unknown = evaluate(own.clean, "--no-labels", *against)
    assert unknown["gain"] is None and unknown["gain_high"] == unknown["disagreement"]
    assert (
        zoo("label", own.model, own.clean, *against, "--budget", 10, "--out", "l.csv").status == 0
    )
    answers = {
        p.path: p.labels["class"] for p in library.predict(library.load(own.model), own.clean)
    }
    picked = {answers[str(Path(path).resolve())] for path in fill("l.csv")["path"]}
    assert picked == {blind.classes["class"][0]}
    found = evaluate(own.clean, "--labels", "l.csv", *against)
    assert 0 < found["gain_low"] <= truth <= found["gain_high"] + 1e-9 and not found["more_labels"]
    assert found["basis"] == "estimate" and "is better" in found["comparison"]
    whole = library.evaluate(blind, own.clean, against=library.load(own.model))
    assert whole.gain == pytest.approx(-truth) and whole.gain_high < 0
    lost = whole.per_class[blind.classes["class"][0]]
    assert lost["recall"] == 0 and lost["against"]["recall"] > 0.9


def test_another_mix_of_classes_is_named(evaluate, own):
    assert "more of Ring (100%, from 25%)" in evaluate(own.rings)["other_mix"]
    assert evaluate(own.clean)["other_mix"] is None


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text, root: text.replace(",", ";").replace("\n", "\r\n"),
        lambda text, root: "\ufeffMy labels\n\n" + text.replace("path,class", "Path,Class"),
        lambda text, root: text.replace(f"{root}/", ""),
        lambda text, root: text.replace(str(root), "/moved/away"),
        lambda text, root: text.replace(",Ring,check", ", ring ,Check") + ",,\n",
    ],
)
def test_a_table_as_people_save_it_gives_the_same(evaluate, own, filled, rewrite):
    Path("saved.csv").write_text(rewrite(Path("l.csv").read_text(), own.fog), newline="")
    assert evaluate(own.fog, "--labels", "saved.csv") == evaluate(own.fog, "--labels", "l.csv")


def test_tables_that_label_nothing_here_are_refused(zoo, own, filled):
    assert "none of the images" in zoo("evaluate", own.model, own.clean, "--labels", "l.csv").err
    filled.assign(**{"class": np.nan}).to_csv("l.csv", index=False)
    assert "no row with a label" in zoo("evaluate", own.model, own.fog, "--labels", "l.csv").err


def test_adapt_learns_from_the_table_and_the_rest(zoo, own, filled, accuracy):
    options = ["--source", own.source, "--labels", "l.csv", "--out", "a.safetensors", "--json"]
    found = json.loads(zoo("adapt", own.model, "--target", own.fog, *options).out)
    assert found["verdict"] == "adapted" and found["basis"] == "labels"
    assert "without labels helps" in found["reason"] and "from the labels" in found["reason"]
    assert accuracy("a.safetensors", own.more_fog) > 0.8


@pytest.mark.xfail(
    strict=True, raises=AssertionError, reason="auto gets every label right, so refit is not kept."
)
def test_adapt_holds_out_four_labels_and_refits_to_the_others(zoo, own, filled, accuracy):
    options = ["--source", own.source, "--labels", "l.csv", "--out", "a.safetensors", "--json"]
    found = json.loads(zoo("adapt", own.model, "--target", own.fog, *options).out)
    assert found["verdict"] == "adapted" and found["held_out"] == 4
    assert "16 labelled images and the clusters of 64 others" in found["explanation"]
