"""Photographing the studio, and writing what structure from motion would have found."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from eagles.capture.points import write_points
from eagles.capture.transforms import OPENGL_AXES
from eagles.demo.shapes import dot, unit, vector
from eagles.demo.studio import build_studio
from eagles.demo.tracer import Surface, nearest_hits, radiance
from eagles.files import replacing, write_whole
from eagles.patterns.palette import srgb_from_linear

TARGET = vector(0, 0.05, 0.48)
EDGE_CONTRAST = 12  # levels of 255 between neighbours, above which a pixel gets more rays
SUBPIXELS = np.array([[-1, 3, 1, -3], [-3, -1, 3, 1]], np.float32) / 8  # a rotated grid
# Viewers expect COLMAP's usual frame, in which -y is up.
WORLD_FROM_STUDIO = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])


@dataclass(frozen=True, eq=False)
class Viewpoint:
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


def write_demo(
    folder: Path, *, photos: int = 48, size: tuple[int, int] = (480, 320), points: int = 6000
) -> None:
    """Writes `images/`, and last a text model in `sparse/0`. `size` is width and height.

    `transforms.json` describes the same scene, for machines without pycolmap.
    Of the `points` tried, those that only one photo sees are dropped.
    """
    surfaces = build_studio(detail=max(size))
    viewpoints = [orbit(index / photos, size) for index in range(photos)]
    names = [f"{index:03}.png" for index in range(photos)]
    for name, viewpoint in zip(names, viewpoints):
        with replacing(folder / "images" / name) as scratch:
            Image.fromarray(photograph(surfaces, viewpoint)).save(scratch, compress_level=1)
    positions, colours, seen = sparse_points(surfaces, viewpoints, points)
    write_points(folder / "points.ply", np.hstack([(WORLD_FROM_STUDIO @ positions).T, colours / 255]))
    write_whole(folder / "transforms.json", json.dumps(transforms(viewpoints, names), indent=2).encode())
    for name, lines in colmap_model(viewpoints, names, positions, colours, seen).items():
        write_whole(folder / "sparse" / "0" / name, "".join(f"{line}\n" for line in lines).encode())


def orbit(share: float, size: tuple[int, int]) -> Viewpoint:
    """Once around the studio, rising and falling five times."""
    bearing = math.tau * share - math.pi / 2
    elevation = math.radians(24 - 13 * math.sin(5 * math.tau * share + 0.45))
    backward = vector(math.cos(bearing), math.sin(bearing), math.tan(elevation))
    forward = -unit(backward)[:, 0]
    right = vector(-math.sin(bearing), math.cos(bearing), 0)[:, 0]
    position = TARGET + (4.0 + 0.25 * math.sin(3 * math.tau * share)) * unit(backward)
    return Viewpoint(position, np.array([right, np.cross(forward, right), forward]), vector(*size))


def develop(light: np.ndarray) -> np.ndarray:  # [3, ...] linear -> [..., 3] uint8 sRGB
    return np.stack((srgb_from_linear(light) * 255 + 0.5).astype(np.uint8), axis=-1)


def photograph(surfaces: Sequence[Surface], viewpoint: Viewpoint) -> np.ndarray:  # [H, W, 3] uint8
    def light_at(pixels: np.ndarray) -> np.ndarray:
        return radiance(surfaces, viewpoint.position, viewpoint.directions(pixels)).clip(0, 1)

    width, height = viewpoint.size[:, 0].astype(int)
    centres = np.indices((height, width), np.float32)[::-1].reshape(2, -1) + 0.5
    light = light_at(centres)

    draft = develop(light).reshape(height, width, 3)
    contrast = cv2.morphologyEx(draft, cv2.MORPH_GRADIENT, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
    edges = np.flatnonzero(cv2.inRange(contrast, (0, 0, 0), (EDGE_CONTRAST,) * 3) == 0)
    extra = light_at((centres[:, None, edges] + SUBPIXELS[..., None]).reshape(2, -1))
    draft.reshape(-1, 3)[edges] = develop((light[:, edges] + extra.reshape(3, 4, -1).sum(1)) / 5)
    return draft


def sparse_points(
    surfaces: Sequence[Surface], viewpoints: Sequence[Viewpoint], count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:  # positions [3, P], uint8 colours [P, 3], seen [V, P]
    """The points under random pixels of the photos."""
    rng = np.random.default_rng(0)
    share = math.ceil(count / len(viewpoints))
    origins = np.hstack([view.position.repeat(share, axis=1) for view in viewpoints])
    directions = np.hstack([view.directions(view.size * rng.random((2, share))) for view in viewpoints])
    points = origins + nearest_hits(surfaces, origins, directions)[1] * directions
    colours = develop(radiance(surfaces, origins, directions, reflect=False))

    seen = np.array([sees(surfaces, view, points) for view in viewpoints])  # [V, P]
    kept = seen.sum(0) >= 2
    return points[:, kept], colours[kept], seen[:, kept]


def transforms(viewpoints: Sequence[Viewpoint], names: Sequence[str]) -> dict[str, object]:
    frames = []
    for view, name in zip(viewpoints, names):
        pose = WORLD_FROM_STUDIO @ np.hstack([view.camera_from_studio.T * OPENGL_AXES, view.position])
        frames.append({"file_path": f"images/{name}", "transform_matrix": [*pose.tolist(), [0, 0, 0, 1]]})
    width, height = view.size[:, 0].astype(int).tolist()
    lens = {
        "w": width,
        "h": height,
        "fl_x": view.focal,
        "fl_y": view.focal,
        "cx": width / 2,
        "cy": height / 2,
    }
    return {**lens, "ply_file_path": "points.ply", "frames": frames}


def colmap_model(
    viewpoints: Sequence[Viewpoint],
    names: Sequence[str],
    points: np.ndarray,
    colours: np.ndarray,
    seen: np.ndarray,
) -> dict[str, list[str]]:
    """The lines of COLMAP's three text files."""
    slots = seen.cumsum(1) - 1  # where each point stands in each photo's list

    images = []
    for index, (view, name) in enumerate(zip(viewpoints, names)):
        x, y, z, w = Rotation.from_matrix(view.camera_from_studio @ WORLD_FROM_STUDIO.T).as_quat()
        images.append(
            words(index + 1, w, x, y, z, *(-view.camera_from_studio @ view.position)[:, 0], 1, name)
        )
        visible = np.flatnonzero(seen[index])
        sightings = zip(*view.project(points[:, visible]).tolist(), (visible + 1).tolist())
        images.append(" ".join(f"{x:.2f} {y:.2f} {point}" for x, y, point in sightings))

    rows = []
    for index, (position, colour) in enumerate(zip((WORLD_FROM_STUDIO @ points).T.round(6), colours)):
        views = np.flatnonzero(seen[:, index])
        track = np.stack([views + 1, slots[views, index]], axis=1).ravel().tolist()
        rows.append(words(index + 1, *position, *colour, 0, *track))

    view = viewpoints[0]
    camera = words(1, "PINHOLE", *view.size[:, 0].astype(int), view.focal, view.focal, *view.size[:, 0] / 2)
    return {"cameras.txt": [camera], "images.txt": images, "points3D.txt": rows}


def sees(surfaces: Sequence[Surface], viewpoint: Viewpoint, points: np.ndarray) -> np.ndarray:  # [P] bool
    offsets = points - viewpoint.position
    free_distance = nearest_hits(surfaces, viewpoint.position, unit(offsets))[1]
    pixels = viewpoint.project(points)
    in_frame = ((pixels >= 0) & (pixels < viewpoint.size)).all(0)
    return in_frame & (free_distance > np.sqrt(dot(offsets, offsets)) - 1e-3)


def words(*values: object) -> str:
    return " ".join(map(str, values))
