"""Inigo Quilez's encoder: change one splat at random, and keep the change if the error falls.

Changes come in runs on one splat, so that what lies under and over it is drawn once for all of them.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numba
import numpy as np

from eagles.image.canvas import (
    BLOCK,
    LENGTH,
    SPLAT_FLOATS,
    THICKNESS,
    WEIGHT,
    Canvas,
    Window,
    bell,
    chance,
    colour_of,
    draw,
    ellipse_of,
    next_block,
    outline,
    row_ellipse,
    row_span,
    to_canvas,
    whole,
)
from eagles.image.container import pack
from eagles.image.layouts import expand, field_bits, payload_from_fields
from eagles.image.painting import Size
from eagles.image.target import Target
from eagles.maths.kernels import inlined, kernel, subroutine
from eagles.maths.lanes import WIDTH, broadcast, load, store, total

ROUNDS = 100
SWAPPING_ROUNDS = 50  # swaps add error, which the rounds after these repair
RUNS, RUN_LENGTH = 1000, 32  # a round, and changes tried in a run
FIRST_CHANGE, LAST_CHANGE = 128, 4
SLOW = 0.03  # a round that removes less than this share of the error halves the changes
FIRST_SIZES = 44, 132  # 1 to 4 pixels


class Attempt(NamedTuple):
    """One descent from one random start."""

    fields: np.ndarray  # [N, 6 or 8] integers, in drawing order
    splats: np.ndarray  # [N, 8]; this and the next two follow from the fields
    ellipses: np.ndarray  # [N, 6]
    boxes: np.ndarray  # [N, 4] windows
    under: Canvas  # the splats before the one being changed
    clear: Canvas  # the share of light that those after it let through
    without: Canvas  # all the splats but that one
    state: np.ndarray  # for `chance`


def fit(
    target: Target, elliptical: bool, count: int, restarts: int, large_first: bool, effort: float, seed: int
) -> Iterator[bytes]:
    """Yields the best attempt's file after each of ROUNDS rounds."""
    wanted, limits = to_canvas(target.pixels, target.weights), 2 ** field_bits(elliptical)
    rng, runs = np.random.default_rng(seed), max(1, round(effort * RUNS))

    def start() -> Attempt:
        fields = rng.integers(limits, size=(count, len(limits)))
        fields[:, 2 : 3 + elliptical] = rng.integers(*FIRST_SIZES, (count, 1 + elliptical))
        under, clear, without = (to_canvas(target.pixels, np.ones_like(target.weights)) for _ in range(3))
        derived = np.empty((count, SPLAT_FLOATS)), np.empty((count, 6)), np.empty((count, 4), np.int64)
        return Attempt(fields, *derived, under, clear, without, rng.integers(2**63, size=1, dtype=np.uint64))

    def advance(attempt: Attempt, change: int, swaps: bool) -> float:
        _mutate(attempt, wanted, target.background, target.canvas_size, limits, change, runs, swaps)
        return ((attempt.without - wanted)[:, :, :3] ** 2 * wanted[:, :, 3:]).sum(dtype=np.float64)

    attempts = [start() for _ in range(restarts)]
    changes, errors = np.full(restarts, FIRST_CHANGE), np.full(restarts, np.inf)
    with ThreadPoolExecutor(numba.get_num_threads()) as pool:
        for index in range(ROUNDS):
            swaps = [large_first and index < SWAPPING_ROUNDS] * restarts
            errors, last_errors = np.array(list(pool.map(advance, attempts, changes, swaps))), errors
            changes[(errors > (1 - SLOW) * last_errors) & (changes > LAST_CHANGE)] //= 2
            payload = payload_from_fields(attempts[errors.argmin()].fields, elliptical)
            yield pack(
                "elliptical" if elliptical else "round",
                target.size,
                target.canvas_size,
                target.background,
                payload,
            )


@kernel
def _mutate(
    attempt: Attempt,
    wanted: Canvas,
    background: np.ndarray,
    size: Size,
    limits: np.ndarray,
    change: int,
    runs: int,
    large_first: bool,
) -> None:
    """Leaves the whole picture in `attempt.without`."""
    fields, state = attempt.fields, attempt.state
    for index in range(len(fields)):
        _refresh(attempt, index, size)

    for _ in range(runs):
        for _ in range(RUN_LENGTH if large_first else 0):
            _sink_a_large_one(attempt, size)
        index = int(chance(state) * len(fields))
        window = _widened(_refresh(attempt, index, size), wanted)
        _draw_others(attempt, index, background, window)
        least = _added_error(attempt, index, wanted)
        for _ in range(RUN_LENGTH):
            field = int(chance(state) * len(limits))
            before = fields[index, field]
            step = (1 + int(chance(state) * change)) * (1 if chance(state) < 0.5 else -1)
            fields[index, field] = min(max(before + step, 0), limits[field] - 1)
            needed = _union(window, _refresh(attempt, index, size))
            if needed != window:
                window = _widened(needed, wanted)
                _draw_others(attempt, index, background, window)
            error = _added_error(attempt, index, wanted)
            if error < least:
                least = error
            else:
                fields[index, field] = before
        _refresh(attempt, index, size)
    _draw_others(attempt, len(fields), background, whole(wanted))


@inlined
def _sink_a_large_one(attempt: Attempt, size: Size) -> None:
    """A covered splat is waste that no change can reveal, so large ones go first."""
    fields = attempt.fields
    index = int(chance(attempt.state) * len(fields))
    later = index + int(chance(attempt.state) * (len(fields) - index))
    if _log_area(attempt.splats[later]) > _log_area(attempt.splats[index]):
        for field in range(fields.shape[1]):
            fields[index, field], fields[later, field] = fields[later, field], fields[index, field]
        _refresh(attempt, index, size)
        _refresh(attempt, later, size)


@inlined
def _widened(window: Window, canvas: Canvas) -> Window:
    left, top, right, bottom = window
    margin = 1 + (right - left + bottom - top) // 16
    return (
        max(left - margin, 0),
        max(top - margin, 0),
        min(right + margin, canvas.shape[1]),
        min(bottom + margin, len(canvas)),
    )


@inlined
def _log_area(splat: np.ndarray) -> float:
    return splat[LENGTH] + splat[THICKNESS]


@inlined
def _union(a: Window, b: Window) -> Window:
    return min(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), max(a[3], b[3])


@subroutine
def _refresh(attempt: Attempt, index: int, size: Size) -> Window:
    expand(attempt.fields[index], size, attempt.splats[index])
    ellipse = ellipse_of(attempt.splats[index])
    box = outline(ellipse, whole(attempt.under))[0]
    for field, value in enumerate(ellipse):
        attempt.ellipses[index, field] = value
    for field, edge in enumerate(box):
        attempt.boxes[index, field] = edge
    return box


@subroutine
def _draw_others(attempt: Attempt, index: int, background: np.ndarray, window: Window) -> None:
    left, top, right, bottom = window
    columns = attempt.under.shape[1]
    for row in range(top, bottom):
        for start in range((row * columns + left) * BLOCK, (row * columns + right) * BLOCK, BLOCK):
            for channel in range(3):
                store(attempt.under, start + channel * WIDTH, broadcast(background[channel]))
                store(attempt.without, start + channel * WIDTH, broadcast(background[channel]))
                store(attempt.clear, start + channel * WIDTH, broadcast(1.0))
    for other in range(len(attempt.boxes)):
        box = attempt.boxes[other]
        if (other != index) & (box[0] < right) & (box[2] > left) & (box[1] < bottom) & (box[3] > top):
            ellipse, splat = row_ellipse(attempt.ellipses, other), attempt.splats[other]
            draw(attempt.without, window, ellipse, colour_of(splat, 1.0), True)
            if other < index:
                draw(attempt.under, window, ellipse, colour_of(splat, 1.0), True)
            else:
                draw(attempt.clear, window, ellipse, colour_of(splat, 0.0), True)


@subroutine
def _added_error(attempt: Attempt, index: int, wanted: Canvas) -> float:
    """The squared error with the splat, less that without it."""
    ellipse, colour = row_ellipse(attempt.ellipses, index), colour_of(attempt.splats[index], 1.0)
    bounds, added = outline(ellipse, whole(wanted)), broadcast(0.0)
    for row in range(bounds[0][1], bounds[0][3]):
        offsets, along, across = row_span(wanted, ellipse, bounds, row)
        for start in offsets:
            share, weight = bell(along, across) * load(attempt.clear, start), load(wanted, start + WEIGHT)
            for channel in range(3):
                at = start + channel * WIDTH
                change = share * (colour[channel] - load(attempt.under, at))
                added += weight * change * (change + 2 * (load(attempt.without, at) - load(wanted, at)))
            along, across = next_block(ellipse, along, across)
    return total(added)
