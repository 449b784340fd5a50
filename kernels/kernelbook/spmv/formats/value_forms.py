"""Stage 4 for values: those that repeat are stored once. Each form has a twin in `values.cuh`.

Values are compared as bit patterns, so 0.0 and -0.0 differ, and no form changes a bit.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from kernelbook.runtime.arrays.dtypes import C_NAMES, bits
from kernelbook.spmv import ragged
from kernelbook.spmv.formats.compression import UNSIGNED_NAMES
from kernelbook.spmv.matrix.csr import Matrix
from kernelbook.spmv.ragged import Array, ceil_div

_LONGEST_LINE = 2**30


@dataclass(frozen=True, eq=False)
class Values:
    form: Literal["EveryValue", "OneValue", "LineValues", "CodedValues"]
    dtype: np.dtype
    slots: int
    array: Array | None = None  # a value for each slot or line, or a code for each slot
    table: Array | None = None  # what the codes stand for
    only: np.generic | None = None
    line: int = 0  # the slots that share a value

    @property
    def arrays(self) -> dict[str, Array]:
        named = {"values": self.array, "value_table": self.table}
        return {name: array for name, array in named.items() if array is not None}

    @property
    def c_type(self) -> str:
        code = f", {UNSIGNED_NAMES[self.arrays['values'].dtype.name]}" if self.form == "CodedValues" else ""
        return f"{self.form}<{C_NAMES[self.dtype]}{code}{f', {self.line}' if self.line else ''}>"

    def copy(self) -> "Values":
        """Codes never change, so they stay shared."""
        if self.table is not None:
            return replace(self, table=self.table.copy())
        return self if self.array is None else replace(self, array=self.array.copy())

    def holding(self, slots: Array) -> tuple[Array, Array]:
        """The array of values, and the element of it that each of these slots reads."""
        if self.form == "CodedValues":
            return self.table, self.arrays["values"][slots].astype(np.int32)
        return self.arrays["values"], slots // self.line if self.line else slots

    def __str__(self) -> str:
        stored = " into ".join(f"{array.size:,} x {array.dtype}" for array in self.arrays.values())
        return (
            f"{stored}, one for {self.line} slots"
            if self.form == "LineValues"
            else stored or f"{self.only!s}"
        )


#: From values and their array module to the same, or to a form of as many slots that has yet to be filled.
Reform = Callable[[Values, Any], Values]


def refillable(values: Values, xp: Any) -> Values:
    """One value is an argument of the launch, where a CUDA graph would keep it. A line's is in memory."""
    if values.form != "OneValue":
        return values
    lines = xp.empty(ceil_div(values.slots, _LONGEST_LINE), values.dtype)
    return Values("LineValues", values.dtype, values.slots, lines, line=_LONGEST_LINE)


def unpacked(values: Values, xp: Any) -> Values:
    if values.form == "EveryValue":
        return values
    return Values("EveryValue", values.dtype, values.slots, xp.empty(values.slots, values.dtype))


def pack(matrix: Matrix, slots: int, place: Array | None, most: int, line: int) -> Values:
    """The smallest form, if there are no more than `most` different values. `place` is each one's slot."""
    xp, dtype, words = ragged.module(matrix.values), matrix.dtype, bits(matrix.values)
    table = matrix.distinct_values if most else None
    # A pad borrows some value and multiplies it by 0, which only a finite one survives.
    if table is not None and 0 < table.size <= most and not ragged.some(~xp.isfinite(table)):
        if table.size == 1:
            return Values("OneValue", dtype, slots, only=ragged.on_host(table)[0])
        in_line = (xp.arange(slots, dtype=np.int32) if place is None else place) // line
        lines = ragged.placed(words, in_line, ceil_div(slots, line), 0)
        if not ragged.some(lines[in_line] != words):
            return Values("LineValues", dtype, slots, lines.view(dtype), line=line)
        if table.size <= matrix.nonzeros // 4:  # or they hardly repeat
            codes = xp.searchsorted(bits(table), words).astype(np.min_scalar_type(table.size - 1))
            return Values("CodedValues", dtype, slots, ragged.placed(codes, place, slots, 0), table.copy())
    return Values("EveryValue", dtype, slots, ragged.placed(matrix.values, place, slots, 0))
