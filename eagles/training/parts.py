"""The loss terms and strategies that a recipe stands for, with the user's own among them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from eagles.errors import EaglesError
from eagles.model.scene import Scene
from eagles.raster.contract import Backend
from eagles.training.carving import Carving
from eagles.training.coding import FloatCoding, coding_for
from eagles.training.corrections import Corrections
from eagles.training.density import InfluencePruning, densification_for
from eagles.training.extensions import Extension, LossTerm, Saved, Strategy
from eagles.training.losses import PhotometricLoss, TotalLoss
from eagles.training.recipe import Recipe
from eagles.training.size_limit import SizeLimit
from eagles.training.skybox import Skybox
from eagles.training.state import State
from eagles.training.targets import Targets


def assemble(
    state: State,
    scene: Scene,
    recipe: Recipe,
    backend: Backend,
    losses: Sequence[LossTerm],
    strategies: Sequence[Strategy],
) -> tuple[Targets, FloatCoding, TotalLoss, list[Strategy]]:
    """Each is set up, and carries on from what `state` holds under its name."""
    check_extensions(losses, strategies)
    recipe = recipe.for_warm_start(len(scene.training_views)) if state.is_warm_start else recipe
    targets: Targets = Targets(scene.training_views, recipe, state, lambda: corrections.faults)
    corrections, coding = Corrections.of(recipe, scene, targets), coding_for(recipe)
    terms = [PhotometricLoss(backend, recipe.ssim_weight, recipe.square_weight), *losses]
    carving = [Carving(recipe.steps, scene.training_views)] if scene.training_views[0].uncut else []
    # The user's come before densification, which clears the gradient statistics.
    ours = [*carving, densification_for(recipe, state.measures), InfluencePruning(recipe), coding]
    theirs = [*losses, *strategies]
    strategies = [corrections, *strategies, *ours, Skybox(recipe, scene.training_views), SizeLimit(coding)]

    earlier, saved = list(state.extensions.values()), state.extension_states()
    state.metadata, state.extensions, state.restored = scene.metadata(), {}, {}
    for extension in [*terms, loss := TotalLoss(terms), *strategies]:
        name = state.add(extension)
        if not any(extension is each for each in earlier):
            with torch.random.fork_rng(devices=[]):  # for a module's first weights
                torch.default_generator.manual_seed(state.seed + len(state.extensions))
                extension.setup(state, scene, recipe)
            if not any(extension is each for each in theirs):
                _check_fit(extension, saved.get(name, {}))
            extension.load_state_dict(saved.get(name, {}), state.device)
    return targets, coding, loss, strategies


def _check_fit(extension: Extension, saved: Saved) -> None:
    """Our own parts know what kind each of their values is."""
    for name, value in saved.items():
        own = getattr(extension, name, None)
        if not any(isinstance(own, kind) and isinstance(value, kind) for kind in (int | float, Tensor, dict)):
            raise EaglesError(f"the checkpoint's {name} is damaged; delete it to start the run again")


def check_extensions(losses: Sequence[LossTerm], strategies: Sequence[Strategy]) -> None:
    for kind, given in (LossTerm, losses), (Strategy, strategies):
        if wrong := [each for each in given if not isinstance(each, kind)]:
            raise EaglesError(
                f"{wrong[0]!r} is no {kind.__name__}; give an instance of eagles.{kind.__name__}"
            )
        if any(isinstance(each.per_gaussian, str) for each in given):
            raise EaglesError('per_gaussian is a tuple of names; write it as ("ages",)')
