"""The training loop. Every preset is this, with other settings."""

from collections.abc import Iterator

import torch

from eagles.model.scene import Scene
from eagles.raster import backend_for
from eagles.training.coding import coding_for
from eagles.training.density import InfluencePruning, growth_for
from eagles.training.recipe import Recipe
from eagles.training.size_limit import SizeLimit
from eagles.training.state import State
from eagles.training.targets import Targets

LOSS_MEMORY = 100  # steps


@torch.enable_grad()
def train(state: State, scene: Scene, recipe: Recipe) -> Iterator[int]:
    """Takes the steps that `state` has left, and yields the number of each when it is done."""
    backend, coding = backend_for(state.latents.device), coding_for(recipe)
    targets = Targets(scene.training_views, recipe, state.latents.device)
    growth, size_limit = growth_for(recipe, state.measures), SizeLimit(coding, scene.staging())
    while state.step < recipe.steps:
        state.step += 1
        target = targets.at(state)  # a photo, shrunk by the coarse-to-fine ramp
        drawing = backend.draw(state.model(), target.camera, target.look)  # rounds, decodes and blends
        photo = target.beside(drawing.image)
        loss, d_image = backend.photometric_loss(drawing.image, photo, recipe.ssim_weight)
        state.recent_loss.lerp_(loss.nan_to_num(0, 0, 0), 1 / min(state.step, LOSS_MEMORY))
        drawing.descend(target.masked(d_image), coding.row_update(state), state.statistics)
        coding.step_decoder(state)
        for strategy in (growth, InfluencePruning(recipe), coding, size_limit):
            strategy.after_step(state)
        yield state.step
