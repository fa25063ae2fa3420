"""From a run or a splat file to an export or a web page."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from eagles.errors import EaglesError
from eagles.evaluation.record import run_of
from eagles.files import refuse_to_replace, write_whole
from eagles.formats import WRITERS, export_splats, splat_file
from eagles.formats.edits import Box, inside, turned, with_degree
from eagles.formats.packing import neighbourly_order
from eagles.maths.harmonics import MAX_DEGREE
from eagles.model.gaussians import LOG_SCALE, OPACITY_LOGIT, POSITION, ROTATION, Gaussians, Splats
from eagles.model.latents import Decoder, LatentGaussians
from eagles.viewer.framing import USUAL_UP, up_direction
from eagles.viewer.page import page_of
from eagles.viewer.staging import cameras_of, load_staged


@dataclass(frozen=True)
class Edits:
    crop: Box | None = None
    upright: bool = False
    degree: int = MAX_DEGREE

    def trim(self, splats: Splats) -> tuple[Splats, Tensor | slice]:
        """What is left, and which rows that is."""
        rows = inside(splats, self.crop) if self.crop else slice(None)
        gaussians = with_degree(splats.gaussians, self.degree)
        return replace(splats, gaussians=replace(gaussians, attributes=gaussians.attributes[rows])), rows


UNEDITED = Edits()


def export_scene(ckpt: Path, out: Path, edits: Edits, data: Path | None, title: str | None) -> None:
    endings = (*WRITERS, ".html")
    if not out.name.lower().endswith((*endings, ".eagles")):  # `export_splats` has advice for that
        raise EaglesError(f"cannot tell a format from {out}; end it in one of {', '.join(endings)}")
    refuse_to_replace(splat_file(ckpt), out)
    if out.suffix.lower() == ".html":
        write_whole(out, make_page(ckpt, data, edits, title))
        return
    splats, _ = edits.trim(load_staged(ckpt, data)[0])
    if edits.upright:
        if not splats.staging.cameras:
            raise EaglesError(f"{ckpt} has no cameras to tell which way is up; pass --data")
        up = up_direction(list(splats.staging.cameras.values()))
        splats = turned(splats, Rotation.align_vectors(USUAL_UP, up)[0])
    export_splats(splats, out)


def make_page(
    ckpt: Path, data: Path | None = None, edits: Edits = UNEDITED, title: str | None = None
) -> bytes:
    """A `.eagles` file goes in as it is, unless it is trimmed: what is cropped away is not in the page."""
    from eagles import codec

    file, whole = splat_file(ckpt), load_staged(ckpt, data)[0]
    splats, rows = edits.trim(whole)
    if file.suffix.lower() != ".eagles":
        content = codec.encode(_finely_rounded(splats.gaussians), replace(splats.staging, cameras={}))
    elif splats.gaussians.attributes.shape == whole.gaussians.attributes.shape:
        content = file.read_bytes()
    else:
        model, staging = codec.load_latents(file)
        content = codec.encode(_part_of(model, rows, splats.gaussians.attributes.shape[1]), staging)
    run = run_of(ckpt)
    title = title or (run.path.resolve().name if run else ckpt.resolve().stem)
    return page_of(content, title, splats.gaussians, list(cameras_of(splats).values()))


def _part_of(model: LatentGaussians, rows: Tensor | slice, attribute_count: int) -> LatentGaussians:
    weight, bias = model.decoder.weight[:, :attribute_count], model.decoder.bias[:attribute_count]
    used = weight.any(dim=1)
    decoder = replace(model.decoder, weight=weight[used], bias=bias, rounded=model.decoder.rounded[used])
    return replace(model, latents=model.latents[rows][:, used], decoder=decoder)


def _finely_rounded(gaussians: Gaussians) -> LatentGaussians:
    """In steps too small to see, with positions left as floats."""
    attributes = gaussians.attributes[neighbourly_order(gaussians)]
    attributes[:, ROTATION] = torch.nn.functional.normalize(attributes[:, ROTATION])
    steps = torch.full(attributes.shape[1:], 1 / 64)
    steps[POSITION], steps[LOG_SCALE], steps[ROTATION], steps[OPACITY_LOGIT] = 1, 1 / 32, 1 / 256, 1 / 16
    decoder = Decoder(steps.diag(), torch.zeros_like(steps), torch.arange(len(steps)) >= POSITION.stop)
    return LatentGaussians(attributes.div_(steps), decoder, gaussians.antialiased)
