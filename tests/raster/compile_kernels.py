"""Compiles each Triton kernel for a GPU that need not be there, with the arguments that it really gets.

`python -m tests.raster.compile_kernels 90` prints a line of JSON for each kernel compiled for sm_90.
It needs a process of its own, since Triton cannot both interpret and compile.
"""

import json
import re
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from eagles.raster.contract import Look
from eagles.raster.cuda import CudaBackend
from tests.raster.dry_run import DEVICE, Watch, training_step
from tests.raster.scenes import CONTRACTION, as_floats, as_latents, cloud, tilted_camera


def launches():
    watch, camera = Watch(), tilted_camera()
    sys.modules["gsplat.csrc"] = watch.extension()
    backend = CudaBackend(fused=True)
    latent = as_latents(cloud(camera), CONTRACTION).to(DEVICE)
    with watch.recording(fused=True) as record:
        training_step(backend, latent, camera)
        # Other sizes, which must find their kernels compiled.
        for count, size in (1, (1, 1)), (32, (64, 48)):
            training_step(backend, replace(latent, latents=latent.latents[:count]), camera.resized(*size))
        training_step(backend, as_floats(cloud(camera)).to(DEVICE), camera, torch.float32)
        backend.rasterize(latent.decode(), camera, Look(), with_depth=False)
    return record.launches


def resources(cubin):
    """Registers a thread, and bytes of them spilt to memory."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "kernel.cubin"
        path.write_bytes(cubin)
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", path], text=True)
    return map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())


def main(capability):
    absent_gpu = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(absent_gpu)
    compiled = [kernel.warmup(*arguments, grid=(1,)) for kernel, arguments in launches()]
    for each in dict.fromkeys(compiled):
        registers, spilt = resources(each.asm["cubin"])
        report = {"name": each.name, "registers": registers, "spilt": spilt, "shared": each.metadata.shared}
        print(json.dumps(report))


if __name__ == "__main__":
    main(int(sys.argv[1]))
