"""Workers that die in a long cell, stood in for by a pool that runs nothing."""

from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

import pytest

from zoo.bench.store import Result, RunFolder
from zoo.bench.workers import dispatch

CELL = SimpleNamespace(key="key", draw=0, model=SimpleNamespace(phases=()))


class Dying:
    """Each worker leaves a checkpoint at the next of these shares. The one after them finishes."""

    size, deaths = 1, (ChildProcessError,)

    def __init__(self, folder, shares):
        self.folder, self.shares = folder, shares

    def submit(self, task):
        job = Future()
        if self.shares:
            self.folder.checkpoints("key").mkdir(parents=True, exist_ok=True)
            self.folder.save_share("key", self.shares.pop(0))
            job.set_exception(ChildProcessError())
        else:
            self.folder.save("key", Result({}, 1, 1), {})
            job.set_result(None)
        return job


@pytest.mark.parametrize(("shares", "finishes"), [([0.2, 0.4, 0.6], True), ([0.2, 0.2], False)])
def test_a_cell_outlasts_any_number_of_workers_while_it_advances(shares, finishes, monkeypatch):
    monkeypatch.setattr(dispatch, "POLL_SECONDS", 0)
    Path("cells").mkdir()
    folder = RunFolder(Path())
    dispatch.dispatch([CELL], folder, Dying(folder, shares))
    assert (folder.result("key") is not None) == (folder.failure("key") is None) == finishes
