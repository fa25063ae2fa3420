"""What the gsplat back end must do besides computing the right numbers, and when it is chosen."""

import json
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import eagles.raster
from eagles.demo import write_demo
from eagles.errors import EaglesError
from eagles.raster.via_gsplat import GsplatBackend, extension

ROOT = Path(__file__).parents[2]
# Presets whose density control all happens within ten steps.
BUSY_PAPER = """
base = "paper"
pruning = { rounds = { every = 0.3, floor = 1 } }
[growth]
rounds = { every = 0.3, floor = 1, after = 0.0, before = 0.9 }
opacity_resets = { every = 0.4, floor = 1, before = 0.9 }
"""
BUSY_QUICK = """
base = "quick"
corrections = { exposure = true, poses = true }
growth = { rounds = { every = 0.2, floor = 1 } }
"""


@pytest.mark.parametrize(
    ("installed", "capability", "fused"),
    [(True, (9, 0), True), (True, (7, 5), False), (False, (9, 0), False)],
)
def test_triton_is_used_where_it_runs(monkeypatch, installed, capability, fused):
    monkeypatch.setattr(eagles.raster, "find_spec", lambda name: name if installed else None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert eagles.raster.triton_runs.__wrapped__(torch.device("cuda")) == fused


@pytest.mark.skipif(torch.cuda.is_available(), reason="torch allows one accelerator, and has a real one")
def test_commands_keep_each_tensor_on_its_device(tmp_path):
    write_demo(tmp_path / "scene", photos=9, size=(32, 16), points=150)
    (tmp_path / "busy-paper.toml").write_text(BUSY_PAPER)
    (tmp_path / "busy-quick.toml").write_text(BUSY_QUICK)
    train = "train --data scene/transforms.json --steps 10"
    commands = [
        f"{train} --preset busy-paper.toml --max-gaussians 200 --out paper",
        f"{train} --preset busy-quick.toml --max-mb 0.0125 --out quick",
        "render --ckpt quick --depth --compare",
        "eval quick --again --no-lpips",
    ]
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "TORCH_EXTENSIONS_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.raster.pretend_gpu", *commands]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    for run in "paper", "quick":
        metrics = json.loads((tmp_path / run / "metrics.json").read_text())
        assert metrics["device"] == "pretend"
        assert math.isfinite(metrics["psnr"])


def printed_by(program):
    return subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).strip()


def test_the_cpu_back_end_never_imports_gsplat():
    program = "import sys, eagles.raster; eagles.raster.choose_device('cpu'); print('gsplat' in sys.modules)"
    assert printed_by(program) == "False"


def test_the_gsplat_back_end_imports_without_triton():
    assert (
        printed_by("import sys; sys.modules['triton'] = None; import eagles.raster.via_gsplat; print(1)")
        == "1"
    )


# Loading gsplat


def test_a_missing_toolkit_is_one_line_with_the_fix(replace_extension, monkeypatch, capsys):
    replace_extension(None)  # as if there were no ready-built extension
    monkeypatch.setattr("torch.utils.cpp_extension._find_cuda_home", lambda: None)
    with pytest.raises(EaglesError, match=r"^gsplat needs nvcc.*CUDA_HOME.*--device cpu$"):
        GsplatBackend()
    assert capsys.readouterr() == ("", "")


def test_a_failed_build_is_one_line_with_the_fix(replace_extension, monkeypatch):
    def fail(name):
        raise RuntimeError("Error building extension 'gsplat_cuda'\n" + "a page from the compiler\n" * 100)

    monkeypatch.setattr(extension, "import_module", fail)
    with pytest.raises(EaglesError, match=r"^gsplat.*Error building extension.*CUDA_HOME.*--device cpu$"):
        GsplatBackend()


def test_gsplat_is_loaded_once_and_finds_ninja(replace_extension, monkeypatch, tmp_path):
    ninjas = []

    def load(name):
        ninjas.append(shutil.which("ninja"))
        return SimpleNamespace(_C=object())

    monkeypatch.setattr(extension, "import_module", load)
    monkeypatch.setenv("PATH", str(tmp_path))
    GsplatBackend()
    GsplatBackend()
    assert len(ninjas) == 1
    assert ninjas[0] is not None
