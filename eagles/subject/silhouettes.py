"""The subject's outline in each photo, as the photo's alpha."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from eagles.capture.photos.cache import Layers, PhotoCache
from eagles.errors import EaglesError
from eagles.formats.edits import with_degree
from eagles.maths.harmonics import base_from_rgb
from eagles.model.camera import Camera
from eagles.model.gaussians import BASE_COLOUR, Gaussians
from eagles.model.scene import Photo, Scene, View
from eagles.raster import rasterize
from eagles.rendering.influence import weighted_influence
from eagles.subject.selection import select_subject, spread_of, within
from eagles.training.carving import in_hull, is_empty

SIDE, TRIMMING_SIDE = 800, 400  # pixels, at most
CHECKED_PHOTOS = 16
HIDDEN_RIM = 0.5  # of a photo's outermost pixels: a mask that hides more is round a subject
EDGE = 0.55  # the subject's share of a pixel on its outline; over half, to leave no fringe of background
SOFTNESS = 0.7  # of the edge, in pixels
COVERED, HIDDEN = 0.9, 0.3  # the subject is behind something where it covers the first and shows the second
MOST_SPILT = 0.2  # of what a Gaussian adds to the pictures
FEWEST_POINTS = 4


def is_outlined(views: Sequence[View]) -> bool:
    """Whether masks or alpha hide the background, and not just a passer-by or the lens's corners."""
    layers = (_opaque(view.load_photo()) for view in spread_of(views, CHECKED_PHOTOS))
    shown = [torch.cat([each[0], each[-1], each[:, 0], each[:, -1]]).float().mean() for each in layers]
    return bool(shown) and bool(1 - np.median(shown) > HIDDEN_RIM)


def _opaque(photo: Photo) -> Tensor:  # [H, W] bool
    shown = torch.ones(photo.pixels.shape[:2], dtype=torch.bool) if photo.mask is None else photo.mask
    return shown if photo.alpha is None else shown & (photo.alpha > 127)


def stencil_of(gaussians: Gaussians, cameras: Sequence[Camera]) -> Gaussians:
    """The subject's Gaussians white and the others black, so that any view of them shows its outline."""
    stencil = replace(gaussians, attributes=with_degree(gaussians, 0).attributes.detach().clone())
    stencil.attributes[:, BASE_COLOUR] = base_from_rgb(select_subject(gaussians, cameras).float())[:, None]
    return stencil


def _is_white(stencil: Gaussians) -> Tensor:  # [N] bool
    return stencil.attributes[:, BASE_COLOUR.start] > 0


def cut_out(scene: Scene, stencil: Gaussians | None, workspace: Path | None = None) -> Scene:
    """With nothing round the subject in any photo. Without a stencil, the photos' own masks outline it."""
    views = scene.training_views + scene.held_out_views
    photos = PhotoCache(workspace, sum(5 * view.camera.width * view.camera.height for view in views))
    subject = stencil and replace(stencil, attributes=stencil.attributes[_is_white(stencil)])

    def layers(view: View) -> Layers:
        photo = view.load_photo()
        alpha, mask = (None if each is None else each.numpy() for each in (photo.alpha, photo.mask))
        if stencil is None or subject is None:
            outline, mask = np.where(True if mask is None else mask, 255, 0), None
        else:
            outline, is_hidden = _outline(stencil, subject, view.camera)
            mask = ~is_hidden if mask is None else mask & ~is_hidden
        alpha = np.minimum(outline, 255 if alpha is None else alpha, dtype=np.uint8, casting="unsafe")
        found = {
            "pixels": photo.pixels.numpy(),
            "alpha": np.broadcast_to(alpha, photo.pixels.shape[:2]).copy(),
        }
        return found if mask is None or mask.all() else found | {"mask": mask}

    def cut(view: View) -> View:
        return View(view.name, view.camera, partial(photos.get, view.name, partial(layers, view)), view)

    return replace(
        scene,
        training_views=[*map(cut, scene.training_views)],
        held_out_views=[*map(cut, scene.held_out_views)],
    )


@torch.no_grad()
def _outline(stencil: Gaussians, subject: Gaussians, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """[H, W] each: alpha, and where something else stands in front of the subject."""
    drawn, size = within(camera, SIDE), (camera.width, camera.height)
    shown, covered = (
        cv2.resize(layer.cpu().numpy(), size, interpolation=cv2.INTER_LINEAR)
        for layer in (rasterize(stencil, drawn).image[..., 0], rasterize(subject, drawn).alpha)
    )
    alpha = cv2.GaussianBlur((shown > EDGE) * np.uint8(255), (3, 3), SOFTNESS)
    return alpha, (covered > COVERED) & (shown < HIDDEN)


def subject_scene(scene: Scene, stencil: Gaussians | None, workspace: Path | None = None) -> Scene:
    """Cut out, and with only the subject's points to start from: the stencil's, if there is one."""
    scene = cut_out(scene, stencil, workspace)
    for view in scene.training_views + scene.held_out_views:  # now, as other threads may load them later
        view.load_photo()
    points, colours = scene.points, scene.point_colours
    if stencil is not None:
        points = stencil.positions[_is_white(stencil)].cpu()
        colours = colours[torch.from_numpy(KDTree(scene.points).query(points)[1])]
    if (kept := in_hull(points, scene.training_views)).sum() < FEWEST_POINTS:
        raise EaglesError("the outlines share no subject; give masks that are white on it in every photo")
    return replace(scene, points=points[kept], point_colours=colours[kept])


def subject_rows(gaussians: Gaussians, cameras: Sequence[Camera], scene: Scene | None) -> Tensor:  # [N] bool
    """Of a finished scene: by the photos' masks if they outline it, and else by what the cameras circle."""
    if scene and scene.training_views and is_outlined(scene.training_views):
        return within_outlines(gaussians, cut_out(scene, None).training_views)
    if not cameras:
        raise EaglesError("the file has no cameras to tell what its subject is; pass --data")
    stencil, empty = stencil_of(gaussians, cameras), []
    subject = replace(stencil, attributes=stencil.attributes[_is_white(stencil)])
    for camera in (within(each, TRIMMING_SIDE) for each in spread_of(cameras)):
        alpha, is_hidden = _outline(stencil, subject, camera)
        empty.append((camera, torch.from_numpy((alpha == 0) & ~is_hidden)))
    return _trimmed(gaussians, _is_white(stencil).cpu(), empty)


def within_outlines(gaussians: Gaussians, views: Sequence[View]) -> Tensor:  # [N] bool
    empty = ((view.camera, is_empty(view.load_photo())) for view in spread_of(views))
    return _trimmed(gaussians, in_hull(gaussians.positions.detach(), views).cpu(), empty)


def _trimmed(gaussians: Gaussians, kept: Tensor, empty: Iterable[tuple[Camera, Tensor]]) -> Tensor:
    """Without those that reach far into each camera's empty pixels, as they would blur the edge."""
    if kept.any():
        weights = ((camera, torch.stack([each, ~each], 2).float()) for camera, each in empty)
        chosen = replace(gaussians, attributes=gaussians.attributes[kept])
        outside, inside = weighted_influence(chosen, weights).cpu().T
        kept = kept.masked_scatter(kept, outside <= MOST_SPILT * (outside + inside))
    if not kept.any():
        raise EaglesError(
            "no Gaussian lies within the outlines; give the --data that the scene was made from"
        )
    return kept
