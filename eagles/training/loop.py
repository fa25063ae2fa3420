"""The training loop. Every preset is this, with other settings."""

from collections.abc import Iterator

from torch import Tensor

from eagles.model.scene import View
from eagles.raster import backend_for
from eagles.training.coding import coding_for
from eagles.training.density import InfluencePruning, growth_for
from eagles.training.recipe import Recipe
from eagles.training.state import State
from eagles.training.targets import Targets

LOSS_MEMORY = 100  # steps


def train(state: State, views: list[View], recipe: Recipe) -> Iterator[Tensor]:
    """Takes the steps that `state` has left, and yields the loss after each."""
    backend, coding = backend_for(state.latents.device), coding_for(recipe)
    targets = Targets(views, recipe, state.latents.device)
    strategies = [growth_for(recipe, state.measures), InfluencePruning(recipe), coding]
    while state.step < recipe.steps:
        state.step += 1
        target = targets.at(state)
        drawing = backend.draw(state.model(), target.camera, target.look)
        loss, d_image = backend.photometric_loss(
            drawing.image, target.beside(drawing.image), recipe.ssim_weight
        )
        state.recent_loss.lerp_(loss.nan_to_num(0, 0, 0), 1 / min(state.step, LOSS_MEMORY))
        drawing.descend(target.masked(d_image), coding.row_update(state), state.statistics)
        coding.step_decoder(state)
        for strategy in strategies:
            strategy.after_step(state)
        yield loss
