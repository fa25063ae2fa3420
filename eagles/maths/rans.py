"""An adaptive rANS coder of sixteen-valued symbols. docs/format.md specifies it to the bit.

A format's walk through its data is written once, for both directions: `code_symbol` and `code_number`
take the value when encoding, ignore it when decoding, and return it either way.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from eagles.maths.kernels import inlined, kernel
from eagles.maths.lanes import address, bits, count_ones, floor, load, load_integers, store_integers, where

SYMBOLS = 16
PRECISION = 15  # bits of probability
FINER = 8  # further bits that a model keeps, so that slow learning is not rounded away
CERTAIN = ((1 << PRECISION) - SYMBOLS) << FINER  # every symbol keeps one part in 2^PRECISION
SLOWEST = 9  # a model ends up moving 2^-SLOWEST of the way to each symbol it sees
LOWEST_STATE = 1 << 23

# A number is a token. From DIRECT up, a token starts a range, within which more symbols place it.
DIRECT = 12
RANGE_DIGITS = np.array([1, 2, 4, 7])
RANGE_STARTS = DIRECT + np.cumsum([0, *(SYMBOLS**RANGE_DIGITS)])
MAX_NUMBER = int(RANGE_STARTS[-1]) - 1
MODELS_PER_NUMBER = 1 + len(RANGE_DIGITS)
SYMBOLS_PER_NUMBER = 1 + int(RANGE_DIGITS.max())  # at most

_STATE, _PLACE = range(2)
_INDEX = np.arange(SYMBOLS, dtype=np.float32)
_RATES = np.exp2(-np.arange(SLOWEST + 1, dtype=np.float32))


class Coder(NamedTuple):
    decoding: bool
    registers: np.ndarray  # the state, and the place in `stream` or `intervals`
    stream: np.ndarray  # bytes to decode
    intervals: np.ndarray  # [capacity, 2] the start and width of each symbol to encode


def encoder(capacity: int) -> Coder:
    """For at most that many symbols."""
    return Coder(False, np.zeros(2, np.int64), np.empty(0, np.uint8), np.empty((capacity, 2), np.uint16))


def decoder(stream: bytes) -> Coder:
    """Any bytes decode to something, and safely. `is_exhausted` tells whether it was what was encoded."""
    registers = np.array([min(int.from_bytes(stream[:4], "big"), 0x7FFFFFFF), 4])
    return Coder(True, registers, np.frombuffer(stream, np.uint8).copy(), np.empty((0, 2), np.uint16))


def encoded(coder: Coder) -> bytes:
    return _encode(coder.intervals[: _count(coder)]).tobytes()


def is_exhausted(coder: Coder) -> bool:
    return coder.registers.tolist() == [LOWEST_STATE, len(coder.stream)]


def new_models(count: int) -> np.ndarray:  # [count, 16]
    """Entry k is the probability of the symbols below k, but for entry 0, which counts those seen."""
    return np.tile(np.arange(SYMBOLS, dtype=np.int32) * (CERTAIN // SYMBOLS), (count, 1))


def _count(coder: Coder) -> int:
    if coder.registers[_PLACE] > len(coder.intervals):
        raise OverflowError("more symbols were encoded than the encoder was made for")
    return coder.registers[_PLACE]


@kernel
def _encode(intervals: np.ndarray) -> np.ndarray:
    stream = np.empty(2 * len(intervals) + 4, np.uint8)
    state, place = np.int64(LOWEST_STATE), len(stream)
    for symbol in range(len(intervals) - 1, -1, -1):
        start, width = np.int64(intervals[symbol, 0]), np.int64(intervals[symbol, 1])
        while state >= (LOWEST_STATE >> PRECISION << 8) * width:
            place -= 1
            stream[place], state = state & 255, state >> 8
        state = (state // width << PRECISION) + state % width + start
    for byte in range(4):
        stream[place - 1 - byte] = (state >> (8 * byte)) & 255
    return stream[place - 4 :]


@inlined
def has_overrun(coder: Coder) -> bool:
    """Whether a decoder has read past its stream, after which nothing that it gives is of use."""
    return coder.decoding and coder.registers[_PLACE] > len(coder.stream)


@inlined
def bit_length(value: int) -> int:
    return 64 - leading_zeros(np.int64(value))


@inlined
def code_symbol(coder: Coder, models: np.ndarray, context: int, symbol: int) -> int:
    """Codes one of 0 to 15 by `models[context]`, which learns from it."""
    model = address(models, context * SYMBOLS)
    seen, state, place = model[0], coder.registers[_STATE], coder.registers[_PLACE]
    slot = state & ((1 << PRECISION) - 1)
    # Every value fits a float32 exactly, so lanes serve as integers.
    below = load_integers(model, 0)
    index = load(_INDEX, 0)
    if coder.decoding:
        starts = floor(below * 2.0**-FINER) + index
        symbol = count_ones(bits(starts <= slot) >> 1)
    start = (model[symbol] >> FINER) + symbol if symbol else 0
    end = (model[symbol + 1] >> FINER) + symbol + 1 if symbol < SYMBOLS - 1 else 1 << PRECISION
    if coder.decoding:
        state = (end - start) * (state >> PRECISION) + slot - start
        for _ in range(2):
            if state < LOWEST_STATE:
                state = state << 8 | (coder.stream[place] if place < len(coder.stream) else 0)
                place += 1
    else:
        if place < len(coder.intervals):
            coder.intervals[place, 0], coder.intervals[place, 1] = start, end - start
        place += 1
    coder.registers[_STATE], coder.registers[_PLACE] = state, place
    learned = below + floor((where(index > symbol, CERTAIN, 0) - below) * _RATES[bit_length(seen + 2)])
    store_integers(model, 0, where(index > 0, learned, min(seen + 1, (1 << SLOWEST - 1) - 2)))
    return symbol


@inlined
def code_number(coder: Coder, models: np.ndarray, context: int, number: int) -> int:
    """Codes one of 0 to MAX_NUMBER. Each context has MODELS_PER_NUMBER models, and all share one more."""
    first, token = context * MODELS_PER_NUMBER, min(number, DIRECT)
    while DIRECT <= token < SYMBOLS - 1 and number >= RANGE_STARTS[token - DIRECT + 1]:
        token += 1
    token = code_symbol(coder, models, first, token)
    if token < DIRECT:
        return token
    span, offset = token - DIRECT, 0
    for digit in range(RANGE_DIGITS[span]):
        symbol = (number - RANGE_STARTS[span]) >> 4 * (RANGE_DIGITS[span] - 1 - digit) & 15
        offset = offset << 4 | code_symbol(
            coder, models, len(models) - 1 if digit else first + 1 + span, symbol
        )
    return RANGE_STARTS[span] + offset


def new_number_models(contexts: int) -> np.ndarray:
    return new_models(contexts * MODELS_PER_NUMBER + 1)
