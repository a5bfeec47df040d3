import os
import signal
import socket
import tempfile
from pathlib import Path

import pandas as pd
import pytest

GRID = ["shifts=[iid, stripe]", "seeds=[0, 1]", "train.epochs=1"]


def test_local_workers_train_each_model_once_and_outlast_a_death(trouble, same_as_serial):
    methods = "methods=[static, counts, {use: dies, times: 1}, {use: roid, lr: 0.1}]"
    assert same_as_serial([*GRID, methods], "--jobs", 2).err.count("A worker died") == 1
    assert Path("trainings").read_text() == "xx" * 2  # Two seeds, there and in the serial run.


def test_a_cell_that_always_kills_its_worker_fails_alone(trouble, zoo, tiny):
    methods = "methods=[static, {use: dies, times: 9}, bn]"
    assert zoo("run", tiny, methods, "--device", "cpu,cpu", "--out", "out").status == 1
    table = pd.read_csv("out/results.csv").drop_duplicates("method")
    assert (
        list(table["status"]) == ["ok", "failed", "ok"] and "worker died" in table["error"].iloc[1]
    )


def test_submitits_local_executor_equals_a_serial_run(trouble, same_as_serial):
    pytest.importorskip("submitit")
    flags = ["--executor", "slurm", "--resource", "cluster=local", "--jobs", 1]
    assert "died" in same_as_serial(["methods=[tent, {use: dies, times: 1}]"], *flags).err


SLOW = """
import os, signal
from zoo import Method, Training

def time_is_up():
    os.kill(os.getpid(), signal.SIGUSR2)

class EpochAJob(Training):
    def loss(self, *arguments):
        self.steps = getattr(self, "steps", 0) + 1
        if self.steps % 2 == 0:
            time_is_up()
        return super().loss(*arguments)

class LongTraining(Method):
    def training(self, source):
        return [source, source.then(EpochAJob, epochs=4, batch_size=1000)]
    def predict(self, batch): return batch.logits

class Endless(Method):
    def predict(self, batch): time_is_up()
"""


def test_at_slurms_time_limit_a_training_goes_on_and_only_an_endless_cell_fails(
    zoo, tiny, monkeypatch
):
    utils = pytest.importorskip("submitit.core.utils")

    def as_submitit_does(*_):
        raise utils.UncompletedJobError("Job not requeued because: timed-out.")

    # Its debug executor runs each job in this process, and sets no signal handler.
    monkeypatch.setattr("zoo.core.progress.silence", lambda: None)
    Path("slow.py").write_text(SLOW)
    flags = ["--executor", "slurm", "--resource", "cluster=debug", "--jobs", 1, "--out", "out"]
    flags += ["--plugin", "slow.py"]
    usual = signal.signal(signal.SIGUSR2, as_submitit_does)
    try:
        finished = zoo("run", tiny, "methods=[long_training, endless, static]", *flags)
    finally:
        signal.signal(signal.SIGUSR2, usual)
    assert finished.err.count("reached its time limit") == 3 + 2
    table = pd.read_csv("out/results.csv").drop_duplicates("method")
    assert list(table["status"]) == ["ok", "failed", "ok"]
    assert "timeout_min" in table["error"].iloc[1]


def test_a_refusal_by_sbatch_is_a_message(zoo, tiny, tmp_path, monkeypatch):
    pytest.importorskip("submitit")
    for name in ("sbatch", "srun"):
        Path(name).write_text("#!/bin/sh\necho 'sbatch: error: invalid partition' >&2\nexit 1\n")
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    refused = zoo("run", tiny, "--executor", "slurm")
    assert refused.status == 2
    assert "Slurm refused a job: sbatch: error: invalid partition" in refused.err


def test_sbatch_gets_the_users_settings_and_not_the_allocation_around_zoo(
    zoo, tiny, tmp_path, monkeypatch
):
    pytest.importorskip("submitit")
    for name in ("sbatch", "srun"):
        Path(name).write_text(
            f"#!/bin/sh\nenv | grep -E '^(SLURM|SBATCH)' > {tmp_path}/seen\nexit 1\n"
        )
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    settings = {"SBATCH_ACCOUNT": "lab", "SLURM_CONF": "slurm.conf"}
    for name, value in (settings | {"SLURM_CPU_BIND": "mask", "SLURM_MEM_PER_CPU": "1"}).items():
        monkeypatch.setenv(name, value)
    zoo("run", tiny, "--executor", "slurm")
    seen = dict(line.split("=", 1) for line in Path("seen").read_text().splitlines())
    assert settings.items() <= seen.items() and not {"SLURM_CPU_BIND", "SLURM_MEM_PER_CPU"} & {
        *seen
    }
    assert os.environ["SLURM_CPU_BIND"] == "mask"


def test_ray_keeps_a_gpu_worker_for_its_next_task(monkeypatch):
    ray = pytest.importorskip("ray")
    from zoo.bench.workers.on_ray import RayPool

    monkeypatch.setattr(ray, "is_initialized", lambda: True)
    monkeypatch.setattr(ray, "cluster_resources", lambda: {"CPU": 4, "GPU": 2})
    remote = RayPool(None, None, {})._remote
    assert (remote._num_gpus, remote._max_calls) == (1, 0)


@pytest.fixture
def two_nodes(trouble, monkeypatch):
    """A Ray cluster on loopback. `NODE` lets a task kill the second node."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_worker_niceness", "0")  # Else a busy machine starves the workers.
    monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{port}")
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as scratch:
        for variable in ("RAY_TMPDIR", "HOME"):  # Ray keeps a token in the home folder.
            monkeypatch.setenv(variable, scratch)
        small = {"num_cpus": 1, "object_store_memory": 2**27, "node_ip_address": "127.0.0.1"}
        cluster = pytest.importorskip("ray.cluster_utils").Cluster()
        cluster.add_node(**small, gcs_server_port=port, include_dashboard=False)
        monkeypatch.setenv("NODE", "mortal")
        cluster.add_node(**small)
        monkeypatch.delenv("NODE")
        yield cluster
        cluster.shutdown()


def test_a_ray_cluster_that_loses_a_node_equals_a_serial_run(two_nodes, same_as_serial):
    methods = "methods=[static, tent, node_dies]"
    assert (
        "A worker died"
        in same_as_serial(["shifts=[iid, stripe]", methods], "--executor", "ray").err
    )
    assert Path("node died").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--executor", "rey"], "Did you mean 'ray'"),
        (["--jobs", 0], "--jobs lies between"),
        (["--device", "cpu,cuda:99"], "no device 'cuda:99'"),
        (["--resource", "num_cpus=2"], "is for the executors"),
    ],
)
def test_bad_flags_are_refused_before_any_work(zoo, tiny, own_cache, flags, message):
    finished = zoo("run", tiny, *flags)
    assert finished.status == 2 and message in finished.err and not own_cache.exists()


def test_a_ray_address_that_does_not_answer_is_refused(zoo, tiny, monkeypatch):
    pytest.importorskip("ray")
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{silent.getsockname()[1]}")
        finished = zoo("run", tiny, "--executor", "ray")
    assert finished.status == 2 and "No Ray cluster answers" in finished.err
