"""Finding the photos that a scene is to be compared with."""

from dataclasses import replace
from pathlib import Path

from eagles.capture import load_scene
from eagles.errors import EaglesError
from eagles.evaluation.record import run_of
from eagles.model.gaussians import Staging
from eagles.model.scene import Scene, View

DEFAULT_HOLDOUT = 8


def load_capture(ckpt: Path, staging: Staging, data: Path | None = None, holdout: int | None = None) -> Scene:
    """The capture at `data`, or else the one that the run was trained on, in the Gaussians' frame.

    A run is split as it was in training, even if photos have been added since. Other files use `holdout`.
    """
    run = run_of(ckpt)
    if run is None:
        if data is None:
            raise EaglesError(f"{ckpt} is not a run, so it has no photos; pass --data")
        return _moved(load_scene(data, DEFAULT_HOLDOUT if holdout is None else holdout), staging)

    config = run.read_config()
    trained_with, max_width = config.get("holdout", DEFAULT_HOLDOUT), config.get("max_width", 1600)
    if not (isinstance(trained_with, int) and isinstance(max_width, int)):
        raise EaglesError(f"holdout and max_width in {run.config_file} must be whole numbers")
    if holdout not in (None, trained_with):
        raise EaglesError(f"{run.path} was trained with --holdout {trained_with}; leave the option out")
    data = data or Path(str(config.get("data", run.workspace)))
    if not data.exists():
        raise EaglesError(f"the photos of {run.path} are no longer at {data}; pass --data")
    scene = _moved(load_scene(data, trained_with, max_width, run.workspace), staging)
    if not trained_with:
        return scene

    views = {view.name: view for view in scene.training_views + scene.held_out_views}
    if missing := [name for name in staging.cameras if name not in views]:
        raise EaglesError(
            f"{data} lacks {len(missing)} of the photos that {run.path} held out, such as {missing[0]}; "
            "pass --data with the scene that it was trained on"
        )
    held_out = [_seen_by_stored_camera(views.pop(name), staging) for name in staging.cameras]
    return replace(scene, training_views=list(views.values()), held_out_views=held_out)


def _seen_by_stored_camera(view: View, staging: Staging) -> View:
    return replace(view, camera=staging.cameras[view.name].resized(view.camera.width, view.camera.height))


def _moved(scene: Scene, staging: Staging) -> Scene:
    """The capture and the file may each have been recentred."""
    shift = scene.points.new_tensor([old - new for old, new in zip(scene.origin, staging.origin)])

    def move(view: View) -> View:
        pose = view.camera.camera_from_world.clone()
        pose[:3, 3] -= pose[:3, :3] @ shift
        return replace(view, camera=replace(view.camera, camera_from_world=pose))

    return replace(
        scene,
        training_views=[move(view) for view in scene.training_views],
        held_out_views=[move(view) for view in scene.held_out_views],
        points=scene.points + shift,
        origin=staging.origin,
    )
