"""The attributes' parameterization: the three kinds of `Recipe.latents`, and their learning rates."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from eagles.maths.adam import adam_step, bias_correction
from eagles.maths.geometry import least_turned
from eagles.maths.precision import full_precision
from eagles.model.gaussians import (
    ATTRIBUTES,
    BASE_COLOUR,
    HIGHER_HARMONICS,
    LOG_SCALE,
    OPACITY_LOGIT,
    POSITION,
    ROTATION,
    Gaussians,
)
from eagles.raster.contract import RowUpdate, Statistic
from eagles.training.blocks.borrowing import with_borrowed
from eagles.training.extensions import Strategy
from eagles.training.measures import Measures
from eagles.training.recipe import FullLatents, PaperLatents, Recipe
from eagles.training.state import Block, Coded, State
from eagles.training.steps import choose_shifts, snap, unit_of, with_shifts

OPACITY_RANGE = -6.0, 5.0  # logits beyond it look the same, and would only cost bits
FINEST_GRID = 2**-18  # of the contraction's radius, so that all of space fits the file's octree
SAMPLED_ROWS = 2048  # for the latents' typical sizes
MOST_HASTE = 3  # times the colours' rates
LOSS_MEMORY = 100  # steps
MOST_DRIFT, LONGEST_DRIFT = 0.3, 16  # between two snaps: of a latent, and in steps


class Hyperparameters(NamedTuple):
    """All that changes with time in a step. It travels as one tensor, which a recorded step can follow."""

    rates: Any  # [6] for each attribute, with Adam's bias correction
    penalties: Any  # [6] as shares of the loss
    decoder_rate: Any
    settling: Any
    loss_share: Any  # of this step, in running means

    def packed(self) -> Tensor:
        return torch.from_numpy(np.hstack(self, dtype=np.float32))

    @classmethod
    def unpacked(cls, packed: Tensor) -> Self:
        rates, penalties, scalars = packed.split(len(ATTRIBUTES))
        return cls(rates, penalties, *scalars)


def coding_for(recipe: Recipe) -> "FloatCoding":
    if isinstance(recipe.latents, PaperLatents):
        return PaperCoding(recipe, recipe.latents)
    if isinstance(recipe.latents, FullLatents):
        return FullCoding(recipe, recipe.latents)
    return FloatCoding(recipe)


def _scaled(attribute: slice, values: Tensor, unit: float = 1.0) -> Block:
    return Block(attribute, values / unit, torch.eye(values.shape[1], device=values.device) * unit)


@dataclass(eq=False)
class FloatCoding(Strategy):
    """Latents that are the attributes themselves."""

    recipe: Recipe

    def start(self, gaussians: Gaussians, measures: Measures, seed: int) -> State:
        blocks = [_scaled(attribute, gaussians.attributes[:, attribute]) for attribute in ATTRIBUTES]
        return State.of(Coded(blocks), measures, seed, contracted=False)

    def after_step(self, state: State) -> None:
        pass

    def hyperparameters(self, state: State) -> Hyperparameters:
        unbiased = bias_correction(math.ceil((state.step - state.adam_start) * (state.stride or 1)))
        rates, decoder_rate = (
            [rate * unbiased for rate in self.rates(state)],
            self.decoder_rate(state) * unbiased,
        )
        loss_share = 1 / min(state.step, LOSS_MEMORY)
        return Hyperparameters(rates, self.penalties(state), decoder_rate, self.settling(state), loss_share)

    def row_update(self, state: State, now: Hyperparameters) -> RowUpdate:
        rates, penalties = now.rates[state.owners], now.penalties[state.owners] * state.recent_loss
        return RowUpdate(
            state.first_moments,
            state.second_moments,
            rates,
            penalties,
            self.recipe.rates.every_row,
            now.settling,
        )

    def settling(self, state: State) -> float:
        return 0.0

    def rates(self, state: State) -> list[float]:  # for each attribute
        return self._attribute_rates(state, state.measures.extent)

    def penalties(self, state: State) -> list[float]:  # for each attribute, as shares of the loss
        return [0.0] * len(ATTRIBUTES)

    def decoder_rate(self, state: State) -> float:
        return self.recipe.rates.decoder

    def step_decoder(self, state: State, now: Hyperparameters) -> None:
        if (gradient := state.decoder.grad) is not None:
            moments, state.decoder.grad = (state.decoder_first_moments, state.decoder_second_moments), None
            adam_step(state.decoder, gradient, *moments, state.decoder_rates * now.decoder_rate)

    def _attribute_rates(self, state: State, position_unit: float) -> list[float]:
        rates = self.recipe.rates
        position = rates.position * position_unit * rates.position_decay ** (state.step / self.recipe.steps)
        # On a walk, few of the steps draw any one Gaussian, so its colours have to get there in fewer.
        haste = min(state.measures.spread(rates.in_view), MOST_HASTE)
        colours = rates.base_colour * haste, rates.harmonics * haste
        return [position, rates.log_scale, rates.rotation, rates.opacity, *colours]


@dataclass(eq=False)
class PaperCoding(FloatCoding):
    settings: PaperLatents

    @full_precision()
    def start(self, gaussians: Gaussians, measures: Measures, seed: int) -> State:
        settings, attributes = self.settings, gaussians.attributes
        random = torch.Generator().manual_seed(seed)
        outputs = attributes[:, HIGHER_HARMONICS].shape[1]
        gains = torch.randn(outputs, generator=random).to(attributes) * settings.harmonic_spread
        cosines = _cosine_basis(settings.harmonic_latents, outputs).to(attributes)
        turns = (
            torch.randn(settings.rotation_latents, 4, generator=random).to(attributes)
            * settings.rotation_spread
        )
        step = attributes.new_tensor([[-settings.opacity_step]])

        def fitted(attribute: slice, basis: Tensor, gains: Tensor | None = None) -> Block:
            weight = basis if gains is None else basis * gains
            latents = attributes[:, attribute] @ torch.linalg.pinv(weight)
            if gains is None:
                return Block(attribute, latents, basis, rounded=True, basis_rate=1, bias_rate=1)
            return Block(attribute, latents, basis, gains=gains, rounded=True, gain_rate=1, bias_rate=1)

        blocks = [
            _scaled(POSITION, gaussians.positions),
            _scaled(LOG_SCALE, gaussians.log_scales),
            fitted(ROTATION, turns),
            fitted(OPACITY_LOGIT, step),
            _scaled(BASE_COLOUR, attributes[:, BASE_COLOUR]),
            fitted(HIGHER_HARMONICS, cosines, gains),
        ]
        return State.of(Coded(blocks), measures, seed, contracted=False)

    @torch.no_grad()
    def row_update(self, state: State, now: Hyperparameters) -> RowUpdate:
        """The rates of rotation and harmonics are divided by the size of their decoders."""
        sizes, update = state.latents.new_ones(len(ATTRIBUTES)), super().row_update(state, now)
        sizes[ATTRIBUTES.index(ROTATION)] = state.decoder[:-2, ROTATION].norm()
        sizes[ATTRIBUTES.index(HIGHER_HARMONICS)] = state.decoder[-2, HIGHER_HARMONICS].norm()
        return replace(update, rates=update.rates / sizes[state.owners])


def _cosine_basis(latents: int, outputs: int) -> Tensor:
    """Leading rows of the orthonormal DCT-II."""
    rows, columns = torch.arange(latents)[:, None], torch.arange(outputs)
    return torch.cos(math.pi * (rows + 0.5) * columns / outputs) * ((1 + (columns > 0)) / outputs).sqrt()


@dataclass(eq=False)
class FullCoding(FloatCoding):
    """Trains floats in contracted space, then fits a basis to each attribute and trains rounded latents."""

    settings: FullLatents
    penalty_gain: float = 1.0  # on the recipe's penalty; a size limit steers it
    coarseness: float = 1.0  # on the recipe's rounding steps

    def start(self, gaussians: Gaussians, measures: Measures, seed: int) -> State:
        blocks = [
            _scaled(POSITION, measures.contraction.contract(gaussians.positions)),
            *(_scaled(attribute, gaussians.attributes[:, attribute]) for attribute in ATTRIBUTES[1:-1]),
            _scaled(HIGHER_HARMONICS, gaussians.attributes[:, HIGHER_HARMONICS], self.settings.harmonic_step),
        ]
        state = State.of(Coded(blocks), measures, seed, contracted=True)
        self.after_step(state)
        return state

    @property
    def last_float_step(self) -> int:
        """Past the end if nothing is to be rounded."""
        return int(self.settings.rounded_after * self.recipe.steps) + (self.settings.rounded_after == 1)

    def rounded_share(self, state: State) -> float:
        """How far through the rounded steps the run is; at most 0 before them."""
        return (state.step - self.last_float_step) / max(1, self.recipe.steps - self.last_float_step)

    def after_step(self, state: State) -> None:
        if state.step == self.last_float_step and not state.stride:  # blocks are quantized together
            self.quantize(state)
        interval = math.ceil(MOST_DRIFT / max(self.settings.rate, MOST_DRIFT / LONGEST_DRIFT))
        if self.rounded_share(state) > 0 and not (self.recipe.steps - state.step) % interval:
            snap(with_borrowed(state))

    @torch.no_grad()
    @full_precision()
    def quantize(self, state: State) -> None:
        settings, attributes = self.settings, _roundable(state)
        weights = state.statistics[:, Statistic.INFLUENCE].sqrt() + 1e-6

        def principal(attribute: slice, step: float, count: int) -> Block:
            unit = step * self.coarseness * unit_of(attribute)
            return _principal(attribute, attributes[:, attribute], weights, unit, count)

        blocks = [
            replace(_scaled(POSITION, attributes[:, POSITION], self._cell(state)), rounded=True),
            with_shifts(principal(LOG_SCALE, settings.log_scale_step, 3), 1),
            principal(OPACITY_LOGIT, settings.opacity_step, 1),
            with_shifts(principal(ROTATION, settings.rotation_step, 3), 2),
            principal(BASE_COLOUR, settings.colour_step, 3),
            principal(HIGHER_HARMONICS, settings.harmonic_step, settings.harmonic_latents),
        ]
        state.recode(Coded(blocks))
        self._choose_shifts(state)

    def _choose_shifts(self, state: State) -> None:
        choose_shifts(state, self.settings.adaptation, self.settings.position_step * self.coarseness)

    def _cell(self, state: State) -> float:
        pixels = self.settings.position_step * self.coarseness * unit_of(POSITION)
        return max(pixels * state.measures.pixel, FINEST_GRID)

    @torch.no_grad()
    @full_precision()
    def quantize_like(self, state: State, other: State) -> None:
        """With the decoder that `quantize` gave another, but on a position grid of its own."""
        attributes, decoder = _roundable(state).nan_to_num(0, 0, 0), other.decoder.detach().clone()
        decoder[POSITION, POSITION] = torch.eye(3, device=state.device) * self._cell(state)
        latents = attributes.new_zeros(len(state), other.latents.shape[1])
        state.replace(
            {name: getattr(other, name) for name in ("rounded", "owners", "decoder_rates")}
            | {name: torch.zeros_like(latents) for name in ("first_moments", "second_moments")}
            | {
                name: torch.zeros_like(decoder)
                for name in ("decoder_first_moments", "decoder_second_moments")
            }
            | {"latents": latents, "decoder": decoder}
        )
        state.adam_start, uncontracted = state.step, replace(state, contracted=False)
        for attribute in ATTRIBUTES:
            uncontracted.assign(latents, attribute, attributes[:, attribute])
        if len(state):  # a block may borrow nothing
            self._choose_shifts(state)

    def rates(self, state: State) -> list[float]:
        if self.rounded_share(state) > 0:
            return [self.settings.rate * self._cooling(state)] * len(ATTRIBUTES)
        *others, harmonics = self._attribute_rates(state, state.measures.pixel)
        return [*others, harmonics / self.settings.harmonic_step]

    def decoder_rate(self, state: State) -> float:
        return super().decoder_rate(state) * self._cooling(state)

    def _cooling(self, state: State) -> float:
        return self.settings.rate_decay ** max(0.0, self.rounded_share(state))

    def settling(self, state: State) -> float:
        return self.settings.settling * max(0.0, self.rounded_share(state)) ** 2

    def penalties(self, state: State) -> list[float]:
        is_rounded, settings = self.rounded_share(state) > 0, self.settings
        per_bit = [0] + [settings.penalty] * 5 if is_rounded else [0] * 5 + [settings.harmonic_decay]
        return [each * self.penalty_gain / len(state) for each in per_bit]

    def row_update(self, state: State, now: Hyperparameters) -> RowUpdate:
        update = super().row_update(state, now)
        if self.rounded_share(state) <= 0:
            return update
        # The bits that one more step from zero costs, if a latent's integers are Laplace-distributed.
        unit = unit_of(HIGHER_HARMONICS)
        sizes = state.latents[:: len(state) // SAMPLED_ROWS + 1].round().abs().mean(0) * unit + 1e-2
        penalties = update.penalties * torch.asinh(1 / sizes) * (unit / math.log(2))
        return replace(update, penalties=penalties, rates=update.rates * ~state.model().decoder.unweighted)


def _roundable(state: State) -> Tensor:  # [N, A] with positions still contracted
    """Attributes that draw the same, in the forms that take fewest bits."""
    attributes = state.model().decoder.affine(state.latents)
    attributes[:, ROTATION], attributes[:, LOG_SCALE] = least_turned(
        attributes[:, ROTATION], attributes[:, LOG_SCALE]
    )
    attributes[:, OPACITY_LOGIT].clamp_(*OPACITY_RANGE)
    return attributes


def _principal(attribute: slice, values: Tensor, weights: Tensor, step: float, count: int) -> Block:
    """Latents along the values' `count` main directions, one unit to each `step`."""
    values, weights = values.nan_to_num(0, 0, 0), weights[:, None] / weights.sum()
    mean = (weights * values).sum(0)
    centred = values - mean
    directions = torch.linalg.eigh((centred * weights).T @ centred).eigenvectors.flip(1)[:, :count]
    latents, basis = centred @ directions / step, directions.T * step
    return Block(attribute, latents, basis, bias=mean, rounded=True, basis_rate=step, bias_rate=step)
