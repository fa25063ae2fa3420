"""Reading version 1, which is one stream under one checksum."""

import io
import struct
import zlib
from typing import BinaryIO

import numpy as np
import torch

from eagles.codec import chunks, columns, header, octree
from eagles.codec.columns import FEATURES, limited
from eagles.maths import rans
from eagles.maths.kernels import inlined, kernel
from eagles.maths.lanes import scratch
from eagles.model.gaussians import MAX_GAUSSIANS, Metadata
from eagles.model.latents import MAX_LATENTS, LatentGaussians

_COUNTS = "<IBB3iI"  # Gaussians, antialiased, the octree's depth and corner, bytes of rANS


def read(file: BinaryIO) -> tuple[LatentGaussians, Metadata]:
    reader = header.Reader(_checked_body(file))
    count, antialiased, depth, *corner, stream_size = reader.unpack(_COUNTS)
    # At least a byte a Gaussian, so that a small file cannot ask for much memory.
    if count > min(file.tell(), MAX_GAUSSIANS):
        raise ValueError(
            f"it claims {count:,} Gaussians, more than it can hold or the limit of {MAX_GAUSSIANS:,}"
        )
    metadata, decoder = header.read_metadata(reader), header.read_decoder(reader)
    gridded, predicted, floats = chunks.roles(decoder)
    weights = reader.array("<i2", len(predicted), 2, FEATURES)
    table = np.zeros((count, len(decoder.rounded)), np.float32)
    table[:, floats] = reader.array("<f4", count, len(floats))
    coder, cells = rans.decoder(reader.take(stream_size)), np.zeros((count, 3), np.int64)
    if gridded and count:
        cells = octree.cells_of(octree.code_cells(coder, cells[:, 0], depth, remembering=False))
    values = np.zeros((count + 1, len(predicted)), np.int32)  # the first row stands for those before it
    models = rans.new_number_models(54 * len(predicted)), rans.new_models(16 * len(predicted))
    first_flag = int(columns.code_numbers(coder, np.zeros(1, np.int64))[0])
    lengths, neighbours = np.zeros(count + 1, np.uint8), columns.find_neighbours(cells)
    _read_columns(coder, (*models, values, lengths, neighbours, weights, first_flag))
    chunks.check_exhausted(coder)
    table[:, predicted] = values[1:]
    if gridded:
        table[:, :3] = cells + corner
    return LatentGaussians(torch.from_numpy(table), decoder, bool(antialiased)), metadata


def _checked_body(file: BinaryIO) -> bytes:
    """What follows the checksum. A file takes no memory until it is known to be whole."""
    reader = header.Reader(file.read(header.START.size + struct.calcsize(_COUNTS)))
    *_, checksum = header.START.unpack(reader.take(header.START.size))
    count, *_, stream_size = reader.unpack(_COUNTS)
    if file.seek(0, io.SEEK_END) > header.MOST_BYTES + 4 * MAX_LATENTS * count + stream_size:
        raise ValueError(f"it is too long for its {count:,} Gaussians")
    file.seek(header.START.size)
    found = 0
    while block := file.read(1 << 20):
        found = zlib.crc32(block, found)
    if found != checksum:
        raise ValueError("it is damaged or cut short (its checksum is wrong)")
    file.seek(header.START.size)
    return file.read()


@kernel
def _read_columns(coder: rans.Coder, arguments: tuple) -> None:
    _walk(coder, *arguments)  # inlined, so that it counts no references


@inlined
def _walk(
    coder: rans.Coder,
    models: np.ndarray,
    flags: np.ndarray,
    values: np.ndarray,
    lengths: np.ndarray,
    neighbours: np.ndarray,
    weights: np.ndarray,
    first_flag: int,
) -> None:
    """The names are those of docs/format-1.md."""
    f = scratch(1, np.int64)
    for row in range(len(neighbours)):
        if rans.has_overrun(coder):
            return
        for k in range(FEATURES):
            f[k] = 0
        f[0], f[1] = 8, rans.bit_length(neighbours[row, 3])
        v, lengths[row + 1] = 0, values.shape[1]
        for j in range(values.shape[1]):
            if j == first_flag or (j > first_flag and v):
                e, g = columns.ended(lengths, neighbours, row, j), min(max(rans.bit_length(f[11]) - 4, 0), 3)
                if rans.code_symbol(coder, flags, 16 * j + 4 * e + g, 0):
                    lengths[row + 1] = j
                    break
            a, b, c = columns.around(values, neighbours, row, j)
            f[2], f[3], f[4] = a, b, c
            f[5], f[6] = limited(max(a, b, c) - min(a, b, c)), limited(abs(a) + abs(b) + abs(c))
            mean = spread = 0
            for k in range(FEATURES):
                mean += weights[j, 0, k] * f[k]
                spread += weights[j, 1, k] * f[k]
            guess = (mean + 512) >> 10
            offset, t = mean - (guess << 10), max(16, min(spread, 8191))
            context = 3 * (18 * j + rans.bit_length(t * t) - 9) + (5 * abs(offset) >> 10)
            error = columns.signed(rans.code_number(coder, models, context, 0))
            v = guess + (-error if offset < 0 else error)
            values[row + 1, j], v = v, limited(v)
            f[7], f[8], f[9] = limited(3 * v - a - b - c), f[7], f[8]
            f[10], f[11] = limited(abs(f[7]) + abs(f[8])), limited((7 * f[11] >> 3) + 8 * abs(v))
            for k in range(4):  # at fixed places, so that the features stay in registers
                f[12 + k] = v if j == k else f[12 + k]
