"""What the CUDA back end must do besides computing the right numbers."""

import json
import math
import os
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import eagles.raster.cuda
from eagles.demo import write_demo
from eagles.errors import EaglesError
from eagles.model.gaussians import Gaussians
from eagles.raster.contract import Look
from eagles.raster.cuda import CudaBackend, extension
from tests.raster.dry_run import DEVICE, Watch, training_step
from tests.raster.scenes import CONTRACTION, as_latents, cloud, movable, tilted_camera

CAMERA = tilted_camera()
ROOT = Path(__file__).parents[2]
GSPLAT_STEP = [
    "projection_ewa_3dgs_fused_fwd",
    "intersect_tile",
    "intersect_offset",
    "rasterize_to_pixels_3dgs_fwd",
    "rasterize_to_pixels_3dgs_bwd",
    "projection_ewa_3dgs_fused_bwd",
]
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
growth = { rounds = { every = 0.2, floor = 1 } }
"""


@pytest.fixture
def watch(replace_extension):
    watch = Watch()
    replace_extension(watch.extension())
    return watch


@pytest.fixture(params=[False, True], ids=["torch", "triton"])
def fused(request):
    if request.param:
        pytest.importorskip("triton")
    return request.param


def second_step(watch, fused, camera=CAMERA, antialiased=False):
    """The record of a step with a decoder that learns, once the first has filled the caches."""
    model = replace(as_latents(cloud(CAMERA), CONTRACTION), antialiased=antialiased).to(DEVICE)
    backend = CudaBackend(fused)
    with watch.recording(fused):
        training_step(backend, model, CAMERA)
    model.decoder.weight.requires_grad_()
    model.decoder.bias.requires_grad_()
    with watch.recording(fused) as record:
        assert training_step(backend, model, camera).device == DEVICE
    assert model.decoder.weight.grad.device == model.decoder.bias.grad.device == DEVICE
    return record


def test_the_watch_sees_what_a_gpu_would():
    there = torch.empty(3, 3, device=DEVICE)
    with Watch().recording(fused=False) as record:
        with pytest.raises(AssertionError, match="mixes devices"):
            there @ torch.eye(3)
        with pytest.raises(RuntimeError):
            there.sum().item()
        torch.eye(3).to(DEVICE, non_blocking=True)
        assert not record.waits
        torch.eye(3).to(DEVICE)
        there.new_tensor([1, 2, 3])
        there.cpu()
    assert record.waits == ["upload", "upload", "download"]


def test_a_fused_step_waits_only_for_gsplat(watch):
    pytest.importorskip("triton")
    record = second_step(watch, fused=True)
    assert record.waits == ["intersect_tile"]
    assert record.gsplat_calls == GSPLAT_STEP
    assert len(record.launches) == 9
    assert len(record.operations) <= 16, record.operations


def test_a_step_with_every_option_keeps_each_tensor_on_its_device(watch, fused):
    camera, twist = movable(CAMERA)
    record = second_step(watch, fused, camera, antialiased=True)
    assert twist.grad.is_cpu
    assert record.waits.count("download") == 1  # the pose's gradient


@pytest.mark.parametrize("count", [0, 80])
@pytest.mark.parametrize("learning", [False, True])
def test_rasterizing_waits_only_for_gsplat(watch, fused, learning, count):
    gaussians = Gaussians(cloud(CAMERA)[:count].to(DEVICE).requires_grad_(learning), antialiased=True)
    backend = CudaBackend(fused)
    for _ in range(2):
        with watch.recording(fused) as record:
            frame = backend.rasterize(gaussians, CAMERA, Look(), with_depth=True)
            if learning:
                (frame.image.sum() + frame.alpha.sum() + frame.depth.sum()).backward()
    assert record.waits == ["intersect_tile"]
    assert len(record.launches) == (fused and not learning)
    assert frame.image.device == frame.alpha.device == frame.depth.device == DEVICE


def test_kernels_refuse_tables_that_they_would_overrun(watch):
    pytest.importorskip("triton")
    backend, model = CudaBackend(fused=True), as_latents(cloud(CAMERA))
    with pytest.raises(ValueError, match="expected"):
        backend.photometric_loss(torch.zeros(8, 9, 3), torch.zeros(8, 8, 3), 0.2)
    with pytest.raises(ValueError, match="not contiguous"):
        backend.draw(replace(model, latents=model.latents[::2]), CAMERA, Look())


def test_kernels_compile_for_an_h100_once_for_all_sizes(tmp_path):
    pytest.importorskip("triton")
    environment = {**os.environ, "TRITON_INTERPRET": "0", "TORCH_EXTENSIONS_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.raster.compile_kernels", "90"]
    lines = subprocess.check_output(command, cwd=ROOT, env=environment, text=True).splitlines()
    kernels = [json.loads(line) for line in lines]
    # One for each of two decoders, or two types of target; and one more to draw without a decoder.
    twice = ["_round", "_activate_back", "_adam", "_blur_moments_across", "_compare", "_gather_gradient"]
    expected = {"_activate": 3, "_blur_slopes_down": 1, "_tally": 1, **dict.fromkeys(twice, 2)}
    assert Counter(kernel["name"] for kernel in kernels) == expected
    assert [kernel["name"] for kernel in kernels if kernel["spilt"]] == []


@pytest.mark.parametrize(
    ("installed", "capability", "fused"),
    [(True, (9, 0), True), (True, (7, 5), False), (False, (9, 0), False)],
)
def test_triton_is_used_where_it_runs(monkeypatch, installed, capability, fused):
    monkeypatch.setattr(eagles.raster.cuda, "find_spec", lambda name: name if installed else None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    assert eagles.raster.cuda.triton_runs.__wrapped__() == fused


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


def test_the_cuda_back_end_imports_without_triton():
    program = (
        "import sys; sys.modules['triton'] = None; import eagles.raster.cuda as c; print(c.triton_runs())"
    )
    assert printed_by(program) == "False"


# Loading gsplat


def test_a_missing_toolkit_is_one_line_with_the_fix(replace_extension, monkeypatch, capsys):
    replace_extension(None)  # as if there were no ready-built extension
    monkeypatch.setattr("torch.utils.cpp_extension._find_cuda_home", lambda: None)
    with pytest.raises(EaglesError, match=r"^gsplat needs nvcc.*CUDA_HOME.*--device cpu$"):
        CudaBackend()
    assert capsys.readouterr() == ("", "")


def test_a_failed_build_is_one_line_with_the_fix(replace_extension, monkeypatch):
    def fail(name):
        raise RuntimeError("Error building extension 'gsplat_cuda'\n" + "a page from the compiler\n" * 100)

    monkeypatch.setattr(extension, "import_module", fail)
    with pytest.raises(EaglesError, match=r"^gsplat.*Error building extension.*CUDA_HOME.*--device cpu$"):
        CudaBackend()


def test_gsplat_is_loaded_once_and_finds_ninja(replace_extension, monkeypatch, tmp_path):
    ninjas = []

    def load(name):
        ninjas.append(shutil.which("ninja"))
        return SimpleNamespace(_C=object())

    monkeypatch.setattr(extension, "import_module", load)
    monkeypatch.setenv("PATH", str(tmp_path))
    CudaBackend(fused=False)
    CudaBackend(fused=False)
    assert len(ninjas) == 1
    assert ninjas[0] is not None
