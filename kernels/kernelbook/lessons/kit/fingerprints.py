"""A digest of code and data that changes with their meaning, and not with comments, layout or machine."""

import ast
import dataclasses
import dis
import functools
import hashlib
import inspect
import linecache
import re
import types
from collections.abc import Iterator, Mapping
from typing import Any

import cupy
import numpy as np

from kernelbook.runtime.arrays.transfer import to_host
from kernelbook.runtime.compile.source import essence
from kernelbook.runtime.numba_cuda import CUDADispatcher

#: What decides the code of each kind of kernel that a cell can define.
_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    cupy.RawKernel: ("code", "name", "options"),
    cupy.RawModule: ("code", "name_expressions", "options"),
    cupy.ElementwiseKernel: ("operation", "preamble"),
    functools.partial: ("func", "args", "keywords"),
    types.MethodType: ("__func__", "__self__"),
}


def digest(value: Any) -> str:
    return hashlib.sha256("\n".join(_words(value, set())).encode()).hexdigest()[:16]


def _words(value: Any, seen: set[types.FunctionType]) -> Iterator[str]:
    if isinstance(value, str):
        yield essence(value)  # it may be CUDA C++
    elif isinstance(value, np.ndarray | cupy.ndarray):
        yield f"{value.dtype} {value.shape} {hashlib.sha256(to_host(value).tobytes()).hexdigest()}"
    elif isinstance(value, type | types.ModuleType):
        yield value.__name__
    elif hasattr(value, "fingerprint"):
        yield value.fingerprint()
    elif (parts := _parts(value, seen)) is not None:
        yield f"{type(value).__name__}("
        for part in parts:
            yield from _words(part, seen)
        yield ")"
    else:
        yield re.sub(r" at 0x\w+", "", getattr(value, "__name__", None) or repr(value))


def _parts(value: Any, seen: set[types.FunctionType]) -> Any:
    """What a value is made of, or None if its name or its repr says all."""
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, set | frozenset):
        return sorted(value)
    if isinstance(value, ast.AST):  # not ast.dump, whose empty fields differ between versions of Python
        return [field for field in ast.iter_fields(value) if field[1] not in (None, [])]
    if type(value) in _ATTRIBUTES:
        return [getattr(value, name) for name in _ATTRIBUTES[type(value)]]
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, CUDADispatcher):
        return [bool(value.targetoptions.get("fastmath")), *_function(value.py_func, seen)]
    if inspect.isfunction(getattr(value, "_defn", None)):  # a Numba intrinsic
        return _function(value._defn, seen)
    if hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if inspect.isfunction(value) and value.__module__ == "__main__":  # a cell's, and not a library's
        return _function(value, seen)
    return None


def _function(function: types.FunctionType, seen: set[types.FunctionType]) -> list[Any]:
    """Its syntax tree, and the values of the names that it takes from outside."""
    if function in seen:
        return [function.__name__]
    seen.add(function)
    code = function.__code__
    tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    definitions = [node for node in ast.walk(tree) if _starts_at(node, code)]
    if not definitions:
        raise ValueError(f"the source of {function.__name__} cannot be found: define it in a cell or a file")
    for node in definitions:
        if isinstance(node, ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
    named = {name: function.__globals__.get(name) for name in sorted(_globals_of(code))}
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    return [definitions, named, enclosed, function.__defaults__, function.__kwdefaults__]


def _starts_at(node: ast.AST, code: types.CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first = min(each.lineno for each in node.decorator_list) if node.decorator_list else node.lineno
        return node.name == code.co_name and first == code.co_firstlineno
    return isinstance(node, ast.Lambda) and code.co_name == "<lambda>" and node.lineno == code.co_firstlineno


def _globals_of(code: types.CodeType) -> set[str]:
    own = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    return own.union(*(_globals_of(inner) for inner in code.co_consts if inspect.iscode(inner)))
