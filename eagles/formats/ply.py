"""The `.ply` of the original 3DGS, and PlayCanvas's compressed one."""

import logging
import math
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from plyfile import PlyData, PlyElement
from scipy.special import logit

from eagles.files import marks
from eagles.files.ply import colours_of, read_ply
from eagles.formats.packing import (
    SCORING,
    Columns,
    base_from_colours,
    check_filled,
    drop_largest,
    joined,
    logits_from_bytes,
    metadata_of,
    neighbourly_order,
    pack_fields,
    packed,
    restore_largest,
    scoring_of,
    shares_of,
    to_bytes,
    unpack_fields,
    warn_of_clipping,
)
from eagles.model.gaussians import HIGHER_HARMONICS, MAX_GAUSSIANS, Gaussians, Splats

log = logging.getLogger(__name__)

ANTIALIASED = "SplatRenderMode: mip"  # Brush's comment, which PlayCanvas reads too
ANTIALIASED_IN_POSTSHOT = "postshot.anti_aliasing=1"
ORIGIN = "origin "
VERTICAL = "Vertical axis: "
# nerfstudio writes z, and Brush a vector or else y, by which it means the usual way up.
VERTICAL_AXES = {"x": "1 0 0", "y": "0 -1 0", "z": "0 0 1"}
FLAT = -30.0  # the log scale across a 2D Gaussian

CHUNK = 256  # Gaussians that share one set of ranges; a batch is a whole number of these
RANGED = [["x", "y", "z"], ["scale_x", "scale_y", "scale_z"], ["r", "g", "b"]]
PACKED = ["packed_position", "packed_rotation", "packed_scale", "packed_color"]
VECTOR_BITS, ROTATION_BITS, COLOUR_BITS = (11, 10, 11), (2, 10, 10, 10), (8, 8, 8, 8)
VECTOR_TOPS = np.array([2047, 1023, 2047], np.float32)
MAX_HARMONIC = 4


def write(splats: Splats, path: Path) -> None:
    def pack(columns: Columns) -> list[np.ndarray]:
        parts = [
            columns.positions,
            np.zeros_like(columns.positions),
            columns.base,
            _by_channel(columns.higher),
        ]
        return [np.hstack([*parts, columns.opacity_logits, columns.log_scales, columns.rotations])]

    names = ["x", "y", "z", "nx", "ny", "nz", *_numbered("f_dc", 3)]
    names += [*_numbered("f_rest", splats.gaussians.attributes[:, HIGHER_HARMONICS].shape[1]), "opacity"]
    names += [*_numbered("scale", 3), *_numbered("rot", 4)]
    _save([_element("vertex", names, *packed(splats.gaussians, pack))], splats, path)


def write_compressed(splats: Splats, path: Path) -> None:
    ranges: list[np.ndarray] = []

    def pack(columns: Columns) -> list[np.ndarray]:
        own_ranges, words = _ranges_and_words(columns)
        ranges.append(own_ranges)
        higher = to_bytes(_by_channel(columns.higher) * 32 + 127.5)
        higher[:, :1] = higher[:, :1].clip(1)  # rows of zeros would be taken for damage
        return [words, higher, (abs(columns.higher) > MAX_HARMONIC).any(axis=1)]

    words, higher, clipped = packed(splats.gaussians, pack, neighbourly_order(splats.gaussians))
    warn_of_clipping(clipped, f"harmonics clipped to {MAX_HARMONIC} in size")
    range_names = [f"{end}_{name}" for names in RANGED for end in ("min", "max") for name in names]
    elements = [_element("chunk", range_names, np.vstack(ranges)), _element("vertex", PACKED, words)]
    if higher.size:
        elements.append(_element("sh", _numbered("f_rest", higher.shape[1]), higher))
    _save(elements, splats, path)


def _ranges_and_words(columns: Columns) -> tuple[np.ndarray, np.ndarray]:  # [chunks, 18], [N, 4]
    starts = np.arange(0, len(columns.positions), CHUNK)
    chunks = np.arange(len(columns.positions)) // CHUNK
    ranges, shares = [], []
    for values in (columns.positions, columns.log_scales, columns.colours):
        lows, highs = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
        ranges += [lows, highs]
        shares.append(shares_of(values, lows[chunks], highs[chunks]))
    positions, scales, colours = shares
    largest, others = drop_largest(columns.rotations)
    words = [
        pack_fields(np.rint(positions * VECTOR_TOPS), VECTOR_BITS),
        pack_fields(np.column_stack([largest, np.rint((others + 1) * 511.5)]), ROTATION_BITS),
        pack_fields(np.rint(scales * VECTOR_TOPS), VECTOR_BITS),
        pack_fields(np.hstack([to_bytes(colours * 255), columns.opacity_bytes]), COLOUR_BITS),
    ]
    return np.hstack(ranges), np.column_stack(words)


def read(path: Path) -> Splats:
    """Either kind, whatever the file's name says."""
    ply = read_ply(path, MAX_GAUSSIANS)
    for rows in (ply[name].data for name in ("chunk", "vertex", "sh") if name in ply):
        if not rows.dtype.hasobject:  # of lists
            check_filled(rows, max(2 * rows.itemsize, 32))
    gaussians = _unpacked(ply) if "chunk" in ply else _plain(ply["vertex"].data)
    comments = [*ply.comments, *(comment for element in ply for comment in element.comments)]
    antialiased = any(line.lower() in (ANTIALIASED.lower(), ANTIALIASED_IN_POSTSHOT) for line in comments)
    origins = [
        found for line in comments if (found := re.fullmatch(ORIGIN + " ".join([r"([-+.\de]+)"] * 3), line))
    ]
    x, y, z = map(float, origins[0].groups()) if origins else (0.0, 0.0, 0.0)
    matches = (re.fullmatch(rf"({'|'.join(SCORING)}) (\d{{1,9}})", line) for line in comments)
    scoring = {each[1]: each[2] for each in matches if each}
    metadata = replace(metadata_of((x, y, z), scoring), up=_declared_up(comments))
    return Splats(replace(gaussians, antialiased=antialiased), metadata)


def _declared_up(comments: list[str]) -> tuple[float, float, float] | None:
    for line in (line.lower() for line in comments if line.lower().startswith(VERTICAL.lower())):
        axis = line[len(VERTICAL) :]
        with suppress(ValueError):
            x, y, z = map(float, re.findall(r"[^\s,[\]]+", VERTICAL_AXES.get(axis, axis)))
            if 0 < (length := math.hypot(x, y, z)) < math.inf:
                return x / length, y / length, z / length
        log.warning(f"The vertical axis {axis!r:.40} is not understood, so up is taken to be -y")
    return None


def _base(rows: np.ndarray) -> np.ndarray:
    """Some exports have plain colours in place of band 0."""
    if "f_dc_0" not in (rows.dtype.names or ()) and (colours := colours_of(rows)) is not None:
        return base_from_colours(colours.astype(np.float32))
    return _table(rows, _numbered("f_dc", 3))


def _opacity_logits(rows: np.ndarray) -> np.ndarray:
    """A byte cannot be a logit. splat-transform's own column overrules the others, and may go above 1."""
    if "opacity_linear" in (rows.dtype.names or ()):
        return logit(_table(rows, ["opacity_linear"]).clip(0, 1))
    name = next((name for name in ("opacity", "alpha") if name in (rows.dtype.names or ())), None)
    if name and rows.dtype[name] == np.uint8:
        return logits_from_bytes(np.asarray(rows[name])[:, None])
    return _table(rows, ["opacity"])


def _plain(rows: np.ndarray) -> Gaussians:
    present = rows.dtype.names or ()
    if "scale_0" not in present:
        raise ValueError("it holds points or a mesh, not Gaussians")
    for name in present:
        if rows.dtype[name].kind in "iu" and re.fullmatch(r"(f_dc|f_rest|scale|rot)_\d+", name):
            raise ValueError(f"its {name} is an integer, on a scale that it does not state")
    base = _base(rows)  # whole, as the brightest of all tells the scale of plain colours
    return joined(len(rows), lambda batch: _plain_columns(rows[batch], base[batch]).gaussians())


def _plain_columns(rows: np.ndarray, base: np.ndarray) -> Columns:
    if "scale_2" in (rows.dtype.names or ()):
        log_scales = _table(rows, _numbered("scale", 3))
    else:
        log_scales = np.pad(_table(rows, _numbered("scale", 2)), ((0, 0), (0, 1)), constant_values=FLAT)
    return Columns(
        _table(rows, ["x", "y", "z"]),
        log_scales,
        _table(rows, _numbered("rot", 4)),
        _opacity_logits(rows),
        base,
        _higher_harmonics(rows),
    )


def _unpacked(ply: PlyData) -> Gaussians:
    if "sh" in ply and ply["sh"].count != ply["vertex"].count:
        raise ValueError("it has harmonics for another number of Gaussians")
    return joined(ply["vertex"].count, lambda batch: _unpacked_columns(ply, batch).gaussians())


def _unpacked_columns(ply: PlyData, batch: slice) -> Columns:
    rows, ranges = (
        ply["vertex"].data[batch],
        ply["chunk"].data[batch.start // CHUNK : batch.stop // CHUNK + 1],
    )
    chunks = np.arange(len(rows)) // CHUNK

    def spread(shares: np.ndarray, names: list[str]) -> np.ndarray:
        lows, highs = (_table(ranges, [f"{end}_{name}" for name in names]) for end in ("min", "max"))
        if (lows > highs).any():
            raise ValueError("its ranges are damaged")
        return lows[chunks] + shares * (highs - lows)[chunks]

    position_words, rotation_words, scale_words, colour_words = (rows[name] for name in PACKED)
    rotations = unpack_fields(rotation_words, ROTATION_BITS)
    rgba = unpack_fields(colour_words, COLOUR_BITS)
    colours = rgba[:, :3] / np.float32(255)
    return Columns(
        spread(unpack_fields(position_words, VECTOR_BITS) / VECTOR_TOPS, RANGED[0]),
        spread(unpack_fields(scale_words, VECTOR_BITS) / VECTOR_TOPS, RANGED[1]),
        restore_largest(rotations[:, 0], rotations[:, 1:] / 511.5 - 1),
        logits_from_bytes(rgba[:, 3:]),
        # Early files have no colour ranges.
        base_from_colours(spread(colours, RANGED[2]) if "min_r" in ranges.dtype.names else colours),
        (_higher_harmonics(ply["sh"].data[batch]) - 127.5) / 32 if "sh" in ply else np.empty((len(rows), 0)),
    )


def _higher_harmonics(rows: np.ndarray) -> np.ndarray:
    count = sum(name.startswith("f_rest_") for name in rows.dtype.names or ())
    if count != 3 * (math.isqrt(count // 3 + 1) ** 2 - 1):
        raise ValueError(f"its {count} f_rest properties are not whole bands of harmonics")
    if not count:
        return np.empty((len(rows), 0))
    return _table(rows, _numbered("f_rest", count))[:, np.arange(count).reshape(3, -1).T.ravel()]


def _by_channel(higher: np.ndarray) -> np.ndarray:
    """A PLY lists every red coefficient before the first green one."""
    return np.hstack([higher[:, channel::3] for channel in range(3)])


def _numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}_{index}" for index in range(count)]


def _table(rows: np.ndarray, names: list[str]) -> np.ndarray:
    if missing := [name for name in names if name not in (rows.dtype.names or ())]:
        raise ValueError(f"it lacks the property {missing[0]}")
    return structured_to_unstructured(np.asarray(rows)[names], np.float32)


def _element(name: str, properties: list[str], table: np.ndarray) -> PlyElement:
    rows = np.ascontiguousarray(table).view([(column, table.dtype) for column in properties])
    return PlyElement.describe(rows[:, 0], name)


def _save(elements: list[PlyElement], splats: Splats, path: Path) -> None:
    comments = [marks.COMMENT, ANTIALIASED] if splats.gaussians.antialiased else [marks.COMMENT]
    if any(splats.staging.origin):
        comments.append(ORIGIN + " ".join(map(str, splats.staging.origin)))
    if splats.staging.up:
        comments.append(VERTICAL + " ".join(map(str, splats.staging.up)))
    comments += [f"{name} {value}" for name, value in scoring_of(splats.staging).items()]
    elements[0].comments = comments  # not above it: the original 3DGS viewer takes the count from line 3
    PlyData(elements, byte_order="<").write(path)
