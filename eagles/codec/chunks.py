"""One chunk's rows, which decode without any other chunk."""

import struct

import numpy as np
import torch
from torch import Tensor

from eagles.codec import columns, octree
from eagles.codec.header import Reader
from eagles.errors import EaglesError
from eagles.maths import rans
from eagles.maths.geometry import MORTON_BITS, morton_cells, morton_codes
from eagles.model.latents import Decoder, LatentGaussians

_START = "<B3iI"  # the octree's depth and corner, bytes of rANS


def roles(decoder: Decoder) -> tuple[bool, np.ndarray, np.ndarray]:
    """Whether the first three latents go in an octree, which others are predicted, and which are floats."""
    rounded = decoder.rounded.numpy()
    gridded = len(rounded) >= 3 and bool(rounded[:3].all())
    return gridded, np.flatnonzero(rounded)[3 * gridded :], np.flatnonzero(~rounded)


@torch.no_grad()
def storable(model: LatentGaussians) -> Tensor:
    """The rounded rows, without those that are not finite."""
    table = model.quantized()
    return table[(table.abs() <= torch.where(model.decoder.rounded, columns.MAX_LATENT, 3e38)).all(1)]


def encode(rows: np.ndarray, decoder: Decoder) -> bytes:
    table = torch.from_numpy(rows)
    gridded, predicted, floats = roles(decoder)
    cells, corner, depth = torch.zeros(len(table), 3, dtype=torch.int64), [0, 0, 0], 0
    coder = rans.encoder(
        octree.most_symbols(len(table), MORTON_BITS)
        + (len(table) * len(predicted) + 1) * (rans.SYMBOLS_PER_NUMBER + 1)
    )
    if gridded:
        corner = table[:, :3].amin(0).long().tolist()
        cells = table[:, :3].long() - table.new_tensor(corner, dtype=torch.int64)
        depth = int(cells.max()).bit_length()
        if depth > MORTON_BITS:
            raise EaglesError(
                f"positions span more than 2^{MORTON_BITS} grid cells; use a coarser position step"
            )
        codes, order = morton_codes(cells).sort(stable=True)
        table, cells = table[order], cells[order]
        octree.code_cells(coder, codes.numpy(), depth)
    values = table[:, predicted].int().contiguous().numpy()
    neighbours = columns.find_neighbours(cells.numpy())
    weights = columns.fit_weights(values, neighbours)
    columns.code_columns(coder, values, neighbours, weights)
    stream = rans.encoded(coder)
    return b"".join([
        struct.pack(_START, depth, *corner, len(stream)),
        weights.astype("<i2").tobytes(),
        table[:, floats].numpy().astype("<f4").tobytes(),
        stream,
    ]).ljust(len(table), b"\0")  # fmt: skip


def decode(content: bytes, decoder: Decoder, table: np.ndarray) -> None:
    """Fills the [N, D] `table`."""
    reader = Reader(content)
    depth, *corner, stream_size = reader.unpack(_START)
    read_rows(reader, decoder, table, depth, corner, stream_size)


def read_rows(
    reader: Reader, decoder: Decoder, table: np.ndarray, depth: int, corner: list[int], stream_size: int
) -> None:
    if depth > MORTON_BITS:
        raise ValueError("its octree is too deep")
    count, (gridded, predicted, floats) = len(table), roles(decoder)
    weights = reader.array("<i2", len(predicted), 2, columns.FEATURES)
    table[:, floats] = reader.array("<f4", count, len(floats))
    coder = rans.decoder(reader.take(stream_size))
    cells = np.zeros((count, 3), np.int64)
    if gridded and count:
        cells = morton_cells(torch.from_numpy(octree.code_cells(coder, cells[:, 0], depth))).numpy()
    values = np.empty((count, len(predicted)), np.int32)
    values = columns.code_columns(coder, values, columns.find_neighbours(cells), weights)
    if not rans.is_exhausted(coder):
        raise ValueError("its coded latents do not end where they should")
    table[:, predicted] = values
    if gridded:
        table[:, :3] = cells + corner
