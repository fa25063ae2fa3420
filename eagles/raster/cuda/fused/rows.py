"""From latents to what gsplat takes in one kernel, and from gsplat's gradients to Adam's step in another.

Both work on tiles with a Gaussian a row, padded with zeros to a power of two. Decoded attributes and their
gradients stay in those tiles and never reach the GPU's memory.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from eagles.maths.harmonics import MAX_DEGREE
from eagles.model import gaussians, latents
from eagles.model.latents import Decoder, LatentGaussians
from eagles.raster import contract
from eagles.raster.contract import RowUpdate
from eagles.raster.cuda.fused.common import INFINITY, expect_shape, finite, launch, own_indices
from eagles.raster.cuda.fused.shading import (
    FIRST_HARMONIC,
    channels_of,
    factors_at,
    harmonic_factors,
    pull_along,
    row_sums,
    shade,
    sight_lines,
    spread,
)
from eagles.raster.cuda.splatting import Activated, Viewpoint

TILE_ROWS = tl.constexpr(16)
TILES_A_PROGRAM = tl.constexpr(16)  # on the way back, where each program writes a gradient for the decoder
SMALLEST_TILE = 16  # what tl.dot accepts

FIRST_SCALE = tl.constexpr(gaussians.LOG_SCALE.start)
FIRST_ROTATION = tl.constexpr(gaussians.ROTATION.start)
OPACITY = tl.constexpr(gaussians.OPACITY_LOGIT.start)
RIM_MARGIN = tl.constexpr(latents.RIM_MARGIN)
FIRST_BETA, SECOND_BETA = tl.constexpr(contract.ADAM_BETAS[0]), tl.constexpr(contract.ADAM_BETAS[1])
EPSILON = tl.constexpr(contract.ADAM_EPSILON)


def activate(attributes: Tensor, viewpoint: Viewpoint) -> Activated:
    return _launch_activate(*_describe(attributes.contiguous(), None, viewpoint))


class Rows:
    """One step's way from the latents to gsplat and back."""

    def __init__(self, model: LatentGaussians, viewpoint: Viewpoint) -> None:
        self._latents = model.latents
        self._inputs, self._constants = _describe(model.latents, model.decoder, viewpoint)
        self.activated = _launch_activate(self._inputs, self._constants)

    def descend(self, d_activated: Activated, update: RowUpdate) -> tuple[Tensor, Tensor, Tensor]:
        """Steps the latents. Returns the gradients by the weight, the bias and the camera's position."""
        count, width = self._latents.shape
        expect_shape((count, width), update.first_moments, update.second_moments)
        expect_shape((width,), update.rates, update.penalties)
        programs = triton.cdiv(count, TILE_ROWS.value * TILES_A_PROGRAM.value)
        sums = self._latents.new_empty(programs, width + 2, self._constants["attribute_count"])
        adam = update.first_moments, update.second_moments, update.rates, update.penalties
        least_influence = -1.0 if update.every_row else 0.0
        launch(
            _descend, programs, *self._inputs, *d_activated, *adam, least_influence, sums, **self._constants
        )
        total = sums.sum(dim=0)
        return total[:width], total[width], total[width + 1, :3]


def _describe(table: Tensor, decoder: Decoder | None, viewpoint: Viewpoint) -> tuple[tuple, dict[str, Any]]:
    """The arguments with which both kernels begin, and the constants with which they end."""
    count, width = table.shape
    decoding: tuple[Tensor | None, ...] = None, None, None
    attribute_count, contraction = width, None
    if decoder is not None:
        attribute_count, contraction = len(decoder.bias), decoder.contraction
        expect_shape((width, attribute_count), decoder.weight)
        expect_shape((width,), decoder.rounded)
        decoding = decoder.weight.contiguous(), decoder.bias.contiguous(), decoder.rounded.view(torch.uint8)
    space = (0, 0, 0, 1) if contraction is None else (*contraction.centre, contraction.radius)
    factors = harmonic_factors(min(viewpoint.degree, MAX_DEGREE), table.device)
    constants = {
        "contracted": contraction is not None,
        "latent_count": width,
        "attribute_count": attribute_count,
        "latent_tile": max(SMALLEST_TILE, triton.next_power_of_2(width)),
        "attribute_tile": triton.next_power_of_2(attribute_count),
    }
    return (table, count, *decoding, *map(float, space), viewpoint.position, factors), constants


def _launch_activate(inputs: tuple, constants: dict[str, Any]) -> Activated:
    table, count = inputs[:2]
    activated = Activated(*(table.new_empty(count, *row) for row in [(3,), (3,), (4,), (), (4,)]))
    launch(_activate, triton.cdiv(count, TILE_ROWS.value), *inputs, *activated, **constants)
    return activated


@triton.jit(do_not_specialize=["count"])
def _activate(
    table: tl.tensor,  # [count, latent_count] latents, or attributes if there is no weight
    count: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    rounded: tl.tensor,
    centre_x: tl.tensor,
    centre_y: tl.tensor,
    centre_z: tl.tensor,
    radius: tl.tensor,
    eye: tl.tensor,
    factors: tl.tensor,
    positions: tl.tensor,
    scales: tl.tensor,
    rotations: tl.tensor,
    opacities: tl.tensor,
    colours: tl.tensor,
    contracted: tl.constexpr,
    latent_count: tl.constexpr,
    attribute_count: tl.constexpr,
    latent_tile: tl.constexpr,
    attribute_tile: tl.constexpr,
) -> None:
    rows = own_indices(TILE_ROWS)[:, None]
    inside = rows < count
    slots, columns = tl.arange(0, latent_tile)[None, :], tl.arange(0, attribute_tile)[None, :]
    values = _load_part(table, rows, inside, slots, 0, latent_count)
    if weight is None:
        attributes = values
    else:
        stored = _round(values, rounded, slots, latent_count)
        attributes = _decode(stored, weight, bias, columns, latent_count, attribute_count)
    sound = _is_sound(attributes)
    attributes = tl.where(sound, attributes, 0.0)

    offsets = tl.where(columns < 3, attributes, 0.0)
    stretch, _ = _stretch(offsets, radius, contracted)
    world = offsets * stretch + spread(centre_x, centre_y, centre_z, columns)
    x, y, z, _ = sight_lines(world, eye, columns)
    first, second, third = factors_at(factors + columns, x, y, z)
    shades = shade(first * second * third * attributes, channels_of(columns))

    _store_part(positions, world, rows, inside, columns, 0, 3)
    _store_part(scales, tl.exp(attributes), rows, inside, columns, FIRST_SCALE, 3)
    _store_part(rotations, attributes, rows, inside, columns, FIRST_ROTATION, 4)
    _store_part(opacities, tl.where(sound, tl.sigmoid(attributes), 0.0), rows, inside, columns, OPACITY, 1)
    shades = tl.where(columns < FIRST_HARMONIC + 3, tl.maximum(shades, 0.0), 0.0)
    _store_part(colours, shades, rows, inside, columns, FIRST_HARMONIC, 4)


@triton.jit(do_not_specialize=["count"])
def _descend(
    table: tl.tensor,
    count: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    rounded: tl.tensor,
    centre_x: tl.tensor,
    centre_y: tl.tensor,
    centre_z: tl.tensor,
    radius: tl.tensor,
    eye: tl.tensor,
    factors: tl.tensor,
    d_positions: tl.tensor,
    d_scales: tl.tensor,
    d_rotations: tl.tensor,
    d_opacities: tl.tensor,
    d_colours: tl.tensor,
    first_moments: tl.tensor,
    second_moments: tl.tensor,
    rates: tl.tensor,
    penalties: tl.tensor,
    least_influence: tl.tensor,  # rows with no more than this stay as they are
    sums: tl.tensor,  # [programs, latent_count + 2, attribute_count] out: by weight, by bias, by eye
    contracted: tl.constexpr,
    latent_count: tl.constexpr,
    attribute_count: tl.constexpr,
    latent_tile: tl.constexpr,
    attribute_tile: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    slots, columns = tl.arange(0, latent_tile)[None, :], tl.arange(0, attribute_tile)[None, :]
    d_weight = tl.zeros([latent_tile, attribute_tile], tl.float32)
    d_bias = tl.zeros([TILE_ROWS, attribute_tile], tl.float32)
    d_eye = tl.zeros([TILE_ROWS, attribute_tile], tl.float32)
    for tile in range(TILES_A_PROGRAM):
        rows = (program * TILES_A_PROGRAM + tile) * TILE_ROWS + tl.arange(0, TILE_ROWS)[:, None]
        influence = tl.load(d_colours + 4 * rows + 3, mask=rows < count, other=0.0)
        # The other rows have no gradient, so they are not even read.
        live = (rows < count) & (influence > least_influence)

        # Decode again, which is cheaper than keeping the attributes.
        values = _load_part(table, rows, live, slots, 0, latent_count)
        stored = _round(values, rounded, slots, latent_count)
        attributes = _decode(stored, weight, bias, columns, latent_count, attribute_count)
        attributes = tl.where(_is_sound(attributes), attributes, 0.0)
        offsets = tl.where(columns < 3, attributes, 0.0)
        stretch, d_stretch = _stretch(offsets, radius, contracted)
        world = offsets * stretch + spread(centre_x, centre_y, centre_z, columns)

        d_harmonics, d_rays = _shade_back(attributes, world, eye, factors, d_colours, rows, live, columns)
        d_world = _load_part(d_positions, rows, live, columns, 0, 3) + d_rays
        d_offsets = d_world * stretch + offsets * (row_sums(d_world * offsets) * d_stretch)
        d_others = _activate_back(attributes, d_scales, d_rotations, d_opacities, rows, live, columns)
        d_attributes = tl.where(
            columns < 3, d_offsets, tl.where(columns < FIRST_HARMONIC, d_others, d_harmonics)
        )
        d_attributes = finite(d_attributes)

        d_weight += tl.dot(tl.trans(finite(stored)), d_attributes, input_precision="ieee")
        d_bias += d_attributes
        d_eye -= d_rays
        matrix = _load_weight(weight, latent_tile, columns, latent_count, attribute_count)
        d_values = tl.dot(d_attributes, tl.trans(matrix), input_precision="ieee")

        used = slots < latent_count
        penalty = tl.load(penalties + slots, mask=used, other=0.0) * tl.minimum(
            tl.maximum(2 * values, -1.0), 1.0
        )
        entries, changes = rows * latent_count + slots, live & used
        steps = _adam(first_moments + entries, second_moments + entries, finite(d_values + penalty), changes)
        tl.store(table + entries, values - tl.load(rates + slots, mask=used, other=0.0) * steps, mask=changes)

    lines, used = tl.arange(0, latent_tile)[:, None], columns < attribute_count
    own = sums + program * ((latent_count + 2) * attribute_count) + columns
    tl.store(own + lines * attribute_count, d_weight, mask=(lines < latent_count) & used)
    tl.store(own + latent_count * attribute_count, tl.sum(d_bias, axis=0)[None, :], mask=used)
    tl.store(own + (latent_count + 1) * attribute_count, tl.sum(d_eye, axis=0)[None, :], mask=used)


@triton.jit
def _adam(
    first_moments: tl.tensor, second_moments: tl.tensor, gradients: tl.tensor, mask: tl.tensor
) -> tl.tensor:
    first = tl.load(first_moments, mask=mask, other=0.0) * FIRST_BETA + gradients * (1 - FIRST_BETA)
    second = tl.load(second_moments, mask=mask, other=0.0) * SECOND_BETA + gradients * gradients * (
        1 - SECOND_BETA
    )
    tl.store(first_moments, first, mask=mask)
    tl.store(second_moments, second, mask=mask)
    return first / (tl.sqrt(second) + EPSILON)


@triton.jit
def _round(values: tl.tensor, rounded: tl.tensor, slots: tl.tensor, latent_count: tl.constexpr) -> tl.tensor:
    """Halves go to the even side, as in torch."""
    below = tl.floor(values)
    odd = below != 2 * tl.floor(below * 0.5)
    up = (values - below > 0.5) | ((values - below == 0.5) & odd)
    chosen = tl.load(rounded + slots, mask=slots < latent_count, other=0) != 0
    return tl.where(chosen, below + up.to(tl.float32), values)


@triton.jit
def _decode(
    stored: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    columns: tl.tensor,
    latent_count: tl.constexpr,
    attribute_count: tl.constexpr,
) -> tl.tensor:
    matrix = _load_weight(weight, stored.shape[1], columns, latent_count, attribute_count)
    # By default the product would be in TF32, whose ten bits cannot place a Gaussian.
    product = tl.dot(stored, matrix, input_precision="ieee")
    return product + tl.load(bias + columns, mask=columns < attribute_count, other=0.0)


@triton.jit
def _load_weight(
    weight: tl.tensor,
    latent_tile: tl.constexpr,
    columns: tl.tensor,
    latent_count: tl.constexpr,
    attribute_count: tl.constexpr,
) -> tl.tensor:
    lines = tl.arange(0, latent_tile)[:, None]
    return _load_part(weight, lines, lines < latent_count, columns, 0, attribute_count)


@triton.jit
def _is_sound(attributes: tl.tensor) -> tl.tensor:  # [R, 1]
    return row_sums(tl.where(tl.abs(attributes) < INFINITY, 0, 1)) == 0


@triton.jit
def _stretch(offsets: tl.tensor, radius: tl.tensor, contracted: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """What `Contraction.expand` multiplies by, and its derivative by the length, over the length."""
    if contracted:
        lengths = tl.maximum(tl.sqrt(row_sums(offsets * offsets)), 1.0)
        room = tl.maximum(2 - lengths, RIM_MARGIN)
        stretch = radius / (lengths * room)
        growth = tl.where(room > RIM_MARGIN, 1 / room, 0.0) - 1 / lengths  # zero within the unit ball
        d_stretch = stretch * growth / lengths
    else:
        stretch = tl.full([offsets.shape[0], 1], 1.0, tl.float32)
        d_stretch = tl.zeros([offsets.shape[0], 1], tl.float32)
    return stretch, d_stretch


@triton.jit
def _shade_back(
    attributes: tl.tensor,
    world: tl.tensor,
    eye: tl.tensor,
    factors: tl.tensor,
    d_colours: tl.tensor,
    rows: tl.tensor,
    live: tl.tensor,
    columns: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """The gradients by the harmonics and by the rays from the eye, each in its own columns."""
    table, channels = factors + columns, channels_of(columns)
    x, y, z, nearness = sight_lines(world, eye, columns)
    first, second, third = factors_at(table, x, y, z)
    lit = shade(first * second * third * attributes, channels) >= 0
    d_shades = tl.where(lit, tl.load(d_colours + 4 * rows + channels, mask=live, other=0.0), 0.0)

    d_basis = d_shades * attributes
    d_first, d_second, d_third = d_basis * second * third, d_basis * first * third, d_basis * first * second
    d_x = pull_along(table, 0, d_first, d_second, d_third)
    d_y = pull_along(table, 1, d_first, d_second, d_third)
    d_z = pull_along(table, 2, d_first, d_second, d_third)
    outward = d_x * x + d_y * y + d_z * z  # normalising the ray cancels this part
    d_rays = spread(d_x - outward * x, d_y - outward * y, d_z - outward * z, columns) * nearness
    return d_shades * first * second * third, finite(d_rays)


@triton.jit
def _activate_back(
    attributes: tl.tensor,
    d_scales: tl.tensor,
    d_rotations: tl.tensor,
    d_opacities: tl.tensor,
    rows: tl.tensor,
    live: tl.tensor,
    columns: tl.tensor,
) -> tl.tensor:
    d_log_scales = _load_part(d_scales, rows, live, columns, FIRST_SCALE, 3) * tl.exp(attributes)
    d_quaternions = _load_part(d_rotations, rows, live, columns, FIRST_ROTATION, 4)
    opacities = tl.sigmoid(attributes)
    d_logits = _load_part(d_opacities, rows, live, columns, OPACITY, 1) * opacities * (1 - opacities)
    return tl.where(
        columns < FIRST_ROTATION, d_log_scales, tl.where(columns < OPACITY, d_quaternions, d_logits)
    )


@triton.jit
def _load_part(
    part: tl.tensor,
    rows: tl.tensor,
    mask: tl.tensor,
    columns: tl.tensor,
    first: tl.constexpr,
    width: tl.constexpr,
) -> tl.tensor:
    """An [N, width] array as a tile's columns from `first` on, with zeros in the others."""
    own = mask & (columns >= first) & (columns < first + width)
    return tl.load(part + rows * width + (columns - first), mask=own, other=0.0)


@triton.jit
def _store_part(
    part: tl.tensor,
    tile: tl.tensor,
    rows: tl.tensor,
    mask: tl.tensor,
    columns: tl.tensor,
    first: tl.constexpr,
    width: tl.constexpr,
) -> None:
    own = mask & (columns >= first) & (columns < first + width)
    tl.store(part + rows * width + (columns - first), tile, mask=own)
