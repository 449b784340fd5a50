"""Runs the user's reference function, for the results that a test case should give and for how it behaves.

The audit knows nothing of the formula. It learns which results depend on which inputs, and how strongly,
by running the reference again on changed inputs.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelbook.checks.compare import is_integer, round_once, ulp_distance
from kernelbook.checks.inputs.cases import Case
from kernelbook.runtime.arrays.dtypes import bits

Reference = Callable[..., Any]

#: The relative step by which sensitivity is measured. A reference that works in float32 can still see it.
_STEP = 2.0**-23
_STEP_DIRECTIONS = 3
#: A result that moves this many times as far as its inputs may have jumped.
_STEEP = 100
_LONG_STEP = 16  # in short steps
#: In a row of one element, a norm's gradient cancels to nothing whatever the inputs. A kernel is left
#: with float32's rounding divided by the root of the norm's epsilon, which is below this.
_CANCELLED = 1e-3
#: Put in a NaN's place, to see which results depend on it.
_STAND_INS = (-100, 0.25, 50)


def evaluate(reference: Reference, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The reference's results. It gets copies, so it may work in place."""
    with np.errstate(all="ignore"):
        returned = reference(*(each.copy() for each in inputs))
    results = returned if isinstance(returned, tuple) else (returned,)
    arrays = [np.asarray(each) for each in results]
    if not arrays or not all(np.can_cast(each.dtype, np.float64) for each in arrays):
        kinds = ", ".join(type(each).__name__ for each in results) or "tuple"
        raise TypeError(f"the reference returned a {kinds}: return a real NumPy array, or a tuple of them")
    return arrays


@dataclass(frozen=True)
class Expected:
    """One result of a case, as the reference has it."""

    case: Case
    #: Which of the kernel's arguments holds it.
    position: int
    #: As the reference returned it.
    exact: np.ndarray
    #: Rounded once to the result's dtype.
    rounded: np.ndarray
    #: False where any value is right, as for an integer whose reference is NaN.
    defined: np.ndarray
    #: Works out how far a right kernel's rounding may move each element. None if there is no allowance.
    allowance: Callable[[], np.ndarray] | None

    @property
    def index(self) -> int:
        """Which of the case's results it is."""
        return self.case.result_positions.index(self.position)

    @functools.cached_property
    def poison(self) -> np.ndarray:
        """An output's contents before the call: a NaN that no hardware makes, or else a wrong number."""
        right = self.rounded
        if is_integer(right.dtype) or right.itemsize == 1:
            flips = 1 if right.dtype == bool else int.from_bytes(b"\x5a" * right.itemsize)
            return np.asarray(bits(right) ^ flips).view(right.dtype)
        rare_nan = np.asarray(~bits(np.zeros((), right.dtype)) - 0x15).view(right.dtype)
        with np.errstate(invalid="ignore"):
            return np.where(np.isnan(right), right.dtype.type(-1234), rare_nan)


def expected_results(reference: Reference, case: Case, out_dtypes: Sequence[np.dtype]) -> list[Expected]:
    """One for each output, and then one for each input that is updated in place."""
    exact = evaluate(reference, case.inputs)
    _require_shapes(exact, case)
    dtypes = [*out_dtypes, *(case.inputs[position].dtype for position in case.in_place)]
    sensitivities = functools.cache(lambda: _sensitivities(reference, case))
    results = []
    for i, spared in enumerate(_spared_by_nan(reference, case, exact)):
        rounded, defined = round_once(exact[i], dtypes[i]), ~spared
        if is_integer(dtypes[i]) and not is_integer(exact[i].dtype):
            with np.errstate(invalid="ignore"):
                defined = defined & (rounded == np.rint(exact[i].astype(np.float64)))
        allowance = _allowance(case, i, exact[i], sensitivities)
        results.append(Expected(case, case.result_positions[i], exact[i], rounded, defined, allowance))
    return results


def _allowance(
    case: Case, index: int, exact: np.ndarray, sensitivities: Callable[[], list[np.ndarray]]
) -> Callable[[], np.ndarray] | None:
    if not case.backward_errors or is_integer(exact.dtype):
        return None
    if case.backward_errors[index]:
        return lambda: case.backward_errors[index] * sensitivities()[index]
    if case.inputs[0].shape[-1:] == (1,) and (np.abs(exact) < _CANCELLED).all():
        return lambda: np.asarray(_CANCELLED)
    return None


def _require_shapes(results: Sequence[np.ndarray], case: Case) -> None:
    shapes = [case.layouts[position].shape for position in case.result_positions]
    if len(results) != len(shapes):
        raise ValueError(
            f"the reference returned {len(results)} array(s), but the kernel has {len(shapes)} result(s): "
            "list every output in shapes, and return the outputs and then the in_place inputs, as a tuple"
        )
    for result, shape in zip(results, shapes, strict=True):
        if result.shape != shape:
            given = " and ".join(str(each.shape) for each in case.inputs)
            advice = "it must keep it, or pass shapes" if case.elementwise else f"shapes says {shape}"
            raise ValueError(f"the reference turned shape {given} into {result.shape}: {advice}")


def _spared_by_nan(reference: Reference, case: Case, exact: Sequence[np.ndarray]) -> list[np.ndarray]:
    """For each result, the NaNs that come from an input on which the element does not otherwise depend.

    A reference may multiply that input by zero, as under a causal mask, where a right kernel skips it.
    """
    with np.errstate(invalid="ignore"):
        probed = case.extreme and not case.elementwise and any(np.isnan(each).any() for each in exact)
        holes = {i: np.isnan(each) for i, each in enumerate(case.inputs) if probed and i not in case.supplied}
        if not any(each.any() for each in holes.values()):
            return [np.asarray(False)] * len(exact)

        def with_number(number: float) -> list[np.ndarray]:
            inputs = list(case.inputs)
            for i, where in holes.items():
                inputs[i] = np.where(where, inputs[i].dtype.type(number), inputs[i])
            return evaluate(reference, inputs)

        alternatives = zip(exact, *map(with_number, _STAND_INS), strict=True)
        return [np.asarray(np.isnan(ours) & (a == b) & (b == c)) for ours, a, b, c in alternatives]


def _sensitivities(reference: Reference, case: Case) -> list[np.ndarray]:
    """For each result, how far each element moves for each unit of relative error in the inputs.

    Where the inputs make a sum cancel, this is far larger than the element, and no kernel that rounds can
    avoid the difference. It is never less than the element's own size.
    """
    movable = [not (i in case.supplied and is_integer(each.dtype)) for i, each in enumerate(case.inputs)]
    wide = [
        each.astype(np.float64) if moves else each for each, moves in zip(case.inputs, movable, strict=True)
    ]

    def results(step: float, direction: int) -> list[np.ndarray]:
        rng = np.random.default_rng(direction)
        moved = [
            np.asarray(each * np.where(rng.integers(2, size=each.shape, dtype=bool), 1 + step, 1 - step))
            if moves
            else each
            for each, moves in zip(wide, movable, strict=True)
        ]
        return [each.astype(np.float64) for each in evaluate(reference, moved)]

    with np.errstate(all="ignore"):
        try:
            centres = [each.astype(np.float64) for each in evaluate(reference, wide)]
        except Exception:  # the reference takes only the audited dtype
            return [np.zeros(())] * len(case.result_positions)
        sizes = [np.nan_to_num(np.abs(each), posinf=0) for each in centres]
        largest = [each.max(initial=0) for each in sizes]
        slopes = [np.zeros(each.shape) for each in centres]
        for direction in range(_STEP_DIRECTIONS):
            moves = [np.abs(a - b) for a, b in zip(results(_STEP, direction), centres, strict=True)]
            if any((move > _STEEP * _STEP * size).any() for move, size in zip(moves, largest, strict=True)):
                # A jump, as when a tie is broken, is no larger after a longer step. It is not rounding.
                further = zip(moves, results(_LONG_STEP * _STEP, direction), centres, strict=True)
                moves = [
                    np.where(np.abs(far - centre) > 1.5 * move, move, 0) for move, far, centre in further
                ]
            slopes = [np.fmax(slope, move / _STEP) for slope, move in zip(slopes, moves, strict=True)]
        # The random steps cancel by chance at some elements, so none is taken as less than the median.
        return [
            np.maximum(np.maximum(slope, np.median(slope) if slope.size else 0), size)
            for slope, size in zip(slopes, sizes, strict=True)
        ]


def _changed(values: np.ndarray, where: Any) -> np.ndarray:
    other = values.copy()
    other[where] = (3 * values[where].astype(np.float64) + 1).astype(
        np.int64 if is_integer(values.dtype) else float
    )
    return other


def is_elementwise(reference: Reference, case: Case) -> bool:
    """Whether each element of each result stays as it was when the inputs change at other places."""
    before = evaluate(reference, case.inputs)
    shape = before[0].shape
    if any(each.shape != shape for each in (*case.inputs, *before)):
        return False
    kept = np.asarray(np.random.default_rng(0).random(shape) < 0.5)
    inputs = [each if i in case.supplied else _changed(each, ~kept) for i, each in enumerate(case.inputs)]
    pairs = zip(evaluate(reference, inputs), before, strict=True)
    return not any(ulp_distance(new, old)[kept].any() for new, old in pairs)


def combines_along(reference: Reference, case: Case, axes: Sequence[int | None]) -> bool:
    """Whether changing the inputs at one index of a dimension changes a result at another, as in a scan.

    `axes` has the dimension's axis in each of the kernel's arguments, or None where it has none.
    """
    inputs = list(case.inputs)
    for i, (each, axis) in enumerate(zip(case.inputs, axes, strict=False)):
        if axis is not None and i not in case.supplied:
            inputs[i] = _changed(each, (*[slice(None)] * axis, each.shape[axis] // 2))
    results = evaluate(reference, inputs), evaluate(reference, case.inputs), case.result_positions
    return any(
        np.delete(ulp_distance(new, old), new.shape[axis] // 2, axis).any()
        for new, old, position in zip(*results, strict=True)
        if (axis := axes[position]) is not None
    )


def repeats_along(reference: Reference, case: Case, axes: Sequence[int | None]) -> bool:
    """Whether inputs that are doubled along these axes give each result that has such an axis twice."""

    def doubled(array: np.ndarray, position: int) -> np.ndarray:
        return array if (axis := axes[position]) is None else np.concatenate([array, array], axis)

    twice = evaluate(reference, [doubled(each, position) for position, each in enumerate(case.inputs)])
    results = twice, evaluate(reference, case.inputs), case.result_positions
    return all(
        np.allclose(new.astype(float), doubled(old, position).astype(float), 1e-6, 1e-9, equal_nan=True)
        for new, old, position in zip(*results, strict=True)
        if axes[position] is not None
    )
