"""Rounding and decoding latents, and stepping them.

The matrix products are torch's: in float32 inside a Triton kernel they need more registers than a GPU has.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from eagles.model.latents import LatentGaussians
from eagles.raster.contract import ADAM_BETAS, ADAM_EPSILON, RowUpdate
from eagles.raster.cuda.fused.activation import activate, activate_back
from eagles.raster.cuda.fused.common import expect_shape, finite, is_finite, launch, own_indices
from eagles.raster.cuda.splatting import Activated, Viewpoint

ROUNDING_ROWS = 32
ADAM_BLOCK = 512
FIRST_BETA, SECOND_BETA = tl.constexpr(ADAM_BETAS[0]), tl.constexpr(ADAM_BETAS[1])
EPSILON = tl.constexpr(ADAM_EPSILON)


class Rows:
    """One step's way from the latents to gsplat and back."""

    def __init__(self, model: LatentGaussians, viewpoint: Viewpoint) -> None:
        self._model, self._viewpoint, decoder = model, viewpoint, model.decoder
        self._matrix = torch.cat([decoder.weight, decoder.bias[None]])
        self._stored = _stored(model.latents, decoder.rounded)
        # Transposed, so that neighbouring threads find an attribute at neighbouring addresses.
        self._attributes = (self._matrix.detach().T @ self._stored.T).T
        self.activated = activate(self._attributes, viewpoint, decoder.contraction)

    @torch.no_grad()
    def descend(self, d_activated: Activated, update: RowUpdate) -> list[tuple[Tensor, Tensor]]:
        """Steps the latents. Returns what else requires a gradient, each with its gradient."""
        decoder, eye = self._model.decoder, self._viewpoint.position
        d_eye = activate_back(
            self._attributes, self._viewpoint, decoder.contraction, self.activated.colours, d_activated
        )
        d_attributes = self._attributes
        shared = [(self._matrix, self._stored.T @ d_attributes)] if self._matrix.requires_grad else []
        # The stored latents have been used, which leaves room for their gradient.
        d_stored = torch.mm(d_attributes, self._matrix.T, out=self._stored)
        _step(self._model.latents, d_stored, d_activated.colours, update)
        return [*shared, (eye, d_eye.sum(dim=0))] if eye.requires_grad else shared


def _stored(latents: Tensor, rounded: Tensor) -> Tensor:  # [N, D + 1]
    """Each row rounded, with a one for the bias; or all zeros, which is not drawn, if it is not finite."""
    count, width = latents.shape
    expect_shape((width,), rounded)
    stored = latents.new_empty(count, width + 1)
    sizes = count, width, triton.next_power_of_2(width + 1), ROUNDING_ROWS
    launch(_round, triton.cdiv(count, ROUNDING_ROWS), latents, rounded.view(torch.uint8), stored, *sizes)
    return stored


def _step(latents: Tensor, d_stored: Tensor, d_colours: Tensor, update: RowUpdate) -> None:
    count, width = latents.shape
    expect_shape((count, width), update.first_moments, update.second_moments)
    expect_shape((width,), update.rates, update.penalties)
    launch(
        _adam,
        triton.cdiv(count * width, ADAM_BLOCK),
        latents,
        d_stored,
        d_colours,
        update.first_moments,
        update.second_moments,
        update.rates,
        update.penalties,
        float(update.settling),
        -1.0 if update.every_row else 0.0,
        count,
        width,
        ADAM_BLOCK,
    )


@triton.jit(do_not_specialize=["count"])
def _round(
    latents: tl.tensor,
    rounded: tl.tensor,
    stored: tl.tensor,
    count: tl.tensor,
    width: tl.constexpr,
    padded_width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    rows, columns = own_indices(block)[:, None], tl.arange(0, padded_width)[None, :]
    values = tl.load(latents + rows * width + columns, mask=(rows < count) & (columns < width), other=1.0)
    chosen = tl.load(rounded + columns, mask=columns < width, other=0) != 0
    sound = tl.sum(tl.where(is_finite(values), 0, 1), axis=1)[:, None] == 0
    values = tl.where(sound, tl.where(chosen, _nearest(values), values), 0.0)
    tl.store(stored + rows * (width + 1) + columns, values, mask=(rows < count) & (columns <= width))


@triton.jit(do_not_specialize=["count"])
def _adam(
    latents: tl.tensor,
    d_stored: tl.tensor,  # [count, width + 1]
    d_colours: tl.tensor,  # [count, 4], with the influence last
    first_moments: tl.tensor,
    second_moments: tl.tensor,
    rates: tl.tensor,
    penalties: tl.tensor,
    settling: tl.tensor,
    least_influence: tl.tensor,  # rows with no more than this stay as they are
    count: tl.tensor,
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    entries = own_indices(block)
    rows, columns = entries // width, entries % width
    live = (rows < count) & (
        tl.load(d_colours + 4 * rows + 3, mask=rows < count, other=0.0) > least_influence
    )
    values = tl.load(latents + entries, mask=live, other=0.0)
    penalty = tl.load(penalties + columns) * tl.minimum(tl.maximum(2 * values, -1.0), 1.0)
    gradient = finite(tl.load(d_stored + rows * (width + 1) + columns, mask=live, other=0.0) + penalty)
    first = tl.load(first_moments + entries, mask=live, other=0.0) * FIRST_BETA + gradient * (1 - FIRST_BETA)
    second = tl.load(second_moments + entries, mask=live, other=0.0) * SECOND_BETA
    second += gradient * gradient * (1 - SECOND_BETA)
    step = first / (tl.sqrt(second) + EPSILON) + 2 * settling * (values - _nearest(values))
    tl.store(first_moments + entries, first, mask=live)
    tl.store(second_moments + entries, second, mask=live)
    tl.store(latents + entries, values - tl.load(rates + columns) * step, mask=live)


@triton.jit
def _nearest(values: tl.tensor) -> tl.tensor:
    """Halves go to the even side, as in torch."""
    below = tl.floor(values)
    odd = below != 2 * tl.floor(below * 0.5)
    up = (values - below > 0.5) | ((values - below == 0.5) & odd)
    return below + up.to(tl.float32)
