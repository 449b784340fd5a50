"""What the reference says of a case, and what can be learnt about the reference by trying it."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from kernelbook.checks.compare import is_whole, round_once, ulp_distance
from kernelbook.checks.inputs.cases import Case
from kernelbook.runtime.arrays.dtypes import bits

Reference = Callable[..., np.ndarray]

_NUDGE, _NUDGES = 2.0**-23, 3


def evaluate(reference: Reference, inputs: Sequence[np.ndarray]) -> np.ndarray:
    with np.errstate(all="ignore"):
        result = reference(*(each.copy() for each in inputs))
    array = np.asarray(result)
    if isinstance(result, tuple) or not np.can_cast(array.dtype, np.float64):
        raise TypeError(f"the reference returned a {type(result).__name__}: return one real NumPy array")
    return array


def is_elementwise(reference: Reference, inputs: Sequence[np.ndarray]) -> bool:
    """Whether each result stays as it was when the inputs change at other places."""
    before = evaluate(reference, inputs)
    if any(each.shape != before.shape for each in inputs):
        return False
    kept = np.random.default_rng(0).random(before.shape) < 0.5
    after = evaluate(reference, [np.where(kept, each, (3 * each + 1).astype(each.dtype)) for each in inputs])
    return not ulp_distance(after, before)[kept].any()


class Answer:
    """The reference's result: `exact` as it came, and `rounded` once to the output's dtype."""

    def __init__(self, reference: Reference, case: Case, dtype: np.dtype) -> None:
        self._reference, self.case = reference, case
        self.exact = evaluate(reference, case.inputs)
        shape = case.layouts[-1].shape
        if self.exact.shape != shape:
            given = " and ".join(str(each.shape) for each in case.inputs)
            advice = "it must keep it, or pass shapes" if case.elementwise else f"shapes says {shape}"
            raise ValueError(f"the reference turned shape {given} into {self.exact.shape}: {advice}")
        self.rounded = round_once(self.exact, dtype)
        #: False where no integer is right, as for a NaN.
        self.defined = np.asarray(True)
        if is_whole(dtype) and not is_whole(self.exact.dtype):
            with np.errstate(invalid="ignore"):
                self.defined = self.rounded == np.rint(self.exact.astype(np.float64))

    @property
    def blank(self) -> np.ndarray:
        """What the output starts as: a NaN that no hardware makes, or else something far from right."""
        right = self.rounded
        if is_whole(right.dtype) or right.itemsize == 1:
            flips = 1 if right.dtype == bool else int.from_bytes(b"\x5a" * right.itemsize)
            return np.asarray(bits(right) ^ flips).view(right.dtype)
        rare_nan = np.asarray(~bits(np.zeros((), right.dtype)) - 0x15).view(right.dtype)
        with np.errstate(invalid="ignore"):
            return np.where(np.isnan(right), right.dtype.type(-1234), rare_nan)

    def shows_nothing(self, atol: float) -> bool:
        """Whether it is all NaN, or one constant would pass for every number in it."""
        with np.errstate(all="ignore"):
            values = self.rounded.astype(np.float64)
            numbers = values[self.defined & ~np.isnan(values)]
            return not numbers.size or (values.size > 1 and not numbers.max() - numbers.min() > atol)

    def repeats_along(self, axes: Sequence[int | None]) -> bool:
        """Whether inputs that repeat along these axes repeat the result. The last axis is the output's."""
        *inputs, twice = (
            each if axis is None else np.concatenate([each, each], axis)
            for each, axis in zip([*self.case.inputs, self.exact], axes, strict=True)
        )
        result = evaluate(self._reference, inputs).astype(np.float64)
        return np.allclose(result, twice.astype(np.float64), rtol=1e-6, atol=1e-9, equal_nan=True)

    @functools.cached_property
    def slack(self) -> np.ndarray:
        """How far each result moves when the inputs move by the case's `wobble`.

        Where the audit's inputs make a sum cancel, no kernel that rounds can be nearer than this.
        """
        if not self.case.wobble:
            return np.zeros(())
        rng = np.random.default_rng(0)
        wide = [each.astype(np.float64) for each in self.case.inputs]

        def result(step: float) -> np.ndarray:
            moved = [np.asarray(each * (1 + step * rng.choice([-1, 1], each.shape))) for each in wide]
            return evaluate(self._reference, moved).astype(np.float64)

        with np.errstate(all="ignore"):
            try:
                centre = result(0)
            except Exception:  # it takes only the audited dtype
                return np.zeros(())
            moves = np.max([np.abs(result(_NUDGE) - centre) for _ in range(_NUDGES)], axis=0) / _NUDGE
            moves, size = (np.nan_to_num(each, posinf=0) for each in (moves, np.abs(centre)))
            # The nudges cancel by chance at some elements, hence the median.
            return self.case.wobble * np.maximum(np.maximum(moves, np.median(moves)), size)
