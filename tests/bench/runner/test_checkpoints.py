"""A cell that is stopped in its middle goes on from there, as if it had not been."""

import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch

from zoo import Method, OnlineMethod, Target
from zoo.bench.runner import checkpoints, cost, predictions
from zoo.bench.runner.checkpoints import Checkpoints
from zoo.bench.runner.player import Player
from zoo.bench.store import Result, RunFolder
from zoo.core import progress, registry
from zoo.core.device import seeded
from zoo.core.progress import Task
from zoo.testing.trial import SHOTS, STREAM, Trial

CPU = torch.device("cpu")
METHODS = [e for e in registry.entries() if e.kind == "method" and e.package == "shiftzoo"]
HOLD_BATCHES = {"adabn_map", "learned_rule", "modular", "surprise"}
"""They keep the stream's first images for a map of surprise, so start again."""


@pytest.fixture(autouse=True)
def _always_due(monkeypatch):
    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(checkpoints, "LARGEST_SHARE", float("inf"))


class Stopping(Task):
    """Presses Ctrl-C after some images."""

    def __init__(self, after):
        super().__init__("it", STREAM)
        self.after, self.seen = after, 0

    def advance(self, steps=1):
        self.seen += steps
        if self.seen >= self.after:
            raise KeyboardInterrupt


def play(trial, *, stop=np.inf, saving=True, size=8):
    """What it played, and how many of the images in this attempt."""
    method, task = trial.options, Stopping(stop)
    shots = SHOTS if method.support == "required" else 0
    player = Player(
        method=method,
        model=trial.source.model,
        calibration=trial.calibration,
        target=Target(
            support=trial.support if shots else None,
            stream=trial.stream if method.offline(shots) else None,
            validation=trial.validation if method.oracle else None,
        ),
        stream=trial.stream,
        batch_size=size,
        task=task,
        checkpoints=Checkpoints(RunFolder(Path("out")), "key", CPU) if saving else None,
    )
    with suppress(KeyboardInterrupt), seeded(0, CPU):
        return player.play(), task.seen


def assert_same(played, unbroken):
    np.testing.assert_equal(vars(played.predictions), vars(unbroken.predictions))
    np.testing.assert_equal(played.session.method.arrays(), unbroken.session.method.arrays())
    assert played.session.method.explain() == unbroken.session.method.explain()


@pytest.mark.parametrize("entry", METHODS, ids=lambda entry: entry.name)
def test_every_method_goes_on_to_the_last_bit(entry, capsys):
    trial = Trial(entry.load()())
    play(trial, stop=56)
    resumed, images = play(trial)
    assert (images == STREAM - 48) != (entry.name in HOLD_BATCHES), capsys.readouterr().err
    assert_same(resumed, play(trial, saving=False)[0])


class Drifting(OnlineMethod):
    """Its `state_dict` is inherited, so lacks what it adds."""

    def start(self):
        super().start()
        self.mean = torch.zeros(())

    def loss(self, logits):
        return logits.logsumexp(1)

    def predict(self, batch):
        self.mean = self.mean + batch.images.mean()
        return {head: self.mean * scores for head, scores in super().predict(batch).items()}


class Counting(Drifting):
    """Its loss would show only after the batches that are replayed."""

    def predict(self, batch):
        self.batches = getattr(self, "batches", 0) + 1
        logits = OnlineMethod.predict(self, batch)
        return {head: -scores if self.batches > 9 else scores for head, scores in logits.items()}


class Holding(Method):
    def offline(self, shots):
        return True

    def fit(self, target):
        self.stream = target.stream

    def predict(self, batch):
        return batch.logits


@pytest.mark.parametrize("kind", [Drifting, Counting, Holding])
def test_a_method_that_cannot_state_its_state_starts_again(kind, capsys):
    trial = Trial(kind())
    play(trial, stop=56)
    again, images = play(trial)
    assert images == STREAM and " again" in capsys.readouterr().err
    assert_same(again, play(trial, saving=False)[0])


class Fitted(Method):
    """By the runner's clock its fit takes an hour, a batch a minute, and a checkpoint a day."""

    fits, clock = [], [0]

    def fit(self, target):
        self.fits.append(None)
        self.clock[0] += 3600
        self.scale = torch.rand(())

    def predict(self, batch):
        self.clock[0] += 60
        return {h: self.scale * z + torch.randn_like(z) for h, z in batch.logits.items()}


def test_a_fit_is_not_repeated_and_the_time_is_that_of_an_unbroken_run(monkeypatch):
    save, trial = torch.save, Trial(Fitted())

    def slowly(*arguments):
        Fitted.clock[0] += 86400
        save(*arguments)

    monkeypatch.setattr(cost.time, "perf_counter", lambda: Fitted.clock[0])
    monkeypatch.setattr(torch, "save", slowly)
    play(trial, stop=32)
    play(trial, stop=32)
    resumed, _ = play(trial)
    assert len(Fitted.fits) == 1 and resumed.seconds == 3600 + 60 * STREAM / 8
    assert_same(resumed, play(trial, saving=False)[0])


@pytest.mark.parametrize("name", ["state-0.pt", "progress.pt"])
def test_a_damaged_checkpoint_is_not_used(name, capsys):
    trial = Trial(registry.find("method", "tent").load()())
    play(trial, stop=32)
    (file,) = Path("out").rglob(name)
    content = bytearray(file.read_bytes())
    content[200] ^= 1
    file.write_bytes(content)
    again, images = play(trial)
    assert images == STREAM and "damaged" in capsys.readouterr().err
    assert_same(again, play(trial, saving=False)[0])


def test_a_pipe_shows_the_time_left_in_a_cell_and_in_the_run(monkeypatch, capsys):
    now = [0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    with Task("The run", 3000, quiet=True) as run:
        with Task("bn on fog", 1000, quiet=True, within=run):
            pass  # It failed at once.
        with Task("tent on fog", 1000, quiet=True, within=run) as cell:
            cell.skip(500)
            for now[0] in (900, 1000):  # Its start is slow, and says nothing of its pace.
                cell.advance(100)
    assert capsys.readouterr().err == "tent on fog: 70%, 0:05:00 left. The run: 57%, 0:21:40 left\n"


@pytest.mark.parametrize(("images", "is_kept"), [("the same", True), ("others", False)])
def test_a_forced_run_takes_up_no_work_on_other_images(images, is_kept):
    folder, cells = RunFolder(Path(), force=True), [{"key": "stored"}, {"key": "begun"}]
    folder.begin({"fingerprint": "the same", "cells": [*cells, {"key": "edited"}]}, "")
    folder.save("stored", Result({}, 1, 1), {})
    for key in ("begun", "edited"):
        folder.checkpoints(key).mkdir(parents=True)
    folder.begin({"fingerprint": images, "cells": cells}, "")
    assert bool(folder.result("stored")) == folder.checkpoints("begun").exists() == is_kept
    assert not folder.checkpoints("edited").exists()


CELL = [
    "methods=[roid]",
    "shifts={use: sequence, shifts: [gaussian_noise, fog]}",
    "monitors=[atc, doc]",
    "batch_size=8",
]
KILL = """
import os, signal, sys
from zoo.bench.runner import checkpoints, predictions
from zoo.cli import main

checkpoints.SECONDS_BETWEEN, checkpoints.LARGEST_SHARE, predictions.BLOCK_BYTES = 0, 1e9, 1000
add = predictions.Tally.add

def add_and_die(tally, logits):
    add(tally, logits)
    if tally.done > 100:
        os.kill(os.getpid(), signal.SIGKILL)

predictions.Tally.add = add_and_die
main(sys.argv[1:])
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_cell_outlasts_a_kill_in_its_stream_and_a_stop_among_its_monitors(
    zoo, run, tiny, learns, monkeypatch
):
    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN", 1e9)
    run(*CELL, out="unbroken")
    arguments = ["run", tiny, *CELL, "--out", "out", "--device", "cpu"]
    killed = subprocess.run([sys.executable, "-c", KILL, *arguments], capture_output=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert "does not ask for" in zoo("run", tiny, "--out", "out").err

    monkeypatch.setattr(predictions, "BLOCK_BYTES", 1000)
    with monkeypatch.context() as patch:
        patch.setattr(registry.find("monitor", "doc").load(), "observe", stop)
        stopped = zoo(*arguments)
    assert stopped.status == 130 and "roid on sequence after 96 of 188 images" in stopped.err
    with monkeypatch.context() as patch:
        patch.setattr(registry.find("monitor", "atc").load(), "observe", stop)
        finished = zoo(*arguments)
    assert finished.status == 0 and "roid on sequence at its monitors" in finished.err

    folders = [RunFolder(Path(name)) for name in ("out", "unbroken")]
    (key,) = (cell["key"] for cell in folders[0].manifest()["cells"])
    np.testing.assert_equal(*(one.arrays(key, "") | {"result": None} for one in folders))
    assert not list(Path("out").glob("checkpoints/*"))


def stop(*arguments):
    raise KeyboardInterrupt
