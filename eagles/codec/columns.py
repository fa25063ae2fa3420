"""Integer latents, each predicted from its neighbours in space and from the latents before it.

Two weighted sums give a value's mean and the logarithm of its expected error, which chooses the model that
codes it. The encoder fits the weights. Most rows end in a long run of zeros, which one flag stands for.
"""

import numpy as np

from eagles.maths import rans
from eagles.maths.kernels import inlined, kernel
from eagles.maths.lanes import Memory, address, scratch

LOOK_BACK = 32  # rows among which the three nearest are found
FEATURES = 16  # of each sum
SHARED = 8  # of those: the mean's last are the spread's first
ALL_FEATURES = 2 * FEATURES - SHARED
FEATURE_LIMIT, WEIGHT_LIMIT = 2047, 32767  # sums then fit 32 bits
FRACTION = 8  # bits of a weight below the point
LEADING = (
    5  # the first columns, which are a shift, the scales and the opacity in our recipes, inform the rest
)
FEWEST_VALUES = 3000  # that pay for a column's own weights; the last weights serve all further columns
KINDS, SPREADS, OFFSETS = 3, 24, 3  # kinds of context
LEAST_SPREAD = -10  # half-octaves
STAGES, ENDINGS, VIGOURS = 8, 4, 4  # kinds of context for the flag
RARE_ENDING = 0.02  # of rows; before the column by which so many have ended, there are no flags
MAX_LATENT = 2**24  # float32 holds every integer up to here
MOST_SHIFT = 7
SAMPLED_ROWS, FITTING_ROUNDS = 8192, 4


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
        neighbours[row, 3] = third >> 8


def find_neighbours(cells: np.ndarray) -> np.ndarray:  # [N, 3] int64 -> [N, 4]
    """Each row's three nearest earlier rows (-1 before the first), and the third's distance."""
    neighbours = np.empty((len(cells), 4), np.int32)
    _find_neighbours(cells, neighbours)
    return neighbours


@inlined
def limited(value: int) -> int:
    return max(-FEATURE_LIMIT, min(value, FEATURE_LIMIT))


@inlined
def unsigned(value: int) -> int:
    return 2 * abs(value) - (value > 0)


@inlined
def signed(number: int) -> int:
    return ((number + 1) >> 1) * (1 if number & 1 else -1)


@inlined
def around(padded: np.ndarray, neighbours: np.ndarray, row: int, column: int) -> tuple[int, int, int]:
    a = limited(address(padded, (neighbours[row, 0] + 1) * padded.shape[1])[column])
    b = limited(address(padded, (neighbours[row, 1] + 1) * padded.shape[1])[column])
    return a, b, limited(address(padded, (neighbours[row, 2] + 1) * padded.shape[1])[column])


@inlined
def ended(lengths: np.ndarray, neighbours: np.ndarray, row: int, column: int) -> int:
    count = 0
    for place in range(3):
        count += lengths[neighbours[row, place] + 1] <= column
    return count


@inlined
def _log(value: int) -> int:
    """About 8 log2(|value| + 1)."""
    value = abs(value) + 1
    octave = rans.bit_length(value) - 1
    return 8 * octave + (value << 3 >> octave) - 8


@inlined
def _shift(padded: np.ndarray, row: int, source: int) -> int:
    return (padded[row + 1, (source - 1) >> 1] & MOST_SHIFT) >> ((source - 1) & 1) if source else 0


@inlined
def _start_row(distance: int, f: Memory) -> None:
    for k in range(ALL_FEATURES + 1):
        f[k] = 0
    f[8], f[9] = 32, _log(distance)


@inlined
def _look_around(values: tuple[int, int, int], trend: Memory, shift: int, f: Memory) -> None:
    """`trend` is the column's running means: of its values, and of the sizes of their surprises."""
    a, b, c = values
    f[0], f[1], f[2], f[5] = a, b, c, limited(trend[0] >> 6)
    f[16], f[17] = _log(max(a, b, c) - min(a, b, c)), _log(abs(a) + abs(b) + abs(c))
    f[22], f[23] = 8 * shift, _log(trend[1] >> 4)


@inlined
def _move_on(column: int, value: int, trend: Memory, shift: int, f: Memory) -> None:
    value = limited(value)
    surprise = limited(3 * value - f[0] - f[1] - f[2])
    f[3], f[4], f[6] = surprise, f[3], value
    trend[0] += (256 * value - trend[0]) >> 3
    trend[1] += (256 * abs(surprise) - trend[1]) >> 4
    f[18], f[19], f[20] = _log(surprise), f[18], f[19]
    f[24] = limited((7 * f[24] >> 3) + 8 * (abs(value) >> shift))  # how lively the row has been lately
    f[21] = _log(f[24])
    f[7] = surprise if column == 1 else f[7]
    for k in range(LEADING):  # at fixed places, so that the features stay in registers
        f[11 + k] = value if column == k else f[11 + k]
    if column == 3:
        f[10] = _log(f[13] * f[13] + f[14] * f[14])  # how far from round it is


def _new_trends(width: int) -> np.ndarray:
    return np.zeros((width, 2), np.int64)


@kernel
def _sample(sample: np.ndarray, arguments: tuple) -> None:
    _fill_sample(sample, *arguments)


@inlined
def _fill_sample(
    sample: np.ndarray,  # [columns, rows / stride, ALL_FEATURES]
    padded: np.ndarray,
    lengths: np.ndarray,
    neighbours: np.ndarray,
    sources: np.ndarray,
    trends: np.ndarray,
    stride: int,
) -> None:
    features = scratch(2, np.int64)
    for row in range(len(neighbours)):
        _start_row(neighbours[row, 3], features)
        place, is_skipped = divmod(row, stride)
        for column in range(lengths[row + 1]):
            shift, trend = _shift(padded, row, sources[column]), address(trends, 2 * column)
            _look_around(around(padded, neighbours, row, column), trend, shift, features)
            if not is_skipped:
                for k in range(ALL_FEATURES):
                    sample[column, place, k] = features[k]
            _move_on(column, padded[row + 1, column], trend, shift, features)


def _fit_weights(
    padded: np.ndarray, lengths: np.ndarray, neighbours: np.ndarray, sources: np.ndarray, count: int
) -> np.ndarray:  # [count, 2, FEATURES]
    stride = len(neighbours) // SAMPLED_ROWS + 1
    values = padded[1::stride].T
    sample = np.zeros((*values.shape, ALL_FEATURES), np.int16)
    _sample(sample, (padded, lengths, neighbours, sources, _new_trends(len(values)), stride))
    is_coded = np.arange(len(values))[:, None] < lengths[1::stride]
    weights = np.zeros((count, 2, FEATURES))
    for first in range(count):
        own = slice(first, first + 1 if first + 1 < count else None)
        weights[first] = _fitted(sample[own][is_coded[own]].astype(float), values[own][is_coded[own]])
    return np.rint(weights * 2**FRACTION).clip(-WEIGHT_LIMIT, WEIGHT_LIMIT).astype(np.int64)


def _fitted(features: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In turn: weighted least squares for the mean, and a gamma regression for the size of its errors."""
    first, last, steps = features[:, :FEATURES], features[:, -FEATURES:], np.exp2(features[:, 22] / 8)
    ridge = 4 * np.eye(FEATURES)
    solver, trust = np.linalg.inv(last.T @ last + ridge), 1 / steps
    for _ in range(2):
        weighted = first.T * trust
        mean = np.linalg.solve(weighted @ first + ridge, weighted @ values)
        errors = np.abs(values - first @ mean) / steps + 0.01
        spread = solver @ (np.log(errors + 0.3) @ last)
        for _ in range(FITTING_ROUNDS):
            sizes = np.exp((last @ spread).clip(-9, 20))
            spread += solver @ (((errors / sizes).clip(None, 12) - 1) @ last)
        trust = 1 / ((sizes + 0.3) * (errors + sizes + 0.3) * steps**2)
        trust *= len(trust) / max(trust.sum(), 1e-30)
    return mean, spread * (8 / np.log(2))


@kernel
def _lengths(values: np.ndarray) -> np.ndarray:
    """Of the rows, without the zeros that they end in."""
    lengths = np.zeros(len(values), np.uint8)
    for row in range(len(values)):
        for column in range(values.shape[1]):
            lengths[row] = column + 1 if values[row, column] else lengths[row]
    return lengths


@kernel
def _code_rows(coder: rans.Coder, arguments: tuple) -> None:
    _walk(coder, *arguments)  # inlined, so that it counts no references


@inlined
def _walk(
    coder: rans.Coder,
    models: np.ndarray,
    flags: np.ndarray,
    padded: np.ndarray,  # the first row stands for those before it
    lengths: np.ndarray,  # padded likewise
    neighbours: np.ndarray,
    weights: np.ndarray,
    sources: np.ndarray,
    kinds: np.ndarray,
    trends: np.ndarray,
    first_flag: int,
) -> None:
    features = scratch(2, np.int64)
    for row in range(len(neighbours)):
        if rans.has_overrun(coder):
            return
        _start_row(neighbours[row, 3], features)
        value, length, lengths[row + 1] = 0, lengths[row + 1], padded.shape[1]
        for column in range(padded.shape[1]):
            shift, trend = _shift(padded, row, sources[column]), address(trends, 2 * column)
            if column == first_flag or (column > first_flag and value):
                vigour = shift - 1 if column == first_flag else rans.bit_length(features[24]) - 4
                context = rans.bit_length(column - first_flag) * ENDINGS + ended(
                    lengths, neighbours, row, column
                )
                context = context * VIGOURS + min(max(vigour, 0), VIGOURS - 1)
                if rans.code_symbol(coder, flags, context, length <= column):
                    lengths[row + 1] = column
                    break
            _look_around(around(padded, neighbours, row, column), trend, shift, features)
            own, mean, spread = address(weights, min(column, len(weights) - 1) * 2 * FEATURES), 0, 0
            for k in range(FEATURES):
                mean += own[k] * features[k]
                spread += own[FEATURES + k] * features[SHARED + k]
            guess = ((mean >> shift) + (1 << FRACTION - 1)) >> FRACTION
            offset = (mean >> shift) - (guess << FRACTION)
            side = -1 if offset < 0 else 1  # the likelier side of the guess comes first
            spread = min(max((spread >> FRACTION + 2) - LEAST_SPREAD, 0), SPREADS - 1)
            context = (kinds[column] * SPREADS + spread) * OFFSETS + (abs(offset) * 5 >> FRACTION)
            error = side * ((padded[row + 1, column] >> shift) - guess)
            error = signed(rans.code_number(coder, models, context, unsigned(error)))
            padded[row + 1, column] = (guess + side * error) << shift
            value = padded[row + 1, column]
            _move_on(column, value, trend, shift, features)


def code_columns(coder: rans.Coder, values: np.ndarray, cells: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Codes an [N, columns] int32 table. When decoding, only its shape is read.

    `sources` are as `shifts_by` takes them, and each names an earlier column.
    """
    padded, neighbours = np.pad(values, ((1, 0), (0, 0))), find_neighbours(cells)
    lengths, width = _lengths(padded), values.shape[1]
    first_flag = (np.bincount(lengths).cumsum() <= RARE_ENDING * len(lengths)).sum()
    common = (np.bincount(lengths)[::-1].cumsum() >= FEWEST_VALUES).sum()
    first_flag, count = code_numbers(
        coder, np.array([first_flag, max(common, first_flag + 1)], np.int64)
    ).tolist()
    weights = np.zeros((min(width, max(count, 1)), 2, FEATURES), np.int64)
    if not coder.decoding:
        weights = _fit_weights(padded, lengths, neighbours, sources, len(weights))
    numbers = code_numbers(coder, unsigned(weights).ravel())
    if numbers.max(initial=0) > 2 * WEIGHT_LIMIT:
        raise ValueError("it holds an impossible weight")
    weights = (np.where(numbers & 1, 1, -1) * ((numbers + 1) >> 1)).reshape(weights.shape)
    kinds = np.where(np.isin(np.arange(width), (sources - 1) >> 1), 0, 1 + (np.arange(width) >= first_flag))
    models = rans.new_number_models(KINDS * SPREADS * OFFSETS), rans.new_models(STAGES * ENDINGS * VIGOURS)
    _code_rows(
        coder, (*models, padded, lengths, neighbours, weights, sources, kinds, _new_trends(width), first_flag)
    )
    return padded[1:]


def shifts_by(source: int, values: np.ndarray) -> np.ndarray:  # [N]
    """Source 0 is no shift, 2 j + 1 is what column j holds, and 2 j + 2 is half of that."""
    if not source:
        return np.zeros(len(values), np.int32)
    return (values[:, (source - 1) >> 1] & MOST_SHIFT) >> ((source - 1) & 1)


def code_numbers(coder: rans.Coder, numbers: np.ndarray) -> np.ndarray:
    """By a new set of models with one context."""
    return _code_numbers(coder, rans.new_number_models(1), numbers)


@kernel
def _code_numbers(coder: rans.Coder, models: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    coded = np.empty_like(numbers)
    for place in range(len(numbers)):
        coded[place] = rans.code_number(coder, models, 0, numbers[place])
    return coded
