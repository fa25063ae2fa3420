"""Adding and dropping Gaussians."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from eagles.maths.geometry import rotation_matrices
from eagles.model.gaussians import MAX_GAUSSIANS, OPACITY_LOGIT
from eagles.model.scene import Scene
from eagles.raster.contract import Statistic
from eagles.training.extensions import Strategy
from eagles.training.measures import Measures
from eagles.training.memory import most_that_fit
from eagles.training.recipe import BudgetGrowth, Recipe, ThresholdGrowth
from eagles.training.state import Children, RandomStream, State

GRADIENT_STATISTICS = slice(Statistic.VIEWS, Statistic.ABSOLUTE_GRADIENT + 1)
REFERENCE_PIXELS = 1e8
FEWEST_VIEWS_A_PASS = 100
MOST_FADING = 0.02  # in one round, however long the run
MOST_SPREAD = 1.5  # times the budget, for a walk
MOST_SUITED = 8  # times the budget that suits a scene: a size limit buys no more than that

# A long-axis split, after Improved-GS: the children's offset in standard deviations, and their
# scale along that axis, their scale across it and their opacity, as shares of the parent's.
SPLIT_OFFSET, SPLIT_LENGTH, SPLIT_WIDTH, SPLIT_OPACITY = 1.35, 0.55, 0.893, 0.8


def highest(scores: Tensor, count: int) -> Tensor:  # [N] -> [N] bool
    chosen = torch.zeros_like(scores, dtype=torch.bool)
    chosen[scores.nan_to_num(0).topk(max(0, min(count, len(scores))), sorted=False).indices] = True
    return chosen


def densification_for(recipe: Recipe, measures: Measures) -> "ThresholdDensification | BudgetDensification":
    limit = min(recipe.max_gaussians or MAX_GAUSSIANS, MAX_GAUSSIANS)
    affordable = (recipe.max_mb or math.inf) * 1e6 / recipe.latents.typical_bytes
    growth = recipe.growth
    if isinstance(growth, ThresholdGrowth):
        return ThresholdDensification(growth, recipe.steps, math.ceil(min(affordable, limit)))
    suited = growth.gaussians * min(math.sqrt(measures.pixels / REFERENCE_PIXELS), 2)
    suited *= min(measures.spread(recipe.rates.in_view), MOST_SPREAD)  # its photos cover more ground
    budget = suited if recipe.max_mb is None else min(affordable, MOST_SUITED * suited)
    return BudgetDensification(growth, recipe.steps, limit, math.ceil(min(budget, limit)))


class _Densification(Strategy):
    def setup(self, state: State, scene: Scene, recipe: Recipe) -> None:
        self.initial_count = len(state)
        self._pixels = max(view.camera.width * view.camera.height for view in scene.training_views)


@dataclass(eq=False)
class ThresholdDensification(_Densification):
    settings: ThresholdGrowth
    steps: int
    limit: int

    @property
    def most_gaussians(self) -> int:
        return self.limit

    def after_step(self, state: State) -> None:
        resets = self.settings.opacity_resets.steps(self.steps)
        if state.step in self.settings.rounds.steps(self.steps):
            self._densify(state, drop_large=bool(resets) and state.step > resets[0])
        if state.step in resets:
            ceiling = torch.tensor(self.settings.reset_opacity).logit().item()
            state.update(opacity_logits=state.shapes().opacity_logits.clamp_max(ceiling))
            own = state.latents_of(OPACITY_LOGIT)
            state.first_moments[:, own] = state.second_moments[:, own] = 0

    def _densify(self, state: State, drop_large: bool) -> None:
        settings, gaussians = self.settings, state.shapes()
        views = state.statistics[:, Statistic.VIEWS].clamp_min(1)
        gradients = state.statistics[:, Statistic.GRADIENT] / views
        sizes = gaussians.log_scales.amax(1).exp() / state.measures.extent
        wanted = (gradients >= settings.gradient) & highest(
            gradients, min(self.limit, most_that_fit(state, self._pixels)) - len(state)
        )
        split = wanted & (sizes > settings.clone_below)
        alive = gaussians.opacity_logits.sigmoid() >= settings.min_opacity
        largest = settings.drop_above if drop_large else math.inf
        alive &= torch.where(split, sizes / settings.split_shrink, sizes) <= largest

        cloned, parents = (wanted & ~split & alive).nonzero()[:, 0], (split & alive).nonzero()[:, 0].repeat(2)
        log_scales = gaussians.log_scales[parents]
        noise = torch.from_numpy(
            state.random(RandomStream.SPLITS).standard_normal((len(parents), 3), np.float32)
        )
        axes = rotation_matrices(gaussians.rotations[parents]) * log_scales.exp()[:, None]
        positions = gaussians.positions[parents] + (axes * noise.to(axes)[:, None]).sum(2)
        halves = state.children(
            parents, positions=positions, log_scales=log_scales - math.log(settings.split_shrink)
        )
        children = Children(
            torch.cat([cloned, parents]), torch.cat([state.latents[cloned], halves.latents]), inheritance=0
        )
        state.edit_rows(alive & ~split, children)
        state.statistics[:, GRADIENT_STATISTICS] = 0


@dataclass(eq=False)
class BudgetDensification(_Densification):
    settings: BudgetGrowth
    steps: int
    limit: int
    budget: int

    @property
    def most_gaussians(self) -> int:
        return min(math.ceil(self.budget * self.settings.overgrowth), self.limit)

    def after_step(self, state: State) -> None:
        settings, rounds = self.settings, self.settings.rounds.steps(self.steps)
        if state.step not in rounds:
            return
        done, peak = state.step / self.steps, self.most_gaussians
        times = [0, settings.grown_by, settings.pruned_after, rounds[-1] / self.steps]
        counts = [self.initial_count, peak, peak, self.budget]
        wanted = round(np.interp(done, np.minimum(times, times[-1]), counts))
        wanted = min(wanted, most_that_fit(state, self._pixels))
        growing = done <= settings.pruned_after and state.step != rounds[-1]
        gaussians, statistics = state.shapes(), state.statistics
        passes = rounds.step / max(state.measures.views, FEWEST_VIEWS_A_PASS / (state.stride or 1))
        opacities = gaussians.opacity_logits.sigmoid() - min(settings.fading * passes, MOST_FADING)
        if settings.fading:
            state.update(opacity_logits=opacities.logit(eps=1e-4))
        # Beside a camera a Gaussian looms large, and can patch that one photo at the cost of other views.
        weights = state.measures.camera_distances(gaussians.positions) ** settings.floater_doubt
        scores = state.importance if settings.weighted_influence else statistics[:, Statistic.INFLUENCE]
        kept = highest(scores * weights, round(len(state) * (1 - settings.turnover)) if growing else wanted)
        kept &= opacities >= settings.min_opacity
        survivors = int(kept.sum())
        gradients = (
            statistics[:, Statistic.ABSOLUTE_GRADIENT] / statistics[:, Statistic.VIEWS].clamp_min(1).sqrt()
        )
        splits = min(wanted - survivors, survivors // 2) if growing else 0
        split = highest(gradients * weights**2 * kept, splits) & kept
        state.edit_rows(kept & ~split, _split_lengthwise(state, split.nonzero()[:, 0]))
        state.statistics[:, GRADIENT_STATISTICS] = 0
        # Importance decays by passes through the photos, not by steps, so rarely seen parts are kept.
        state.statistics[:, Statistic.INFLUENCE :] *= settings.memory**passes


def _split_lengthwise(state: State, parents: Tensor) -> Children:
    gaussians = state.shapes(parents)
    longest, axis = gaussians.log_scales.max(1, keepdim=True)
    directions = rotation_matrices(gaussians.rotations).take_along_dim(axis[:, None], dim=2)[..., 0]
    offsets = directions * longest.exp() * SPLIT_OFFSET
    log_scales = gaussians.log_scales + math.log(SPLIT_WIDTH)
    log_scales.scatter_(1, axis, longest + math.log(SPLIT_LENGTH))
    opacities = gaussians.opacity_logits.sigmoid() * SPLIT_OPACITY
    return state.children(
        parents.repeat(2),
        inheritance=1,
        positions=torch.cat([gaussians.positions + offsets, gaussians.positions - offsets]),
        log_scales=log_scales.repeat(2, 1),
        opacity_logits=opacities.logit().repeat(2),
    )


@dataclass(eq=False)
class InfluencePruning(Strategy):
    recipe: Recipe

    def after_step(self, state: State) -> None:
        settings = self.recipe.pruning
        if settings is not None and state.step in settings.rounds.steps(self.recipe.steps):
            influence = state.statistics[:, Statistic.INFLUENCE]
            quantile = influence.kthvalue(int(settings.share * (len(state) - 1)) + 1).values
            state.edit_rows(influence > quantile)
            state.statistics[:, Statistic.INFLUENCE] = 0
