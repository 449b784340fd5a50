"""`kb.spmv.cg`."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

from kernelbook.runtime.arrays import dtypes
from kernelbook.spmv.building import build
from kernelbook.spmv.cg import operands, replaying
from kernelbook.spmv.cg.iteration import Iteration, Status
from kernelbook.spmv.matrix.sources import VALUE_TYPES

CONVERGED, NOT_POSITIVE_DEFINITE, NOT_FINITE = 0, -1, -2
_BREAKDOWNS = {Status.NOT_POSITIVE: NOT_POSITIVE_DEFINITE, Status.NOT_FINITE: NOT_FINITE}
#: A restart aims at half the tolerance, and has failed if it takes less than a tenth off the true residual.
_AIM, _PROGRESS = Fraction(1, 2), Fraction(9, 10)


def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[Any], object] | None = None,
) -> tuple[Any, int]:
    """Solve A x = b by conjugate gradients, for a symmetric positive definite A. It waits for the answer.

    Args:
        A: A plan. A sparse matrix is given to `build` first, on every call.
        b: A NumPy, CuPy, Numba or torch vector of the plan's dtype, of shape (n,) or (n, 1).
        x0: A first guess, which is left as it is. By default, zeros.
        rtol: The solve has converged once `norm(b - A @ x) <= max(rtol * norm(b), atol)`.
        atol: See `rtol`.
        maxiter: The most iterations. By default, ten times the number of rows.
        M: A diagonal preconditioner that is close to the inverse of A, such as `1 / A.diagonal()`: a 1-D
            array, a sparse matrix or a plan.
        callback: Called after each iteration with a copy of x. The host then waits for every iteration.

    Returns:
        x, a new array of the kind of b, and `info`. That is 0 if the residual of this x, worked out afresh,
        meets the tolerance. If `maxiter` or rounding stopped the solve short of it, it is the number of
        iterations. It is -1 if A proved not to be positive definite, and -2 after a NaN or an overflow.

    >>> import numpy as np, scipy.sparse
    >>> import kernelbook as kb
    >>> plan = kb.spmv.build(scipy.sparse.csr_array([[4, 1], [1, 3]]))
    >>> kb.spmv.cg(plan, np.array([6.0, 7.0]))
    (array([1., 2.]), 0)
    """
    relative, absolute = operands.tolerance(rtol, "rtol"), operands.tolerance(atol, "atol")
    if callback is not None and not callable(callback):
        raise TypeError(f"callback is {callback!r}: pass a function of x")
    plan = A if operands.is_plan(A) else build(A)
    dtypes.require(plan.dtype, VALUE_TYPES, "A")
    size, columns = plan.shape
    if size != columns:
        raise ValueError(f"A has shape {plan.shape}: conjugate gradients needs a square matrix")
    limit, given = operands.most_iterations(maxiter, size), operands.vector(b, "b", plan)
    dtypes.require(given.dtype, (plan.dtype,), "b")
    guess = None if x0 is None else operands.vector(x0, "x0", plan)
    diagonal = None if M is None else operands.preconditioner(M, plan)
    if not size:
        return given.empty((0,)).array, CONVERGED
    for each in filter(None, (guess, diagonal)):
        operands.finish_writing(each, given)

    with operands.working_for(given, plan.device) as callers:
        iteration = Iteration(plan, preconditioned=diagonal is not None)
        operands.copy_in(given, iteration.b)
        if diagonal is not None:
            operands.copy_in(diagonal, iteration.m)
        if guess is not None:
            operands.copy_in(guess, iteration.x)
            iteration.multiply()

        def report() -> None:
            if callback is not None:
                x = operands.copy_out(iteration.peek(), given)
                iteration.wait()
                with callers:
                    callback(x)

        def iterate() -> None:
            if iteration.on_gpu and callback is None:
                replaying.in_batches(iteration)
            else:
                replaying.one_by_one(iteration, report)

        info = _solve(iteration, iterate, relative, absolute, limit)
        return operands.copy_out(iteration.x, given), info


def _solve(
    iteration: Iteration, iterate: Callable[[], None], rtol: Fraction, atol: Fraction, limit: int
) -> int:
    """The residual that is carried along drifts from the true one. If they disagree, start again from x."""
    square, of_b = iteration.squares()
    if of_b is None:
        return NOT_FINITE
    if not of_b:
        iteration.x.fill(0)
        return CONVERGED
    goal = aim = max(rtol**2 * of_b, atol**2)
    at_restart = None
    while square is not None and square > goal:
        if iteration.iterations == limit or (at_restart and square > _PROGRESS**2 * at_restart):
            return iteration.iterations
        if iteration.status is not Status.RUNNING:
            at_restart, aim = square, _AIM**2 * goal
        iteration.start(square, aim, limit)
        iterate()
        iteration.settle()
        if iteration.status in _BREAKDOWNS:
            return _BREAKDOWNS[iteration.status]
        iteration.multiply()
        square = iteration.squares().residual
    return NOT_FINITE if square is None else CONVERGED
