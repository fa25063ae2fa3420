"""Gradient descent on splats that add up, with a penalty for the bits that strong ones need."""

import math

import numpy as np

from eagles.image.canvas import (
    ANGLE,
    BLOCK,
    COLOUR,
    LENGTH,
    SIDE,
    SPLAT_FLOATS,
    TAIL,
    THICKNESS,
    Canvas,
    Ellipse,
    Window,
    X,
    Y,
    bell,
    colour_of,
    draw,
    ellipse_of,
    next_block,
    outline,
    row_ellipse,
    row_span,
)
from eagles.image.lattice import LAYERS, OCTAVES, SMALLEST
from eagles.maths.kernels import inlined, kernel, parallel_kernel
from eagles.maths.lanes import WIDTH, Lanes, broadcast, load, store, store_first, totals, where

RATE = 0.06  # as a share of a splat's own extent and strength
MOMENTUM, SMOOTHING = 0.85, 0.97
STRENGTH_PENALTY = 10.0  # bits for each factor of e^2 in a splat's energy
THINNESS_PENALTY = 1.5
BAND_ROWS, MAX_BANDS = 16, 16  # rows of blocks. The cut is fixed, so that the thread count changes nothing.


def descend(target: Canvas, residual: Canvas, splats: np.ndarray, steps: int, price: float) -> None:
    """Moves the splats by Adam. `price` is the squared error that a bit is worth; `residual` is scratch."""
    bands = min(-(-len(target) // BAND_ROWS), MAX_BANDS)
    pulls = np.empty((bands, *splats.shape), np.float32)
    moments, ellipses = np.zeros((2, *splats.shape)), np.empty((len(splats), 6))
    for step in range(1, steps + 1):
        _place(splats, ellipses)
        _pull_band(bands, target, residual, splats, ellipses, pulls)
        rate = RATE * min(1, 3 * (1 - (step - 1) / steps))
        rate *= math.sqrt(1 - SMOOTHING**step) / (1 - MOMENTUM**step)
        _adam(splats, pulls.sum(0), moments, rate, price, SIDE * target.shape[1], SIDE * len(target))


@kernel
def _place(splats: np.ndarray, ellipses: np.ndarray) -> None:
    for index in range(len(splats)):
        for field, value in enumerate(ellipse_of(splats[index])):
            ellipses[index, field] = value


@parallel_kernel
def _pull_band(
    band: int, target: Canvas, residual: Canvas, splats: np.ndarray, ellipses: np.ndarray, pulls: np.ndarray
) -> None:
    rows, columns = target.shape[:2]
    window = 0, band * rows // len(pulls), columns, (band + 1) * rows // len(pulls)
    for at in range(window[1] * columns * BLOCK, window[3] * columns * BLOCK, WIDTH):
        store(residual, at, load(target, at))
    for index in range(len(splats)):
        draw(residual, window, row_ellipse(ellipses, index), colour_of(splats[index], -1.0), False)
    for index in range(len(splats)):
        pull = _pull(residual, window, row_ellipse(ellipses, index), splats[index])
        store_first(pulls, (band * len(splats) + index) * SPLAT_FLOATS, SPLAT_FLOATS, pull)


@inlined
def _pull(residual: Canvas, window: Window, ellipse: Ellipse, splat: np.ndarray) -> Lanes:
    """Minus half the gradient of the squared error, in the splat's own frame.

    By a move along and across it, a stretch along and across it, a shear, and each channel of colour.
    """
    along_pull = across_pull = lengthen = thicken = shear = first = second = third = broadcast(0.0)
    colour, bounds = colour_of(splat, 1.0), outline(ellipse, window)
    for row in range(bounds[0][1], bounds[0][3]):
        offsets, along, across = row_span(residual, ellipse, bounds, row)
        for at in offsets:
            share = bell(along, across)
            a, b, c = load(residual, at), load(residual, at + WIDTH), load(residual, at + 2 * WIDTH)
            first, second, third = first + share * a, second + share * b, third + share * c
            wanted = where(share > 0.0, share + TAIL, 0.0) * (a * colour[0] + b * colour[1] + c * colour[2])
            forwards, sideways = wanted * along, wanted * across
            along_pull, across_pull = along_pull + forwards, across_pull + sideways
            lengthen, thicken = lengthen + forwards * along, thicken + sideways * across
            shear += forwards * across
            along, across = next_block(ellipse, along, across)
    return totals((along_pull, across_pull, lengthen, thicken, shear, first, second, third))


@kernel
def _adam(
    splats: np.ndarray,
    pulls: np.ndarray,
    moments: np.ndarray,
    rate: float,
    price: float,
    width: int,
    height: int,
) -> None:
    """Colour is learned as energy, so that a change of size does not change a splat's strength."""
    for index in range(len(splats)):
        splat, move = splats[index], pulls[index]
        length, thickness = 2.0 ** splat[LENGTH], 2.0 ** splat[THICKNESS]
        norm = math.sqrt(math.pi * length * thickness)
        energy = norm**2 * (splat[COLOUR] ** 2 + splat[COLOUR + 1] ** 2 + splat[COLOUR + 2] ** 2)
        for field in range(COLOUR, SPLAT_FLOATS):
            for size in (LENGTH, THICKNESS):
                move[size] -= 0.5 * move[field] * splat[field]
            penalty = price * STRENGTH_PENALTY * splat[field] * norm / (energy + 4 * price)
            move[field] = move[field] / norm - penalty
        move[THICKNESS if thickness < length else LENGTH] += price * THINNESS_PENALTY

        for field in range(SPLAT_FLOATS):
            mean = MOMENTUM * moments[0, index, field] + (1 - MOMENTUM) * move[field]
            square = SMOOTHING * moments[1, index, field] + (1 - SMOOTHING) * move[field] ** 2
            moments[0, index, field], moments[1, index, field] = mean, square
            move[field] = rate * mean / (math.sqrt(square) + 1e-9)

        cosine, sine = math.cos(math.pi * splat[ANGLE]), math.sin(math.pi * splat[ANGLE])
        along, across = move[X] * length, move[Y] * thickness
        splat[X] = min(max(splat[X] + along * cosine - across * sine, 0), width)
        splat[Y] = min(max(splat[Y] + along * sine + across * cosine, 0), height)
        slimness = length / thickness - thickness / length  # a shear of 1 turns it by 1 / this
        splat[ANGLE] = (splat[ANGLE] + 0.45 * move[ANGLE] * slimness / (slimness**2 + 0.3)) % 1
        for size, other in ((LENGTH, THICKNESS), (THICKNESS, LENGTH)):
            least = max(SMALLEST, splat[other] - OCTAVES + 0.5)
            splat[size] = min(max(splat[size] + 1.4 * move[size], least), SMALLEST + LAYERS - 0.5)
        new_norm = math.sqrt(math.pi * 2.0 ** (splat[LENGTH] + splat[THICKNESS]))
        for field in range(COLOUR, SPLAT_FLOATS):
            reach = math.sqrt(energy) * (0.7 if field == COLOUR else 0.3)
            splat[field] = (splat[field] * norm + move[field] * reach) / new_norm
