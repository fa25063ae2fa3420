"""Splat pictures as docs/splat-picture-format.md describes them, slowly, sharing no code with the product."""

import numpy as np


def draw(splats, background, canvas_size, size=None, covers=False):
    width, height = size or canvas_size
    y, x = np.indices((height, width)) + 0.5
    x, y = x * canvas_size[0] / width, y * canvas_size[1] / height
    picture = np.zeros((height, width, 3)) + background
    for centre_x, centre_y, length, thickness, angle, *colour in splats:
        local = (x - centre_x + 1j * (y - centre_y)) * np.exp(-1j * np.pi * angle)
        squared = (local.real / 2**length) ** 2 + (local.imag / 2**thickness) ** 2
        bell = np.maximum(np.exp(-squared / 2) - np.exp(-4.5), 0)[..., None]
        picture += bell * (colour - picture * covers)
    return picture


def psnr(a, b):
    return 10 * np.log10(255**2 / max(np.mean((np.asarray(a, float) - np.asarray(b, float)) ** 2), 1e-9))


def random_splats(count, size, seed=0):
    low, high = [0, 0, -1, -1, 0, -60, -60, -60], [*size, 4, 2, 1, 200, 200, 200]
    return np.random.default_rng(seed).uniform(low, high, (count, 8))
