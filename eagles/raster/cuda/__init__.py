"""The CUDA back end: gsplat 1.5.3 draws, and Triton kernels or plain torch do the work round it."""

import functools
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch
from torch import Tensor
from torch.nn.functional import pad

from eagles.model.camera import Camera
from eagles.model.gaussians import Gaussians
from eagles.model.latents import LatentGaussians
from eagles.raster.contract import Frame, Look, RowUpdate
from eagles.raster.cuda import plain
from eagles.raster.cuda.extension import load_gsplat
from eagles.raster.cuda.splatting import Activated, Gradients, Viewpoint, splat

OLDEST_TRITON_GPU = (8, 0)  # compute capability


@functools.cache
def triton_runs() -> bool:
    if find_spec("triton") is None or not torch.cuda.is_available():
        return False
    return torch.cuda.get_device_capability() >= OLDEST_TRITON_GPU


class CudaBackend:
    def __init__(self, fused: bool | None = None) -> None:
        """`fused` chooses the Triton kernels or plain torch; by default, Triton wherever it runs."""
        load_gsplat()
        self.fused = triton_runs() if fused is None else fused
        self._kernels = import_module("eagles.raster.cuda.fused") if self.fused else plain

    def rasterize(self, gaussians: Gaussians, camera: Camera, look: Look, with_depth: bool) -> Frame:
        attributes = gaussians.attributes.float()
        if len(attributes) == 0:  # gsplat needs a row, and one of NaN is not drawn
            attributes = pad(attributes, (0, 0, 0, 1), value=torch.nan)
        viewpoint = Viewpoint(camera, look, attributes.device)
        learning = torch.is_grad_enabled() and (attributes.requires_grad or viewpoint.position.requires_grad)
        activated = (plain if learning else self._kernels).activate(attributes, viewpoint)
        splatted = splat(activated, viewpoint, gaussians.antialiased, with_depth)
        channels, alpha = splatted.channels[0], splatted.alpha[0, ..., 0]
        depth = channels[..., 3] / alpha.clamp_min(1e-10) if with_depth else None
        return Frame(channels[..., :3].contiguous(), alpha, depth)

    def draw(self, model: LatentGaussians, camera: Camera, look: Look) -> "CudaDrawing | EmptyDrawing":
        if len(model) == 0:
            return EmptyDrawing(self.rasterize(model.decode(), camera, look, with_depth=False).image)
        return CudaDrawing(self._kernels, model, camera, look)

    def photometric_loss(self, image: Tensor, target: Tensor, ssim_weight: float) -> tuple[Tensor, Tensor]:
        return self._kernels.photometric_loss(image, target, ssim_weight)


class CudaDrawing:
    @torch.enable_grad()
    def __init__(self, kernels: ModuleType, model: LatentGaussians, camera: Camera, look: Look) -> None:
        self._kernels = kernels
        self._viewpoint = Viewpoint(camera, look, model.latents.device)
        self._rows = kernels.Rows(model, self._viewpoint)
        self._activated = Activated(*(part.detach().requires_grad_() for part in self._rows.activated))
        self._splatted = splat(self._activated, self._viewpoint, model.antialiased, absgrad=True)
        self.image = self._splatted.channels.detach()[0, ..., :3].contiguous()

    @torch.no_grad()
    def descend(self, d_image: Tensor, update: RowUpdate, statistics: Tensor) -> None:
        viewpoint, splatted = self._viewpoint, self._splatted
        poses = [viewpoint.camera_from_world] if viewpoint.camera_from_world.requires_grad else []
        d_centres, *others = torch.autograd.grad(
            outputs=splatted.channels,
            inputs=[splatted.centres, *self._activated, *poses],
            grad_outputs=pad(d_image, (0, 1), value=1)[None],
        )
        shared = [(pose, others.pop()) for pose in poses]
        gradients = Gradients(Activated(*others), d_centres, splatted.centres.absgrad)  # type: ignore[attr-defined]
        self._kernels.tally(statistics, splatted.radii, gradients, viewpoint)
        shared += self._rows.descend(gradients.activated, update)
        if shared:
            tensors, d_tensors = zip(*shared)
            torch.autograd.backward(tensors, d_tensors)
        del self._rows, self._activated, self._splatted  # or the next step would hold two of each


class EmptyDrawing:
    """The background, with no Gaussians to learn from it."""

    def __init__(self, image: Tensor) -> None:
        self._image = image
        self.image = image.detach()

    def descend(self, d_image: Tensor, update: RowUpdate, statistics: Tensor) -> None:
        # Whatever asks for a gradient gets zeros, as it does when nothing is visible.
        if self._image.requires_grad:
            self._image.backward(d_image)
