"""glTF with the extension `KHR_gaussian_splatting`. `.glb` and `.gltf` are read; `.glb` is written."""

import functools
import logging
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy.linalg import polar
from scipy.spatial.transform import Rotation
from scipy.special import expit, logit

from eagles.errors import EaglesError
from eagles.files import marks
from eagles.formats.edits import turned
from eagles.formats.gltf_container import Asset, Primitive, write_points_glb
from eagles.formats.packing import (
    COMPRESSED_ZEROS,
    Columns,
    base_from_colours,
    check_count,
    check_filled,
    joined,
    metadata_of,
    packed,
    scoring_of,
)
from eagles.maths.colour import linear_from_srgb, srgb_from_linear
from eagles.maths.harmonics import MAX_DEGREE
from eagles.model.gaussians import Gaussians, Splats

log = logging.getLogger(__name__)

EXTENSION = "KHR_gaussian_splatting"
ROTATION, SCALE, OPACITY = (f"{EXTENSION}:{name}" for name in ("ROTATION", "SCALE", "OPACITY"))
HARMONICS = [
    f"{EXTENSION}:SH_DEGREE_{band}_COEF_{index}"
    for band in range(MAX_DEGREE + 1)
    for index in range(2 * band + 1)
]
KERNEL, SRGB, LINEAR = "ellipse", "srgb_rec709_display", "lin_rec709_display"
HALF_TURN = Rotation.from_quat([0, 0, 1, 0])  # about z, between our -y up and glTF's +y up
FAR = 1e4  # units; a node placed further out, as on the globe, would cost float32 its millimetres


def write(splats: Splats, path: Path) -> None:
    names = [
        "POSITION",
        ROTATION,
        SCALE,
        OPACITY,
        *HARMONICS[: splats.gaussians.harmonics.shape[1]],
        "COLOR_0",
    ]
    tables = dict(zip(names, packed(splats.gaussians, _pack)))
    ours = {
        "antialiased": splats.gaussians.antialiased,
        "origin": splats.staging.origin,
        "crc32": functools.reduce(lambda crc, table: zlib.crc32(table.data, crc), tables.values(), 0),
        **scoring_of(splats.staging),
    }
    asset = {"generator": marks.NAME, "extras": {marks.NAME: ours}}
    write_points_glb(path, asset, tables, {EXTENSION: {"kernel": KERNEL, "colorSpace": SRGB}})


def _pack(columns: Columns) -> list[np.ndarray]:
    columns = Columns.of_table(turned(Splats(columns.gaussians()), HALF_TURN).gaussians.attributes.numpy())
    opacities = expit(columns.opacity_logits)
    floats = [
        columns.positions,
        np.roll(columns.rotations, -1, axis=1),
        np.exp(columns.log_scales),
        opacities,
    ]
    floats += [columns.base, *np.moveaxis(columns.higher.reshape(len(opacities), -1, 3), 1, 0)]
    # Tools without the extension draw points of this colour. It is linear, so a byte would band the shadows.
    fallback = np.hstack([linear_from_srgb(columns.colours.clip(0, 1)), opacities])
    return [*(table.astype("<f4", copy=False) for table in floats), np.rint(fallback * 65535).astype("<u2")]


def read(path: Path) -> Splats:
    """Every splat primitive of the scene, each where its node puts it."""
    asset = Asset(path)
    for name in asset.document.extensions_required:
        if any(word in name for word in ("compression", f"{EXTENSION}_")):
            raise EaglesError(f"{path} needs {name!r}, which eagles does not read; save it as a .ply")
    extras = asset.document.asset.get("extras")
    ours = extras.get(marks.NAME, {}) if isinstance(extras, dict) else {}
    # Zeros are sound in harmonics, and a changed checksum may be another tool's edit. Both mean damage.
    if "crc32" in ours and ours["crc32"] != zlib.crc32(asset.binary.data):
        check_filled(asset.binary, COMPRESSED_ZEROS)

    found, count = [], 0
    for primitive, gltf_from_node in asset.primitives():
        if EXTENSION in primitive.extensions:
            rows = primitive.attributes["POSITION"] if primitive.indices is None else primitive.indices
            check_count(count := count + asset.document.accessors[rows].count)
            found.append((primitive, HALF_TURN.as_matrix() @ gltf_from_node[:3]))
    if not found:
        raise EaglesError(f"{path} holds no Gaussians ({EXTENSION}), only meshes or points; choose another")
    if any(primitive.extensions[EXTENSION].get("colorSpace") == LINEAR for primitive, _ in found):
        log.warning("The file blends its colours in linear light and eagles in sRGB, so they differ a little")

    first = found[0][1][:, 3]
    offset = first if np.linalg.norm(first) > FAR else np.zeros(3)
    parts = [_attributes(asset, each, pose[:, :3], pose[:, 3] - offset) for each, pose in found]
    attributes = parts[0] if len(parts) == 1 else _stacked(parts)
    x, y, z = map(float, offset + ours.get("origin", 0))
    return Splats(Gaussians(attributes, bool(ours.get("antialiased"))), metadata_of((x, y, z), ours))


def _stacked(parts: list[torch.Tensor]) -> torch.Tensor:
    """Those with fewer harmonics get zeros."""
    attributes = torch.zeros(sum(map(len, parts)), max(part.shape[1] for part in parts))
    for rows, part in zip(attributes.split(list(map(len, parts))), parts):
        rows[:, : part.shape[1]] = part
    return attributes


def _attributes(asset: Asset, primitive: Primitive, linear: np.ndarray, shift: np.ndarray) -> torch.Tensor:
    settings, names = primitive.extensions[EXTENSION], primitive.attributes
    kernel, space = settings.get("kernel", KERNEL), settings.get("colorSpace", SRGB)
    if kernel != KERNEL or space not in (SRGB, LINEAR) or HARMONICS[0] not in names:
        kind = f"the kernel {kernel!r} in {space!r}" if HARMONICS[0] in names else f"a draft of {EXTENSION}"
        raise EaglesError(f"{asset.path} uses {kind}, which eagles does not read; save it as a .ply")
    indices = None if primitive.indices is None else asset.table(primitive.indices)[:, 0]

    def table(name: str, width: int) -> np.ndarray:
        values = asset.table(names[name])
        if values.shape != (asset.document.accessors[names["POSITION"]].count, width):
            raise ValueError(f"its {name} has the wrong size")
        return values

    bands = 1 + max(int(index**0.5) for index, name in enumerate(HARMONICS) if name in names)
    tables = [table("POSITION", 3), table(SCALE, 3), table(ROTATION, 4), table(OPACITY, 1)]
    tables += [table(name, 3) for name in HARMONICS[: bands**2]]
    check_filled(np.ascontiguousarray(tables[2], np.float32), COMPRESSED_ZEROS)
    # No scale may be negative, but files from before the standard hold logarithms, which mostly are.
    are_logs = (tables[1] < 0).mean() > 0.1

    def batch(rows: slice) -> Gaussians:
        own = (each[rows if indices is None else indices[rows]].astype(np.float32) for each in tables)
        positions, scales, rotations, opacities, *harmonics = own
        columns = Columns(
            positions,
            scales if are_logs else np.log(scales),
            np.roll(rotations, 1, axis=1),
            logit(opacities.clip(0, 1)),
            *np.hsplit(np.hstack(harmonics), [3]),
        )
        return _placed(_in_srgb(columns) if space == LINEAR else columns, linear, shift)

    return joined(len(tables[0] if indices is None else indices), batch).attributes


def _in_srgb(columns: Columns) -> Columns:
    """The base colour exactly, and the harmonics by the slope of the curve there."""
    light, step = columns.colours.clip(0, 1), 0.02
    low, high = (light - step).clip(0), (light + step).clip(max=1)
    slopes = (srgb_from_linear(high) - srgb_from_linear(low)) / (high - low)
    higher = columns.higher * np.tile(slopes, columns.higher.shape[1] // 3)
    return replace(columns, base=base_from_colours(srgb_from_linear(light)), higher=higher)


def _placed(columns: Columns, linear: np.ndarray, shift: np.ndarray) -> Gaussians:  # [3, 3], [3]
    """Stretched, turned and then shifted."""
    if not np.linalg.det(linear) > 0:
        raise ValueError("a node mirrors or flattens its Gaussians, which glTF leaves undefined")
    turn, stretch = polar(linear)
    log_scales, rotations = columns.log_scales + np.log(stretch[0, 0]), columns.rotations
    if not np.allclose(stretch / stretch[0, 0], np.eye(3), atol=1e-5):
        axes = Rotation.from_quat(rotations, scalar_first=True).as_matrix()
        axes, scales, _ = np.linalg.svd(stretch @ axes * np.exp(columns.log_scales)[:, None])
        axes *= np.linalg.det(axes)[:, None, None]
        log_scales, rotations = np.log(scales), Rotation.from_matrix(axes).as_quat(scalar_first=True)
    positions = columns.positions @ stretch + shift @ turn
    stretched = replace(columns, positions=positions, log_scales=log_scales, rotations=rotations)
    return turned(Splats(stretched.gaussians()), Rotation.from_matrix(turn)).gaussians
