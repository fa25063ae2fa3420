"""Passers-by and moving shadows: where one photo disagrees with a scene that others agree with."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample, max_pool2d

from eagles.model.camera import Camera

TIMES_EXPECTED = 2.8  # an error this many times that of the same surface in other photos is an outlier
LEAST_ERROR = 0.04
QUANTILE = 0.3  # of those others' errors; a busy place hides a surface in many photos
FEWEST_WITNESSES = 3  # photos that show the surface
PATCH, LEAST_SHARE = 7, 0.45  # cells across a patch, and the share of them that must be outliers
BUSY, GROSS = 0.06, 2.0  # a share of all pixels; and times the limit of an outlier
MARGIN = 1  # cells, round a transient
MOST_SHARE = 0.6  # of a photo; if more disagrees, the scene is at fault
VIEWS_AT_ONCE = 64


def transients(
    errors: Tensor,
    depths: Tensor,
    cameras: list[Camera],
    neighbours: Tensor,
    is_settled: bool,
    is_tone_steady: bool,
) -> Tensor:
    """[V, S, S] bool, from each view's errors and depths on that grid, and [V, K] other views near it.

    A near thing that the scene has yet to learn looks like a transient too, and once masked is never learnt.
    So unless the place is busy, only gross errors count, and only when the scene `is_settled`.
    Where the photos' tone jumps about, a place only seems busy.
    """
    projections = torch.stack([_projection(camera) for camera in cameras])
    limits = []
    for views in torch.arange(len(errors)).split(VIEWS_AT_ONCE):
        others = neighbours[views]
        onto_others = (projections[others] @ torch.linalg.inv(projections[views])[:, None]).to(errors)
        limits.append(TIMES_EXPECTED * _errors_elsewhere(errors[others], depths[views], onto_others))
    excess = errors / torch.cat(limits).clamp_min(LEAST_ERROR)
    found = _patches(excess > 1)
    return found if is_tone_steady and found.float().mean() > BUSY else _patches(excess > GROSS) & is_settled


def _patches(outliers: Tensor) -> Tensor:  # [V, S, S] bool
    shares = avg_pool2d(outliers.float(), PATCH, 1, PATCH // 2)
    patches = max_pool2d(shares, 2 * MARGIN + 1, 1, MARGIN) > LEAST_SHARE
    return patches & (patches.float().mean((1, 2), keepdim=True) < MOST_SHARE)


def _errors_elsewhere(errors: Tensor, depths: Tensor, onto_others: Tensor) -> Tensor:
    """[V, S, S]: typical of [V, K, S, S] where each cell's surface is seen, or NaN if too few see it."""
    side = depths.shape[1]
    centres = (torch.arange(side, device=depths.device) + 0.5) * (2 / side) - 1
    points = torch.stack([centres * depths, centres[:, None] * depths, depths, torch.ones_like(depths)], 3)
    moved = points.flatten(1, 2)[:, None] @ onto_others[..., :3, :].mT
    places = moved[..., :2] / moved[..., 2:].clamp_min(1e-20)
    is_seen = places.abs().amax(3) < 1
    there = grid_sample(errors.flatten(0, 1)[:, None], places.flatten(0, 1)[:, None], align_corners=False)
    expected = there.view_as(is_seen).where(is_seen, torch.nan).nanquantile(QUANTILE, 1)
    return expected.where(is_seen.sum(1) >= FEWEST_WITNESSES, torch.nan).view_as(depths)


def _projection(camera: Camera) -> Tensor:  # [4, 4] to depth times (x, y, 1), with x and y from -1 to 1
    (fx, fy), (cx, cy), width, height = camera.focal, camera.principal_point, camera.width, camera.height
    lens = torch.eye(4, dtype=torch.float64)
    lens[:2, :3] = lens.new_tensor(
        [[2 * fx / width, 0, 2 * cx / width - 1], [0, 2 * fy / height, 2 * cy / height - 1]]
    )
    return lens @ camera.camera_from_world.double()
