"""Colour from harmonics, on tiles that hold a Gaussian a row and an attribute a column.

Every harmonic up to degree 3 is a product of three factors, each of the form ax + by + cz + d in the
direction. So one table, with a column an attribute, gives them all and their derivatives, without branches.
"""

import functools
import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from eagles.maths.harmonics import BAND_0
from eagles.model.gaussians import BASE_COLOUR, attribute_count

FIRST_HARMONIC = tl.constexpr(BASE_COLOUR.start)
TABLE_WIDTH = tl.constexpr(64)  # the widest tile


@functools.cache
def harmonic_factors(degree: int, device: torch.device) -> Tensor:  # [3, 4, TABLE_WIDTH]
    """Zero in the columns that are not harmonics up to this degree."""
    x, y, z, one = torch.eye(4, dtype=torch.float64)
    root_3, root_5 = math.sqrt(3), math.sqrt(5)

    def norm(square_times_pi: float) -> float:
        return math.sqrt(square_times_pi / math.pi)

    harmonics = [
        (BAND_0 * one, one, one),
        (-norm(3 / 4) * y, one, one),
        (norm(3 / 4) * z, one, one),
        (-norm(3 / 4) * x, one, one),
        (norm(15 / 4) * x, y, one),
        (-norm(15 / 4) * y, z, one),
        (norm(5 / 16) * one, root_3 * z - one, root_3 * z + one),
        (-norm(15 / 4) * x, z, one),
        (norm(15 / 16) * one, x - y, x + y),
        (-norm(35 / 32) * y, root_3 * x - y, root_3 * x + y),
        (norm(105 / 4) * x, y, z),
        (-norm(21 / 32) * y, root_5 * z - one, root_5 * z + one),
        (norm(7 / 16) * z, root_5 * z - root_3 * one, root_5 * z + root_3 * one),
        (-norm(21 / 32) * x, root_5 * z - one, root_5 * z + one),
        (norm(105 / 16) * z, x - y, x + y),
        (-norm(35 / 32) * x, x - root_3 * y, x + root_3 * y),
    ]
    shown = torch.stack([torch.stack(factors) for factors in harmonics[: (degree + 1) ** 2]], dim=2)
    table = torch.zeros(3, 4, TABLE_WIDTH.value, dtype=torch.float32)
    table[..., BASE_COLOUR.start : attribute_count(degree)] = shown.repeat_interleave(3, dim=2)
    return table.to(device)


@triton.jit
def row_sums(tile: tl.tensor) -> tl.tensor:  # [R, C] -> [R, 1]
    return tl.sum(tile, axis=1)[:, None]


@triton.jit
def spread(x: tl.tensor, y: tl.tensor, z: tl.tensor, columns: tl.tensor) -> tl.tensor:
    """A tile with a vector in its first three columns."""
    return tl.where(columns == 0, x, tl.where(columns == 1, y, tl.where(columns == 2, z, 0.0)))


@triton.jit
def channels_of(columns: tl.tensor) -> tl.tensor:
    """0, 1 or 2, for the red, green or blue harmonics."""
    return (columns + 2 * FIRST_HARMONIC) % 3


@triton.jit
def sight_lines(positions: tl.tensor, eye: tl.tensor, columns: tl.tensor) -> tuple[tl.tensor, ...]:
    """The unit directions' x, y and z, and 1 / the distances: [R, 1] each."""
    rays = positions - tl.load(eye + columns, mask=columns < 3, other=0.0)
    x = row_sums(tl.where(columns == 0, rays, 0.0))
    y = row_sums(tl.where(columns == 1, rays, 0.0))
    z = row_sums(tl.where(columns == 2, rays, 0.0))
    nearness = 1 / tl.sqrt(tl.maximum(x * x + y * y + z * z, 1e-30))
    return x * nearness, y * nearness, z * nearness, nearness


@triton.jit
def factors_at(table: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tuple[tl.tensor, ...]:
    """`table` points at each column's first entry."""
    return _factor(table, 0, x, y, z), _factor(table, 1, x, y, z), _factor(table, 2, x, y, z)


@triton.jit
def shade(terms: tl.tensor, channels: tl.tensor) -> tl.tensor:
    """In each column, its channel's colour, not yet clamped."""
    red = row_sums(tl.where(channels == 0, terms, 0.0))
    green = row_sums(tl.where(channels == 1, terms, 0.0))
    blue = row_sums(tl.where(channels == 2, terms, 0.0))
    return spread(red, green, blue, channels) + 0.5


@triton.jit
def pull_along(
    table: tl.tensor, axis: tl.constexpr, d_first: tl.tensor, d_second: tl.tensor, d_third: tl.tensor
) -> tl.tensor:
    """The gradient by one axis of the direction, from those by the three factors."""
    pulls = d_first * _entry(table, 0, axis) + d_second * _entry(table, 1, axis)
    return row_sums(pulls + d_third * _entry(table, 2, axis))


@triton.jit
def _factor(table: tl.tensor, which: tl.constexpr, x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tl.tensor:
    slanted = _entry(table, which, 0) * x + _entry(table, which, 1) * y + _entry(table, which, 2) * z
    return slanted + _entry(table, which, 3)


@triton.jit
def _entry(table: tl.tensor, which: tl.constexpr, axis: tl.constexpr) -> tl.tensor:
    return tl.load(table + (4 * which + axis) * TABLE_WIDTH)
