"""Drawing Gaussians: one function, with a CUDA and a CPU back end."""

import torch

from eagles.errors import EaglesError
from eagles.model.camera import Camera
from eagles.model.gaussians import Gaussians
from eagles.raster.contract import Backend, Frame, Look

PLAIN = Look()


def choose_device(name: str | None = None) -> torch.device:
    """The named device, or else the GPU if there is one. Fails at once if its back end cannot run."""
    if name == "cuda" and not torch.cuda.is_available():
        raise EaglesError("torch sees no CUDA GPU; install a CUDA build of torch, or pass --device cpu")
    device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    backend_for(device)
    return device


def is_out_of_memory(error: Exception) -> bool:
    """torch has a type for the GPU's running out, but only a message for the CPU's."""
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "CPUAllocator" in str(error)


def backend_for(device: torch.device) -> Backend:
    # Imported late: each needs a compiler that the other does not.
    if device.type == "cuda":
        from eagles.raster.cuda import CudaBackend

        return CudaBackend()
    from eagles.raster.cpu import CpuBackend

    return CpuBackend()


def rasterize(gaussians: Gaussians, camera: Camera, look: Look = PLAIN, with_depth: bool = False) -> Frame:
    """Draws on the Gaussians' device. Differentiable by their attributes and the camera's pose."""
    return backend_for(gaussians.attributes.device).rasterize(gaussians, camera, look, with_depth)
