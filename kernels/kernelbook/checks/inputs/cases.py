"""`Case`, the arrays of one call of a kernel, and the cases for an elementwise function of one array.

A check is a named family of cases, such as "tails". Within each check, the smallest case comes first.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from kernelbook.checks.compare import is_integer
from kernelbook.checks.inputs.layouts import StridedLayout
from kernelbook.checks.inputs.values import (
    every_value,
    from_normal,
    random_patterns,
    random_values,
    special_values,
    subnormal_values,
)

#: Around the width of a pack, a warp and a block.
LENGTHS = (1, 2, 3, 7, 8, 9, 17, 20, 33, 43, 257, 1001, 2049)

#: More elements than a wave of 132 blocks has at 256 threads, at 1,024, and at 1,024 with 8 elements each.
#: The last has a tail, for a kernel that takes another path when the array is large.
WAVES = (40_000, 300_032, 1_200_131)

#: A pack is the 16 bytes of the widest load. An array at half of that passes a test for too little alignment.
HALF_PACK_BYTES = 8

REPEATED_RUNS = "repeated runs"

_WHOLE_PACKS = 64  # a length with no tail, so that a check of something else does not trip over one


@dataclass(frozen=True)
class Case:
    """The arrays of one call `fn(*inputs, *outputs)`.

    Its results are the outputs, followed by the inputs that it updates in place.
    """

    check: str
    inputs: tuple[np.ndarray, ...]
    #: Those of the inputs, and then those of the outputs.
    layouts: tuple[StridedLayout, ...]
    #: The positions of the inputs that the kernel updates.
    in_place: tuple[int, ...] = ()
    #: The call is `fn(x, x)`: the only input is passed again as the output.
    aliased: bool = False
    #: How many times the call is made, on the same memory.
    runs: int = 1
    #: It is a function of one array, element by element, so a wrong result can be traced to its input.
    elementwise: bool = False
    #: Its values were chosen to be awkward.
    extreme: bool = False
    #: It is never left out for being large: the reader asked for it, or it holds all the values.
    required: bool = False
    #: The positions of the inputs that the reader made. They may obey rules, as indices do.
    supplied: frozenset[int] = frozenset()
    #: For each result, the relative error in the inputs that a right kernel's rounding may amount to.
    backward_errors: tuple[float, ...] = ()

    @property
    def output_layouts(self) -> tuple[StridedLayout, ...]:
        return self.layouts[len(self.inputs) :]

    @property
    def result_positions(self) -> tuple[int, ...]:
        """Where the results are among the arguments."""
        return *range(len(self.inputs), len(self.layouts)), *self.in_place

    @property
    def size(self) -> int:
        """The number of elements in its largest array."""
        return max(math.prod(layout.shape) for layout in self.layouts)

    @property
    def empty(self) -> bool:
        return any(0 in layout.shape for layout in self.layouts)

    @property
    def strided(self) -> bool:
        return any(layout.strides for layout in self.layouts)

    def name(self, position: int) -> str:
        """What a message calls the argument at this position."""
        count = len(self.inputs)
        if position < count:
            return "x" if count == 1 else f"inputs[{position}]"
        return "out" if len(self.output_layouts) == 1 else f"outputs[{position - count}]"

    def __str__(self) -> str:
        parts = [f"{each.dtype}, {layout}" for each, layout in zip(self.inputs, self.layouts, strict=False)]
        if self.aliased:
            parts.append("in place")
        elif set(self.output_layouts) != {self.layouts[0]}:
            outputs = enumerate(self.output_layouts, len(self.inputs))
            parts += [f"{self.name(position)} {layout}" for position, layout in outputs]
        return "; ".join(parts)


def ordinary(dtype: np.dtype, shape: int | tuple[int, ...], seed: int = 0) -> np.ndarray:
    """Nothing extreme, so that a check of layouts does not report a fault of arithmetic."""
    if is_integer(dtype):
        return from_normal(np.random.default_rng(seed).standard_normal(shape), dtype)
    return np.asarray(random_values(dtype, shape, seed) * dtype.type(0.5))


def unary(check: str, values: np.ndarray, x: StridedLayout, out: StridedLayout | None) -> Case:
    """A call of an elementwise function of one array. With no `out`, the result goes over `x`."""
    return Case(check, (values,), (x, out or x), aliased=out is None, elementwise=True)


def dense(check: str, values: np.ndarray) -> Case:
    """The same, with both arrays aligned and contiguous."""
    return unary(check, values, StridedLayout(values.shape), StridedLayout(values.shape))


def _extreme(check: str, values: np.ndarray) -> Case:
    return replace(dense(check, values), extreme=True)


def tails(dtype: np.dtype, lengths: tuple[int, ...] = LENGTHS) -> Iterator[Case]:
    for length in lengths:
        yield dense("tails", ordinary(dtype, length, seed=length))


def specials(dtype: np.dtype) -> Iterator[Case]:
    values = special_values(dtype)
    yield _extreme("special values", np.resize(values, values.size + -values.size % _WHOLE_PACKS))
    if not is_integer(dtype):
        yield _extreme("special values", np.full(17, np.nan, dtype))  # whole packs and a tail
        yield _extreme("subnormals", np.resize(subnormal_values(dtype), 2 * _WHOLE_PACKS))


def sweep(dtype: np.dtype) -> Iterator[Case]:
    """Every value of a narrow type, or a large sample of a wider one."""
    if dtype.itemsize <= 2:
        check, samples = "every value", [every_value(dtype)]
    else:
        usual = ordinary(dtype, 2**15) if is_integer(dtype) else random_values(dtype, 2**15)
        check, samples = "random values", [usual, random_patterns(dtype, 2**15)]
    for values in samples:
        yield replace(_extreme(check, values), required=True)


def shapes(dtype: np.dtype) -> Iterator[Case]:
    shape: tuple[int, ...]
    for shape in (), (2, 3), (3, 10), (2, 3, 5), (5, 257):
        yield dense("shapes", ordinary(dtype, shape))
    for shape in (0,), (3, 0):
        yield dense("empty", ordinary(dtype, shape))


def in_place(dtype: np.dtype) -> Iterator[Case]:
    """With tails too: a last pack that overlaps the one before it is right unless `out` is `x`."""
    for length in sorted([_WHOLE_PACKS, 1024, *LENGTHS]):
        yield unary("in place", ordinary(dtype, length), StridedLayout((length,)), None)


def offsets(dtype: np.dtype) -> Iterator[Case]:
    for length in 8, 1024, 1025:
        values = ordinary(dtype, length)
        for x_offset, out_offset in (1, 0), (0, 1), (3, 3), (5, 2):
            yield unary(
                "offsets", values, StridedLayout((length,), x_offset), StridedLayout((length,), out_offset)
            )
        yield unary("offsets", values, StridedLayout((length,), 3), None)
    half_aligned = StridedLayout((1025,), HALF_PACK_BYTES // dtype.itemsize)
    yield unary("offsets", values, half_aligned, half_aligned)


def strides(dtype: np.dtype) -> Iterator[Case]:
    every_other, reversed_ = StridedLayout((8,), 0, (2,)), StridedLayout((8,), 7, (-1,))
    transposed, columns = StridedLayout((4, 6), 0, (1, 4)), StridedLayout((8, 5), 2, (16, 1))
    permuted, broadcast = StridedLayout((4, 2, 3), 0, (1, 16, 5)), StridedLayout((4, 8), 0, (0, 1))
    for layout in every_other, reversed_, transposed, columns, permuted, broadcast:
        # By position, so that elements which share memory have one value.
        values, plain = ordinary(dtype, 128)[layout.positions()], StridedLayout(layout.shape)
        yield unary("strides", values, layout, plain)
        if layout is not broadcast:
            yield unary("strides", values, plain, layout)
            yield unary("strides", values, layout, layout)
            yield unary("strides", values, layout, None)


def repeats(dtype: np.dtype) -> Iterator[Case]:
    yield replace(dense(REPEATED_RUNS, ordinary(dtype, 2048)), runs=5)


def waves(dtype: np.dtype) -> Iterator[Case]:
    for length in WAVES:
        yield dense("waves", np.resize(ordinary(dtype, 10_007), length))


def specials_elsewhere(dtype: np.dtype, strided: bool) -> Iterator[Case]:
    """Tails and views often have code of their own, and it has to be right on awkward values too."""
    check = "special values elsewhere"
    values = special_values(dtype)
    if is_integer(dtype):
        values = np.unique(values)[[0, 1, 2, -3, -2, -1]]
    else:
        values = np.concatenate([values, subnormal_values(dtype)[[0, -1]]])
    for start in range(0, values.size, 3):  # shorter than a pack
        yield _extreme(check, values[start : start + 3])
    values = np.resize(values, 256)
    for layout in StridedLayout((256,), 1), *([StridedLayout((256,), 0, (2,))] if strided else []):
        yield replace(unary(check, values, layout, StridedLayout((256,))), extreme=True)


def every_case(dtype: np.dtype, strided: bool = True) -> Iterator[Case]:
    """All of the above but `waves`, whose inputs are large.

    Without `strided`, only C-contiguous arrays. Those still include views that start at an offset.
    """
    for family in tails, specials, sweep, shapes, in_place, repeats, offsets:
        yield from family(dtype)
    if strided:
        yield from strides(dtype)
    yield from specials_elsewhere(dtype, strided)
