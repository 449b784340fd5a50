"""Pickles a notebook's functions for the worker process, with the kernels that they launch.

This is cloudpickle, plus what it cannot send: a cell's source text, Triton kernels and torch extensions.
"""

import ast
import functools
import importlib.machinery
import importlib.util
import inspect
import io
import linecache
import pickle
import pkgutil
import sys
import textwrap
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import cloudpickle

_TRITON_CLASSES = ("JITCallable", "InterpretedFunction")


def dumps(value: Any) -> bytes:
    pickler = _Pickler(payload := io.BytesIO())
    try:
        pickler.dump(value)
    finally:
        for module in pickler.sent_by_value:
            cloudpickle.unregister_pickle_by_value(module)
    return pickle.dumps((pickler.sources, payload.getvalue()))


def loads(data: bytes) -> Any:
    sources, payload = pickle.loads(data)
    for name, lines in sources.items():
        linecache.cache[name] = sum(map(len, lines)), None, lines, name  # no mtime, so it never expires
    return pickle.loads(payload)


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        #: Source lines by file name. Numba and Triton read a function's source, and a cell has no file.
        self.sources: dict[str, list[str]] = {}
        #: Modules that the worker could not import, as a test file under pytest's `--import-mode=importlib`.
        self.sent_by_value: list[ModuleType] = []

    def reducer_override(self, value: Any) -> Any:
        if any(_is_triton(base) and base.__name__ in _TRITON_CLASSES for base in type(value).__mro__):
            return _reduce_triton(value)
        if isinstance(value, ModuleType) and _is_unimportable_extension(value):
            return _load_extension, (value.__name__, value.__file__)
        if isinstance(value, BuiltinFunctionType):
            module = sys.modules.get(value.__module__)
            if module and _is_unimportable_extension(module):
                return getattr, (module, value.__name__)
        if isinstance(value, FunctionType | type) and (module := sys.modules.get(value.__module__)):
            registered = module.__name__ in cloudpickle.list_registry_pickle_by_value()
            if not registered and str(vars(module).get("__file__")).endswith(".py") and not _is_found(module):
                cloudpickle.register_pickle_by_value(module)
                self.sent_by_value.append(module)
        reduced = super().reducer_override(value)
        if isinstance(value, FunctionType) and reduced is not NotImplemented:
            name = value.__code__.co_filename
            self.sources[name] = linecache.getlines(name)
        return reduced


def _is_triton(value: Any) -> bool:
    return str(value.__module__).partition(".")[0] == "triton"


def _reduce_triton(kernel: Any) -> tuple[Any, ...]:
    """A Triton kernel holds locks and loaded code, so it is rebuilt from its function and options."""
    fn = kernel.fn
    if _is_triton(fn):
        return pkgutil.resolve_name, (f"{fn.__module__}:{fn.__qualname__}",)
    names = list(inspect.signature(type(kernel)).parameters)[1:]
    options = {name: getattr(kernel, name) for name in names if name in vars(kernel)}
    # Triton looks up the names in annotations and defaults again, and the bytecode does not mention them.
    definition: Any = ast.parse(textwrap.dedent(inspect.getsource(fn))).body[0]
    used = {node.id for node in ast.walk(definition.args) if isinstance(node, ast.Name)}
    scope = {name: fn.__globals__[name] for name in used & fn.__globals__.keys()}
    return _make_triton, (type(kernel), fn, options.pop("kwargs", options), scope)


def _make_triton(kind: type, fn: FunctionType, options: dict[str, Any], scope: dict[str, Any]) -> Any:
    fn.__globals__.update(scope)
    return kind(fn, **options)


def _is_unimportable_extension(module: ModuleType) -> bool:
    """Whether it was loaded from a library that `import` cannot find, as by torch's `load_inline`."""
    loader = getattr(vars(module).get("__spec__"), "loader", None)
    if not isinstance(loader, importlib.machinery.ExtensionFileLoader) or "." in module.__name__:
        return False
    return not _is_found(module)


def _is_found(module: ModuleType) -> bool:
    """Whether `import` would find its top-level package, were it not loaded already."""
    return _is_on_path(module.__name__.partition(".")[0], tuple(sys.path))


@functools.lru_cache(maxsize=256)
def _is_on_path(package: str, path: tuple[str, ...]) -> bool:
    return any(finder.find_spec(package, None) for finder in sys.meta_path)  # `path` is the cache's key


def _load_extension(name: str, path: str) -> ModuleType:
    spec: Any = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
