"""Fitting each training photo's exposure, white balance and pose, in a few estimates during the run.

An estimate renders each view small, and solves for the gains and motion that best bring it onto its photo.
Nothing is applied unless photos clearly disagree: on a sound capture, that freedom only lets the scene drift
away from the held-out photos, which are never corrected.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from eagles.capture.poses.scattering import positions_and_headings
from eagles.model.camera import Camera
from eagles.model.gaussians import Gaussians
from eagles.model.scene import Scene
from eagles.raster import rasterize
from eagles.training.blocks.borrowing import with_borrowed
from eagles.training.extensions import Saved, Strategy
from eagles.training.recipe import Correcting, Recipe
from eagles.training.state import State
from eagles.training.targets import LOG_GAINS, MOTION, SHIFT, TURN, Targets, as_floats

# A scene soon learns to fake each photo's faults, so estimates begin early, and grow further apart.
ESTIMATES = {round(90 * 1.4**index) for index in range(35)}  # steps
LAST_ESTIMATE = 0.75  # of the run
FOUND_BY = 1000  # steps; photos that agree until then are left alone
SAMPLED_PAIRS = 14  # of neighbouring photos, which decide whether all are worth estimating
LONGEST_SIDE = 320  # pixels
LEAST_GAIN, LEAST_TURN = 0.045, 0.001  # typical gaps between neighbours, in log gain and radians, that count
LEAST_PIXELS = 0.4  # that such a turn must also move the picture by
CLOSE = 0.1  # by `_neighbours`; photos further apart differ more by nature
GAIN_NEIGHBOURS, POSE_NEIGHBOURS = 8, 24  # photos
SETTLED = 200  # steps; before them, a motion that neighbours share is more likely the poor scene's error
SHIFT_DOUBT = 0.3  # a shift looks much like a turn, so it is damped by this share of its own evidence
SHIFT_KEPT = 0.8  # and it fades unless each estimate finds it again
NOISE = 0.03  # errors beyond it count as their size, not their square
CLIPPED = 0.97  # a white sky stays white at any exposure, so it tells nothing


@dataclass(eq=False)
class Corrections(Strategy):
    settings: Correcting
    steps: int
    targets: Targets

    @classmethod
    def of(cls, recipe: Recipe, scene: Scene, targets: Targets) -> Self:
        """Poses from our own bundle adjustment are better than a half-trained scene can judge."""
        poses = recipe.corrections.poses and not scene.is_posed_here
        return cls(Correcting(recipe.corrections.exposure, poses), recipe.steps, targets)

    def setup(self, state: State, scene: Scene, recipe: Recipe) -> None:
        self.values = state.latents.new_zeros(len(scene.training_views), SHIFT.stop)  # replaced, never edited

    def load_state_dict(self, saved: Saved, device: torch.device) -> None:
        super().load_state_dict(saved, device)
        if self.values.shape != (len(self.targets.views), SHIFT.stop):  # the scene has other photos now
            self.values = torch.zeros(len(self.targets.views), SHIFT.stop, device=device)
        self.values = self.values.float()

    def after_step(self, state: State) -> None:
        settings, views = self.settings, len(self.values)
        if views < 2 or state.step not in ESTIMATES or state.step > LAST_ESTIMATE * self.steps:
            return
        if not (settings.exposure or settings.poses) or (state.step > FOUND_BY and not self.values.any()):
            return
        applied, gaussians = self.values, with_borrowed(state).gaussians()
        distances, neighbours = self._neighbours(state)
        exposure, tint, poses = self._disagreements(state, gaussians, distances, neighbours)
        if not (exposure or tint or poses):
            self.values = torch.zeros_like(applied)
            return
        measured = applied + self._estimate(state, gaussians, range(views))
        measured -= measured.mean(0)
        brightness, hue = (
            part - _sheen(part, neighbours[:, :GAIN_NEIGHBOURS]) for part in _apart(measured[:, LOG_GAINS])
        )
        measured[:, LOG_GAINS] = brightness * exposure + hue * tint
        measured[:, MOTION] -= measured[neighbours, MOTION].mean(1) * min(1, SETTLED / state.step)
        measured[:, MOTION] *= poses
        measured[:, SHIFT] *= SHIFT_KEPT
        self.values = measured

    def _disagreements(
        self, state: State, gaussians: Gaussians, distances: np.ndarray, neighbours: np.ndarray
    ) -> tuple[bool, bool, bool]:
        """Whether a sample of neighbouring photos clearly differ in exposure, white balance and pose."""
        settings, sampled = self.settings, np.s_[:: len(neighbours) // SAMPLED_PAIRS + 1, :2]
        estimated, pairs = np.unique(neighbours[sampled], return_inverse=True)
        sample = self.values[estimated] + self._estimate(state, gaussians, estimated.tolist())
        ones, others = sample.cpu()[torch.from_numpy(pairs).view(-1, 2).T]
        gaps = (ones - others) / max(1, np.median(distances[sampled][:, 1]) / CLOSE) ** 0.5
        least_turn = max(LEAST_TURN, LEAST_PIXELS / self.targets.views[0].camera.focal[0])
        brightness, hue = _apart(gaps[:, LOG_GAINS])
        return (
            settings.exposure and _typical(brightness) > LEAST_GAIN,
            settings.exposure and _typical(hue) > LEAST_GAIN,
            settings.poses and _typical(gaps[:, TURN]) > least_turn,
        )

    def _neighbours(self, state: State) -> tuple[np.ndarray, np.ndarray]:  # each [V, K]
        """Distances and indices of the photos taken from nearest by, and most nearly the same way."""
        positions, headings = positions_and_headings(self.targets.views)
        places = np.hstack([positions / state.measures.extent, headings])
        return KDTree(places).query(places, min(POSE_NEIGHBOURS, len(places)))

    @torch.no_grad()
    def _estimate(
        self, state: State, gaussians: Gaussians, views: Sequence[int]
    ) -> Tensor:  # [len(views), 9]
        """What should be added to each view's corrections."""
        systems = []
        for view in views:
            camera = self.targets.camera(view)
            scale = min(LONGEST_SIDE / max(camera.width, camera.height), 1)
            target = self.targets.of(state.step, view, scale)
            camera = camera.resized(target.viewpoint.width, target.viewpoint.height)
            look = self.targets.look(state.step, target.alpha is not None)
            frame = rasterize(gaussians, camera, look, with_depth=True)
            assert frame.depth is not None
            image = target.exposed(frame.image).clamp(0, 1)
            photo, mask = target.photo_like(image, antialiased=True)
            photo = as_floats(photo) if mask is None else as_floats(photo).where(mask, image)
            counted = torch.maximum(image, photo) < CLIPPED
            counted = counted if mask is None else counted & mask
            systems.append(_normal_equations(image, photo, counted, frame.depth, camera))
        return _solved(torch.stack(systems).cpu().double()).to(self.values)


def _apart(log_gains: Tensor) -> tuple[Tensor, Tensor]:  # each [V, 3]
    """What the channels have in common, which is exposure, and the rest, which is white balance."""
    brightness = log_gains.mean(1, keepdim=True).expand_as(log_gains)
    return brightness, log_gains - brightness


def _sheen(log_gains: Tensor, neighbours: np.ndarray) -> Tensor:  # [V, 3], [V, K] -> [V, 3]
    """The brightness that neighbouring photos share beyond what chance explains. The scene is to learn it."""
    (views, each), shared = neighbours.shape, log_gains[neighbours].mean(1)
    by_chance = (log_gains - shared).square().mean() * (1 - each / views) / (each - 1)
    by_chance *= 1 + 2 * each / views  # few photos share much by luck
    return shared * (2.5 * (1 - by_chance / shared.square().mean())).nan_to_num().clamp(0, 1)


def _normal_equations(image: Tensor, photo: Tensor, counted: Tensor, depth: Tensor, camera: Camera) -> Tensor:
    """[9, 10], of the weighted least squares for log gains, turn and shift, with the right-hand side last."""
    (fx, fy), (cx, cy), both = camera.focal, camera.principal_point, (image + photo) / 2
    x = (torch.arange(1.5, camera.width - 1, device=image.device)[None, :, None] - cx) / fx
    y = (torch.arange(1.5, camera.height - 1, device=image.device)[:, None, None] - cy) / fy
    # How a pixel changes as what it shows moves along the camera's axes, at a depth of one.
    by_x = (both[1:-1, :-2] - both[1:-1, 2:]) * (fx / 2)
    by_y = (both[:-2, 1:-1] - both[2:, 1:-1]) * (fy / 2)
    by_z, nearness = -(by_x * x + by_y * y), (1 / depth[1:-1, 1:-1, None]).nan_to_num(0, 0, 0)
    error = (photo - image)[1:-1, 1:-1]
    gains = [both[1:-1, 1:-1] * channel for channel in torch.eye(3, device=image.device)]
    turns = [y * by_z - by_y, by_x - x * by_z, x * by_y - y * by_x]
    terms = torch.stack([*gains, *turns, by_x * nearness, by_y * nearness, by_z * nearness, error])
    terms = (terms * (counted[1:-1, 1:-1] * (error.abs() + NOISE).rsqrt())).flatten(1)
    return terms[:-1] @ terms.T


def _solved(systems: Tensor) -> Tensor:  # [V, 9, 10] -> [V, 9]
    left, right = systems.nan_to_num(0, 0, 0).split([9, 1], dim=2)
    evidence = left.diagonal(dim1=1, dim2=2)
    damping = 0.01 * evidence.mean(0) + 1e-30 + torch.zeros_like(evidence)  # for a photo that shows little
    damping[:, SHIFT] += SHIFT_DOUBT * evidence[:, SHIFT].amax(1, keepdim=True)
    return torch.linalg.solve(left + damping.diag_embed(), right)[..., 0]


def _typical(vectors: Tensor) -> float:
    return float(vectors.norm(dim=1).quantile(0.5))
