"""A 3 x 3 convolution and its ReLU, which on the CPU takes a quarter of the multiplications.

That is Winograd's F(4 x 4, 3 x 3), as in Lavin and Gray (2016). Each 6 x 6 patch is transformed, each of its
36 values goes through one matrix product over the channels, and the result is turned back into 4 x 4 pixels.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d

from eagles.maths.kernels import inlined, parallel_kernel
from eagles.maths.lanes import WIDTH, Lanes, Memory, broadcast, load, maximum, scratch, store

SIDE, PATCH = 4, 6
VALUES = PATCH * PATCH
FEWEST_PATCHES = 32  # with fewer, reading the transformed filters costs more than they save
PATCHES_AT_ONCE = 256
FILTER_TRANSFORM = (
    torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)


@dataclass(frozen=True, eq=False)
class Convolution:
    weight: Tensor  # [K, C, 3, 3]
    bias: Tensor  # [K]

    def __call__(self, features: Tensor) -> Tensor:  # [H, W, C] -> [H, W, K], padded with zeros
        (height, width, inputs), outputs = features.shape, len(self.bias)
        count = math.ceil(height / SIDE) * math.ceil(width / SIDE)
        if features.is_cuda or inputs % WIDTH or outputs % WIDTH or count < FEWEST_PATCHES:
            planes = conv2d(features[None].permute(0, 3, 1, 2), self.weight, self.bias, padding=1)
            return planes.relu_()[0].permute(1, 2, 0)
        source, result = features.contiguous().numpy(), torch.empty(height, width, outputs)
        size = math.ceil(count / math.ceil(count / PATCHES_AT_ONCE)) | 1  # odd, to spread over a cache's sets
        patches, products = torch.zeros(VALUES, size, inputs), torch.empty(VALUES, size, outputs)
        for first in range(0, count, size):
            _transform(min(size, count - first), first, source, patches.numpy())
            torch.bmm(patches, self._filters, out=products)
            _transform_back(
                min(size, count - first), first, products.numpy(), self.bias.numpy(), result.numpy()
            )
        return result

    @cached_property
    def _filters(self) -> Tensor:  # [36, C, K]
        taps = self.weight.permute(2, 3, 1, 0).reshape(9, -1)
        return (torch.kron(FILTER_TRANSFORM, FILTER_TRANSFORM) @ taps).view(VALUES, -1, len(self.bias))


@inlined
def _corner(patch: int, width: int) -> tuple[int, int]:
    across = (width + SIDE - 1) // SIDE
    return patch // across * SIDE, patch % across * SIDE


@inlined
def _six(memory: Memory, at: int, stride: int) -> tuple[Lanes, ...]:
    a, b, c = load(memory, at), load(memory, at + stride), load(memory, at + 2 * stride)
    return (
        a,
        b,
        c,
        load(memory, at + 3 * stride),
        load(memory, at + 4 * stride),
        load(memory, at + 5 * stride),
    )


@inlined
def _forth(values: tuple[Lanes, ...]) -> tuple[Lanes, ...]:
    a, b, c, d, e, f = values
    even, odd, wide_even, wide_odd = e - 4.0 * c, d - 4.0 * b, e - c, 2.0 * (d - b)
    first, last = 4.0 * a - 5.0 * c + e, 4.0 * b - 5.0 * d + f
    return first, even + odd, even - odd, wide_even + wide_odd, wide_even - wide_odd, last


@inlined
def _back(values: tuple[Lanes, ...]) -> tuple[Lanes, ...]:
    a, b, c, d, e, f = values
    even, odd, wide_even, wide_odd = b + c, b - c, d + e, d - e
    return a + even + wide_even, odd + 2.0 * wide_odd, even + 4.0 * wide_even, odd + 8.0 * wide_odd + f


@parallel_kernel
def _transform(patch: int, first: int, features: np.ndarray, patches: np.ndarray) -> None:
    (height, width, channels), square = features.shape, scratch(VALUES, np.float32)
    top, left = _corner(first + patch, width)
    for channel in range(0, channels, WIDTH):
        for row in range(PATCH):
            for column in range(PATCH):
                y, x, value = top + row - 1, left + column - 1, broadcast(0.0)
                if 0 <= y < height and 0 <= x < width:
                    value = load(features, (y * width + x) * channels + channel)
                store(square, (row * PATCH + column) * WIDTH, value)
        for column in range(PATCH):
            for row, value in enumerate(_forth(_six(square, column * WIDTH, PATCH * WIDTH))):
                store(square, (row * PATCH + column) * WIDTH, value)
        for row in range(PATCH):
            for column, value in enumerate(_forth(_six(square, row * PATCH * WIDTH, WIDTH))):
                store(
                    patches, ((row * PATCH + column) * patches.shape[1] + patch) * channels + channel, value
                )


@parallel_kernel
def _transform_back(
    patch: int, first: int, products: np.ndarray, bias: np.ndarray, result: np.ndarray
) -> None:
    (height, width, channels), square = result.shape, scratch(VALUES, np.float32)
    (top, left), plane = _corner(first + patch, width), products.shape[1] * channels
    for channel in range(0, channels, WIDTH):
        for column in range(PATCH):
            at = column * plane + patch * channels + channel
            for row, value in enumerate(_back(_six(products, at, PATCH * plane))):
                store(square, (row * PATCH + column) * WIDTH, value)
        for row in range(min(SIDE, height - top)):
            for column, value in enumerate(_back(_six(square, row * PATCH * WIDTH, WIDTH))):
                if left + column < width:
                    at = ((top + row) * width + left + column) * channels + channel
                    store(result, at, maximum(0.0, value + load(bias, channel)))
