"""Rounding steps that differ from one Gaussian to the next, by how much an error in it would show.

The kernels round every latent to an integer. A coarser step is a power of two, whose exponent, the shift, is
a further latent that feeds no attribute. Such a latent is kept within a half of a multiple of its step. When
training moves it past that half, `snap` carries it on to the next multiple.
"""

import math
from dataclasses import replace

import torch
from torch.nn.functional import logsigmoid, pad

from eagles.model.gaussians import ATTRIBUTES, LOG_SCALE, OPACITY_LOGIT, POSITION
from eagles.raster.contract import Statistic
from eagles.training.state import Block, State

FINER = 2  # the shift that stands for the recipe's step
MOST_SHIFTS = 4, 5, 5  # of colour, position and rotation
FAINTEST = 0.01  # of the mean; a statistic counts as at least this
THINNEST = 0.25  # pixels; the screen-space blur hides the rest
ROUNDEST = 0.2  # added to the spread of the log scales, as a round Gaussian may yet stretch
# A squared error's effect on the pictures goes as a product of powers, fitted to their Fisher information.
# Of: influence, importance, opacity, the scales from the least, and the spread of their logarithms.
POWERS = [
    [1.0, 0.0, 0.8, 0.0, 0.0, 0.0, 0.0],  # colour
    [0.15, 0.8, 0.35, -0.6, -0.3, -0.55, 0.0],  # position
    [0.2, 0.75, 0.35, 0.3, -0.1, 0.2, 2.7],  # rotation
]
# For each of ATTRIBUTES: which shift it takes, and whether only half of that.
SOURCES = (1, 0), (0, 1), (2, 0), (0, 1), (0, 0), (0, 0)


@torch.no_grad()
def choose_shifts(state: State, adaptation: float, position_step: float) -> None:
    """Of rounded latents, in place. Together the steps cost the pictures what the recipe's would."""
    model = state.shape_model()
    attributes = model.decoder.affine(model.latents)
    position_shift = math.log2(position_step * state.measures.pixel / float(model.decoder.weight[0, 0]))
    seen = state.statistics[:, Statistic.INFLUENCE : Statistic.IMPORTANCE + 1].nan_to_num(0, 0, 0)
    seen = (seen / seen.mean(0)).nan_to_num(1) + FAINTEST
    lengths = attributes[:, POSITION].norm(dim=1, keepdim=True).clamp(1, 1.999)
    pixels = lengths * (2 - lengths) / (state.measures.contraction.radius * state.measures.pixel)
    scales = (attributes[:, LOG_SCALE].sort(1).values + pixels.log()).clamp_min(math.log(THINNEST))
    spreads = (scales[:, 2:] - scales[:, :1] + ROUNDEST).log()
    factors = torch.cat([seen.log(), logsigmoid(attributes[:, OPACITY_LOGIT]), scales, spreads], 1)
    effects = factors.nan_to_num(0, 0, 0) @ factors.new_tensor(POWERS).T
    octaves = (effects.logsumexp(0) - math.log(len(effects)) - effects) / math.log(4)
    shifts = adaptation * octaves + octaves.new_tensor([FINER, position_shift, FINER])
    shifts = shifts.round().clamp_min(0).minimum(shifts.new_tensor(MOST_SHIFTS))
    state.latents[:, state.model().decoder.unweighted] = shifts
    snap(state, reach=0)


def with_shifts(block: Block, count: int) -> Block:
    """With so many latents for shifts before its own."""
    rates = pad(torch.ones_like(block.basis) * block.basis_rate, (0, 0, count, 0))
    latents, basis = pad(block.latents, (count, 0)), pad(block.basis, (0, 0, count, 0))
    return replace(block, latents=latents, basis=basis, basis_rate=rates)


def unit_of(attribute: slice) -> float:
    """A latent's unit, as a share of the recipe's step."""
    is_halved = SOURCES[ATTRIBUTES.index(attribute)][1]
    return 0.5 ** (FINER >> is_halved)


@torch.no_grad()
def snap(state: State, reach: float = 1.0) -> None:
    """In place. A latent more than `reach` from a multiple was put there, and goes to the nearest."""
    if not (holders := state.model().decoder.unweighted).any():
        return
    shifts = state.latents[:, holders].round().clamp(0, max(MOST_SHIFTS))
    for attribute, (source, is_halved) in zip(ATTRIBUTES, SOURCES):
        if not (own := (state.latents_of(attribute) & ~holders).nonzero()[:, 0].tolist()):
            continue
        latents = state.latents[:, own[0] : own[-1] + 1]
        steps = (shifts[:, source, None] / (1 + is_halved)).floor().exp2()
        multiples = (latents / steps).round_()
        rest = torch.addcmul(latents, multiples, steps, value=-1)
        rest = torch.where(rest.abs() <= reach, rest, rest / steps)
        latents.copy_(torch.addcmul(rest + multiples * steps, rest.round(), steps - 1))
