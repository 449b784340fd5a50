"""Parses the audit's `shapes` argument, such as `"m k, k n -> m n"`, and gives its named dimensions sizes."""

import math
import numbers
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

#: The size of each name.
Sizes = dict[str, int]

_FACTOR = r"(?:[A-Za-z_]\w*|[1-9]\d*)"
_DIMENSION = re.compile(rf"{_FACTOR}(?:[*+]{_FACTOR})*", re.ASCII)
_EXAMPLE = 'such as "rows n, n -> rows n" or "rows 2*n -> rows n, rows"'
MOST_ELEMENTS = 2**28


class ShapeSignature:
    """The shapes of a kernel's inputs and outputs. A dimension is kept as its text, such as `"2*n"`.

    >>> ShapeSignature("rows 2*n, n -> rows").shapes({"rows": 3, "n": 8})
    [(3, 16), (8,), (3,)]
    """

    def __init__(
        self, text: str, sizes: Mapping[str, Iterable[int]] | None = None, in_place: Sequence[int] = ()
    ) -> None:
        if not isinstance(text, str):
            raise TypeError(f"shapes is {text!r}: pass a string, {_EXAMPLE}")
        inputs, arrow, outputs = re.sub(r"\s*([*+])\s*", r"\1", text).partition("->")
        #: The dimensions of each array. One with none is a scalar.
        self.inputs = [each.split() for each in inputs.split(",")]
        self.outputs = [each.split() for each in outputs.split(",")] if arrow else []
        self.operands = self.inputs + self.outputs
        dimensions = [each for operand in self.operands for each in operand]
        if not ((arrow or in_place) and self.inputs[0] and all(map(_DIMENSION.fullmatch, dimensions))):
            raise ValueError(
                f"shapes is {text!r}: list the inputs and the outputs, {_EXAMPLE}. A dimension is made of "
                'names, whole numbers, * and +. Only a kernel with in_place can do without "->"'
            )
        require_inputs(in_place, len(self.inputs), "in_place")
        self.in_place = tuple(in_place)
        #: The outputs, and then the inputs that are updated in place.
        self.results = self.outputs + [self.inputs[position] for position in in_place]
        self.names = _names(dimensions)
        #: For the names that the reader listed in `sizes`, the only sizes that they may take.
        self.allowed = self._checked({} if sizes is None else sizes)
        in_inputs = [_names(each) for each in self.inputs]
        for name in self.names:
            if name not in self.allowed and not any(name in each for each in in_inputs):
                raise ValueError(f"only the output has {name!r}: list its values in sizes")
        #: Names that no result has.
        self.reduced = [name for name in self.names if not any(name in _names(each) for each in self.results)]
        # A label for each row, as in "rows n, rows", does not make `rows` a width.
        leading = _names(dimension for each in self.inputs for dimension in each[:-1])
        last = [name for name in _names(each[-1] for each in self.inputs if each) if name not in leading]
        #: Names that run along a row, or are reduced. The others count rows.
        self.wide = _names([self.inputs[0][-1], *self.reduced, *last])
        for name, values in self.allowed.items():
            if self.elements(self.bind({name: values[-1]})) > MOST_ELEMENTS:
                raise ValueError(
                    f"sizes makes an array of over {MOST_ELEMENTS:,} elements: list smaller ones"
                )

    def _checked(self, sizes: Any) -> dict[str, list[int]]:
        if not isinstance(sizes, Mapping):
            raise TypeError(f'sizes is {sizes!r}: pass a dict, such as {{"n": [64, 4096]}}')
        checked = {}
        for name, given in sizes.items():
            if name not in self.names:
                raise ValueError(f"sizes has {name!r}, but the names in shapes are {', '.join(self.names)}")
            values = list(given) if isinstance(given, Iterable) else [given]
            if not values or not all(isinstance(each, numbers.Integral) and int(each) > 0 for each in values):
                raise ValueError(f"sizes[{name!r}] is {given!r}: pass a list of positive whole numbers")
            checked[name] = sorted(set(map(int, values)))
        return checked

    def row_axis(self, position: int) -> int:
        """The axis of an input that its rows run along: one that is reduced, or else the last."""
        dimensions = self.inputs[position]
        reduced = [axis for axis, each in enumerate(dimensions) if set(_names([each])) & set(self.reduced)]
        return reduced[-1] if reduced else -1

    def width_name(self, position: int = 0) -> str:
        """The name that sets the length of an input's rows, or "" if none does."""
        dimensions = self.inputs[position]
        return next(iter(_names([dimensions[self.row_axis(position)]])), "") if dimensions else ""

    @property
    def batch_name(self) -> str:
        """The name to grow for a large input, preferably one that counts rows. "" if `sizes` fixes all."""
        free = [name for name in _names([*self.results[0], *self.names]) if name not in self.allowed]
        return min(free, key=lambda name: (name in self.reduced, name in self.wide), default="")

    @property
    def batch_axes(self) -> list[int | None] | None:
        """The axis of `batch_name` in each array, or None for an array that lacks it.

        The whole is None if a large input cannot be made by joining small ones along those axes, as when
        the name is part of a longer dimension or no result has it.
        """
        name, axes = self.batch_name, []
        for operand in self.operands:
            found = [axis for axis, each in enumerate(operand) if name in _names([each])]
            if len(found) > 1 or len(found) != operand.count(name):
                return None
            axes.append(found[0] if found else None)
        return axes if any(name in each for each in self.results) else None

    def is_contraction(self, result: Sequence[str]) -> bool:
        """Whether a result sums products: it lacks a dimension that inputs share, as a matmul's `k`."""
        summed = [{each for each in operand if each not in result} for operand in self.inputs]
        return sum(map(len, summed)) > len(set().union(*summed))

    def bind(self, wanted: Mapping[str, int]) -> Sizes:
        """The allowed sizes nearest to those wanted. The rest are small and unequal, so a mix-up shows."""
        tall = [name for name in self.names if name not in self.wide]
        small = {name: 3 + 2 * i for i, name in enumerate(tall)}
        small |= {name: 8 + 8 * i for i, name in enumerate(self.wide)}
        return {name: self._nearest(name, wanted.get(name, small[name])) for name in self.names}

    def _nearest(self, name: str, size: int) -> int:
        return min(self.allowed.get(name, [size]), key=lambda allowed: abs(allowed - size))

    def shapes(self, sizes: Sizes) -> list[tuple[int, ...]]:
        """Those of the inputs, and then those of the outputs."""
        return [tuple(extent(each, sizes) for each in operand) for operand in self.operands]

    def elements(self, sizes: Sizes) -> int:
        """The number of elements in the largest array."""
        return max(map(math.prod, self.shapes(sizes)))


def extent(dimension: str, sizes: Sizes) -> int:
    """The value of a dimension such as `"2*n+1"`."""
    terms = (term.split("*") for term in dimension.split("+"))
    return sum(math.prod(sizes[each] if each in sizes else int(each) for each in term) for term in terms)


def require_inputs(positions: Iterable[int], count: int, argument: str) -> None:
    """Raise unless each position is that of one of `count` inputs."""
    for position in positions:
        if not 0 <= position < count:
            raise ValueError(f"{argument} has {position}, but the inputs are numbered from 0 to {count - 1}")


def _names(dimensions: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(re.findall(r"[A-Za-z_]\w*", " ".join(dimensions))))
