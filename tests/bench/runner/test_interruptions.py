import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from zoo.bench.runner import run as runner
from zoo.bench.store import RunFolder
from zoo.models.training.trainer import Trainer

STATEFUL = [
    "train.augment=[flip, crop]",
    "methods=[tent, {use: lstm, epochs: 2, tune: class_shift, tune_epochs: 1}]",
]

KILL = """
import os, signal, sys
from zoo.cli import main
from zoo.models.training.trainer import Trainer
from zoo.bench.store import RunFolder

def die_after(owner, name, calls):
    original, count = getattr(owner, name), iter(range(1, 99))
    def wrapped(*arguments):
        original(*arguments)
        if next(count) == calls:
            os.kill(os.getpid(), signal.SIGKILL)
    setattr(owner, name, wrapped)

moments = {"epoch": (Trainer, "train_epoch"), "cell": (RunFolder, "save")}
die_after(*moments[sys.argv[1]], int(sys.argv[2]))
main(sys.argv[3:])
"""


def weights(cache):
    return {p.parent.name: p.read_bytes() for p in Path(cache).glob("models/*/model.safetensors")}


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_killed_and_resumed_run_equals_an_unbroken_one(run, learns, tiny, own_cache, monkeypatch):
    arguments = ["run", tiny, *STATEFUL, "--out", "out", "--device", "cpu"]
    logs = []
    # In the source's second epoch; in the LSTM's second; after the first cell.
    for moment in (("epoch", "2"), ("epoch", "3"), ("cell", "1")):
        command = [sys.executable, "-c", KILL, *moment, *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == -signal.SIGKILL, done.stderr
        logs.append(done.stderr)
    assert "(source) on seen_pairs, seed 0 after epoch 1" in logs[1]
    assert "(source > lstm) on seen_pairs, seed 0 after epoch 1" in logs[2]
    resumed = run(*STATEFUL)

    monkeypatch.setenv("ZOO_CACHE", "fresh")
    assert list(run(*STATEFUL, out="unbroken")["accuracy"]) == list(resumed["accuracy"])
    assert len(weights("fresh")) == 3 and weights("fresh") == weights(own_cache)


def test_two_runs_share_a_cache_and_train_once(tiny, learns, own_cache):
    command = [sys.executable, "-m", "zoo", "run", tiny, "--device", "cpu", "--out"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    runs = [subprocess.Popen([*command, out], env=environment, **pipes) for out in "ab"]
    logs = "".join(process.communicate()[0] for process in runs)
    assert [process.returncode for process in runs] == [0, 0], logs
    assert logs.count("epoch 1/2") == 1
    assert pd.read_csv("a/results.csv")["accuracy"].equals(pd.read_csv("b/results.csv")["accuracy"])


def fail_second_call(monkeypatch, owner, name, error):
    original, calls = getattr(owner, name), []

    def wrapped(*arguments):
        calls.append(None)
        if len(calls) == 2:
            raise error
        return original(*arguments)

    monkeypatch.setattr(owner, name, wrapped)


def test_ctrl_c_keeps_the_finished_cells(run, monkeypatch):
    fail_second_call(monkeypatch, runner, "run_cell", KeyboardInterrupt())
    stopped = run("methods=[static, bn]", status=130).query("head == 'class'")
    assert list(stopped["status"]) == ["ok", "missing"]
    assert set(run("methods=[static, bn]")["status"]) == {"ok"}


def test_a_full_disk_ends_the_run_and_keeps_the_finished_cells(run, zoo, tiny, monkeypatch):
    fail_second_call(monkeypatch, RunFolder, "save", OSError(errno.ENOSPC, "No space left"))
    stopped = zoo("run", tiny, "methods=[static, bn, tent]", "--out", "out")
    assert stopped.status == 1 and "No space left. Finished work is kept." in stopped.err
    assert (
        "1 of 3 cells are done"
        in zoo("run", tiny, "methods=[static, bn, tent]", "--out", "out").err
    )


def test_a_checkpoint_that_does_not_fit_leaves_the_last_one(zoo, tiny, own_cache, monkeypatch):
    resource = pytest.importorskip("resource")
    limits, save = resource.getrlimit(resource.RLIMIT_FSIZE), Trainer._save

    def save_then_fill(*arguments):
        save(*arguments)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, limits[1]))

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_save", save_then_fill)
        try:
            stopped = zoo("run", tiny)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert stopped.status == 1 and "Finished work is kept" in stopped.err
    assert not list(own_cache.rglob("*.draft"))
    assert "after epoch 1" in zoo("run", tiny).err


def test_the_epoch_that_validates_best_is_kept(run, own_cache, monkeypatch):
    scores, snapshots = iter([0.2, 0.6, 0.4]), []

    def validate(trainer):
        snapshots.append(trainer.model.heads["class"].weight.detach().clone())
        return {"class": next(scores)}

    monkeypatch.setattr(Trainer, "validate", validate)
    run("train.epochs=3")
    (folder,) = own_cache.glob("models/*")
    assert torch.equal(load_file(folder / "model.safetensors")["heads.class.weight"], snapshots[1])
    assert len(json.loads((folder / "history.json").read_text())["epochs"]) == 3
