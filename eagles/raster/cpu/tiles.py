"""The jobs that go through the picture: blending a tile's splats, and the gradient of that.

A tile's state is *planes* of TILE_PIXELS floats, block by block. The transmittance of a pixel
that has ended is kept with its sign flipped, so that nothing more can be added to it.
"""

import numpy as np

from eagles.maths.kernels import inlined, parallel_kernel
from eagles.maths.lanes import (
    PART,
    WIDTH,
    Lanes,
    Mask,
    Memory,
    address,
    bits,
    broadcast,
    load,
    load_part,
    maximum,
    narrowed,
    prefetch,
    scratch,
    store,
    totals,
    where,
)
from eagles.raster.contract import MAX_ALPHA, MIN_TRANSMITTANCE
from eagles.raster.cpu import layout
from eagles.raster.cpu.coverage import (
    BATCH_VECTORS,
    ENOUGH_ITEMS,
    ITEM_VECTORS,
    MAX_ITEMS,
    blocks_of,
    find_alphas,
    find_blocks,
    list_items,
    load_batch,
    offsets,
    pair_of,
    prepare_batch,
)
from eagles.raster.cpu.layout import BLOCK, BLOCKS, BLOCKS_ACROSS, TILE, TILE_PIXELS

PLANE = TILE_PIXELS + 3 * WIDTH  # were planes a page apart, loads would wait on unrelated stores
# Planes. The backward pass keeps the loss's gradient in the colour and depth planes.
RED, GREEN, BLUE, DEPTH, TRANSMITTANCE, BEHIND = (plane * PLANE for plane in range(6))
STATE_VECTORS = 6 * PLANE // WIDTH


@inlined
def _sort_by_depth(keys: Memory, spare: Memory, count: int) -> None:
    """A stable radix sort on the keys' upper halves."""
    starts = scratch(64, np.int32)
    for digit in range(4 * 256):
        starts[digit] = 0
    for k in range(count):
        for place in range(4):
            starts[place * 256 + ((keys[k] >> (32 + 8 * place)) & 255)] += 1
    for place in range(4):
        cursors, total = address(starts, place * 256), 0
        for digit in range(256):
            total, cursors[digit] = total + cursors[digit], total
        for k in range(count):
            key = keys[k]
            digit = (key >> (32 + 8 * place)) & 255
            spare[cursors[digit]] = key
            cursors[digit] += 1
        keys, spare = spare, keys


@inlined
def _extent(tile: int, image: np.ndarray) -> tuple[int, int, int, int]:
    """The tile's left and top, and how much of its width and height is in the picture."""
    across = (image.shape[1] + TILE - 1) // TILE
    left, top = tile % across * TILE, tile // across * TILE
    return left, top, min(TILE, image.shape[1] - left), min(TILE, image.shape[0] - top)


@inlined
def _place(row: int, column: int) -> int:
    return (row >> 2) * (BLOCK * TILE) + (row & 3) * BLOCK + (column >> 2) * WIDTH + (column & 3)


@inlined
def _start(state: Memory) -> None:
    for at in range(0, STATE_VECTORS * WIDTH, WIDTH):
        store(state, at, broadcast(0.0))
    for at in range(TRANSMITTANCE, TRANSMITTANCE + TILE_PIXELS, WIDTH):
        store(state, at, broadcast(1.0))


@inlined
def _pass_through(pixels: Memory, alpha: Lanes) -> tuple[Lanes, Mask]:
    """Lowers a block's transmittance. Returns the blend weight, and the pixels that go on."""
    before = load(pixels, TRANSMITTANCE)
    weight = alpha * before
    after = before - weight
    going = after > MIN_TRANSMITTANCE
    store(pixels, TRANSMITTANCE, where(going, after, -abs(before)))
    return where(going, weight, 0.0), going


@inlined
def _open_blocks(state: Memory, hidden: np.float32) -> int:
    """Those in which a pixel has more transmittance than that."""
    found = 0
    for block in range(BLOCKS - 1, -1, -1):
        most = load_part(state, TRANSMITTANCE + block * WIDTH)
        most = maximum(most, load_part(state, TRANSMITTANCE + (block + 1) * WIDTH - PART))
        found = 2 * found + (bits(most > hidden) != 0)
    return found


@parallel_kernel
def blend_tile(
    tile: int,
    splats: np.ndarray,
    segments: np.ndarray,  # [chunks + 1, tiles]
    members: np.ndarray,
    keys: np.ndarray,  # each tile's get sorted
    blocks: np.ndarray,  # [pairs] gets the blocks that were blended for each key
    setting: np.ndarray,
    image: np.ndarray,  # [H, W, 3]
    alpha: np.ndarray,  # [H, W], or empty
    depth: np.ndarray,  # [H, W] summed by blend weight, or empty
    hidden: np.float32,  # a block ends once none of its pixels has more transmittance
) -> None:
    state, batch, reached = (
        scratch(STATE_VECTORS, np.float32),
        scratch(BATCH_VECTORS, np.float32),
        scratch(4, np.float32),
    )
    item_blocks, item_lanes = scratch(ITEM_VECTORS, np.uint8), scratch(ITEM_VECTORS, np.uint8)
    alphas = scratch(MAX_ITEMS, np.float32)
    left, top, width, height = _extent(tile, image)
    start, end = segments[0, tile], segments[-1, tile]
    _sort_by_depth(address(keys, start), address(blocks, start), end - start)
    prepare_batch(batch)
    _start(state)
    live = np.int64(0)
    for row in range((height + BLOCK - 1) // BLOCK):
        live |= ((1 << (width + BLOCK - 1) // BLOCK) - 1) << (BLOCKS_ACROSS * row)

    first = start
    while first < end and live:
        load_batch(splats, address(members, 0), address(keys, 0), first, end, left, top, batch)
        find_blocks(batch, reached)
        lane, lanes = 0, min(WIDTH, end - first)
        while lane < lanes:
            count = 0
            while lane < lanes and count < ENOUGH_ITEMS:
                blocks[first + lane] = wanted = blocks_of(reached, lane) & live
                count = list_items(wanted, lane, count, item_blocks, item_lanes)
                lane += 1
            find_alphas(batch, item_blocks, item_lanes, count, alphas)
            for item in range(count):
                block, splat = np.int64(item_blocks[item]), address(batch, item_lanes[item])
                pixels = address(state, block * WIDTH)
                weight, _ = _pass_through(pixels, load(alphas, item * WIDTH))
                store(pixels, RED, load(pixels, RED) + weight * splat[layout.RED * WIDTH])
                store(pixels, GREEN, load(pixels, GREEN) + weight * splat[layout.GREEN * WIDTH])
                store(pixels, BLUE, load(pixels, BLUE) + weight * splat[layout.BLUE * WIDTH])
                if depth.size:
                    store(pixels, DEPTH, load(pixels, DEPTH) + weight * splat[layout.DEPTH * WIDTH])
        first += lanes
        live &= _open_blocks(state, hidden)
    for unreached in range(first, end):
        blocks[unreached] = 0
    _write_out(state, left, top, width, height, setting, image, alpha, depth)


@inlined
def _write_out(
    state: Memory,
    left: int,
    top: int,
    width: int,
    height: int,
    setting: np.ndarray,
    image: np.ndarray,
    alpha: np.ndarray,
    depth: np.ndarray,
) -> None:
    for at in range(0, TILE_PIXELS, WIDTH):
        clear = abs(load(state, TRANSMITTANCE + at))
        store(state, TRANSMITTANCE + at, 1.0 - clear)
        for channel in range(3):
            plane = RED + channel * PLANE
            store(state, plane + at, load(state, plane + at) + clear * setting[layout.BACKGROUND + channel])
    for row in range(height):
        first = (top + row) * image.shape[1] + left
        colours = address(image, 3 * first)
        for column in range(width):
            at = _place(row, column)
            for channel in range(3):
                colours[3 * column + channel] = state[RED + channel * PLANE + at]
        for column in range(width if alpha.size else 0):
            address(alpha, first)[column] = state[TRANSMITTANCE + _place(row, column)]
        for column in range(width if depth.size else 0):
            address(depth, first)[column] = state[DEPTH + _place(row, column)]


@inlined
def _read_in(
    state: Memory,
    tile: int,
    image: np.ndarray,
    d_image: np.ndarray,
    alpha: np.ndarray,
    d_alpha: np.ndarray,
    depth: np.ndarray,
    d_depth: np.ndarray,
) -> None:
    left, top, width, height = _extent(tile, image)
    _start(state)
    for row in range(height):
        first = (top + row) * image.shape[1] + left
        colours, slopes = address(image, 3 * first), address(d_image, 3 * first)
        for column in range(width):
            at, behind = _place(row, column), np.float32(0)
            for channel in range(3):
                state[RED + channel * PLANE + at] = slopes[3 * column + channel]
                behind += slopes[3 * column + channel] * colours[3 * column + channel]
            state[BEHIND + at] = behind
        for column in range(width if d_alpha.size else 0):
            y, x = top + row, left + column
            state[BEHIND + _place(row, column)] -= d_alpha[y, x] * (1 - alpha[y, x])
        for column in range(width if d_depth.size else 0):
            y, x = top + row, left + column
            state[DEPTH + _place(row, column)] = d_depth[y, x]
            state[BEHIND + _place(row, column)] += d_depth[y, x] * depth[y, x]
    if width < TILE or height < TILE:  # pixels outside the picture take no weight
        for row in range(TILE):
            for column in range(width if row < height else 0, TILE):
                state[TRANSMITTANCE + _place(row, column)] = -1


@inlined
def _sum_splat(
    state: Memory,
    batch: Memory,
    lane: int,
    item_blocks: Memory,
    first: int,
    end: int,
    weights: Memory,
    slopes: Memory,
    with_depth: bool,
) -> Lanes:
    """The sums of one splat over its items, in the order that `layout` gives."""
    s_1 = s_u = s_v = s_uu = s_uv = s_vv = absolute_u = absolute_y = narrowed(broadcast(0.0))
    d_red = d_green = d_blue = d_depth = influence = narrowed(broadcast(0.0))
    u_y, v_y = batch[layout.U_Y * WIDTH + lane], batch[layout.V_Y * WIDTH + lane]
    for item in range(first, end):
        block = np.int64(item_blocks[item])
        u, v = offsets(batch, lane, block)
        s = load(slopes, item * WIDTH)
        su, sv = s * u, s * v
        s_1, s_u, s_v = s_1 + narrowed(s), s_u + narrowed(su), s_v + narrowed(sv)
        s_uu, s_uv, s_vv = s_uu + narrowed(su * u), s_uv + narrowed(su * v), s_vv + narrowed(sv * v)
        absolute_u += narrowed(abs(su))
        absolute_y += narrowed(abs(su * u_y + sv * v_y))
        weight, pixels = load(weights, item * WIDTH), address(state, block * WIDTH)
        d_red += narrowed(weight * load(pixels, RED))
        d_green += narrowed(weight * load(pixels, GREEN))
        d_blue += narrowed(weight * load(pixels, BLUE))
        influence += narrowed(weight)
        if with_depth:
            d_depth += narrowed(weight * load(pixels, DEPTH))
    return totals(
        (s_1, s_u, s_v, s_uu, s_uv, s_vv, absolute_u, absolute_y, d_red, d_green, d_blue, d_depth, influence)
    )


@parallel_kernel
def blend_tile_backward(
    tile: int,
    splats: np.ndarray,
    segments: np.ndarray,
    members: np.ndarray,
    keys: np.ndarray,
    blocks: np.ndarray,
    image: np.ndarray,
    d_image: np.ndarray,
    alpha: np.ndarray,
    d_alpha: np.ndarray,  # or empty
    depth: np.ndarray,
    d_depth: np.ndarray,  # or empty
    blended: np.ndarray,  # [pairs] gets whether a pair has sums
    pair_sums: np.ndarray,  # [pairs, 16]
    hidden: np.float32,  # what lies behind less transmittance, on all of a block, gets no gradient from it
) -> None:
    """Blends front to back again. BEHIND is what is still to be added, dotted with the loss's gradient."""
    state, batch, ends = (
        scratch(STATE_VECTORS, np.float32),
        scratch(BATCH_VECTORS, np.float32),
        scratch(1, np.int64),
    )
    item_blocks, item_lanes = scratch(ITEM_VECTORS, np.uint8), scratch(ITEM_VECTORS, np.uint8)
    weights, slopes = scratch(MAX_ITEMS, np.float32), scratch(MAX_ITEMS, np.float32)
    left, top, _, _ = _extent(tile, image)
    prepare_batch(batch)
    _read_in(state, tile, image, d_image, alpha, d_alpha, depth, d_depth)
    start = end = segments[0, tile]
    for k in range(start, segments[-1, tile]):  # moves the pairs that were blended to the front
        key, wanted = keys[k], blocks[k]
        blended[pair_of(key)] = False
        keys[k], blocks[k] = keys[end], blocks[end]
        keys[end], blocks[end] = key, wanted
        end += wanted != 0

    first, live = start, np.int64(-1)
    while first < end and live:
        load_batch(splats, address(members, 0), address(keys, 0), first, end, left, top, batch)
        lane, lanes = 0, min(WIDTH, end - first)
        while lane < lanes:
            count, first_lane = 0, lane
            while lane < lanes and count < ENOUGH_ITEMS:
                prefetch(pair_sums, pair_of(keys[first + lane]) * WIDTH)
                ends[lane] = count = list_items(
                    blocks[first + lane] & live, lane, count, item_blocks, item_lanes
                )
                lane += 1
            find_alphas(batch, item_blocks, item_lanes, count, weights)
            for item in range(count):
                pixels, splat = address(state, item_blocks[item] * WIDTH), address(batch, item_lanes[item])
                cover = load(weights, item * WIDTH)
                weight, going = _pass_through(pixels, cover)
                worth = load(pixels, RED) * splat[layout.RED * WIDTH]
                worth += load(pixels, GREEN) * splat[layout.GREEN * WIDTH]
                worth += load(pixels, BLUE) * splat[layout.BLUE * WIDTH]
                if d_depth.size:
                    worth += load(pixels, DEPTH) * splat[layout.DEPTH * WIDTH]
                own = weight * worth
                behind = load(pixels, BEHIND) - own
                store(pixels, BEHIND, behind)
                store(weights, item * WIDTH, weight)
                slope = own - behind * (cover / (1.0 - cover))
                store(slopes, item * WIDTH, where(going & (cover < MAX_ALPHA), slope, 0.0))
            item = 0
            for summed in range(first_lane, lane):
                if item == ends[summed]:
                    continue
                blended[pair_of(keys[first + summed])] = True
                sums = _sum_splat(
                    state, batch, summed, item_blocks, item, ends[summed], weights, slopes, d_depth.size > 0
                )
                store(pair_sums, pair_of(keys[first + summed]) * WIDTH, sums)
                item = ends[summed]
        first += lanes
        live &= _open_blocks(state, hidden)
