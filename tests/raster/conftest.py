import functools
import os
import sys
from dataclasses import replace
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from eagles.raster import triton_runs

LOADER = "gsplat.cuda._backend"  # it keeps the extension that it first finds
HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when it is imported


@pytest.fixture
def replace_extension(monkeypatch, tmp_path):
    """A function that makes gsplat load some module as its compiled extension, for this test only."""
    from eagles.raster.gsplat.extension import KERNELS, load_gsplat

    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    monkeypatch.delitem(sys.modules, LOADER, raising=False)
    monkeypatch.delattr("gsplat.csrc", raising=False)  # a ready-built one
    load_gsplat.cache_clear()
    yield lambda module: monkeypatch.setitem(sys.modules, KERNELS, module)
    sys.modules.pop(LOADER, None)
    load_gsplat.cache_clear()


def hasten_the_interpreter(monkeypatch):
    """Nearly half of its time goes on two things that change no result."""
    from triton.runtime import interpreter

    # It patches the language anew at each call of a device function, where once in a launch is enough.
    patch_once, launch = functools.cache(interpreter._patch_lang), interpreter.GridExecutor.__call__

    def launch_afresh(*arguments, **options):
        patch_once.cache_clear()
        return launch(*arguments, **options)

    monkeypatch.setattr(interpreter, "_patch_lang", patch_once)
    monkeypatch.setattr(interpreter.GridExecutor, "__call__", launch_afresh)
    # It works out whether integers overflow, and then asserts nothing, as it is not in debug mode.
    builder = interpreter.interpreter_builder
    monkeypatch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))


@pytest.fixture
def interpreted(monkeypatch):
    """The Triton back end on CPU tensors."""
    pytest.importorskip("triton")
    if HAS_GPU:
        pytest.skip("Triton's interpreter is off, so that the kernels can run on the GPU")
    from eagles.raster.triton import TritonBackend

    hasten_the_interpreter(monkeypatch)
    with np.errstate(all="ignore"):  # the interpreter computes in NumPy, masked lanes included
        yield SimpleNamespace(backend=TritonBackend(), device="cpu", tolerance=1e-4)


@pytest.fixture(params=["cpu", "interpreted-triton", "stand-in-gsplat", "gpu-triton", "gpu-gsplat"])
def rig(request, monkeypatch):
    """A back end, the device of its tensors, and the relative error allowed in its gradients."""
    if request.param == "cpu":
        from eagles.raster.cpu import CpuBackend
        from eagles.raster.cpu.rasterization import EXACT

        request.getfixturevalue("every_thread")
        monkeypatch.setattr(CpuBackend, "cutoffs", EXACT)  # a test of its own covers what training skips
        return SimpleNamespace(backend=CpuBackend(), device="cpu", tolerance=1e-4)
    if request.param == "interpreted-triton":
        rig = request.getfixturevalue("interpreted")
        # Its time goes by the number of programs, so each takes more than it does on a GPU.
        sizes = {
            "BLOCKS_AT_ONCE": 64,
            "SEGMENTS_AT_ONCE": 128,
            "GAUSSIANS_AT_ONCE": 128,
            "COLOURS_AT_ONCE": 128,
        }
        for name, size in sizes.items():
            monkeypatch.setattr(f"eagles.raster.triton.rasterization.{name}", size)
        monkeypatch.setattr("eagles.raster.triton.rows.ROWS_AT_ONCE", 128)
        monkeypatch.setattr("eagles.raster.triton.loss.BAND", 32)
        return rig
    if request.param.startswith("gpu") and not HAS_GPU:
        pytest.skip("no GPU")
    if request.param == "gpu-triton":
        if not triton_runs(torch.device("cuda")):
            pytest.skip("Triton does not run on this GPU")
        from eagles.raster.triton import TritonBackend

        return SimpleNamespace(backend=TritonBackend(), device="cuda", tolerance=1e-4)

    from eagles.raster.gsplat import GsplatBackend

    if request.param == "gpu-gsplat":
        # gsplat rebuilds transmittance from 1 - alpha in float32, which keeps three digits of 1e-4.
        return SimpleNamespace(backend=GsplatBackend(), device="cuda", tolerance=2e-3)
    request.getfixturevalue("replace_extension")(import_module("tests.raster.stand_in"))
    return SimpleNamespace(backend=GsplatBackend(), device="cpu", tolerance=1e-4)
