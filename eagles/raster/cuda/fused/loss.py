"""L1 + SSIM and its gradient, in four passes that each blur along one axis.

A picture is one flat run of numbers: the next pixel across is 3 further on, and the next down a `line`.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from eagles.maths.metrics import SSIM_C1, SSIM_C2, SSIM_RADIUS, SSIM_WINDOW
from eagles.raster.cuda.fused.common import expect_shape, launch, own_indices

BLOCK = 256
C1, C2 = tl.constexpr(SSIM_C1), tl.constexpr(SSIM_C2)
RADIUS = tl.constexpr(SSIM_RADIUS)
# The window at an offset is PEAK * FALL ** offset², which the compiler works out.
PEAK = tl.constexpr(SSIM_WINDOW[SSIM_RADIUS])
FALL = tl.constexpr(SSIM_WINDOW[SSIM_RADIUS + 1] / SSIM_WINDOW[SSIM_RADIUS])
SIZES = ["count", "line"]  # they change during a run, which must not compile anything again


def photometric_loss(image: Tensor, target: Tensor, ssim_weight: float) -> tuple[Tensor, Tensor]:
    expect_shape((*image.shape[:2], 3), image, target)
    image, target = image.contiguous(), target.contiguous()
    count, programs = image.numel(), triton.cdiv(image.numel(), BLOCK)
    pair = image, target, 255.0 if target.dtype == torch.uint8 else 1.0
    sizes = count, 3 * image.shape[1], BLOCK
    shares = (1 - ssim_weight) / count, ssim_weight / count
    half_blurred, slopes = image.new_empty(4, count), image.new_empty(3, count)
    losses, gradient = image.new_empty(programs), image.new_empty(image.shape)

    launch(_blur_moments_across, programs, *pair, half_blurred, *sizes)
    launch(_compare, programs, *pair, half_blurred, slopes, losses, *shares, *sizes)
    launch(_blur_slopes_down, programs, slopes, half_blurred, *sizes)
    launch(_gather_gradient, programs, *pair, half_blurred, gradient, *shares, *sizes)
    return losses.sum(), gradient


@triton.jit(do_not_specialize=SIZES)
def _blur_moments_across(
    image: tl.tensor,
    target: tl.tensor,
    white: tl.tensor,
    moments: tl.tensor,  # [4, count] out: x, y, x² + y² and xy
    count: tl.int64,
    line: tl.tensor,
    block: tl.constexpr,
) -> None:
    index = own_indices(block)
    inside, place = index < count, index % line
    zero = tl.zeros([block], tl.float32)
    mean_x, mean_y, squares, product = zero, zero, zero, zero
    for offset in tl.static_range(-RADIUS, RADIUS + 1):
        there = inside & (place + 3 * offset >= 0) & (place + 3 * offset < line)
        x, y = _load_pair(image, target, white, index + 3 * offset, there)
        weight = PEAK * FALL ** (offset * offset)
        mean_x += weight * x
        mean_y += weight * y
        squares += weight * (x * x + y * y)
        product += weight * (x * y)
    tl.store(moments + index, mean_x, mask=inside)
    tl.store(moments + count + index, mean_y, mask=inside)
    tl.store(moments + 2 * count + index, squares, mask=inside)
    tl.store(moments + 3 * count + index, product, mask=inside)


@triton.jit(do_not_specialize=SIZES)
def _compare(
    image: tl.tensor,
    target: tl.tensor,
    white: tl.tensor,
    moments: tl.tensor,  # [4, count] blurred across
    slopes: tl.tensor,  # [3, count] out: SSIM's derivatives by the means of x, x² + y² and xy
    losses: tl.tensor,  # [programs] out
    l1_share: tl.tensor,
    ssim_share: tl.tensor,
    count: tl.int64,
    line: tl.tensor,
    block: tl.constexpr,
) -> None:
    index = own_indices(block)
    inside = index < count
    mean_x = _blur(moments + index, index, line, count, inside)
    mean_y = _blur(moments + count + index, index, line, count, inside)
    squares = _blur(moments + 2 * count + index, index, line, count, inside)
    product = _blur(moments + 3 * count + index, index, line, count, inside)

    squares_of_means = mean_x * mean_x + mean_y * mean_y
    brightness_scale = 1 / (squares_of_means + C1)
    structure_scale = 1 / (squares - squares_of_means + C2)
    brightness = (2 * mean_x * mean_y + C1) * brightness_scale
    structure = (2 * (product - mean_x * mean_y) + C2) * structure_scale

    by_brightness = structure * (mean_y - brightness * mean_x) * brightness_scale
    by_structure = brightness * (structure * mean_x - mean_y) * structure_scale
    tl.store(slopes + index, 2 * (by_brightness + by_structure), mask=inside)
    tl.store(slopes + count + index, -brightness * structure * structure_scale, mask=inside)
    tl.store(slopes + 2 * count + index, 2 * brightness * structure_scale, mask=inside)

    x, y = _load_pair(image, target, white, index, inside)
    loss = l1_share * tl.abs(x - y) + ssim_share * (1 - brightness * structure)
    tl.store(losses + tl.program_id(0), tl.sum(tl.where(inside, loss, 0.0), axis=0))


@triton.jit(do_not_specialize=SIZES)
def _blur_slopes_down(
    slopes: tl.tensor, blurred: tl.tensor, count: tl.int64, line: tl.tensor, block: tl.constexpr
) -> None:
    index = own_indices(block)
    inside = index < count
    for plane in tl.static_range(3):
        entries = plane * count + index
        tl.store(blurred + entries, _blur(slopes + entries, index, line, count, inside), mask=inside)


@triton.jit(do_not_specialize=SIZES)
def _gather_gradient(
    image: tl.tensor,
    target: tl.tensor,
    white: tl.tensor,
    slopes: tl.tensor,  # [3, count] blurred down
    gradient: tl.tensor,  # [count] out
    l1_share: tl.tensor,
    ssim_share: tl.tensor,
    count: tl.int64,
    line: tl.tensor,
    block: tl.constexpr,
) -> None:
    index = own_indices(block)
    inside, place = index < count, index % line
    x, y = _load_pair(image, target, white, index, inside)
    d_ssim = _blur(slopes + index, place, 3, line, inside)
    d_ssim += _blur(slopes + count + index, place, 3, line, inside) * 2 * x
    d_ssim += _blur(slopes + 2 * count + index, place, 3, line, inside) * y
    d_l1 = (x > y).to(tl.float32) - (x < y).to(tl.float32)
    tl.store(gradient + index, l1_share * d_l1 - ssim_share * d_ssim, mask=inside)


@triton.jit
def _load_pair(
    image: tl.tensor, target: tl.tensor, white: tl.tensor, index: tl.tensor, mask: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    x = tl.load(image + index, mask=mask, other=0.0)
    return x, tl.load(target + index, mask=mask, other=0).to(tl.float32) / white


@triton.jit
def _blur(
    entries: tl.tensor, place: tl.tensor, stride: tl.tensor, extent: tl.tensor, mask: tl.tensor
) -> tl.tensor:
    """Each entry stands at `place` along a run of `extent` numbers, beyond which all is zero."""
    total = tl.zeros(entries.shape, tl.float32)
    for offset in tl.static_range(-RADIUS, RADIUS + 1):
        there = mask & (place + stride * offset >= 0) & (place + stride * offset < extent)
        total += tl.load(entries + stride * offset, mask=there, other=0.0) * (
            PEAK * FALL ** (offset * offset)
        )
    return total
