"""From a run or a splat file to an export or a web page."""

import logging
import math
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from eagles.errors import EaglesError
from eagles.files import write_whole
from eagles.files.outputs import check_output
from eagles.formats import WRITERS, export_points, export_splats
from eagles.formats.edits import Box, in_box, inside, scaled, turned, with_degree
from eagles.maths.harmonics import MAX_DEGREE
from eagles.model.camera import Camera
from eagles.model.gaussians import FARTHEST, Metadata, Splats
from eagles.model.scene import Scene
from eagles.rendering.framing import faces_a_subject, positions_of, standing, subject
from eagles.rendering.viewpoints import Viewpoint
from eagles.runs.folder import GIVEN_SCENE, RunFolder, inputs_of, run_of, splat_file
from eagles.runs.loading import capture_cameras, load_with_cameras, up_for
from eagles.runs.photos import load_capture
from eagles.runs.subject import shows_a_subject
from eagles.subject.silhouettes import subject_rows
from eagles.web.embedding import finely_rounded_file, moved, public_file, public_shift
from eagles.web.page import INDEX, Page, Presentation, view_of
from eagles.web.site import write_site
from eagles.web.stage import Capture

log = logging.getLogger(__name__)

AXES = {
    sign + name: float(f"{sign}1") * axis for name, axis in zip("xyz", np.eye(3)) for sign in ("", "+", "-")
}
MOST_SCALING = 1e9  # either way
LARGE_PAGE = 50_000_000  # bytes


@dataclass(frozen=True)
class Edits:
    """Places and directions are the input's, whatever the other edits do."""

    crop: Box | None = None
    up: str | None = None  # as `--up` takes it
    scale: float | None = None
    degree: int = MAX_DEGREE
    points: bool = False
    subject: bool = False

    def trim(self, ckpt: Path, splats: Splats, scene: Scene | None) -> tuple[Splats, Tensor | slice]:
        """What is left, and which rows that is."""
        rows = inside(splats, self.crop) if self.crop else slice(None)
        if self.subject:
            rows = _in_subject(ckpt, splats, scene) & (rows if isinstance(rows, Tensor) else True)
        gaussians = with_degree(splats.gaussians, self.degree)
        return replace(splats, gaussians=replace(gaussians, attributes=gaussians.attributes[rows])), rows

    def up_of(self, ckpt: Path, splats: Splats, scene: Scene | None) -> np.ndarray:  # [3]
        if self.up == "auto" and not (splats.staging.cameras or splats.staging.up):
            raise EaglesError(
                f"{ckpt} has no cameras to tell which way is up; pass --data, or an axis as in --up z"
            )
        if self.up in (None, "auto"):
            return up_for(ckpt, splats, scene)
        up = AXES.get(self.up.lower(), _vector(self.up))
        if up is None or not np.linalg.norm(up) > 0:
            raise EaglesError(
                f"--up takes x, y, z, -x, -y, -z, auto or a direction as X,Y,Z, not {self.up!r}"
            )
        return up / np.linalg.norm(up)


UNEDITED, PLAIN = Edits(), Presentation()


def _in_subject(ckpt: Path, splats: Splats, scene: Scene | None) -> Tensor:  # [N] bool
    cameras = capture_cameras(ckpt, splats, scene)
    if scene is None and run_of(ckpt):
        with suppress(EaglesError):  # its photos may be gone, and only their masks are wanted
            scene = load_capture(ckpt, splats.staging)
    return subject_rows(splats.gaussians, cameras, scene)


def _vector(text: str) -> np.ndarray | None:  # [3]
    with suppress(ValueError):
        numbers = np.array([float(word) for word in text.split(",")])
        if len(numbers) == 3 and (abs(numbers) < FARTHEST).all():
            return numbers
    return None


def scale_from(first: str, second: str, metres: float) -> float:
    """What brings two points, each as X,Y,Z or a link that looks at it, that far apart."""
    start, end = (
        Viewpoint.from_link(each).target if "=" in each else _vector(each) for each in (first, second)
    )
    if start is None or end is None:
        raise EaglesError(
            "--distance takes two points, each as X,Y,Z or a link from the page, and then metres"
        )
    length = math.dist(start, end)
    if not length / MOST_SCALING < metres < length * MOST_SCALING:
        raise EaglesError(
            f"points {length:g} apart cannot be made {metres:g} m apart; "
            "give --distance two different points and a length above 0"
        )
    return metres / length


def export_scene(
    ckpt: Path, out: Path, edits: Edits, data: Path | None, presentation: Presentation, overwrite: bool
) -> int:
    """Returns how many bytes it wrote."""
    endings = (*WRITERS, ".html")
    if out.name.lower().endswith((*endings, ".eagles")) or edits.points:  # each has advice for a wrong ending
        check_output(out, overwrite, inputs_of(ckpt, data))
    elif out.is_dir() or not out.suffix:
        check_output(out / INDEX, overwrite, inputs_of(ckpt, data))
        return write_site(out, page_for(ckpt, data, edits, presentation))
    else:
        raise EaglesError(f"cannot tell a format from {out}; end it in one of {', '.join(endings)}")
    if out.suffix.lower() == ".html" and not edits.points:
        write_whole(out, make_page(ckpt, data, edits, presentation))
        if out.stat().st_size > LARGE_PAGE:
            log.info(
                "Every reader downloads all of this page; with a folder as --out, they fetch what is near"
            )
    else:
        _export_splats(ckpt, out, edits, data, presentation)
    return out.stat().st_size


def _export_splats(
    ckpt: Path, out: Path, edits: Edits, data: Path | None, presentation: Presentation
) -> None:
    if presentation.links or presentation.background:
        raise EaglesError("only a web page keeps --viewpoints and --background; write an .html")
    splats, scene = load_with_cameras(ckpt, data)
    splats, _ = edits.trim(ckpt, splats, scene)  # each edit lets go of its input, to spare memory
    splats = replace(splats, staging=replace(splats.staging, holdout=_holdout(run_of(ckpt), splats.staging)))
    if edits.up is not None:
        up = edits.up_of(ckpt, splats, scene)
        declared = splats.staging.up and tuple(up.tolist())  # what the file says gives way
        splats = turned(replace(splats, staging=replace(splats.staging, up=declared)), standing(up))
    if edits.scale:
        splats = scaled(splats, edits.scale)
    (export_points if edits.points else export_splats)(splats, out)


def _holdout(run: RunFolder | None, metadata: Metadata) -> int | None:
    """K, if it is certain that loading the scene with it holds out only photos that were never trained on."""
    if run is None or metadata.trained_on:
        return 0 if metadata.trained_on else metadata.holdout
    config = run.read_config()
    return None if "start_from" in config or config.get("data") == GIVEN_SCENE else config.get("holdout")


def make_page(
    ckpt: Path, data: Path | None = None, edits: Edits = UNEDITED, presentation: Presentation = PLAIN
) -> bytes:
    return page_for(ckpt, data, edits, presentation).as_one_file()


def page_for(ckpt: Path, data: Path | None, edits: Edits, presentation: Presentation) -> Page:
    """What is cropped away is not in the page. It keeps the file's frame, so its links suit every command."""
    if edits.scale:
        log.warning("A web page shows no lengths, so --distance changes nothing in it")
    file, run, (splats, scene) = splat_file(ckpt), run_of(ckpt), load_with_cameras(ckpt, data)
    title = presentation.title or (run.path.resolve().name if run else ckpt.resolve().stem)
    up, shift = edits.up_of(ckpt, splats, scene), public_shift(splats.gaussians)
    views, path = list(splats.staging.cameras.values()), capture_cameras(ckpt, splats, scene)
    is_cut_out = bool(views and edits.crop and _cuts_out(edits.crop, splats, views))
    is_cut_out |= edits.subject or shows_a_subject(run)
    capture = Capture([each.moved(shift) for each in views], [each.moved(shift) for each in path], is_cut_out)
    splats, rows = edits.trim(ckpt, splats, scene)
    if shift.any():
        splats = Splats(moved(splats.gaussians, shift))
    view = view_of(presentation, splats.gaussians, capture, up)
    if shift.any() or file.suffix.lower() != ".eagles":
        return Page(title, view, finely_rounded_file(splats.gaussians))
    del splats  # to spare memory
    return Page(title, view, public_file(file, rows, edits.degree))


def _cuts_out(box: Box, whole: Splats, cameras: list[Camera]) -> bool:
    """Whether the box leaves out most of the cameras, or what they face, and so does more than tidy."""
    parts = [positions_of(cameras)]
    if faces_a_subject(whole.gaussians, cameras):
        parts.append(subject(whole.gaussians, cameras)[None])
    return any(
        in_box(torch.from_numpy(part), box, whole.staging.origin).double().mean() < 0.5 for part in parts
    )
