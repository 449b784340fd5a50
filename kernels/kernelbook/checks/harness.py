"""The test harness: `run` calls a kernel on one case, between guard bytes, and `compare` checks it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from kernelbook.checks.compare import FAR, format_value, is_integer, ulp_distance
from kernelbook.checks.failure import (
    ILLEGAL_ACCESS,
    RUNS_DIFFER,
    STRAY_WRITE,
    UNWRITTEN,
    WRONG_VALUE,
    Failure,
)
from kernelbook.checks.inputs.cases import Case
from kernelbook.checks.inputs.layouts import Guarded, Place
from kernelbook.checks.reference import Expected, Reference, expected_results
from kernelbook.checks.tolerance import Comparison, Errors, Tolerance
from kernelbook.runtime.arrays.dtypes import bits
from kernelbook.runtime.arrays.transfer import to_device
from kernelbook.runtime.emulator import KernelFault
from kernelbook.runtime.gpu import synchronize

#: A kernel's launcher: `fn(*inputs, *outputs)`.
Function = Callable[..., object]
#: For each time that a case was run, its results.
Runs = list[list[np.ndarray]]
#: A fault and its detail, or None.
_Finding = tuple[str, str] | None


def fault_as_failure(fault: KernelFault, case: Case) -> Failure:
    """A fault that the emulator stopped, as a failure of this case."""
    kind = (
        ILLEGAL_ACCESS if fault.kind in ("out of bounds", "misaligned address", "read-only") else fault.kind
    )
    return Failure(
        case.check, kind, str(case), str(fault), cause=" ".join([fault.kind, *sorted(set(fault.lines))])
    )


def first_failure(
    fn: Function, reference: Reference, cases: Iterable[Case], max_ulp: int = 0, place: Place = to_device
) -> Failure | None:
    """Try `fn(x, out)` on each case, in this process. An exception passes through if nothing was written."""
    for case in cases:
        expected = expected_results(reference, case, [case.inputs[0].dtype])
        runs = run(fn, case, poisons(expected), place)
        if failure := runs if isinstance(runs, Failure) else compare(runs, expected, [Tolerance(max_ulp)])[0]:
            return failure
    return None


def poisons(expected: Sequence[Expected]) -> list[np.ndarray]:
    """What each output holds before the call, so that an element which is never written shows."""
    return [each.poison for each in expected if each.position >= len(each.case.inputs)]


def guarded_arguments(case: Case, outputs: Sequence[np.ndarray], place: Place) -> list[Guarded]:
    """The inputs, and then the outputs with these contents, each in its layout."""
    inputs = [Guarded(*each, place) for each in zip(case.inputs, case.layouts, strict=False)]
    if case.aliased:
        return inputs * 2
    return inputs + [
        Guarded(*each, place, fill=0xA5) for each in zip(outputs, case.output_layouts, strict=True)
    ]


def scramble_inputs(case: Case, arguments: Sequence[Guarded]) -> None:
    """Reverse each input in memory, but for the reader's integers: they may be offsets that must ascend."""
    for position, values in enumerate(case.inputs):
        if not (position in case.supplied and is_integer(values.dtype)):
            arguments[position].overwrite(np.flip(values) if values.size > 1 else 1)


def run(fn: Function, case: Case, outputs: Sequence[np.ndarray], place: Place = to_device) -> Runs | Failure:
    """Call `fn` on a case, with outputs that start with these contents. It fails if it writes elsewhere."""
    arguments = guarded_arguments(case, outputs, place)
    arrays: list[Any] = [each.array for each in arguments]
    restorers = [each.restorer() for each in arguments] if case.runs > 1 else []

    def call() -> None:
        synchronize()  # here and below, because fn may use a stream of its own
        try:
            fn(*arrays)
        finally:
            synchronize()

    if restorers:  # a kernel that caches a result for these addresses now has a wrong one
        scramble_inputs(case, arguments)
        call()
    runs = []
    for repeat in range(case.runs):
        for restore in restorers:
            restore()
        # `fmaxf` ignores a NaN, so the poison alone would not show a maximum taken with what was there.
        for output in arguments[len(case.inputs) :] if repeat and not case.aliased else ():
            output.overwrite(_ends_of_range(output.values.dtype)[repeat % 2])
        try:
            call()
        except Exception as error:
            if isinstance(error, KernelFault) or not any(each.touched() for each in arguments):
                raise
            return Failure(case.check, "wrote, then raised", str(case), f"{type(error).__name__}: {error}")
        contents = {}
        for position in reversed(range(case.aliased, len(arguments))):  # the outputs first
            contents[position], strays = arguments[position].read()
            if found := _stray_writes(case, position, strays) or _changed_input(
                case, position, contents[position]
            ):
                return Failure(case.check, found[0], str(case), found[1])
        runs.append([contents[position] for position in case.result_positions])
    return runs


def compare(
    runs: Runs, expected: Sequence[Expected], tolerances: Sequence[Tolerance]
) -> tuple[Failure | None, Errors]:
    """The first thing wrong with a case's results, and the size of their errors.

    A difference that may be only rounding gives way to anything worse in another result.
    `tolerances` has one for each of the case's results.
    """
    case, errors, near_miss = expected[0].case, Errors(), None
    for results in runs:
        for actual, first, wanted in zip(results, runs[0], expected, strict=True):
            tolerance = tolerances[wanted.index]
            # Atomic sums differ from run to run, so with `rtol` or `atol` each run need only be near enough.
            found = _unwritten(actual, wanted) or (
                _drift(first, actual, wanted) if tolerance.in_ulps else None
            )
            if found:
                return Failure(case.check, found[0], str(case), found[1]), errors
            comparison = Comparison(actual, wanted, tolerance)
            errors |= comparison.errors
            if comparison.wrong.any():
                detail, rounding = _wrong_values(actual, wanted, comparison), not comparison.errors.gross
                failure = Failure(case.check, WRONG_VALUE, str(case), detail, rounding)
                if not rounding:
                    return failure, errors
                near_miss = near_miss or failure
    return near_miss, errors


def _ends_of_range(dtype: np.dtype) -> tuple[Any, Any]:
    if dtype.kind == "b":
        return False, True
    limits = np.iinfo(dtype) if is_integer(dtype) else ml_dtypes.finfo(dtype)
    return limits.min, limits.max


def _first(where: np.ndarray) -> tuple[tuple[int, ...], str]:
    """The index of the first true element, and that index as a message writes it."""
    index = tuple(int(i) for i in np.unravel_index(np.argmax(where), np.shape(where)))
    return index, f"[{', '.join(map(str, index)) or '()'}]"


def _stray_writes(case: Case, position: int, strays: np.ndarray) -> _Finding:
    if not strays.size:
        return None
    name = case.name(position)
    if position < len(case.inputs):
        return STRAY_WRITE, f"{strays.size} element(s) beside {name}, the first at offset {strays[0]}"
    return STRAY_WRITE, f"{strays.size} element(s), the first at offset {strays[0]} from {name}'s start"


def _changed_input(case: Case, position: int, now: np.ndarray) -> _Finding:
    if position in case.result_positions:
        return None
    before = case.inputs[position]
    if not (changed := bits(now) != bits(before)).any():
        return None
    at, label = _first(changed)
    return (
        "input changed",
        f"{case.name(position)}{label} was {format_value(before[at])} and is now {format_value(now[at])}",
    )


def _unwritten(actual: np.ndarray, expected: Expected) -> _Finding:
    case, right = expected.case, expected.rounded
    if case.aliased or expected.position in case.in_place:
        return None
    untouched = (bits(actual) == bits(expected.poison)) & expected.defined
    if not untouched.any():
        return None
    if actual.itemsize == 1 and ((bits(actual) != bits(right)) & expected.defined & ~untouched).any():
        return None  # among many wrong bytes, some equal the poison by chance
    at, label = _first(untouched)
    count = f"{untouched.sum()} of {untouched.size}"
    return (
        UNWRITTEN,
        f"{count} never written; {case.name(expected.position)}{label} should be {format_value(right[at])}",
    )


def _drift(first: np.ndarray, later: np.ndarray, expected: Expected) -> _Finding:
    if later is first or not (differs := ulp_distance(first, later) > 0).any():
        return None
    at, label = _first(differs)
    name = expected.case.name(expected.position)
    return RUNS_DIFFER, f"{name}{label} was {format_value(first[at])}, then {format_value(later[at])}"


def _wrong_values(actual: np.ndarray, expected: Expected, comparison: Comparison) -> str:
    wrong, case = comparison.wrong, expected.case
    if case.elementwise:  # the input nearest to zero is the easiest to reason about
        (values,) = case.inputs
        magnitude = bits(np.abs(values))
        at, label = _first(wrong & (magnitude == magnitude[wrong].min()))
        claim = (
            f"x{label} = {format_value(values[at])} should give {format_value(expected.rounded[at])} and gave"
        )
    else:
        at, label = _first(wrong & (comparison.relative_error == comparison.relative_error[wrong].max()))
        claim = f"{case.name(expected.position)}{label} should be {format_value(expected.rounded[at])} and is"
    distance = comparison.distance[at]
    remark = "" if distance == FAR else f", {distance:,} ULP away"
    if case.extreme and not case.elementwise and np.isnan(expected.rounded[at]):
        remark = (
            ". fmaxf and comparisons drop a NaN: if that is meant, the reference must too, as np.fmax does"
        )
    return f"{wrong.sum():,} of {wrong.size:,} wrong; {claim} {format_value(actual[at])}{remark}"
