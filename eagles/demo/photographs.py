"""Photographing the studio, and the points that structure from motion would have found."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from eagles.demo.shapes import dot, unit, vector
from eagles.demo.tracer import Surface, nearest_hits, radiance
from eagles.maths.colour import srgb_from_linear

TARGET = vector(0, 0.05, 0.48)
EDGE_CONTRAST = 12  # levels of 255 between neighbours, above which a pixel gets more rays
SUBPIXELS = np.array([[-1, 3, 1, -3], [-3, -1, 3, 1]], np.float32) / 8  # a rotated grid


@dataclass(frozen=True, eq=False)
class Pinhole:
    """A pinhole camera that looks along +z, with +x right and +y down."""

    position: np.ndarray  # [3, 1]
    camera_from_studio: np.ndarray  # [3, 3] rotation
    size: np.ndarray  # [2, 1] width and height, pixels

    @property
    def focal(self) -> float:  # pixels
        return 1.15 * float(self.size.max())

    def directions(self, pixels: np.ndarray) -> np.ndarray:  # [2, N] from the top-left corner -> [3, N]
        x, y = (pixels.astype(np.float32) - self.size / 2) / self.focal
        right, down, forward = self.camera_from_studio[..., None]
        return unit(right * x + down * y + forward)

    def project(self, points: np.ndarray) -> np.ndarray:  # [3, N] -> [2, N]
        local = self.camera_from_studio @ (points - self.position)
        return self.focal * local[:2] / np.maximum(local[2], 1e-6) + self.size / 2


def orbit(share: float, size: tuple[int, int]) -> Pinhole:
    """Once around the studio, rising and falling five times."""
    bearing = math.tau * share - math.pi / 2
    elevation = math.radians(24 - 13 * math.sin(5 * math.tau * share + 0.45))
    backward = vector(math.cos(bearing), math.sin(bearing), math.tan(elevation))
    forward = -unit(backward)[:, 0]
    right = vector(-math.sin(bearing), math.cos(bearing), 0)[:, 0]
    position = TARGET + (4.0 + 0.25 * math.sin(3 * math.tau * share)) * unit(backward)
    return Pinhole(position, np.array([right, np.cross(forward, right), forward]), vector(*size))


def develop(light: np.ndarray) -> np.ndarray:  # [3, ...] linear -> [..., 3] uint8 sRGB
    return np.stack((srgb_from_linear(light) * 255 + 0.5).astype(np.uint8), axis=-1)


def photograph(surfaces: Sequence[Surface], camera: Pinhole) -> np.ndarray:  # [H, W, 3] uint8
    def light_at(pixels: np.ndarray) -> np.ndarray:
        return radiance(surfaces, camera.position, camera.directions(pixels)).clip(0, 1)

    width, height = camera.size[:, 0].astype(int)
    centres = np.indices((height, width), np.float32)[::-1].reshape(2, -1) + 0.5
    light = light_at(centres)

    draft = develop(light).reshape(height, width, 3)
    contrast = cv2.morphologyEx(draft, cv2.MORPH_GRADIENT, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
    edges = np.flatnonzero(cv2.inRange(contrast, (0, 0, 0), (EDGE_CONTRAST,) * 3) == 0)
    extra = light_at((centres[:, None, edges] + SUBPIXELS[..., None]).reshape(2, -1))
    draft.reshape(-1, 3)[edges] = develop((light[:, edges] + extra.reshape(3, 4, -1).sum(1)) / 5)
    return draft


def sparse_points(
    surfaces: Sequence[Surface], cameras: Sequence[Pinhole], count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:  # positions [3, P], uint8 colours [P, 3], seen [V, P]
    """The points under random pixels of the photos."""
    rng = np.random.default_rng(0)
    share = math.ceil(count / len(cameras))
    origins = np.hstack([view.position.repeat(share, axis=1) for view in cameras])
    directions = np.hstack([view.directions(view.size * rng.random((2, share))) for view in cameras])
    points = origins + nearest_hits(surfaces, origins, directions)[1] * directions
    colours = develop(radiance(surfaces, origins, directions, reflect=False))

    seen = np.array([sees(surfaces, view, points) for view in cameras])  # [V, P]
    kept = seen.sum(0) >= 2
    return points[:, kept], colours[kept], seen[:, kept]


def sees(surfaces: Sequence[Surface], camera: Pinhole, points: np.ndarray) -> np.ndarray:  # [P] bool
    offsets = points - camera.position
    free_distance = nearest_hits(surfaces, camera.position, unit(offsets))[1]
    pixels = camera.project(points)
    in_frame = ((pixels >= 0) & (pixels < camera.size)).all(0)
    return in_frame & (free_distance > np.sqrt(dot(offsets, offsets)) - 1e-3)
