"""The splats that a file can hold. docs/splat-picture-format.md gives the same rules.

Every step is a fixed share of the splat's own extent, so that rounding any field costs about the same error.
Finer tiers pay more bits for less of it, which strong splats can afford.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

# A splat's code is a row of integers: its shape, its place on that shape's grid, and three colour levels.
SHAPE, COLUMN, ROW, LEVELS = range(4)
CODE_INTEGERS = 6

TIERS = 3  # tier t cuts every step into 2^t
LAYERS = 8  # octaves of length
OCTAVES = 6  # of length over thickness
SMALLEST = -1  # log2 of the least standard deviation, in pixels
SECTORS = 16  # of direction
POSITION_STEP = 0.65  # standard deviations
DIRECTIONS = 3.25  # for each unit of length / thickness - thickness / length
CELLS = 2 ** np.maximum(np.arange(LAYERS) + SMALLEST, 1)  # each layer's cell side, pixels
# Orthonormal, so that squared error is the same in either.
OPPONENT_FROM_RGB = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])


class Lattice(NamedTuple):
    shapes: np.ndarray  # records
    # [tier, length, slimness], the last two in the tier's steps:
    firsts: np.ndarray  # the shape that lies along +x; the other directions follow it
    directions: np.ndarray  # how many there are


@cache
def lattice() -> Lattice:
    finest = 2 ** (TIERS - 1)
    tier, length, slimness = np.indices((TIERS, LAYERS * finest, OCTAVES * finest))
    parts = 2**tier
    wanted = DIRECTIONS * parts * (2 ** (slimness / parts) - 2 ** (-slimness / parts))
    multiple = np.where(wanted < SECTORS, 2, SECTORS)
    directions = np.maximum(1, multiple * np.round(wanted / multiple)).astype(np.int64)
    directions *= (length < LAYERS * parts) & (slimness < OCTAVES * parts) & (slimness <= length)
    firsts = directions.cumsum().reshape(directions.shape) - directions

    tier, length, slimness, count, first = (
        values.repeat(directions.ravel()) for values in (tier, length, slimness, directions, firsts)
    )
    return Lattice(_shapes(tier, length, slimness, np.arange(len(first)) - first, count), firsts, directions)


def _shapes(
    tier: np.ndarray, length: np.ndarray, slimness: np.ndarray, direction: np.ndarray, count: np.ndarray
) -> np.ndarray:
    parts = 2**tier
    layer, octave = length // parts, slimness // parts
    log_length, log_thickness = length / parts + SMALLEST, (length - slimness) / parts + SMALLEST
    along, across = np.exp2(log_length), np.exp2(log_thickness)
    cosine, sine = np.cos(np.pi * direction / count), np.sin(np.pi * direction / count)

    # The grid is coarse on the axis that the splat is longer on, and on the other as fine as a cut across it.
    is_level = (4 * direction <= count) | (4 * direction >= 3 * count)
    extent = np.where(
        is_level, np.hypot(cosine * along, sine * across), np.hypot(sine * along, cosine * across)
    )
    coarse, fine = (
        np.maximum(1, np.round(CELLS[layer] * parts / (POSITION_STEP * deviation))).astype(np.int64)
        for deviation in (extent, along * across / extent)
    )
    columns, rows = np.where(is_level, (coarse, fine), (fine, coarse))

    per_sector = np.maximum(1, count // SECTORS)
    fields = {
        "tier": tier,
        "length": length,
        "slimness": slimness,
        "layer": layer,
        "octave": octave,
        "direction": direction,
        "directions": count,
        "sector": (direction + per_sector // 2) % count // per_sector,
        "columns": columns,  # of the grid, in a cell
        "rows": rows,
        "is_level": is_level.astype(np.int64),
        "step_x": CELLS[layer] / columns,
        "step_y": CELLS[layer] / rows,
        "ridge": cosine * sine * (along**2 - across**2) / extent**2,  # fine axis over coarse axis
        "log_length": log_length,
        "log_thickness": log_thickness,
        "angle": direction / count,
        "along_x": cosine / along,
        "along_y": sine / along,
        "across_x": -sine / across,
        "across_y": cosine / across,
        "unit": (np.pi * along * across) ** -0.5,  # the peak of a bell whose squares sum to 1
        "plain_bits": np.log2(
            parts * np.minimum(parts, length + 1 - octave * parts) * per_sector * columns * rows
        ),
    }
    layout = [(name, values.dtype) for name, values in fields.items()]
    return np.rec.fromarrays(list(fields.values()), layout).view(np.ndarray)


def colour_step(index: int) -> float:
    return 2 ** (index / 8)


def splats_from_codes(codes: np.ndarray, step: float) -> np.ndarray:  # [N, 8], in opponent colours
    shapes = lattice().shapes[codes[:, SHAPE]]
    x, y = (codes[:, COLUMN] + 0.5) * shapes["step_x"], (codes[:, ROW] + 0.5) * shapes["step_y"]
    colours = codes[:, LEVELS:] * (step * shapes["unit"][:, None])
    return np.column_stack([x, y, shapes["log_length"], shapes["log_thickness"], shapes["angle"], colours])
