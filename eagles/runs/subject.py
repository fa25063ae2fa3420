"""A run keeps the stencil that outlines its subject, so that resuming and scoring see the same photos."""

import torch

from eagles.errors import EaglesError
from eagles.formats import export_splats, load_splats
from eagles.model.gaussians import Gaussians, Splats
from eagles.model.scene import Scene
from eagles.runs.folder import RunFolder
from eagles.subject.silhouettes import cut_out, is_outlined, subject_scene


def subject_to_train(run: RunFolder, scene: Scene, seed: int, device: torch.device, is_begun: bool) -> Scene:
    from eagles.subject.preview import find_stencil  # which scoring has no need to import

    if not is_begun:
        run.stencil_file.unlink(missing_ok=True)
        if (stencil := find_stencil(scene, seed, device)) is not None:
            export_splats(Splats(stencil), run.stencil_file)
    return subject_scene(scene, _stencil(run, scene), run.workspace)


def shows_a_subject(run: RunFolder | None) -> bool:
    return run is not None and bool(run.read_config().get("subject"))


def as_trained(run: RunFolder, scene: Scene) -> Scene:
    """The capture, cut down to its subject if the run was."""
    return cut_out(scene, _stencil(run, scene), run.workspace) if shows_a_subject(run) else scene


def _stencil(run: RunFolder, scene: Scene) -> Gaussians | None:
    if run.stencil_file.exists():
        return load_splats(run.stencil_file).gaussians
    if not is_outlined(scene.training_views or scene.held_out_views):
        raise EaglesError(
            f"{run.path} has lost its masks or {run.stencil_file}; put them back, or train anew"
        )
    return None
