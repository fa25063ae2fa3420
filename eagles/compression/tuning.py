"""Pruning and rounding finished Gaussians in the training loop."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
from msgspec import structs

from eagles import codec
from eagles.compression.pruning import dispensable
from eagles.model.gaussians import Gaussians
from eagles.model.scene import Scene
from eagles.run_folder import read_toml
from eagles.training.coding import FullCoding, coding_for
from eagles.training.density import highest, usefulness
from eagles.training.loop import train
from eagles.training.measures import Measures
from eagles.training.recipe import FullLatents, Recipe, load_recipe
from eagles.training.state import State

RECIPE, WITH_PHOTOS = (Path(__file__).with_name(name) for name in ("recipe.toml", "with_photos.toml"))
ROUNDING_STEPS = [name for name in FullLatents.__struct_fields__ if name.endswith("_step")]
COARSEST = 2.0  # times the recipe's rounding steps; past that, dropping Gaussians costs less
HARMONIC_STEP_PER_SIZE, FINEST_HARMONIC_STEP = 2.0, 0.02  # the size is their root mean square
BANDS_DRAWN_BY = 2  # the loop's schedule adds a band at each of steps 1 to 3


def recipe_for(with_photos: bool, steps: int | None, max_mb: float | None) -> Recipe:
    changes = read_toml(WITH_PHOTOS) if with_photos else {}
    return load_recipe(RECIPE, **changes | ({} if steps is None else {"steps": steps}), max_mb=max_mb)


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
    state = coding_for(recipe).start(original, measures, seed=0)
    state.antialiased, state.step, state.adam_start = original.antialiased, BANDS_DRAWN_BY, BANDS_DRAWN_BY
    state.edit_rows(torch.ones_like(state.statistics[:, 0], dtype=torch.bool))
    return state


def tune(state: State, scene: Scene, recipe: Recipe, kept_psnr: float | None) -> Iterator[int]:
    """`train`, with a stop to prune, if `kept_psnr` is given, and to fit the size limit."""
    for step in train(state, scene, recipe):
        yield step
        if step == pruning_step(recipe):
            break
    if kept_psnr is not None:
        cameras = [view.camera for view in scene.training_views]
        state.edit_rows(~dispensable(state.gaussians(), usefulness(state), cameras, kept_psnr))
    if recipe.max_mb is not None and (excess := _excess(state, scene, recipe)) > 1:
        recipe = _coarser(recipe, min(excess, COARSEST))
        state.edit_rows(highest(usefulness(state), int(len(state) / _excess(state, scene, recipe)) + 1))
    yield from train(state, scene, recipe)


def _excess(state: State, scene: Scene, recipe: Recipe) -> float:
    """The file's size if it were rounded now, in size limits."""
    trial, coding = copy.copy(state), _coding(recipe)
    trial.step = coding.last_float_step
    coding.after_step(trial)
    return len(codec.encode(trial.model(), scene.staging())) / 1e6 / (recipe.max_mb or torch.inf)


def _coarser(recipe: Recipe, factor: float) -> Recipe:
    steps = {name: getattr(recipe.latents, name) * factor for name in ROUNDING_STEPS}
    return structs.replace(recipe, latents=structs.replace(recipe.latents, **steps))


def _coding(recipe: Recipe) -> FullCoding:
    assert isinstance(recipe.latents, FullLatents)
    return FullCoding(recipe, recipe.latents)
