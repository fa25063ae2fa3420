"""How many Gaussians can go. Trainers leave anything from none to most, so it is measured."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d, mse_loss

from eagles.model.camera import Camera
from eagles.model.gaussians import Gaussians
from eagles.raster import rasterize

CHECKED_VIEWS = 12
NEIGHBOURHOOD = 64  # rows
SHARES = 63  # that the count is chosen among


@torch.no_grad()
def dispensable(gaussians: Gaussians, worth: Tensor, cameras: Sequence[Camera], kept_psnr: float) -> Tensor:
    """Marks as many of those of least `worth` as leave pictures within `kept_psnr` dB of what they are.

    Rows are in spatial order. Only those below their neighbours' mean can go, so an unseen part stays whole.
    """
    means = avg_pool1d(worth[None], min(NEIGHBOURHOOD, len(worth)), ceil_mode=True)[0]
    candidates = (worth < means.repeat_interleave(NEIGHBOURHOOD)[: len(worth)]).nonzero()[:, 0]
    candidates = candidates[worth[candidates].argsort(stable=True)]
    # By the golden ratio, which falls in step with no cycle of cameras.
    cameras = [cameras[int(index * 0.618034 % 1 * len(cameras))] for index in range(CHECKED_VIEWS)]
    pictures = [_picture(gaussians, camera) for camera in cameras]

    def going(shares: int) -> Tensor:
        rows = candidates[: len(candidates) * shares // SHARES]
        return torch.zeros_like(worth, dtype=torch.bool).index_fill_(0, rows, True)

    def shows(shares: int) -> bool:
        rest = replace(gaussians, attributes=gaussians.attributes[~going(shares)])
        error = fmean(float(mse_loss(_picture(rest, c), picture)) for c, picture in zip(cameras, pictures))
        return error > 10 ** (-kept_psnr / 10)

    return going(bisect_left(range(1, SHARES + 1), True, key=shows))


def _picture(gaussians: Gaussians, camera: Camera) -> Tensor:  # [H, W, 4]
    frame = rasterize(gaussians, camera)
    return torch.cat([frame.image.clamp(0, 1), frame.alpha[..., None]], dim=2)
