"""Pruning and rounding finished Gaussians in the training loop."""

import copy
import math
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from msgspec import structs

from eagles.compression.cameras import CHOSEN
from eagles.compression.pruning import dispensable
from eagles.files import read_toml
from eagles.model.gaussians import Gaussians
from eagles.model.scene import Scene
from eagles.training.coding import FullCoding
from eagles.training.density import highest
from eagles.training.extensions import Strategy
from eagles.training.measures import Measures
from eagles.training.recipe import FullLatents, Recipe, load_recipe
from eagles.training.size_limit import encoded
from eagles.training.start import state_of
from eagles.training.state import State

RECIPE, WITH_PHOTOS = (Path(__file__).with_name(name) for name in ("recipe.toml", "with_photos.toml"))
COARSEST = 2.0  # times the recipe's rounding steps; past that, dropping Gaussians costs less
HARMONIC_STEP_PER_SIZE, FINEST_HARMONIC_STEP = 2.0, 0.02  # the size is their root mean square


def recipe_for(with_photos: bool, steps: int | None, max_mb: float | None) -> Recipe:
    changes = read_toml(WITH_PHOTOS) if with_photos else {}
    recipe = load_recipe(RECIPE, **changes | ({} if steps is None else {"steps": steps}), max_mb=max_mb)
    coding = _coding(recipe)
    # A few views say little of how much a Gaussian shows.
    adaptation = coding.settings.adaptation * min(coding.last_float_step / (2 * CHOSEN), 1)
    return structs.replace(recipe, latents=structs.replace(coding.settings, adaptation=adaptation))


def suited_to(original: Gaussians, recipe: Recipe) -> Recipe:
    """Faint harmonics get a finer step. Rounded away together, they would tint whole surfaces."""
    settings, higher = _coding(recipe).settings, original.harmonics[:, 1:]
    size = float(higher.norm()) / max(higher.numel(), 1) ** 0.5
    step = min(settings.harmonic_step, max(HARMONIC_STEP_PER_SIZE * size, FINEST_HARMONIC_STEP))
    return structs.replace(recipe, latents=structs.replace(settings, harmonic_step=step))


def pruning_step(recipe: Recipe) -> int:
    """Half-way through the float steps, so that the others can close the holes."""
    return _coding(recipe).last_float_step // 2


def starting_state(original: Gaussians, scene: Scene, recipe: Recipe) -> State:
    # A few cameras far out would coarsen the position grid for all the others.
    eyes = torch.stack([view.camera.position for view in scene.training_views])
    distances = (eyes - eyes.median(0).values).norm(dim=1)
    near = [view for view, kept in zip(scene.training_views, distances <= 2 * distances.median()) if kept]
    measures = Measures.of(replace(scene, training_views=near, points=original.positions.cpu()))
    measures = replace(measures, views=len(scene.training_views))
    return state_of(original, scene, recipe, measures, seed=0, is_warm_start=True)


@dataclass(eq=False)
class Compression(Strategy):
    """Once, part of the way through: prunes if `kept_psnr` is given, and fits the size limit."""

    kept_psnr: float | None

    def setup(self, state: State, scene: Scene, recipe: Recipe) -> None:
        self._cameras = [view.camera for view in scene.training_views]
        self._step, self._max_mb = pruning_step(recipe), recipe.max_mb or math.inf

    def after_step(self, state: State) -> None:
        if state.step != self._step:
            return
        if self.kept_psnr is not None:
            state.edit_rows(~dispensable(state.gaussians(), state.importance, self._cameras, self.kept_psnr))
        if self._max_mb < math.inf and (excess := self._excess(state)) > 1:
            state.find(FullCoding).coarseness = min(excess, COARSEST)
            state.edit_rows(highest(state.importance, int(len(state) / self._excess(state)) + 1))

    def _excess(self, state: State) -> float:
        """The file's size if it were rounded now, in size limits."""
        state.find(FullCoding).quantize(rounded := copy.copy(state))
        return len(encoded(rounded)) / 1e6 / self._max_mb


def _coding(recipe: Recipe) -> FullCoding:
    assert isinstance(recipe.latents, FullLatents)
    return FullCoding(recipe, recipe.latents)
