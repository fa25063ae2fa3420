"""Starting from trained Gaussians: bringing them into a scene's frame, and keeping its scores honest."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from eagles.capture.fingerprints import SAME_LEVEL, SceneFingerprints, key_of, read_fingerprints, thumbnail_of
from eagles.errors import EaglesError
from eagles.evaluation.measurement import MISMATCH
from eagles.evaluation.scores import score_each_view
from eagles.formats.edits import turned
from eagles.model.camera import Camera
from eagles.model.gaussians import Gaussians, Splats
from eagles.model.scene import Scene, View
from eagles.runs.folder import run_of
from eagles.runs.loading import load
from eagles.subject.silhouettes import within_outlines

log = logging.getLogger(__name__)

CHECKED_PHOTOS = 8
AGREEING = 0.1  # the most by which shared cameras may typically differ once aligned, in radians and spreads
ALIGNED = 1e-5  # the same; nearer than this, the Gaussians are left exactly as they are

Pose = tuple[np.ndarray, np.ndarray]  # [3, 3] camera from world, and [3] position


@dataclass(frozen=True, eq=False)
class WarmStart:
    splats: Splats
    fingerprints: SceneFingerprints | None = None  # of its scene, if it is a run

    @classmethod
    def of(cls, source: Splats | Path | str) -> Self:
        if isinstance(source, Splats):
            return cls(source)
        run = run_of(path := Path(source).expanduser())
        return cls(load(path), read_fingerprints(run.fingerprints_file) if run else None)

    def split(self, scene: Scene) -> Scene:
        """A photo that the Gaussians were trained on cannot be held out, wherever it now falls by name."""
        asked, stored = {key_of(view.name) for view in scene.held_out_views}, self.splats.staging
        if not asked:
            return scene
        if self.fingerprints:
            held_out = self._unseen(scene, asked, self.fingerprints)
        elif self._shared_poses(scene):
            held_out = set() if stored.trained_on else set(map(key_of, stored.cameras))
        else:
            held_out = asked
        if moved := len(asked - held_out):
            log.info(f"{moved} photos are not held out, as the start has been trained on them, or may have")
        if self.may_be_trained_on(scene):
            log.warning(
                "The start may have been trained on the held-out photos, which would flatter the scores"
            )
        return holding_out(scene, held_out)

    def may_be_trained_on(self, scene: Scene) -> bool:
        """Whether nothing shows which of the scene's photos it has seen."""
        return not self._shared_poses(scene) or bool(
            self.fingerprints and self.fingerprints.may_be_trained_on
        )

    def gaussians_for(self, scene: Scene, device: torch.device) -> Gaussians:
        """In the scene's frame. Poses that were found again are in another, which shared photos give away."""
        if not len(self.splats.gaussians):
            raise EaglesError("the start holds no Gaussians; choose another file")
        similarity = _similarity(self._shared_poses(scene))
        shift = np.subtract(self.splats.staging.origin, scene.origin)
        gaussians = _transformed(self.splats, *similarity or (Rotation.identity(), 1.0, shift)).to(device)
        views = scene.training_views[:: len(scene.training_views) // CHECKED_PHOTOS + 1]
        uncut = [view.uncut for view in views if view.uncut]
        if similarity is None:
            scores = [
                *score_each_view(gaussians, views).values(),
                *score_each_view(gaussians, uncut).values(),
            ]
            if (best := max((each["psnr"] for each in scores), default=MISMATCH)) < MISMATCH:
                raise EaglesError(
                    f"the start scores at most {best:.1f} dB on these photos, so it is of another scene or "
                    "frame; give the --data that it was trained on, or start from its run or .eagles file"
                )
        if uncut:
            rows = within_outlines(gaussians, scene.training_views)
            return replace(gaussians, attributes=gaussians.attributes[rows])
        return gaussians

    @property
    def trained_thumbnails(self) -> list[str]:
        then = self.fingerprints
        return [*then.trained_earlier, *(each.thumbnail for each in then.training.values())] if then else []

    def _unseen(self, scene: Scene, asked: set[str], then: SceneFingerprints) -> set[str]:
        """The photos that it held out, and those of `asked` that are new to it and to its own starts."""
        views = {key_of(view.name): view for view in scene.training_views + scene.held_out_views}
        former = _former_names(views, then)
        new = {key: views[key] for key in asked - former.keys()}
        seen = _matches(new, dict(enumerate(then.trained_earlier)))
        return {key for key, name in former.items() if name in then.held_out} | (new.keys() - seen.keys())

    def _shared_poses(self, scene: Scene) -> list[tuple[Pose, Pose]]:
        """Then and now, for each photo that both have."""
        views = {key_of(view.name): view for view in scene.training_views + scene.held_out_views}
        then = {key_of(name): _pose(camera) for name, camera in self.splats.staging.cameras.items()}
        former = {key: key for key in views if key in then}
        if prints := self.fingerprints:
            known, former = prints.training | prints.held_out, _former_names(views, prints)
            then = {name: (np.array(each.rotation), np.array(each.position)) for name, each in known.items()}
        return [(then[name], _pose(views[key].camera)) for key, name in sorted(former.items())]


def _former_names(views: dict[str, View], then: SceneFingerprints) -> dict[str, str]:
    """By what each photo shows, as they may have been renumbered; or else by its name."""
    thumbnails = {name: each.thumbnail for name, each in (then.training | then.held_out).items()}
    return {key: key for key in views if key in thumbnails} | _matches(views, thumbnails)


def _matches[Name](views: dict[str, View], thumbnails: dict[Name, str]) -> dict[str, Name]:
    """For each view that looks like any of them, the one that it is most like."""
    if not (views and thumbnails):
        return {}
    then, now = (
        np.array([list(bytes.fromhex(each)) for each in texts])
        for texts in (thumbnails.values(), (thumbnail_of(view) for view in views.values()))
    )
    names, nearest = list(thumbnails), KDTree(then).query(now)[1]
    is_alike = np.abs(then[nearest] - now).max(1) <= SAME_LEVEL
    return {key: names[place] for key, place, alike in zip(views, nearest, is_alike) if alike}


def holding_out(scene: Scene, keys: set[str]) -> Scene:
    views = sorted(scene.training_views + scene.held_out_views, key=lambda view: view.name)
    if not (training := [view for view in views if key_of(view.name) not in keys]):
        raise EaglesError("the start held out every one of these photos; add others, or give --holdout 0")
    return replace(
        scene, training_views=training, held_out_views=[v for v in views if key_of(v.name) in keys]
    )


def _pose(camera: Camera) -> Pose:
    return camera.camera_from_world[:3, :3].double().numpy(), camera.position.double().numpy()


def _similarity(pairs: list[tuple[Pose, Pose]]) -> tuple[Rotation, float, np.ndarray] | None:
    """The turn, scale and shift that take the old cameras to the new, if there are enough and they agree."""
    if len(pairs) < 2:
        return None
    turns = Rotation.from_matrix([new[0].T @ old[0] for old, new in pairs])
    turn = turns.mean()
    before, after = turn.apply([old[1] for old, _ in pairs]), np.array([new[1] for _, new in pairs])
    old_spread, spread = (np.median(np.linalg.norm(each - each.mean(0), axis=1)) for each in (before, after))
    if not (old_spread and spread):
        return None
    scale = float(spread / old_spread)
    shift = np.median(after - scale * before, axis=0)
    misfits = (
        np.linalg.norm(scale * before + shift - after, axis=1) / spread + (turns * turn.inv()).magnitude()
    )
    if np.median(misfits) > AGREEING:
        return None
    is_same = max(turn.magnitude(), abs(scale - 1), float(np.linalg.norm(shift) / spread)) < ALIGNED
    return (Rotation.identity(), 1.0, np.zeros(3)) if is_same else (turn, scale, shift)


def _transformed(splats: Splats, turn: Rotation, scale: float, shift: np.ndarray) -> Gaussians:
    gaussians = replace(
        splats.gaussians, attributes=splats.gaussians.attributes.detach().to("cpu", copy=True)
    )
    if turn.magnitude():
        gaussians = turned(Splats(gaussians), turn).gaussians
    gaussians.positions.mul_(scale).add_(torch.from_numpy(shift))
    gaussians.log_scales.add_(np.log(scale))
    return gaussians
