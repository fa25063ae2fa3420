"""Niantic's `.spz`. Versions 2 to 4 are read; version 3, which most viewers read, is written."""

import gzip
import io
import math
import struct
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from eagles.errors import EaglesError
from eagles.files import marks
from eagles.formats.edits import turned
from eagles.formats.packing import (
    COMPRESSED_ZEROS,
    LOG_LIMIT,
    Columns,
    check_count,
    check_filled,
    drop_largest,
    joined,
    logits_from_bytes,
    neighbourly_order,
    pack_fields,
    packed,
    restore_largest,
    to_bytes,
    unpack_fields,
    warn_of_clipping,
)
from eagles.model.gaussians import Gaussians, Splats

MAGIC = b"NGSP"
HEADER = struct.Struct("<4sIIBBBB")  # magic, version, count, degree, fractional bits, flags, streams
ANTIALIASED, HAS_EXTENSIONS = 1, 2
LEVELS_OF_DETAIL = 0x80  # Spark's flag: the rows include merged copies of each other
MAX_DEGREE = 4
USUAL_FRACTIONAL_BITS = 12
MAX_POSITION = 2**23 - 1
COLOUR_GAIN = 0.15 * 255
MIN_LOG_SCALE, MAX_LOG_SCALE = -10, 255 / 16 - 10
UNSEEN = 3  # a log scale this far below the typical one is less than a pixel, whatever it is
HARMONIC_STEP = 4  # of a byte; finer steps only make the file larger
ROTATION_BITS = (2, 10, 10, 10)
NEGATIVE = 512
MAX_GZIP_RATIO = 1032
MAX_EXTENSION_BYTES = 1 << 24  # of what may come with the Gaussians

# SPZ's axes are right, up, back: half a turn about x from ours. These are the signs that it changes.
AXIS_SIGNS = np.array([1, -1, -1], np.float32)
QUATERNION_SIGNS = np.array([1, 1, -1, -1], np.float32)
HARMONIC_SIGNS = np.array([-1, -1, 1, -1, 1, 1, -1, 1, -1, 1, -1, -1, 1, -1, 1], np.float32).repeat(3)

# An extension may declare other axes, by their number here.
EXTENSION, AXES_EXTENSION = struct.Struct("<II"), 0xADBE0003  # its type, and the bytes that follow
DECLARED_AXES = "RUB LDB RDB LUB RUB LDF RDF LUF RUF LFD RFD LFU RFU LBD RBD LBU RBU"
INVERSION_SIGNS = np.repeat([-1, 1, -1], [9, 15, 21])  # of the three bands
DIRECTIONS = dict(zip("RDFLUB", np.vstack([np.eye(3), -np.eye(3)])))  # right, down, front, left, up, back


def write(splats: Splats, path: Path) -> None:
    gaussians = splats.gaussians
    typical_log_scale = float(
        np.median(gaussians.log_scales.amax(dim=1).clamp(-LOG_LIMIT, LOG_LIMIT).numpy())
    )
    fractional_bits = _fractional_bits(gaussians.positions.numpy(), typical_log_scale)
    *sections, too_large, too_small, base_clipped, higher_clipped = packed(
        gaussians, partial(_pack, fractional_bits), neighbourly_order(gaussians)
    )
    warn_of_clipping(too_large, f"sizes cut to {math.exp(MAX_LOG_SCALE):.0f} units")
    if typical_log_scale - UNSEEN < MIN_LOG_SCALE:
        warn_of_clipping(too_small, f"sizes raised to {math.exp(MIN_LOG_SCALE):.6f} units")
    warn_of_clipping(base_clipped, "base colours clipped")
    warn_of_clipping(higher_clipped, "harmonics clipped to 1 in size")
    flags = ANTIALIASED * gaussians.antialiased
    with path.open("wb") as file, gzip.GzipFile(marks.NAME, "wb", 4, file, mtime=0) as stream:
        stream.write(HEADER.pack(MAGIC, 3, len(gaussians), gaussians.degree, fractional_bits, flags, 0))
        stream.writelines(section.ravel().data for section in sections)


def _pack(fractional_bits: int, columns: Columns) -> list[np.ndarray]:
    """The file's six sections, and then the rows that each of four limits has clipped."""
    fixed = np.rint(columns.positions * AXIS_SIGNS * 2.0**fractional_bits).astype("<i4", order="C")
    largest, others = drop_largest(np.roll(columns.rotations * QUATERNION_SIGNS, -1, axis=1))
    magnitudes = np.rint(np.abs(others) * 511) + NEGATIVE * (others < 0)
    gains = HARMONIC_SIGNS[: columns.higher.shape[1]] * (128 / HARMONIC_STEP)
    return [
        fixed.view(np.uint8).reshape(-1, 3, 4)[..., :3],
        columns.opacity_bytes,
        to_bytes(columns.base * COLOUR_GAIN + 127.5),
        to_bytes((columns.log_scales - MIN_LOG_SCALE) * 16),
        pack_fields(np.column_stack([largest, magnitudes]), ROTATION_BITS).astype("<u4"),
        to_bytes(np.rint(columns.higher * gains) * HARMONIC_STEP + 128),
        (columns.log_scales > MAX_LOG_SCALE).any(axis=1),
        (columns.log_scales < MIN_LOG_SCALE).any(axis=1),
        (abs(columns.base) * COLOUR_GAIN > 128).any(axis=1),
        (abs(columns.higher) > 1 + HARMONIC_STEP / 256).any(axis=1),
    ]


def _fractional_bits(positions: np.ndarray, typical_log_scale: float) -> int:
    """The usual number, but more for a scene of tiny Gaussians and fewer for one that would overflow."""
    resolving = math.ceil(-typical_log_scale / math.log(2))
    fitting = math.floor(math.log2(MAX_POSITION / max(float(np.abs(positions).max()), 1)))
    if fitting < max(resolving + 1, 0):
        raise EaglesError(
            "the scene reaches too far from its origin for SPZ's 24-bit positions; "
            "use --crop, or export a .ply"
        )
    return min(fitting, max(USUAL_FRACTIONAL_BITS, resolving + 5))


def read(path: Path) -> Splats:
    with path.open("rb") as file:
        stream = file if file.peek(4).startswith(MAGIC) else gzip.GzipFile(fileobj=file)
        magic, version, count, degree, fractional_bits, flags, _ = HEADER.unpack(stream.read(HEADER.size))
        if magic != MAGIC or degree > MAX_DEGREE or fractional_bits > 30:
            raise ValueError("it has no SPZ header")
        if version not in (2, 3, 4) or flags & LEVELS_OF_DETAIL:
            kind = "with levels of detail" if flags & LEVELS_OF_DETAIL else f"version {version}"
            raise EaglesError(f"{path} is SPZ {kind}, which eagles does not read; save it as a .ply")
        check_count(count)
        widths = [9, 1, 3, 3, 3 if version == 2 else 4, 3 * ((degree + 1) ** 2 - 1)]
        size = path.stat().st_size
        most_bytes = min(count * sum(widths) + MAX_EXTENSION_BYTES, size * MAX_GZIP_RATIO)
        # gzip compares its checksum only on reaching the end, and damage can make a stream longer.
        if size > most_bytes or len(body := stream.read(most_bytes)) == most_bytes:
            raise ValueError(f"it is too long for its {count:,} Gaussians")
        if stream is file:
            check_filled(body, COMPRESSED_ZEROS)
    sections = (_zstd_sections if version == 4 else _sections)(io.BytesIO(body), widths, count)
    change = None
    if flags & HAS_EXTENSIONS:
        # They lie between version 4's header and its table, and after the Gaussians of earlier versions.
        table_start = int.from_bytes(body[:4], "little") - HEADER.size
        axes = _declared_axes(
            body[HEADER.size : table_start] if version == 4 else body[count * sum(widths) :]
        )
        change = axes * AXIS_SIGNS  # the columns are read as right, up, back

    def batch(rows: slice) -> Gaussians:
        columns = _unpack([section[rows] for section in sections], version, fractional_bits)
        return columns.gaussians() if change is None else _in_other_axes(columns, change)

    return Splats(joined(count, batch, bool(flags & ANTIALIASED)))


def _unpack(sections: list[np.ndarray], version: int, fractional_bits: int) -> Columns:
    positions, opacities, colours, scales, rotations, higher = sections
    fixed = np.pad(positions.reshape(-1, 3, 3), ((0, 0), (0, 0), (1, 0))).view("<i4")[..., 0] >> 8
    if version == 2:
        xyz = rotations / 127.5 - 1
        xyzw = np.column_stack([xyz, np.sqrt((1 - np.square(xyz).sum(axis=1)).clip(0))])
    else:
        fields = unpack_fields(rotations.view("<u4")[:, 0], ROTATION_BITS)
        others = fields[:, 1:] % NEGATIVE / np.where(fields[:, 1:] & NEGATIVE, -511, 511)
        xyzw = restore_largest(fields[:, 0], others)
    higher = higher[:, : len(HARMONIC_SIGNS)]
    return Columns(
        fixed * 2.0**-fractional_bits * AXIS_SIGNS,
        scales / np.float32(16) + MIN_LOG_SCALE,
        np.roll(xyzw, 1, axis=1) * QUATERNION_SIGNS,
        logits_from_bytes(opacities),
        (colours - np.float32(127.5)) / COLOUR_GAIN,
        (higher / np.float32(128) - 1) * HARMONIC_SIGNS[: higher.shape[1]],
    )


def _in_other_axes(columns: Columns, change: np.ndarray) -> Gaussians:
    if np.linalg.det(change) < 0:  # a mirror is a turn, and an inversion that leaves every shape as it is
        columns.positions[:] *= -1
        columns.higher[:] *= INVERSION_SIGNS[: columns.higher.shape[1]]
        change = -change
    return turned(Splats(columns.gaussians()), Rotation.from_matrix(change)).gaussians


def _declared_axes(extensions: bytes) -> np.ndarray:  # [3, 3] the file's axes, as columns in ours
    number, start = 0, 0
    while start < len(extensions):
        kind, size = EXTENSION.unpack_from(extensions, start)
        start += EXTENSION.size
        if not kind or start + size > len(extensions):
            raise ValueError("its extensions are damaged")
        if kind == AXES_EXTENSION:
            (number,) = struct.unpack_from("<I", extensions[start : start + size])
        start += size
    if number >= len(names := DECLARED_AXES.split()):
        raise ValueError(f"it declares the unknown axes {number}")
    return np.column_stack([DIRECTIONS[letter] for letter in names[number]])


def _sections(body: io.BytesIO, widths: list[int], count: int) -> list[np.ndarray]:
    return [_rows(body.read(count * width), count, width) for width in widths]


def _zstd_sections(body: io.BytesIO, widths: list[int], count: int) -> list[np.ndarray]:
    (table_start,) = struct.unpack("<I", body.read(4))
    body.seek(table_start - HEADER.size)
    import zstandard  # only this version needs it, and a machine with no network may lack it

    packed_sizes = [struct.unpack("<QQ", body.read(16))[0] if width else 0 for width in widths]
    if body.tell() + sum(packed_sizes) > len(body.getvalue()):
        raise ValueError("it is cut short")
    sections = []
    for size, width in zip(packed_sizes, widths):
        reader = zstandard.ZstdDecompressor().stream_reader(body.read(size))
        try:  # one byte more reaches the frame's end, and its checksum if it has one
            sections.append(_rows(reader.read(count * width + 1), count, width))
        except zstandard.ZstdError as error:
            raise ValueError(error) from error
    return sections


def _rows(content: bytes, count: int, width: int) -> np.ndarray:
    if len(content) != count * width:
        fault = "short" if len(content) < count * width else "long"
        raise ValueError(f"it is too {fault} for its {count:,} Gaussians")
    return np.frombuffer(content, np.uint8).reshape(count, width)
