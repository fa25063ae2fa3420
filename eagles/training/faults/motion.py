"""An error in a photo's pose, as a small motion in its camera's frame."""

from dataclasses import replace

import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from eagles.model.camera import Camera

TURN, SHIFT = slice(0, 3), slice(3, 6)  # the turn is a rotation vector
SHIFT_DOUBT = 0.3  # a shift looks much like a turn, so it is damped by this share of its own evidence
NOISE = 0.03  # errors beyond it count as their size, not their square


def moved(camera: Camera, motion: Tensor) -> Camera:
    if not motion.any():
        return camera
    matrix = torch.eye(4)
    matrix[:3, :3] = torch.from_numpy(Rotation.from_rotvec(motion[TURN].tolist()).as_matrix())
    matrix[:3, 3] = motion[SHIFT]
    return replace(camera, camera_from_world=matrix @ camera.camera_from_world)


def normal_equations(image: Tensor, photo: Tensor, counted: Tensor, depth: Tensor, camera: Camera) -> Tensor:
    """[9, 10], of the weighted least squares for turn, shift and gains, with the right-hand side last."""
    (fx, fy), (cx, cy), both = camera.focal, camera.principal_point, (image + photo) / 2
    x = (torch.arange(1.5, camera.width - 1, device=image.device)[None, :, None] - cx) / fx
    y = (torch.arange(1.5, camera.height - 1, device=image.device)[:, None, None] - cy) / fy
    # How a pixel changes as what it shows moves along the camera's axes, at a depth of one.
    by_x = (both[1:-1, :-2] - both[1:-1, 2:]) * (fx / 2)
    by_y = (both[:-2, 1:-1] - both[2:, 1:-1]) * (fy / 2)
    by_z, nearness = -(by_x * x + by_y * y), (1 / depth[1:-1, 1:-1, None]).nan_to_num(0, 0, 0)
    error = (photo - image)[1:-1, 1:-1]
    gains = [both[1:-1, 1:-1] * channel for channel in torch.eye(3, device=image.device)]
    turns = [y * by_z - by_y, by_x - x * by_z, x * by_y - y * by_x]
    terms = torch.stack([*turns, by_x * nearness, by_y * nearness, by_z * nearness, *gains, error])
    terms = (terms * (counted[1:-1, 1:-1] * (error.abs() + NOISE).rsqrt())).flatten(1)
    return terms[:-1] @ terms.T


def fitted_motions(systems: Tensor) -> Tensor:  # [V, 9, 10] -> [V, 6]
    left, right = systems.nan_to_num(0, 0, 0).split([9, 1], dim=2)
    evidence = left.diagonal(dim1=1, dim2=2)
    damping = 0.01 * evidence.mean(0) + 1e-30 + torch.zeros_like(evidence)  # for a photo that shows little
    damping[:, SHIFT] += SHIFT_DOUBT * evidence[:, SHIFT].amax(1, keepdim=True)
    return torch.linalg.solve(left + damping.diag_embed(), right)[:, : SHIFT.stop, 0]
