"""Photos whose exposure or pose is off by a known amount."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import eagles
from eagles.model.scene import Photo
from eagles.training.loop import train
from eagles.training.start import initial_state
from eagles.training.state import LOG_GAINS, TURN


def trained(scene, correcting):
    corrections = {"exposure": correcting, "poses": correcting}
    recipe = eagles.load_recipe("quick", steps=800, corrections=corrections)
    state = initial_state(scene, recipe, 0, torch.device("cpu"))
    for _ in train(state, scene, recipe):
        pass
    return state.corrections.numpy(), eagles.score_views(state.gaussians(), scene.held_out_views)["psnr"]


def faults(scene, size):  # [V, 3] with a mean of zero, which no method could find
    values = np.random.default_rng(0).uniform(-size, size, (len(scene.training_views), 3))
    return values - values.mean(0)


@pytest.fixture(scope="module")
def clean_psnr(small_scene):
    return trained(small_scene, correcting=False)[1]


def test_sound_photos_lose_nothing(small_scene, clean_psnr):
    assert trained(small_scene, correcting=True)[1] > clean_psnr - 0.1


def test_exposure_and_white_balance_are_found(small_scene, clean_psnr):
    log_gains, views = faults(small_scene, 0.15), []
    for view, row in zip(small_scene.training_views, log_gains):
        photo = Photo((view.load_photo().pixels * torch.tensor(row).exp()).round().clamp(0, 255).byte())
        views.append(replace(view, load_photo=lambda photo=photo: photo))
    scene = replace(small_scene, training_views=views)
    (found, psnr), (_, uncorrected) = trained(scene, True), trained(scene, False)
    assert np.std(found[:, LOG_GAINS] - log_gains) < 0.5 * np.std(log_gains)
    assert psnr - uncorrected > 0.7 * (clean_psnr - uncorrected) > 0.5


def test_turned_cameras_are_turned_back(small_scene, clean_psnr):
    turns, views = faults(small_scene, 0.03), []
    for view, turn in zip(small_scene.training_views, turns):
        motion = torch.block_diag(torch.tensor(Rotation.from_rotvec(turn).as_matrix()).float(), torch.ones(1))
        views.append(
            replace(
                view, camera=replace(view.camera, camera_from_world=motion @ view.camera.camera_from_world)
            )
        )
    scene = replace(small_scene, training_views=views)
    (found, psnr), (_, uncorrected) = trained(scene, True), trained(scene, False)
    assert np.std(found[:, TURN] + turns) < 0.5 * np.std(turns)
    assert psnr - uncorrected > 0.5 * (clean_psnr - uncorrected) > 0.5
