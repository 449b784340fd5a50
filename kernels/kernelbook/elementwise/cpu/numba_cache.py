"""Keeps the machine code of the CPU's Numba kernels in the library's disk cache.

Numba's own cache raises if it cannot write, and trusts what it reads: a damaged file fails every later run.
"""

import inspect
import pickle
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import llvmlite
import numba
from numba.core import caching, compiler, serialize

from kernelbook.runtime import disk_cache


def cached(*constants: ModuleType) -> Callable[[Any], Any]:
    """A decorator in place of `cache=True`.

    An edit to the function's module or to `constants` recompiles it.
    """

    def decorate(dispatcher: Any) -> Any:
        if numba.config.DISABLE_JIT:  # then it is a plain function, which nothing will call
            return dispatcher
        dispatcher._cache = _Cache(dispatcher, (sys.modules[dispatcher.py_func.__module__], *constants))
        return dispatcher

    return decorate


class _Cache(caching.NullCache):
    def __init__(self, dispatcher: Any, modules: tuple[ModuleType, ...]) -> None:
        self._compiler = dispatcher._compiler
        versions = sys.version, numba.__version__, llvmlite.__version__
        names = (
            dispatcher.py_func.__module__,
            dispatcher.__name__,
        )  # the stored code imports its module by name
        self._key = "numba", names, versions, *map(inspect.getsource, modules)

    def load_overload(self, signature: tuple[Any, ...], context: Any) -> Any:
        context.refresh()
        key = *self._key, context.codegen().magic_tuple(), signature

        def build() -> bytes:
            return serialize.dumps(self._compiler.compile(signature, None)._reduce())

        _, payload = disk_cache.cached(key, build)
        return compiler.CompileResult._rebuild(context, *pickle.loads(payload))
