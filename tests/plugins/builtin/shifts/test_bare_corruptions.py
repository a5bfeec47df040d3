"""A corruption's bare name means ImageNet-C's severity 5, but not in runs that meant otherwise."""

import json
import re
from pathlib import Path

import pytest

from zoo.bench.runner.planning import stored_plan
from zoo.bench.store import RunFolder
from zoo.core import registry
from zoo_builtin.shifts.corruptions.base import Corruption
from zoo_builtin.shifts.corruptions.weather import Fog


def test_every_bare_corruption_has_severity_5():
    kinds = [entry.load() for entry in registry.entries() if entry.kind == "shift"]
    assert [kind().severity for kind in kinds if issubclass(kind, Corruption)] == [5] * 15


def test_the_default_severity_is_shown(zoo):
    assert re.search(r"severity +5 ", zoo("show", "fog").out)


def test_emnists_parameters_stand_in_for_the_severity():
    assert Fog(strength=2).severity is None
    with pytest.raises(Exception, match="not both"):
        Fog(severity=5, strength=2)


def test_a_run_stored_with_a_bare_fog_keeps_its_fog(zoo, tiny, run):
    explicit = "shifts={use: compose, shifts: [{use: fog, severity: null}]}"
    bare = "shifts={use: compose, shifts: [fog]}"
    first = run(explicit, "methods=static")
    # As an earlier release stored it.
    recipe, manifest = Path("out/recipe.yaml"), json.loads(Path("out/run.json").read_text())
    recipe.write_text(recipe.read_text().replace("{use: fog, severity: null}", "fog"))
    assert "severity" not in recipe.read_text() and manifest.pop("recipe_format") == 3
    Path("out/run.json").write_text(json.dumps(manifest))
    Path("out/.receipts").unlink()

    replayed = stored_plan(RunFolder(Path("out"))).cells
    assert [cell.key for cell in replayed] == [cell["key"] for cell in manifest["cells"]]
    refused = zoo("run", tiny, bare, "methods=static", "--out", "out")
    assert refused.status == 2 and "had other defaults" in refused.err
    assert run(explicit, "methods=static").equals(first)
