import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm

from zoo import Model
from zoo.bench.store import RunFolder

PROBES = """
import torch
from zoo import Method

class Crash(Method):
    def predict(self, batch):
        raise KeyError("oops")

class Diverge(Method):
    def predict(self, batch):
        return {head: logits * torch.nan for head, logits in batch.logits.items()}

class Vandal(Method):
    def predict(self, batch):
        handed = (batch.images, batch.features, *batch.logits.values())
        for tensor in (*self.model.parameters(), *handed):
            tensor.zero_()
        return batch.logits

class Peeks(Crash):
    oracle = True

class FewShot(Method):
    support = "required"

    def fit(self, target):
        assert target.stream is None and target.validation is None
        self.labels, self.images = target.support.labels["class"], target.support.batch.images

    def predict(self, batch):
        return batch.logits

    def arrays(self):
        return {"labels": self.labels.numpy(), "images": self.images.numpy()}
"""


@pytest.fixture
def probes(install):
    names = {"crash": "Crash", "diverge": "Diverge", "vandal": "Vandal", "few": "FewShot"}
    install("probes", PROBES, methods=names | {"peeks": "Peeks"})


def stored(out, prefix):
    folder = RunFolder(Path(out))
    return {
        (cell["method"], cell["shift"], cell["shots"]): folder.arrays(cell["key"], prefix)
        for cell in folder.manifest()["cells"]
    }


def test_a_run_stores_what_the_design_promises(zoo, tiny, learns):
    finished = zoo("run", tiny, "methods=[static, tau_norm, bn, tent]", "--out", "out")
    table = pd.read_csv("out/results.csv")
    assert finished.status == 0 and "Running 4 cells" in finished.err
    assert list(table)[:14] == [
        *("data", "holdout", "backbone", "shift", "shots", "batch_size", "method", "seed"),
        *("repeat", "head", "accuracy", "n", "seconds", "oracle"),
    ]
    assert list(table["head"]) == ["class", "attribute", "pair"] * 4
    assert (table["n"] == 94).all()  # The last batch, of one image, counts.
    manifest = json.loads(Path("out/run.json").read_text())
    assert manifest["format"] == 3 and {"torch", "shiftzoo"} <= set(manifest["versions"])
    assert "\x1b" not in finished.err + finished.out

    predicted, labels = (stored("out", kind)["bn", "iid", 0] for kind in ("prediction/", "label/"))
    right = [predicted[head] == labels[head] for head in ("class", "attribute")]
    expected = [*np.mean(right, 1), np.all(right, 0).mean()]
    assert list(table.query("method == 'bn'")["accuracy"]) == pytest.approx(expected)


def test_a_run_learns_its_classes_and_adapting_wins_back_a_shift(run, learns):
    shifts = "shifts=[iid, {use: contrast, severity: 5}]"
    table = run("methods=[static, bn, tent]", shifts).query("head == 'class'")
    scores = table.pivot(index="shift", columns="method", values="accuracy")
    assert (scores.loc["iid"] > 0.7).all()
    assert (scores.loc["contrast", ["bn", "tent"]] > scores.loc["contrast", "static"] + 0.2).all()


def test_a_cell_is_the_same_alone_and_in_a_sweep(run, learns, probes):
    method, shift = "{use: tent, lr: 0.1}", "{use: fog, severity: 2}"
    run(f"methods=[{method}, static]", f"shifts={shift}", out="alone")
    run(f"methods=[vandal, bn, {method}, static]", f"shifts=[class_shift, {shift}]", out="among")
    alone, among = stored("alone", "prediction/"), stored("among", "prediction/")
    for cell, predictions in alone.items():
        np.testing.assert_equal(predictions, among[cell])


def test_frozen_methods_compute_each_images_features_once(run, learns, monkeypatch):
    run(out="train")
    seen, features = [], Model.features
    monkeypatch.setattr(
        Model, "features", lambda m, x, *a: seen.append(len(x)) or features(m, x, *a)
    )
    table = run(
        "methods=[static, {use: tau_norm, tau: 1}]", "shifts=[iid, class_shift]", "repeats=3"
    )
    assert sum(seen) == 94
    assert table.query("method == 'static' and head == 'class'")["accuracy"].nunique() == 1


def test_activations_too_large_to_keep_are_computed_by_the_batch(run, learns, monkeypatch):
    kept = run(out="kept")["accuracy"]
    monkeypatch.setattr("zoo.data.activations.BUDGET_BYTES", 100)
    assert list(run()["accuracy"]) == list(kept)


def test_failed_cells_are_reported_and_the_rest_go_on(zoo, tiny, probes):
    finished = zoo("run", tiny, "methods=[crash, diverge, static]", "--out", "out")
    table = pd.read_csv("out/results.csv").query("head == 'class'").set_index("method")
    assert finished.status == 1 and "failed" in finished.out
    assert list(table["status"]) == ["failed", "failed", "ok"]
    assert list(table["accuracy"].isna()) == [True, True, False]
    assert "KeyError" in table["error"]["crash"] and "not finite" in table["error"]["diverge"]


def test_training_that_diverges_fails_its_cells(run):
    table = run("train={optimizer: sgd, lr: 1e30}", "backbone=cnn5", status=1)
    assert table["error"].str.contains("diverged").all()


def test_a_second_run_computes_only_what_is_new(run):
    run()
    (first,) = Path("out/cells").iterdir()
    written = first.stat().st_mtime_ns
    assert set(run("methods=[static, bn]")["method"]) == {"static", "bn"}
    assert first.stat().st_mtime_ns == written


def test_damaged_files_are_made_again(run, learns, own_cache):
    expected = run()["accuracy"]
    for pattern in ("out/cells/*.npz", "cache/models/*/*.safetensors", "cache/images/*/pixels.u8"):
        (path,) = Path().glob(pattern)
        path.write_bytes(path.read_bytes()[:100])
    assert list(run()["accuracy"]) == list(expected)


@pytest.mark.parametrize("other", ["methods=bn", "train.epochs=1", "data.per_pair=6", "--smoke"])
def test_another_recipes_results_are_never_overwritten(run, zoo, tiny, other):
    run()
    before = {path: path.read_bytes() for path in Path("out").rglob("*.*")}
    refused = zoo("run", tiny, other, "--out", "out")
    assert refused.status == 2 and "Choose another --out" in refused.err
    assert before == {path: path.read_bytes() for path in Path("out").rglob("*.*")}


def test_nor_are_a_strangers_files(zoo, tiny):
    Path("results.csv").write_text("mine")
    assert zoo("run", tiny, "--out", ".").status == 2
    assert Path("results.csv").read_text() == "mine"


def test_one_folder_has_one_writer(zoo, tiny):
    with RunFolder(Path("out")).claimed():
        assert "Another run" in zoo("run", tiny, "--out", "out").err


def test_a_newer_format_is_refused(zoo):
    Path("run.json").write_text('{"format": 99}')
    assert "newer zoo" in zoo("report", ".").err


def test_every_method_gets_the_same_support_set_from_outside_the_stream(run, probes):
    table = run("methods=[static, few, {use: few, name: twin}]", "shots={sweep: [0, 1, 2]}")
    assert set(table.query("shots == 0")["method"]) == {"static"}
    assert table["source_accuracy"].notna().tolist() == (table["method"] != "static").tolist()
    arrays = stored("out", "method/")
    one, two = arrays["few", "iid", 1], arrays["few", "iid", 2]
    np.testing.assert_equal(two, arrays["twin", "iid", 2])
    assert list(np.bincount(two["labels"])) == [2] * 47
    assert {image.tobytes() for image in one["images"]} < {i.tobytes() for i in two["images"]}


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["methods=few"], "needs labelled images"),
        (["methods=few", "shots=50"], "50 shots are more than"),
        (["holdout={use: unseen_pairs, min_images: 6}"], "Too few pairs"),
        (
            [
                "methods=peeks",
                "data.per_pair=10",
                "holdout={use: leave_domain_out, test: 1}",
                "shifts=domain",
            ],
            "'domain' does not suit",
        ),
    ],
)
def test_what_the_data_cannot_give_is_refused_before_training(
    zoo, tiny, probes, own_cache, overrides, words
):
    refused = zoo("run", tiny, *overrides)
    assert refused.status == 2 and words in refused.err
    assert not (own_cache / "models").exists()


def test_missing_weights_are_found_before_any_training(zoo, tiny, own_cache, monkeypatch):
    create = timm.create_model

    def offline(name, pretrained, **options):
        if pretrained:
            raise ConnectionError("no route")
        return create(name, **options)

    monkeypatch.setattr(timm, "create_model", offline)
    methods = "methods=[{use: static, name: scratch, pretrained: false}, static]"
    refused = zoo("run", tiny, "backbone=resnet18", methods)
    assert refused.status == 2 and "--smoke" in refused.err and "Training" not in refused.err


def test_validation_can_stand_in_for_the_test_split(run):
    run(out="test")
    assert set(run("split=validation")["n"]) == {38}
    test, validation = (stored(out, "")["static", "iid", 0]["image"] for out in ("test", "out"))
    assert not set(test) & set(validation)


def test_a_smoke_run_needs_neither_data_nor_weights_and_says_so(zoo):
    few = ["methods=[static, tent]", "holdout=unseen_pairs", "shifts={use: class_shift}"]
    finished = zoo("run", "mitstates_continual", *few, "data.root=nowhere", "--smoke")
    (out,) = Path("runs").iterdir()
    assert finished.status == 0 and "Smoke run" in finished.out
    assert set(pd.read_csv(out / "results.csv")[["data", "smoke"]].itertuples(False)) == {
        ("glyphs", True)
    }
    assert "Smoke run" in (out / "report.html").read_text()


@pytest.mark.gpu
def test_every_kind_of_method_runs_on_a_gpu(zoo, tiny):
    learned = ", ".join(f"{{use: {m}, epochs: 1}}" for m in ("ttt", "arm_cml", "lstm", "hebb"))
    methods = f"methods=[static, tau_norm, tent, {learned}]"
    finished = zoo("run", tiny, methods, "shifts=[iid, glass_blur]", "train.augment=[flip, crop]")
    assert finished.status == 0, finished.err
