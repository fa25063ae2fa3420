"""PlayCanvas's SOG: lossless WebP planes and a `meta.json`, zipped or in a folder. We write version 2."""

import io
import json
import logging
import math
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from eagles.errors import EaglesError
from eagles.files import marks
from eagles.formats.packing import (
    COMPRESSED_ZEROS,
    Columns,
    check_count,
    drop_largest,
    has_blank,
    joined,
    logits_from_bytes,
    metadata_of,
    neighbourly_order,
    packed,
    restore_largest,
    scoring_of,
    shares_of,
    to_bytes,
)
from eagles.formats.palettes import fit_codebook, fit_palette
from eagles.model.gaussians import HIGHER_HARMONICS, MAX_GAUSSIANS, Gaussians, Splats

log = logging.getLogger(__name__)

META = "meta.json"
MAX_META_BYTES = 1 << 20
MAX_PIXELS = 2 * MAX_GAUSSIANS
FIRST_QUATERNION_TAG = 252
OPAQUE_ROOT = 204  # version 3 stores the root of opacity, and may go above 1
PALETTE_ROW = 64  # entries across the palette's picture
MIN_PALETTE, MAX_PALETTE = 1024, 65536
GAUSSIANS_PER_ENTRY = 2


def write(splats: Splats, path: Path) -> None:
    gaussians, order = splats.gaussians, neighbourly_order(splats.gaussians)
    lows, highs = (_signed_logs(end.numpy()) for end in gaussians.positions.aminmax(dim=0))

    def pack(columns: Columns) -> list[np.ndarray]:
        means = np.rint(shares_of(_signed_logs(columns.positions), lows, highs) * 65535).astype(np.uint16)
        largest, others = drop_largest(columns.rotations)
        quats = to_bytes(np.column_stack([(others + 1) * 127.5, FIRST_QUATERNION_TAG + largest]))
        return [means, quats, columns.log_scales, columns.base, columns.opacity_bytes]

    means, quats, scales, base, opacities = packed(gaussians, pack, order)
    scale_codebook, scales = fit_codebook(scales)
    base_codebook, base = fit_codebook(base)
    planes = {
        "means_l.webp": means & 255,
        "means_u.webp": means >> 8,
        "quats.webp": quats,
        "scales.webp": scales,
        "sh0.webp": np.hstack([base, opacities]),
    }
    meta: dict[str, Any] = {
        "version": 2,
        "asset": {"generator": marks.NAME},
        "count": len(gaussians),
        "means": {"mins": lows.tolist(), "maxs": highs.tolist(), "files": ["means_l.webp", "means_u.webp"]},
        "scales": {"codebook": scale_codebook.tolist(), "files": ["scales.webp"]},
        "quats": {"files": ["quats.webp"]},
        "sh0": {"codebook": base_codebook.tolist(), "files": ["sh0.webp"]},
    }
    if gaussians.antialiased:
        meta["model"] = "antialiased"
    meta["asset"] |= scoring_of(splats.staging)
    if any(splats.staging.origin):
        meta["asset"]["origin"] = splats.staging.origin
    width = 4 * math.ceil(math.sqrt(len(gaussians)) / 4)
    pictures = {name: _picture(pixels, width) for name, pixels in planes.items()}
    if gaussians.degree:
        size = min(max(len(gaussians) // GAUSSIANS_PER_ENTRY, MIN_PALETTE), MAX_PALETTE)
        palette, labels = (
            part.numpy() for part in fit_palette(gaussians.attributes[:, HIGHER_HARMONICS], size)
        )
        labels = labels[order].astype(np.uint16)
        codebook, entries = fit_codebook(palette)
        shared = {
            "shN_centroids.webp": _picture(entries.reshape(-1, 3), PALETTE_ROW * palette.shape[1] // 3),
            "shN_labels.webp": _picture(np.column_stack([labels & 255, labels >> 8]), width),
        }
        pictures |= shared
        meta["shN"] = {
            "count": len(palette),
            "bands": gaussians.degree,
            "codebook": codebook.tolist(),
            "files": list(shared),
        }
    with zipfile.ZipFile(path, "w") as archive, ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for name, content in zip(pictures, pool.map(_webp, pictures.values())):
            archive.writestr(zipfile.ZipInfo(name), content)
        archive.writestr(zipfile.ZipInfo(META), json.dumps(meta))


def _signed_logs(positions: np.ndarray) -> np.ndarray:
    return np.sign(positions) * np.log1p(np.abs(positions), dtype=np.float64)


def _picture(pixels: np.ndarray, width: int) -> Image.Image:  # [N, up to 4] bytes
    rgba = np.zeros((math.ceil(len(pixels) / width) * width, 4), np.uint8)
    rgba[:, 3] = 255
    rgba[: len(pixels), : pixels.shape[1]] = pixels
    return Image.fromarray(rgba.reshape(-1, width, 4))


def _webp(picture: Image.Image) -> bytes:
    content = io.BytesIO()
    picture.save(content, "WEBP", lossless=True, exact=True, method=2, quality=50)
    return content.getvalue()


def read(path: Path) -> Splats:
    """A `.sog`, or the `meta.json` of an unzipped one."""
    if path.name == META:
        return _read_folder(path.parent, path)
    with zipfile.ZipFile(path) as archive:
        return _read_folder(zipfile.Path(archive), path)


def _read_folder(folder: Path | zipfile.Path, path: Path) -> Splats:
    meta = json.loads(_member(folder, META, MAX_META_BYTES))
    if meta.get("version") not in (2, 3):
        raise EaglesError(f"{path} is not version 2 or 3 of SOG, which eagles reads; save it as a .ply")
    version, count = int(meta["version"]), int(meta["count"])
    check_count(count)

    def plane(group: str, index: int = 0, length: int = count) -> np.ndarray:  # [length, 4]
        name = meta[group]["files"][index]
        content = _member(folder, name, 5 * MAX_PIXELS)
        picture = Image.open(io.BytesIO(content), formats=["WEBP", "PNG"])
        if picture.format == "PNG":
            Image.open(io.BytesIO(content)).verify()  # decoding skips its checksums
        elif isinstance(folder, Path) and has_blank(content, COMPRESSED_ZEROS):
            # WebP has no checksum, and its fastest encoder can leave such a run in a sound file.
            log.warning(f"Part of {folder / name} is blank; if its download was interrupted, get it again")
        if not length <= picture.width * picture.height <= MAX_PIXELS:
            raise ValueError(f"{name} is the wrong size")
        return np.asarray(picture.convert("RGBA")).reshape(-1, 4)[:length]

    def codebook(group: str) -> np.ndarray:
        book = np.array(meta[group]["codebook"], np.float32)
        if np.isnan(book[0]):  # older tools wrote null there, which PlayCanvas fills in by extrapolating
            book[0] = book[1] + (book[1] - book[-1]) / 255
        return book

    lows, highs = np.array(meta["means"]["mins"]), np.array(meta["means"]["maxs"])
    means_l, means_u, quats = plane("means", 0), plane("means", 1), plane("quats")
    scales, scale_codebook, rgba, base_codebook = (
        plane("scales"),
        codebook("scales"),
        plane("sh0"),
        codebook("sh0"),
    )
    palette, labels = np.empty((1, 0)), np.zeros(count, np.uint8)
    if "shN" in meta:
        if meta["shN"]["bands"] not in (1, 2, 3, 4):
            raise ValueError("its number of harmonic bands is not 1 to 4")
        labels = plane("shN", 1)[:, :version] @ 256 ** np.arange(version)  # of two bytes, or three
        entries, coefficients = int(labels.max(initial=0)) + 1, (meta["shN"]["bands"] + 1) ** 2 - 1
        palette = codebook("shN")[plane("shN", 0, entries * coefficients)[:, :3]].reshape(entries, -1)

    def batch(rows: slice) -> Gaussians:
        logs = lows + (means_l[rows, :3] + 256.0 * means_u[rows, :3]) * ((highs - lows) / 65535)
        alphas = rgba[rows, 3:]
        opacities = 255 * np.square(alphas / np.float32(OPAQUE_ROOT)).clip(max=1) if version == 3 else alphas
        return Columns(
            np.sign(logs) * np.expm1(np.abs(logs)),
            scale_codebook[scales[rows, :3]],
            _quaternions(quats[rows], version),
            logits_from_bytes(opacities),
            base_codebook[rgba[rows, :3]],
            palette[labels[rows]],
        ).gaussians()

    x, y, z = map(float, meta.get("asset", {}).get("origin", (0, 0, 0)))
    metadata = metadata_of((x, y, z), meta.get("asset", {}))
    return Splats(joined(count, batch, meta.get("model") == "antialiased"), metadata)


def _quaternions(pixels: np.ndarray, version: int) -> np.ndarray:  # [N, 4] bytes -> [N, 4] wxyz
    if version == 3:
        return Rotation.from_rotvec((pixels[:, :3] - 128.0) * (np.pi / 127)).as_quat(scalar_first=True)
    if (pixels[:, 3] < FIRST_QUATERNION_TAG).any():
        raise ValueError("its rotations are damaged")
    return restore_largest(pixels[:, 3] % 4, pixels[:, :3] / 127.5 - 1)


def _member(folder: Path | zipfile.Path, name: str, limit: int) -> bytes:
    if Path(name).name != name:
        raise ValueError(f"it names a file outside its folder, {name!r}")
    with (folder / name).open("rb") as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        raise ValueError(f"{name} is too large")
    return content
