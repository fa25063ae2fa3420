"""A pattern: a colour for every point of space and time."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from eagles.errors import EaglesError
from eagles.patterns import Kind
from eagles.patterns.painters import Network, Tree

PAINTERS: dict[str, type[Network | Tree]] = {"network": Network, "trees": Tree}
DEFAULT_DEPTHS = {"network": 3, "trees": 4}
FREQUENCIES = 16
MAX_DEPTH, MAX_SIGMA, MAX_SIDE = 10, 1000, 16384
SPAN = 0.5  # of a picture's shorter side, in the units that sigma is the inverse of
SPEED = 0.04  # units a second
TILE = 96  # pixels a side: what is computed at once stays in the cache


class Pattern:
    def __init__(self, kind: Kind, sigma: float, depth: int | None = None, seed: int = 0) -> None:
        depth = DEFAULT_DEPTHS[kind] if depth is None else depth
        if not 0 < sigma <= MAX_SIGMA:
            raise EaglesError(f"sigma must be above 0 and at most {MAX_SIGMA}, not {sigma}; try 1 to 4")
        if not 1 <= depth <= MAX_DEPTH:
            raise EaglesError(f"the depth must be 1 to {MAX_DEPTH}, not {depth}")
        if seed < 0:
            raise EaglesError(f"the seed must be 0 or more, not {seed}")
        rng = np.random.default_rng(seed)
        self.frequencies = (sigma * rng.standard_normal((FREQUENCIES, 4))).astype(np.float32)
        self.painter = PAINTERS[kind](rng, 2 * FREQUENCIES, depth)

    def at(self, points: np.ndarray) -> np.ndarray:  # [D <= 4, H, W] -> [H, W, 3] float32 sRGB in [0, 1]
        """Colours on a smooth grid of points, such as a surface in space."""
        angles = np.tensordot(math.tau * self.frequencies[:, : len(points)], points.astype(np.float32), 1)
        features = np.empty((2 * FREQUENCIES, *points.shape[1:]), np.float32)
        np.cos(angles, out=features[:FREQUENCIES])
        np.sin(angles, out=features[FREQUENCIES:])
        return self.painter(features)

    def picture(self, width: int, height: int, time: complex = 0) -> np.ndarray:  # [H, W, 3] uint8
        """Time has two dimensions, so that a video can walk a circle through it."""
        if not (1 <= width <= MAX_SIDE and 1 <= height <= MAX_SIDE):
            raise EaglesError(f"each side must be 1 to {MAX_SIDE} pixels, not {width}x{height}")
        pitch = SPAN / min(width, height)
        pixels = np.empty((height, width, 3), np.uint8)
        for top, left in itertools.product(range(0, height, TILE), range(0, width, TILE)):
            tile = pixels[top : top + TILE, left : left + TILE]
            # A spare pixel on every side gives each pixel the neighbours that antialiasing needs.
            x = (np.arange(-1, tile.shape[1] + 1) + left + (1 - width) / 2) * pitch
            y = (np.arange(-1, tile.shape[0] + 1) + top + (1 - height) / 2) * pitch
            points = np.array(np.broadcast_arrays(x, y[:, None], time.real, time.imag), np.float32)
            tile[:] = (self.at(points) * 255 + 0.5)[1:-1, 1:-1]
        return pixels

    def frames(self, width: int, height: int, count: int, fps: float, loop: bool) -> Iterator[np.ndarray]:
        """Starts at the still picture. In a loop, the last frame is one ordinary step before the first."""
        for index in range(count):
            time = complex(SPEED * index / fps)
            if loop:
                radius = SPEED * count / fps / math.tau
                time = 1j * radius * (1 - np.exp(1j * math.tau * index / count))
            yield self.picture(width, height, time)
