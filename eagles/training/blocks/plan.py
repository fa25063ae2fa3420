"""A run's course in blocks: its rounds, and each block's part of the recipe."""

import math
from dataclasses import replace

import msgspec
import numpy as np
from msgspec import structs

from eagles.model.gaussians import MAX_GAUSSIANS
from eagles.model.scene import Scene
from eagles.training.density import densification_for
from eagles.training.measures import Measures
from eagles.training.recipe import BudgetGrowth, FullLatents, Recipe

MOST_BORROWED = 2  # pieces' worth
FLOAT_SHARE = 0.8  # of the run, for `Rounds.floats`, with latents that have no time to be rounded


class Plan(msgspec.Struct, frozen=True):
    """Round 0 is the coarse scene. Each block then follows the recipe's schedule from where that stopped."""

    views: list[list[int]]  # of each block
    pieces: int  # as `pieces_of` counts them
    steps: int  # of a block's schedule
    ends: list[float]  # of the rounds, as shares of the run

    def last_step(self, round_: int) -> int:
        return int(self.ends[round_] * self.steps)

    @property
    def stride(self) -> float:
        return len(self.views) / self.pieces

    def most_borrowed(self, gaussians: int) -> int:
        """By one block, of a place that has so many."""
        return MOST_BORROWED * gaussians // self.pieces

    def scene_of(self, block: int, scene: Scene) -> Scene:
        views = [scene.training_views[view] for view in self.views[block]]
        return replace(scene, training_views=views, held_out_views=[])

    def recipe_of(self, recipe: Recipe, need: float, most_gaussians: int, max_mb: float | None) -> Recipe:
        """For a block that has that share of the whole's budget."""
        growth, latents, size = recipe.growth, recipe.latents, need * self.pieces
        rounds = structs.replace(growth.rounds, floor=math.ceil(growth.rounds.floor / self.stride))
        growth = structs.replace(growth, rounds=rounds)
        if isinstance(growth, BudgetGrowth):
            growth = structs.replace(growth, gaussians=math.ceil(growth.gaussians * size))
        if isinstance(latents, FullLatents):  # these are for all of a table's rows together
            latents = structs.replace(
                latents, penalty=latents.penalty * size, harmonic_decay=latents.harmonic_decay * size
            )
        return structs.replace(
            recipe,
            steps=self.steps,
            growth=growth,
            latents=latents,
            skybox=False,
            max_gaussians=most_gaussians,
            max_mb=max_mb,
        )


def round_ends(recipe: Recipe, pieces: int, is_warm_start: bool) -> list[float]:
    """Trained Gaussians are their own coarse scene. Another takes no more than one piece's steps."""
    rounds, latents = recipe.blocks, recipe.latents
    coarse = 0.0 if is_warm_start else min(rounds.coarse, 1 / pieces)
    middle = max(latents.rounded_after if isinstance(latents, FullLatents) else FLOAT_SHARE, coarse)
    ends = [*np.linspace(coarse, middle, rounds.floats + 1), *np.linspace(middle, 1, rounds.rounded + 1)]
    return np.unique(ends).tolist()


def coarse_recipe(recipe: Recipe, measures: Measures, pieces: int) -> Recipe:
    """With no more Gaussians than one piece, however large the place."""
    if pieces == 1:
        return recipe
    piece = structs.replace(recipe, max_mb=recipe.max_mb and recipe.max_mb / pieces)
    most = densification_for(piece, replace(measures, pixels=measures.pixels // pieces)).most_gaussians
    return structs.replace(
        recipe, max_gaussians=min(most, math.ceil((recipe.max_gaussians or MAX_GAUSSIANS) / pieces))
    )
