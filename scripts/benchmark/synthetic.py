"""Any number of Gaussians that cost about what a trained outdoor scene's do, to draw and to store."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from eagles.maths.harmonics import base_from_rgb
from eagles.model.camera import Camera
from eagles.model.gaussians import LOG_SCALE, POSITION, Gaussians

SIZE = 1000, 560  # pixels
CAMERA_DISTANCE, CAMERA_HEIGHT, SKY_DISTANCE = 4.0, 1.2, 40.0
SPACINGS = 1.2  # a typical Gaussian's length, in distances to its neighbours
BOULDERS = 12


def ring_of_cameras(count: int) -> list[Camera]:
    """Looking at the origin, in a world where -y is up."""
    cameras = []
    for bearing in (math.tau * index / count for index in range(count)):
        eye = torch.tensor([math.sin(bearing), 0, math.cos(bearing)]) * CAMERA_DISTANCE
        eye[1] = -CAMERA_HEIGHT
        forward = normalize(-eye, dim=0)
        right = normalize(torch.linalg.cross(torch.tensor([0.0, 1, 0]), forward), dim=0)
        pose = torch.eye(4)
        pose[:3, :3] = torch.stack([right, torch.linalg.cross(forward, right), forward])
        pose[:3, 3] = -pose[:3, :3] @ eye
        cameras.append(Camera(pose, (0.6 * SIZE[0],) * 2, (SIZE[0] / 2, SIZE[1] / 2), *SIZE))
    return cameras


def scenery(count: int) -> Gaussians:
    """Boulders on a plain under a sky, covered in thin Gaussians that are coarser further out."""
    random = torch.Generator().manual_seed(0)

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=random)

    on_ground = on_sky = count // 4
    on_boulders = count - on_ground - on_sky
    centres = (normal(BOULDERS, 3) * torch.tensor([0.8, 0.2, 0.8]))[torch.arange(on_boulders) % BOULDERS]
    boulders = centres + 0.5 * normalize(normal(on_boulders, 3))
    reach = SKY_DISTANCE ** torch.rand(on_ground, 1, generator=random)
    ground = normalize(normal(on_ground, 3) * torch.tensor([1, 0, 1])) * reach + torch.tensor([0, 0.7, 0])
    sky = normalize(normal(on_sky, 3) * torch.tensor([1, 0.3, 1])) * SKY_DISTANCE
    sky[:, 1] = -sky[:, 1].abs()
    areas = [  # of surface, to each Gaussian
        torch.full((on_boulders, 1), BOULDERS * math.pi / on_boulders),
        math.tau * math.log(SKY_DISTANCE) * reach**2 / max(on_ground, 1),
        torch.full((on_sky, 1), math.pi * SKY_DISTANCE**2 / max(on_sky, 1)),
    ]
    spacings = torch.cat(areas).sqrt()
    positions = torch.cat([boulders, ground, sky]) + spacings * normal(count, 3)
    log_scales = (SPACINGS * spacings).log() + 0.6 * normal(count, 1) + 0.4 * normal(count, 3)
    colours = 0.45 + 0.25 * torch.sin(positions.asinh() @ (4 * normal(3, 3))) + 0.1 * normal(count, 1)
    harmonics = normal(count, 16, 3).mul_(0.015).add_(0.03 * normal(count, 16, 1))
    harmonics[:, 0] = base_from_rgb(colours)
    thinning = torch.tensor([0.0, 0.9, 2.2])
    return Gaussians.from_parts(
        positions, log_scales - thinning, normalize(normal(count, 4)), 2 * normal(count), harmonics
    )


def resampled(gaussians: Gaussians, count: int) -> Gaussians:
    """Fewer and larger, or more and smaller, so that they cover the picture as many times over."""
    if count == len(gaussians):
        return gaussians
    random = torch.Generator().manual_seed(0)
    attributes = gaussians.attributes[
        torch.randperm(max(count, len(gaussians)), generator=random)[:count] % len(gaussians)
    ]
    if count > len(gaussians):
        spreads = attributes[:, LOG_SCALE].median(1, keepdim=True).values.exp()
        attributes[:, POSITION] += spreads * torch.randn(count, 3, generator=random)
    attributes[:, LOG_SCALE] += math.log(len(gaussians) / count) / 2
    return Gaussians(attributes, gaussians.antialiased)
