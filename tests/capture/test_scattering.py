"""A camera 1.5 above flat ground, under a blue sky."""

import numpy as np
import torch

from eagles.capture.poses.scattering import backdrop_points, scatter
from eagles.model.camera import Camera
from eagles.model.scene import Photo, View

GREY, BLUE, HEIGHT = (120, 120, 120), (90, 140, 230), 1.5


def view_of_the_ground():
    pixels = torch.tensor([BLUE] * 48 + [GREY] * 48, dtype=torch.uint8)[:, None].repeat(1, 128, 1)
    return View("a", Camera(torch.eye(4), (100, 100), (64, 48), 128, 96), lambda: Photo(pixels))


def guides(height, colour):
    x, z = np.random.default_rng(0).uniform([-12, 2], [12, 30], (3000, 2)).T
    return np.column_stack([x, np.full_like(x, height), z, np.tile(colour, (len(x), 1)) / 255])


def test_points_lie_on_the_nearest_surface_and_not_in_the_sky():
    cellar = guides(3 * HEIGHT, (200, 20, 20))
    points = scatter([view_of_the_ground()], np.vstack([guides(HEIGHT, GREY), cellar]))
    assert len(points) > 9000
    assert (points[:, 1] > 0).all()
    assert np.quantile(np.abs(points[:, 1] - HEIGHT), 0.7) < 0.01


def test_the_backdrop_is_far_and_not_under_the_ground():
    points = backdrop_points([view_of_the_ground()], guides(HEIGHT, GREY)[:, :3], 1000)
    distances = np.linalg.norm(points[:, :3], axis=1)
    assert len(points) > 400 and distances.min() > 20
    assert (points[:, 1] / distances < 0.06).all()


def test_the_backdrop_lies_behind_a_small_subject():
    subject = np.random.default_rng(0).uniform(-0.5, 0.5, (500, 3)) + np.array([0, 0, 10])
    assert np.linalg.norm(backdrop_points([view_of_the_ground()], subject, 100)[:, :3], axis=1).min() > 10.5
