import ml_dtypes
import numpy as np
import pytest

from kernelbook.checks.compare import FAR, round_once, same_bits, ulp_distance
from kernelbook.checks.inputs.values import every_value, subnormal_values
from kernelbook.runtime.arrays.dtypes import FLOATS, bfloat16, bits, float16


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_distances(dtype):
    limits = ml_dtypes.finfo(dtype)
    pairs = [
        (1, 1, 0),
        (1, 1 + 2 * float(limits.eps), 2),
        (0.0, -0.0, 1),
        (np.nan, -np.nan, 0),
        (np.inf, np.inf, 0),
        (np.nan, 1, FAR),
        (np.nan, np.inf, FAR),
        (limits.max, np.inf, FAR),
    ]
    a, b = (np.array([pair[i] for pair in pairs], dtype) for i in (0, 1))
    assert ulp_distance(a, b).tolist() == ulp_distance(b, a).tolist() == [pair[2] for pair in pairs]


@pytest.mark.parametrize("dtype", [float16, bfloat16], ids=str)
def test_rounding_beside_every_tie(dtype):
    """A hair from a tie is where rounding by way of float32 goes wrong."""
    low = every_value(dtype)[: bits(np.array(np.inf, dtype)) - 1]
    high = (bits(low) + 1).view(dtype)
    tie = (low.astype(np.float64) + high.astype(np.float64)) / 2
    for sign in 1, -1:
        down, up = (low, high) if sign == 1 else (-low, -high)
        assert same_bits(round_once(sign * np.nextafter(tie, 0), dtype), down)
        assert same_bits(round_once(sign * np.nextafter(tie, np.inf), dtype), up)
        assert same_bits(round_once(sign * tie, dtype), np.where(bits(low) % 2, up, down))


def test_rounding_keeps_the_special_values():
    rounded = round_once(np.array([np.inf, 1e300, -1e-300, np.nan]), bfloat16)
    assert not ulp_distance(rounded, np.array([np.inf, np.inf, -0.0, np.nan], bfloat16)).any()


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_subnormals_are_subnormal(dtype):
    magnitudes = np.abs(subnormal_values(dtype))
    assert ((magnitudes > 0) & (magnitudes < ml_dtypes.finfo(dtype).smallest_normal)).all()


def test_unlike_arrays_cannot_be_compared():
    with pytest.raises(ValueError, match="cannot compare"):
        ulp_distance(np.ones(2, np.float16), np.ones(2, np.float32))
