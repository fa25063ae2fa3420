"""Changes made to Gaussians on their way out."""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from scipy.special import sph_harm_y
from torch import Tensor

from eagles.errors import EaglesError
from eagles.formats.packing import joined
from eagles.maths.geometry import quaternion_product
from eagles.maths.precision import full_precision
from eagles.model.gaussians import Gaussians, Splats, attribute_count

Box = tuple[float, float, float, float, float, float]  # the low corner, then the high one


def in_box(points: Tensor, box: Box, origin: tuple[float, float, float]) -> Tensor:  # [N, 3] -> [N] bool
    corners = torch.tensor(box, dtype=torch.float64).view(2, 3)
    lows, highs = (corners - corners.new_tensor(origin)).sort(dim=0).values
    return ((lows <= points) & (points <= highs)).all(dim=1)


def inside(splats: Splats, box: Box) -> Tensor:  # [N] bool
    """Whose centres lie in a box of the input's frame."""
    positions = splats.gaussians.positions
    kept = in_box(positions, box, splats.staging.origin)
    if not kept.any():
        middle = ", ".join(f"{x:.6g}" for x in np.median(positions, axis=0) + np.array(splats.staging.origin))
        raise EaglesError(f"the box holds no Gaussians; the middle of the scene is at ({middle})")
    return kept


def with_degree(gaussians: Gaussians, degree: int) -> Gaussians:
    return replace(gaussians, attributes=gaussians.attributes[:, : attribute_count(degree)])


def scaled(splats: Splats, factor: float) -> Splats:
    """The scene and its cameras, enlarged about the origin. Every camera sees what it saw."""
    gaussians = replace(splats.gaussians, attributes=splats.gaussians.attributes.clone())
    gaussians.positions.mul_(factor)
    gaussians.log_scales.add_(math.log(factor))
    cameras = {
        name: camera.moved((factor - 1) * camera.position) for name, camera in splats.staging.cameras.items()
    }
    x, y, z = (factor * each for each in splats.staging.origin)
    return Splats(gaussians, replace(splats.staging, cameras=cameras, origin=(x, y, z)))


@full_precision()
def turned(splats: Splats, turn: Rotation) -> Splats:
    """The scene and its cameras, turned about the origin. Every camera sees what it saw."""
    matrix, quaternion = (
        torch.from_numpy(x).float() for x in (turn.as_matrix(), turn.as_quat(scalar_first=True))
    )
    new_from_old_harmonics = _harmonics_turn(turn, splats.gaussians.degree)

    def batch(rows: slice) -> Gaussians:
        old = Gaussians(splats.gaussians.attributes[rows])
        return Gaussians.from_parts(
            old.positions @ matrix.T,
            old.log_scales,
            quaternion_product(quaternion[None], old.rotations),
            old.opacity_logits,
            new_from_old_harmonics @ old.harmonics,
        )

    gaussians = joined(len(splats.gaussians), batch, splats.gaussians.antialiased)
    old_from_new = torch.block_diag(matrix.T, torch.ones(1))
    cameras = {
        name: replace(camera, camera_from_world=camera.camera_from_world @ old_from_new)
        for name, camera in splats.staging.cameras.items()
    }
    x, y, z = turn.apply(splats.staging.origin).tolist()
    up = splats.staging.up and tuple(turn.apply(splats.staging.up).tolist())
    return Splats(gaussians, replace(splats.staging, cameras=cameras, origin=(x, y, z), up=up))


def _harmonics_turn(turn: Rotation, degree: int) -> Tensor:  # [K, K] new coefficients from old
    """A turn is linear on harmonics, so matching colours in enough directions finds it exactly."""
    directions = np.random.default_rng(0).normal(size=(64, 3))
    matrix = np.linalg.lstsq(_basis(turn.apply(directions), degree), _basis(directions, degree))[0]
    return torch.from_numpy(matrix).float()


def _basis(directions: np.ndarray, degree: int) -> np.ndarray:  # [M, 3] -> [M, K]
    x, y, z = directions.T
    polar, azimuth = np.arctan2(np.hypot(x, y), z), np.arctan2(y, x) % (2 * np.pi)
    columns = []
    for band in range(degree + 1):
        for order in range(-band, band + 1):
            harmonic = sph_harm_y(band, abs(order), polar, azimuth) * (np.sqrt(2) if order else 1)
            columns.append(harmonic.imag if order < 0 else harmonic.real)
    return np.column_stack(columns)
