"""L1 + SSIM and its gradient, in one pass down each strip of the picture.

A row is W x 3 interleaved values, so a pixel's neighbours are three values apart. SSIM blurs four
maps, and its gradient three more. Each is blurred along a row into a ring of rows, then down the ring.
"""

import numpy as np

from eagles.maths.kernels import inlined, parallel_kernel
from eagles.maths.lanes import (
    WIDTH,
    Lanes,
    Memory,
    broadcast,
    first_lanes,
    load,
    load_first,
    prefetch,
    scratch,
    store,
    store_first,
    total,
    where,
    window,
)
from eagles.maths.metrics import SSIM_C1, SSIM_C2, SSIM_RADIUS, SSIM_WINDOW

RADIUS, TAPS = SSIM_RADIUS, len(SSIM_WINDOW)
WEIGHTS = np.array(2 * SSIM_WINDOW, np.float32)  # twice over, to be read from any phase of a ring

STRIP = 24  # vectors; each blur reads one more on either side
LINE = STRIP + 4
LINE_VECTORS = 4 * LINE
MOMENT_VECTORS = (STRIP + 2) * 4 * TAPS
SLOPE_VECTORS = STRIP * 3 * TAPS


@inlined
def _along(lines: Memory, line: int, vector: int) -> Lanes:
    at = (line * LINE + vector) * WIDTH
    before, here, after = load(lines, at - WIDTH), load(lines, at), load(lines, at + WIDTH)
    return (
        here * WEIGHTS[5]
        + (window(before, here, 13) + window(here, after, 3)) * WEIGHTS[4]
        + (window(before, here, 10) + window(here, after, 6)) * WEIGHTS[3]
        + (window(before, here, 7) + window(here, after, 9)) * WEIGHTS[2]
        + (window(before, here, 4) + window(here, after, 12)) * WEIGHTS[1]
        + (window(before, here, 1) + window(here, after, 15)) * WEIGHTS[0]
    )


@inlined
def _down(rings: Memory, ring: int, newest: int) -> Lanes:
    at, phase = ring * TAPS * WIDTH, TAPS - 1 - newest
    even, odd = load(rings, at) * WEIGHTS[phase], broadcast(0.0)
    for slot in range(1, TAPS, 2):
        odd += load(rings, at + slot * WIDTH) * WEIGHTS[phase + slot]
        even += load(rings, at + (slot + 1) * WIDTH) * WEIGHTS[phase + slot + 1]
    return even + odd


@inlined
def _values_inside(image: np.ndarray, y: int, x: int) -> int:
    """How many values from (y, x) on are in the picture, or at most 0 if none is."""
    return image.shape[1] - x if 0 <= y < len(image) and x >= 0 else 0


@parallel_kernel
def strip_loss(
    job: int,
    bands: int,
    image: np.ndarray,  # [H, 3 W]
    target: np.ndarray,  # [H, 3 W] float32 or uint8
    target_scale: np.float32,
    ssim_weight: np.float32,
    square_weight: np.float32,
    d_image: np.ndarray,
    losses: np.ndarray,  # [strips, H] zeros; their sum, plus `ssim_weight`, becomes the loss
) -> None:
    lines = scratch(LINE_VECTORS, np.float32)
    moments, slopes = scratch(MOMENT_VECTORS, np.float32), scratch(SLOPE_VECTORS, np.float32)
    height, length = image.shape
    top, bottom = job % bands * height // bands, (job % bands + 1) * height // bands
    left = job // bands * STRIP * WIDTH
    vectors = min(STRIP, (length - left + WIDTH - 1) // WIDTH)
    per_ssim, per_l1 = np.float32(ssim_weight / image.size), np.float32((1 - ssim_weight) / image.size)
    per_square = np.float32(square_weight / image.size)
    for y in range(top - 2 * RADIUS, bottom + 2 * RADIUS):
        newest, row_ssim, row_l1 = (y + TAPS) % TAPS, broadcast(0.0), broadcast(0.0)
        for k in range(vectors + 4):
            x = left + (k - 2) * WIDTH
            a = b = broadcast(0.0)
            count = _values_inside(image, y, x)
            if count > 0:
                prefetch(image, min(y + 2, height - 1) * length + x)
                prefetch(target, min(y + 2, height - 1) * length + x)
                a = load_first(image, y * length + x, count)
                b = load_first(target, y * length + x, count) * target_scale
            for line, value in enumerate((a, b, a * a + b * b, a * b)):
                store(lines, (line * LINE + k) * WIDTH, value)
        for k in range(vectors + 2):
            for line in range(4):
                store(moments, ((4 * k + line) * TAPS + newest) * WIDTH, _along(lines, line, k + 1))
        if y < top:
            continue

        for k in range(vectors + 2):  # SSIM and its slopes on row y - RADIUS
            mean_a, mean_b = _down(moments, 4 * k, newest), _down(moments, 4 * k + 1, newest)
            product, squares = mean_a * mean_b, mean_a * mean_a + mean_b * mean_b
            luminance, luminance_scale = 2.0 * product + SSIM_C1, squares + SSIM_C1
            structure = 2.0 * (_down(moments, 4 * k + 3, newest) - product) + SSIM_C2
            structure_scale = _down(moments, 4 * k + 2, newest) - squares + SSIM_C2
            inside = first_lanes(_values_inside(image, y - RADIUS, left + (k - 1) * WIDTH))
            scale = where(inside, 1.0 / (luminance_scale * structure_scale), 0.0)
            ssim = luminance * structure * scale
            if 1 <= k <= vectors:
                row_ssim += ssim
            by_mean = mean_b * (structure - luminance) + mean_a * ssim * (luminance_scale - structure_scale)
            for line, value in enumerate((by_mean, -ssim * luminance_scale, luminance)):
                store(lines, (line * LINE + k) * WIDTH, value * scale)
        for k in range(vectors):
            for line in range(3):
                store(slopes, ((3 * k + line) * TAPS + newest) * WIDTH, _along(lines, line, k + 1))

        for k in range(vectors if y - 2 * RADIUS >= top else 0):  # the gradient on row y - 2 RADIUS
            at, count = (y - 2 * RADIUS) * length + left + k * WIDTH, length - left - k * WIDTH
            prefetch(d_image, min(at + 2 * length, image.size - 1))
            a, b = load_first(image, at, count), load_first(target, at, count) * target_scale
            half_slope = _down(slopes, 3 * k, newest) + a * _down(slopes, 3 * k + 1, newest)
            half_slope += b * _down(slopes, 3 * k + 2, newest)
            l1_slope = where(a > b, per_l1, where(a < b, -per_l1, 0.0))
            square_slope = (a - b) * per_square
            row_l1 += (l1_slope + square_slope) * (a - b)
            store_first(d_image, at, count, l1_slope + 2.0 * square_slope - half_slope * (2 * per_ssim))
        # Kept row by row, so that the sum does not depend on how the picture was cut into bands.
        if top <= y - RADIUS < bottom:
            losses[job // bands, y - RADIUS] -= per_ssim * total(row_ssim)
        if top <= y - 2 * RADIUS:
            losses[job // bands, y - 2 * RADIUS] += total(row_l1)
