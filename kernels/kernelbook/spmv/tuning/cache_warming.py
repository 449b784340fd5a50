"""Fills CuPy's cache of compiled kernels before a machine's first search.

CuPy compiles each array operation when it is first used, and one by one they outlast a search. So the
search's steps are taken on NumPy arrays that note what is done to them, and several processes do it again.
"""

import contextlib
import importlib
import logging
import operator
import os
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from kernelbook.checks.worker import Worker
from kernelbook.runtime import disk_cache, gpu
from kernelbook.runtime.compile import nvrtc
from kernelbook.spmv.building import Builder
from kernelbook.spmv.design import Design
from kernelbook.spmv.matrix.csr import Matrix
from kernelbook.spmv.matrix.device_scope import device_scope
from kernelbook.spmv.matrix.families import generate
from kernelbook.spmv.matrix.sources import VALUE_TYPES, as_matrix
from kernelbook.spmv.reference import Reference
from kernelbook.spmv.tuning import candidates

_MOST_PROCESSES = 8  # each takes a CUDA context
_HANG_SECONDS = 120
_DESIGNS = (
    Design.of("packed_bands", window=256, long_row=64, piece=100),
    Design.of("packed_bands", tile=2, diagonal=2),
    Design.of("column_lists", run=4, threads=32),
    Design.of("column_sweeps", sums=500),
    Design.of("column_panels", panel=500),
    Design.of("warp_slices", sort=True, row_cuts=[12]),
    Design.of("equal_nonzeros"),
)
_ARITHMETIC = ("add", "sub", "mul", "floordiv", "mod", "lshift", "rshift", "and", "or", "xor")
_OTHER_OPERATORS = ("lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert", "getitem", "setitem")
_METHODS = (
    *(f"__{form}{name}__" for name in _ARITHMETIC for form in ("", "r", "i")),
    *(f"__{name}__" for name in _OTHER_OPERATORS),
    *("astype", "copy", "max", "min", "sum"),
)

log = logging.getLogger("kernelbook.spmv")


class Call(NamedTuple):
    name: str  # within the module, such as "add.at" or "ndarray.__add__"
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    def run(self, xp: Any) -> Any:
        """With `xp`, which is NumPy or CuPy."""
        return operator.attrgetter(self.name)(xp)(*_each_array(xp.asarray, self.arguments), **self.keywords)


class Notes:
    """`calls` has the first of each kind: of those that differ in more than sizes and values."""

    def __init__(self) -> None:
        self.calls: dict[Hashable, Call] = {}
        methods = {name: self._noted(f"ndarray.{name}") for name in _METHODS}
        namespace = _Namespace(self._noted)
        self._type = type("Noted", (np.ndarray,), methods | {"__array_namespace__": lambda _: namespace})

    def watch(self, array: np.ndarray) -> np.ndarray:
        """A view whose operations are noted, as are those of every array that comes of it."""
        return array.view(self._type)

    def _noted(self, name: str) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            kind = name, _kind(arguments), _kind(tuple(keywords.values()))
            if kind not in self.calls:
                self.calls[kind] = Call(name, _each_array(np.array, arguments), keywords)
            result = Call(name, arguments, keywords).run(np)
            # Where NumPy gives a scalar, CuPy gives an array.
            return _each_array(self.watch, np.array(result) if isinstance(result, np.generic) else result)

        return call


class _Namespace:
    """Stands in for `numpy`, or for a name within it."""

    def __init__(self, noted: Callable[[str], Callable[..., Any]], *path: str) -> None:
        self._noted, self._path = noted, path

    def __getattr__(self, name: str) -> "_Namespace":
        return _Namespace(self._noted, *self._path, name)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._noted(".".join(self._path))(*arguments, **keywords)


def _each_array(change: Callable[[np.ndarray], Any], value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_each_array(change, each) for each in value)
    return change(value) if isinstance(value, np.ndarray) else value


def _kind(value: Any) -> Hashable:
    if isinstance(value, list | tuple):
        return tuple(map(_kind, value))
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.size > 0  # nothing is compiled for an empty array
    return value if isinstance(value, type | np.dtype) else type(value).__name__


def operations() -> list[Call]:
    """The array operations of a search, found by taking its steps on a small matrix in NumPy."""
    notes, A = Notes(), generate("circuit", 10_000)
    A.indptr, A.indices, A.data = map(notes.watch, (A.indptr, A.indices, A.data))
    for dtype in VALUE_TYPES:
        matrix = as_matrix(A, dtype, host=True)
        reference, builder = Reference(matrix), Builder(matrix)
        reference.wrong_rows(reference.x)
        candidates.ideas(matrix)
        for design in _DESIGNS:
            builder.plan(design)
        few = Matrix(matrix.shape, matrix.starts, matrix.columns, (matrix.columns % 3).astype(dtype))
        Builder(few.with_rows(matrix.lengths)).plan(_DESIGNS[0])
    return list(notes.calls.values())


@contextlib.contextmanager
def compiling_meanwhile() -> Iterator[None]:
    """Fill CuPy's cache on disk, once for each machine, while the block runs."""
    import cupy

    device = cupy.cuda.runtime.getDevice()
    key = "CuPy warmed", cupy.__version__, nvrtc.version(), gpu.card().arch, os.environ.get("CUPY_CACHE_DIR")
    with ThreadPoolExecutor(1) as background:
        job = background.submit(disk_cache.cached, key, lambda: _share_out(operations(), device))
        yield
    if error := job.exception():  # such as a card that takes one process at a time
        log.warning("CuPy's kernels will be compiled one by one: %s", error)


def _share_out(calls: list[Call], device: int) -> bytes:
    """Among processes, as NVRTC parses only one source at a time in each."""
    waiting, count = iter(calls), min(len(os.sched_getaffinity(0)), _MOST_PROCESSES)

    def serve(_: int) -> None:
        with contextlib.closing(Worker(lambda: importlib.import_module("cupy"))) as worker:
            worker.start()
            for call in waiting:
                worker.call(_run, call, device, timeout=_HANG_SECONDS)

    with ThreadPoolExecutor(count) as threads:
        list(threads.map(serve, range(count)))
    return b"done"


def _run(cupy: Any, call: Call, device: int) -> None:
    with device_scope(device):
        call.run(cupy)
