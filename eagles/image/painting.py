"""Decoded splats, and drawing them at any size."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from eagles.errors import EaglesError
from eagles.image.canvas import ANGLE, LENGTH, REACH, THICKNESS, X, Y, draw_all, from_canvas, to_canvas

Size = tuple[int, int]  # width and height, pixels

MAX_SIDE, MAX_PIXELS = 16384, 100_000_000
MAX_TOUCHES = 2e11  # of a pixel by a splat, in one drawing: about a minute
STRIP_PIXELS = 2**18  # drawn at once


@dataclass(frozen=True, eq=False)
class Painting:
    size: Size  # of the picture that was encoded
    canvas_size: Size  # of the grid that the splats were fitted on, and are measured in
    background: np.ndarray  # [3] RGB, 0 to 255
    splats: np.ndarray  # [N, 8] in drawing order, with RGB colours
    covers: bool  # whether splats blend over one another, rather than add up

    def render(self, size: Size | None = None) -> np.ndarray:  # [H, W, 3] uint8
        size = size or self.size
        check_size(size)
        # On a grid coarser than their own, thin splats would fall between pixels.
        width, height = (max(sides) for sides in zip(size, self.canvas_size))
        splats = stretched(self.splats, width / self.canvas_size[0], height / self.canvas_size[1])
        areas = math.pi * REACH**2 * np.exp2(splats[:, LENGTH] + splats[:, THICKNESS])
        if areas.clip(0, width * height).sum() > MAX_TOUCHES:
            raise EaglesError(f"these splats are too many to draw at {width}x{height}; give a smaller --size")

        pixels = np.empty((height, width, 3), np.uint8)
        rows = STRIP_PIXELS // width
        for strip in np.split(pixels, range(rows, height, rows)):
            canvas = to_canvas(
                np.full(strip.shape, self.background, np.float32), np.ones(strip.shape[:2], np.float32)
            )
            draw_all(canvas, splats, 1.0, self.covers)
            strip[:] = from_canvas(canvas, width, len(strip)).clip(0, 255) + 0.5
            splats[:, Y] -= rows
        if size == (width, height):
            return pixels
        return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.LANCZOS))


def check_size(size: Size) -> None:
    if not (min(size) >= 1 and max(size) <= MAX_SIDE and math.prod(size) <= MAX_PIXELS):
        raise EaglesError(
            f"a picture cannot be {size[0]}x{size[1]}; "
            f"keep it to 1 to {MAX_SIDE} pixels a side and {MAX_PIXELS // 10**6} megapixels"
        )


def scaled(size: Size, factor: float) -> Size:
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))


def stretched(splats: np.ndarray, across: float, down: float) -> np.ndarray:
    cosine, sine = np.cos(np.pi * splats[:, ANGLE]), np.sin(np.pi * splats[:, ANGLE])
    axes = np.array([[cosine, -sine], [sine, cosine]]).transpose(2, 0, 1)
    axes *= np.exp2(splats[:, None, [LENGTH, THICKNESS]]) * [[across], [down]]
    directions, deviations, _ = np.linalg.svd(axes)
    result = splats.copy()
    result[:, [X, Y]] *= across, down
    result[:, [LENGTH, THICKNESS]] = np.log2(deviations)
    result[:, ANGLE] = np.arctan2(directions[:, 1, 0], directions[:, 0, 0]) / np.pi
    return result
