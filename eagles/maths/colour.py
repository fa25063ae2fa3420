"""Between light and the values that pictures store."""

import numpy as np


def srgb_from_linear(light: np.ndarray) -> np.ndarray:
    light = light.clip(0, 1)
    return np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def linear_from_srgb(colour: np.ndarray) -> np.ndarray:
    return np.where(colour < 0.04045, colour / 12.92, ((colour + 0.055) / 1.055) ** 2.4)
