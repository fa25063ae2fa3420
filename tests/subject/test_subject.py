"""A striped ball stands on a floor in a round room. Its outline in any view is known from its radius."""

import json
import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import eagles
from eagles import export, train
from eagles.errors import EaglesError
from eagles.maths.geometry import fibonacci_sphere
from eagles.maths.harmonics import base_from_rgb
from eagles.model.camera import Camera
from eagles.model.gaussians import Gaussians, Metadata, Splats
from eagles.model.scene import Photo, Scene, View
from eagles.rendering.framing import USUAL_UP, aimed, ring
from eagles.runs.photos import load_capture
from eagles.subject import preview

RADIUS, BALL = 0.5, 1500  # the ball's Gaussians come first
LENS = Camera(torch.eye(4), (70.0, 70.0), (32.0, 24.0), 64, 48)
CAMERAS = [aimed(LENS, 2.5 * each, np.zeros(3), USUAL_UP) for each in ring(USUAL_UP, 24, rise=0.4)]
BETWEEN = [aimed(LENS, 2.5 * each, np.zeros(3), USUAL_UP) for each in ring(USUAL_UP, 5, rise=0.3)]


@pytest.fixture(scope="module")
def room():
    rng = np.random.default_rng(0)
    ball, walls = RADIUS * fibonacci_sphere(BALL), 5 * fibonacci_sphere(1500)
    floor = np.insert(np.mgrid[-3:3:50j, -3:3:50j].reshape(2, -1).T, 1, RADIUS, axis=1)
    stripes = np.where(np.sin(12 * ball[:, :1]) > 0, [0.9, 0.2, 0.1], [0.9, 0.8, 0.2])
    others = [0.2, 0.35, 0.5] + 0.3 * rng.random((len(floor) + len(walls), 1))
    scales = np.repeat([[0.025] * 3, [0.08, 0.005, 0.08], [0.3] * 3], [BALL, len(floor), len(walls)], axis=0)
    parts = np.vstack([ball, floor, walls]), np.log(scales), np.tile([1, 0, 0, 0], (len(scales), 1))
    harmonics = base_from_rgb(torch.tensor(np.vstack([stripes, others])).float())[:, None]
    return Gaussians.from_parts(
        *(torch.tensor(each).float() for each in parts), torch.full((len(scales),), 3.0), harmonics
    )


def off_the_ball(camera):
    """How far each pixel's ray passes from the ball's centre, in radii."""
    y, x = torch.meshgrid(torch.arange(48) + 0.5 - 24, torch.arange(64) + 0.5 - 32, indexing="ij")
    return camera.position.norm() * torch.sin(torch.atan(torch.hypot(x, y) / 70)) / RADIUS


def scene_of(room, mask_of=lambda camera: None, cameras=CAMERAS):
    def photo(camera):
        pixels = (eagles.rasterize(room, camera).image.clamp(0, 1) * 255).round().byte()
        return partial(Photo, pixels, None, mask_of(camera))

    views = [View(f"{index:02}.png", camera, photo(camera)) for index, camera in enumerate(cameras)]
    points = room.positions[::2].clone()
    return Scene([v for v in views if v not in views[::8]], views[::8], points, torch.full_like(points, 0.5))


def assert_is_the_ball_alone(gaussians, least_alpha=0.95):
    for camera in BETWEEN:
        alpha, distances = eagles.rasterize(gaussians, camera).alpha, off_the_ball(camera)
        assert alpha[distances < 0.85].mean() > least_alpha
        assert alpha[distances > 1.4].max() < 0.1


def test_a_finished_scene_keeps_the_ball_without_its_floor(room, tmp_path):
    staging = Metadata({str(index): camera for index, camera in enumerate(CAMERAS)})
    kept = eagles.subject_of(Splats(room, staging)).gaussians
    is_ball = (kept.positions.norm(dim=1) - RADIUS).abs() < 1e-4
    assert is_ball.sum() > 0.9 * BALL
    assert (~is_ball).sum() < 10
    assert_is_the_ball_alone(kept)

    eagles.save(Splats(room), tmp_path / "room.ply")
    with pytest.raises(EaglesError, match=r"no cameras.*--data"):
        export.export(export.Options(tmp_path / "room.ply", tmp_path / "ball.ply", subject=True))


def test_a_run_trains_scores_and_resumes_on_its_subject(room, tmp_path, monkeypatch):
    monkeypatch.setattr(preview, "STEPS", 300)
    eagles.save_scene(scene_of(room), data := tmp_path / "data")
    options = train.Options(data, run := tmp_path / "run", "quick", steps=300, subject=True)
    train.train(options)
    splats, metrics = eagles.load(run), json.loads((run / "metrics.json").read_text())
    assert_is_the_ball_alone(splats.gaussians, least_alpha=0.9)
    held_out = load_capture(run, splats.staging).held_out_views
    assert eagles.score_views(splats.gaussians, held_out)["psnr"] == pytest.approx(metrics["psnr"], abs=0.01)
    assert metrics["psnr"] > 26

    monkeypatch.setattr(preview, "find_stencil", None)  # resuming uses the outline that the run has
    (run / "metrics.json").unlink()
    train.train(replace(options, subject=False, resume=True))
    assert json.loads((run / "metrics.json").read_text())["psnr"] == metrics["psnr"]
    (run / "capture" / "subject.ply").unlink()
    with pytest.raises(EaglesError, match=r"has lost .*subject\.ply"):
        load_capture(run, splats.staging)


def test_masks_round_the_subject_become_empty_space(room, tmp_path, monkeypatch):
    monkeypatch.setattr(preview, "train", None)
    scene = scene_of(room, lambda camera: off_the_ball(camera) < 1.05)
    fitted = eagles.fit(eagles.subject_of(scene), eagles.load_recipe("quick", steps=400))
    assert_is_the_ball_alone(fitted.splats().gaussians, least_alpha=0.9)

    eagles.save_scene(scene, data := tmp_path / "data")
    eagles.save(Splats(room), tmp_path / "room.ply")
    export.export(export.Options(tmp_path / "room.ply", tmp_path / "ball.ply", subject=True, data=data))
    assert_is_the_ball_alone(eagles.load(tmp_path / "ball.ply").gaussians)


@pytest.mark.parametrize("capture", ["a walk", "a turn on the spot", "a narrow arc", "one place"])
def test_cameras_that_circle_nothing_are_refused_before_training(room, capture, monkeypatch):
    monkeypatch.setattr(preview, "train", None)
    angles = np.linspace(0, 2 * math.pi, 10, endpoint=False)
    eyes_and_targets = {
        "a walk": [((each / 2, 0, -2), (each / 2, 0, 0)) for each in angles],
        "a turn on the spot": [(each, 2 * each) for each in ring(USUAL_UP, 10, 0)],
        "a narrow arc": [((each / 8, 0, -2.5), (0, 0, 0)) for each in angles],
        "one place": [((0, 0, -2.5), (0, 0, 0))] * 10,
    }[capture]
    cameras = [aimed(LENS, np.array(eye), np.array(target), USUAL_UP) for eye, target in eyes_and_targets]
    with pytest.raises(EaglesError, match="do not go round any one thing"):
        eagles.subject_of(scene_of(room, cameras=cameras))
