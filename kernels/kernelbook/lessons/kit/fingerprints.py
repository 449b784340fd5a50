"""A digest of code and data that changes with their meaning, and not with comments, layout or machine.

A record stores the digest of what it measured, and is stale once that changes. The reader's own functions and
classes are hashed by their source and by all that they refer to. Those of a library are hashed by name.
"""

import ast
import dataclasses
import decimal
import dis
import enum
import functools
import hashlib
import inspect
import linecache
import numbers
import sys
import sysconfig
import types
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

import cupy
import numpy as np
import scipy.sparse

from kernelbook.runtime.arrays.transfer import to_host
from kernelbook.runtime.arrays.views import library_of
from kernelbook.runtime.compile.headers import PACKAGE, Snapshot
from kernelbook.runtime.compile.source import essence
from kernelbook.runtime.numba_cuda import CUDADispatcher

_CUPY_KERNEL = ("in_params", "out_params", "preamble", "reduce_dims")
#: The attributes that decide what an object of each of these types does.
_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    cupy.ElementwiseKernel: (*_CUPY_KERNEL, "operation", "no_return", "return_tuple", "kwargs"),
    cupy.ReductionKernel: (
        *_CUPY_KERNEL,
        *("map_expr", "reduce_expr", "post_map_expr", "identity", "reduce_type", "options"),
    ),
    type(cupy.ElementwiseKernel("T x", "T y", "").in_params[0]): ("name", "ctype", "raw", "is_const"),
    cupy.vectorize: ("pyfunc", "otypes"),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget", "fset", "fdel"),
    types.MethodType: ("__func__", "__self__"),
    types.SimpleNamespace: ("__dict__",),
}
#: Types whose repr is their whole value, and the modules that have only such types.
_VALUES = (type(None), type(...), numbers.Number, decimal.Decimal, bytes, range, slice, PurePath, np.generic)
_TYPE_DESCRIPTIONS = (np.dtype, types.GenericAlias, types.UnionType)
_MODULES_OF_TYPES = (
    "typing",
    "llvmlite.ir.types",
    "numba.core.types",
    "numba.cuda.types",
    "numba.cuda.vector_types",
)
_TORCH_VALUES = ("dtype", "device", "memory_format", "layout")

_RAW_DEFAULTS = {
    "backend": "nvrtc",
    "translate_cucomplex": False,
    "enable_cooperative_groups": False,
    "jitify": False,
}
_MODULE_SETTINGS = ("backend", "enable_cooperative_groups", "file_path")
_NUMBA_DEFAULTS = {"opt": True, "inline": "never"}  # the other options are off by default
#: `fastmath` is hashed by itself, and `lto` is on wherever the machine has a linker.
_NUMBA_IGNORED = ("fastmath", "lto", "device")

_LIBRARIES = (PACKAGE, *(Path(sysconfig.get_path(each)) for each in ("stdlib", "purelib", "platlib")))

Seen = dict[int, Any]  # by id, the functions, classes and objects that are already in the digest


def digest(value: Any) -> str:
    """Raises `TypeError` for an object whose meaning cannot be told, rather than miss a change to it."""
    return hashlib.sha256("\n".join(_words(value, {})).encode()).hexdigest()[:16]


def _words(value: Any, seen: Seen) -> Iterator[str]:
    if isinstance(value, str):
        yield essence(value)  # it may be CUDA C++
    elif library_of(type(value)) and value.dtype != object:  # type: ignore[arg-type]
        array = to_host(value)
        yield f"{array.dtype} {array.shape} {hashlib.sha256(array.tobytes()).hexdigest()}"
    elif isinstance(value, types.ModuleType) or (isinstance(value, type) and not _is_readers(value)):
        yield value.__name__
    elif inspect.ismethod(getattr(value, "fingerprint", None)):
        yield value.fingerprint()
    elif (parts := _parts(value, seen)) is not None:
        yield f"{type(value).__name__}("
        for part in parts:
            yield from _words(part, seen)
        yield ")"
    else:
        yield _name_or_repr(value)


def _parts(value: Any, seen: Seen) -> Any:
    """What a value is made of, or None if it has no parts that matter."""
    if isinstance(value, type):
        return _class(value, seen)
    if _is_readers(type(value)):
        return _instance(value, seen)
    if isinstance(value, CUDADispatcher):
        return _numba_kernel(value, seen)
    if isinstance(value, cupy.RawKernel | cupy.RawModule):
        return _raw_kernel(value)
    if type(value) in _ATTRIBUTES:
        return [getattr(value, name) for name in _ATTRIBUTES[type(value)]]
    if (contents := _contents(value)) is not None:
        return contents
    if inspect.isfunction(getattr(value, "_defn", None)):  # a Numba intrinsic
        return _function(value._defn, seen)
    if inspect.isfunction(value) and _is_readers(value):
        return _function(value, seen)
    if hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if inspect.isfunction(getattr(value, "fn", None)):  # a Triton kernel
        return [value.fn]
    if inspect.isbuiltin(value) and not isinstance(value.__self__, types.ModuleType | type | None):
        return [value.__name__, value.__self__]  # such as a dictionary's `get`
    return None


def _contents(value: Any) -> Any:
    """What a container holds, or None for anything else."""
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple | deque):
        return value
    if isinstance(value, set | frozenset):
        return sorted(value, key=digest)
    if isinstance(value, ast.AST):  # not ast.dump, whose empty fields differ between versions of Python
        return [field for field in ast.iter_fields(value) if field[1] not in (None, [])]
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, np.ndarray):  # of objects, so its bytes are addresses
        return [value.tolist()]
    if scipy.sparse.issparse(value):
        entries = value.tocoo()
        return [value.shape, entries.coords, entries.data]
    return None


def _name_or_repr(value: Any) -> str:
    kind = type(value)
    is_torch_value = kind.__module__ == "torch" and kind.__name__ in _TORCH_VALUES
    is_type = isinstance(value, _TYPE_DESCRIPTIONS) or kind.__module__.startswith(_MODULES_OF_TYPES)
    if isinstance(value, (*_VALUES, enum.Enum)) or is_type or is_torch_value:
        return getattr(value, "__name__", None) or repr(value)
    if callable(value) and isinstance(getattr(value, "__name__", None), str):  # a library's function
        return value.__name__
    raise TypeError(
        f"an object of type {kind.__module__}.{kind.__qualname__} cannot be hashed, so no record could tell "
        "when it changes: make it inside the function that uses it, or give it a fingerprint() method"
    )


def _is_readers(code: Any) -> bool:
    """Whether a function, class or module is from a cell or from a file of the reader's, and no library's."""
    if inspect.isfunction(code):  # its __module__ may have been copied from a function that it wraps
        namespace = code.__globals__
    elif inspect.ismodule(code):
        namespace = vars(code)
    else:
        namespace = getattr(sys.modules.get(code.__module__), "__dict__", {"__name__": code.__module__})
    return namespace.get("__name__") == "__main__" or _is_readers_file(namespace.get("__file__"))


@functools.cache
def _is_readers_file(file: str | None) -> bool:
    if not file or "site-packages" in file or "dist-packages" in file:
        return False
    return not any(Path(file).is_relative_to(folder) for folder in _LIBRARIES)


def _first_visit(value: Any, seen: Seen) -> bool:
    """False for what refers to itself, or is referred to twice. Holding the value keeps its id its own."""
    first = id(value) not in seen
    seen[id(value)] = value
    return first


def _function(function: types.FunctionType, seen: Seen) -> list[Any]:
    """Its syntax tree, and the values of the names that it takes from outside."""
    if not _first_visit(function, seen):
        return [function.__name__]
    code = function.__code__
    definitions = _definitions(code)
    if not definitions:
        raise ValueError(f"the source of {function.__name__} cannot be found: define it in a cell or a file")
    named = {
        name: function.__globals__.get(name) for name in sorted(_names(code, "LOAD_GLOBAL", "LOAD_NAME"))
    }
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    modules = [each for each in (*named.values(), *enclosed) if inspect.ismodule(each) and _is_readers(each)]
    attributes = sorted(_names(code, "LOAD_ATTR", "LOAD_METHOD")) if modules else []
    in_modules = [vars(module)[name] for module in modules for name in attributes if name in vars(module)]
    rare = [each for each in (in_modules, vars(function)) if each]
    return [definitions, named, enclosed, function.__defaults__, function.__kwdefaults__, *rare]


def _class(kind: type, seen: Seen) -> list[Any]:
    """Its bases, attributes and methods. Not those that Python generates, which differ between versions."""
    if not _first_visit(kind, seen):
        return [kind.__name__]

    def is_written(name: str, member: Any) -> bool:
        function = getattr(member, "__func__", member)
        if inspect.isfunction(function):
            return _is_readers(function) and bool(_definitions(function.__code__))
        is_slot = inspect.isdatadescriptor(member) and not isinstance(member, property)
        is_reserved = (name[0] == name[-1] == "_" or name == "_abc_impl") and name != "_fields_"
        return not (is_slot or is_reserved)

    members = {name: member for name, member in sorted(vars(kind).items()) if is_written(name, member)}
    return [kind.__name__, kind.__bases__, members]


def _instance(value: Any, seen: Seen) -> list[Any]:
    """An object of one of the reader's classes."""
    if not _first_visit(value, seen):
        return [value.name] if isinstance(value, enum.Enum) else []
    if isinstance(value, enum.Enum):
        return [type(value), value.name, value.value]
    held = _contents(value)
    number = repr(value.real) if isinstance(value, int | float) else None
    return [type(value), object.__getstate__(value), None if held is None else list(held), number]


def _numba_kernel(kernel: Any, seen: Seen) -> list[Any]:
    """Its function, and the options that the function's own text does not show."""
    decorators = (
        each for node in _definitions(kernel.py_func.__code__) for each in getattr(node, "decorator_list", ())
    )
    keywords = (keyword for call in decorators if isinstance(call, ast.Call) for keyword in call.keywords)
    in_text = {each.arg: each.value.value for each in keywords if isinstance(each.value, ast.Constant)}
    options = {
        name: value
        for name, value in sorted(kernel.targetoptions.items())
        if name not in _NUMBA_IGNORED
        and (value != _NUMBA_DEFAULTS[name] if name in _NUMBA_DEFAULTS else value)
        and in_text.get(name, ...) != value
    }
    if "link" in options:
        options["link"] = [getattr(each, "data", None) or Path(each).read_bytes() for each in options["link"]]
    if not kernel._can_compile:  # it was given its signatures
        options["signatures"] = list(kernel.overloads)
    fastmath = kernel.targetoptions.get("fastmath") or False  # or a set of LLVM's flags
    return [fastmath, *_function(kernel.py_func, seen), *[options] * bool(options)]


def _raw_kernel(raw: Any) -> list[Any]:
    """A `RawKernel` or `RawModule`, with any settings that are not the default, and the reader's headers."""
    is_kernel = isinstance(raw, cupy.RawKernel)
    # A module shows only some of its settings, so the others count as the defaults.
    settings = raw.__getstate__() if is_kernel else {name: getattr(raw, name) for name in _MODULE_SETTINGS}
    names = raw.name if is_kernel else raw.name_expressions
    changed = {
        name: settings[name]
        for name, default in _RAW_DEFAULTS.items()
        if settings.get(name, default) != default
    }
    if settings["file_path"]:
        changed["file"] = hashlib.sha256(Path(settings["file_path"]).read_bytes()).hexdigest()
    elif headers := list(Snapshot(raw.code, raw.options).texts.values())[1:]:
        changed["headers"] = headers
    return [raw.code, names, raw.options, *[changed] * bool(changed)]


def _definitions(code: types.CodeType) -> list[ast.AST]:
    """The syntax tree of a function, without its docstring. There are several if lambdas share a line."""
    tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    definitions = [node for node in ast.walk(tree) if _starts_at(node, code)]
    for node in definitions:
        if isinstance(node, ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
    return definitions


def _starts_at(node: ast.AST, code: types.CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first = min(each.lineno for each in node.decorator_list) if node.decorator_list else node.lineno
        return node.name == code.co_name and first == code.co_firstlineno
    return isinstance(node, ast.Lambda) and code.co_name == "<lambda>" and node.lineno == code.co_firstlineno


def _names(code: types.CodeType, *opcodes: str) -> set[str]:
    """The names that those instructions load, in a function and in the functions inside it."""
    own = {step.argval for step in dis.get_instructions(code) if step.opname in opcodes}
    return own.union(*(_names(inner, *opcodes) for inner in code.co_consts if inspect.iscode(inner)))
