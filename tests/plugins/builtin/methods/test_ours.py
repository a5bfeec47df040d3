"""`auto` and `surprise_plus`, on drawn characters."""

from functools import cache

import pandas as pd
import pytest

from zoo import Labelled, Source, Target
from zoo import run as run_recipe
from zoo_builtin.methods.few_shot.surprise_plus.method import SurprisePlus

RECIPE = """
data: {use: glyphs, size: 16, per_pair: 24}
holdout: {use: unseen_classes, seen: 12}
backbone: cnn5_bn
train: {epochs: 6, lr: 3e-3, batch_size: 32}
shifts:
  - iid
  - &ordered {use: class_shift, tasks: 4}
  - &faint {use: contrast, name: faint, severity: 5}
  - {use: compose, name: both, shifts: [*ordered, *faint]}
  - {use: compose, name: single, shifts: [*faint, batches]}
  - {use: sequence, name: changing, shifts: [*faint, iid, stripe]}
methods: [static, auto, bn]
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory, shared_cache):
    folder = tmp_path_factory.mktemp("ours")
    (folder / "ours.yaml").write_text(RECIPE)
    few_shot = [
        "shifts=[inverse, &new {use: new_classes, classes: [12, 13, 14]}, "
        "{use: compose, name: both, shifts: [*new, inverse]}]",
        "methods=[static, surprise_plus, {use: finetune, layers: fc2}]",
        "shots=5",
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ZOO_CACHE", str(shared_cache))
        tables = [
            run_recipe(folder / "ours.yaml", overrides, out=folder / str(place), device="cpu")
            for place, overrides in enumerate([[], few_shot])
        ]
    return (
        pd.concat(tables)
        .query("head == 'class'")
        .set_index(["shots", "shift", "method"])
        .sort_index()
    )


def test_auto_leaves_clean_images_alone_and_helps_with_order_and_low_contrast(results):
    scores = results.loc[0]["accuracy"].unstack()
    gains = scores["auto"] - scores["static"]
    assert gains["iid"] == 0 and gains["class_shift"] > 0.01
    assert (gains[["faint", "both", "single", "changing"]] > 0.1).all()
    assert scores["auto"]["class_shift"] > scores["bn"]["class_shift"] + 0.1


@pytest.fixture(scope="module")
def scores_under(tmp_path_factory, results):
    """Accuracies, and auto's explanations, with this shift in the place of RECIPE's `faint`."""
    folder = tmp_path_factory.mktemp("other")

    @cache
    def scores_under(shift):
        table = results.loc[0]
        if shift != "contrast":
            use = f"{shift}, severity: null" if shift == "impulse_noise" else shift  # EMNIST-DA's.
            recipe = RECIPE.replace("contrast, name: faint, severity: 5", f"{use}, name: faint")
            (folder / "r.yaml").write_text(recipe)
            table = run_recipe(folder / "r.yaml", out=folder / shift, device="cpu")
            table = table.query("head == 'class'").set_index(["shift", "method"])
        table = table.rename(index={"faint": "changed"})
        return table["accuracy"].unstack(), table["explanation"].unstack()["auto"]

    return scores_under


MILD_NOISE = "This noise costs the model 10 points in all, and moments win back few of them."
BY_PROCESSOR = "The lead is 2 to 6 points, by how a processor rounds in training. So not strict."


def fails(*arguments, reason):
    return pytest.param(*arguments, marks=pytest.mark.xfail(reason=reason, strict=True))


@pytest.mark.parametrize(
    ("shift", "stream"),
    [
        *(("inverse", stream) for stream in ("changed", "both", "single", "changing")),
        ("impulse_noise", "both"),
        *(fails("impulse_noise", s, reason=MILD_NOISE) for s in ("changed", "single", "changing")),
    ],
)
def test_auto_helps_with_every_shift(scores_under, shift, stream):
    scores = scores_under(shift)[0].loc[stream]
    assert scores["auto"] - scores["static"] > 0.1


@pytest.mark.parametrize(
    ("shift", "stream"),
    [
        *(("contrast", stream) for stream in ("class_shift", "both")),
        pytest.param("contrast", "single", marks=pytest.mark.xfail(reason=BY_PROCESSOR)),
        *(("inverse", stream) for stream in ("both", "single")),
        ("impulse_noise", "both"),
        fails("impulse_noise", "single", reason=MILD_NOISE),
    ],
)
def test_auto_beats_bn_on_ordered_and_single_images(scores_under, shift, stream):
    scores = scores_under(shift)[0].loc[stream]
    assert scores["auto"] > scores["bn"] + 0.05


@pytest.mark.parametrize("shift", ["inverse", "impulse_noise", "contrast"])
def test_auto_names_both_changes(scores_under, shift):
    said = scores_under(shift)[1]
    assert said["changed"].startswith("It found that the images' appearance changed")
    assert "both appearance and the mix" in said["both"]


def test_auto_does_no_harm_on_one_draw_of_noisy_ordered_classes(scores_under):
    scores = scores_under("impulse_noise")[0].loc["both"]
    assert scores["auto"] >= scores["static"]


def test_auto_helps_on_average_where_classes_are_ordered_and_noise_costs_little(tmp_path):
    """One draw of 288 images can still fall a point or two below."""
    (tmp_path / "ours.yaml").write_text(RECIPE)
    noise = "{use: impulse_noise, severity: null}"
    mild = f"shifts={{use: compose, shifts: [{{use: class_shift, tasks: 4}}, {noise}]}}"
    table = run_recipe(tmp_path / "ours.yaml", [mild, "repeats=5"], device="cpu")
    table = table.query("head == 'class'")
    scores = table.groupby("method")["accuracy"].mean()
    assert scores["bn"] < scores["static"] - 0.05 and scores["auto"] > scores["static"] + 0.01
    assert table["explanation"].str.contains("both appearance and the mix of labels").any()


def test_auto_says_what_it_decided(results):
    said = results.loc[0].xs("auto", level="method")["explanation"]
    assert "nothing changed for 100%" in said["iid"]
    assert said["class_shift"].startswith("It found that the mix of labels changed")
    assert said["faint"].startswith("It found that the images' appearance changed")
    assert "nothing changed" in said["changing"] and "appearance changed" in said["changing"]


def test_a_stream_of_single_images_is_recorded_as_such(results):
    assert results.loc[0, "single", "auto"]["batch_size"] == 1


WEAKER_MODEL = "Some processors train a model on which the gain is 34 points. So not strict."


@pytest.mark.parametrize(
    "shift",
    ["new_classes", "both", pytest.param("inverse", marks=pytest.mark.xfail(reason=WEAKER_MODEL))],
)
def test_surprise_plus_gains_much(results, shift):
    scores = results.loc[5, shift]["accuracy"]
    assert scores["surprise_plus"] > scores["static"] + 0.4


def test_surprise_plus_repairs_what_changed(results):
    scores, said = (results.loc[5][column].unstack() for column in ("accuracy", "explanation"))
    assert (scores["surprise_plus"] > scores["static"] + 0.25).all()
    repairs = {
        s: ("first layers" in t, "new classes: 3" in t) for s, t in said["surprise_plus"].items()
    }
    assert repairs == {"inverse": (True, False), "new_classes": (False, True), "both": (True, True)}
    kept = results.loc[5, "new_classes"]["source_accuracy"]
    assert kept["surprise_plus"] >= kept["finetune"]


def test_surprise_plus_leaves_a_model_alone_that_does_as_well_as_ever(tmp_path):
    (tmp_path / "ours.yaml").write_text(RECIPE)
    overrides = ["shifts=[iid]", "methods=[static, surprise_plus]", "shots=3"]
    table = run_recipe(tmp_path / "ours.yaml", overrides, device="cpu").query("head == 'class'")
    assert table["accuracy"].nunique() == 1 and "unchanged" in table["explanation"].iloc[1]


def test_surprise_plus_refits_the_classifier_to_familiar_images_that_it_misses(model, seen_by):
    images, options = seen_by(model), SurprisePlus()
    answers = {head: scores.argmax(1) for head, scores in images.batch.logits.items()}
    right = Labelled(images.batch, answers)
    method = options.begin(model, options.calibrate(model, Source(images, right)))
    method.fit(Target(support=images))
    assert "often missed" in method.explain()
    assert not method.export().heads["class"].weight.equal(model.heads["class"].weight)


@pytest.mark.parametrize("batch_size", [1, 7, 64])
def test_auto_counts_a_videos_scene_once(tmp_path, results, batch_size):
    (tmp_path / "ours.yaml").write_text(RECIPE)
    shifts = (
        "shifts=[&video {use: video, frames: 12, scenes: 40, jitter: 0.06, noise: 0.005}, "
        "{use: compose, name: faint, shifts: [{use: contrast, severity: 5}, *video]}]"
    )
    overrides = [shifts, "methods=[static, auto]", f"batch_size={batch_size}", "repeats=3"]
    table = run_recipe(tmp_path / "ours.yaml", overrides, device="cpu").query("head == 'class'")
    scores = table.groupby(["shift", "method"])["accuracy"].mean().unstack()
    gains = scores["auto"] - scores["static"]
    assert gains["video"] > -0.01 and gains["faint"] > 0.1
