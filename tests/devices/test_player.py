"""A cell on the fake device."""

from pathlib import Path

import torch

from zoo import Target
from zoo.bench.runner.player import Player
from zoo.bench.runner.predictions import KeptLogits
from zoo.core.progress import Task
from zoo.testing.trial import STREAM, Trial
from zoo_builtin.methods.static import Static


def test_a_cell_with_monitors_does_not_wait_for_each_batch(fake_device):
    trial, waits = Trial(Static(), "meta"), []
    model = trial.source.model
    for size in (48, 48, 4):  # The first also computes the shared logits.
        player = Player(
            method=trial.options,
            model=model,
            calibration={},
            target=Target(),
            stream=trial.stream,
            batch_size=size,
            task=Task("", STREAM),
            kept=KeptLogits(Path(), model.classes, STREAM, size, model.device),
        )
        with fake_device.counting() as traffic:
            player.play()
        waits.append(traffic.waits)
    assert waits[1] == waits[2]
    kept = torch.cat([logits["class"] for logits in player.kept.batches()])
    assert kept.equal(trial.stream.logits["class"])
