"""Photos with a known fault."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import eagles
from eagles.demo import write_demo
from eagles.model.scene import Photo
from eagles.training.corrections import Corrections
from eagles.training.faults.blur import blurred
from eagles.training.faults.motion import TURN
from eagles.training.faults.tone import LOG_GAINS, PARAMETERS, fitted_tone, toned
from eagles.training.loop import train
from eagles.training.start import initial_state


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    write_demo(folder, photos=72, size=(96, 64), points=1200)
    return eagles.load_scene(folder)


def trained(scene, correcting, sound, until=None):
    """The corrections, and the PSNR on every sound photo: the few held-out ones alone score noisily."""
    recipe = eagles.load_recipe("quick", steps=650, corrections={} if correcting else False)
    state = initial_state(scene, recipe, 0, torch.device("cpu"))
    for _ in train(state, scene, recipe, until=until):
        pass
    views = sound.training_views + sound.held_out_views
    return state.find(Corrections).faults, eagles.score_views(state.gaussians(), views)["psnr"]


def faults(scene, size):  # [V, 3] with a mean of zero, which no method could find
    values = np.random.default_rng(0).uniform(-size, size, (len(scene.training_views), 3))
    return values - values.mean(0)


def with_photos(scene, spoil):
    """`spoil` takes a view's number and its photo, as floats from 0 to 255."""
    views = []
    for number, view in enumerate(scene.training_views):
        pixels = spoil(number, view.load_photo().pixels.float().numpy())
        photo = Photo(torch.from_numpy(pixels).round().clamp(0, 255).byte())
        views.append(replace(view, load_photo=lambda photo=photo: photo))
    return replace(scene, training_views=views)


def test_sound_photos_are_left_alone(sound):
    found = trained(sound, True, sound, until=480)[0]
    assert not found.motions.any() and not found.tones.any() and not found.blurs.any()
    assert found.transients.float().mean() < 0.02


def test_exposure_and_white_balance_are_found(sound):
    log_gains = faults(sound, 0.15)
    scene = with_photos(sound, lambda number, pixels: pixels * np.exp(log_gains[number]))
    (found, psnr), (_, uncorrected) = trained(scene, True, sound), trained(scene, False, sound)
    assert np.std(found.tones[:, LOG_GAINS].numpy() - log_gains) < 0.5 * np.std(log_gains)
    assert psnr > uncorrected + 1.2


def test_passers_by_are_masked_and_shake_is_found(sound):
    def spoil(number, pixels):
        if number % 4 == 0:
            return cv2.circle(pixels, (15 + number, 40), 13, (250, 40, 220), -1)
        return cv2.blur(pixels, (5, 1)) if number % 4 == 1 else pixels

    found = trained(with_photos(sound, spoil), True, sound, until=480)[0]
    for number in range(0, len(found.transients), 4):
        disc = cv2.circle(np.zeros((64, 96), np.uint8), (15 + number, 40), 13, 1, -1)
        assert found.transients[number][cv2.resize(disc, (64, 64)) > 0].float().mean() > 0.8
    assert found.transients[2::4].float().mean() < 0.02
    across, down = found.blurs[1::4].abs().median(0).values
    assert across > 0.012 > down  # the truth is 2.5 of 96 pixels
    assert not found.blurs[2::4].any()


def test_blur_is_a_mean_along_a_line():
    image = cv2.GaussianBlur(np.random.default_rng(0).random((120, 200, 3), np.float32), None, 2)
    line = np.eye(5, dtype=np.float32)[::-1] / 5
    found = blurred(torch.from_numpy(image), torch.tensor([2.5 / 200, -2.5 / 120])).numpy()
    expected = cv2.filter2D(image, -1, line, borderType=cv2.BORDER_REPLICATE)
    assert np.abs(found - expected).mean() < 0.1 * np.abs(image - expected).mean()


def test_white_balance_and_a_vignette_are_fitted():
    image = torch.rand(32, 32, 3, generator=torch.Generator().manual_seed(0)) * 0.6 + 0.1
    across = torch.linspace(-1, 1, 32)
    photo = image * torch.tensor([1.2, 1.1, 1]) * (1 - 0.1 * (across**2 + across[:, None] ** 2))[..., None]
    tone = torch.zeros(PARAMETERS)
    for _ in range(2):
        tone += fitted_tone(toned(image, tone)[None], photo[None], torch.ones(1, 32, 32, 3))[0][0]
    assert (toned(image, tone) - photo).abs().mean() < 0.1 * (image - photo).abs().mean()


def test_turned_cameras_are_turned_back(sound):
    turns, views = faults(sound, 0.03), []
    for view, turn in zip(sound.training_views, turns):
        motion = torch.block_diag(torch.tensor(Rotation.from_rotvec(turn).as_matrix()).float(), torch.ones(1))
        views.append(
            replace(
                view, camera=replace(view.camera, camera_from_world=motion @ view.camera.camera_from_world)
            )
        )
    scene = replace(sound, training_views=views)
    (found, psnr), (_, uncorrected) = trained(scene, True, sound), trained(scene, False, sound)
    assert np.std(found.motions[:, TURN].numpy() + turns) < 0.5 * np.std(turns)
    assert psnr > uncorrected + 3
    assert not trained(replace(scene, is_posed_here=True), True, sound, until=100)[0].motions.any()


def test_photos_that_tell_nothing_of_their_tone_spoil_no_other(sound):
    log_gains = faults(sound, 0.3)

    def spoil(number, pixels):
        return pixels * np.exp(log_gains[number]) if number % 9 else pixels * 0 + 255 * (number % 2)

    scene, recipe = with_photos(sound, spoil), eagles.load_recipe("quick", steps=330)
    state = initial_state(scene, recipe, 0, torch.device("cpu"))
    for _ in train(state, scene, recipe, until=240):
        pass
    found, is_plain = state.find(Corrections).tones.numpy(), np.arange(len(log_gains)) % 9 > 0
    assert np.isfinite(found).all()
    assert np.corrcoef(found[is_plain, LOG_GAINS].ravel(), log_gains[is_plain].ravel())[0, 1] > 0.7
