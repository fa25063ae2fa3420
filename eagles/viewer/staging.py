"""Loading a scene together with cameras to see it from."""

from dataclasses import replace
from pathlib import Path

from eagles.errors import EaglesError
from eagles.evaluation.photos import load_capture
from eagles.formats import load_splats
from eagles.model.camera import Camera
from eagles.model.gaussians import Splats
from eagles.model.scene import Scene
from eagles.viewer.framing import cameras_around


def load_staged(
    ckpt: Path, data: Path | None = None, holdout: int | None = None, with_photos: bool = False
) -> tuple[Splats, Scene | None]:
    """With `data` or `with_photos` the capture is loaded too, and its held-out cameras are the staging's."""
    splats = load_splats(ckpt)
    if not len(splats.gaussians):
        raise EaglesError(f"{ckpt} holds no Gaussians; choose another file")
    if not (data or with_photos):
        return splats, None
    scene = load_capture(ckpt, splats.staging, data, holdout)
    stored = [view for view in scene.training_views if view.name in splats.staging.cameras]
    cameras = {view.name: view.camera for view in scene.held_out_views or stored or scene.training_views}
    return replace(splats, staging=replace(splats.staging, cameras=cameras)), scene


def cameras_of(splats: Splats) -> dict[str, Camera]:
    """The staging's, or else a ring around the Gaussians."""
    if splats.staging.cameras:
        return splats.staging.cameras
    return {f"orbit_{index}": camera for index, camera in enumerate(cameras_around(splats.gaussians))}
