"""Compression of index arrays: each becomes a formula if one gives it exactly, or else a narrower array.

Each form here is a struct in `indices.cuh`, with the same fields. Only a form's type is compiled in. Its
numbers are arguments, so one kernel serves every matrix whose arrays take the same forms.
"""

from abc import ABC, abstractmethod
from dataclasses import astuple, dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from kernelbook.spmv import ragged
from kernelbook.spmv.ragged import Array

BRANCHES = 5  # the length of Branch's arrays in indices.cuh
UNSIGNED_NAMES = {"uint8": "unsigned char", "uint16": "unsigned short", "uint32": "unsigned"}


class Formula(ABC):
    """Computes element i of an index array, so that the array need not be stored or loaded."""

    nbytes = 0

    @classmethod
    @abstractmethod
    def guess(cls, array: Array) -> Self | None:
        """The only formula of this kind that could give a non-empty array. It is not checked yet."""

    @abstractmethod
    def at(self, i: Array) -> Array:
        """The elements at these positions."""

    @classmethod
    def fit(cls, array: Array) -> Self | None:
        """The formula, if it gives every element."""
        formula = cls.guess(array) if array.size else None
        i = ragged.module(array).arange(array.size, dtype=np.int64)
        return formula if formula is not None and not ragged.some(formula.at(i) != array) else None

    @property
    def c_type(self) -> str:
        return type(self).__name__

    @property
    def argument(self) -> np.ndarray:
        """Its numbers, as the members of its CUDA struct."""
        return np.hstack(astuple(self)).astype(np.int32)  # type: ignore[call-overload]


@dataclass(frozen=True)
class Constant(Formula):
    value: int

    @classmethod
    def guess(cls, array: Array) -> Self:
        return cls(int(array[0]))

    def at(self, i: Array) -> Array:
        return 0 * i + self.value

    def __str__(self) -> str:
        return str(self.value)


@dataclass(frozen=True)
class Linear(Formula):
    first: int
    step: int

    @classmethod
    def guess(cls, array: Array) -> Self:
        return cls(int(array[0]), _first_step(array))

    def at(self, i: Array) -> Array:
        return self.first + self.step * i

    def __str__(self) -> str:
        return f"{self.first} + {self.step} * i"


@dataclass(frozen=True)
class Branch(Formula):
    """Piecewise constant, in up to five stretches. With fewer, the last is repeated to fill the arrays."""

    starts: tuple[int, ...]
    values: tuple[int, ...]

    @classmethod
    def guess(cls, array: Array) -> Self | None:
        starts = ragged.module(array).flatnonzero(ragged.changes(array))
        if starts.size > BRANCHES:
            return None
        fields = starts.tolist(), array[starts].tolist()
        return cls(*(tuple(field + field[-1:] * (BRANCHES - len(field))) for field in fields))

    def at(self, i: Array) -> Array:
        xp = ragged.module(i)
        return xp.asarray(self.values)[xp.searchsorted(xp.asarray(self.starts), i, side="right") - 1]

    def __str__(self) -> str:
        runs = dict(zip(self.starts, self.values, strict=True))
        return ", ".join(f"{value} from i = {start}" for start, value in runs.items())


@dataclass(frozen=True)
class CycleLinear(Formula):
    first: int
    step: int
    period: int

    @classmethod
    def guess(cls, array: Array) -> Self:
        return cls(int(array[0]), _first_step(array), _first_after_start(array == array[0]))

    def at(self, i: Array) -> Array:
        return self.first + self.step * (i % self.period)

    def __str__(self) -> str:
        return f"{self.first} + {self.step} * (i % {self.period})"


@dataclass(frozen=True)
class CycleIncrease(Formula):
    first: int
    period: int

    @classmethod
    def guess(cls, array: Array) -> Self:
        return cls(int(array[0]), _first_after_start(array != array[0]))

    def at(self, i: Array) -> Array:
        return self.first + i // self.period

    def __str__(self) -> str:
        return f"{self.first} + i / {self.period}"


@dataclass(frozen=True, eq=False)
class Stored:
    """An index array that is kept in memory. If it is `padded`, the type's greatest value stands for -1."""

    array: Array
    padded: bool = False

    @property
    def nbytes(self) -> int:
        return self.array.nbytes

    @property
    def c_type(self) -> str:
        return f"{'Padded' if self.padded else 'Stored'}<{UNSIGNED_NAMES[self.array.dtype.name]}>"

    def __str__(self) -> str:
        return f"{self.array.size:,} x {self.array.dtype}"


class Index(NamedTuple):
    """An array of 32-bit integers before compression, and the formulas that are worth trying on it."""

    array: Array
    formulas: tuple[type[Formula], ...] = ()
    padded: bool = False


@dataclass(frozen=True)
class Fixed:
    """A number that is compiled into the kernel as a constant, instead of being passed to it."""

    value: int

    def __str__(self) -> str:
        return str(self.value)


class Switch(NamedTuple):
    """Whether a branch of the kernel is needed. Compression makes it a constant, to drop unused code."""

    on: bool


FORMULAS: tuple[type[Formula], ...] = (Constant, Linear, Branch, CycleLinear, CycleIncrease)


def compress(index: Index) -> Formula | Stored:
    """The first of the index's formulas that fits, or else the array in the narrowest unsigned type."""
    for kind in index.formulas:
        if formula := kind.fit(index.array):
            return formula
    return keep(index, np.min_scalar_type(ragged.largest(index.array) + index.padded))


def keep(index: Index, dtype: Any = np.uint32) -> Stored:
    """The array in `dtype`. It is always a copy, as the index may be one of the matrix's own arrays."""
    return Stored(index.array.view(np.uint32).astype(dtype), index.padded)


def _first_step(array: Array) -> int:
    return int(array[1]) - int(array[0]) if array.size > 1 else 0


def _first_after_start(found: Array) -> int:
    """The first position after 0 that holds True, or else the length."""
    places = ragged.module(found).flatnonzero(found[1:])
    return int(places[0]) + 1 if places.size else found.size
