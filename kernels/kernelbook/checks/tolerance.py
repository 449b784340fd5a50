"""Compares a result with the reference under `max_ulp`, `rtol` and `atol`, and measures its errors."""

import math
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

from kernelbook.checks.compare import FAR, is_integer, round_once, ulp_distance
from kernelbook.checks.reference import Expected

#: The values of `atol` that a report may suggest.
_ATOLS = np.array([0, *(float(f"1e{power}") for power in range(-16, 6))])
#: An error of up to this many epsilons counts as rounding, within these bounds on the relative error.
_ROUNDING_EPSILONS, _ROUNDING_AT_LEAST, _ROUNDING_AT_MOST = 8, 1e-4, 1 / 16


@dataclass(frozen=True)
class Tolerance:
    """A result passes within `max_ulp` steps, or within `atol + rtol * abs(expected)`."""

    max_ulp: int = 0
    rtol: float | None = None
    atol: float | None = None

    @property
    def in_ulps(self) -> bool:
        return self.rtol is None and self.atol is None

    def allowed_error(self, expected: Expected, size: np.ndarray) -> np.ndarray:
        """`rtol` does not apply where the reference returns integers: a nearby index is simply wrong."""
        return (self.atol or 0) + (0 if is_integer(expected.exact.dtype) else self.rtol or 0) * size

    def __str__(self) -> str:
        if self.in_ulps:
            return f"within {self.max_ulp} ULP of" if self.max_ulp else "bit for bit against"
        steps = f", or {self.max_ulp} ULP," if self.max_ulp else ""
        return f"within rtol={self.rtol or 0:g} and atol={self.atol or 0:g}{steps} of"


@dataclass(frozen=True)
class Errors:
    """The worst that a kernel did, over any number of inputs.

    Attributes:
        absolute: The largest difference from the reference. It is infinite for a wrong NaN or infinity.
        ulps: The most steps of the dtype between the two, or None for a wrong NaN or infinity.
        gross: Whether some error is more than rounding explains.
        excused: How many results passed only by the allowance for long sums and extreme rows.
    """

    absolute: float = 0
    ulps: int | None = 0
    gross: bool = False
    excused: int = 0
    #: For each of `_ATOLS`, the least `rtol` that would pass with it.
    _rtols: tuple[float, ...] = field(default=(0,) * len(_ATOLS), repr=False)

    def __or__(self, other: "Errors") -> "Errors":
        ulps = None if self.ulps is None or other.ulps is None else max(self.ulps, other.ulps)
        rtols = tuple(map(max, self._rtols, other._rtols))
        absolute, excused = max(self.absolute, other.absolute), self.excused + other.excused
        return Errors(absolute, ulps, self.gross or other.gross, excused, rtols)

    @property
    def passing(self) -> dict[str, float] | None:
        """A small `rtol` and `atol` that these results would pass, or None if there are none."""
        best = int(np.argmin(_ATOLS + self._rtols))
        rtol = self._rtols[best]
        if self.absolute and not rtol:
            best = max(best, 1)  # two zeros would ask for equality, with no allowance
        if not math.isfinite(rtol):
            return None
        unit = 10.0 ** math.floor(math.log10(rtol)) if rtol else 0
        rounded_up = float(f"{(math.floor(rtol / unit) + 1) * unit:.0e}") if rtol else 0.0
        return {"rtol": rounded_up, "atol": float(_ATOLS[best])}


class Comparison:
    """One result of the kernel's beside the reference's, element by element."""

    def __init__(self, actual: np.ndarray, expected: Expected, tolerance: Tolerance) -> None:
        #: In ULP.
        self.distance = np.where(expected.defined, ulp_distance(actual, expected.rounded), 0)
        self.wrong = np.asarray(self.distance > tolerance.max_ulp)
        #: Each error, less its allowance, as a share of the result's size.
        self.relative_error = np.zeros(actual.shape)
        self.errors = Errors()
        if self.distance.any():
            with np.errstate(all="ignore"):
                self._measure(actual, expected, tolerance)

    def _measure(self, actual: np.ndarray, expected: Expected, tolerance: Tolerance) -> None:
        differs = np.asarray(self.distance > 0)
        steps, exact = self.distance[differs], expected.exact[differs].astype(np.float64)
        got, wanted = actual[differs].astype(np.float64), expected.rounded[differs].astype(np.float64)
        if expected.allowance and not is_integer(actual.dtype):
            # At the edge of the range, rounding decides between the largest number and infinity.
            edge = float(ml_dtypes.finfo(actual.dtype).max)
            got = np.where(np.isinf(got) & np.isfinite(exact), np.sign(got) * edge, got)
            wanted = np.where(np.isinf(wanted), exact, wanted)
        error = steps.astype(np.float64) if is_integer(actual.dtype) else np.abs(got - wanted)
        error[np.isnan(error)] = np.inf
        size = np.nan_to_num(np.abs(wanted), posinf=0)

        allowed = tolerance.allowed_error(expected, size)
        outside = self.wrong[differs] & (error > allowed)
        excess = error
        if outside.any() and expected.allowance:  # it runs the reference several times, so only if needed
            excess = np.maximum(error - np.broadcast_to(expected.allowance(), actual.shape)[differs], 0)
        if not tolerance.in_ulps:
            if _is_quantised(expected):
                lowest, highest = (round_once(exact + sign * allowed, actual.dtype) for sign in (-1, 1))
                near_tie = (steps == 1) & (lowest.astype(float) <= got) & (got <= highest.astype(float))
                excess, outside = np.where(near_tie, 0, excess), outside & ~near_tie
            self.wrong[differs] &= (excess if tolerance.rtol or tolerance.atol else error) > allowed

        self.relative_error[differs] = relative = excess / np.maximum(size, _typical_size(expected.rounded))
        limit = _rounding_limit([actual.dtype, *(each.dtype for each in expected.case.inputs)])
        is_index = is_integer(expected.exact.dtype)
        self.errors = Errors(
            absolute=float(error.max()),
            ulps=None if steps.max() == FAR else int(steps.max()),
            gross=bool(((relative > limit) & (steps > (actual.dtype != bool))).any()),
            excused=int((outside & ~self.wrong[differs]).sum()),
            _rtols=_least_rtols(excess, 0 * size if is_index else size),
        )


def _least_rtols(errors: np.ndarray, sizes: np.ndarray) -> tuple[float, ...]:
    """For each of `_ATOLS`, the least `rtol` that passes these errors."""
    rtols = []
    for atol in _ATOLS:
        beyond = errors > atol
        if not beyond.all():
            errors, sizes = errors[beyond], sizes[beyond]
        rtols.append(float(np.max((errors - atol) / sizes, initial=0)))
    return tuple(rtols)


def _is_quantised(expected: Expected) -> bool:
    """Whether it is an 8-bit result that is computed, as with a scale, and not only cast from one input.

    One step of such a type is many times any `rtol`, so the tolerance is applied before the rounding too.
    """
    is_cast = len(expected.case.layouts) <= 2
    return expected.rounded.itemsize == 1 and not (is_cast or is_integer(expected.exact.dtype))


def _typical_size(values: np.ndarray) -> float:
    """A result near zero is often the difference of numbers of this size."""
    sizes = np.abs(values.astype(np.float32 if values.itemsize < 8 else np.float64))
    sizes = sizes[np.isfinite(sizes)]
    return max(float(np.median(sizes)), min(1, float(sizes.max()))) or 1 if sizes.size else 1


def _rounding_limit(dtypes: list[np.dtype]) -> float:
    """The largest relative error that rounding to the coarsest of these types explains."""
    eps = max((float(ml_dtypes.finfo(each).eps) for each in dtypes if not is_integer(each)), default=0)
    return float(np.clip(_ROUNDING_EPSILONS * eps, _ROUNDING_AT_LEAST, _ROUNDING_AT_MOST))
