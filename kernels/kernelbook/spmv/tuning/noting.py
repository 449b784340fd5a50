"""NumPy arrays that note what is done to them, so that it can be done again in CuPy, in any order."""

import operator
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

_ARITHMETIC = ("add", "sub", "mul", "floordiv", "mod", "lshift", "rshift", "and", "or", "xor")
_OTHER_OPERATORS = ("lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert", "getitem", "setitem")
_METHODS = (
    *(f"__{form}{name}__" for name in _ARITHMETIC for form in ("", "r", "i")),
    *(f"__{name}__" for name in _OTHER_OPERATORS),
    *("astype", "copy", "max", "min", "sum"),
)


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
