import numpy as np

from eagles.maths import lanes
from eagles.maths.kernels import kernel, parallel_kernel


@kernel
def evaluate(x, out):
    for at in range(0, len(x), 16):
        value = lanes.load(x, at)
        lanes.store(out[0], at, lanes.exp(value))
        lanes.store(out[1], at, lanes.exp2_in_range(value))
        lanes.store(out[2], at, lanes.log2(abs(value)))
        lanes.store(out[3], at, lanes.nearest(value))


@kernel
def rearrange(square, sums, partial):
    lanes.store(
        sums, 0, lanes.totals((lanes.load(square, 0), lanes.load(square, 16), lanes.load(square, 32)))
    )
    lanes.store_first(partial, 1, 5, lanes.load_first(square, 2, 3))
    lanes.transpose(square, 0)


@kernel
def sum_in_parts(rows, sums):
    first = lanes.narrowed(lanes.load(rows, 0))
    lanes.store(sums, 0, lanes.totals((first, abs(lanes.load_part(rows, 16) - 20.0))))


@parallel_kernel
def count_visits(job, visits):
    visits[job] += 1


def test_functions_match_numpy():
    x = np.concatenate([np.linspace(-20, 20, 4090), [0.5, 1.5, 2.5, -0.5, 1e-20, 1]]).astype(np.float32)
    out = np.empty((4, len(x)), np.float32)
    evaluate(x, out)
    exact = x.astype(np.float64)
    np.testing.assert_allclose(out[0], np.exp(exact), rtol=2e-6)
    np.testing.assert_allclose(out[1], np.exp2(exact), rtol=4e-6)
    np.testing.assert_allclose(out[2], np.log2(np.abs(exact)), rtol=2e-7, atol=3e-7)
    assert np.array_equal(out[3], np.rint(x))


def test_sums_transposition_and_partial_rows():
    original = np.arange(256, dtype=np.float32).reshape(16, 16)
    square, sums, partial = original.copy(), np.empty(16, np.float32), np.full(8, -1, np.float32)
    rearrange(square, sums, partial)
    assert np.array_equal(square, original.T)
    assert sums.tolist() == original[:3].sum(1).tolist() + [0] * 13
    assert partial.tolist() == [-1, 2, 3, 4, 0, 0, -1, -1]


def test_parts_have_the_same_arithmetic():
    rows, sums = np.arange(32, dtype=np.float32), np.empty(16, np.float32)
    sum_in_parts(rows, sums)
    assert sums.tolist() == [120, abs(rows[16 : 16 + lanes.PART] - 20).sum()] + [0] * 14


def test_each_job_is_done_once(every_thread):
    visits = np.zeros(10_001, np.int64)
    count_visits(10_000, visits)
    assert visits.tolist() == [1] * 10_000 + [0]
