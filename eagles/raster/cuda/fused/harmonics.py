"""Spherical harmonics and their derivatives, from a table.

Every harmonic up to degree 3 is a product of three factors of the form ax + by + cz + d in the direction.
"""

import functools
import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from eagles.maths.harmonics import BAND_0


@functools.cache
def harmonic_factors(degree: int, device: torch.device) -> Tensor:  # [16, 3, 4]
    """Zero for the harmonics above this degree."""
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
    table = torch.stack([torch.stack(factors) for factors in harmonics]).float()
    table[(degree + 1) ** 2 :] = 0
    return table.to(device)


@triton.jit
def harmonic(
    table: tl.tensor, index: tl.constexpr, x: tl.tensor, y: tl.tensor, z: tl.tensor
) -> tuple[tl.tensor, ...]:
    """Its value in a direction, and its derivatives by x, y and z."""
    value = tl.full(x.shape, 1.0, tl.float32)
    by_x, by_y, by_z = 0 * value, 0 * value, 0 * value
    for which in tl.static_range(3):
        entry = table + 4 * (3 * index + which)
        a, b, c = tl.load(entry), tl.load(entry + 1), tl.load(entry + 2)
        factor = a * x + b * y + c * z + tl.load(entry + 3)
        by_x, by_y, by_z = by_x * factor + value * a, by_y * factor + value * b, by_z * factor + value * c
        value *= factor
    return value, by_x, by_y, by_z
