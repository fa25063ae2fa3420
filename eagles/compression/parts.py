"""Tuning a large scene a part at a time, as tuning takes ten times the memory that drawing does."""

import gc
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from msgspec import structs
from torch import Tensor

from eagles import codec
from eagles.codec.header import pack_metadata
from eagles.compression.renders import FAINTEST, RenderedScene
from eagles.formats.edits import with_degree
from eagles.formats.packing import spatial_parts
from eagles.maths.harmonics import base_from_rgb
from eagles.model.gaussians import BASE_COLOUR, Gaussians, Splats
from eagles.model.scene import Photo, Scene, View
from eagles.raster import backend_for, rasterize
from eagles.training.memory import RESERVE, spare_bytes
from eagles.training.recipe import Recipe

log = logging.getLogger(__name__)

MOST_ON_A_CPU, FEWEST = 1_500_000, 100_000  # Gaussians in a part
SAMPLED_ROWS = 4096  # of each part, to tell which photos show it
LEAST_SHOWN, FEWEST_VIEWS = 0.05, 16  # a part's share of a photo that it is tuned on, but for its best few

type Tune = Callable[[Gaussians, Scene, Recipe], bytes]  # gives an .eagles file


def most_at_once(device: torch.device) -> int:
    fitting = max((spare_bytes(device) - RESERVE) // (2 * backend_for(device).memory_use.gaussian), FEWEST)
    return min(fitting, MOST_ON_A_CPU) if device.type == "cpu" else fitting


def tuned_in_parts(original: Gaussians, scene: Scene, recipe: Recipe, tune: Tune) -> bytes:
    """Each part becomes a block of the file, with its share of the size limit."""
    if len(original) <= (most := most_at_once(original.attributes.device)):
        return tune(original, scene, recipe)
    parts, metadata, files = list(map(torch.from_numpy, spatial_parts(original, most))), scene.metadata(), []
    if recipe.max_mb:
        recipe = structs.replace(
            recipe, max_mb=max(recipe.max_mb - len(pack_metadata(metadata)) / 1e6, 1e-6) / len(parts)
        )
    views = [] if isinstance(scene, RenderedScene) else _views_of(parts, original, scene.training_views)
    for number, rows in enumerate(parts):
        log.info(f"Tuning part {number + 1} of {len(parts)}")
        part = replace(original, attributes=original.attributes[rows])
        if views:
            own = replace(scene, training_views=_showing_only(rows, part, original, views[number]))
        else:
            own = RenderedScene.of(Splats(part), recipe.steps)
        files.append(tune(part, own, recipe))
        gc.collect()  # its state and its strategies refer to each other
    return codec.encode([block for file in files for block in codec.decode(file)[0]], metadata)


def _views_of(parts: list[Tensor], whole: Gaussians, views: list[View]) -> list[list[View]]:
    """For each part, those in which it covers enough of the picture, if nothing hides it."""
    samples = [whole.attributes[rows[:: len(rows) // SAMPLED_ROWS + 1]].cpu() for rows in parts]
    areas = torch.tensor([[_area(Gaussians(sample), view) for view in views] for sample in samples])
    shares = areas / areas.sum(0).clamp_min(1e-30)
    least = shares.topk(min(FEWEST_VIEWS, len(views))).values[:, -1:].clamp(max=LEAST_SHOWN)
    return [[view for view, is_kept in zip(views, kept) if is_kept] for kept in shares >= least]


def _area(gaussians: Gaussians, view: View) -> float:
    """Of their shadows, as seen from the camera. A few in its face count for no more than large ones."""
    _, depths, seen = view.camera.project(gaussians.positions)
    areas = (gaussians.log_scales.topk(2).values.sum(1).exp() / depths**2).clamp(max=1e-4)
    return float((areas * gaussians.opacity_logits.sigmoid())[seen].sum())


def _showing_only(rows: Tensor, part: Gaussians, whole: Gaussians, views: list[View]) -> list[View]:
    """Renders of the part, corrected by the whole scene's error wherever the part is what shows."""
    marked = replace(whole, attributes=with_degree(whole, 0).attributes.clone())
    marked.attributes[:, BASE_COLOUR] = base_from_rgb(torch.zeros(()))
    marked.attributes[rows, BASE_COLOUR] = base_from_rgb(torch.ones(())).to(marked.attributes)

    @torch.no_grad()
    def photo(view: View) -> Photo:
        taken, frame = view.load_photo(), rasterize(part, view.camera)
        error = taken.over().to(frame.image) - rasterize(whole, view.camera).image.clamp(0, 1)
        image = frame.image + rasterize(marked, view.camera).image * error
        alpha = frame.alpha.clamp_min(FAINTEST)
        return Photo(image * (255 / alpha)[..., None], alpha * 255, taken.mask)

    return [replace(view, load_photo=partial(photo, view)) for view in views]
