import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from zoo import load
from zoo.core.contracts.resize import Resize
from zoo.data.reading import as_shown


@pytest.fixture
def job(zoo, own):
    def job(command, target, *more, status=0):
        finished = zoo(command, own.model, "--source", own.source, "--target", target, *more)
        assert finished.status == status, finished.err
        return finished

    return job


@pytest.mark.parametrize(
    ("target", "level", "method"),
    [("clean", "none", "static"), ("flat_fog", "low", "auto"), ("rings", "high", "auto")],
)
def test_diagnose_finds_the_level(job, own, target, level, method):
    found = json.loads(job("diagnose", getattr(own, target), "--json").out)
    assert (found["shifted"], found["level"], found["recommended"]) == (
        level != "none",
        level,
        method,
    )
    assert list(found["surprise"]) == ["conv1", "conv2", "conv3", "fc1", "fc2"]


def test_the_most_surprising_images_are_the_odd_ones_and_names_stay_text(job, own):
    text = job("diagnose", own.new, "--out", "page.html").out
    assert text.partition("Most surprising")[2].count("/fork/") == 5
    assert "[red]" in job("diagnose", own.clean / "[red]").out
    job("diagnose", own.clean / "<script>", "--out", "page.html")
    page = Path("page.html").read_text()
    assert "&lt;script&gt;" in page and "<script>" not in page


def test_adapt_without_labels_wins_back_fog_and_spares_clean_images(job, own, accuracy):
    finished = job("adapt", own.flat_fog, "--out", "fog.safetensors")
    assert "appearance changed" in finished.out and "not measured" in finished.out
    assert accuracy(own.model, own.fog) < 0.6 and accuracy("fog.safetensors", own.fog) > 0.9
    job("adapt", own.clean, "--no-labels", "--out", "clean.safetensors")
    assert accuracy("clean.safetensors", own.clean) == accuracy(own.model, own.clean) > 0.95


def test_adapt_with_labels_learns_new_classes_and_matches_old_ones_by_name(job, own, accuracy):
    finished = job("adapt", own.new, "--out", "new.safetensors")
    assert "10 held-out images: 50.0% before, 100.0% after" in finished.out
    assert load("new.safetensors").classes["class"] == ["<script>", "=1+1", "Ring", "[red]", "fork"]
    assert accuracy("new.safetensors", own.new) == 1


def test_adapt_warns_of_harm(job, own):
    finished = job("adapt", own.rings, "--method", "tent", "--out", "a.safetensors")
    assert "did harm" in finished.err and "100.0% before" in finished.out


@pytest.mark.parametrize(
    ("method", "least"), [("adabn", 0.9), ("{use: flextune, epochs: 2}", 0.4), ("shot", 0.6)]
)
def test_other_kinds_of_method_win_back_fog(job, own, accuracy, method, least):
    text = job("adapt", own.fog, "--method", method, "--out", "a.safetensors").out
    before, after = (accuracy(model, own.more_fog) for model in (own.model, "a.safetensors"))
    assert before < 0.3 and after > least
    reported = re.search(r"([\d.]+)% before, ([\d.]+)% after", text).groups()
    assert [float(figure) / 100 for figure in reported] == pytest.approx([before, after], abs=0.15)


def test_em_moves_only_the_prior_and_towards_the_targets_class(job, own):
    job("adapt", own.rings, "--method", "em", "--out", "a.safetensors")
    source, adapted = load(own.model), load("a.safetensors")
    torch.testing.assert_close(adapted.body.state_dict(), source.body.state_dict())
    blank = torch.zeros(1, source.width)
    priors = [model.classify(blank)["class"].softmax(1)[0] for model in (source, adapted)]
    ring = source.classes["class"].index("Ring")
    assert priors[0][ring] < 0.4 and priors[1][ring] > 0.9


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("lame", "cannot be exported"),
        ("ttt", "trains a source model of its own"),
        ("finetune", "needs labels"),
        ("tnet", "Did you mean 'tent'"),
    ],
)
def test_unsuitable_methods_are_refused_before_any_work(job, own, method, message):
    finished = job("adapt", own.flat_fog, "--method", method, "--out", "a.safetensors", status=2)
    assert message in finished.err and not list(Path().iterdir())


def test_no_command_overwrites_its_input(job, zoo, own):
    before = own.model.read_bytes()
    Path("link").symlink_to(own.model)
    assert "never overwrites" in job("adapt", own.fog, "--out", "link", status=2).err
    assert zoo("predict", own.model, own.fog, "--out", own.model).status == 2
    assert own.model.read_bytes() == before


def test_a_fresh_process_and_onnxruntime_predict_the_same(job, own):
    runtime = pytest.importorskip("onnxruntime")
    job("adapt", own.flat_fog, "--out", "a.safetensors", "--onnx")
    command = ["predict", "a.safetensors", own.fog, "--out", "p.csv", "--device", "cpu"]
    subprocess.run([sys.executable, "-m", "zoo", *command], check=True)
    table, session = pd.read_csv("p.csv"), runtime.InferenceSession("a.onnx")
    record = json.loads(session.get_modelmeta().custom_metadata_map["zoo"])
    resize = Resize(*record["shape"])
    images = np.stack([as_shown(Image.open(path), resize) for path in table["path"]])
    (logits,) = session.run(None, {"images": images.transpose(0, 3, 1, 2) / np.float32(255)})
    assert list(table) == ["path", "class", "confidence"] and "'=1+1" in set(table["class"])
    assert [record["classes"]["class"][k] for k in logits.argmax(1)] == list(
        table["class"].str.lstrip("'")
    )
    assert torch.tensor(logits).softmax(1).amax(1).tolist() == pytest.approx(
        list(table["confidence"]), abs=1e-4
    )


def test_unreadable_images_are_all_named_and_can_be_skipped(job, zoo, own):
    shutil.copytree(own.clean, "field")
    Path("field/Ring/empty.jpg").touch()
    Path("field/Ring/cut.png").write_bytes(next(own.clean.glob("Ring/*")).read_bytes()[:60])
    for refused in (
        job("adapt", "field", "--out", "a.safetensors", status=2),
        zoo("train", "field", "--backbone", "cnn5", "--out", "a.safetensors"),
        zoo("predict", own.model, "field", "--out", "p.csv"),
    ):
        assert refused.status == 2
        assert all(word in refused.err for word in ("empty.jpg", "cut.png", "--skip-unreadable"))
    assert len(pd.read_csv("p.csv")) == 80
    job("adapt", "field", "--out", "a.safetensors", "--skip-unreadable")
    assert zoo("predict", own.model, "field", "--out", "p.csv", "--skip-unreadable").status == 0


def test_a_class_called_dot_dot_names_no_file(zoo, own, tmp_path):
    rows = [
        f"{path},{'../x' if path.parent.name == 'Ring' else 'y'}" for path in own.clean.glob("*/*")
    ]
    Path("work").mkdir()
    Path("work/labels.csv").write_text("\n".join(["path,class", *rows]))
    options = ["--backbone", "cnn5_bn", "--size", 12, "--epochs", 5, "--out", "work/m.safetensors"]
    assert zoo("train", "work/labels.csv", *options).status == 0
    assert zoo("predict", "work/m.safetensors", own.rings, "--out", "work/p.csv").status == 0
    assert "../x" in set(pd.read_csv("work/p.csv")["class"])
    assert [path.name for path in tmp_path.iterdir()] == ["work"]


def test_a_runs_models_can_be_saved_and_used_in_a_recipe(run, zoo):
    table = run("methods=[static, auto, lame]", "shifts=[iid, inverse]").query("head == 'class'")
    assert "Say which shift" in zoo("export", "out", "method=auto", "--out", "a.safetensors").err
    assert (
        "cannot be exported"
        in zoo("export", "out", "method=lame", "shift=iid", "--out", "a.safetensors").err
    )
    assert zoo("export", "out", "--out", "source.safetensors").status == 0
    assert (
        zoo("export", "out", "method=auto", "shift=inverse", "--out", "auto.safetensors").status
        == 0
    )
    scores = table.query("shift == 'inverse'").set_index("method")["accuracy"]
    for name, method in (("source", "static"), ("auto", "auto")):
        options = [
            f"backbone={{use: trained, file: {name}.safetensors}}",
            "train.epochs=0",
            "shifts=[inverse]",
        ]
        assert run(*options, out=name)["accuracy"][0] == pytest.approx(
            scores[method], abs=0.03 * (name == "auto")
        )
    source, auto = (load(f"{n}.safetensors").body[0][0].weight for n in ("source", "auto"))
    assert torch.equal(auto, -source)  # That alone undoes the inversion.


@pytest.mark.xfail(
    strict=True,
    raises=AssertionError,
    reason="Negating the first layer undoes this inversion, so its moments need no correction.",
)
def test_autos_export_for_inverted_images_has_other_running_statistics(run, zoo):
    run("methods=[static, auto]", "shifts=[inverse]")
    zoo("export", "out", "--out", "source.safetensors")
    zoo("export", "out", "method=auto", "--out", "auto.safetensors")
    assert not torch.equal(
        *(load(f"{n}.safetensors").body[0][1].running_mean for n in ("source", "auto"))
    )
