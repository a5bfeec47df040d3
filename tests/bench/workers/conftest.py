import os
from pathlib import Path

import pytest
import torch

CODE = """
import os, signal, time
from pathlib import Path
from zoo import Method, Training

class Counted(Training):
    def initialise(self, model, train):
        with Path(os.environ["MARKS"], "trainings").open("a") as file:
            file.write("x")

class Counts(Method):
    def training(self, source): return [source, source.then(Counted, epochs=1)]
    def predict(self, batch): return batch.logits

class Dies(Method):
    times: int
    def start(self):
        marks = Path(os.environ["MARKS"])
        if (deaths := len(list(marks.glob(f"died {self.times} *")))) < self.times:
            (marks / f"died {self.times} {deaths}").touch()
            os.kill(os.getpid(), signal.SIGKILL)
    def predict(self, batch): return batch.logits

class NodeDies(Method):
    def start(self):
        mark = Path(os.environ["MARKS"], "node died")
        if "NODE" in os.environ:  # A worker's parent is its node's raylet.
            mark.touch()
            os.kill(os.getppid(), signal.SIGKILL)
            os.kill(os.getpid(), signal.SIGKILL)
        for _ in range(1200):  # Keep the first node busy, so that the second gets work.
            if not mark.exists():
                time.sleep(0.1)
    def predict(self, batch): return batch.logits
"""


@pytest.fixture(autouse=True)
def _ray_on_loopback(monkeypatch):
    """Ray reads this once, in whichever test imports it first."""
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")


@pytest.fixture
def one_thread(monkeypatch):
    """Sums depend on the number of threads, so workers and a serial run get the same."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def trouble(install, monkeypatch, tmp_path, one_thread, own_cache):
    """Methods that count their trainings, and that kill their worker or their node."""
    install("trouble", CODE, methods={"counts": "Counts", "dies": "Dies", "node_dies": "NodeDies"})
    paths = [str(tmp_path / "site"), *filter(None, [os.environ.get("PYTHONPATH")])]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths))
    monkeypatch.setenv("MARKS", str(tmp_path))


@pytest.fixture
def same_as_serial(zoo, tiny, run, monkeypatch, tmp_path):
    """Runs on workers, then serially from an empty cache, and compares every prediction.

    The holdout comes from a plugin file, which every worker must therefore load.
    """
    from zoo.bench.store import RunFolder

    Path("mine.py").write_text(
        "from zoo_builtin.shifts.seen_pairs import SeenPairs\nclass MyPairs(SeenPairs): pass"
    )

    def compare(overrides, *flags):
        overrides = [*overrides, "holdout=my_pairs", "--plugin", "mine.py"]
        finished = zoo("run", tiny, *overrides, "--out", "spread", "--device", "cpu", *flags)
        assert finished.status == 0, finished.err + finished.out
        monkeypatch.setenv("ZOO_CACHE", str(tmp_path / "another cache"))
        run(*overrides, out="serial")
        folders = [RunFolder(Path(name)) for name in ("spread", "serial")]
        for cell in folders[1].manifest()["cells"]:
            spread, serial = (f.arrays(cell["key"], "prediction/")["class"] for f in folders)
            assert (spread == serial).all()
        return finished

    return compare
