import os
import sys
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest
import torch

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when it is imported


@pytest.fixture
def replace_extension(monkeypatch, tmp_path):
    """A function that makes gsplat load some module as its compiled extension, for this test only."""
    from eagles.raster.cuda.extension import LOADER, load_gsplat

    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    monkeypatch.delitem(sys.modules, LOADER, raising=False)
    monkeypatch.delattr("gsplat.csrc", raising=False)  # a ready-built one
    load_gsplat.cache_clear()
    yield lambda module: monkeypatch.setitem(sys.modules, "gsplat.csrc", module)
    sys.modules.pop(LOADER, None)
    load_gsplat.cache_clear()


@pytest.fixture(params=["cpu", "stand-in-torch", "stand-in-triton", "gpu-torch", "gpu-triton"])
def rig(request):
    """A back end, the device of its tensors, and the relative error allowed in its gradients."""
    if request.param == "cpu":
        from eagles.raster.cpu import CpuBackend

        yield SimpleNamespace(backend=CpuBackend(), device="cpu", tolerance=1e-4)
        return

    from eagles.raster.cuda import CudaBackend, triton_runs

    fused = request.param.endswith("triton")
    if request.param.startswith("gpu"):
        if not HAS_GPU or (fused and not triton_runs()):
            pytest.skip("no GPU that can run it")
        # gsplat rebuilds transmittance from 1 - alpha in float32, which keeps three digits of 1e-4.
        yield SimpleNamespace(backend=CudaBackend(fused), device="cuda", tolerance=2e-3)
        return

    if fused:
        pytest.importorskip("triton")
        if HAS_GPU:
            pytest.skip("Triton's interpreter is off, so that the kernels can run on the GPU")
    request.getfixturevalue("replace_extension")(import_module("tests.raster.stand_in"))
    with np.errstate(all="ignore"):  # the interpreter computes in NumPy, masked lanes included
        yield SimpleNamespace(backend=CudaBackend(fused), device="cpu", tolerance=1e-4)
