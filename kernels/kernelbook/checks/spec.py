"""`AuditSpec`: the validated arguments of `kb.audit`, and the cases that they call for."""

import itertools
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from kernelbook.checks.compare import is_integer
from kernelbook.checks.inputs import cases
from kernelbook.checks.inputs.cases import Case
from kernelbook.checks.inputs.layouts import StridedLayout
from kernelbook.checks.inputs.shaped import CaseGenerator, InputMaker
from kernelbook.checks.inputs.signature import ShapeSignature, require_inputs
from kernelbook.checks.inputs.views import in_other_layouts
from kernelbook.checks.reference import (
    Expected,
    Reference,
    combines_along,
    evaluate,
    expected_results,
    is_elementwise,
)
from kernelbook.checks.tables import TableLookup, find_lookup
from kernelbook.checks.tolerance import Tolerance
from kernelbook.runtime.arrays.dtypes import FLOATS, require

OWN_CASES = "your cases"

_FP8 = tuple(map(np.dtype, ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")))
_INTEGERS = tuple(np.dtype(f"{sign}int{width}") for sign in ("", "u") for width in (8, 16, 32, 64))
#: What an output, or an input that the reader makes, may have.
_ANY_DTYPE = (*FLOATS, *_FP8, *_INTEGERS, np.dtype(bool))
_PROBE_WIDTH = 40


class AuditSpec:
    """What the kernel takes and what it should give. The arguments are those of `kb.audit`."""

    def __init__(
        self,
        reference: Reference,
        *,
        dtypes: Any,
        strided: bool,
        shapes: Any,
        sizes: Any,
        out_dtype: Any,
        in_place: Any,
        inputs: Any,
        own_cases: Any,
        arrays: Any,
    ) -> None:
        if not callable(reference):
            raise TypeError(f"reference is a {type(reference).__name__}: pass a function of NumPy arrays")
        if not (arrays is None or (isinstance(arrays, str) and arrays == "torch")):
            raise ValueError(f'arrays is {arrays!r}: pass "torch", or None for CuPy and NumPy')
        self.reference, self.strided, self.takes_torch = reference, strided, arrays is not None
        self._in_place, self._makers = _checked_in_place(in_place), _checked_makers(inputs)
        if shapes is None and (sizes is not None or self._makers):
            argument = "inputs" if self._makers else "sizes"
            raise ValueError(f'{argument} needs shapes to name the dimensions, such as shapes="n, n -> n"')
        self._own = _checked_cases(own_cases, reference, self._in_place)
        #: Whether the kernel is `fn(x, out)`, element by element.
        self.unary = shapes is None and not (self._own or self._in_place)
        if shapes is None and not self._own:
            shapes = "n" if self._in_place else "n -> n"
        #: None if the reader's own cases are all there is.
        self.signature = None if shapes is None else ShapeSignature(shapes, sizes, self._in_place)
        counts = {(len(case.inputs), len(case.output_layouts)) for case in self._own}
        if self.signature:
            counts.add((len(self.signature.inputs), len(self.signature.outputs)))
        if len(counts) > 1:
            raise ValueError(
                "the cases differ in their number of inputs or outputs, from each other or from shapes"
            )
        input_count, output_count = counts.pop()
        require_inputs(self._makers, input_count, "inputs")
        self.result_count = output_count + len(self._in_place)
        self._out_dtypes = _checked_out_dtypes(out_dtype, output_count)
        generated = _checked_dtypes(dtypes)
        self._generated = generated if self.signature else []
        #: The dtypes under test: one column of the report each.
        self.dtypes = list(
            dict.fromkeys([*self._generated, *sorted(map(self._dtype_of, self._own), key=str)])
        )
        self._generators = {dtype: self._make_generator(dtype) for dtype in self._generated}

    def out_dtypes(self, dtype: np.dtype) -> list[np.dtype]:
        return [dtype if each is None else each for each in self._out_dtypes]

    def expected(self, case: Case, dtype: np.dtype) -> list[Expected]:
        return expected_results(self.reference, case, self.out_dtypes(dtype))

    def generator(self, dtype: np.dtype) -> CaseGenerator | None:
        """None if this dtype has only the reader's own cases."""
        return self._generators.get(dtype)

    def table_lookup(self, dtype: np.dtype) -> TableLookup | None:
        """None unless one of the reader's inputs holds indices into a table."""
        generator = self.generator(dtype)
        return find_lookup(self.reference, generator) if generator else None

    def _make_generator(self, dtype: np.dtype) -> CaseGenerator:
        assert self.signature
        generator = CaseGenerator(self.signature, dtype, self._makers)
        if self.unary:
            return generator
        probe, coupled = self.probe(dtype), set()
        for dimension in {each for result in self.signature.results for each in result}:
            axes = [each.index(dimension) if dimension in each else None for each in self.signature.operands]
            if combines_along(self.reference, probe, axes):
                coupled.add(dimension)
        return replace(generator, coupled=frozenset(coupled))

    def probe(self, dtype: np.dtype) -> Case:
        """A small, ordinary case. Making it raises if a maker or the reference does not fit `shapes`."""
        assert self.signature
        if self.unary:
            case = cases.dense("shapes", cases.ordinary(dtype, (6, _PROBE_WIDTH)))
        else:
            sizes = self.signature.bind({self.signature.width_name(): _PROBE_WIDTH})
            case = CaseGenerator(self.signature, dtype, self._makers).case("", sizes)
        for position in self._makers:
            require(case.inputs[position].dtype, _ANY_DTYPE, f"the array from inputs[{position}]")
        self.expected(case, dtype)
        return case

    def is_elementwise(self, dtype: np.dtype) -> bool:
        return bool(self.generator(dtype) and is_elementwise(self.reference, self.probe(dtype)))

    def cases(self, dtype: np.dtype) -> Iterator[Case]:
        """All that is tried for one dtype. The cases of a check come together."""
        own = [case for case in self._own if self._dtype_of(case) == dtype]
        yield from own
        if self.unary:
            every = itertools.chain(cases.every_case(dtype, self.strided), cases.waves(dtype))
            yield from (case for case in every if self._can_pass(case, dtype))
        elif generator := self.generator(dtype):
            yield from generator.every_case(self.strided, self.is_elementwise(dtype))
        elif filled := [case for case in own if not case.empty]:
            smallest_and_largest = filled[:1] + filled[1:][-1:]
            yield from in_other_layouts(smallest_and_largest, self.strided)

    def with_ordinary_values(self, case: Case, dtype: np.dtype) -> Case:
        """The case with nothing extreme in the inputs that the audit made."""
        inputs = [
            each if position in case.supplied else cases.ordinary(dtype, each.shape, seed=position)
            for position, each in enumerate(case.inputs)
        ]
        return replace(case, inputs=tuple(inputs), extreme=False)

    def _can_pass(self, case: Case, dtype: np.dtype) -> bool:
        """`x` can be passed as `out` only if their dtypes agree, and torch has no reversed views."""
        if case.aliased and self.out_dtypes(dtype) != [dtype]:
            return False
        return not (self.takes_torch and any(step < 0 for layout in case.layouts for step in layout.steps))

    def _dtype_of(self, own: Case) -> np.dtype:
        """The dtype under test in a reader's case: of the first floating-point input, or else the first."""
        unmade = [each for position, each in enumerate(own.inputs) if position not in self._makers]
        return min((each.dtype for each in unmade or own.inputs), key=is_integer)


def checked_tolerances(count: int, *, max_ulp: Any, rtol: Any, atol: Any) -> list[Tolerance]:
    """One for each of `count` results."""
    given = {"max_ulp": max_ulp, "rtol": rtol, "atol": atol}
    listed = (_one_for_each(value, count, name, "result") for name, value in given.items())
    return [_checked_tolerance(*each) for each in zip(*listed, strict=True)]


def _one_for_each(given: Any, count: int, argument: str, noun: str) -> list[Any]:
    listed = list(given) if isinstance(given, tuple | list) else [given] * count
    if len(listed) != count:
        raise ValueError(
            f"{argument} lists {len(listed)} for {count} {noun}(s): pass one for all, or one for each"
        )
    return listed


def _checked_tolerance(max_ulp: Any, rtol: Any, atol: Any) -> Tolerance:
    if not isinstance(max_ulp, numbers.Integral) or not 0 <= int(max_ulp) < 2**62:
        raise ValueError(f"max_ulp is {max_ulp!r}: pass a whole number, 0 or more")
    for name, given in ("rtol", rtol), ("atol", atol):
        if given is not None and not (isinstance(given, numbers.Real) and 0 <= float(given) < math.inf):
            raise ValueError(f"{name} is {given!r}: pass a finite number, 0 or more")
    return Tolerance(int(max_ulp), rtol, atol)


def _dtype(given: Any, allowed: tuple[np.dtype, ...], name: str) -> np.dtype:
    # A torch dtype prints as "torch.float16".
    dtype = np.dtype(str(given).removeprefix("torch.") if type(given).__module__ == "torch" else given)
    require(dtype, allowed, name)
    return dtype


def _checked_dtypes(given: Any) -> list[np.dtype]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise TypeError(f'dtypes is {given!r}: pass a list, such as ["float16"]')
    chosen = [_dtype(each, (*FLOATS, *_INTEGERS), "the audit's input") for each in given]
    if not chosen:
        raise ValueError("dtypes is empty, so nothing would be checked: name at least one")
    return chosen


def _checked_out_dtypes(given: Any, count: int) -> list[np.dtype | None]:
    """One for each output. None stands for the dtype under test."""
    if given is not None and not count:
        raise ValueError(
            "out_dtype is given, but the kernel has no output: an in_place input keeps its own dtype"
        )
    listed = _one_for_each(given, count, "out_dtype", "output")
    return [None if each is None else _dtype(each, _ANY_DTYPE, "out") for each in listed]


def _is_position(given: Any) -> bool:
    return isinstance(given, numbers.Integral) and not isinstance(given, bool)


def _checked_in_place(given: Any) -> tuple[int, ...]:
    if not (isinstance(given, list | tuple | range) and all(map(_is_position, given))):
        raise TypeError(f"in_place is {given!r}: pass a list of the inputs' positions, such as [0]")
    if len(set(given)) < len(given):
        raise ValueError(f"in_place is {given!r}: list each input once")
    return tuple(map(int, given))


def _checked_makers(given: Any) -> dict[int, InputMaker]:
    if given is None:
        return {}
    if not (isinstance(given, Mapping) and all(_is_position(i) and callable(f) for i, f in given.items())):
        raise TypeError(
            "inputs must map an input's position to a function that makes it, such as "
            '{1: lambda rng, shape, sizes: rng.integers(sizes["n"], size=shape)}'
        )
    return {int(position): given[position] for position in sorted(given)}


def _checked_cases(given: Any, reference: Reference, in_place: tuple[int, ...]) -> list[Case]:
    """The reader's own cases, smallest first, in an order that does not depend on how they were listed."""
    if not isinstance(given, Iterable):
        raise TypeError(f"cases is a {type(given).__name__}: pass a list of tuples of NumPy arrays")
    made = []
    for i, arrays in enumerate(given):
        if not (
            isinstance(arrays, tuple | list)
            and arrays
            and all(isinstance(each, np.ndarray | np.generic) for each in arrays)
        ):
            raise TypeError(f"cases[{i}] must be a tuple of NumPy arrays, one for each input, such as (x,)")
        inputs = tuple(np.array(each, order="C") for each in arrays)
        for each in inputs:
            require(each.dtype, _ANY_DTYPE, f"an array of cases[{i}]")
        require_inputs(in_place, len(inputs), "in_place")
        results = evaluate(reference, inputs)
        outputs = results[: max(len(results) - len(in_place), 0)]
        layouts = tuple(StridedLayout(each.shape) for each in (*inputs, *outputs))
        supplied = frozenset(range(len(inputs)))
        made.append(Case(OWN_CASES, inputs, layouts, in_place=in_place, required=True, supplied=supplied))
    return sorted(made, key=lambda case: (case.size, str(case), [each.tobytes() for each in case.inputs]))
