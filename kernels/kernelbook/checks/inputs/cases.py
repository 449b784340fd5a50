"""A case, and those that an elementwise function is tried on. Within each check, the smallest comes first."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from kernelbook.checks.inputs.layouts import Layout
from kernelbook.checks.inputs.values import (
    every_value,
    random_patterns,
    random_values,
    special_values,
    subnormal_values,
)

#: Around the width of a pack, a warp and a block.
LENGTHS = (1, 2, 3, 7, 8, 9, 17, 33, 257, 1001, 2049)

#: More elements than a wave of 132 blocks has at 256 threads, at 1,024, and at 1,024 with 8 elements each.
WAVES = (40_000, 300_032, 1_200_128)

_WHOLE_PACKS = 64  # a length with no tail, so that a check of something else does not trip over one


@dataclass(frozen=True)
class Case:
    """The arrays of one call. `values` and `x` are the first input's."""

    check: str
    values: np.ndarray
    x: Layout
    out: Layout | None  # None writes over x
    runs: int = 1
    more: tuple[tuple[np.ndarray, Layout], ...] = ()
    elementwise: bool = True
    #: The relative error in each input that the kernel's own rounding may amount to. See `Answer.slack`.
    wobble: float = 0

    @property
    def inputs(self) -> tuple[np.ndarray, ...]:
        return self.values, *(values for values, _ in self.more)

    @property
    def layouts(self) -> tuple[Layout, ...]:
        """The inputs', then the output's."""
        return self.x, *(layout for _, layout in self.more), self.out or self.x

    @property
    def size(self) -> int:
        """The elements of its largest array."""
        return max(math.prod(layout.shape) for layout in self.layouts)

    @property
    def empty(self) -> bool:
        return any(0 in layout.shape for layout in self.layouts)

    def __str__(self) -> str:
        parts = [f"{self.values.dtype}, {self.x}", *(f"{each.dtype}, {at}" for each, at in self.more)]
        target = ["in place"] if self.out is None else [] if self.out == self.x else [f"out {self.out}"]
        return "; ".join(parts + target)


def _ordinary(dtype: np.dtype, shape: int | tuple[int, ...], seed: int = 0) -> np.ndarray:
    """Nothing extreme, so that a check of layouts does not report a fault of arithmetic."""
    return np.asarray(random_values(dtype, shape, seed) * dtype.type(0.5))


def unary(check: str, values: np.ndarray, x: Layout, out: Layout | None) -> Case:
    """A call of an elementwise function of one array. With no `out`, the result goes over `x`."""
    return Case(check, values, x, out)


def dense(check: str, values: np.ndarray) -> Case:
    return Case(check, values, Layout(values.shape), Layout(values.shape))


def tails(dtype: np.dtype, lengths: tuple[int, ...] = LENGTHS) -> Iterator[Case]:
    for length in lengths:
        yield dense("tails", _ordinary(dtype, length, seed=length))


def specials(dtype: np.dtype) -> Iterator[Case]:
    yield dense("special values", np.resize(special_values(dtype), _WHOLE_PACKS))
    yield dense("special values", np.full(17, np.nan, dtype))  # whole packs and a tail
    yield dense("subnormals", np.resize(subnormal_values(dtype), 2 * _WHOLE_PACKS))


def sweep(dtype: np.dtype) -> Iterator[Case]:
    if dtype.itemsize == 2:
        yield dense("every value", every_value(dtype))
    else:
        yield dense("random values", random_values(dtype, 2**15))
        yield dense("random values", random_patterns(dtype, 2**15))


def shapes(dtype: np.dtype) -> Iterator[Case]:
    shape: tuple[int, ...]
    for shape in (), (2, 3), (3, 10), (2, 3, 5), (5, 257):
        yield dense("shapes", _ordinary(dtype, shape))
    for shape in (0,), (3, 0):
        yield dense("empty", _ordinary(dtype, shape))


def in_place(dtype: np.dtype) -> Iterator[Case]:
    """With tails and heads too: a pack that overlaps its neighbour is right everywhere but here."""
    for length in sorted([_WHOLE_PACKS, 1024, *LENGTHS]):
        yield Case("in place", _ordinary(dtype, length), Layout((length,)), None)


def offsets(dtype: np.dtype) -> Iterator[Case]:
    for length in 8, 1024, 1025:
        values = _ordinary(dtype, length)
        for x_offset, out_offset in (1, 0), (0, 1), (3, 3), (5, 2):
            yield Case("offsets", values, Layout((length,), x_offset), Layout((length,), out_offset))
        yield Case("offsets", values, Layout((length,), 3), None)


def strides(dtype: np.dtype) -> Iterator[Case]:
    every_other, reversed_ = Layout((8,), 0, (2,)), Layout((8,), 7, (-1,))
    transposed, columns = Layout((4, 6), 0, (1, 4)), Layout((8, 5), 2, (16, 1))
    permuted, broadcast = Layout((4, 2, 3), 0, (1, 16, 5)), Layout((4, 8), 0, (0, 1))
    for layout in every_other, reversed_, transposed, columns, permuted, broadcast:
        # By position, so that elements which share memory have one value.
        values, plain = _ordinary(dtype, 128)[layout.positions()], Layout(layout.shape)
        yield Case("strides", values, layout, plain)
        if layout is not broadcast:
            yield Case("strides", values, plain, layout)
            yield Case("strides", values, layout, layout)
            yield Case("strides", values, layout, None)


def repeats(dtype: np.dtype) -> Iterator[Case]:
    yield replace(dense("repeated runs", _ordinary(dtype, 2048)), runs=5)


def waves(dtype: np.dtype) -> Iterator[Case]:
    for length in WAVES:
        yield dense("waves", np.resize(_ordinary(dtype, 10_007), length))


def specials_elsewhere(dtype: np.dtype, strided: bool) -> Iterator[Case]:
    """Tails and views often have code of their own, and it has to be right on awkward values too."""
    check = "special values elsewhere"
    values = np.concatenate([special_values(dtype), subnormal_values(dtype)[[0, -1]]])
    for start in range(0, values.size, 3):  # shorter than a pack
        yield dense(check, values[start : start + 3])
    values = np.resize(values, 256)
    for layout in Layout((256,), 1), *([Layout((256,), 0, (2,))] if strided else []):
        yield Case(check, values, layout, Layout((256,)))


def every_case(dtype: np.dtype, strided: bool = True) -> Iterator[Case]:
    """Without `strided`, only C-contiguous arrays. Those still include views that start at an offset.

    `waves` is left out: its inputs are large.
    """
    for family in tails, specials, sweep, shapes, in_place, repeats, offsets:
        yield from family(dtype)
    if strided:
        yield from strides(dtype)
    yield from specials_elsewhere(dtype, strided)
