"""One chunk's rows, which decode without any other chunk."""

import struct

import numpy as np
import torch
from torch import Tensor

from eagles.codec import columns, octree
from eagles.codec.header import Reader
from eagles.errors import EaglesError
from eagles.maths import rans
from eagles.maths.geometry import MORTON_BITS, morton_codes
from eagles.model.latents import Decoder, LatentGaussians

_START = "<2B3iI"  # the octree's depth, the shift of its cells and its corner; bytes of rANS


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
    gridded, predicted, floats = roles(decoder)
    values = rows[:, predicted].astype(np.int32, order="F")
    grid = rows[:, :3].astype(np.int64) if gridded else np.zeros((len(rows), 3), np.int64)
    sources = _find_sources(grid, values, np.flatnonzero(decoder.unweighted.numpy()[predicted]))
    top = int(columns.shifts_by(sources[-1], values).max())
    corner = grid.min(0) >> top
    cells = (grid >> top) - corner
    if (depth := int(cells.max()).bit_length()) > MORTON_BITS:
        raise EaglesError(f"positions span more than 2^{MORTON_BITS} grid cells; use a coarser position step")
    codes = morton_codes(torch.from_numpy(cells)).numpy()
    order = codes.argsort(kind="stable")
    numbers = (len(rows) + 2 * columns.FEATURES + 1) * (len(predicted) + 1)
    coder = rans.encoder(len(rows) * (2 * depth + top) + numbers * (rans.SYMBOLS_PER_NUMBER + 1))
    offsets = grid[order] & ((1 << top) - 1)
    _code(coder, gridded, depth, top, sources, codes[order], np.ascontiguousarray(values[order]), offsets)
    stream = rans.encoded(coder)
    parts = (
        struct.pack(_START, depth, top, *corner, len(stream)),
        rows[:, floats][order].astype("<f4").tobytes(),
    )
    return b"".join([*parts, stream]).ljust(len(rows), b"\0")


def decode(content: bytes, decoder: Decoder, table: np.ndarray) -> None:
    """Fills the [N, D] `table`."""
    reader, count, (gridded, predicted, floats) = Reader(content), len(table), roles(decoder)
    depth, top, *corner, stream_size = reader.unpack(_START)
    table[:, floats] = reader.array("<f4", count, len(floats))
    coder = rans.decoder(reader.take(stream_size))
    if top > columns.MOST_SHIFT:
        raise ValueError("its octree is impossible")
    sources, codes = np.zeros(len(predicted) + 1, np.int64), np.zeros(count, np.int64)
    values, offsets = np.zeros((count, len(predicted)), np.int32), np.zeros((count, 3), np.int64)
    cells, values, offsets = _code(coder, gridded, depth, top, sources, codes, values, offsets)
    check_exhausted(coder)
    # A slice is written far faster than a list of columns.
    table[:, predicted if len(floats) else slice(3 * gridded, None)] = values
    if gridded:
        table[:, :3] = ((cells + corner) << top) + offsets


def check_exhausted(coder: rans.Coder) -> None:
    if not rans.is_exhausted(coder):
        raise ValueError("its coded latents do not end where they should")


def _code(
    coder: rans.Coder,
    gridded: bool,
    depth: int,
    top: int,
    sources: np.ndarray,
    codes: np.ndarray,
    values: np.ndarray,
    offsets: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The stream, in either direction. Returns the cells, values and offsets."""
    sources = columns.code_numbers(coder, sources)
    if (sources > 2 * np.arange(len(sources))).any():
        raise ValueError("it takes a shift from a later column")
    cells = octree.cells_of(octree.code_cells(coder, codes, depth) if gridded else codes)
    values = columns.code_columns(coder, values, cells, sources)
    return cells, values, octree.code_offsets(coder, offsets, columns.shifts_by(sources[-1], values), top)


def _find_sources(grid: np.ndarray, values: np.ndarray, unweighted: np.ndarray) -> np.ndarray:
    """For each column and then the grid, the source of the largest shifts that lose nothing."""
    sources = [source for column in unweighted for source in (2 * column + 1, 2 * column + 2)]
    masks = {each: (1 << columns.shifts_by(each, values)) - 1 for each in sources}
    sources.sort(key=lambda each: -int(np.bitwise_count(masks[each]).sum()))
    wanted = [*values.T, np.bitwise_or.reduce(grid, axis=1)]
    return np.array([
        next((each for each in sources if each <= 2 * place and not (own & masks[each]).any()), 0)
        if own.any() else 0
        for place, own in enumerate(wanted)
    ], np.int64)  # fmt: skip
