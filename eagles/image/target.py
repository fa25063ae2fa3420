"""What is to be fitted: a picture on a grid that suits its budget, and how much each pixel matters."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from PIL import Image

from eagles.errors import EaglesError
from eagles.image.painting import Size, check_size, scaled

PIXELS_PER_SPLAT = 180  # a finer grid would take longer and show no more
LEAST_PIXELS, MOST_PIXELS = 256**2, 1024**2
LEAST_IMPORTANCE = 0.05  # of the greatest, so that no part is left to chance
FOCUS_RADIUS = 0.15  # a standard deviation, as a share of the root of the picture's area


@dataclass(frozen=True, eq=False)
class Target:
    size: Size  # of the picture as it came
    pixels: np.ndarray  # [H, W, 3] float64 RGB, 0 to 255
    weights: np.ndarray  # [H, W] positive, with a mean of 1

    @classmethod
    def from_picture(
        cls,
        picture: Image.Image,
        splats: float,
        mask: Image.Image | None = None,
        focus: tuple[float, float] | None = None,
    ) -> Self:
        """White in the mask matters most. `focus` is in shares of the width and height. They multiply."""
        check_size(picture.size)
        most = min(max(PIXELS_PER_SPLAT * splats, LEAST_PIXELS), MOST_PIXELS)
        width, height = size = scaled(picture.size, min(1, math.sqrt(most / math.prod(picture.size))))
        importance = np.ones((height, width))
        if mask is not None:
            importance *= np.asarray(mask.convert("F").resize(size, Image.Resampling.BOX))
        if focus is not None:
            if not all(0 <= share <= 1 for share in focus):
                raise EaglesError("--focus takes shares of the width and the height, 0 to 1, such as 0.5 0.3")
            y, x = np.indices((height, width)) + 0.5
            squared = (x - focus[0] * width) ** 2 + (y - focus[1] * height) ** 2
            importance *= np.exp(-np.minimum(squared / (2 * FOCUS_RADIUS**2 * width * height), 100))
        if not importance.any():
            raise EaglesError("the mask is black all over; paint white where the picture matters most")
        weights = LEAST_IMPORTANCE + (1 - LEAST_IMPORTANCE) * importance / importance.max()
        pixels = np.asarray(picture.resize(size, Image.Resampling.LANCZOS), np.float64)
        return cls(picture.size, pixels, weights / weights.mean())

    @property
    def canvas_size(self) -> Size:
        return self.pixels.shape[1], self.pixels.shape[0]

    @cached_property
    def background(self) -> np.ndarray:  # [3] whole levels
        return np.median(self.pixels, axis=(0, 1)).round()
