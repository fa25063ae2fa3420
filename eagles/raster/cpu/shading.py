"""The colour of sixteen Gaussians from their spherical harmonics, and its gradient."""

import math

import numpy as np

from eagles.maths.harmonics import BAND_0
from eagles.maths.kernels import inlined
from eagles.maths.lanes import WIDTH, Lanes, Memory, broadcast, load, scratch, sqrt, store, where
from eagles.model.gaussians import BASE_COLOUR
from eagles.raster.cpu.layout import EYE, HARMONICS
from eagles.raster.cpu.triples import (
    Triple,
    add,
    broadcast_triple,
    dot,
    load_triple,
    scaled,
    store_triple,
    subtract,
)

COEFFICIENTS = BASE_COLOUR.start

# Each harmonic is one of `_polynomials` times its constant here.
_SQUARES = [1, 3, 3, 3, 15, 15, 5 / 4, 15, 15 / 4, 35 / 8, 105, 21 / 8, 7 / 4, 21 / 8, 105 / 4, 35 / 8]
CONSTANTS = np.array([(-1) ** k * BAND_0 * math.sqrt(s) for k, s in enumerate(_SQUARES)], np.float32)


@inlined
def _direction(position: Triple, setting: np.ndarray) -> tuple[Triple, Lanes]:
    offset = subtract(position, broadcast_triple(setting, EYE))
    nearness = 1.0 / sqrt(dot(offset, offset))
    return scaled(offset, nearness), nearness


@inlined
def _polynomials(direction: Triple) -> tuple[Lanes, ...]:
    x, y, z = direction
    xx, yy, zz = x * x, y * y, z * z
    return (
        broadcast(1.0),
        y, z, x,
        x * y, y * z, 3.0 * zz - 1.0, x * z, xx - yy,
        y * (3.0 * xx - yy), x * y * z, y * (5.0 * zz - 1.0), z * (5.0 * zz - 3.0),
        x * (5.0 * zz - 1.0), z * (xx - yy), x * (xx - 3.0 * yy),
    )  # fmt: skip


@inlined
def _polynomials_backward(direction: Triple, d_fields: Memory) -> Triple:
    x, y, z = direction
    d1, d2, d3 = load_triple(d_fields, 1)
    d4, d5, d6 = load_triple(d_fields, 4)
    d7, d8, d9 = load_triple(d_fields, 7)
    d10, d11, d12 = load_triple(d_fields, 10)
    d13, d14, d15 = load_triple(d_fields, 13)
    flat, twisted, polar = 3.0 * (x * x - y * y), 6.0 * x * y, 5.0 * z * z - 1.0
    by_xy, by_difference = d4 + d10 * z, 2.0 * (d8 + d14 * z)
    return (
        d3 + by_xy * y + d7 * z + by_difference * x + d9 * twisted + d13 * polar + d15 * flat,
        d1 + by_xy * x + d5 * z - by_difference * y + d9 * flat + d11 * polar - d15 * twisted,
        d2 + d5 * y + d7 * x + d10 * x * y + z * (6.0 * d6 + 10.0 * (d11 * y + d13 * x))
        + 3.0 * d12 * polar + d14 * (x * x - y * y),
    )  # fmt: skip


@inlined
def _unclamped(direction: Triple, attributes: Memory, count: int, basis: Memory) -> Triple:
    polynomials = _polynomials(direction)
    for k in range(WIDTH):
        store(basis, k * WIDTH, polynomials[k] * CONSTANTS[k])
    colour = broadcast(0.5), broadcast(0.5), broadcast(0.5)
    for k in range(count):
        colour = add(colour, scaled(load_triple(attributes, COEFFICIENTS + 3 * k), load(basis, k * WIDTH)))
    return colour


@inlined
def shade(position: Triple, attributes: Memory, setting: np.ndarray) -> Triple:
    """Not yet clamped at zero."""
    direction, _ = _direction(position, setting)
    return _unclamped(direction, attributes, int(setting[HARMONICS]), scratch(WIDTH, np.float32))


@inlined
def shade_backward(
    position: Triple, attributes: Memory, setting: np.ndarray, d_clamped: Triple, d_attributes: Memory
) -> Triple:
    """Writes the gradient by the harmonics that are drawn, and returns that by the position."""
    basis, d_polynomials = scratch(WIDTH, np.float32), scratch(WIDTH, np.float32)
    direction, nearness = _direction(position, setting)
    count = int(setting[HARMONICS])
    red, green, blue = _unclamped(direction, attributes, count, basis)
    d_colour = (
        where(red >= 0.0, d_clamped[0], 0.0),
        where(green >= 0.0, d_clamped[1], 0.0),
        where(blue >= 0.0, d_clamped[2], 0.0),
    )
    for k in range(count):
        field = COEFFICIENTS + 3 * k
        store_triple(d_attributes, field, scaled(d_colour, load(basis, k * WIDTH)))
        store(d_polynomials, k * WIDTH, dot(d_colour, load_triple(attributes, field)) * CONSTANTS[k])
    for k in range(count, WIDTH):
        store(d_polynomials, k * WIDTH, broadcast(0.0))
    d_direction = _polynomials_backward(direction, d_polynomials)
    return scaled(subtract(d_direction, scaled(direction, dot(d_direction, direction))), nearness)
