"""Drawing Gaussians: one function, with a CUDA and a CPU back end."""

import functools
import math
from importlib.util import find_spec

import torch

from eagles.errors import EaglesError
from eagles.model.camera import Camera
from eagles.model.gaussians import Gaussians
from eagles.raster.contract import NEAR_PLANE, Backend, Frame, Look

SMALL_SCENE = 0.5  # units
OLDEST_TRITON_GPU = (8, 0)  # compute capability


def choose_device(name: str | None = None) -> torch.device:
    """The named device, or else the GPU if there is one. Fails at once if its back end cannot run."""
    if name == "cuda" and not torch.cuda.is_available():
        raise EaglesError("torch sees no CUDA GPU; install a CUDA build of torch, or pass --device cpu")
    device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    backend_for(device)
    return device


@functools.cache
def triton_runs(device: torch.device) -> bool:
    return find_spec("triton") is not None and torch.cuda.get_device_capability(device) >= OLDEST_TRITON_GPU


def backend_for(device: torch.device) -> Backend:
    # Imported late: each needs a compiler that the others do not.
    if device.type == "cuda" and triton_runs(device):
        from eagles.raster.cuda import CudaBackend

        return CudaBackend()
    if device.type == "cuda":
        from eagles.raster.via_gsplat import GsplatBackend

        return GsplatBackend()
    from eagles.raster.cpu import CpuBackend

    return CpuBackend()


def near_plane_for(size: float, usual: float = NEAR_PLANE) -> float:
    """Less than the usual in a scene of so few units that it would cut in."""
    return usual * min(1.0, size / SMALL_SCENE)


def rasterize(
    gaussians: Gaussians, camera: Camera, look: Look | None = None, with_depth: bool = False
) -> Frame:
    """Draws on the Gaussians' device. Differentiable by their attributes and the camera's pose."""
    if look is None:
        centre, spread = gaussians.heart
        size = spread if spread >= SMALL_SCENE else spread + math.dist(centre, camera.position.tolist())
        look = Look(near_plane=near_plane_for(size))
    return backend_for(gaussians.attributes.device).rasterize(gaussians, camera, look, with_depth)
