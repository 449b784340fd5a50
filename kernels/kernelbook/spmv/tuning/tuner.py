"""`kb.spmv.tune`: checks its arguments, and runs the search's three stages on the GPU."""

import functools
import numbers
import sys
from collections.abc import Callable, Iterable
from typing import Any

from kernelbook.runtime import gpu
from kernelbook.runtime.arrays.views import HOST
from kernelbook.runtime.torch.modes import graph_break
from kernelbook.spmv.matrix.device_scope import device_scope
from kernelbook.spmv.matrix.sources import as_matrix, value_type
from kernelbook.spmv.plan import Plan
from kernelbook.spmv.templates import template_named
from kernelbook.spmv.tuning import candidates
from kernelbook.spmv.tuning.stopwatch import Stopwatch

PATIENCE = 40  # trials
_COMPILING = "CuPy is compiling kernels that this machine has not used before. That time is not counted."


@graph_break
def tune(
    A: Any,
    seconds: float = 10,
    templates: Iterable[str] | None = None,
    deterministic: bool = False,
    *,
    dtype: Any = None,
    patience: int = PATIENCE,
    strategy: Callable[..., Any] | None = None,
    progress: bool = True,
) -> Plan:
    """Try designs on the GPU, and return the fastest. An interrupt returns the best so far.

    Args:
        A: As for `build`.
        seconds: The time limit, counted from the call. One trial is always finished, however long it takes.
            In the first call on a machine CuPy compiles its own kernels, and that time is not counted.
        templates: Names from `TEMPLATES` to keep to. By default, all that suit the matrix.
        deterministic: Keep to designs that give the same bits on every run.
        dtype: As for `build`.
        patience: Stop after this many trials in a row that gain less than 1%. If the matrix has
            rows of several kinds, each band of them is then searched on its own, with less patience.
        strategy: What picks the next candidates: see `kernelbook.spmv.tuning.strategies`. By default it is
            a cost model, fitted on the trials so far.
        progress: Print each new best time to standard error.

    Returns:
        A plan whose product has been checked. Its `trials` has a row for each candidate.

    Raises:
        NoGPUError: Without a GPU, as there is nothing to time. `build` works anywhere.

    >>> import numpy as np, scipy.sparse
    >>> import kernelbook as kb
    >>> A = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(1000, 1000))
    >>> try:
    ...     plan = kb.spmv.tune(A, seconds=2, progress=False)
    ... except kb.NoGPUError:
    ...     plan = kb.spmv.build(A)
    >>> (plan @ np.ones(1000))[:3]
    array([1., 0., 0.])
    """
    for name, value in {"seconds": seconds, "patience": patience}.items():
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise TypeError(f"{name} is {value!r}: pass a positive number")
        if not float(value) > 0:
            raise ValueError(f"{name} is {value!r}: pass a positive number")
    if not isinstance(deterministic, bool):
        raise TypeError(f"deterministic is {deterministic!r}: pass True or False")
    if strategy is not None and not callable(strategy):
        raise TypeError(f"strategy is {strategy!r}: pass one from kernelbook.spmv.tuning.strategies")
    dtype = None if dtype is None else value_type(dtype)
    names = None if templates is None else _names(templates)
    if not gpu.available():
        raise gpu.NoGPUError(
            f"tune needs an NVIDIA GPU, its driver and CuPy ({gpu.INSTALL_HINT}). "
            "With a CUDA extra and no GPU, call kb.spmv.build(A) or kb.spmv.load"
        )
    from kernelbook.spmv.tuning import band_search, refining, search, strategies  # they import pandas

    report = functools.partial(print, file=sys.stderr) if progress else search.log.info
    stopwatch = Stopwatch(on_first_pause=lambda: report(_COMPILING))
    matrix = as_matrix(A, dtype)
    if matrix.device == HOST:
        matrix = as_matrix(matrix.to_scipy())
    options = search.SearchOptions(
        seconds=seconds,
        patience=patience,
        deterministic=deterministic,
        strategy=strategy or strategies.CostModel(),
        report=report,
        started=0,  # on the stopwatch
    )
    with device_scope(matrix.device):
        ideas_for = functools.partial(candidates.ideas, templates=names, deterministic=deterministic)
        whole = search.Search(matrix, ideas_for(matrix), options, search.Clock(now=stopwatch))
        return whole.run(functools.partial(band_search.explore, ideas_for=ideas_for, first=refining.explore))


def _names(templates: Iterable[str]) -> list[str]:
    if not isinstance(templates, Iterable):
        raise TypeError(f"templates is {templates!r}: pass a list of names from kb.spmv.TEMPLATES")
    names = [templates] if isinstance(templates, str) else list(templates)
    if not names:
        raise ValueError("templates is empty: name some of kb.spmv.TEMPLATES, or pass None for all")
    for name in names:
        template_named(name)
    return names
