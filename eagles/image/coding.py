"""Entropy coding of splats: the longest layer first, each along a Hilbert curve.

No table is stored. Each choice is weighted by how often it has been made so far.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from eagles.image.lattice import (
    CELLS,
    CODE_INTEGERS,
    COLUMN,
    LAYERS,
    LEVELS,
    OCTAVES,
    ROW,
    SECTORS,
    SHAPE,
    TIERS,
    Lattice,
    lattice,
)
from eagles.image.painting import Size
from eagles.maths import rans
from eagles.maths.kernels import inlined, kernel, subroutine
from eagles.maths.rans import SYMBOLS, Coder, bit_length, code_symbol

MAX_SPLATS = 2**15 - 1
SYMBOLS_PER_SPLAT = 40  # at most
BUCKET_STARTS = np.array([0, 1, 2, 3, 4, 5, 6, 8, 11, 16, 24, 40, 64, 128, 256, 1024, 4096])  # of levels
BUCKETS = np.arange(SYMBOLS).repeat(np.diff(BUCKET_STARTS))
SEEN = 8  # what a choice adds to its own weight
REGION = 16  # pixels a side; splats in neighbouring regions tend to point the same way

# Rows of the weights.
GAP, SECTOR, SIGN = 0, 1, 2  # a sign for each channel
TIER = SIGN + 3  # for each layer
OCTAVE = TIER + LAYERS  # for each layer
LEVEL = OCTAVE + LAYERS  # for each tier and channel
CONTEXTS = LEVEL + 3 * TIERS


class Curves(NamedTuple):
    """Each layer's cells in the order of the curve, end to end."""

    cells: np.ndarray  # [C, 2] column and row
    starts: np.ndarray  # [LAYERS + 1]
    places: np.ndarray  # [C] where each cell, counted row by row from its layer's start, is on the curve


class Models(NamedTuple):
    weights: np.ndarray  # [CONTEXTS, 16]
    nearby: np.ndarray  # [rows, columns, SECTORS] of the regions, with a border of one
    mixture: np.ndarray  # [16] scratch
    cumulative: np.ndarray  # [1, 16] scratch, as the coder wants it


def encode_codes(codes: np.ndarray, size: Size) -> tuple[bytes, np.ndarray]:
    """The stream, and the weights at its end."""
    curves, shapes = hilbert_curves(size), lattice().shapes[codes[:, SHAPE]]
    layers = shapes["layer"]
    cells = (
        codes[:, ROW] // shapes["rows"] * -(-size[0] // CELLS[layers]) + codes[:, COLUMN] // shapes["columns"]
    )
    places = curves.places[curves.starts[layers] + cells]
    order = np.lexsort((places, -layers))
    coder, models = rans.encoder(SYMBOLS_PER_SPLAT * (len(codes) + LAYERS)), _new_models(size)
    _walk(
        coder, models, lattice(), curves, np.bincount(layers, minlength=LAYERS), codes[order], places[order]
    )
    return rans.encoded(coder), models.weights


def decode_codes(stream: bytes, size: Size) -> np.ndarray:
    """Raises ValueError if the stream is not one of splats."""
    codes, places = np.zeros((MAX_SPLATS, CODE_INTEGERS), np.int64), np.zeros(MAX_SPLATS, np.int64)
    coder, counts = rans.decoder(stream), np.zeros(LAYERS, np.int64)
    count = _walk(coder, _new_models(size), lattice(), hilbert_curves(size), counts, codes, places)
    if count < 0 or not rans.is_exhausted(coder):
        raise ValueError("its splats do not decode")
    return codes[:count]


def first_weights() -> np.ndarray:
    weights = np.full((CONTEXTS, SYMBOLS), SEEN, np.int64)
    weights[SECTOR] = 2 * SEEN
    weights[LEVEL:] = 4, 4, 4, 4, 4, 4, 4, 4, 4, 2, 2, 1, 1, 1, 1, 1
    return weights


def _new_models(size: Size) -> Models:
    columns, rows = (side // REGION + 3 for side in size)
    nearby = np.zeros((rows, columns, SECTORS), np.int64)
    return Models(first_weights(), nearby, np.zeros(SYMBOLS, np.int64), rans.new_models(1))


@lru_cache(maxsize=2)
def hilbert_curves(size: Size) -> Curves:
    cells, places = [], []
    for side in CELLS:
        row, column = np.indices((-(-size[1] // side), -(-size[0] // side))).reshape(2, -1)
        order = hilbert_distance(column, row).argsort()
        cells.append(np.column_stack([column, row])[order])
        places.append(order.argsort())
    return Curves(np.vstack(cells), np.cumsum([0, *map(len, cells)]), np.concatenate(places))


def hilbert_distance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Along the curve through the smallest square, a power of two wide, that holds them all."""
    distance = np.zeros_like(x)
    for bit in reversed(range(int(max(x.max(), y.max())).bit_length())):
        right, low = x >> bit & 1, y >> bit & 1
        distance = 4 * distance + (3 * right ^ low)
        x, y = np.where(low, (x, y), np.where(right, (~y, ~x), (y, x)))
    return distance


@kernel
def _walk(
    coder: Coder,
    models: Models,
    lattice: Lattice,
    curves: Curves,
    counts: np.ndarray,
    codes: np.ndarray,
    places: np.ndarray,
) -> int:
    """Codes `counts`, `codes` and `places` in either direction. Returns the count, or -1 for nonsense."""
    index = 0
    for layer in range(LAYERS - 1, -1, -1):
        digits = _uniform(coder, models, SYMBOLS, bit_length(counts[layer]))
        count = _number(coder, models, digits, counts[layer])
        if index + count > len(codes):
            return -1
        cells, place = curves.starts[layer + 1] - curves.starts[layer], 0
        # One context serves every layer, as gaps are measured against the layer's mean.
        shift = max(0, bit_length(cells // max(count, 1)) - 4)
        for _ in range(count):
            gap = places[index] - place
            coarse = gap >> shift
            digits = _counted(coder, models, GAP, SYMBOLS, min(bit_length(coarse), SYMBOLS - 1))
            if digits == SYMBOLS - 1:
                place += _uniform(coder, models, cells, gap)
            else:
                coarse = _number(coder, models, digits, coarse)
                place += coarse << shift | _uniform(coder, models, 1 << shift, gap & (1 << shift) - 1)
            if place >= cells:
                return -1
            column, row = curves.cells[curves.starts[layer] + place]
            _splat(coder, models, lattice, layer, column, row, codes[index])
            index += 1
    return index


@inlined
def _splat(
    coder: Coder, models: Models, lattice: Lattice, layer: int, column: int, row: int, code: np.ndarray
) -> None:
    given = lattice.shapes[code[SHAPE]]
    tier = _counted(coder, models, TIER + layer, TIERS, given.tier)
    parts = 1 << tier
    length = layer * parts + _uniform(coder, models, parts, given.length % parts)
    slimness = parts * _counted(coder, models, OCTAVE + layer, min(OCTAVES, layer + 1), given.octave)
    slimness += _uniform(coder, models, min(parts, length + 1 - slimness), given.slimness % parts)
    region = column * CELLS[layer] // REGION, row * CELLS[layer] // REGION
    direction = _direction(coder, models, lattice.directions[tier, length, slimness], region, given)
    code[SHAPE] = lattice.firsts[tier, length, slimness] + direction

    shape = lattice.shapes[code[SHAPE]]
    code[COLUMN] = column * shape.columns + _uniform(
        coder, models, shape.columns, code[COLUMN] % shape.columns
    )
    code[ROW] = row * shape.rows + _uniform(coder, models, shape.rows, code[ROW] % shape.rows)

    sign = 1
    for channel in range(3):
        level = code[LEVELS + channel]
        bucket = _counted(coder, models, LEVEL + 3 * tier + channel, SYMBOLS, BUCKETS[abs(level)])
        start = BUCKET_STARTS[bucket]
        magnitude = start + _uniform(coder, models, BUCKET_STARTS[bucket + 1] - start, abs(level) - start)
        if magnitude and _counted(coder, models, SIGN + channel, 2, int(level * sign < 0)):
            sign = -sign
        code[LEVELS + channel] = sign * magnitude


@inlined
def _direction(coder: Coder, models: Models, directions: int, region: tuple[int, int], given: Any) -> int:
    if directions == 1:
        return 0
    sectors, (x, y) = min(directions, SECTORS), region
    overall = models.weights[SECTOR]
    seen = 0
    for sector in range(SECTORS):
        seen += overall[sector]
    # The whole picture's habits count as much as a few neighbours.
    for sector in range(sectors):
        bearing = bearing_of(sector, sectors)
        models.mixture[sector] = 1 + 256 * overall[bearing] // seen + models.nearby[y + 1, x + 1, bearing]
    sector = _weighted(coder, models, models.mixture, sectors, given.sector)

    bearing = bearing_of(sector, sectors)
    overall[bearing] += SEEN
    for down in range(3):
        for across in range(3):
            weight = 12 << (down == 1) + (across == 1)
            models.nearby[y + down, x + across, bearing] += weight
            models.nearby[y + down, x + across, (bearing + 1) % SECTORS] += weight // 4
            models.nearby[y + down, x + across, (bearing - 1) % SECTORS] += weight // 4

    width = directions // sectors
    within = _uniform(coder, models, width, (given.direction + width // 2) % width)
    return (sector * width + within - width // 2) % directions


@inlined
def bearing_of(sector: Any, sectors: Any) -> Any:
    """The nearest of the sixteen sectors to one of fewer."""
    return (SECTORS * sector + sectors // 2) // sectors


@inlined
def _number(coder: Coder, models: Models, digits: int, number: int) -> int:
    """One whose count of binary digits is known."""
    least = 1 << digits >> 1
    return least + _uniform(coder, models, max(least, 1), number - least)


@inlined
def _counted(coder: Coder, models: Models, context: int, choices: int, choice: int) -> int:
    choice = _weighted(coder, models, models.weights[context], choices, choice)
    models.weights[context, choice] += SEEN
    return choice


@subroutine
def _uniform(coder: Coder, models: Models, choices: int, choice: int) -> int:
    """One of any number of equally likely choices, narrowed by up to sixteen at a time."""
    low = 0
    while choices > 1:
        width = (choices + SYMBOLS - 1) // SYMBOLS
        parts = (choices + width - 1) // width
        for part in range(parts):
            models.mixture[part] = min(width, choices - part * width)
        part = _weighted(coder, models, models.mixture, parts, (choice - low) // width)
        low, choices = low + part * width, models.mixture[part]
    return low


@subroutine
def _weighted(coder: Coder, models: Models, weights: np.ndarray, choices: int, choice: int) -> int:
    total = below = 0
    for symbol in range(choices):
        total += weights[symbol]
    for symbol in range(SYMBOLS):
        models.cumulative[0, symbol] = rans.CERTAIN * below // total
        below += weights[symbol] if symbol < choices else 0
    # Only a damaged stream can name a symbol beyond the choices.
    return min(code_symbol(coder, models.cumulative, 0, choice), choices - 1)
