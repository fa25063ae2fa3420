"""`python -m scripts.benchmark.town`: a made-up town with true poses, as large as is asked.

It is a square of houses on a grid of streets. Photos are taken at one density along the streets, so more
photos make a larger town at the same detail.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numba
import numpy as np
import torch
from scipy.spatial.transform import Rotation

from eagles.capture import save_scene
from eagles.capture.defaults import HOLDOUT
from eagles.capture.poses.scattering import rays_through
from eagles.cli.command import run_command
from eagles.errors import EaglesError
from eagles.model.camera import Camera
from eagles.model.scene import Photo, Scene, View
from eagles.runs.warm_start import holding_out

# Metres, with -y up. Streets run along the edges of plots, and each plot has a house in its middle.
PLOT, HALF_HOUSE, EYE_HEIGHT = 20.0, 6.0, 1.7
LOWEST, HIGHEST, STOREY = 6.0, 15.0, 3.0
PHOTOS_A_PLOT, POINTS_A_PHOTO = 56, 24
FOCAL, SUBPIXELS = 0.7, 2  # in widths; along each side of a pixel


@dataclass(frozen=True)
class Options:
    """Writes a made-up town as photos, a transforms.json and points."""

    out: Path
    """A new folder."""
    photos: int = 500
    width: int = 64
    """Of a photo, in pixels. Its height is three quarters of that."""
    seed: int = 0


def town(photos: int, width: int = 64, seed: int = 0) -> Scene:
    """With none of its photos held out."""
    rng = np.random.default_rng(seed)
    plots = math.ceil(photos / PHOTOS_A_PLOT)
    side = math.ceil(math.sqrt(plots))
    # For each plot and a ring of them round the town: height, wall colour and the spacing of windows.
    houses = rng.uniform([LOWEST, 0.3, 0.3, 0.3, 1.5], [HIGHEST, 0.9, 0.9, 0.9, 3], (side + 2, side + 2, 5))
    height, views, points = max(width * 3 // 4, 1), [], []
    for index in range(photos):
        plot, place = divmod(index, PHOTOS_A_PLOT)
        pose = _pose(np.array(divmod(plot, side)) + 1, place / PHOTOS_A_PLOT, rng)
        camera = Camera(pose, (FOCAL * width,) * 2, (width / 2, height / 2), width, height)
        views.append(View(f"{index:06}.png", camera, partial(_photograph, camera, houses)))
        points.append(_traced(camera, rng.random((POINTS_A_PHOTO, 2)) * (width, height), houses))
    found = torch.from_numpy(np.vstack(points)).float()
    found = found[found.isfinite().all(1)]
    return Scene(views, [], found[:, :3].contiguous(), found[:, 3:].contiguous())


def _pose(plot: np.ndarray, share: float, rng: np.random.Generator) -> torch.Tensor:
    """Along two of the plot's four streets, looking any way."""
    street, along = divmod(2 * share, 1)
    x, z = PLOT * (plot + np.roll([along, 0], int(street))) + rng.uniform(-1.5, 1.5, 2)
    turn = Rotation.from_euler("YX", [rng.uniform(0, math.tau), rng.uniform(-0.1, 0.3)]).inv().as_matrix()
    pose = np.eye(4)
    pose[:3] = np.column_stack([turn, -turn @ [x, -EYE_HEIGHT, z]])
    return torch.from_numpy(pose).float()


def _photograph(camera: Camera, houses: np.ndarray) -> Photo:
    rows, columns = np.indices((camera.height * SUBPIXELS, camera.width * SUBPIXELS)).reshape(2, -1)
    colours = _traced(camera, (np.column_stack([columns, rows]) + 0.5) / SUBPIXELS, houses)[:, 3:]
    means = colours.reshape(camera.height, SUBPIXELS, camera.width, SUBPIXELS, 3).mean((1, 3))
    return Photo(torch.from_numpy((means * 255).round().astype(np.uint8)))


def _traced(camera: Camera, pixels: np.ndarray, houses: np.ndarray) -> np.ndarray:
    """[N, 6] what each pixel's ray meets, and its colour. The sky is infinitely far."""
    rays, eye = rays_through(camera, pixels), camera.position.double().numpy()
    with np.errstate(divide="ignore", invalid="ignore"):
        distances, plots = np.where(rays[:, 1] > 0.01, -eye[1] / rays[:, 1], np.inf), np.full(len(rays), -1)
        _meet_houses(eye, rays, houses[..., 0], distances, plots)
        hits = eye + distances[:, None] * rays
    colours = np.array([0.75, 0.82, 0.9]) + rays[:, 1:2].clip(-1, 0) * [0.5, 0.35, 0.05]
    on_ground, on_wall = np.isfinite(distances) & (plots < 0), plots >= 0
    colours[on_ground] = _ground(hits[on_ground])
    colours[on_wall] = _wall(hits[on_wall], houses.reshape(-1, 5)[plots[on_wall]])
    return np.hstack([hits, colours])


@numba.njit(error_model="numpy")
def _meet_houses(
    eye: np.ndarray, rays: np.ndarray, heights: np.ndarray, distances: np.ndarray, plots: np.ndarray
) -> None:
    """Follows each ray from plot to plot. If it meets a house, sets its distance and its plot."""
    for ray, (dx, dy, dz) in enumerate(rays):
        column, row = int(eye[0] // PLOT), int(eye[2] // PLOT)
        while 0 <= column < len(heights) and 0 <= row < len(heights):
            x, z = ((column + 0.5) * PLOT - eye[0]) / dx, ((row + 0.5) * PLOT - eye[2]) / dz
            enters = max(x - HALF_HOUSE / abs(dx), z - HALF_HOUSE / abs(dz))
            leaves = min(x + HALF_HOUSE / abs(dx), z + HALF_HOUSE / abs(dz), distances[ray])
            if 0 < enters < leaves and -(eye[1] + enters * dy) < heights[column, row]:
                distances[ray], plots[ray] = enters, column * len(heights) + row
                break
            if x + PLOT / 2 / abs(dx) < z + PLOT / 2 / abs(dz):
                column += 1 if dx > 0 else -1
            else:
                row += 1 if dz > 0 else -1


def _ground(hits: np.ndarray) -> np.ndarray:
    """Paving beside the houses, and a road with a line down its middle."""
    to_middle = np.abs((hits[:, ::2] + PLOT / 2) % PLOT - PLOT / 2).min(1, keepdims=True)
    slabs = 0.55 + 0.1 * (np.floor(hits[:, ::2]).sum(1, keepdims=True) % 2)
    return np.where(to_middle > 2.5, slabs, np.where(to_middle < 0.15, 0.9, 0.3)) * [1, 0.97, 0.92]


def _wall(hits: np.ndarray, houses: np.ndarray) -> np.ndarray:
    across = hits[:, ::2] % PLOT - PLOT / 2
    faces_x = np.abs(across[:, 0]) > np.abs(across[:, 1])
    along = np.where(faces_x, across[:, 1], across[:, 0])
    is_window = (along / houses[:, 4] % 1 < 0.5) & (np.abs(-hits[:, 1] % STOREY - 1.7) < 0.7)
    return np.where(is_window[:, None], [0.1, 0.15, 0.25], houses[:, 1:4]) * (1 - 0.25 * faces_x[:, None])


def write_town(options: Options) -> None:
    if options.photos < 2 or options.width < 1:
        raise EaglesError("a town needs 2 or more --photos, and a --width above 0")
    scene = town(options.photos, options.width, options.seed)
    save_scene(holding_out(scene, {view.name for view in scene.training_views[::HOLDOUT]}), options.out)


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("town", Options, write_town, arguments, "python -m scripts.benchmark.town")


if __name__ == "__main__":
    main()
