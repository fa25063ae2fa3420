"""Keeping a subject's Gaussians inside its visual hull, so that none hides in front of one camera."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from eagles.model.scene import Photo, View
from eagles.training.extensions import Strategy
from eagles.training.recipe import Schedule
from eagles.training.state import State

ROUNDS = Schedule(every=0.125, floor=50, before=0.8)
SAMPLED_VIEWS, FAINTEST = 48, 0.012
MOST_OUTSIDE = 0.3  # of the photos that show a point; thin parts miss their outlines in some
FEWEST_SHOWING = 0.1  # of all photos


@dataclass(eq=False)
class Carving(Strategy):
    steps: int
    views: list[View]

    def after_step(self, state: State) -> None:
        if state.step == 1 or state.step in ROUNDS.steps(self.steps):
            state.edit_rows(in_hull(state.shapes().positions, self.views))
        elif state.step == self.steps:  # what training faded out would still show against a plain colour
            state.edit_rows(state.shapes().opacity_logits.sigmoid() > FAINTEST)


def in_hull(points: Tensor, views: Sequence[View]) -> Tensor:  # [N, 3] -> [N] bool
    views = views[:: len(views) // SAMPLED_VIEWS + 1]
    shown, outside = points.new_zeros(2, len(points))
    for view in views:
        pixels, _, is_shown = view.camera.project(points)
        columns, rows = pixels.where(is_shown[:, None], 0).long().T
        shown += is_shown
        outside += is_shown & is_empty(view.load_photo()).to(points.device)[rows, columns]
    return (outside <= MOST_OUTSIDE * shown) & (shown >= FEWEST_SHOWING * len(views))


def is_empty(photo: Photo) -> Tensor:  # [H, W] bool
    if photo.alpha is None:
        return torch.zeros(photo.pixels.shape[:2], dtype=torch.bool)
    return photo.alpha < 128 if photo.mask is None else (photo.alpha < 128) & photo.mask
