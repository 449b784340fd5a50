"""The audit's arguments, checked, and the cases that they call for."""

import itertools
import math
import numbers
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from kernelbook.checks.answer import Answer, Reference, evaluate, is_elementwise
from kernelbook.checks.compare import is_whole
from kernelbook.checks.inputs import cases, shaped
from kernelbook.checks.inputs.cases import Case
from kernelbook.checks.inputs.shaped import Shaped
from kernelbook.checks.inputs.signature import Signature
from kernelbook.checks.inputs.values import random_values
from kernelbook.checks.tolerance import Tolerance
from kernelbook.runtime.arrays import dtypes as known

_FP8 = ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")
_WHOLE = (*(f"{sign}int{width}" for sign in ("", "u") for width in (8, 16, 32, 64)), "bool")
_STORABLE = (*known.FLOATS, *map(np.dtype, _FP8 + _WHOLE))


class Contract:
    def __init__(
        self,
        reference: Reference,
        dtypes: Any,
        strided: bool,
        shapes: Any,
        sizes: Any,
        out_dtype: Any,
        own: Any,
        arrays: Any,
    ) -> None:
        if not callable(reference):
            raise TypeError(f"reference is a {type(reference).__name__}: pass a function of NumPy arrays")
        if not (arrays is None or (isinstance(arrays, str) and arrays == "torch")):
            raise ValueError(f'arrays is {arrays!r}: pass "torch", or None for CuPy and NumPy')
        if shapes is None and sizes is not None:
            raise ValueError('sizes needs shapes to name its dimensions, such as shapes="n -> n"')
        self.reference, self.strided, self.takes_torch = reference, strided, arrays is not None
        self._out_dtype = None if out_dtype is None else _dtype(out_dtype, _STORABLE, "out")
        self._own = _own_cases(own, reference)
        #: Whether it is one array, element by element.
        self.unary = shapes is None and not self._own
        #: None if the reader's own cases are all there is.
        self.signature = (
            Signature("n -> n") if self.unary else None if shapes is None else Signature(shapes, sizes)
        )
        counts = {len(case.layouts) for case in self._own} | (
            {len(self.signature.operands)} if self.signature else set()
        )
        if len(counts) > 1:
            raise ValueError("the cases differ in their number of inputs, from each other or from shapes")
        generated = _input_dtypes(dtypes)
        self._generated = generated if self.signature else []
        self.dtypes = list(dict.fromkeys([*self._generated, *map(_leading_dtype, self._own)]))

    def out_dtype(self, dtype: np.dtype) -> np.dtype:
        return dtype if self._out_dtype is None else self._out_dtype

    def answer(self, case: Case) -> Answer:
        return Answer(self.reference, case, self.out_dtype(_leading_dtype(case)))

    def maker(self, dtype: np.dtype) -> Shaped | None:
        return Shaped(self.signature, dtype) if self.signature and dtype in self._generated else None

    def is_elementwise(self, dtype: np.dtype) -> bool:
        maker = self.maker(dtype)
        if not maker:
            return False
        if self.unary:
            case = cases.dense("", random_values(dtype, (6, 40)))
        else:
            case = maker.case("", maker.signature.bind({maker.signature.width: 40}))
        self.answer(case)  # raises if the reference has the wrong shape
        return is_elementwise(self.reference, case.inputs)

    def cases(self, dtype: np.dtype) -> Iterator[Case]:
        own = [case for case in self._own if _leading_dtype(case) == dtype]
        yield from own
        if self.unary:
            yield from filter(
                self._possible, itertools.chain(cases.every_case(dtype, self.strided), cases.waves(dtype))
            )
        elif maker := self.maker(dtype):
            yield from maker.every_case(self.strided, self.is_elementwise(dtype))
        elif filled := sorted((case for case in own if not case.empty), key=lambda case: case.size):
            yield from shaped.rearranged(filled[:1] + filled[1:][-1:], self.strided)

    def _possible(self, case: Case) -> bool:
        if case.out is None and self.out_dtype(case.values.dtype) != case.values.dtype:
            return False
        return not (self.takes_torch and any(step < 0 for layout in case.layouts for step in layout.steps))


def checked_tolerance(max_ulp: Any, rtol: Any, atol: Any) -> Tolerance:
    if not isinstance(max_ulp, numbers.Integral) or not 0 <= int(max_ulp) < 2**62:
        raise ValueError(f"max_ulp is {max_ulp!r}: pass a whole number, 0 or more")
    for name, given in ("rtol", rtol), ("atol", atol):
        if given is not None and not (isinstance(given, numbers.Real) and 0 <= float(given) < math.inf):
            raise ValueError(f"{name} is {given!r}: pass a finite number, 0 or more")
    return Tolerance(int(max_ulp), rtol, atol)


def _dtype(given: Any, allowed: tuple[np.dtype, ...], name: str) -> np.dtype:
    # A torch dtype prints as "torch.float16".
    dtype = np.dtype(str(given).removeprefix("torch.") if type(given).__module__ == "torch" else given)
    known.require(dtype, allowed, name)
    return dtype


def _input_dtypes(given: Any) -> list[np.dtype]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise TypeError(f'dtypes is {given!r}: pass a list, such as ["float16"]')
    chosen = [_dtype(each, known.FLOATS, "the audit's input") for each in given]
    if not chosen:
        raise ValueError("dtypes is empty, so nothing would be checked: name at least one")
    return chosen


def _own_cases(given: Any, reference: Reference) -> list[Case]:
    if not isinstance(given, Iterable):
        raise TypeError(f"cases is a {type(given).__name__}: pass a list of tuples of NumPy arrays")
    made = []
    for i, case in enumerate(given):
        if not (
            isinstance(case, tuple | list)
            and case
            and all(isinstance(each, np.ndarray | np.generic) for each in case)
        ):
            raise TypeError(f"cases[{i}] must be a tuple of NumPy arrays, one for each input, such as (x,)")
        inputs = [np.array(each, order="C") for each in case]
        for each in inputs:
            known.require(each.dtype, _STORABLE, f"an array of cases[{i}]")
        made.append(shaped.own(inputs, evaluate(reference, inputs).shape))
    return made


def _leading_dtype(case: Case) -> np.dtype:
    """That of the first floating-point input, or else of the first."""
    return min((each.dtype for each in case.inputs), key=is_whole)
