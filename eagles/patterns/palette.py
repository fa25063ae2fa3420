"""Random sets of colours that go together."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from eagles.maths.colour import srgb_from_linear

# Björn Ottosson's Oklab, in which equal steps look equal and mixtures keep their hue.
CONES_FROM_OKLAB = np.array(
    [[1, 0.3963377774, 0.2158037573], [1, -0.1055613458, -0.0638541728], [1, -0.0894841775, -1.2914855480]],
    np.float32,
)
LINEAR_FROM_CONES = np.array(
    [
        [4.0767416621, -3.3077115913, 0.2309699292],
        [-1.2684380046, 2.6097574011, -0.3413193965],
        [-0.0041960863, -0.7034186147, 1.7076147010],
    ],
    np.float32,
)
TONES, WARMTHS = 512, 128


@dataclass(frozen=True, eq=False)
class Palette:
    """Two ramps from one dark colour to one light one, by way of cool hues and of warm ones."""

    colours: np.ndarray  # [TONES * WARMTHS, 3] float32 sRGB in [0, 1]

    @classmethod
    def random(cls, rng: np.random.Generator) -> Self:
        tone = np.linspace(0, 1, TONES)[:, None]
        warmth = np.linspace(0, 1, WARMTHS)
        # Dark yellows are mud, so the dark end is blue or purple and the light end cream.
        knots = (0, 0.3, 0.55, 0.8, 1)
        dark, cool, warm = rng.uniform(250, 320), rng.uniform(175, 275), rng.uniform(340, 410)
        cool_hue = np.interp(tone, knots, (dark, cool + 20, cool, cool - 30, 110))
        warm_hue = np.interp(tone, knots, (dark, warm - 25, warm, min(warm + 50, 440), 450))
        chroma = np.interp(tone, knots, (0.05, 0.125, 0.175, 0.135, 0.025))
        cool_tint = rng.uniform(0.55, 0.8) * chroma * np.exp(1j * np.radians(cool_hue))
        warm_tint = rng.uniform(0.85, 1.1) * chroma * np.exp(1j * np.radians(warm_hue))
        tint = cool_tint + warmth * (warm_tint - cool_tint)
        lightness = np.broadcast_to(0.24 + 0.73 * tone, tint.shape)
        oklab = np.stack([lightness, tint.real, tint.imag], -1).reshape(-1, 3).astype(np.float32)
        return cls(srgb_from_linear((oklab @ CONES_FROM_OKLAB.T) ** 3 @ LINEAR_FROM_CONES.T))

    def at(self, tone: np.ndarray, warmth: np.ndarray) -> np.ndarray:  # [...] in [0, 1] -> [..., 3]
        row = (tone * (TONES - 1) + 0.5).astype(np.int32)
        column = (warmth * (WARMTHS - 1) + 0.5).astype(np.int32)
        return self.colours.take(row * WARMTHS + column, axis=0)
