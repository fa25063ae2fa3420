"""The sizes of a scene that recipes are written in."""

import zlib
from dataclasses import dataclass
from typing import Self

import torch
from scipy.spatial import KDTree

from eagles.maths.precision import full_precision
from eagles.model.camera import Camera
from eagles.model.latents import Contraction
from eagles.model.scene import Scene

SAMPLED_VIEWS, SAMPLED_POINTS, SAMPLED_EYES = 64, 4096, 512
DISTANCES_AT_ONCE = 2**24
COARSEST = 2.3  # a typical pixel is at most this many times as wide as in the nearest photo, as on an orbit
STRAY = 3  # times as far out as nine cameras in ten
NARROWEST = 0.1  # the cameras' spread counts as at least this share of their distance to the scene


@dataclass(frozen=True)
class Measures:
    extent: float  # 1.1 x the largest distance from a training camera to their mean
    contraction: Contraction  # about the training cameras
    pixel: float  # the typical width of one in contracted space
    views: int  # for training
    split: int  # as `split_of` gives it
    pixels: int  # in all training photos
    # Training cameras' positions, each with its near bound: the distance at which the scene's points begin.
    near_bounds: list[tuple[float, float, float, float]]
    in_view: float = 1.0  # the share of the scene's points that a training camera faces, on average

    @classmethod
    @full_precision()
    def of(cls, scene: Scene) -> Self:
        cameras = [view.camera for view in scene.training_views]
        eyes = torch.stack([camera.position for camera in cameras])
        centre, points = eyes.mean(0), scene.points[:: len(scene.points) // SAMPLED_POINTS + 1]
        least = NARROWEST * float((points - eyes.median(0).values).norm(dim=1).median()) or 1e-6
        extent = 1.1 * max(float((eyes - centre).norm(dim=1).max()), least)
        contraction = _contraction(eyes, least)
        sampled = cameras[:: len(cameras) // SAMPLED_VIEWS + 1]
        widths = torch.stack([_pixel_widths(camera, points, contraction) for camera in sampled])
        pixel = _typical_width(widths) if widths.isfinite().any() else 1 / cameras[0].focal[0]
        pixels = sum(camera.width * camera.height for camera in cameras)
        return cls(
            extent,
            contraction,
            pixel,
            len(cameras),
            split_of(scene),
            pixels,
            _near_bounds(eyes, scene.points),
            float(widths.isfinite().float().mean()),
        )

    def spread(self, usual_in_view: float) -> float:
        """How many times less of the scene a camera faces than is usual, and at least 1. A walk's is high."""
        return max(usual_in_view / max(self.in_view, 1e-6), 1)

    def camera_distances(self, positions: torch.Tensor) -> torch.Tensor:  # [N, 3] -> [N]
        """To the nearest camera, as a share of its near bound, and at most 1."""
        eyes, radii = positions.new_tensor(self.near_bounds).split([3, 1], dim=1)
        centre = eyes.mean(0)  # distances by matrix product lose digits far from the origin
        shares, size = positions.new_empty(len(positions)), DISTANCES_AT_ONCE // len(eyes)
        for rows, own in zip(positions.split(size), shares.split(size)):
            torch.amin(torch.cdist(eyes - centre, rows - centre).div_(radii), 0, out=own)
        return shares.clamp_max_(1)


def split_of(scene: Scene) -> int:
    """A checksum of which photos are for training."""
    return zlib.crc32(ascii([view.name for view in scene.training_views]).encode())


def _contraction(eyes: torch.Tensor, least_radius: float) -> Contraction:
    """Holds the cameras, but for strays, which would leave the position grid too coarse for the rest."""
    distances = (eyes - eyes.median(0).values).norm(dim=1)
    eyes = eyes[distances <= STRAY * distances.quantile(0.9, interpolation="lower")]
    x, y, z = eyes.mean(0).tolist()
    return Contraction((x, y, z), max(float((eyes - eyes.mean(0)).norm(dim=1).max()), least_radius))


def _near_bounds(eyes: torch.Tensor, points: torch.Tensor) -> list[tuple[float, float, float, float]]:
    # Past the strays, but never more than a photo or two's worth, so that it stays local in a large scene.
    rank = min(len(points) // 100, 2 * len(points) // len(eyes)) + 1
    eyes = eyes[:: len(eyes) // SAMPLED_EYES + 1]
    radii = KDTree(points.numpy()).query(eyes.numpy(), [rank])[0][:, 0].clip(1e-20)
    return [(x, y, z, radius) for (x, y, z), radius in zip(eyes.tolist(), radii.tolist())]


def _pixel_widths(camera: Camera, points: torch.Tensor, contraction: Contraction) -> torch.Tensor:
    """How far each point moves, in contracted space, when it moves one pixel sideways. NaN if out of view."""
    _, depths, seen = camera.project(points)
    moved = points + camera.camera_from_world[0, :3] * (depths / camera.focal[0])[:, None]
    return (contraction.contract(moved) - contraction.contract(points)).norm(dim=1).where(seen, torch.nan)


def _typical_width(widths: torch.Tensor) -> float:  # [cameras, points]
    """On a walk, most cameras that face a point are far off, and walls hide it. The nearest ones count."""
    finest = widths.nan_to_num(torch.inf).amin(0)
    return min(float(widths.nanmedian()), COARSEST * float(finest[finest.isfinite()].median()))
