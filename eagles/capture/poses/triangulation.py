"""Starting points for a scene that came without any. Only training photos are looked at."""

import hashlib
import logging
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch

from eagles.capture.photos.lens import shrunk
from eagles.capture.poses.features import detect, match
from eagles.capture.poses.scattering import FEWEST_GUIDES, positions_and_headings, rays_through, scatter
from eagles.capture.readers.points import read_points, write_points
from eagles.capture.workers import Workers
from eagles.model.scene import View

logger = logging.getLogger(__name__)

MOST_VIEWS = 120
LONGEST_SIDE = 960  # pixels, for finding features
MOST_FEATURES = 3000  # a view
PARTNER_RANKS = (1, 3, 6)  # near views match best, and further ones fix depth best
MOST_ERROR = 1.0  # pixels
LEAST_PARALLAX = np.radians(1.5)


@dataclass(frozen=True)
class _Features:
    position: np.ndarray  # [3] of the camera
    focal: float  # pixels
    rays: np.ndarray  # [N, 3] unit, world frame
    colours: np.ndarray  # [N, 3] in [0, 1]
    descriptors: np.ndarray  # [N, 128] float32 unit


def starting_points(views: list[View], known: np.ndarray, workspace: Path | None) -> np.ndarray:
    """[P, 6] position, RGB: the `known` points or else triangulated ones, and more scattered between them.

    Features are scarce on plain surfaces and in small photos, and training is slow to grow into such gaps.
    """
    views = [views[index] for index in np.linspace(0, len(views) - 1, min(len(views), MOST_VIEWS), dtype=int)]
    cameras = [(view.name, view.camera.camera_from_world.tolist(), view.camera.focal) for view in views]
    kept = workspace and workspace / f"points-{hashlib.sha256(ascii(cameras).encode()).hexdigest()[:16]}.ply"
    if kept and kept.is_file():
        return read_points(kept)

    if len(known) < FEWEST_GUIDES:
        known = _triangulate(views)
        logger.info("The scene has no points; %d were triangulated from its photos", len(known))
    points = np.vstack([known, scatter(views, known)])
    if kept:
        write_points(kept, points)
    return points


def _triangulate(views: list[View]) -> np.ndarray:
    features = list(Workers(torch.get_num_threads()).each(_features, views, "Finding points"))
    positions, headings = positions_and_headings(views)
    distances = np.linalg.norm(positions[:, None] - positions, axis=-1)
    remoteness = distances / max(distances.mean(), 1e-30) + np.linalg.norm(
        headings[:, None] - headings, axis=-1
    )
    ranks = [rank for rank in PARTNER_RANKS if rank < len(views)]
    pairs = {(min(a, b), max(a, b)) for a, row in enumerate(remoteness.argsort(1)) for b in row[ranks]}

    used = [np.zeros(len(found.rays), bool) for found in features]
    points = [np.empty((0, 6))]
    for a, b in sorted(pairs, key=lambda pair: (-distances[pair], pair)):
        here, there = match(features[a].descriptors, features[b].descriptors).T
        places, is_sound = _intersect(features[a], here, features[b], there)
        is_new = is_sound & ~used[a][here] & ~used[b][there]
        used[a][here[is_sound]] = used[b][there[is_sound]] = True
        points.append(np.column_stack([places, features[a].colours[here]])[is_new])
    return np.vstack(points)


def _features(view: View) -> _Features:
    camera, photo = view.camera, view.load_photo()
    size = shrunk((camera.width, camera.height), LONGEST_SIDE / max(camera.width, camera.height))
    pixels = photo.pixels if photo.alpha is None else torch.dstack([photo.pixels, photo.alpha])
    mask = None if photo.mask is None else cv2.resize(photo.mask.byte().numpy(), size)
    found = detect(cv2.resize(pixels.numpy(), size, interpolation=cv2.INTER_AREA), mask, MOST_FEATURES)
    camera = camera.resized(*size)
    position, rays = camera.position.double().numpy(), rays_through(camera, found.places)
    return _Features(position, camera.focal[0], rays, found.colours / 255, found.descriptors)


def _intersect(
    a: _Features, here: np.ndarray, b: _Features, there: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where pairs of rays pass closest, and whether they truly meet there, ahead of both cameras."""
    ray_a, ray_b, baseline = a.rays[here], b.rays[there], b.position - a.position
    cosine = (ray_a * ray_b).sum(1)
    sine_squared = np.maximum(1 - cosine**2, 1e-12)
    depth_a = (ray_a @ baseline - cosine * (ray_b @ baseline)) / sine_squared
    depth_b = (cosine * (ray_a @ baseline) - ray_b @ baseline) / sine_squared
    on_a, on_b = a.position + depth_a[:, None] * ray_a, b.position + depth_b[:, None] * ray_b
    allowed_gap = MOST_ERROR * 2 * np.minimum(depth_a / a.focal, depth_b / b.focal)
    return (on_a + on_b) / 2, (np.linalg.norm(on_a - on_b, axis=1) < allowed_gap) & (
        cosine < np.cos(LEAST_PARALLAX)
    )
