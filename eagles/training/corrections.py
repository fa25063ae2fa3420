"""Finding each training photo's faults, in a few estimates during the run.

An estimate renders each view small, and compares it with its photo. Nothing is applied unless photos clearly
disagree: on a sound capture, that freedom only lets the scene drift away from the held-out photos, which are
never corrected.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from msgspec.structs import replace
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from eagles.capture.poses.scattering import positions_and_headings
from eagles.model.camera import Camera
from eagles.model.scene import Scene
from eagles.raster import rasterize
from eagles.training.blocks.borrowing import with_borrowed
from eagles.training.extensions import Saved, Strategy
from eagles.training.faults import tone
from eagles.training.faults.blur import fitted_blur, powers
from eagles.training.faults.motion import SHIFT, TURN, fitted_motions, normal_equations
from eagles.training.faults.transients import transients
from eagles.training.recipe import Correcting, Recipe
from eagles.training.state import State
from eagles.training.targets import Faults, Targets, as_floats

# A scene soon learns to fake each photo's faults, so estimates begin early, and grow further apart.
POSE_ESTIMATES = [round(90 * 1.4**index) for index in range(35)]  # steps
PHOTO_ESTIMATES = [120 * 2**index for index in range(20)]
USUAL_PHOTOS = 300  # with several times as many, estimates come that many times later
LAST_ESTIMATE = 0.75  # of the run
POSES_FOUND_BY = 1000  # steps; poses that agree until then are left alone
ALWAYS_COMPARED = PHOTO_ESTIMATES[0:3:2]  # the others are skipped while no photo has a fault
SAMPLED_PAIRS = 14  # of neighbouring photos, which decide whether all poses are worth estimating
POSE_SIDE, PHOTO_SIDE = 320, 160  # pixels along the longer side, for poses and for the other faults
CELLS, TONE_CELLS = 64, 32  # along each side of a photo, for transients and for tone
VIEWS_AT_ONCE = 64
LEAST_GAIN = 0.045  # the typical gap between neighbours, in log gain, that counts
LEAST_SHADING, SHADING_TRUST = 0.12, 0.6  # the same for shading, and the share of it that is believed
LEAST_TURN, LEAST_PIXELS = 0.001, 0.4  # the same for poses, in radians, and in how far the picture moves
LEAST_BLURRED = 0.04  # of the photos
CLOSE = 0.1  # by `_nearby`; photos further apart differ more by nature
NEIGHBOURS, TONE_NEIGHBOURS, WITNESSES = 24, 8, 8  # photos
SETTLED = 200  # steps; before them, a motion that neighbours share is more likely the poor scene's error
SHIFT_KEPT = 0.8  # a shift fades unless each estimate finds it again
CLIPPED = 0.97  # a white sky stays white at any exposure, so it tells nothing


class Comparison(NamedTuple):
    camera: Camera
    render: Tensor
    image: Tensor  # the render as the photo was shot, so far as that is known
    photo: Tensor  # the image's own where it is masked
    counted: Tensor  # [H, W, 3] bool: neither masked nor clipped
    depth: Tensor


@dataclass(eq=False)
class Corrections(Strategy):
    settings: Correcting
    steps: int
    targets: Targets

    @classmethod
    def of(cls, recipe: Recipe, scene: Scene, targets: Targets) -> Self:
        """Poses from our own bundle adjustment are better than a half-trained scene can judge."""
        poses = recipe.corrections.poses and not scene.is_posed_here
        return cls(replace(recipe.corrections, poses=poses), recipe.steps, targets)

    def setup(self, state: State, scene: Scene, recipe: Recipe) -> None:
        views, zeros = len(scene.training_views), state.latents.new_zeros
        self.motions, self.tones = zeros(views, SHIFT.stop), zeros(views, tone.PARAMETERS)
        self.blurs, self.transients = zeros(views, 2), zeros(views, CELLS, CELLS, dtype=torch.bool)
        self._extent = state.measures.extent

    @property
    def faults(self) -> Faults:
        """They are replaced, never edited."""
        return Faults(self.motions, self.tones, self.blurs, self.transients)

    def load_state_dict(self, saved: Saved, device: torch.device) -> None:
        for name, own in self.faults._asdict().items():
            if name in saved and saved[name].shape == own.shape:  # or else the scene has other photos now
                setattr(self, name, saved[name].to(own, copy=True))

    @torch.no_grad()
    def after_step(self, state: State) -> None:
        settings, views = self.settings, len(self.motions)
        step = state.step / max(views // USUAL_PHOTOS, 1)
        if views < 2 or state.step > LAST_ESTIMATE * self.steps:
            return
        if settings.poses and step in POSE_ESTIMATES and (step < POSES_FOUND_BY or self.motions.any()):
            self._correct_poses(state)
        is_due = step in PHOTO_ESTIMATES and (settings.exposure or settings.blur or settings.transients)
        if is_due and (step in ALWAYS_COMPARED or any(each.any() for each in self.faults[1:])):
            self._correct_photos(state, is_settled=step >= ALWAYS_COMPARED[-1])

    def _correct_poses(self, state: State) -> None:
        def measured(views: list[int]) -> Tensor:
            systems = [
                normal_equations(each.image, each.photo, each.counted, each.depth, each.camera)
                for each in self._compared(state, views, POSE_SIDE)
            ]
            return self.motions[views] + fitted_motions(torch.stack(systems).cpu().double()).to(self.motions)

        neighbours = self._nearby[1]
        sampled, pairs = np.unique(
            neighbours[:: len(neighbours) // SAMPLED_PAIRS + 1, :2], return_inverse=True
        )
        least = max(LEAST_TURN, LEAST_PIXELS / self.targets.views[0].camera.focal[0])
        if self._typical_gap(measured(sampled.tolist())[:, TURN], pairs.reshape(-1, 2)) <= least:
            self.motions = torch.zeros_like(self.motions)
            return
        motions = measured(list(range(len(neighbours))))
        motions -= motions.mean(0)
        motions -= motions[neighbours].mean(1) * min(1, SETTLED / state.step)
        motions[:, SHIFT] *= SHIFT_KEPT
        self.motions = motions

    def _correct_photos(self, state: State, is_settled: bool) -> None:
        settings, views = self.settings, range(len(self.motions))
        grids, spectra, cameras = [], [], []
        for each in self._compared(state, views, PHOTO_SIDE):
            spectra.append(powers(torch.stack([each.render, each.photo])))
            grids.append(_on_grid(each))
            cameras.append(each.camera)
        images, photos, counted, errors, depths = torch.stack(grids).split([3, 3, 3, 1, 1], dim=1)
        if settings.exposure:
            self._correct_tones(images, photos, counted)
        if settings.blur:
            blurs = fitted_blur(*torch.stack(spectra, 1))
            self.blurs = blurs * (blurs.any(1).float().mean() > LEAST_BLURRED)
        if settings.transients:
            # Not only the nearest photos, as someone who lingers is in those too.
            stride = min(len(views) // (5 * WITNESSES) + 1, NEIGHBOURS // WITNESSES)
            witnesses = torch.from_numpy(self._nearby[1][:, 1::stride][:, :WITNESSES])
            self.transients = transients(
                errors[:, 0], depths[:, 0], cameras, witnesses, is_settled, not self.tones.any()
            )

    def _correct_tones(self, *sums: Tensor) -> None:  # each [V, 3, CELLS, CELLS], over the counted pixels
        shown = ~self.transients[:, None]
        images, photos, counted = (
            adaptive_avg_pool2d(each * shown, TONE_CELLS).movedim(1, 3) for each in sums
        )
        cells = [each / counted.clamp_min(1e-6) for each in (images, photos)] + [counted]
        batches = zip(*(each.contiguous().split(VIEWS_AT_ONCE) for each in cells))
        changes, effects = map(torch.cat, zip(*(tone.fitted_tone(*batch) for batch in batches)))
        # A photo of little but sky fits any tone, and must not spoil its neighbours' means.
        measured = (self.tones + changes).nan_to_num(0, 0, 0).clamp(-tone.LARGEST, tone.LARGEST)
        neighbours = self._nearby[1][:, :TONE_NEIGHBOURS]
        tones = torch.zeros_like(measured)
        if self._typical_gap(shading := measured[:, tone.SHADING], neighbours[:, :2]) > LEAST_SHADING:
            # What neighbours share of it is far more likely the scene's own error.
            tones[:, tone.SHADING] = SHADING_TRUST * (shading - shading[neighbours].mean(1))
        log_gains = (effects @ (measured - tones)[..., None])[..., 0]
        log_gains -= log_gains.mean(0)
        exposure = log_gains.mean(1, keepdim=True).expand_as(log_gains)
        parts = exposure, log_gains - exposure  # the second is white balance
        gaps = [self._typical_gap(part, neighbours[:, :2]) for part in parts]
        for gains, gap in zip(parts, gaps):
            tones[:, tone.LOG_GAINS] += (gains - _sheen(gains, neighbours)) * (gap > LEAST_GAIN / 2)
        self.tones = tones.nan_to_num(0, 0, 0).clamp(-tone.LARGEST, tone.LARGEST) * (max(gaps) > LEAST_GAIN)

    def _compared(self, state: State, views: Sequence[int], side: int) -> Iterator[Comparison]:
        gaussians = with_borrowed(state).gaussians()
        for view in views:
            camera = self.targets.camera(view)
            scale = min(side / max(camera.width, camera.height), 1)
            target = self.targets.of(state.step, view, scale)._replace(transients=None)
            camera = camera.resized(target.viewpoint.width, target.viewpoint.height)
            look = self.targets.look(state.step, target.alpha is not None)
            frame = rasterize(gaussians, camera, look, with_depth=True)
            assert frame.depth is not None
            render = frame.image.clamp(0, 1)
            image = target.as_shot(render)
            photo, mask = target.photo_like(image, antialiased=True)
            photo = as_floats(photo) if mask is None else as_floats(photo).where(mask, image)
            counted = torch.maximum(image, photo) < CLIPPED
            counted = counted if mask is None else counted & mask
            yield Comparison(camera, render, image, photo, counted, frame.depth)

    @cached_property
    def _nearby(self) -> tuple[float, np.ndarray]:
        """The typical distance to the next photo by place and heading, and [V, K] the nearest to each."""
        positions, headings = positions_and_headings(self.targets.views)
        places = np.hstack([positions / self._extent, headings])
        distances, neighbours = KDTree(places).query(places, min(NEIGHBOURS, len(places)))
        return float(np.median(distances[:, 1])), neighbours

    def _typical_gap(self, rows: Tensor, pairs: np.ndarray) -> float:
        ones, others = rows[torch.from_numpy(pairs).T]
        return float((ones - others).norm(dim=1).quantile(0.5)) / max(1, self._nearby[0] / CLOSE) ** 0.5


def _on_grid(each: Comparison) -> Tensor:  # [11, CELLS, CELLS]
    """Image and photo where they count, the share that does, the error, and the depth."""
    counted = each.counted.float()
    errors = (each.photo - each.image).abs() @ counted.new_full((3, 1), 1 / 3)
    planes = [each.image * counted, each.photo * counted, counted, errors, each.depth[..., None]]
    return adaptive_avg_pool2d(torch.cat(planes, 2)[None].movedim(3, 1), CELLS)[0]


def _sheen(log_gains: Tensor, neighbours: np.ndarray) -> Tensor:  # [V, 3], [V, K] -> [V, 3]
    """The brightness that neighbouring photos share beyond what chance explains. The scene is to learn it."""
    (views, each), shared = neighbours.shape, log_gains[neighbours].mean(1)
    by_chance = (log_gains - shared).square().mean() * (1 - each / views) / (each - 1)
    by_chance *= 1 + 2 * each / views  # few photos share much by luck
    return shared * (2.5 * (1 - by_chance / shared.square().mean())).nan_to_num().clamp(0, 1)
