"""The cases for a kernel with named dimensions, and for the reader's own inputs."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from kernelbook.checks.inputs import cases, rows
from kernelbook.checks.inputs.cases import Case
from kernelbook.checks.inputs.layouts import Layout
from kernelbook.checks.inputs.signature import Shape, Signature, Sizes
from kernelbook.checks.inputs.values import special_values
from kernelbook.runtime.arrays.dtypes import float32, float64

#: Around a pack, a warp, a block and a block of packs, and then two vocabularies.
WIDTHS = (1, 2, 7, 8, 9, 31, 32, 33, 40, 100, 255, 256, 257, 1000, 1024, 1025, 2056, 4096, 4097, 8200, 16_392)
VOCABULARIES = (50_257, 128_256)
HEIGHTS = (1, 2, 7, 16, 33)
#: More rows than 132 blocks take at 1, 8 and 64 rows each, and than a grid's second dimension holds.
WAVES = (137, 1100, 8800, 70_400)

MASKED = "rows that start with -inf"
OWN = "your cases"

_PATTERNS = {
    "huge rows": rows.huge,
    "tiny rows": rows.tiny,
    "negative rows": rows.negative,
    "constant rows": rows.constant,
    "rows far from zero": rows.far,
    MASKED: rows.masked,
}
PATTERN_WIDTHS = (40, 1000, 8200)
_MOST_ELEMENTS = 2**23
_SHORT, _SPLIT_FROM = 64, 256


def own(inputs: Sequence[np.ndarray], out: Shape, check: str = OWN) -> Case:
    first, *others = inputs
    more = tuple((each, Layout(each.shape)) for each in others)
    return Case(check, first, Layout(first.shape), Layout(out), more=more, elementwise=False)


def rearranged(bases: Sequence[Case], strided: bool) -> Iterator[Case]:
    """The same values again: several times over, then with one array at a time laid out awkwardly."""
    yield replace(bases[-1], check="repeated runs", runs=3)
    for case in bases:
        for position, layout in enumerate(case.layouts):
            yield _with(case, "offsets", {position: Layout(layout.shape, 1)})
        yield _with(case, "offsets", {i: Layout(each.shape, 2 + i) for i, each in enumerate(case.layouts)})
    for case in bases if strided else ():
        for position, layout in enumerate(case.layouts):
            for view in _views(layout):
                yield _with(case, "strides", {position: view})


def _views(layout: Layout) -> Iterator[Layout]:
    shape = layout.shape
    if len(shape) > 1:
        for gap in 16, 1:  # rows cut from wider ones: still aligned, then not
            yield Layout(shape, 0, Layout((*shape[:-1], shape[-1] + gap)).steps)
        yield Layout(shape, 0, Layout(shape[::-1]).steps[::-1])
    if shape:
        yield Layout(shape, 0, tuple(2 * step for step in layout.steps))


def _with(case: Case, check: str, changes: Mapping[int, Layout]) -> Case:
    x, *others, out = (changes.get(position, layout) for position, layout in enumerate(case.layouts))
    return replace(case, check=check, x=x, out=out, more=tuple(zip(case.inputs[1:], others, strict=True)))


@dataclass(frozen=True)
class Shaped:
    """Makes the cases of one signature and dtype."""

    signature: Signature
    dtype: np.dtype

    def every_case(self, strided: bool, elementwise: bool) -> Iterator[Case]:
        signature = self.signature
        for name in signature.names:
            usual = WIDTHS + VOCABULARIES if name in signature.wide else HEIGHTS
            for sizes in self._bound({name: size} for size in signature.allowed.get(name, usual)):
                yield self.case(f"sizes of {name}", sizes, rows.peaked)
        if len(signature.names) != 1:
            mixtures = (
                dict(zip(signature.names, itertools.cycle(each))) for each in [(17, 33, 20), (66, 136, 130)]
            )
            yield from (self.case("mixed sizes", sizes) for sizes in self._bound(mixtures))
        if signature.lead and signature.lead not in signature.wide:
            yield self.case("empty", signature.bind({signature.lead: 0}))
        for check, pattern in _PATTERNS.items():
            yield from self._patterned(check, pattern)
        if elementwise:
            yield from self._special()
        bases = self._bound([{signature.width: 40}, {signature.width: 1024}])
        yield from rearranged([self.case("", sizes) for sizes in bases], strided)
        if signature.lead:
            counts = cases.WAVES if signature.lead in signature.wide else WAVES
            for sizes in self._bound({signature.width: 32, signature.lead: count} for count in counts):
                yield self.case("waves", sizes)

    def case(self, check: str, sizes: Sizes, pattern: rows.Pattern | None = None, variant: int = 0) -> Case:
        *shapes, out = self.signature.shapes(sizes)
        rng = np.random.default_rng([*check.encode(), *sizes.values(), variant])
        first, *others = (rng.standard_normal(shape) for shape in shapes)
        if pattern:
            first = rows.filled(pattern, first, self.signature.axis, self.dtype, variant)
        terms = math.prod(sizes[name] for name in self.signature.contracted)
        if self.signature.contracted and check in _PATTERNS:  # so that no partial sum overflows float16
            reach = float(np.abs(first[np.isfinite(first)]).max(initial=0)) * math.sqrt(terms)
            others = [each * 2048 / max(reach, 2048) for each in others]
        case = own([np.asarray(each).astype(self.dtype) for each in (first, *others)], out, check)
        return replace(case, wobble=self._wobble(sizes, terms, check in _PATTERNS))

    def _wobble(self, sizes: Sizes, terms: int, extreme: bool) -> float:
        """A sum's rounding errors grow as the root of its length. Short, ordinary rows get no allowance."""
        length = max(
            math.prod(sizes[name] for name in self.signature.reduced), sizes.get(self.signature.width, 1)
        )
        if length <= _SHORT and not extreme:
            return 0
        summed = float(np.finfo(float64 if self.dtype == float64 else float32).eps) * (4 + math.sqrt(length))
        # cuBLAS splits a long product, and rounds each part to the dtype.
        return max(summed, 2 * float(ml_dtypes.finfo(self.dtype).eps) if terms >= _SPLIT_FROM else 0)

    def _bound(self, wishes: Iterable[Mapping[str, int]]) -> Iterator[Sizes]:
        """Each once, and none far larger than the sizes that the reader listed make it."""
        signature, seen = self.signature, []
        for wish in wishes:
            sizes = signature.bind(wish)
            least = signature.bind({name: sizes[name] for name in signature.allowed})
            if sizes not in seen and signature.elements(sizes) <= max(
                _MOST_ELEMENTS, signature.elements(least)
            ):
                seen.append(sizes)
                yield sizes

    def _patterned(self, check: str, pattern: rows.Pattern) -> Iterator[Case]:
        widths = PATTERN_WIDTHS + (VOCABULARIES[-1:] if pattern in (rows.negative, rows.masked) else ())
        for sizes in self._bound({self.signature.width: width} for width in widths):
            shape = self.signature.shapes(sizes)[0]
            for variant in range(0, rows.VARIANTS, math.prod(shape) // shape[self.signature.axis]):
                yield self.case(check, sizes, pattern, variant)

    def _special(self) -> Iterator[Case]:
        """With several inputs, what infinities give depends on the order of the arithmetic, so only NaN."""
        base = self.case("special values", self.signature.bind({self.signature.width: 40}))
        awkward = np.array([np.nan, 0, -0.0], self.dtype) if base.more else special_values(self.dtype)
        for position in range(len(base.inputs)):
            inputs = [each.copy() for each in base.inputs]
            some = inputs[position].reshape(-1)[::2]
            some[...] = np.resize(awkward, some.size)
            yield replace(own(inputs, base.layouts[-1].shape, base.check), wobble=base.wobble)
        for sweep in () if base.more else cases.sweep(self.dtype):
            sizes = self.signature.bind({self.signature.width: 1024, self.signature.lead: 1})
            sizes = self.signature.bind(
                sizes | {self.signature.lead: -(-(2**16) // self.signature.elements(sizes))}
            )
            shape = self.signature.shapes(sizes)[0]
            if math.prod(shape) >= sweep.size:
                yield cases.dense(sweep.check, np.resize(sweep.values, shape))
