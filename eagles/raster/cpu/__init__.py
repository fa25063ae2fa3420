"""The CPU back end: numba kernels that follow gsplat's rules."""

import math
from collections.abc import Sequence

import numba
import numpy as np
import torch
from torch import Tensor

from eagles.maths.lanes import WIDTH
from eagles.model.latents import LatentGaussians
from eagles.raster.contract import MemoryUse, Step, Viewpoint
from eagles.raster.cpu.loss import STRIP, strip_loss
from eagles.raster.cpu.rasterization import TRAINING, Buffers, CpuRasterization, as_array
from eagles.raster.fused import FusedBackend, Rasterization


class CpuBackend(FusedBackend):
    name = "cpu"
    memory_use = MemoryUse(gaussian=2200, pixel=100)
    cutoffs = TRAINING

    def __init__(self) -> None:
        self._buffers = Buffers()

    def frame_rasterization(
        self, model: LatentGaussians, viewpoint: Viewpoint, with_depth: bool, learning: bool
    ) -> Rasterization:
        return CpuRasterization(model, viewpoint, Buffers(), True, with_depth)

    def training_rasterization(
        self, model: LatentGaussians, viewpoint: Viewpoint, with_alpha: bool, with_depth: bool
    ) -> Rasterization:
        return CpuRasterization(model, viewpoint, self._buffers, with_alpha, with_depth, self.cutoffs)

    def photometric_loss(
        self, image: Tensor, target: Tensor, ssim_weight: float, square_weight: float = 0.0
    ) -> tuple[Tensor, Tensor]:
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
        strip_loss(
            strips * bands,
            bands,
            rows,
            target_rows,
            scale,
            np.float32(ssim_weight),
            np.float32(square_weight),
            d_rows,
            losses,
        )
        return torch.tensor(ssim_weight + losses.sum(), dtype=torch.float32), d_image

    def run_step(self, step: Step, tables: Sequence[Tensor], is_last: bool) -> int:
        step.function(*step.arguments())
        return 0
