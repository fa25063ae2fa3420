"""The Gaussians that training starts from."""

import numpy as np
import torch
from scipy.spatial import KDTree

from eagles.maths.harmonics import MAX_DEGREE, base_from_rgb
from eagles.model.gaussians import Gaussians
from eagles.model.scene import Scene
from eagles.training.coding import coding_for
from eagles.training.density import growth_for
from eagles.training.measures import Measures
from eagles.training.recipe import Recipe
from eagles.training.size_limit import SizeLimit
from eagles.training.state import Draw, State

NEIGHBOURS = 3
SMALLEST_SQUARE = 1e-7  # scene units²


def initial_state(scene: Scene, recipe: Recipe, seed: int, device: torch.device) -> State:
    SizeLimit(coding_for(recipe), scene.staging()).check_room()
    measures = Measures.of(scene)
    shuffled = np.random.default_rng([seed, Draw.POINTS]).permutation(len(scene.points))
    chosen = torch.from_numpy(shuffled[: growth_for(recipe, measures).most_gaussians])
    gaussians = _at_points(scene.points[chosen], scene.point_colours[chosen], recipe.initial_opacity)
    state = coding_for(recipe).start(gaussians.to(device), measures, seed)
    state.edit_rows(torch.ones(len(state), dtype=torch.bool, device=device))
    return state


def _at_points(points: torch.Tensor, colours: torch.Tensor, opacity: float) -> Gaussians:
    """Round, and as wide as the root mean square distance to their nearest neighbours."""
    count = len(points)
    distances = KDTree(points.numpy()).query(points.numpy(), range(1, min(NEIGHBOURS + 1, count) + 1))[0]
    squares = torch.from_numpy(distances).square().sum(1) / max(distances.shape[1] - 1, 1)
    harmonics = torch.zeros(count, (MAX_DEGREE + 1) ** 2, 3)
    harmonics[:, 0] = base_from_rgb(colours)
    return Gaussians.from_parts(
        positions=points,
        log_scales=(squares.clamp_min(SMALLEST_SQUARE).log() / 2).float()[:, None].expand(count, 3),
        rotations=torch.tensor([1.0, 0, 0, 0]).expand(count, 4),
        opacity_logits=torch.full((count,), opacity).logit(),
        harmonics=harmonics,
    )
