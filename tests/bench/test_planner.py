from pathlib import Path

import pytest

from zoo import ZooError
from zoo.bench.checks import check
from zoo.bench.planner import plan
from zoo.bench.recipe.bundled import bundled
from zoo.bench.recipe.load import load
from zoo.bench.recipe.smoke import smoke
from zoo.bench.runner import planning

VIT = "backbone={use: timm, model: test_vit}"
BENCHMARKS = sorted(Path(__file__).parents[2].glob("benchmarks/recipes/*.yaml"))


def test_methods_share_the_phases_that_they_begin_with(tiny):
    methods = "methods=[static, tent, lstm, {use: lstm, name: tuned, tune: class_shift}]"
    models = plan(load(tiny, [methods, "repeats=3"])).models
    assert [[phase.title for phase in model.phases] for model in models] == [
        ["source"],
        ["source", "lstm"],
        ["source", "lstm", "tuned"],
    ]


@pytest.mark.xfail(strict=True, reason="The default rate depends on the model, which no key sees.")
def test_a_rate_that_is_the_default_keeps_the_key(tiny):
    plans = (plan(load(tiny, ["methods=tent", *own])) for own in ([], ["methods.lr=2.5e-4"]))
    assert len({one.cells[0].key for one in plans}) == 1


def test_keys_follow_options_and_seeds_but_not_labels(tiny):
    def key(*overrides):
        return plan(load(tiny, ["methods=tent", *overrides])).cells[0].key

    assert key() == key("methods.name=other") == key("methods.buffer=64") == key("shots=3")
    changes = ["methods.lr=1", "seeds=1", "train.lr=1", "holdout.seed=1", "batch_size=2"]
    assert len({key(), key("split=validation"), *map(key, changes)}) == 7


def test_methods_that_cannot_adapt_the_backbone_are_all_refused(tiny):
    with pytest.raises(ZooError) as error:
        check(plan(load(tiny, ["backbone=cnn5", "methods=[static, bn, tent, arm_bn]"])))
    assert str(error.value).count("cannot adapt cnn5: it has no") == 3


def test_layer_normalisation_serves_tent_but_not_bn(tiny):
    check(plan(load(tiny, [VIT, "data.size=32", "methods=tent"])))
    with pytest.raises(ZooError, match="no batch normalisation"):
        check(plan(load(tiny, [VIT, "data.size=32", "methods=bn"])))


def test_an_unknown_timm_model_gets_a_suggestion(tiny):
    with pytest.raises(ZooError, match="Did you mean 'resnet50'"):
        check(plan(load(tiny, ["backbone={use: timm, model: resnet_50}"])))


def test_too_many_cells_are_refused(tiny):
    with pytest.raises(ZooError, match="at most 100,000"):
        plan(load(tiny, ["repeats=100000", "seeds=[0, 1]"]))


@pytest.mark.parametrize("path", [*bundled().values(), *BENCHMARKS], ids=lambda path: path.stem)
def test_every_recipe_can_be_planned(path):
    planned = plan(load(path))
    if planned.recipe.protocols:  # Their models take many seconds to build.
        planned = planning.planned(path, smoke=True)
    elif getattr(planned.recipe.backbones[0].component, "model", "").count("/"):
        # Building a hub model needs the network, so its offline stand-in is checked.
        planned = plan(smoke(planned.recipe, planned.recipe.data))
    check(planned)
    assert planned.recipe.baseline is not None


@pytest.mark.parametrize("name", ["mitstates_continual", "products_continual"])
def test_the_continual_recipes_have_every_row_of_table_2(name):
    rows = {
        "scratch",
        "static",
        "tau_norm",
        "arm_cml",
        "arm_bn",
        "bn",
        "ttt",
        "tent",
        "hebb",
        "lstm",
    }
    rows |= {f"{method}_tuned" for method in ("arm_cml", "arm_bn", "lstm", "hebb")}
    assert {method.label for method in load(bundled()[name]).methods} >= rows


def test_only_a_trained_backbone_may_skip_training(zoo, tiny):
    assert "heads stay random" in zoo("validate", tiny, "train.epochs=0").err


OWN_HEADS = """
import torch
from zoo_builtin.backbones.cnn5_bn import Cnn5Bn

class OwnHeads(Cnn5Bn):
    trained: bool = True

    def head(self, width, outputs):
        head = torch.nn.Linear(width, outputs)
        if self.trained and outputs in (47, 2):
            head.load_state_dict({"weight": torch.eye(outputs, width), "bias": torch.ones(outputs)})
        return head
"""


def test_a_backbone_whose_head_gives_trained_weights_may_skip_training(zoo, tiny, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_HEADS)
    command = ["run", tiny, "train.epochs=0", "backbone=own_heads", "--plugin", "mine.py"]
    assert zoo(*command).status == 0
    refused = zoo(*command, "backbone.trained=false")
    assert refused.status == 2 and "heads stay random" in refused.err


def test_pacs_tests_each_model_on_the_domains_that_it_lacked():
    planned = plan(load(bundled()["pacs"]))
    streams = {(cell.model.holdout, cell.shift) for cell in planned.cells}
    for holdout, shift in streams:
        is_named = shift.component.folder == holdout.component.domain
        assert is_named == (holdout.name == "leave_domain_out")
    assert len(streams) == 4 + 12 and len(planned.selections) == len(planned.models) == 24
    assert all(trial.source_only for trial in planned.trials)


def test_a_holdout_that_trains_on_every_shift_is_refused(tiny):
    holdout = "holdout={use: single_domain, domain: bold}"
    with pytest.raises(ZooError, match="trains on the images of every shift"):
        check(plan(load(tiny, [holdout, "shifts={use: domain, folder: bold}"])))
