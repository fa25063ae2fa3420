"""What each step looks at: which view, how large, and against what background."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from eagles.maths.harmonics import MAX_DEGREE
from eagles.model.camera import Camera
from eagles.model.scene import Photo, View
from eagles.raster.contract import Look
from eagles.training.recipe import Ramp, Recipe
from eagles.training.state import Draw, State

GPU_SHARE = 0.25  # of its memory, for photos
BLACK = (0.0, 0.0, 0.0)


@dataclass(frozen=True, eq=False)
class Target:
    camera: Camera
    look: Look
    pixels: Tensor  # [H, W, 3] uint8, or float32 in [0, 1]
    mask: Tensor | None  # [H, W, 1] bool

    def beside(self, image: Tensor) -> Tensor:
        """The picture to compare `image` with. Ignored pixels are the image's own, so they add no error."""
        return self.pixels if self.mask is None else torch.where(self.mask, _as_floats(self.pixels), image)

    def masked(self, d_image: Tensor) -> Tensor:
        return d_image if self.mask is None else d_image * self.mask


def resolution_at(ramp: Ramp, done: float) -> float:
    if done >= ramp.until:
        return 1.0
    return 1 - (1 - ramp.start) * (1 + math.cos(math.pi * done / ramp.until)) / 2


class Targets:
    def __init__(self, views: list[View], recipe: Recipe, device: torch.device) -> None:
        self._views, self._recipe, self._device = views, recipe, device
        self._on_device: dict[int, Photo] = {}
        self._room = GPU_SHARE * torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else 0

    def at(self, state: State) -> Target:
        """Views are drawn without replacement until all are used."""
        recipe, (epoch, place) = self._recipe, divmod(state.step - 1, len(self._views))
        index = int(state.random(Draw.VIEWS, epoch).permutation(len(self._views))[place])
        camera, photo = self._views[index].camera, self._photo(index)
        pixels, mask, background = photo.pixels, None if photo.mask is None else photo.mask[..., None], BLACK
        if photo.alpha is not None:  # a changing background can only be matched by empty space
            red, green, blue = state.random(Draw.BACKGROUND).random(3).tolist()
            background = red, green, blue
            pixels = photo.over(torch.tensor(background).to(self._device, non_blocking=True))
        scale = resolution_at(recipe.ramp, state.step / recipe.steps)
        if scale < 1:
            camera = camera.resized(max(int(scale * camera.width), 1), max(int(scale * camera.height), 1))
            pixels = self._resized(pixels, camera)
            mask = None if mask is None else self._resized((~mask).to(torch.uint8) * 255, camera) == 0
        bands = recipe.harmonic_bands.steps(recipe.steps)
        degree = sum(step <= state.step for step in bands[:MAX_DEGREE])
        return Target(camera, Look(degree, background, recipe.near_plane), pixels, mask)

    def _photo(self, index: int) -> Photo:
        if index in self._on_device:
            return self._on_device[index]
        photo = self._views[index].load_photo()
        parts = [None if part is None else part.to(self._device) for part in (photo.alpha, photo.mask)]
        photo = Photo(photo.pixels.to(self._device), *parts)
        self._room -= photo.pixels.nbytes + sum(part.nbytes for part in parts if part is not None)
        if self._room > 0:
            self._on_device[index] = photo
        return photo

    def _resized(self, pixels: Tensor, camera: Camera) -> Tensor:
        if pixels.is_cuda:  # only the CPU resizes bytes
            pixels = _as_floats(pixels)
        planes, size = pixels[None].permute(0, 3, 1, 2), (camera.height, camera.width)
        resized = interpolate(planes, size, mode="bilinear", antialias=self._recipe.ramp.antialiased)
        return resized[0].permute(1, 2, 0).contiguous()


def _as_floats(pixels: Tensor) -> Tensor:
    return pixels / 255 if pixels.dtype == torch.uint8 else pixels
