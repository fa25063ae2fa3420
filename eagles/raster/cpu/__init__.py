"""The CPU back end: numba kernels that follow gsplat's rules."""

import math
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from eagles.maths.lanes import WIDTH
from eagles.model.camera import Camera
from eagles.model.gaussians import Gaussians
from eagles.model.latents import Decoder, LatentGaussians
from eagles.raster.contract import Frame, Look, RowUpdate
from eagles.raster.cpu.loss import STRIP, strip_loss
from eagles.raster.cpu.picture import Buffers, Picture, as_array


class CpuBackend:
    def __init__(self) -> None:
        self._buffers = Buffers()

    def rasterize(self, gaussians: Gaussians, camera: Camera, look: Look, with_depth: bool) -> Frame:
        model = LatentGaussians(
            gaussians.attributes.float(),
            Decoder.identity(gaussians.attributes.shape[1]),
            gaussians.antialiased,
        )
        image, alpha, depth = _Rasterize.apply(
            model.latents, camera.camera_from_world, model, camera, look, with_depth
        )
        return Frame(image, alpha, depth / alpha.clamp_min(1e-10) if with_depth else None)

    def draw(self, model: LatentGaussians, camera: Camera, look: Look) -> "CpuDrawing":
        return CpuDrawing(Picture(model, camera, look, self._buffers), model.decoder, camera)

    def photometric_loss(self, image: Tensor, target: Tensor, ssim_weight: float) -> tuple[Tensor, Tensor]:
        if image.shape != target.shape:
            raise ValueError(f"the image is {tuple(image.shape)} but the target is {tuple(target.shape)}")
        height, length = len(image), image[0].numel()
        strips = math.ceil(length / (STRIP * WIDTH))
        # A band costs twenty rows more than its own, so strips are cut only to feed idle threads.
        bands = min(math.ceil((2 * numba.get_num_threads() - 1) / strips), height)
        image, target = image.float(), target if target.dtype == torch.uint8 else target.float()
        d_image, losses = image.new_empty(image.shape), np.zeros((strips, height))
        rows, target_rows, d_rows = (
            as_array(each).reshape(height, length) for each in (image, target, d_image)
        )
        scale = np.float32(1 / 255 if target.dtype == torch.uint8 else 1)
        strip_loss(strips * bands, bands, rows, target_rows, scale, np.float32(ssim_weight), d_rows, losses)
        return torch.tensor(ssim_weight + losses.sum(), dtype=torch.float32), d_image


@dataclass(frozen=True)
class CpuDrawing:
    picture: Picture
    decoder: Decoder
    camera: Camera

    @property
    def image(self) -> Tensor:
        return torch.from_numpy(self.picture.image)

    def descend(self, d_image: Tensor, update: RowUpdate, statistics: Tensor) -> None:
        found = self.picture.backward(d_image, update=update, statistics=statistics)
        shared = [
            (self.decoder.weight, found.weight),
            (self.decoder.bias, found.bias),
            (self.camera.camera_from_world, found.camera_from_world),
        ]
        if wanted := [pair for pair in shared if pair[1] is not None]:
            tensors, gradients = zip(*wanted)
            torch.autograd.backward(tensors, gradients)


class _Rasterize(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        attributes: Tensor,
        _pose: Tensor,
        model: LatentGaussians,
        camera: Camera,
        look: Look,
        with_depth: bool,
    ) -> tuple[Tensor, ...]:
        context.picture = picture = Picture(model, camera, look, Buffers(), True, with_depth)
        outputs = tuple(torch.from_numpy(each) for each in (picture.image, picture.alpha, picture.depth))
        context.save_for_backward(attributes, *outputs)  # so that torch notices if one is edited in place
        return outputs

    @staticmethod
    def backward(context: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        attributes, *_ = context.saved_tensors
        d_attributes = attributes.new_zeros(attributes.shape)
        found = context.picture.backward(*d_outputs, d_latents=d_attributes)
        return d_attributes, found.camera_from_world, None, None, None, None
