"""Reading and writing the splat files of other tools.

Containers are left to plyfile, Pillow, zipfile, gzip and zstandard. The packing is ours, because the
libraries that offer it lose the antialiasing flag, clamp positions or fail without harmonics.
"""

import logging
import struct
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from msgspec import DecodeError
from PIL.Image import DecompressionBombError
from plyfile import PlyParseError

from eagles.errors import EaglesError
from eagles.files import replacing
from eagles.formats import gltf, ply, points, sog, splat, spz
from eagles.formats.packing import limited
from eagles.maths.harmonics import MAX_DEGREE
from eagles.model.gaussians import BASE_COLOUR, FARTHEST, Gaussians, Splats, attribute_count

log = logging.getLogger(__name__)

READERS = {
    ".ply": ply.read,
    ".spz": spz.read,
    ".sog": sog.read,
    sog.META: sog.read,
    ".splat": splat.read,
    ".glb": gltf.read,
    ".gltf": gltf.read,
}
WRITERS = {
    ".compressed.ply": ply.write_compressed,
    ".ply": ply.write,
    ".spz": spz.write,
    ".sog": sog.write,
    ".splat": splat.write,
    ".glb": gltf.write,
}
# What a parser raises when the bytes are not what the format promises.
DAMAGE = (
    *(ValueError, LookupError, TypeError, AttributeError, OverflowError, RuntimeError, EOFError, OSError),
    *(
        DecodeError,
        DecompressionBombError,
        PlyParseError,
        SyntaxError,  # Pillow's, for a wrong checksum
        struct.error,
        zipfile.BadZipFile,
        zlib.error,
    ),
)


def load_splats(path: Path | str) -> Splats:
    """Reads a `.eagles` file, another splat file, or the folder of an unzipped SOG."""
    path = Path(path) / sog.META if Path(path).is_dir() else Path(path)
    if not path.exists():
        raise EaglesError(f"there is no {path}; give a run folder or a splat file")
    name = path.name.lower()
    if name.endswith(".eagles"):
        from eagles import codec

        return codec.load(path)
    read = next((read for ending, read in READERS.items() if name.endswith(ending)), None)
    if read is None:
        raise EaglesError(
            f"{path}: eagles does not read {path.suffix or 'such'} files; "
            f"give a .eagles file or one of {', '.join(WRITERS)}"
        )
    try:
        with np.errstate(all="ignore"):
            splats = read(path)
    except PermissionError:
        raise
    except DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise EaglesError(
            f"{path} is not a readable splat file ({cause}); get a whole copy, or export it again"
        ) from error
    gaussians = limited(_drawable(splats.gaussians))
    return replace(splats, gaussians=replace(gaussians, attributes=gaussians.attributes.contiguous()))


def export_splats(splats: Splats, path: Path | str) -> None:
    """Writes the format that the name's ending stands for."""
    path = Path(path)
    ending = next((ending for ending in WRITERS if path.name.lower().endswith(ending)), None)
    if path.suffix.lower() == ".eagles":
        raise EaglesError(f"plain Gaussians have no latents for {path}; make it with `eagles compress`")
    if ending is None:
        raise EaglesError(f"cannot tell a splat format from {path}; end it in {', '.join(WRITERS)}")
    _write(WRITERS[ending], splats, path)
    if any(splats.staging.origin):
        kept = "is not stored in this format" if ending in (".spz", ".splat") else "is stored in the file"
        log.warning(
            f"Add {splats.staging.origin} to positions to reach the input's frame; that offset {kept}"
        )
    if splats.gaussians.antialiased and ending in (".splat", ".glb"):
        log.warning(f"A {ending} cannot tell viewers that the scene is antialiased; turn that on in yours")


def export_points(splats: Splats, path: Path) -> None:
    if path.suffix.lower() != ".ply":
        raise EaglesError(f"points are written as a .ply, not as {path}; change the ending of --out")
    _write(points.write, splats, path)


def _write(write: Callable[[Splats, Path], None], splats: Splats, path: Path) -> None:
    gaussians = splats.gaussians
    gaussians = _drawable(replace(gaussians, attributes=gaussians.attributes.detach().cpu()))
    if not len(gaussians):
        raise EaglesError(f"there are no Gaussians to write to {path}")
    with replacing(path) as scratch:
        write(replace(splats, gaussians=gaussians), scratch)


def _drawable(gaussians: Gaussians) -> Gaussians:
    """Leaves out the rows that no renderer can draw."""
    if gaussians.degree > MAX_DEGREE:
        log.warning(f"Harmonics above degree {MAX_DEGREE} were left out")
    attributes = gaussians.attributes[:, : attribute_count(MAX_DEGREE)]
    lengths = gaussians.rotations.norm(dim=1)
    valid = torch.isfinite(attributes[:, BASE_COLOUR.start :].sum(dim=1) + lengths) & (lengths > 0)
    valid &= ~(gaussians.log_scales.isnan().any(dim=1) | gaussians.opacity_logits.isnan())
    valid &= gaussians.positions.abs().amax(dim=1) < FARTHEST
    if not valid.all():
        log.warning(f"{int((~valid).sum()):,} Gaussians with NaN, infinite or empty values were left out")
        attributes = attributes[valid]
    return replace(gaussians, attributes=attributes)
