"""Casts and sums: in NumPy, in a NumPy that flushes subnormals as CuPy does, and in CuPy."""

import numpy as np
import pytest

from kernelbook.runtime.arrays.dtypes import bfloat16, bits, float16, float32, float64
from kernelbook.runtime.arrays.transfer import to_device
from kernelbook.spmv.matrix.values import converted, summed
from kernelbook.spmv.ragged import changes, on_host


def flushed(array):
    if not isinstance(array, np.ndarray):
        return array
    array = np.asarray(array)
    if array.dtype not in (float32, bfloat16):
        return array
    with np.errstate(invalid="ignore"):
        return np.where(abs(array) < 2.0**-126, array * array.dtype.type(0), array)


class Flushing(np.ndarray):
    def astype(self, dtype, copy=True):
        return self.copy() if dtype == self.dtype else flushed(flushed(self).astype(dtype)).view(Flushing)

    def __array_ufunc__(self, ufunc, method, *inputs, out=(), **keywords):
        result = flushed(np.asarray(getattr(ufunc, method)(*map(flushed, inputs), **keywords)))
        for array in out:
            array[...] = result
        return result.view(Flushing)


@pytest.fixture(params=["NumPy", "flushing", pytest.param("CuPy", marks=pytest.mark.gpu)])
def place(request):
    return {"NumPy": np.array, "flushing": lambda array: array.view(Flushing), "CuPy": to_device}[
        request.param
    ]


def same_bits(found, expected):
    return found.dtype == expected.dtype and np.array_equal(bits(np.asarray(on_host(found))), bits(expected))


def sums(place, values, runs, dtype):
    return np.asarray(on_host(summed(place(values), changes(place(np.array(runs))), dtype)))


def test_the_stand_in_flushes():
    tiny = np.array([1e-40], float32).view(Flushing)
    assert (tiny + tiny).tolist() == tiny.astype(float64).tolist() == [0]
    assert np.array([1e-40]).view(Flushing).astype(float32).tolist() == [0]


@pytest.mark.parametrize("dtype", [float32, float64])
@pytest.mark.parametrize("given", [float16, bfloat16, float32])
def test_widening_keeps_every_value(place, given, dtype):
    words = np.arange(2**16, dtype=np.uint16)
    if given == float32:
        words = np.concatenate([words.astype(np.uint32) * np.uint32(step) for step in (1, 129, 65_537)])
    with np.errstate(invalid="ignore"):
        values = words.view(given)[~np.isnan(words.view(given))]
    assert same_bits(converted(place(values), dtype), values.astype(dtype))


def test_narrowing_rounds_as_ieee_does(place):
    rng = np.random.default_rng(0)
    steps = np.concatenate(
        [[0, 0.5000001, 1.5, 2.5], 2**23 + np.arange(-8, 8) / 8, 2 ** rng.uniform(0, 26, 9999)]
    )
    values = np.concatenate([steps * 2.0**-149, [np.inf, 3.4028235e38, 0.1]])
    values = np.concatenate([values, -values])
    assert same_bits(converted(place(values), float32), values.astype(float32))


def test_values_that_overflow_or_vanish_are_counted(place):
    values = np.array([1e39, -1e300, np.inf, np.nan, 0, 1e-50, -(2.0**-150), 5e-324, 1e-45])
    with pytest.raises(ValueError, match=r"9 values.* 2 would become infinite, such as 1e\+39, and 3 .* 0"):
        converted(place(values), float32)


@pytest.mark.parametrize(
    ("values", "given", "dtype", "total"),
    [
        ([1e8 + 1, -1e8], float64, float32, 1),
        ([1e39, -1e39], float64, float32, 0),
        ([2.0**-151] * 4, float64, float32, 2.0**-149),
        ([2.0**-140] * 3, float32, float32, 3 * 2.0**-140),
        ([2.0**-130] * 3, bfloat16, float32, 3 * 2.0**-130),
        ([1e8, 1, -1e8], float32, float32, 1),
        ([2.0**127, 2.0**127, -(2.0**127)], float32, float32, 2.0**127),
        ([60_000, 60_000], float16, float32, 120_000),
        ([np.inf, 1], float32, float32, np.inf),
        ([True, True], bool, float64, 2),
        ([100, 100], np.int8, float32, 200),
        ([2**24 + 1, -(2**24)], np.int32, float32, 1),
        ([2**62 + 1, -(2**62), -3], np.int64, float64, -2),
        ([2**62] * 4, np.int64, float64, 2**64),
        ([2**64 - 1, 1], np.uint64, float32, 2**64),
    ],
)
def test_entries_are_summed_and_then_narrowed(place, values, given, dtype, total):
    found = sums(place, np.array(values, given), [0] * len(values), dtype)
    assert same_bits(found, np.array([total], dtype))


@pytest.mark.parametrize(("dtype", "value"), [(float32, 3e38), (float64, 1e308)])
def test_a_sum_that_overflows_is_counted(place, dtype, value):
    with pytest.raises(ValueError, match=r"1 would become infinite|overflow float64 when summed, in 1 of"):
        sums(place, np.array([value, value, np.inf, value, 1], dtype), [0, 0, 1, 1, 2], dtype)


def test_sums_are_taken_in_one_order_everywhere(place):
    def tree(terms):
        half = 2 ** (len(terms) - 1).bit_length() // 2
        return tree(terms[:half]) + tree(terms[half:]) if half else terms[0]

    rng, lengths = np.random.default_rng(0), [*range(1, 40), 5000, 1]
    runs = [rng.normal(size=length) * 10 ** rng.uniform(-8, 8, length) for length in lengths]
    found = sums(place, np.concatenate(runs), np.repeat(range(len(runs)), lengths), float64)
    assert same_bits(found, np.array([tree(run) for run in runs]))
