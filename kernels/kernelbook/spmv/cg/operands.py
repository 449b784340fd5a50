"""The caller's arguments: checked, and copied to and from the solver's own vectors."""

import contextlib
import importlib
import math
import numbers
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np
import scipy.sparse

from kernelbook.runtime.arrays import dtypes, operands
from kernelbook.runtime.arrays.transfer import as_cupy
from kernelbook.runtime.arrays.views import HOST, View, library_of, view
from kernelbook.runtime.launch.loading import cupy_stream
from kernelbook.runtime.torch.modes import needs_torch_op
from kernelbook.spmv import ragged
from kernelbook.spmv.matrix.csr import using
from kernelbook.spmv.matrix.sources import as_matrix, is_sparse
from kernelbook.spmv.ragged import Array

_NOT_DIAGONAL = "M has entries off its diagonal: pass a diagonal one, such as 1 / A.diagonal()"


def is_plan(A: Any) -> bool:
    """Or anything else that is called like one."""
    return callable(A) and all(hasattr(A, name) for name in ("shape", "dtype", "device"))


def tolerance(value: Any, name: str) -> Fraction:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} is {value!r}: pass a number")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} is {value!r}: pass a finite number, 0 or more")
    return Fraction(float(value))


def most_iterations(maxiter: Any, size: int) -> int:
    if maxiter is None:
        return 10 * size
    if isinstance(maxiter, bool) or not isinstance(maxiter, numbers.Integral):
        raise TypeError(f"maxiter is {maxiter!r}: pass an integer")
    if int(maxiter) < 1:
        raise ValueError(f"maxiter is {maxiter}: pass 1 or more")
    return min(int(maxiter), 2**63 - 1)


def vector(array: Any, name: str, plan: Any) -> View:
    """It may be a column, and of any real dtype."""
    if needs_torch_op(array):
        raise ValueError(f"torch cannot differentiate or trace a solve: pass {name}.detach(), in eager mode")
    given, size = view(array, name), plan.shape[0]
    if given.dtype.kind not in "biuf":
        raise TypeError(f"{name} has dtype {given.dtype}: convert it to {plan.dtype}")
    if given.shape not in ((size,), (size, 1)):
        raise ValueError(f"{name} has shape {given.shape}: a {plan.shape} matrix needs ({size},)")
    if given.device not in (HOST, plan.device):
        raise ValueError(f"{name} is on {given.place}, and the plan is not: move it, or build the plan there")
    operands.require_aligned(given, name)
    return given


def preconditioner(M: Any, plan: Any) -> View:
    """Its diagonal, from any of the forms that it may have."""
    dense = library_of(type(M)) is not None and not is_sparse(M)  # type: ignore[arg-type]
    if dense and len(M.shape) == 1:
        return vector(M, "M", plan)
    if not (is_sparse(M) or is_plan(M)):
        raise TypeError(
            f"M is a {type(M).__name__}{f' of shape {tuple(M.shape)}' if dense else ''}: pass its diagonal "
            "as a 1-D array, such as 1 / A.diagonal(), or a diagonal sparse matrix or plan"
        )
    if tuple(M.shape) != tuple(plan.shape):
        raise ValueError(f"M has shape {tuple(M.shape)} and A {plan.shape}: they must match")
    return vector(_probed(M) if is_plan(M) else _stored_diagonal(M, plan), "M", plan)


def _stored_diagonal(M: Any, plan: Any) -> Array:
    size = plan.shape[0]
    if getattr(M, "format", None) == "dia" and M.offsets.tolist() == [0] and M.data.shape[1] >= size:
        return M.data[0, :size]  # as `diags_array` makes it, and with no conversion
    matrix = as_matrix(M, np.float64, host=plan.device == HOST or scipy.sparse.issparse(M))
    with using(matrix.device):
        rows = ragged.owners(matrix.lengths)
        on = rows == matrix.columns
        if ragged.some(~on & (matrix.values != 0)):
            raise ValueError(_NOT_DIAGONAL)
        diagonal = ragged.module(rows).zeros(size)
        diagonal[rows[on]] = matrix.values[on]
    return diagonal


def _probed(M: Any) -> Array:
    """A plan tells only its products. One gives its diagonal, and a second shows that that is all of it."""
    with using(M.device):
        xp = np if M.device == HOST else importlib.import_module("cupy")
        size, dtype = M.shape[0], np.dtype(M.dtype)
        probe = (1 + xp.arange(size) * math.sqrt(2) % 1).astype(dtype)  # nearby entries differ widely
        diagonal, product = (M(x, out=xp.empty(size, dtype)) for x in (xp.ones(size, dtype), probe))
        with np.errstate(all="ignore"):
            if ragged.some(abs(product - diagonal * probe) > 8 * np.finfo(dtype).eps * abs(diagonal)):
                raise ValueError(_NOT_DIAGONAL)
    return diagonal


@contextlib.contextmanager
def working_for(b: View, device: int) -> Iterator[Any]:
    """CuPy works on the stream of b, and has finished when this ends, however it ends.

    It gives a context that brings back the caller's own CuPy stream.
    """
    if device == HOST:
        yield contextlib.nullcontext()
        return
    import cupy

    with using(device):
        stream = callers = cupy.cuda.get_current_stream()
        if b.device != HOST and b.stream() != stream.ptr:
            stream = cupy_stream(b.stream())
        if stream.ptr and stream.is_capturing():
            raise ValueError("cg waits for its answer, so it cannot be captured in a graph: call it outside")
        with stream:
            try:
                yield callers
            finally:
                stream.synchronize()


def finish_writing(given: View, b: View) -> None:
    """Wait for an operand's stream, unless the solve is queued behind it anyway."""
    if given.device != HOST and (b.device == HOST or given.stream() != b.stream()):
        with using(given.device):
            cupy_stream(given.stream()).synchronize()


def copy_in(given: View, to: Array) -> None:
    if given.device != HOST:
        source = as_cupy(given.array).reshape(-1).astype(to.dtype, copy=False)
        dtypes.bits(to)[...] = dtypes.bits(source)  # as floats, CuPy might flush the subnormals
        return
    with np.errstate(over="ignore"):  # the solver reports what is not finite
        source = np.ascontiguousarray(given.numpy().reshape(-1), to.dtype)
    if isinstance(to, np.ndarray):
        to[...] = source
    else:
        to.set(source)


def copy_out(values: Array, like: View) -> Any:
    """A new array of the caller's kind, on the caller's device."""
    result = like.empty(values.shape)
    if like.device == HOST:
        result.numpy()[...] = ragged.on_host(values)
    else:
        as_cupy(result.array).data.copy_from_device_async(values.data, values.nbytes)
    return result.array
