"""Finding the photos that a scene is to be compared with."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from eagles.capture import load_scene
from eagles.capture.defaults import HOLDOUT, MAX_WIDTH
from eagles.capture.fingerprints import thumbnail_of
from eagles.errors import EaglesError
from eagles.evaluation.measurement import Photos
from eagles.model.camera import Camera
from eagles.model.gaussians import Metadata
from eagles.model.scene import Scene, View
from eagles.runs.folder import GIVEN_SCENE, run_of
from eagles.runs.held_out import kept_held_out
from eagles.runs.subject import as_trained


def load_capture(
    ckpt: Path,
    metadata: Metadata,
    data: Path | None = None,
    holdout: int | None = None,
    max_width: int | None = None,
) -> Scene:
    """The capture at `data`, or else the one that the run was trained on, in the Gaussians' frame.

    The held-out photos are those that the file names, even if others have been added since training.
    `holdout` splits the capture anew, which a run does not allow.
    """
    run, max_width = run_of(ckpt), metadata.max_width or MAX_WIDTH if max_width is None else max_width
    if run is None:
        if data is None:
            raise EaglesError(f"{ckpt} is not a run, so it has no photos; pass --data")
        every = next(each for each in (holdout, metadata.holdout, HOLDOUT) if each is not None)
        scene = _moved(load_scene(data, every, max_width), metadata)
        return _split_as_stored(scene, metadata, data) if holdout is None and metadata.cameras else scene

    if run.read_config().get("data") == GIVEN_SCENE and data in (None, run.workspace):
        if (holdout, max_width) != (None, metadata.max_width or MAX_WIDTH):
            raise EaglesError(f"{run.path} keeps only its held-out photos, at one size; pass --data")
        return kept_held_out(run, metadata)
    trained_with = run.read_config().get("holdout")
    if not isinstance(trained_with, int):
        raise EaglesError(f"{run.config_file} must give holdout as a whole number")
    if holdout not in (None, trained_with):
        raise EaglesError(f"{run.path} was trained with --holdout {trained_with}; leave the option out")
    if data is None:
        data = run.data()
        if not data.exists():
            raise EaglesError(f"the photos of {run.path} are no longer at {data}; pass --data")
    scene = _moved(load_scene(data, trained_with, max_width, run.workspace), metadata)
    return as_trained(run, _split_as_stored(scene, metadata, data))


def may_be_trained_on(metadata: Metadata, scene: Scene, holdout: int | None) -> bool:
    """Whether the file fails to show that its training left out the scene's held-out photos."""
    if metadata.cameras:
        return metadata.trained_on or any(view.name not in metadata.cameras for view in scene.held_out_views)
    return not metadata.holdout or (holdout or 0) % metadata.holdout > 0


def photos_scored(scene: Scene, stamp: str, is_doubtful: bool) -> Photos:
    pixels = hashlib.sha256()
    for view in scene.held_out_views:
        for layer in vars(view.load_photo()).values():
            pixels.update(b"" if layer is None else layer.contiguous().numpy().data)
    first = min(scene.training_views + scene.held_out_views, key=lambda view: view.name, default=None)
    size = largest_size(view.camera for view in scene.held_out_views)
    return Photos(
        len(scene.held_out_views),
        size,
        stamp,
        pixels.hexdigest(),
        thumbnail_of(first) if first else None,
        is_doubtful,
    )


def largest_size(cameras: Iterable[Camera]) -> tuple[int, int]:
    return max(((camera.width, camera.height) for camera in cameras), default=(0, 0))


def _split_as_stored(scene: Scene, metadata: Metadata, data: Path) -> Scene:
    if metadata.trained_on:
        return replace(scene, training_views=scene.training_views + scene.held_out_views, held_out_views=[])
    views = {view.name: view for view in scene.training_views + scene.held_out_views}
    if missing := [name for name in metadata.cameras if name not in views]:
        raise EaglesError(
            f"{data} lacks {len(missing)} of the held-out photos, such as {missing[0]}; "
            "pass --data with the scene that was trained on"
        )
    held_out = []
    for name, camera in metadata.cameras.items():
        view = views.pop(name)
        held_out.append(replace(view, camera=camera.resized(view.camera.width, view.camera.height)))
    return replace(scene, training_views=list(views.values()), held_out_views=held_out)


def _moved(scene: Scene, metadata: Metadata) -> Scene:
    """The capture and the file may each have been recentred."""
    shift = scene.points.new_tensor([old - new for old, new in zip(scene.origin, metadata.origin)])

    def move(view: View) -> View:
        return replace(view, camera=view.camera.moved(shift))

    return replace(
        scene,
        training_views=[move(view) for view in scene.training_views],
        held_out_views=[move(view) for view in scene.held_out_views],
        points=scene.points + shift,
        origin=metadata.origin,
    )
