"""Which blocks of a tile each splat reaches, and its alpha on them.

Sixteen splats are taken at a time, as a *batch*. The (splat, block) *items* to blend are listed
first, so that the loops over them have no branch to mispredict.
"""

import numpy as np

from eagles.maths.kernels import inlined
from eagles.maths.lanes import (
    PART,
    WIDTH,
    Lanes,
    Memory,
    broadcast,
    ceil,
    clamp,
    count_ones,
    exp2_in_range,
    floor,
    load,
    load_part,
    maximum,
    minimum,
    prefetch,
    sqrt,
    store,
    store_bytes,
    times_power_of_two,
    transpose,
    where,
)
from eagles.raster.contract import MAX_ALPHA
from eagles.raster.cpu import layout
from eagles.raster.cpu.layout import BLOCK, BLOCKS, BLOCKS_ACROSS, TILE
from eagles.raster.cpu.triples import load_triple

SLACK = 0.01  # pixels, for rounding in the test of a block

# In a batch, u and v at the tile's middle stand in place of the centre.
U, V = layout.X, layout.Y

ENOUGH_ITEMS = 96  # a list ends once it is this long, so that its vectors stay in the first cache
MAX_ITEMS = ENOUGH_ITEMS + BLOCKS
ITEM_VECTORS = MAX_ITEMS // WIDTH + 1

# After its fields, a batch holds the pixel centres of each column and then each row of blocks, from the
# tile's middle. numba would not start a constant on a cache line.
PIXEL_X, PIXEL_Y, BATCH_VECTORS = WIDTH, WIDTH + BLOCKS_ACROSS, WIDTH + 2 * BLOCKS_ACROSS
_CORNERS = np.arange(BLOCKS_ACROSS)[:, None] * BLOCK + 0.5 - TILE / 2
_CENTRES = np.array([_CORNERS + np.arange(WIDTH) % BLOCK, _CORNERS + np.arange(WIDTH) // BLOCK], np.float32)

# For each byte, the places of its set bits, a byte each.
SET_BITS = np.array(
    [int.from_bytes(bytes(k for k in range(8) if byte >> k & 1), "little") for byte in range(256)], np.int64
)
EACH_BYTE = 0x0101010101010101


@inlined
def pair_of(key: int) -> int:
    return key & 0xFFFFFFFF


@inlined
def prepare_batch(batch: Memory) -> None:
    for at in range(0, _CENTRES.size, WIDTH):
        store(batch, PIXEL_X * WIDTH + at, load(_CENTRES, at))


@inlined
def load_batch(
    splats: np.ndarray,
    members: Memory,
    keys: Memory,
    first: int,
    end: int,
    left: int,
    top: int,
    batch: Memory,
) -> None:
    """Gathers the splats of the sixteen keys from `first`, repeating the last before `end`."""
    for lane in range(WIDTH):
        prefetch(splats, members[pair_of(keys[min(first + lane + WIDTH, end - 1)])] * WIDTH)
        store(batch, lane * WIDTH, load(splats, members[pair_of(keys[min(first + lane, end - 1)])] * WIDTH))
    transpose(batch, 0)
    dx = load(batch, layout.X * WIDTH) - (left + TILE // 2)
    dy = load(batch, layout.Y * WIDTH) - (top + TILE // 2)
    u_x, u_y, v_y = load_triple(batch, layout.U_X)
    store(batch, U * WIDTH, u_x * dx + u_y * dy)
    store(batch, V * WIDTH, v_y * dy)


@inlined
def find_blocks(batch: Memory, reached: Memory) -> None:
    """Finds the blocks that hold a pixel centre inside each splat's ellipse, for `blocks_of`."""
    u_x, u_y, v_y = load_triple(batch, layout.U_X)
    u, v = load(batch, U * WIDTH), load(batch, V * WIDTH)
    squared_reach = load(batch, layout.LOG2_OPACITY * WIDTH) - layout.LOG2_MIN_ALPHA + 1e-4
    # On the row of pixels at some v, the ellipse spans middle + lean * v ± sqrt(squared_reach - v²) / u_x.
    stretch, shear = 1.0 / u_x, u_y / v_y
    middle, lean = (u - shear * v) * stretch + TILE / 2, shear * stretch
    rightmost_v = shear * sqrt(squared_reach / (1.0 + shear * shear))
    two_rows = broadcast(0.0)
    for row in range(BLOCKS_ACROSS):
        high = v - v_y * (row * BLOCK + 0.5 - TILE / 2 - SLACK)
        low = high - v_y * (BLOCK - 1 + 2 * SLACK)
        left_v, right_v = clamp(-rightmost_v, low, high), clamp(rightmost_v, low, high)
        left = middle + lean * left_v - sqrt(squared_reach - left_v * left_v) * stretch  # NaN if it misses
        right = middle + lean * right_v + sqrt(squared_reach - right_v * right_v) * stretch
        first = maximum(0.0, ceil((left - (BLOCK - 0.5 + SLACK)) * (1 / BLOCK)))
        end = minimum(BLOCKS_ACROSS, floor((right + (BLOCK - 0.5 + SLACK)) * (1 / BLOCK)))
        row_bits = where(end > first, times_power_of_two(1.0, end) - times_power_of_two(1.0, first), 0.0)
        two_rows = two_rows + row_bits * 256.0 if row & 1 else row_bits
        store(reached, row // 2 * WIDTH, two_rows)


@inlined
def blocks_of(reached: Memory, lane: int) -> int:
    blocks = 0
    for quarter in range(4):
        blocks |= int(reached[quarter * WIDTH + lane]) << (16 * quarter)
    return blocks


@inlined
def list_items(blocks: int, lane: int, count: int, item_blocks: Memory, item_lanes: Memory) -> int:
    """Appends an item for each of a splat's blocks, and returns the new count."""
    for row in range(BLOCKS_ACROSS):
        columns = (blocks >> (8 * row)) & 255
        store_bytes(item_blocks, count, SET_BITS[columns] + 8 * row * EACH_BYTE)
        store_bytes(item_lanes, count, lane * EACH_BYTE)
        count += count_ones(columns)
    return count


@inlined
def offsets(batch: Memory, lane: int, block: int) -> tuple[Lanes, Lanes]:
    """u and v on a block's pixels."""
    x, y = load(batch, (PIXEL_X + (block & 7)) * WIDTH), load(batch, (PIXEL_Y + (block >> 3)) * WIDTH)
    u = batch[U * WIDTH + lane] - x * batch[layout.U_X * WIDTH + lane] - y * batch[layout.U_Y * WIDTH + lane]
    return u, batch[V * WIDTH + lane] - y * batch[layout.V_Y * WIDTH + lane]


@inlined
def find_alphas(batch: Memory, item_blocks: Memory, item_lanes: Memory, count: int, alphas: Memory) -> None:
    # Two short loops keep more items in flight than one long chain of dependent operations.
    for item in range(count):
        lane = np.int64(item_lanes[item])
        u, v = offsets(batch, lane, np.int64(item_blocks[item]))
        store(alphas, item * WIDTH, batch[layout.LOG2_OPACITY * WIDTH + lane] - v * v - u * u)
    for part in range(count * (WIDTH // PART)):
        power = load_part(alphas, part * PART)
        alpha = minimum(exp2_in_range(power), MAX_ALPHA)
        store(alphas, part * PART, where(power >= layout.LOG2_MIN_ALPHA, alpha, 0.0))
