"""A matrix's new values in the order of a plan's CSR, once its pattern is known to be the plan's.

Checking and sorting a matrix cost hundreds of products. So an `Intake` remembers the index arrays of the last
one, and where its entries went. The next matrix with the same arrays needs one pass to compare them.
"""

from typing import Any, NamedTuple

import numpy as np

from kernelbook.runtime.arrays import dtypes
from kernelbook.runtime.arrays.transfer import as_cupy
from kernelbook.runtime.arrays.views import HOST, View, view
from kernelbook.spmv import ragged
from kernelbook.spmv.matrix.csr import Matrix
from kernelbook.spmv.matrix.patterns import Pattern
from kernelbook.spmv.matrix.sources import VALUE_TYPES, Stored, as_matrix, stored
from kernelbook.spmv.ragged import Array
from kernelbook.spmv.update.moving import Mover

_INDICES = (dtypes.int32, dtypes.int64)


class _Known(NamedTuple):
    form: str
    major: View
    minor: View
    order: View | None = None  # for each non-zero of the plan's, its place among theirs


class Intake:
    def __init__(self, matrix: Matrix, mover: Mover) -> None:
        self.matrix, self._mover = matrix, mover
        self._csr = self._last = _Known("csr", view(matrix.starts), view(matrix.columns))

    def presumed(self, A: Any) -> View | None:
        """The values, which may be A's own array, if A is stored as the last was: if no fault is found."""
        raw = self._raw(A)
        return self._through(self._last, raw) if raw else None

    def values(self, A: Any) -> View:
        """However A is stored. Whatever `build` would refuse is refused, and so is another pattern."""
        raw, ours = self._raw(A), self.matrix
        for known in self._last, self._csr:
            if raw and (values := self._through(known, raw)) and not self._mover.found_fault():
                self._last = known
                return values
        theirs = as_matrix(A, ours.dtype, host=ours.device == HOST)
        tidy = self._raw(theirs)
        if not (tidy and (values := self._through(self._csr, tidy))) or self._mover.found_fault():
            raise Pattern.of(ours).mismatch(theirs, "the plan was built")
        if raw and raw.values.size == raw.minor.size == ours.nonzeros:  # or else some entries are summed
            self._last = _learnt(raw)
        return values

    def _through(self, known: _Known, raw: Stored) -> View | None:
        sizes = known.major.size, known.minor.size, self.matrix.nonzeros
        if (raw.form, raw.major.size, raw.minor.size, raw.values.size) != (known.form, *sizes):
            return None
        self._mover.compare(raw.major, known.major)
        self._mover.compare(raw.minor, known.minor)
        values = raw.values
        if known.order or values.dtype != self.matrix.dtype:
            values = view(self.matrix.values).empty()
            self._mover.take(raw.values, known.order, values)
        return values

    def _raw(self, A: Any) -> Stored | None:
        """Views on the plan's device. None unless the kernels can read them, and the shape is the plan's."""
        if not (found := stored(A)) or tuple(A.shape) != self.matrix.shape:
            return None
        wanted = _INDICES, _INDICES, (*VALUE_TYPES, *_INDICES)
        views = [view(array, "A") for array in found[1:]]
        if any(
            len(each.shape) != 1 or each.dtype not in types for each, types in zip(views, wanted, strict=True)
        ):
            return None
        return Stored(found.form, *map(self._here, views))

    def _here(self, given: View) -> View:
        if given.device == self._csr.major.device and given.contiguous:
            return given
        array = _computable(given)
        if given.device != self._csr.major.device:
            array = ragged.on_host(array)
        xp = ragged.module(self.matrix.starts)
        return view(xp.ascontiguousarray(xp.asarray(array)))


def _learnt(raw: Stored) -> _Known:
    major, minor = (_computable(each).astype(np.int32) for each in (raw.major, raw.minor))
    outer = major if raw.form == "coo" else ragged.owners(major[1:] - major[:-1])
    places = ragged.pairs(minor, outer) if raw.form == "csc" else ragged.pairs(outer, minor)
    order = ragged.module(places).argsort(places).astype(np.int32)
    return _Known(raw.form, view(major), view(minor), view(order))


def _computable(given: View) -> Array:
    return given.numpy() if given.device == HOST else as_cupy(given.array)
