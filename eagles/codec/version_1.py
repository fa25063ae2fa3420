"""Reading version 1, which is one stream under one checksum."""

import io
import struct
import zlib
from typing import BinaryIO

import numpy as np
import torch

from eagles.codec import chunks, header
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
    table = np.zeros((count, len(decoder.rounded)), np.float32)
    chunks.read_rows(reader, decoder, table, depth, corner, stream_size)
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
