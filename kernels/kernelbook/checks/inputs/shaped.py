"""Generates the cases for a kernel described by `shapes`: which sizes are tried, with which values."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kernelbook.checks.compare import is_integer
from kernelbook.checks.inputs import cases, rows
from kernelbook.checks.inputs.cases import Case
from kernelbook.checks.inputs.layouts import StridedLayout
from kernelbook.checks.inputs.signature import ShapeSignature, Sizes, extent
from kernelbook.checks.inputs.values import from_normal, special_values
from kernelbook.checks.inputs.views import in_other_layouts
from kernelbook.runtime.arrays.dtypes import float32, float64

#: The reader's function for one input: `maker(rng, shape, sizes)`.
InputMaker = Callable[[np.random.Generator, tuple[int, ...], Sizes], Any]

#: Around a pack, a warp, a block and a block of packs, with every length of tail and one between each two
#: powers of two. The last two are vocabularies.
WIDTHS = (
    *(1, 2, 3, 7, 8, 9, 14, 19, 31, 32, 33, 40, 65, 100, 130, 255, 256, 257, 517, 1000, 1024, 1025, 1539),
    *(2056, 3006, 4096, 4097, 8200, 12_290, 16_392, 50_257, 128_256),
)
#: The widths that kernels have special paths for, less those above.
MODEL_WIDTHS = tuple(
    sorted(
        {
            *(2**power for power in range(2, 18)),
            *(48, 72, 80, 96, 112, 160, 192, 576),  # head sizes
            *(320, 384, 640, 768, 896, 1152, 1280, 1536, 1600, 2304, 2560, 2880, 3072, 3584),  # hidden sizes
            *(4608, 5120, 6144, 7168, 12_288),
            *(11_008, 13_824, 14_336, 18_944, 28_672),  # of feed-forward layers
            *(32_000, 151_936),  # vocabularies
        }.difference(WIDTHS)
    )
)
#: A width with a tail, two with none, and two that kernels specialise on.
EXTREME_WIDTHS = (37, 40, 128, 1000, 4096, 8200)
#: Numbers of rows: around a tile of a matrix product, and the rows that one block may take.
HEIGHTS = (1, 2, 4, 7, 8, 16, 32, 33, 64, 128, 129, 256, 1025)
#: Rows and their width. They are more rows than 132 blocks take at 1, 8 and 64 rows each, and than a grid's
#: second dimension holds. The widths are as large as the emulator has time for.
WAVES = ((137, 4104), (1100, 1024), (8800, 264), (70_400, 32))

MODEL_SIZES = "model sizes"
#: Sizes that the names take in turn: all 1, all odd, all even, all equal, and all whole tiles.
_MIXED_SIZES = ((1,), (17, 33, 20), (66, 136, 130), (64,), (128, 256, 384))
#: One dimension is small while the widths are whole tiles. Matrix products often have a special path for
#: that shape, because a language model decodes only a few tokens at a time.
_THIN_SIZES, _TWO_TILES = (1, 4, 16), 256
#: For extreme values in a weight, where each variant takes a case of its own, or in all inputs at once.
_FEW_WIDTHS = (37, 1000)
#: The model widths without the vocabularies and the widest layers.
HIDDEN_WIDTHS = tuple(each for each in MODEL_WIDTHS if each <= 16_384)
_MOST_ELEMENTS = 2**23
_MOST_ELEMENTS_FOR_GRID_CAP = 2**25
_MOST_COUPLED_ROWS = 1100  # attention's reference needs the square of this much memory
_FEW_TERMS = 64
_TERMS_PER_MMA = 16
_FLOAT16_SAFE_SUM = 2048


@dataclass(frozen=True)
class CaseGenerator:
    """Makes the cases of one signature and dtype. They are the same on every run."""

    signature: ShapeSignature
    dtype: np.dtype
    #: By position, the reader's functions for the inputs that the audit cannot make itself.
    makers: Mapping[int, InputMaker] = field(default_factory=dict)
    #: Dimensions that a result keeps although the reference combines values along them, as a scan does.
    coupled: frozenset[str] = frozenset()

    @property
    def generated(self) -> list[int]:
        """The positions of the inputs whose values the audit chooses."""
        return [position for position in range(len(self.signature.inputs)) if position not in self.makers]

    def every_case(self, strided: bool, elementwise: bool) -> Iterator[Case]:
        yield from self._sizes()
        for kind in rows.kinds(self.dtype):
            yield from self._extreme_rows(kind)
        yield from self._extreme_rows_at_model_sizes()
        if elementwise:
            yield from self._special_values()
        width = self.signature.width_name()
        bases = [self.case("", sizes) for sizes in self._bound([{width: 40}, {width: 1024}])]
        yield from in_other_layouts(bases, strided)
        yield from self._waves()

    def case(
        self,
        check: str,
        sizes: Sizes,
        kind: rows.RowKind | None = None,
        positions: Sequence[int] = (),
        first_variant: int = 0,
    ) -> Case:
        """Ordinary random inputs, but for those at `positions`, which get rows of this kind."""
        signature, shapes = self.signature, self.signature.shapes(sizes)
        rng = np.random.default_rng([*check.encode(), *sizes.values(), *positions, first_variant])
        drawn = {position: np.asarray(rng.standard_normal(shapes[position])) for position in self.generated}
        if is_integer(self.dtype):
            drawn = {position: from_normal(noise, self.dtype) for position, noise in drawn.items()}
        if kind:
            for position in positions:
                axis = signature.row_axis(position)
                drawn[position] = rows.apply(kind, drawn[position], axis, self.dtype, first_variant)
        extreme = kind not in (None, rows.PEAKED)
        if extreme and len(positions) == 1 and not is_integer(self.dtype):
            self._shrink_other_factors(drawn, positions[0], sizes)
        inputs = {position: np.array(values, self.dtype, order="C") for position, values in drawn.items()}
        for position in self.makers:
            inputs[position] = self._from_maker(position, rng, shapes[position], sizes)
        return Case(
            check,
            tuple(inputs[position] for position in sorted(inputs)),
            tuple(map(StridedLayout, shapes)),
            in_place=signature.in_place,
            extreme=extreme,
            supplied=frozenset(self.makers),
            backward_errors=tuple(self._backward_error(each, sizes, extreme) for each in signature.results),
        )

    def _from_maker(
        self, position: int, rng: np.random.Generator, shape: tuple[int, ...], sizes: Sizes
    ) -> np.ndarray:
        made = self.makers[position](rng, shape, dict(sizes))
        if not isinstance(made, np.ndarray | np.generic):
            raise TypeError(f"inputs[{position}] returned a {type(made).__name__}: return a NumPy array")
        if made.shape != shape:
            raise ValueError(f"inputs[{position}] returned shape {made.shape}: it was asked for {shape}")
        return np.array(made, order="C")

    def _shrink_other_factors(self, drawn: dict[int, np.ndarray], position: int, sizes: Sizes) -> None:
        """In a product with one huge factor, scale the others down so that the sums still fit float16."""
        if all(map(self.signature.is_contraction, self.signature.results)):
            values, terms = drawn[position], self._terms(self.signature.results[0], sizes)
            likely_sum = float(np.abs(values[np.isfinite(values)]).max(initial=0)) * math.sqrt(terms)
            for other in drawn.keys() - {position}:
                drawn[other] = drawn[other] * min(1, _FLOAT16_SAFE_SUM / max(likely_sum, 1))

    def _terms(self, result: Sequence[str], sizes: Sizes) -> int:
        """How many elements of one input go into each element of a result."""
        summed = (
            [each for each in operand if each not in result or each in self.coupled]
            for operand in self.signature.inputs
        )
        return max(math.prod(extent(each, sizes) for each in dimensions) for dimensions in summed)

    def _backward_error(self, result: Sequence[str], sizes: Sizes, extreme: bool) -> float:
        """What summing in float32, or in float64 for that dtype, may cost. Short, ordinary rows get nothing.

        Rounding errors are random, so they grow as the square root of the number of terms. But a tensor
        core truncates its sum after each instruction, and those errors all have one sign.
        """
        signature = self.signature
        terms = self._terms(result, sizes)
        length = max(terms, extent(signature.inputs[0][signature.row_axis(0)], sizes))
        if length <= _FEW_TERMS and not extreme:
            return 0
        epsilons = 4 + math.sqrt(length)
        if self.dtype.itemsize == 2 and signature.is_contraction(result):
            epsilons += terms / _TERMS_PER_MMA
        return epsilons * float(np.finfo(float64 if self.dtype == float64 else float32).eps)

    def _bound(self, wishes: Iterable[Mapping[str, int]]) -> Iterator[Sizes]:
        """The allowed sizes nearest to each wish, with no repeats.

        Very large arrays are left out, unless it is the reader's `sizes` that makes them so.
        """
        signature, seen = self.signature, []
        for wish in wishes:
            sizes = signature.bind(wish)
            listed_alone = signature.bind({name: sizes[name] for name in signature.allowed})
            limit = max(_MOST_ELEMENTS, signature.elements(listed_alone))
            if sizes not in seen and signature.elements(sizes) <= limit:
                seen.append(sizes)
                yield sizes

    def _sizes(self) -> Iterator[Case]:
        signature, first = self.signature, self.generated[:1]
        width = signature.width_name()
        for name in signature.names:
            listed = signature.allowed.get(name)
            # The rows are wide enough for more than a warp, since blocks that take several rows share memory.
            others = {} if name in signature.wide else {width: 72}
            tried = listed or (WIDTHS if name in signature.wide else HEIGHTS)
            for sizes in self._bound(others | {name: size} for size in tried):
                yield replace(self.case(f"sizes of {name}", sizes, rows.PEAKED, first), required=bool(listed))
        free_widths = [name for name in signature.wide if name not in signature.allowed]
        # With two widths, as in a matrix product, each element of one costs a whole row of the other.
        widths = MODEL_WIDTHS if len(signature.wide) == 1 else HIDDEN_WIDTHS
        for sizes in self._bound({name: size} for name in free_widths for size in widths):
            yield self.case(MODEL_SIZES, sizes, rows.PEAKED, first)
        if len(signature.names) != 1:
            mixtures = [dict(zip(signature.names, itertools.cycle(each))) for each in _MIXED_SIZES]
            whole_tiles = dict.fromkeys(signature.wide, _TWO_TILES)
            mixtures += [whole_tiles | {name: size} for name in signature.names for size in _THIN_SIZES]
            if len(signature.allowed) > 1:  # a kernel may be tuned for each pair of the listed sizes
                pairs = itertools.combinations(signature.allowed.items(), 2)
                mixtures += [{a: i, b: j} for (a, ours), (b, theirs) in pairs for i in ours for j in theirs]
            yield from (self.case("mixed sizes", sizes) for sizes in self._bound(mixtures))
        if signature.batch_name and signature.batch_name not in signature.wide:
            try:
                empty = self.case("empty", signature.bind({signature.batch_name: 0}))
            except (ValueError, IndexError):  # the reader's maker cannot make an empty input
                return
            yield empty

    def _with_rows(self, position: int, widths: Iterable[int], count: int) -> Iterator[Sizes]:
        """Sizes that give an input these widths and, where it can be done cheaply, `count` rows."""
        signature, batch = self.signature, self.signature.batch_name
        height = {} if batch in signature.wide else {batch: max(count, 3)}
        name = signature.width_name(position)
        return self._bound(height | {name: width} for width in signature.allowed.get(name, widths))

    def _targets(self, kind: rows.RowKind) -> list[list[int]]:
        """The inputs that get a kind of row: each in turn, and for some kinds all at once."""
        each_alone = [] if kind is rows.ROUND else [[position] for position in self.generated]
        # The product of two huge rows is past what the softmax of an attention kernel can resolve.
        multiplies = self.coupled or all(map(self.signature.is_contraction, self.signature.results))
        together = kind in (rows.ROUND, rows.TINY, rows.ALL_MASKED) or (kind is rows.HUGE and not multiplies)
        return each_alone + [self.generated] * (together and self.generated not in [[], *each_alone])

    def _extreme_rows(self, kind: rows.RowKind) -> Iterator[Case]:
        signature, count = self.signature, len(kind.variants)
        for positions in self._targets(kind):
            position = positions[0]
            widths: Sequence[int] = EXTREME_WIDTHS
            if len(positions) > 1 or signature.inputs[position] != signature.inputs[self.generated[0]]:
                widths = _FEW_WIDTHS
            elif kind.check in (rows.NEGATIVE.check, rows.CONSTANT.check, rows.MASKED_START.check):
                widths = (*EXTREME_WIDTHS, WIDTHS[-1])  # where a narrow sum or counter runs out
            for sizes in self._with_rows(position, widths, count):
                shape = signature.shapes(sizes)[position] or (1,)
                rows_in_case = math.prod(shape) // shape[signature.row_axis(position)]
                for first_variant in range(0, count, rows_in_case):
                    yield self.case(kind.check, sizes, kind, positions, first_variant)

    def _extreme_rows_at_model_sizes(self) -> Iterator[Case]:
        """A fast path for one width may lack a guard that the general path has."""
        kind = rows.one_of_each(self.dtype)
        widths = sorted([*HIDDEN_WIDTHS, 32, 256, 1024])
        for position in self.generated[:1]:
            if self.signature.width_name(position) not in ("", *self.signature.allowed):
                for sizes in self._with_rows(position, widths, len(kind.variants)):
                    yield self.case(kind.check, sizes, kind, [position])

    def _special_values(self) -> Iterator[Case]:
        """Several inputs get no infinities, since what those give depends on the order of operations."""
        signature, alone = self.signature, len(self.signature.inputs) == 1
        width, batch = signature.width_name(), signature.batch_name
        base = replace(self.case("special values", signature.bind({width: 40})), extreme=True)
        if alone or is_integer(self.dtype):
            awkward = special_values(self.dtype)
        else:
            awkward = np.array([np.nan, 0, -0.0], self.dtype)
        for position in self.generated:
            inputs = [each.copy() for each in base.inputs]
            every_other = inputs[position].reshape(-1)[::2]
            every_other[...] = np.resize(awkward, every_other.size)
            yield replace(base, inputs=tuple(inputs))
        for sweep in cases.sweep(self.dtype) if alone and self.generated else ():
            sizes = signature.bind({width: 1024, batch: 1})
            sizes = signature.bind(sizes | {batch: -(-(2**16) // signature.elements(sizes))})
            layouts = tuple(map(StridedLayout, signature.shapes(sizes)))
            if math.prod(layouts[0].shape) >= sweep.size:
                inputs = [np.resize(sweep.inputs[0], layouts[0].shape)]
                yield replace(
                    sweep, inputs=tuple(inputs), layouts=layouts, in_place=signature.in_place, required=False
                )

    def _wave_wishes(self) -> list[dict[str, int]]:
        signature = self.signature
        width, batch = signature.width_name(), signature.batch_name
        if not batch:
            return []
        if batch in signature.wide:
            return [{width: 32, batch: count} for count in cases.WAVES]
        most = _MOST_COUPLED_ROWS if batch in self.coupled else math.inf
        return [{width: size, batch: count} for count, size in WAVES if count <= most]

    def _waves(self) -> Iterator[Case]:
        has_rows = self.signature.batch_name not in self.signature.wide
        kind = rows.UNEVEN if has_rows and not is_integer(self.dtype) else None
        for sizes in self._bound(self._wave_wishes()):
            yield self.case("waves", sizes, kind, self.generated[:1])

    def oversized_waves(self) -> list[Sizes]:
        """Waves too large for the reference, as when `sizes` lists only wide rows. They are only launched."""
        tried = list(self._bound(self._wave_wishes()))
        wished = map(self.signature.bind, self._wave_wishes())
        return [each for each in wished if each not in tried and self.signature.elements(each) <= 2**30]

    def past_grid_cap(self, blocks_for: Callable[[list[tuple[int, ...]]], int]) -> Sizes | None:
        """Sizes a little past those at which the launcher's grid stops growing, or None if it does not stop.

        From there on each block has to loop, and no smaller input shows whether it does.
        """
        signature, batch = self.signature, self.signature.batch_name
        if not batch or batch in self.coupled:
            return None

        def sizes(count: int) -> Sizes:
            return signature.bind({signature.width_name(): _FEW_WIDTHS[0], batch: count})

        count = 1
        while signature.elements(sizes(2 * count)) <= _MOST_ELEMENTS_FOR_GRID_CAP:
            count *= 2
        cap, largest = blocks_for(signature.shapes(sizes(count))), count
        while cap and count > 1 and blocks_for(signature.shapes(sizes(count // 2))) == cap:
            count //= 2
        return sizes(count + count // 16 + 3) if count < largest else None
