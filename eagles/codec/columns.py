"""Integer latents, each predicted from its neighbours in space and from the latents before it.

Two weighted sums of the same features give a value's expected size and the expected size of the
error, which chooses the model that codes it. The encoder fits the weights by least squares.
Most rows end in a long run of zeros, which one flag stands for.
"""

import numpy as np

from eagles.maths import rans
from eagles.maths.kernels import inlined, kernel
from eagles.maths.lanes import Memory, address, scratch

LOOK_BACK = 32  # rows among which the three nearest are found
FEATURES = 16
FEATURE_LIMIT = 2047  # with int16 weights, sums then fit 32 bits
FRACTION = 10  # bits of a weight below the point
SPREADS, OFFSETS = 18, 3  # kinds of context
LEADING = 4  # the first columns, scale and opacity in our recipes, inform all the others
MAX_LATENT = 2**24  # float32 holds every integer up to here
ENDINGS, VIGOURS = 4, 4  # kinds of context for that flag
RARE_ENDING = 0.02  # of rows; before the column by which so many have ended, there are no flags
SAMPLED_ROWS = 30_000


@kernel
def _find_neighbours(cells: np.ndarray, neighbours: np.ndarray) -> None:
    for row in range(len(cells)):
        first = second = third = 1 << 40
        for back in range(1, LOOK_BACK + 1):
            other = max(row - back, 0)
            distance = 0
            for axis in range(3):
                distance += abs(cells[row, axis] - cells[other, axis])
            key = distance << 8 | back
            third = min(third, max(second, key))
            second = min(second, max(first, key))
            first = min(first, key)
        for place, key in enumerate((first, second, third)):
            neighbours[row, place] = max(row - (key & 255), -1)
        neighbours[row, 3] = rans.bit_length(third >> 8)


def find_neighbours(cells: np.ndarray) -> np.ndarray:  # [N, 3] int64 -> [N, 4]
    """Each row's three nearest earlier rows (-1 before the first), and the bits of the third's distance."""
    neighbours = np.empty((len(cells), 4), np.int32)
    _find_neighbours(cells, neighbours)
    return neighbours


@inlined
def _limited(value: int) -> int:
    return max(-FEATURE_LIMIT, min(value, FEATURE_LIMIT))


@inlined
def _start_row(spacing: int, features: Memory) -> None:
    for k in range(FEATURES):
        features[k] = 0
    features[0], features[1] = 8, spacing


@inlined
def _look_around(padded: np.ndarray, neighbours: np.ndarray, row: int, column: int, features: Memory) -> None:
    a = _limited(address(padded, (neighbours[row, 0] + 1) * padded.shape[1])[column])
    b = _limited(address(padded, (neighbours[row, 1] + 1) * padded.shape[1])[column])
    c = _limited(address(padded, (neighbours[row, 2] + 1) * padded.shape[1])[column])
    features[2], features[3], features[4] = a, b, c
    features[5] = _limited(max(a, b, c) - min(a, b, c))
    features[6] = _limited(abs(a) + abs(b) + abs(c))


@inlined
def _move_on(column: int, value: int, features: Memory) -> None:
    value = _limited(value)
    surprise = _limited(3 * value - features[2] - features[3] - features[4])
    features[7], features[8], features[9] = surprise, features[7], features[8]
    features[10] = _limited(abs(features[7]) + abs(features[8]))
    features[11] = _limited((7 * features[11] >> 3) + 8 * abs(value))
    for k in range(LEADING):  # at fixed places, so that the features stay in registers
        features[12 + k] = value if column == k else features[12 + k]


@kernel
def _sample_features(padded: np.ndarray, neighbours: np.ndarray, rows: np.ndarray) -> np.ndarray:
    sample = np.empty((padded.shape[1], len(rows), FEATURES), np.int16)
    features = scratch(1, np.int64)
    for place, row in enumerate(rows):
        _start_row(neighbours[row, 3], features)
        for column in range(padded.shape[1]):
            _look_around(padded, neighbours, row, column, features)
            for k in range(FEATURES):
                sample[column, place, k] = features[k]
            _move_on(column, padded[row + 1, column], features)
    return sample


def fit_weights(values: np.ndarray, neighbours: np.ndarray) -> np.ndarray:  # [columns, 2, FEATURES] int16
    rows = np.arange(0, len(values), len(values) // SAMPLED_ROWS + 1)
    weights, lengths = np.zeros((values.shape[1], 2, FEATURES), np.int16), _lengths(values[rows])
    for column, sample in enumerate(_sample_features(_padded(values), neighbours, rows)):
        features, wanted = sample[lengths > column].astype(np.float64), values[rows[lengths > column], column]
        inverse = np.linalg.pinv(features.T @ features + np.eye(FEATURES), hermitian=True)
        mean = inverse @ (wanted @ features)
        spread = inverse @ (np.abs(wanted - features @ mean) @ features)
        weights[column] = np.rint(np.stack([mean, spread]) * 2**FRACTION).clip(-32767, 32767)
    return weights


@kernel
def _lengths(values: np.ndarray) -> np.ndarray:
    """Of the rows, without the zeros that they end in."""
    lengths = np.zeros(len(values), np.uint8)
    for row in range(len(values)):
        for column in range(values.shape[1]):
            lengths[row] = column + 1 if values[row, column] else lengths[row]
    return lengths


@kernel
def _code_rows(
    coder: rans.Coder, models: np.ndarray, flags: np.ndarray, table: tuple, first_flag: int
) -> None:
    _walk(coder, models, flags, *table, first_flag)  # inlined, so that it counts no references


@inlined
def _walk(
    coder: rans.Coder,
    models: np.ndarray,
    flags: np.ndarray,
    padded: np.ndarray,
    lengths: np.ndarray,  # padded likewise
    neighbours: np.ndarray,
    weights: np.ndarray,
    first_flag: int,
) -> None:
    features = scratch(1, np.int64)
    for row in range(len(neighbours)):
        if rans.has_overrun(coder):
            return
        _start_row(neighbours[row, 3], features)
        value, length, lengths[row + 1] = 0, lengths[row + 1], padded.shape[1]
        for column in range(padded.shape[1]):
            if column == first_flag or (column > first_flag and value):
                ended = 0
                for place in range(3):
                    ended += lengths[neighbours[row, place] + 1] <= column
                vigour = min(max(rans.bit_length(features[11]) - 4, 0), VIGOURS - 1)
                if rans.code_symbol(
                    coder, flags, (column * ENDINGS + ended) * VIGOURS + vigour, length <= column
                ):
                    lengths[row + 1] = column
                    break
            _look_around(padded, neighbours, row, column, features)
            mean = spread = 0
            for k in range(FEATURES):
                mean += weights[column, 0, k] * features[k]
                spread += weights[column, 1, k] * features[k]
            guess = (mean + (1 << FRACTION - 1)) >> FRACTION
            offset = mean - (guess << FRACTION)
            side = -1 if offset < 0 else 1  # the likelier side of the guess comes first
            context = column * SPREADS + rans.bit_length(max(16, min(spread, 8191)) ** 2) - 9
            context = context * OFFSETS + (abs(offset) * (2 * OFFSETS - 1) >> FRACTION)
            error = side * (padded[row + 1, column] - guess)
            number = rans.code_number(coder, models, context, 2 * abs(error) - (error > 0))
            value = guess + side * ((number + 1) >> 1) * (1 if number & 1 else -1)
            padded[row + 1, column] = value
            _move_on(column, value, features)


def _padded(values: np.ndarray) -> np.ndarray:
    return np.pad(values, ((1, 0), (0, 0)))


def code_columns(
    coder: rans.Coder, values: np.ndarray, neighbours: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Codes an [N, columns] int32 table. When decoding, only its shape is read."""
    count, width = values.shape
    if coder.decoding:
        # Untouched zeros take no memory, so a file that claims too much is refused before it costs any.
        padded, lengths = np.zeros((count + 1, width), np.int32), np.zeros(count + 1, np.uint8)
    else:
        lengths = _lengths(padded := _padded(values))
    first_flag = int((np.bincount(lengths).cumsum() <= RARE_ENDING * len(lengths)).sum())
    first_flag = _code_first_flag(coder, rans.new_number_models(1), first_flag)
    models, flags = (
        rans.new_number_models(width * SPREADS * OFFSETS),
        rans.new_models(width * ENDINGS * VIGOURS),
    )
    _code_rows(coder, models, flags, (padded, lengths, neighbours, weights), first_flag)
    return padded[1:]


@kernel
def _code_first_flag(coder: rans.Coder, models: np.ndarray, first_flag: int) -> int:
    return rans.code_number(coder, models, 0, first_flag)
