"""Finding the subject of a capture, in a short training of the whole scene on small photos."""

import logging
from dataclasses import replace
from functools import cache, partial

import cv2
import numpy as np
import torch

from eagles.model.camera import Camera
from eagles.model.gaussians import Gaussians
from eagles.model.scene import Photo, Scene, View
from eagles.subject.selection import check_circled, spread_of, within
from eagles.subject.silhouettes import is_outlined, stencil_of
from eagles.training.loop import train
from eagles.training.recipe import load_recipe
from eagles.training.start import initial_state

log = logging.getLogger(__name__)

STEPS, MOST_GAUSSIANS, MOST_PHOTOS, SIDE = 1500, 40_000, 300, 400


def find_stencil(scene: Scene, seed: int, device: torch.device) -> Gaussians | None:
    """From the training photos only. None if they have masks or alpha that outline the subject."""
    if is_outlined(scene.training_views):
        return None
    cameras = [view.camera for view in scene.training_views]
    check_circled(cameras)
    log.info(f"Finding the subject, in {STEPS:,} steps on small photos")
    views = [*map(_shrunk, spread_of(scene.training_views, MOST_PHOTOS))]
    scene = replace(scene, training_views=views, held_out_views=[])
    # Outlines are drawn from the given poses, so those stay as they are.
    recipe = load_recipe(
        "quick",
        steps=STEPS,
        max_gaussians=MOST_GAUSSIANS,
        latents=False,
        skybox=False,
        corrections={"poses": False},
    )
    state = initial_state(scene, recipe, seed, device)
    for _ in train(state, scene, recipe):
        pass
    return stencil_of(state.gaussians(), cameras).to("cpu")


def _shrunk(view: View) -> View:
    camera = within(view.camera, SIDE)
    return View(view.name, camera, cache(partial(_shrunk_photo, view, camera)))


def _shrunk_photo(view: View, camera: Camera) -> Photo:
    def shrunk(layer: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(
            cv2.resize(layer, (camera.width, camera.height), interpolation=cv2.INTER_AREA)
        )

    photo = view.load_photo()
    alpha = None if photo.alpha is None else shrunk(photo.alpha.numpy())
    mask = None if photo.mask is None else shrunk(photo.mask.numpy() * np.uint8(255)) == 255
    return Photo(shrunk(photo.pixels.numpy()), alpha, mask)
