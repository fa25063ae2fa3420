"""The sizes of a scene that recipes are written in."""

from dataclasses import dataclass
from typing import Self

import torch

from eagles.model.camera import Camera
from eagles.model.latents import Contraction
from eagles.model.scene import Scene

SAMPLED_VIEWS, SAMPLED_POINTS = 64, 4096
NARROWEST = 0.1  # the cameras' spread counts as at least this share of their distance to the scene


@dataclass(frozen=True)
class Measures:
    extent: float  # 1.1 x the largest distance from a training camera to their mean
    contraction: Contraction  # about the training cameras
    pixel: float  # the typical width of one in contracted space
    pixels: int  # in all training photos

    @classmethod
    def of(cls, scene: Scene) -> Self:
        cameras = [view.camera for view in scene.training_views]
        eyes = torch.stack([camera.position for camera in cameras])
        centre, points = eyes.mean(0), scene.points[:: len(scene.points) // SAMPLED_POINTS + 1]
        spread, distance = (eyes - centre).norm(dim=1).max(), (points - centre).norm(dim=1).median()
        radius = max(float(spread), NARROWEST * float(distance)) or 1.0
        x, y, z = centre.tolist()
        contraction = Contraction((x, y, z), radius)
        widths = torch.cat([
            _pixel_widths(camera, points, contraction) for camera in cameras[:: len(cameras) // SAMPLED_VIEWS + 1]
        ])  # fmt: skip
        pixel = float(widths.median()) if len(widths) else 1 / cameras[0].focal[0]
        return cls(1.1 * radius, contraction, pixel, sum(camera.width * camera.height for camera in cameras))


def _pixel_widths(camera: Camera, points: torch.Tensor, contraction: Contraction) -> torch.Tensor:
    """How far each point in view moves, in contracted space, when it moves one pixel sideways."""
    rotation, translation = camera.camera_from_world[:3, :3], camera.camera_from_world[:3, 3]
    x, y, depth = (points @ rotation.T + translation).unbind(1)
    (fx, fy), (cx, cy) = camera.focal, camera.principal_point
    column, row = fx * x / depth + cx, fy * y / depth + cy
    seen = (depth > 0) & (column > 0) & (column < camera.width) & (row > 0) & (row < camera.height)
    moved = points + rotation[0] * (depth / fx)[:, None]
    return (contraction.contract(moved) - contraction.contract(points))[seen].norm(dim=1)
