import subprocess
import sys
from pathlib import Path

import pytest

from zoo import ZooError
from zoo.bench.planner import plan
from zoo.bench.recipe.load import load


def labels(choices):
    return [choice.label for choice in choices]


def keys(recipe):
    return [cell.key for cell in plan(recipe).cells]


def mistakes(path, *overrides):
    with pytest.raises(ZooError) as error:
        load(path, overrides)
    return str(error.value).replace(f"{path.parent}/", "").splitlines()


def test_only_sweeps_multiply(tiny):
    shifts = "[iid, {use: class_shift, tasks: {sweep: [2, 3]}, occurrences: {sweep: [1, 5]}}]"
    recipe = load(tiny, [f"shifts={shifts}", "train.augment=[flip, crop]", "seeds=[0, 1]"])
    assert labels(recipe.shifts) == ["iid"] + [
        f"class_shift tasks={k} occurrences={n}" for k in (2, 3) for n in (1, 5)
    ]
    assert recipe.trainings[0].component.augment == ("flip", "crop")
    assert len(plan(recipe).cells) == 10


def test_sweeps_reach_components_nested_options_and_training(tiny):
    recipe = load(
        tiny,
        [
            "holdout={sweep: [seen_pairs, {use: unseen_pairs, name: new}]}",
            "shifts={use: {sweep: [fog, snow]}, severity: {sweep: [2]}}",
            "methods={use: lstm, tune: {use: class_shift, tasks: {sweep: [2, 3]}}}",
            "train.lr={sweep: [1e-3, 1e-2]}",
        ],
    )
    assert labels(recipe.holdouts) == ["seen_pairs", "new"]
    assert labels(recipe.shifts) == ["fog severity=2", "snow severity=2"]
    assert labels(recipe.methods) == ["lstm tune.tasks=2", "lstm tune.tasks=3"]
    assert [method.component.tune.tasks for method in recipe.methods] == [2, 3]
    backbones = {cell.coordinates["backbone"] for cell in plan(recipe).cells}
    assert backbones == {"cnn5_bn lr=0.001", "cnn5_bn lr=0.01"}


def test_overrides_reach_into_names_sweeps_and_lists(tiny):
    recipe = load(
        tiny,
        [
            "holdout={sweep: [seen_pairs, unseen_pairs]}",
            "holdout.test=0.3",
            "methods=[static, tent, {use: tent, name: no}]",
            "methods.tent.lr=1e-2",
            "methods.2.optimizer=Adam",
        ],
    )
    assert [holdout.component.test for holdout in recipe.holdouts] == [0.3, 0.3]
    _, first, second = recipe.methods
    assert (first.component.lr, second.component.optimizer, second.label) == (0.01, "adam", "no")


def test_paths_are_relative_to_where_they_are_written(tiny, tmp_path):
    (tmp_path / "sub").mkdir()
    inner = tmp_path / "sub" / "recipe.yaml"
    inner.write_text(
        tiny.read_text().replace(
            tiny.read_text().splitlines()[0], "data: {use: pair_folders, root: 007}"
        )
    )
    assert load(inner).data.component.root == tmp_path / "sub" / "007"
    assert load(inner, ["data.root=here"]).data.component.root == tmp_path / "here"
    assert load(inner, ["data.root=~/mit"]).data.component.root == Path.home() / "mit"
    tiny.write_text(load(inner).text)
    assert load(tiny).data.component.root == tmp_path / "sub" / "007"


def test_the_resolved_recipe_gives_the_same_cells(tiny, tmp_path):
    methods = "methods=[static, {use: tent, name: 1e3, lr: {sweep: [1e-5, 1]}}]"
    recipe = load(tiny, [methods, "shifts={use: compose, shifts: [iid, {use: fog, severity: 1}]}"])
    (tmp_path / "again.yaml").write_text(recipe.text)
    again = load(tmp_path / "again.yaml")
    assert (keys(again), labels(again.methods)) == (keys(recipe), labels(recipe.methods))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.upper().encode(),
        lambda text: f"---\n# A title\n\n{text}\n\n".encode(),
        lambda text: text.replace("[static]", "static").encode(),
    ],
)
def test_a_recipe_as_people_save_it_is_the_same_recipe(tiny, save):
    expected = keys(load(tiny))
    tiny.write_bytes(save(tiny.read_text()))
    assert keys(load(tiny)) == expected


def test_all_mistakes_come_at_once_with_line_and_suggestion(tiny):
    tiny.write_text(
        "data: {use: glyphs, sise: 12}\n"
        "holdout: iid\n"
        "bakbone: cnn5\n"
        "train:\n"
        "  epochs: -1\n"
        "  epochs: 3\n"
        "shifts:\n"
        "  - {use: class_shift, tasks: [1, 2], occurrences: {sweep: [1, many]}}\n"
        "methods: [static, tnet, {use: lstm, tune: clas_shift}]\n"
        "baseline: statik\n"
    )
    expected = [
        (1, "Did you mean 'size'?"),
        (3, "Did you mean 'backbone'?"),
        (5, "greater than or equal to 0"),
        (6, "given twice; first at tiny.yaml:5"),
        (8, "write {sweep: [...]}"),
        (8, "cannot be 'many'"),
        (9, "Did you mean 'tent'?"),
        (9, "Did you mean 'class_shift'?"),
        (10, "Did you mean 'static'?"),
        (2, "is a shift, not a holdout"),
    ]
    found = mistakes(tiny)
    assert len(found) == len(expected), found
    for line, words in expected:
        assert any(m.startswith(f"tiny.yaml:{line}: ") and words in m for m in found), words


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("epochs", "KEY=VALUE"),
        ("methods=[static", "not valid YAML"),
        ("methods=[]", "is empty"),
        ("methods=[tent, tent]", "Give one a `name`"),
        ("methods=[{tent: {lr: 1}}]", "{use: tent, option: value}"),
        ("methods=[fog]", "is a shift, not a method"),
        ("methods.tnt.lr=1", "no entry 'tnt'"),
        ("methods=os:system", "no method 'os:system'"),
        ("backbone=timm", "needs the option 'model'"),
        ("backbone={use: cnn5, pretrained: yes}", "no published weights"),
        ("holdout=[seen_pairs]", "{sweep: [...]}"),
        ("data={use: glyphs, size: {sweep: [12, 16]}}", "one dataset"),
        ("shots={sweep: 3}", "Write a sweep as"),
        ("train.epochs=true", "'epochs' cannot be"),
        ("train.lr=nan", "'lr' cannot be"),
        ("train.lr=inf", "'lr' cannot be"),
        ("train=5", "holds options"),
        ("split=train", "'test' or 'validation'"),
    ],
)
def test_a_bad_override_is_named(tiny, override, words):
    (found,) = mistakes(tiny, override)
    assert found.startswith(f"'{override}': ") and words in found


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{k + 1}: &a{k + 1} [*a{k}, *a{k}]\n" for k in range(25))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"train:\n\tepochs: 1\n", "tiny.yaml:2: YAML allows no tab"),
        ("a: 1\nb:\xa02\nc: 3".encode(), "tiny.yaml:2: this line has a no-break space"),
        (b"", "key: value"),
        (b"data: caf\xe9\n", "not UTF-8"),
        (BOMB.encode(), "aliases unfolded"),
        (b"a: &a [*a]", "levels deep"),
        (b"a: " + b"[" * 600, "levels deep"),
        (b"#" * 300_000, "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_file_is_refused_with_its_cause(tiny, content, words):
    tiny.write_bytes(content)
    assert words in mistakes(tiny)[0]


def test_overriding_the_methods_may_drop_the_baseline(tiny):
    tiny.write_text(tiny.read_text() + "baseline: static\n")
    assert load(tiny, ["methods=[bn]"]).baseline is None
    assert load(tiny, ["methods=[bn, static]"]).baseline == "static"


def test_mistakes_are_found_before_torch_loads(tiny):
    code = (
        "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules));"
        "from zoo.cli import main; main()"
    )
    wrong = ["methods=[static, tnet]", "shifts={use: class_shift, task: 2}", "data=mitstates"]
    command = [sys.executable, "-c", code, "run", tiny, *wrong, "data.size=big"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "False\n", 3)
