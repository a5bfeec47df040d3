"""Machines on which a device is present, but does not work."""

import warnings

import pytest
import torch
from torch.overrides import TorchFunctionMode

from zoo import Adapter, Method, Model, ZooError
from zoo.core import device, progress
from zoo.engine.preparation import parse_component
from zoo.testing.trial import Trial
from zoo_builtin.backbones.cnn5_bn import Cnn5Bn

DEVICE_DEPENDENT = """
import torch
from zoo import Method

class Sound(Method):
    def predict(self, batch): return batch.logits

class Drifts(Method):
    def predict(self, batch):
        sign = 1 if self.model.backbone.precision == "float32" else -1
        return {head: sign * scores for head, scores in batch.logits.items()}

class Crashes(Method):
    def predict(self, batch):
        self.model.body[0].register_forward_hook(lambda m, x, y: torch.ones(1).lerp(y, 0.5))
        return self.model(batch.images)
"""


@pytest.fixture
def old_driver(monkeypatch):
    """The driver counts a GPU, and CUDA does not start."""

    def is_available():
        warnings.warn("The NVIDIA driver on your system is too old.\nUpdate it.", stacklevel=1)
        return False

    def start():
        raise RuntimeError("CUDA was started")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    monkeypatch.setattr(torch.cuda, "_lazy_init", start)
    monkeypatch.setattr(torch.cuda.random, "_lazy_init", start)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    progress.note_once.cache_clear()


def test_a_gpu_that_cannot_be_used_gives_the_cpu_and_one_line(old_driver, capsys):
    assert device.find_device().type == device.find_device("auto").type == "cpu"
    (line,) = capsys.readouterr().err.splitlines()
    assert "runs on cpu" in line and "too old" in line
    with pytest.raises(ZooError, match=r"too old.*--device cpu"):
        device.find_device("cuda")


def test_a_gpu_without_kernels_gives_the_cpu(old_driver, monkeypatch, capsys):
    def ones(*shape, device):
        raise RuntimeError("CUDA error: no kernel image is available\nSearch for it.")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", ones)
    assert device.find_device().type == "cpu" and "no kernel image" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:The NVIDIA driver")
def test_work_on_the_cpu_never_starts_cuda(old_driver):
    adapter = Adapter(Model(Cnn5Bn(), 16, {"class": "ab"}), method="tent", device="cpu")
    assert adapter(torch.rand(4, 3, 16, 16))["class"].shape == (4, 2)


class LikeMps(TorchFunctionMode):
    """On top of the fake device, refuses there what MPS lacks."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = options or {}, function.__name__
        if name == "__get__" and function.__self__.__name__ == "is_mps":
            return arguments[0].device.type == "meta"
        result = function(*arguments, **options)
        first = result[0] if isinstance(result, tuple) and result else result
        if name != "__get__" and isinstance(first, torch.Tensor) and first.device.type == "meta":
            assert first.dtype != torch.float64, f"{name} made float64"
            assert name not in ("logspace", "batch_norm_update_stats"), name
            assert options.get("padding_mode") != "border"
            if name == "adaptive_avg_pool2d":
                assert arguments[0].shape[-1] % first.shape[-1] == 0
        return result


@pytest.mark.parametrize("name", ["auto", "surprise_plus", "adabn_map", "bbse", "rotta"])
def test_methods_avoid_what_mps_lacks(name, fake_device, monkeypatch):
    monkeypatch.setattr("zoo_builtin.stats.source_summary.LARGEST_MAP", 72)  # 8 px into 3.
    with LikeMps():
        trial = Trial(parse_component(Method, name, ""), "meta")
        assert trial.logits(trial.session())["class"].isfinite().all()


def test_check_prints_a_row_for_each_component_and_why_it_failed(zoo, tmp_path):
    (tmp_path / "mine.py").write_text(DEVICE_DEPENDENT)
    finished = zoo("check", "--device", "cpu", "--plugin", "mine.py")
    rows = [
        line.replace("|", " ").split() for line in finished.out.splitlines() if "| method" in line
    ]
    assert {row[1]: row[-1] for row in rows} == {
        "sound": "passed",
        "drifts": "FAILED",
        "crashes": "FAILED",
    }
    assert finished.status == 1 and "RuntimeError at mine.py:" in finished.out
    assert f"torch {torch.__version__.partition('+')[0]}" in finished.out
    assert zoo("check", "tent", "lr=0.01", "--device", "cpu").status == 0
    assert zoo("check", "tent", "rate=1", "--device", "cpu").status == zoo("check").status == 2
