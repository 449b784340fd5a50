"""Shapes with named dimensions, such as `"m k, k n -> m n"`, and the sizes that each name may take."""

import math
import numbers
import re
from collections.abc import Iterable, Mapping
from typing import Any

Shape = tuple[int, ...]
Sizes = dict[str, int]

_FACTOR = r"(?:[A-Za-z_]\w*|[1-9]\d*)"
_DIMENSION = re.compile(rf"{_FACTOR}(?:[*+]{_FACTOR})*", re.ASCII)
_EXAMPLE = 'such as "rows n, n -> rows n" or "rows 2*n -> rows n"'
MOST_ELEMENTS = 2**28


class Signature:
    """The shapes of a kernel's inputs and of its output.

    >>> Signature("rows 2*n, n -> rows").shapes({"rows": 3, "n": 8})
    [(3, 16), (8,), (3,)]
    """

    def __init__(self, text: str, sizes: Mapping[str, Iterable[int]] | None = None) -> None:
        if not isinstance(text, str):
            raise TypeError(f"shapes is {text!r}: pass a string, {_EXAMPLE}")
        inputs, arrow, output = re.sub(r"\s*([*+])\s*", r"\1", text).partition("->")
        #: The dimensions of each input, then of the output.
        self.operands = [each.split() for each in [*inputs.split(","), output]]
        dimensions = [each for operand in self.operands for each in operand]
        if not (arrow and self.operands[0] and all(map(_DIMENSION.fullmatch, dimensions))):
            raise ValueError(
                f"shapes is {text!r}: list the inputs and one output, {_EXAMPLE}. "
                "A dimension is made of names, whole numbers, * and +"
            )
        self.names = _names(dimensions)
        self.allowed = self._checked({} if sizes is None else sizes)
        *given, result = map(_names, self.operands)
        if loose := [
            name for name in result if name not in self.allowed and not any(name in g for g in given)
        ]:
            raise ValueError(f"only the output has {loose[0]!r}: list its values in sizes")
        #: Names that the output lacks.
        self.reduced = [name for name in self.names if name not in result]
        #: Those of them that several inputs have, as a matrix product's `k`.
        self.contracted = [name for name in self.reduced if sum(name in each for each in given) > 1]
        #: Names that run along a row or are reduced. The others count rows.
        self.wide = _names([*(each[-1] for each in self.operands[:-1] if each), *self.reduced])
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

    @property
    def axis(self) -> int:
        """The axis of the first input that a row runs along: one that is reduced, or else the last."""
        first = self.operands[0]
        reduced = [axis for axis, each in enumerate(first) if set(_names([each])) & set(self.reduced)]
        return reduced[-1] if reduced else len(first) - 1

    @property
    def width(self) -> str:
        """The name that sets a row's length, if any."""
        return next(iter(_names([self.operands[0][self.axis]])), "")

    @property
    def lead(self) -> str:
        """The name to grow for a large input, if any may grow: for choice, one that counts rows."""
        free = [name for name in self.names if name not in self.allowed]
        return min(free, key=lambda name: (name in self.reduced, name in self.wide), default="")

    @property
    def lead_axes(self) -> list[int | None] | None:
        """The axis that is `lead` in each array that has it. None unless arrays can be joined along them."""
        axes = [
            [i for i, each in enumerate(operand) if self.lead in _names([each])] for operand in self.operands
        ]
        whole = all(
            len(found) == operand.count(self.lead) <= 1
            for found, operand in zip(axes, self.operands, strict=True)
        )
        return [found[0] if found else None for found in axes] if whole and axes[-1] else None

    def bind(self, wanted: Mapping[str, int]) -> Sizes:
        """The nearest allowed sizes. Other names get small ones that differ, so that a mix-up shows."""
        tall = [name for name in self.names if name not in self.wide]
        small = {name: 3 + 2 * i for i, name in enumerate(tall)}
        small |= {name: 8 + 8 * i for i, name in enumerate(self.wide)}
        return {name: self._nearest(name, wanted.get(name, small[name])) for name in self.names}

    def _nearest(self, name: str, size: int) -> int:
        return min(self.allowed.get(name, [size]), key=lambda allowed: abs(allowed - size))

    def shapes(self, sizes: Sizes) -> list[Shape]:
        def extent(dimension: str) -> int:
            terms = (term.split("*") for term in dimension.split("+"))
            return sum(
                math.prod(sizes[each] if each in sizes else int(each) for each in term) for term in terms
            )

        return [tuple(map(extent, operand)) for operand in self.operands]

    def elements(self, sizes: Sizes) -> int:
        """In the largest array."""
        return max(map(math.prod, self.shapes(sizes)))


def _names(dimensions: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(re.findall(r"[A-Za-z_]\w*", " ".join(dimensions))))
