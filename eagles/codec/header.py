"""The start of an .eagles file: its cameras, each block's decoder, and the list of chunks."""

import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import torch

from eagles.maths.harmonics import MAX_DEGREE
from eagles.model.camera import MAX_PIXELS, Camera
from eagles.model.gaussians import FARTHEST, MAX_GAUSSIANS, Metadata, attribute_count
from eagles.model.latents import MAX_LATENTS, Contraction, Decoder

MAGIC, VERSION = b"EAGLES", 2
START = struct.Struct("<6sHI")  # magic, version, CRC-32 of the rest of the header
MOST_BYTES = 1 << 28  # every camera that fits, with a name as long as a path can be
MOST_ROWS = 1 << 16  # of a chunk
MOST_ROW_BYTES = 1 << 12  # far more than any row is coded in

_LENGTH = struct.Struct("<I")  # of the whole header
_COUNTS = "<?HI"  # antialiased, blocks, chunks
_CHUNK = "<3IHB6f"  # bytes, checksum, Gaussians, block, level, bounds
_METADATA = "<3d?IH"  # origin, trained on, widest photo, cameras
_CAMERA = "<12f4d2I"
_ANY_NAME = "surrogatepass"  # a file's name that is not Unicode reaches us with lone surrogates


@dataclass(frozen=True)
class Chunk:
    start: int  # bytes from the start of the file
    end: int
    checksum: int
    count: int
    block: int
    level: int  # 0 for a block's most telling Gaussians
    bounds: tuple[float, ...]  # of the centres: the lowest x, y and z, then the highest


@dataclass(frozen=True, eq=False)
class Header:
    length: int  # bytes
    metadata: Metadata
    antialiased: bool
    decoders: list[Decoder]  # one a block
    chunks: list[Chunk]


class Reader:
    """Raises ValueError rather than read past the end, so no size in a file is trusted."""

    def __init__(self, content: bytes) -> None:
        self._content, self._place = memoryview(content), 0

    def take(self, count: int) -> bytes:
        if count > len(self._content) - self._place:
            raise ValueError("it ends early")
        self._place += count
        return bytes(self._content[self._place - count : self._place])

    def unpack(self, layout: str) -> tuple:
        return _finite(struct.unpack(layout, self.take(struct.calcsize(layout))))

    def array(self, dtype: str, *shape: int) -> np.ndarray:
        content = self.take(np.dtype(dtype).itemsize * int(np.prod(shape)))
        return _finite(np.frombuffer(content, dtype).reshape(shape).copy())


def _finite[Numbers: (tuple, np.ndarray)](numbers: Numbers) -> Numbers:
    if not np.isfinite(numbers).all():
        raise ValueError("it holds a number that is not finite")
    return numbers


def version_of(file: BinaryIO) -> int:
    """Leaves the file at its start."""
    start = file.read(START.size)
    file.seek(0)
    if not start.startswith(MAGIC):
        raise ValueError("it is not an .eagles file")
    _, version, _ = START.unpack(Reader(start).take(START.size))
    if not 1 <= version <= VERSION:
        raise ValueError(f"it is in version {version} of the format, and this release reads up to {VERSION}")
    return version


def pack(
    metadata: Metadata, antialiased: bool, decoders: Sequence[Decoder], chunks: Sequence[Chunk]
) -> bytes:
    body = b"".join([
        struct.pack(_COUNTS, antialiased, len(decoders), len(chunks)),
        pack_metadata(metadata),
        *map(pack_decoder, decoders),
        *map(_pack_chunk, chunks),
    ])  # fmt: skip
    body = _LENGTH.pack(START.size + _LENGTH.size + len(body)) + body
    return START.pack(MAGIC, VERSION, zlib.crc32(body)) + body


def _pack_chunk(chunk: Chunk) -> bytes:
    size = chunk.end - chunk.start
    return struct.pack(_CHUNK, size, chunk.checksum, chunk.count, chunk.block, chunk.level, *chunk.bounds)


def read(file: BinaryIO) -> Header:
    if version_of(file) != VERSION:
        raise ValueError("it is of an earlier version, which has no chunks")
    reader = Reader(start := file.read(START.size + _LENGTH.size))
    (*_, checksum), (length,) = START.unpack(reader.take(START.size)), reader.unpack(_LENGTH.format)
    body = file.read(length - len(start) if len(start) <= length <= MOST_BYTES else 0)
    if zlib.crc32(body, zlib.crc32(start[START.size :])) != checksum or len(start + body) != length:
        raise ValueError("it is damaged or cut short (its checksum is wrong)")
    reader = Reader(body)
    antialiased, blocks, count = reader.unpack(_COUNTS)
    metadata, decoders = read_metadata(reader), [read_decoder(reader) for _ in range(blocks)]
    if len({len(decoder.bias) for decoder in decoders}) != 1:
        raise ValueError("its blocks are not of one degree")
    chunks, end = [], length
    for _ in range(count):
        size, checksum, rows, block, level, *bounds = reader.unpack(_CHUNK)
        # At least a byte a Gaussian, so that a small file cannot ask for much memory.
        if not (0 < rows <= min(size, MOST_ROWS) and size <= (rows + 16) * MOST_ROW_BYTES and block < blocks):
            raise ValueError(f"it lists an impossible chunk, of {rows:,} Gaussians in {size:,} bytes")
        chunks.append(Chunk(end, end := end + size, checksum, rows, block, level, tuple(bounds)))
    if (total := sum(chunk.count for chunk in chunks)) > MAX_GAUSSIANS:
        raise ValueError(f"it claims {total:,} Gaussians, more than the limit of {MAX_GAUSSIANS:,}")
    return Header(length, metadata, antialiased, decoders, chunks)


def pack_metadata(metadata: Metadata) -> bytes:
    max_width = min(metadata.max_width or 0, MAX_PIXELS)
    parts = [struct.pack(_METADATA, *metadata.origin, metadata.trained_on, max_width, len(metadata.cameras))]
    for name, camera in metadata.cameras.items():
        pose, text = camera.camera_from_world[:3].flatten().tolist(), name.encode(errors=_ANY_NAME)
        parts += [struct.pack("<H", len(text)), text]
        parts += [
            struct.pack(_CAMERA, *pose, *camera.focal, *camera.principal_point, camera.width, camera.height)
        ]
    return b"".join(parts)


def read_metadata(reader: Reader) -> Metadata:
    x, y, z, trained_on, max_width, count = reader.unpack(_METADATA)
    cameras = {}
    for _ in range(count):
        name = reader.take(*reader.unpack("<H")).decode(errors=_ANY_NAME)
        *pose, fx, fy, cx, cy, width, height = reader.unpack(_CAMERA)
        rotation, shift = np.hsplit(np.reshape(pose, (3, 4)), [3])
        is_rigid = np.allclose(rotation @ rotation.T, np.eye(3), atol=0.01) and abs(shift).max() < FARTHEST
        if not (is_rigid and 0 < width * height <= MAX_PIXELS and fx > 0 and fy > 0):
            raise ValueError(f"the camera of {name!r} is impossible")
        cameras[name] = Camera(
            torch.tensor([*pose, 0, 0, 0, 1]).view(4, 4), (fx, fy), (cx, cy), width, height
        )
    return Metadata(cameras, (x, y, z), trained_on, max_width or None)


def pack_decoder(decoder: Decoder) -> bytes:
    space = decoder.contraction
    parts = [
        struct.pack("<2B4d", *decoder.weight.shape, *((*space.centre, space.radius) if space else [0] * 4))
    ]
    parts.append(decoder.bias.detach().numpy().astype("<f4").tobytes())
    for row, rounded in zip(decoder.weight.detach().numpy().astype("<f4"), decoder.rounded.tolist()):
        fed = np.flatnonzero(row)
        first, end = (fed[0], fed[-1] + 1) if len(fed) else (0, 0)
        parts += [struct.pack("<3B", rounded, first, end), row[first:end].tobytes()]
    return b"".join(parts)


def read_decoder(reader: Reader) -> Decoder:
    latents, attributes, x, y, z, radius = reader.unpack("<2B4d")
    if not 0 < latents <= MAX_LATENTS or attributes not in map(attribute_count, range(MAX_DEGREE + 1)):
        raise ValueError("its decoder has an impossible shape")
    bias = torch.from_numpy(reader.array("<f4", attributes))
    weight, rounded = torch.zeros(latents, attributes), torch.zeros(latents, dtype=torch.bool)
    for latent in range(latents):
        rounded[latent], first, end = reader.unpack("<3B")
        if not first <= end <= attributes:
            raise ValueError("its decoder has an impossible shape")
        weight[latent, first:end] = torch.from_numpy(reader.array("<f4", end - first))
    return Decoder(weight, bias, rounded, Contraction((x, y, z), radius) if radius > 0 else None)
