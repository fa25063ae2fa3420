"""Integer latents, each predicted from its neighbours in space and from the latents before it.

Two weighted sums of the same features give a value's expected size and the expected size of the
error, which chooses the model that codes it. The encoder fits the weights by least squares.
"""

import numpy as np

from eagles.maths import rans
from eagles.maths.kernels import inlined, kernel, parallel_kernel
from eagles.maths.lanes import Memory, address, scratch

LOOK_BACK = 32  # rows among which the three nearest are found
FEATURES = 16
FEATURE_LIMIT = 2047  # with int16 weights, sums then fit 32 bits
FRACTION = 10  # bits of a weight below the point
SPREADS, OFFSETS = 18, 3  # kinds of context
LEADING = 4  # the first columns, scale and opacity in our recipes, inform all the others
MAX_LATENT = 2**24  # float32 holds every integer up to here
ROWS_PER_JOB = 4096
SAMPLED_ROWS = 30_000


@parallel_kernel
def _find_neighbours(job: int, cells: np.ndarray, neighbours: np.ndarray) -> None:
    for row in range(job * ROWS_PER_JOB, min((job + 1) * ROWS_PER_JOB, len(cells))):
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
    _find_neighbours(-(-len(cells) // ROWS_PER_JOB), cells, neighbours)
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
    if column < LEADING:
        features[12 + column] = value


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
    weights = np.zeros((values.shape[1], 2, FEATURES), np.int16)
    for column, sample in enumerate(_sample_features(_padded(values), neighbours, rows)):
        features, wanted = sample.astype(np.float64), values[rows, column]
        inverse = np.linalg.pinv(features.T @ features + np.eye(FEATURES), hermitian=True)
        mean = inverse @ (wanted @ features)
        spread = inverse @ (np.abs(wanted - features @ mean) @ features)
        weights[column] = np.rint(np.stack([mean, spread]) * 2**FRACTION).clip(-32767, 32767)
    return weights


@kernel
def _code_rows(
    coder: rans.Coder, models: np.ndarray, padded: np.ndarray, neighbours: np.ndarray, weights: np.ndarray
) -> None:
    _walk(coder, models, padded, neighbours, weights)  # inlined, so that it counts no references


@inlined
def _walk(
    coder: rans.Coder, models: np.ndarray, padded: np.ndarray, neighbours: np.ndarray, weights: np.ndarray
) -> None:
    features = scratch(1, np.int64)
    for row in range(len(neighbours)):
        if rans.has_overrun(coder):
            return
        _start_row(neighbours[row, 3], features)
        for column in range(padded.shape[1]):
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
    # Untouched zeros take no memory, so a file that claims too much is refused before it costs any.
    padded = np.zeros((len(values) + 1, values.shape[1]), np.int32) if coder.decoding else _padded(values)
    _code_rows(coder, rans.new_number_models(len(weights) * SPREADS * OFFSETS), padded, neighbours, weights)
    return padded[1:]
