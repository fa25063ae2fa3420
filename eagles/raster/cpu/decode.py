"""Latents to attributes and back, for sixteen Gaussians at once.

Tables have a Gaussian in each row. Here they are transposed into *fields*: a vector for each column.
A decoder is a [MAX_COLUMNS + 2, MAX_COLUMNS] array: its weight padded with zeros, its bias, and
ones for the latents that are rounded.
"""

import numpy as np

from eagles.maths.kernels import inlined, kernel
from eagles.maths.lanes import (
    WIDTH,
    Lanes,
    Memory,
    address,
    broadcast,
    finite_or_zero,
    load,
    load_first,
    maximum,
    nearest,
    scratch,
    sqrt,
    store,
    transpose,
    where,
)
from eagles.model.latents import RIM_MARGIN
from eagles.raster.cpu.layout import CONTRACTION_CENTRE, CONTRACTION_RADIUS, MAX_COLUMNS, SQUARE
from eagles.raster.cpu.triples import Triple, add, broadcast_triple, dot, scaled

BIAS, ROUNDED = MAX_COLUMNS, MAX_COLUMNS + 1  # rows of a decoder
QUADS = MAX_COLUMNS // 4


@kernel
def find_spans(decoder: np.ndarray) -> np.ndarray:  # [2, QUADS, 2]
    """The range of latents that each four attributes read, and of attributes that each four latents feed."""
    spans = np.zeros((2, QUADS, 2), np.int64)
    for latent in range(MAX_COLUMNS):
        for attribute in range(MAX_COLUMNS):
            if decoder[latent, attribute] != 0:
                for side, quad, index in ((0, attribute // 4, latent), (1, latent // 4, attribute)):
                    first, end = spans[side, quad, 0], spans[side, quad, 1]
                    spans[side, quad, 0] = min(first, index) if end else index
                    spans[side, quad, 1] = max(end, index + 1)
    return spans


@inlined
def latents_read(spans: np.ndarray, attribute_count: int) -> int:
    """How many leading latents the leading attributes need, in whole vectors."""
    end = 0
    for quad in range((attribute_count + 3) // 4):
        end = max(end, spans[0, quad, 1])
    return (end + WIDTH - 1) // WIDTH * WIDTH


@inlined
def gather(
    table: np.ndarray, rows: Memory, decoder: np.ndarray, first: int, end: int, latents: Memory
) -> None:
    """Rounds columns `first` to `end` of sixteen rows into fields."""
    columns = table.shape[1]
    for column in range(first, end, WIDTH):
        rounded = load(decoder, ROUNDED * MAX_COLUMNS + column) > 0
        for lane in range(WIDTH):
            values = load_first(table, rows[lane] * columns + column, columns - column)
            store(latents, (column + lane) * WIDTH, where(rounded, nearest(values), values))
        transpose(latents, column * WIDTH)


@inlined
def _four_sums(
    scalars: Memory, across: int, along: int, vectors: Memory, first: int, end: int
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Sum i is of scalars[i * across + k * along] * vectors[k], over k."""
    a = b = c = d = broadcast(0.0)
    for k in range(first, end):
        vector, at = load(vectors, k * WIDTH), k * along
        a += vector * scalars[at]
        b += vector * scalars[at + across]
        c += vector * scalars[at + 2 * across]
        d += vector * scalars[at + 3 * across]
    return a, b, c, d


@inlined
def decode(
    latents: Memory, decoder: np.ndarray, spans: np.ndarray, first: int, end: int, attributes: Memory
) -> None:
    """Fields `first` (a multiple of four) to `end` of the attributes."""
    for column in range(first, end, 4):
        quad = column // 4
        sums = _four_sums(
            address(decoder, column), 1, MAX_COLUMNS, latents, spans[0, quad, 0], spans[0, quad, 1]
        )
        for k in range(4):
            store(attributes, (column + k) * WIDTH, sums[k] + decoder[BIAS, column + k])


@inlined
def decode_backward(
    d_attributes: Memory, drawn: int, decoder: np.ndarray, spans: np.ndarray, columns: int, d_latents: Memory
) -> None:
    """From the first `drawn` fields of `d_attributes`. Each 16 columns of the result are a square of rows."""
    for square in range(0, columns, WIDTH):
        for column in range(square, square + WIDTH, 4):
            weights, quad = address(decoder, column * MAX_COLUMNS), column // 4
            end = min(spans[1, quad, 1], drawn)
            sums = _four_sums(weights, MAX_COLUMNS, 1, d_attributes, spans[1, quad, 0], end)
            for k in range(4):
                store(d_latents, (column + k) * WIDTH, sums[k])
        transpose(d_latents, square * WIDTH)


@inlined
def add_decoder_gradient(
    latents: Memory, columns: int, d_attributes: Memory, drawn: int, d_decoder: Memory
) -> None:
    rows = scratch(WIDTH, np.float32)
    for column in range(columns):
        store(latents, column * WIDTH, finite_or_zero(load(latents, column * WIDTH)))
    for first in range(0, drawn, WIDTH):
        for k in range(WIDTH):
            field = load(d_attributes, (first + k) * WIDTH) if first + k < drawn else broadcast(0.0)
            store(rows, k * WIDTH, field)
        transpose(rows, 0)
        for column in range(0, columns, 4):
            sums = _four_sums(address(latents, column * WIDTH), WIDTH, 1, rows, 0, WIDTH)
            for k in range(4):
                at = (column + k) * MAX_COLUMNS + first
                store(d_decoder, at, load(d_decoder, at) + sums[k])
        d_bias = load(d_decoder, BIAS * MAX_COLUMNS + first)
        for at in range(0, SQUARE, WIDTH):
            d_bias += load(rows, at)
        store(d_decoder, BIAS * MAX_COLUMNS + first, d_bias)


@inlined
def _stretch(contracted: Triple, setting: np.ndarray) -> tuple[Lanes, Lanes, Lanes]:
    length = maximum(1.0, sqrt(dot(contracted, contracted)))
    gap = maximum(RIM_MARGIN, 2.0 - length)
    return setting[CONTRACTION_RADIUS] / (length * gap), length, gap


@inlined
def expand(position: Triple, setting: np.ndarray) -> Triple:
    """As `Contraction.expand`."""
    if setting[CONTRACTION_RADIUS] == 0:
        return position
    stretch, _, _ = _stretch(position, setting)
    return add(scaled(position, stretch), broadcast_triple(setting, CONTRACTION_CENTRE))


@inlined
def expand_backward(position: Triple, setting: np.ndarray, d_expanded: Triple) -> Triple:
    if setting[CONTRACTION_RADIUS] == 0:
        return d_expanded
    stretch, length, gap = _stretch(position, setting)
    growth = where(gap > RIM_MARGIN, 1.0 / gap, 0.0) - 1.0 / length  # of log stretch, by length
    radial = where(length > 1.0, dot(position, d_expanded) * growth / length, 0.0)
    return scaled(add(d_expanded, scaled(position, radial)), stretch)
