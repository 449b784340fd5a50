"""Test rows for kernels such as softmax and LayerNorm: huge, tiny, constant, masked with -inf, tied, holding
a NaN.

Each kind of row has several variants. The rows of an array take the variants in turn.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np

from kernelbook.checks.compare import is_integer
from kernelbook.checks.inputs.values import ORDINARY_INTEGER_LIMIT, random_patterns

#: Makes one variant from ordinary rows, given the dtype that they will have. It may overwrite its argument.
#: Floating-point rows come as float64 and are standard normal. Integer rows come in their own dtype.
Variant = Callable[[np.ndarray, np.dtype], np.ndarray]

_PAST_FLOAT16 = 1e5
_SHORT_ROW = 64


class RowKind(NamedTuple):
    """`check` is its name in the report."""

    check: str
    variants: tuple[Variant, ...]


def _unchanged(rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return rows


def _within_range(scale: float, dtype: np.dtype) -> float:
    """float16 gets a smaller scale in place of one that it cannot hold."""
    return scale if scale < float(ml_dtypes.finfo(dtype).max) else 2000


def _scaled(scale: float) -> Variant:
    return lambda rows, dtype: rows * _within_range(scale, dtype)


def _negative(scale: float) -> Variant:
    return lambda rows, dtype: -(1 + np.abs(rows)) * _within_range(scale, dtype)


def _constant(value: float) -> Variant:
    return lambda rows, dtype: np.full_like(rows, value)


def _centred_on(mean: float) -> Variant:
    """The spread is widened if the dtype would otherwise round every value to the mean."""
    return lambda rows, dtype: mean + rows * max(1, abs(mean) * float(ml_dtypes.finfo(dtype).eps) / 8)


def _holding(value: float, columns: Callable[[int], slice | int]) -> Variant:
    """`columns` says where the value goes in a row of a given width."""

    def variant(rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
        rows[:, columns(rows.shape[1])] = value
        return rows

    return variant


def _peaks(count: int) -> Variant:
    """Large values, spread evenly back from the last column."""

    def variant(rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
        if (width := rows.shape[1]) > _SHORT_ROW and not is_integer(dtype):
            rows[:, np.linspace(width - 1, 0, count, dtype=int)] += 32
        return rows

    return variant


def _ties(columns: Callable[[int], Sequence[int] | np.ndarray]) -> Variant:
    """Equal maxima in these columns, and equal minima two columns further on."""

    def variant(rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
        width, peak = rows.shape[1], ORDINARY_INTEGER_LIMIT + 1 if is_integer(dtype) else 8
        chosen = np.asarray(columns(width))
        rows[:, (chosen + 2) % width] = 0 if dtype.kind == "u" else -peak
        rows[:, chosen % width] = peak
        return rows

    return variant


def _largest_in_one_thread(rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The largest values lie 256 apart, where one thread of a block meets them all."""
    rows[:, 1::256] += 8
    return rows


def _any_bits(rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return random_patterns(dtype, rows.size, seed=rows.size).reshape(rows.shape)


#: For the checks of sizes. In a long row of ordinary values no one element matters, so dropping one would
#: not show, and a softmax of the row is all within `atol` of zero.
PEAKED = RowKind("peaked rows", (_peaks(1), _peaks(11), _unchanged))
#: For the checks of many rows. A maximum or a scale that is left over from an earlier row then shows.
UNEVEN = RowKind("uneven rows", (_scaled(64), *[_unchanged] * 6))

#: The first three overflow an exponential in float32 and a square in float16, but not a sum of squares in
#: float32. The next two straddle the thresholds at which kernels clamp or switch formulas.
HUGE = RowKind("huge rows", tuple(map(_scaled, (300, 100, 4000, 25, 6, _PAST_FLOAT16))))
#: Their mean square is near the usual epsilons, or far below.
TINY = RowKind("tiny rows", tuple(map(_scaled, (1e-3, 1e-2, 1e-5))))
#: For a maximum that starts from zero, -10,000 or float16's lowest value. Their sums do not cancel, too.
NEGATIVE = RowKind("negative rows", tuple(map(_negative, (200, 0.125, 10_001, _PAST_FLOAT16))))
CONSTANT = RowKind("constant rows", tuple(map(_constant, (3, 0, -0.5))))
#: The spread is so small beside the mean that E[x²] - E[x]² cancels.
FAR_FROM_ZERO = RowKind("rows far from zero", tuple(map(_centred_on, (1000, -1500, 3000))))
#: Multiples of a half. They hold zeros, equal each other, and fall on a rounding tie or a `>` that is a `>=`.
ROUND = RowKind("round numbers", (lambda rows, dtype: np.rint(3 * rows) / 2,))
#: A parallel argmax must break a tie by index, whether the two are in one pack, thread, warp or block.
TIED = RowKind(
    "tied maxima",
    (
        _ties(lambda width: [5, 32]),
        _ties(lambda width: [width // 2, width // 2 + 1]),
        _ties(lambda width: [width // 8 * 3 + 1, width // 2, width - 1]),
        _ties(lambda width: np.arange(min(33, width - 1), width, 32)),
        _ties(lambda width: [min(40, width - 1), *range(64, width, 64)]),
        _ties(lambda width: np.random.default_rng(width).integers(width, size=12)),
    ),
)
#: A running maximum changes at every step, or never, and a thread's share of a top-k is not a fair one.
ORDERED = RowKind(
    "ordered rows",
    (
        lambda rows, dtype: 30 * np.sort(rows),
        lambda rows, dtype: -np.sort(rows),
        _largest_in_one_thread,
    ),
)
WITH_NAN = RowKind(
    "rows with NaN",
    (
        _holding(np.nan, lambda width: 0),
        _holding(np.nan, lambda width: -1),
        _holding(np.nan, lambda width: width * 2 // 3),
        _unchanged,  # the NaN must not spread to this row
    ),
)
#: Whole tiles of -inf come before the first number, as in masked attention.
MASKED_START = RowKind(
    "rows that start with -inf",
    (
        _holding(-np.inf, lambda width: slice(width * 3 // 4)),
        _holding(-np.inf, lambda width: slice(width - 1)),
        _holding(-np.inf, lambda width: slice(width // 2)),
    ),
)
#: As under a causal mask.
MASKED_END = RowKind(
    "rows that end with -inf",
    (
        _holding(-np.inf, lambda width: slice(1, None)),
        _holding(-np.inf, lambda width: slice(width // 2 + 1, None)),
    ),
)
ALL_MASKED = RowKind("rows of only -inf", (_constant(-np.inf), _unchanged))
#: For a minimum that starts from the largest number, and for casts that must saturate.
WITH_INFINITY = RowKind("rows with +inf", (_constant(np.inf), _holding(np.inf, lambda width: -1), _unchanged))
#: Many operations make NaN of these. They count only where the reference makes numbers of them.
INFINITE = (MASKED_START, MASKED_END, ALL_MASKED, WITH_INFINITY)

FLOAT_KINDS = (HUGE, TINY, NEGATIVE, CONSTANT, FAR_FROM_ZERO, ROUND, TIED, ORDERED, WITH_NAN, *INFINITE)
INTEGER_KINDS = (
    RowKind(HUGE.check, (_any_bits, lambda rows, dtype: np.iinfo(dtype).max - np.abs(rows))),
    RowKind(NEGATIVE.check, (lambda rows, dtype: np.iinfo(dtype).min + np.abs(rows),)),
    RowKind(
        CONSTANT.check,
        (
            _constant(3),
            _constant(0),
            lambda rows, dtype: np.full_like(rows, np.iinfo(dtype).min),
            lambda rows, dtype: np.full_like(rows, np.iinfo(dtype).max),
        ),
    ),
    TIED,
)


def kinds(dtype: np.dtype) -> tuple[RowKind, ...]:
    return INTEGER_KINDS if is_integer(dtype) else FLOAT_KINDS


def one_of_each(dtype: np.dtype) -> RowKind:
    """A row of each kind that counts for every reference, to try many widths with one case each."""
    chosen = [kind for kind in kinds(dtype) if kind not in INFINITE]
    return RowKind("extreme rows at model sizes", tuple(kind.variants[0] for kind in chosen))


def apply(kind: RowKind, ordinary: np.ndarray, axis: int, dtype: np.dtype, first: int = 0) -> np.ndarray:
    """A copy of `ordinary` whose rows along `axis` take the kind's variants in turn, from `first` on."""
    turned = np.moveaxis(np.atleast_1d(ordinary), axis, -1)
    rows, count = turned.reshape(-1, turned.shape[-1]).copy(), len(kind.variants)
    variants = itertools.islice(itertools.cycle(kind.variants), first, first + min(count, len(rows)))
    for row, variant in enumerate(variants):
        rows[row::count] = variant(rows[row::count], dtype)
    return np.moveaxis(rows.reshape(turned.shape), -1, axis).reshape(ordinary.shape)
