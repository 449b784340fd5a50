"""Running `fn(*inputs, out)` on one case, and everything that can be found wrong with what it did."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelbook.checks.answer import Answer, Reference
from kernelbook.checks.compare import FAR, is_whole, spell, ulp_distance
from kernelbook.checks.inputs.cases import Case
from kernelbook.checks.inputs.layouts import Guarded, Place
from kernelbook.checks.tolerance import Comparison, Errors, Tolerance
from kernelbook.runtime.arrays.dtypes import bits
from kernelbook.runtime.arrays.transfer import to_device
from kernelbook.runtime.emulator import KernelFault
from kernelbook.runtime.gpu import synchronize
from kernelbook.runtime.text import printable

Function = Callable[..., object]
Finding = tuple[str, str] | None

WRONG, UNWRITTEN = "wrong value", "unwritten output"


@dataclass(frozen=True)
class Failure:
    """`check` is the family of inputs, `fault` what went wrong, and `case` the input that showed it."""

    check: str
    fault: str
    case: str
    detail: str
    #: For a wrong value: whether the check's errors are all small enough to be rounding.
    rounding: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "detail", printable(self.detail))  # it may quote an exception

    def __str__(self) -> str:
        return f"{self.fault} [{self.check}: {self.case}]: {self.detail}"


def caught(fault: KernelFault, case: Case) -> Failure:
    """What the emulator stopped."""
    kind = "race" if "shared-memory race:" in str(fault) else "illegal access"
    return Failure(case.check, kind, str(case), str(fault))


def first_failure(
    fn: Function, reference: Reference, cases: Iterable[Case], max_ulp: int = 0, place: Place = to_device
) -> Failure | None:
    """The first thing wrong with `fn`, or None. An exception passes through if nothing was written."""
    for case in cases:
        answer = Answer(reference, case, case.values.dtype)
        results = run(fn, case, answer.blank, place)
        if (
            found := results
            if isinstance(results, Failure)
            else judge(results, answer, Tolerance(max_ulp))[0]
        ):
            return found
    return None


def laid_out(case: Case, blank: np.ndarray, place: Place) -> list[Guarded]:
    """The inputs, then the output."""
    inputs = [Guarded(*each, place) for each in zip(case.inputs, case.layouts, strict=False)]
    return [*inputs, inputs[0] if case.out is None else Guarded(blank, case.out, place, fill=0xA5)]


def scramble(inputs: Iterable[Guarded]) -> None:
    """Integers stay as they are, since they may be offsets that have to ascend."""
    for each in inputs:
        if not is_whole(each.values.dtype):
            each.scramble()


def run(fn: Function, case: Case, blank: np.ndarray, place: Place = to_device) -> list[np.ndarray] | Failure:
    """The output of each run, unless `fn` wrote where it must not."""
    *inputs, out = operands = laid_out(case, blank, place)
    arrays: list[Any] = [each.array for each in operands]
    restorers = [each.restorer() for each in operands] if case.runs > 1 else []

    def call() -> None:
        synchronize()  # here and below, because fn may use a stream of its own
        try:
            fn(*arrays)
        finally:
            synchronize()

    if restorers:  # a kernel that remembers a result for these addresses now has a wrong one
        scramble(inputs)
        call()
    results = []
    for _ in range(case.runs):
        for restore in restorers:
            restore()
        try:
            call()
        except Exception as error:
            if isinstance(error, KernelFault) or not any(each.touched() for each in operands):
                raise
            return Failure(case.check, "wrote, then raised", str(case), f"{type(error).__name__}: {error}")
        actual, strays = out.read()
        results.append(actual)
        names = ["x"] if len(inputs) == 1 else [f"inputs[{i}]" for i in range(len(inputs))]
        damage = (_damage(each, name) for each, name in zip(inputs, names, strict=True) if each is not out)
        if found := _stray_writes(strays) or next(filter(None, damage), None):
            return Failure(case.check, found[0], str(case), found[1])
    return results


def judge(results: list[np.ndarray], answer: Answer, tolerance: Tolerance) -> tuple[Failure | None, Errors]:
    """The first thing wrong with the outputs of a case, and the size of their errors."""
    case, errors = answer.case, Errors()
    for actual in results:
        # Atomic sums differ from run to run, so with `rtol` or `atol` each run need only be near enough.
        found = _unwritten(actual, answer) or (_drift(results[0], actual) if tolerance.in_ulps else None)
        if not found:
            comparison = Comparison(actual, answer, tolerance)
            errors |= comparison.errors
            found = _wrong_values(actual, answer, comparison)
        if found:
            return Failure(
                case.check, found[0], str(case), found[1], found[0] == WRONG and not errors.gross
            ), errors
    return None, errors


def _first(wrong: np.ndarray) -> tuple[tuple[int, ...], str]:
    index = tuple(int(i) for i in np.unravel_index(np.argmax(wrong), np.shape(wrong)))
    return index, f"[{', '.join(map(str, index)) or '()'}]"


def _stray_writes(strays: np.ndarray) -> Finding:
    if not strays.size:
        return None
    return (
        "write outside the output",
        f"{strays.size} element(s), the first at offset {strays[0]} from out's start",
    )


def _damage(x: Guarded, name: str) -> Finding:
    now, strays = x.read()
    if strays.size:
        return (
            "write outside the output",
            f"{strays.size} element(s) beside {name}, the first at offset {strays[0]}",
        )
    changed = bits(now) != bits(x.values)
    if not changed.any():
        return None
    at, label = _first(changed)
    return "input changed", f"{name}{label} was {spell(x.values[at])} and is now {spell(now[at])}"


def _unwritten(actual: np.ndarray, answer: Answer) -> Finding:
    untouched = (bits(actual) == bits(answer.blank)) & answer.defined
    if answer.case.out is None or not untouched.any():
        return None
    if actual.itemsize == 1 and ((bits(actual) != bits(answer.rounded)) & answer.defined & ~untouched).any():
        return None  # among many wrong bytes, some equal the blank by chance
    at, label = _first(untouched)
    count = f"{untouched.sum()} of {untouched.size}"
    return UNWRITTEN, f"{count} never written; out{label} should be {spell(answer.rounded[at])}"


def _drift(first: np.ndarray, later: np.ndarray) -> Finding:
    if later is first or not (differs := ulp_distance(first, later) > 0).any():
        return None
    at, label = _first(differs)
    return "runs differ", f"out{label} was {spell(first[at])}, then {spell(later[at])}"


def _wrong_values(actual: np.ndarray, answer: Answer, comparison: Comparison) -> Finding:
    wrong, values = comparison.wrong, answer.case.values
    if not wrong.any():
        return None
    if answer.case.elementwise:  # the input nearest to zero is the easiest to reason about
        magnitude = bits(np.abs(values))
        at, label = _first(wrong & (magnitude == magnitude[wrong].min()))
        claim = f"x{label} = {spell(values[at])} should give {spell(answer.rounded[at])} and gave"
    else:
        at, label = _first(wrong & (comparison.share == comparison.share[wrong].max()))
        claim = f"out{label} should be {spell(answer.rounded[at])} and is"
    distance = comparison.distance[at]
    apart = "" if distance == FAR else f", {distance:,} ULP away"
    return WRONG, f"{wrong.sum():,} of {wrong.size:,} wrong; {claim} {spell(actual[at])}{apart}"
