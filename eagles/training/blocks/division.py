"""How many blocks a place needs, and which photos and Gaussians are whose."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from eagles.capture.poses.scattering import positions_and_headings
from eagles.errors import EaglesError
from eagles.model.camera import Camera
from eagles.model.gaussians import Gaussians
from eagles.model.scene import Scene
from eagles.raster import backend_for
from eagles.training.blocks.borrowing import Borrowing, most_influential
from eagles.training.blocks.plan import Plan
from eagles.training.corrections import Corrections
from eagles.training.density import densification_for
from eagles.training.measures import Measures
from eagles.training.memory import RESERVE, spare_bytes
from eagles.training.recipe import BudgetGrowth, Recipe
from eagles.training.state import State

PHOTOS_A_PIECE = 500  # as many as the presets' steps and budgets suit
BLOCKS_A_PIECE = 2  # so that a block and what it borrows are about a piece
PLACE_RADIUS = 10  # near bounds: cameras closer together than this see much the same
AHEAD = 2  # near bounds, to what a camera looks at
SAMPLED_VIEWS, SIDE = 64, 48  # the pictures that tell what a block sees, and their pixels each way


def pieces_of(scene: Scene, measures: Measures) -> int:
    """How many ordinary captures it amounts to, both in photos and in ground."""
    return max(1, min(round(len(scene.training_views) / PHOTOS_A_PIECE), _places(measures)))


def blocks_for(scene: Scene, measures: Measures, recipe: Recipe, device: torch.device) -> int:
    pieces = pieces_of(scene, measures)
    growth = densification_for(recipe, replace(measures, pixels=measures.pixels // pieces))
    most = growth.most_gaussians * (1 if recipe.max_mb or recipe.max_gaussians else pieces)
    is_known = recipe.max_mb or recipe.max_gaussians or isinstance(recipe.growth, BudgetGrowth)
    needed = most * backend_for(device).memory_use.gaussian if is_known else 0
    loads = math.ceil(needed / max(spare_bytes(device) - RESERVE, RESERVE))
    loads = min(max(pieces, loads), _places(measures))
    return min(BLOCKS_A_PIECE * loads, len(scene.training_views)) if loads > 1 else 1


def _places(measures: Measures) -> int:
    """How many cameras it takes for every other to be near one of them."""
    eyes, near_bounds = np.hsplit(np.array(measures.near_bounds), [3])
    places, radius = 0, PLACE_RADIUS * np.median(near_bounds)
    while len(eyes):
        places, eyes = places + 1, eyes[np.linalg.norm(eyes - eyes[0], axis=1) > radius]
    return places


def divided_views(scene: Scene, measures: Measures, blocks: int) -> list[list[int]]:
    """In equal numbers, by where they look."""
    positions, headings = positions_and_headings(scene.training_views)
    eyes, near_bounds = np.hsplit(np.array(measures.near_bounds), [3])
    subjects = positions + AHEAD * near_bounds[KDTree(eyes).query(positions)[1]] * headings

    def cut(views: np.ndarray, parts: int) -> list[list[int]]:
        if parts == 1:
            return [sorted(views.tolist())]
        longest = np.linalg.eigh(np.cov(subjects[views].T)).eigenvectors[:, -1]
        views = views[np.argsort(subjects[views] @ longest, kind="stable")]
        fewer, middle = parts // 2, len(views) * (parts // 2) // parts
        return cut(views[:middle], fewer) + cut(views[middle:], parts - fewer)

    return cut(np.arange(len(subjects)), blocks)


def divided(
    coarse: State, scene: Scene, plan: Plan, influence: Callable[[Gaussians, Iterable[Camera]], Tensor]
) -> Iterator[tuple[State, dict[int, Tensor]]]:
    """Each block's state, and the rows that it wants of the others'. A Gaussian goes where it shows most."""
    if len(coarse) < len(plan.views):
        raise EaglesError(f"{len(coarse)} Gaussians are too few to divide; train anew with fewer --blocks")
    shapes, seen = coarse.shapes(), []
    nearest = KDTree(positions_and_headings(scene.training_views)[0])
    block_of_view = np.empty(len(scene.training_views), int)
    for block, views in enumerate(plan.views):
        block_of_view[views] = block
    unseen_owners = block_of_view[nearest.query(shapes.positions.nan_to_num().cpu().numpy())[1]]
    owners, greatest = torch.from_numpy(unseen_owners).to(coarse.device), torch.zeros_like(coarse.importance)
    for block, views in enumerate(plan.views):
        cameras = [scene.training_views[view].camera for view in views[:: len(views) // SAMPLED_VIEWS + 1]]
        own = influence(shapes, (each.resized(SIDE, SIDE) for each in cameras))
        owners[own > greatest], greatest = block, torch.maximum(own, greatest)
        seen.append(most_influential(own, plan.most_borrowed(len(coarse))).nonzero()[:, 0])
    for block in range(len(seen)):  # one that sees nothing better than the others do still needs a start
        if not (owners == block).any():
            owners[(owners == owners.bincount().argmax()).nonzero()[::2, 0]] = block
    places = torch.empty_like(owners)
    for block in range(len(seen)):
        places[owners == block] = torch.arange(int((owners == block).sum()), device=coarse.device)

    block_of_point = torch.from_numpy(block_of_view[nearest.query(scene.points.numpy())[1]])
    measures = _measures(scene, coarse.measures, plan, block_of_point)
    corrections = coarse.extension_states().get(Corrections.__name__, {})
    for block, views in enumerate(plan.views):
        rows = (owners == block).nonzero()[:, 0]
        restored = {
            Corrections.__name__: {name: values[views] for name, values in corrections.items()},
            Borrowing.__name__: {"origins": places[rows]},
        }
        state = replace(
            coarse.with_rows(rows),
            measures=measures[block],
            seed=coarse.seed + block + 1,
            step=plan.last_step(0),
            adam_start=0,
            late_steps=0,
            restored=restored,
        )
        lenders = owners[seen[block]]
        yield (
            state,
            {
                lender: places[seen[block][lenders == lender]]
                for lender in lenders.unique().tolist()
                if lender != block
            },
        )


def _measures(scene: Scene, whole: Measures, plan: Plan, block_of_point: Tensor) -> list[Measures]:
    """Blocks share a space. One that was shot from much nearer or further has its own size of pixel."""
    own = []
    for block in range(len(plan.views)):
        points = scene.points[block_of_point == block]
        own.append(
            Measures.of(replace(plan.scene_of(block, scene), points=points if len(points) else scene.points))
        )
    octaves = np.log2([each.pixel * each.contraction.radius for each in own])
    # The few cameras that measure a large place are far from most of it.
    pixel = whole.pixel if plan.pieces == 1 else float(2 ** np.median(octaves)) / whole.contraction.radius
    return [
        replace(
            whole,
            pixel=pixel * 2.0 ** math.trunc(octave - np.median(octaves)),
            views=each.views,
            pixels=whole.pixels // plan.pieces,
            near_bounds=whole.near_bounds + each.near_bounds * (len(whole.near_bounds) < whole.views),
        )
        for each, octave in zip(own, octaves)
    ]
