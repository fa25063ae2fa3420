"""What influence pruning would remove."""

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor

from eagles.formats.edits import with_degree
from eagles.maths.harmonics import BAND_0
from eagles.model.camera import Camera
from eagles.model.gaussians import BASE_COLOUR, Gaussians
from eagles.raster import rasterize


@torch.enable_grad()
def weighted_influence(gaussians: Gaussians, views: Iterable[tuple[Camera, Tensor]]) -> Tensor:  # [N, C]
    """Blend weights summed over every pixel, which is the gradient of the pictures' sum by colour.

    Each camera comes with [H, W, C] weights of its pixels, for up to three sums at once.
    """
    attributes = with_degree(gaussians, 0).attributes.detach().clone(memory_format=torch.contiguous_format)
    attributes[:, BASE_COLOUR] = 0  # grey, so that no colour is clamped
    grey = replace(gaussians, attributes=attributes.requires_grad_())
    total = attributes.new_zeros(len(gaussians), 1)
    for camera, weights in views:
        image = rasterize(grey, camera).image[..., : weights.shape[2]]
        (gradient,) = torch.autograd.grad(image, attributes, weights.to(image))
        total = total + gradient[:, BASE_COLOUR][:, : weights.shape[2]]
    return total / BAND_0


def influence(gaussians: Gaussians, cameras: Iterable[Camera]) -> Tensor:  # [N]
    views = ((camera, torch.ones(camera.height, camera.width, 1)) for camera in cameras)
    return weighted_influence(gaussians, views)[:, 0]


def split_by_influence(gaussians: Gaussians, cameras: Iterable[Camera], share: float) -> list[Gaussians]:
    """Those that would stay, and the `share` of least influence."""
    order = influence(gaussians, cameras).argsort(stable=True)
    going = round(share * len(gaussians))
    return [
        replace(gaussians, attributes=gaussians.attributes[rows]) for rows in (order[going:], order[:going])
    ]
