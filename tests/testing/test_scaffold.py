import json
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from zoo.core.registry import KINDS


def test_each_kind_builds_a_wheel_that_is_listed_runs_and_passes_its_tests(
    zoo, install, monkeypatch
):
    build = pytest.importorskip("hatchling.build")
    site = Path("site").resolve()
    for kind in KINDS:
        assert zoo("new-plugin", f"my-{kind}", "--kind", kind).status == 0
        with monkeypatch.context() as inside:
            inside.chdir(f"my-{kind}")
            ZipFile(Path("dist", build.build_wheel("dist"))).extractall(site)
    assert len(Path("my-method/src/shiftzoo_my_method/__init__.py").read_text().splitlines()) < 30
    install("other", "")
    listed = {
        (row["kind"], row["name"]): row["package"] for row in json.loads(zoo("list", "--json").out)
    }
    for kind in KINDS:
        assert (
            listed[kind, f"my_{kind}"]
            == listed["recipe", f"my_{kind}_demo"]
            == f"shiftzoo-my-{kind}"
        )
        smaller = ["train.epochs=1", "data.size=12"]
        if kind != "dataset":
            smaller.append("data.per_pair=6")
        assert zoo("run", f"my_{kind}_demo", *smaller).status == 0
    monkeypatch.setenv("PYTHONPATH", str(site))
    tests = [f"my-{kind}/tests" for kind in KINDS]
    found = subprocess.run([sys.executable, "-m", "pytest", *tests], capture_output=True, text=True)
    assert found.returncode == 0 and "30 passed, 2 skipped" in found.stdout, found.stdout


@pytest.mark.parametrize("name", ["tent", "1st", "a b", "taken"])
def test_bad_names_are_refused_and_nothing_is_overwritten(zoo, name):
    Path("taken").mkdir()
    Path("taken/README.md").write_text("mine")
    assert zoo("new-plugin", name).status == 2
    assert [path.read_text() for path in Path().rglob("*.*")] == ["mine"]


def test_an_incompatible_plugin_is_named_and_harms_nothing(zoo, install, run, tmp_path):
    install("future", "raise SystemExit('imported')", methods={"warp": "Warp"})
    with Path("site/future-1.0.dist-info/METADATA").open("a") as metadata:
        metadata.write("Requires-Dist: shiftzoo>=99\n")
    install("garbled", "")
    Path("site/garbled-1.0.dist-info/entry_points.txt").write_text(
        "[zoo.methods]\nno equals sign\n"
    )
    rows = {row["name"]: row for row in json.loads(zoo("list", "methods", "--json").out)}
    assert rows["warp"]["summary"].startswith("(broken) it needs shiftzoo>=99")
    assert (run()["status"] == "ok").all()
