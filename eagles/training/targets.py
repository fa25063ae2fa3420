"""What each step looks at: which view, how large, and against what background."""

import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from operator import is_not
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from eagles.maths.harmonics import MAX_DEGREE
from eagles.model.camera import Camera
from eagles.model.scene import Photo, View
from eagles.raster import near_plane_for
from eagles.raster.contract import Look, Viewpoint
from eagles.training.faults.blur import blurred
from eagles.training.faults.motion import moved
from eagles.training.faults.tone import toned
from eagles.training.recipe import Ramp, Recipe
from eagles.training.state import RandomStream, State

GPU_SHARE = 0.25  # of its memory, for photos
LOOK_AHEAD = 8  # photos
RAMP_LEVELS = 64  # to full size; a GPU records its step anew for each size
BLACK = (0.0, 0.0, 0.0)


class Faults(NamedTuple):
    """What has been found of each training photo. Zeros change nothing."""

    motions: Tensor  # [V, 6]
    tones: Tensor  # [V, tone.PARAMETERS]
    blurs: Tensor  # [V, 2]
    transients: Tensor  # [V, S, S] bool


class Target(NamedTuple):
    viewpoint: Viewpoint
    pixels: Tensor  # the fields of its `Photo`, at full size
    alpha: Tensor | None
    mask: Tensor | None
    tone: Tensor | None = None  # its own of the `Faults`, if it has them
    blur: Tensor | None = None
    transients: Tensor | None = None

    def as_shot(self, image: Tensor) -> Tensor:
        """With its blur and tone. Gradients ignore the tone, so dark and bright photos count alike."""
        image = self.blurred(image)
        return image if self.tone is None else toned(image, self.tone)

    def blurred(self, image: Tensor) -> Tensor:
        return image if self.blur is None else blurred(image, self.blur)

    def photo_like(self, image: Tensor, antialiased: bool) -> tuple[Tensor, Tensor | None]:
        """The photo at the size of `image` and over its background, and which pixels count, as [H, W, 1]."""
        pixels, mask = self.pixels, None if self.mask is None else self.mask[..., None]
        if self.alpha is not None:
            background = self.viewpoint.fields.background.to(pixels.device).expand(pixels.shape)
            pixels = Photo(pixels, self.alpha).over(self._replace(blur=None).as_shot(background))
        if pixels.shape != image.shape:
            pixels = _resized(pixels, image, antialiased)
            mask = None if mask is None else _resized((~mask).to(torch.uint8) * 255, image, antialiased) == 0
        if self.transients is not None:
            cells = interpolate(self.transients[None, None].byte(), image.shape[:2], mode="nearest-exact")
            is_still = cells[0, 0, ..., None] == 0
            mask = is_still if mask is None else mask & is_still
        return pixels, mask


def resolution_at(ramp: Ramp, done: float) -> float:
    if done >= ramp.until:
        return 1.0
    rise = (1 - math.cos(math.pi * done / ramp.until)) / 2
    return min(ramp.start + round((1 - ramp.start) * rise * RAMP_LEVELS) / RAMP_LEVELS, 1.0)


class Targets:
    def __init__(self, views: list[View], recipe: Recipe, state: State, faults: Callable[[], Faults]) -> None:
        self.views, self._recipe, self._device = views, recipe, state.device
        self._random, self._faults = state.random, faults
        self._bands = (
            [0] * MAX_DEGREE
            if state.is_warm_start
            else recipe.harmonic_bands.steps(recipe.steps)[:MAX_DEGREE]
        )
        self._near_plane = near_plane_for(state.measures.extent, recipe.near_plane)
        self._applied: Faults | None = None
        self._epoch, self._order = -1, [0]
        keeps_photos = self._device.type == "cuda" and recipe.steps > len(views)
        # A GPU takes a step in a tenth of the time that a photo takes to decode.
        self._loaders = ThreadPoolExecutor(LOOK_AHEAD) if keeps_photos else None
        self._loading: dict[int, Future[Photo]] = {}
        self._on_device: dict[int, Photo] = {}
        self._spare_bytes = GPU_SHARE * torch.cuda.mem_get_info(self._device)[1] if keeps_photos else 0

    def at(self, step: int) -> tuple[int, Target]:
        """The step's view and its target. Views are drawn without replacement until all are used."""
        epoch, place = divmod(step - 1, len(self.views))
        if epoch != self._epoch:
            self._epoch, self._order = (
                epoch,
                self._random(RandomStream.VIEWS, epoch).permutation(len(self.views)).tolist(),
            )
        for view in self._order[place + 1 : place + 1 + LOOK_AHEAD]:
            if self._loaders and view not in self._on_device and view not in self._loading:
                # With the context, as a photo may be a render by the back end in use.
                self._loading[view] = self._loaders.submit(copy_context().run, self.views[view].load_photo)
        view, scale = self._order[place], resolution_at(self._recipe.ramp, step / self._recipe.steps)
        return view, self.of(step, view, scale, self._recipe.random_background)

    def of(self, step: int, view: int, scale: float, random_background: bool = False) -> Target:
        camera, photo = self.camera(view), self._photo(view)
        if scale < 1:
            camera = camera.resized(max(int(scale * camera.width), 1), max(int(scale * camera.height), 1))
        viewpoint = Viewpoint.of(camera, self.look(step, random_background or photo.alpha is not None))
        return Target(viewpoint, photo.pixels, photo.alpha, photo.mask, *self._own_faults[view])

    def camera(self, view: int) -> Camera:
        """With its pose corrected."""
        faults = self._faults()
        if self._applied is None or any(map(is_not, faults, self._applied)):
            self._applied, self._own_faults = faults, list(zip(*map(_rows_or_none, faults[1:])))
            self._cameras = [moved(each.camera, row) for each, row in zip(self.views, faults.motions.cpu())]
        return self._cameras[view]

    def look(self, step: int, random_background: bool) -> Look:
        background = BLACK
        if random_background:  # which only empty space can show, and only opaque Gaussians can hide
            red, green, blue = self._random(RandomStream.BACKGROUND, step).random(3).tolist()
            background = red, green, blue
        return Look(sum(first <= step for first in self._bands), background, self._near_plane)

    def _photo(self, index: int) -> Photo:
        if index in self._on_device:
            return self._on_device[index]
        photo = (
            self._loading.pop(index).result() if index in self._loading else self.views[index].load_photo()
        )
        parts = [None if part is None else part.to(self._device) for part in (photo.alpha, photo.mask)]
        photo = Photo(photo.pixels.to(self._device), *parts)
        self._spare_bytes -= photo.pixels.nbytes + sum(part.nbytes for part in parts if part is not None)
        if self._spare_bytes > 0:
            self._on_device[index] = photo
        return photo


def _rows_or_none(table: Tensor) -> list[Tensor | None]:
    return [row if is_used else None for row, is_used in zip(table, table.flatten(1).any(1).tolist())]


def _resized(pixels: Tensor, like: Tensor, antialiased: bool) -> Tensor:
    if pixels.is_cuda:  # only the CPU resizes bytes
        pixels = as_floats(pixels)
    planes = pixels[None].permute(0, 3, 1, 2)
    resized = interpolate(planes, like.shape[:2], mode="bilinear", antialias=antialiased)
    return resized[0].permute(1, 2, 0).contiguous()


def as_floats(pixels: Tensor) -> Tensor:
    return pixels / 255 if pixels.dtype == torch.uint8 else pixels
