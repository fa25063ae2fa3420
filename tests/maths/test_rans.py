import numpy as np
import pytest

from eagles.maths import rans
from eagles.maths.kernels import kernel


@kernel
def code_all(coder, models, numbers):
    for k in range(len(numbers)):
        numbers[k] = rans.code_number(coder, models, 0, numbers[k])


def encode(numbers):
    coder = rans.encoder(len(numbers) * rans.SYMBOLS_PER_NUMBER)
    code_all(coder, rans.new_number_models(1), numbers.copy())
    return rans.encoded(coder)


def decode(stream, count):
    coder, numbers = rans.decoder(stream), np.zeros(count, np.int64)
    code_all(coder, rans.new_number_models(1), numbers)
    return numbers, rans.is_exhausted(coder)


def test_the_ends_of_every_range_come_back():
    numbers = np.concatenate([np.arange(300), rans.RANGE_STARTS[:-1], rans.RANGE_STARTS - 1])
    decoded, exhausted = decode(encode(numbers), len(numbers))
    assert decoded.tolist() == numbers.tolist()
    assert exhausted


@pytest.mark.parametrize("stop", [0.02, 0.3, 0.95])
def test_size_is_near_the_entropy(stop):
    numbers = np.random.default_rng(0).geometric(stop, 100_000) - 1
    entropy = -np.log2(stop * (1 - stop) ** numbers).sum() / 8
    stream = encode(numbers)
    assert 0.99 * entropy < len(stream) < 1.03 * entropy
    assert np.array_equal(decode(stream, len(numbers))[0], numbers)


def test_a_surprise_after_a_long_run_comes_back():
    numbers = np.concatenate([np.zeros(50_000, np.int64), np.arange(12)])
    stream = encode(numbers)
    assert len(stream) < 60
    assert np.array_equal(decode(stream, len(numbers))[0], numbers)


@pytest.mark.parametrize("length", [0, 3, 500])
def test_noise_decodes_to_numbers_in_range_and_is_noticed(length):
    numbers, exhausted = decode(np.random.default_rng(length).bytes(length), 2000)
    assert 0 <= numbers.min() <= numbers.max() <= rans.MAX_NUMBER
    assert not exhausted
