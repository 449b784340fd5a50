"""The baseline: each of cuSPARSE's SpMV algorithms, with all its preparation done before the first product.

CuPy's `A @ x` makes descriptors and takes a buffer on every call, so beating that would prove nothing.
"""

import contextlib
import functools
import weakref
from typing import Any

import numpy as np

from kernelbook.spmv import layouts, ragged
from kernelbook.spmv.blocking import Cuts, RowCut
from kernelbook.spmv.formats.compression import Index
from kernelbook.spmv.layouts import WARP
from kernelbook.spmv.matrix.csr import Matrix
from kernelbook.spmv.ragged import Array

PREFIX = "cuSPARSE"  # begins the name of each of its algorithms in a table of results
#: Sliced ELL cannot cut a row. Past this many slots for each non-zero it has lost, and may not even fit.
MAX_PADDING = 4
_FIRST_WITH_OP = (12, 8, 1)  # CUDA 13.3's cuSPARSE, whose SpMVOp takes float32 and a choice of algorithm
_CUDA_TYPES = {"float32": 0, "float64": 1}  # CUDA_R_32F and CUDA_R_64F


def version() -> str:
    """The version of the cuSPARSE that is loaded, such as "12.6.3". It needs a GPU."""
    return ".".join(map(str, _version()))


@functools.cache
def _version() -> tuple[int, int, int]:
    from nvmath.bindings import cusparse

    handle = cusparse.create()
    number = cusparse.get_version(handle)
    cusparse.destroy(handle)
    return number // 1000, number // 100 % 10, number % 100


def sliced_ell(matrix: Matrix) -> tuple[Array, Array, Array] | None:
    """Slice offsets, columns and values: 32 rows a slice, column by column, and -1 for a pad's column."""
    layout = layouts.block_slices(matrix, Cuts(block=RowCut(WARP), thread=RowCut(1)))
    if layout.slots > MAX_PADDING * matrix.nonzeros:
        return None
    place = layout.places(matrix)
    values = ragged.placed(matrix.values, place, layout.slots, 0)
    columns = ragged.placed(matrix.columns, place, layout.slots, -1)
    xp, firsts = ragged.module(values), layout.fields["block_first_slot"]
    assert isinstance(firsts, Index)
    return xp.concatenate([firsts.array, xp.full(1, layout.slots, np.int32)]), columns, values


def prepare(matrix: Matrix) -> dict[str, "CusparseProduct"]:
    """By name, each algorithm that this cuSPARSE has for the matrix, which is on the current GPU."""
    from nvmath.bindings import cusparse

    csr = matrix.starts, matrix.columns, matrix.values
    found = {name: CusparseProduct(matrix, csr, cusparse.SpMVAlg[name]) for name in ("CSR_ALG1", "CSR_ALG2")}
    if sliced := sliced_ell(matrix):
        found["SELL_ALG1"] = CusparseProduct(matrix, sliced, cusparse.SpMVAlg.SELL_ALG1)
    if _version() >= _FIRST_WITH_OP:
        found |= {
            f"OP_{name}": CusparseProduct(matrix, csr, cusparse.SpMVOpAlg[name]) for name in ("ALG1", "ALG2")
        }
    return {f"{PREFIX} {name}": prepared for name, prepared in found.items()}


class CusparseProduct:
    """One algorithm, called like a plan but unchecked: x and out are contiguous CuPy vectors of its dtype."""

    def __init__(self, matrix: Matrix, arrays: tuple[Array, Array, Array], algorithm: Any) -> None:
        import cupy
        from nvmath.bindings import cusparse

        self.shape, self.dtype, self.device = matrix.shape, matrix.dtype, matrix.device
        self._cupy, self._cusparse = cupy, cusparse
        undo = contextlib.ExitStack()
        weakref.finalize(self, undo.close)

        def owned(made: int, destroy: Any) -> int:
            undo.callback(destroy, made)
            return made

        self._handle = handle = owned(cusparse.create(), cusparse.destroy)
        cusparse.set_stream(handle, cupy.cuda.get_current_stream().ptr)
        value_type, index_type = _CUDA_TYPES[self.dtype.name], cusparse.IndexType.INDEX_32I
        described = (
            *(each.data.ptr for each in arrays),
            index_type,
            index_type,
            cusparse.IndexBase.ZERO,
            value_type,
        )
        sliced = algorithm is cusparse.SpMVAlg.SELL_ALG1
        if sliced:
            made = cusparse.create_sliced_ell(*self.shape, matrix.nonzeros, arrays[2].size, WARP, *described)
        else:
            made = cusparse.create_csr(*self.shape, matrix.nonzeros, *described)
        A = owned(made, cusparse.destroy_sp_mat)
        vectors = [cupy.zeros(size, self.dtype) for size in self.shape]
        self._y, self._x = y, x = [
            owned(cusparse.create_dn_vec(each.size, each.data.ptr, value_type), cusparse.destroy_dn_vec)
            for each in vectors
        ]
        scalars = np.array([1, 0], self.dtype)
        one, zero, plain = scalars.ctypes.data, scalars[1:].ctypes.data, cusparse.Operation.NON_TRANSPOSE

        if isinstance(algorithm, cusparse.SpMVOpAlg):
            problem: tuple[Any, ...] = (handle, plain, A, x, y, y, value_type, algorithm)
            buffer = cupy.empty(cusparse.sp_mv_op_buffer_size(*problem), np.uint8)
            op = owned(
                cusparse.sp_mv_op_create_descr(*problem, buffer.data.ptr), cusparse.sp_mv_op_destroy_descr
            )
            plan = owned(cusparse.sp_mv_op_create_plan(handle, op, 0, 0), cusparse.sp_mv_op_destroy_plan)
            self._multiply = lambda: cusparse.sp_mv_op(handle, plan, one, zero, x, y, y)
        else:
            problem = (handle, plain, one, A, x, zero, y, value_type, algorithm)
            buffer = cupy.empty(cusparse.sp_mv_buffer_size(*problem), np.uint8)
            if not sliced:
                cusparse.sp_mv_preprocess(*problem, buffer.data.ptr)
            self._multiply = lambda: cusparse.sp_mv(*problem, buffer.data.ptr)
        self._kept_alive = arrays, vectors, scalars, buffer  # cuSPARSE holds only their addresses

    def __call__(self, x: Array, out: Array | None = None) -> Array:
        out = self._cupy.empty(self.shape[0], self.dtype) if out is None else out
        self._cusparse.set_stream(self._handle, self._cupy.cuda.get_current_stream().ptr)
        self._cusparse.dn_vec_set_values(self._x, x.data.ptr)
        self._cusparse.dn_vec_set_values(self._y, out.data.ptr)
        self._multiply()
        return out
