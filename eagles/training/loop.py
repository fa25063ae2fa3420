"""The training loop. Every preset is this, with other settings."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from eagles.maths.precision import full_precision
from eagles.model.scene import Scene
from eagles.raster import backend_for
from eagles.raster.contract import Step
from eagles.training.blocks.borrowing import with_borrowed
from eagles.training.coding import Hyperparameters
from eagles.training.extensions import LossTerm, Strategy
from eagles.training.memory import expandable_segments
from eagles.training.parts import assemble
from eagles.training.recipe import Recipe
from eagles.training.sample import Sample, StepInfo
from eagles.training.state import State
from eagles.training.targets import Target


@torch.enable_grad()
def train(
    state: State,
    scene: Scene,
    recipe: Recipe,
    *,
    losses: Sequence[LossTerm] = (),
    strategies: Sequence[Strategy] = (),
    until: int | None = None,
) -> Iterator[int]:
    """Takes the steps that `state` has left, or has `until` one, and yields the number of each when done."""
    backend, last = backend_for(state.device), recipe.steps if until is None else until
    targets, coding, loss, strategies = assemble(state, scene, recipe, backend, losses, strategies)

    @full_precision()
    def take_step(target: Target, packed: Tensor, info: StepInfo | None) -> None:
        now, drawn = Hyperparameters.unpacked(packed), with_borrowed(state)
        render = backend.forward(drawn.model(), target.viewpoint, loss.needs_alpha, loss.needs_depth)
        sample = Sample(state, render, target, info, recipe.ramp.antialiased)
        d_image, d_alpha, d_depth, d_latents = loss.backward(state, sample, now.loss_share)
        if d_latents is not None and drawn is not state:
            d_latents = pad(d_latents, (0, 0, 0, len(drawn) - len(state)))
        update = replace(coding.row_update(drawn, now), gradients=d_latents)
        render.backward_and_step(d_image, update, drawn.statistics, d_alpha, d_depth)
        coding.step_decoder(state, now)

    def inputs(step: int) -> tuple[Target, Tensor, StepInfo | None]:
        """A step that is taken late keeps its view, but the latents may have been recoded since."""
        view, target = targets.at(step)  # shrunk by the coarse-to-fine ramp
        camera = targets.camera(view).resized(target.viewpoint.width, target.viewpoint.height)
        info = None if loss.is_recordable else StepInfo(step, view, scene.training_views[view], camera)
        return target, coding.hyperparameters(state).packed(), info

    with expandable_segments(state.device):
        while state.step < last:
            state.step += 1
            step = Step(take_step, partial(inputs, state.step), loss.is_recordable)
            state.late_steps += backend.run_step(step, with_borrowed(state).tables(), state.step == last)
            with full_precision(), torch.no_grad():
                for strategy in strategies:
                    strategy.after_step(state)
            yield state.step
