"""Grid positions as an octree, a level at a time."""

import numpy as np
import torch

from eagles.maths import rans
from eagles.maths.geometry import MORTON_BITS, morton_cells
from eagles.maths.kernels import kernel
from eagles.maths.lanes import count_ones

CROWDING = 4  # a node is coded knowing whether it is one of 1, 2, 3 or more children
REMEMBERED = 30  # symbols that what a model learned on the levels above counts as
HALVES = 17  # models for a node: one for its low four children, and one for the rest after each of those


@kernel
def _code_level(coder: rans.Coder, models: np.ndarray, siblings: np.ndarray, occupancy: np.ndarray) -> None:
    for node in range(len(occupancy)):
        first = (min(siblings[node], CROWDING) - 1) * HALVES
        byte = np.int64(occupancy[node])
        low = rans.code_symbol(coder, models, first, byte & 15)
        occupancy[node] = low | rans.code_symbol(coder, models, first + 1 + low, byte >> 4) << 4


@kernel
def _children(nodes: np.ndarray, occupancy: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    children, siblings, end = np.empty(count + 1, np.int64), np.empty(count + 1, np.uint8), 0
    for node in range(len(nodes)):
        for child in range(8):
            children[end], siblings[end] = nodes[node] << 3 | child, count_ones(occupancy[node])
            end += occupancy[node] >> child & 1
    return children[:count], siblings[:count]


@kernel
def _code_extras(coder: rans.Coder, models: np.ndarray, siblings: np.ndarray, extras: np.ndarray) -> None:
    for leaf in range(len(extras)):
        extras[leaf] = rans.code_number(coder, models, min(siblings[leaf], CROWDING) - 1, extras[leaf])


def _runs(values: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(values, prepend=-1))


def code_cells(coder: rans.Coder, codes: np.ndarray, depth: int, remembering: bool = True) -> np.ndarray:
    """Codes sorted Morton codes, of which some may be equal. When decoding, only their number is read."""
    if depth > MORTON_BITS:
        raise ValueError("its octree is too deep")
    models = rans.new_models(CROWDING * HALVES)
    nodes, siblings = np.zeros(1, np.int64), np.ones(1, np.uint8)
    for level in range(depth):
        occupancy = np.zeros(len(nodes), np.uint8)
        if not coder.decoding:
            below = codes >> 3 * (depth - 1 - level)
            occupancy[:] = np.bitwise_or.reduceat(1 << (below & 7), _runs(below >> 3))
        models[:, 0] = models[:, 0].clip(None, REMEMBERED)
        _code_level(coder, models if remembering else rans.new_models(len(models)), siblings, occupancy)
        count = int(np.bitwise_count(occupancy).sum())
        if count > len(codes) or not occupancy.all():
            raise ValueError("its octree is impossible")
        nodes, siblings = _children(nodes, occupancy, count)
    extras = np.zeros_like(nodes) if coder.decoding else np.diff(_runs(codes), append=len(codes)) - 1
    _code_extras(coder, rans.new_number_models(CROWDING), siblings, extras)
    if extras.sum() + len(nodes) != len(codes):
        raise ValueError("its octree holds another number of Gaussians than its header says")
    return np.repeat(nodes, extras + 1)


def cells_of(codes: np.ndarray) -> np.ndarray:  # [N] -> [N, 3]
    return morton_cells(torch.from_numpy(codes)).numpy()


def code_offsets(coder: rans.Coder, offsets: np.ndarray, shifts: np.ndarray, top: int) -> np.ndarray:
    """Places within cells 2^`top` wide, each a multiple of 2^shift. When decoding they must be zeros."""
    _code_offsets(coder, rans.new_models(1), offsets, shifts, top)
    return offsets


@kernel
def _code_offsets(
    coder: rans.Coder, models: np.ndarray, offsets: np.ndarray, shifts: np.ndarray, top: int
) -> None:
    for row in range(len(offsets)):
        for bit in range(top - 1, shifts[row] - 1, -1):
            octant = 0
            for axis in range(3):
                octant |= (offsets[row, axis] >> bit & 1) << axis
            octant = rans.code_symbol(coder, models, 0, octant)
            for axis in range(3):
                offsets[row, axis] |= (octant >> axis & 1) << bit
