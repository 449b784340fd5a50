"""The reference product that plans are checked against, with a rounding tolerance for each row."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernelbook.runtime.arrays.dtypes import float64
from kernelbook.spmv import ragged
from kernelbook.spmv.matrix.csr import Matrix
from kernelbook.spmv.matrix.values import converted
from kernelbook.spmv.ragged import Array


class Reference:
    """SciPy's product in float64, worked out once and kept beside the matrix, to judge many candidates.

    A row of n terms may be off by (n + 1) eps times its own sum of |a||x|, in any order of adding. That is
    too kind to a long row, whose roundings mostly cancel, so past 64 terms the factor grows as 8 sqrt(n).
    Each term is also allowed one smallest subnormal, as a product that small is rounded to a multiple of it.
    """

    def __init__(self, matrix: Matrix, x: np.ndarray | None = None) -> None:
        if x is None:
            x = np.random.default_rng(0).uniform(-1, 1, matrix.shape[1])
        x = x.astype(matrix.dtype)
        A, wide_x = matrix.to_scipy().astype(np.float64), x.astype(np.float64)
        terms, precision = np.diff(A.indptr), np.finfo(matrix.dtype)
        factor = np.minimum(terms + 1, 8 * np.sqrt(terms))
        tolerance = factor * precision.eps * (abs(A) @ abs(wide_x)) + terms * float(
            precision.smallest_subnormal
        )
        self._xp, self._flushed = ragged.module(matrix.starts), terms * float(precision.tiny)
        self.x, self.expected, self.tolerance = map(self._xp.asarray, (x, A @ wide_x, tolerance))

    def wrong_rows(self, y: Array, flushes: bool = False) -> Array:
        """The rows in which y is further from the reference than rounding allows.

        A library that `flushes` subnormals to zero may also lose one smallest normal number with each term.
        """
        xp, y = self._xp, converted(y, float64)
        tolerance = self.tolerance + xp.asarray(self._flushed) if flushes else self.tolerance
        with np.errstate(invalid="ignore"):
            close = xp.isfinite(self.expected) & (abs(y - self.expected) <= tolerance)
        return xp.flatnonzero(~(close | (y == self.expected) | (xp.isnan(y) & xp.isnan(self.expected))))

    def check(
        self,
        multiply: Callable[[Array, Array], Any],
        name: str = "the product",
        junk: float = np.nan,
        flushes: bool = False,
    ) -> None:
        """Run `multiply(x, y)` on a y full of `junk`, and raise AssertionError if any row is wrong."""
        y = self._xp.full(self.expected.size, junk, self.x.dtype)
        multiply(self.x, y)
        wrong = self.wrong_rows(y, flushes)
        if wrong.size:
            row = int(wrong[0])
            raise AssertionError(
                f"{name} is wrong in {wrong.size:,} of {y.size:,} rows: "
                f"row {row} is {float(y[row]):.9g} and should be {float(self.expected[row]):.9g}"
            )
