"""The whole loop, twice, with each command on the output of the one before it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import zoo as library


def site(own, name, change):
    """The clean images under a change of their pixels' values."""
    for path in own.clean.glob("*/*"):
        Path(name, path.parent.name).mkdir(parents=True, exist_ok=True)
        with Image.open(path) as image:
            image.point(change).save(Path(name, path.parent.name, path.name))
    return Path(name)


def test_the_loop_holds_twice(zoo, own, accuracy):
    def ask(*arguments):
        finished = zoo(*arguments, "--json")
        assert finished.status == 0, finished.err
        return json.loads(finished.out)

    def served(model, folder, source):
        files = np.random.default_rng(0).permutation(sorted(folder.glob("*/*"))).tolist()
        loaded = library.load(model)
        adapter, names = library.Adapter(loaded, source), loaded.classes["class"]
        answers = [
            adapter(files[at : at + 16])["class"].argmax(1) for at in range(0, len(files), 16)
        ]
        hits = np.array(names)[np.concatenate(answers)] == [file.parent.name for file in files]
        return hits.mean(), adapter.status(estimate=False).shifted

    model = own.model
    changes = {"fog": lambda value: 170 + value // 5, "dusk": lambda value: value // 6}
    for name, change in changes.items():
        folder = site(own, name, change)
        adapted, taught = f"{name}.safetensors", f"{name}-taught.safetensors"
        before, said = accuracy(model, folder), ask("evaluate", model, folder, "--no-labels")
        assert before < 0.7 and (said["accuracy"] is None or said["low"] <= before <= said["high"])
        assert ask("diagnose", model, "--target", folder)["shifted"]

        found = ask("adapt", model, "--target", folder, "--no-labels", "--out", adapted)
        after = accuracy(adapted, folder)
        assert found["verdict"] == "adapted" and after > 0.85, (name, before, found["reason"])
        low, high = found["intervals"]["after"]
        assert low <= after <= high
        assert "auto" in library.load(adapted).reference.fitted_by
        for source in (None, own.source):
            given = ["--source", source] if source else []
            again = ask("evaluate", adapted, folder, "--no-labels", *given)
            assert again["accuracy"] == pytest.approx(found["after"], abs=0.03)
            assert not ask("diagnose", adapted, "--target", folder, *given)["shifted"]
            assert served(adapted, folder, source) == (pytest.approx(after, abs=0.01), False)

        assert zoo("label", adapted, folder, "--budget", 20, "--out", f"{name}.csv").status == 0
        table = pd.read_csv(f"{name}.csv", dtype=str)
        table["class"] = [Path(path).parent.name for path in table["path"]]
        table.to_csv(f"{name}.csv", index=False)
        labels = ["--labels", f"{name}.csv"]
        found = ask("adapt", adapted, "--target", folder, *labels, "--out", taught)
        assert found["basis"] == "labels" and accuracy(taught, folder) >= after - 0.02
        assert ask("evaluate", taught, folder, *labels)["labelled"] == found["held_out"]
        model = taught
