"""Finds out whether a kernel looks up rows of a table by index, as an embedding or a paged cache does.

Such a table can be far larger than any result, so it needs a check of its own for offsets that overflow.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from kernelbook.checks.compare import ulp_distance
from kernelbook.checks.inputs.cases import Case
from kernelbook.checks.inputs.shaped import CaseGenerator
from kernelbook.checks.reference import Reference, evaluate

HUGE_TABLE = "a table past 2^31"
_TABLE_ROWS, _WIDTH = 24, 256


@dataclass(frozen=True)
class TableLookup:
    """A small case in which one of the reader's inputs holds indices along an axis of other inputs."""

    case: Case
    #: The position of the input that holds the indices.
    indices: int
    #: For each argument, the axis that is indexed, or None if it is no table.
    axes: tuple[int | None, ...]
    #: The length of that axis.
    rows: int

    def into_copy(self, copy: int) -> Case:
        """The case with its indices moved on to a later copy of the tables. A negative one marks padding."""
        inputs = list(self.case.inputs)
        old = inputs[self.indices]
        inputs[self.indices] = np.where(old < 0, old, old + old.dtype.type(copy * self.rows))
        return replace(self.case, inputs=tuple(inputs))

    def copies_past(self, elements: int) -> int | None:
        """How many copies put the last past so many elements. None if the indices' dtype cannot reach it."""
        tables = (each for each, axis in zip(self.case.inputs, self.axes, strict=False) if axis is not None)
        copies = math.ceil(elements / max(each.size for each in tables)) + 1
        return copies if copies * self.rows <= np.iinfo(self.case.inputs[self.indices].dtype).max else None


def find_lookup(reference: Reference, generator: CaseGenerator) -> TableLookup | None:
    """Tries each integer input of the reader's against each free dimension that no output has."""
    signature = generator.signature
    for name in signature.names if generator.makers else ():
        if name in signature.allowed or any(name in each for each in signature.outputs):
            continue
        axes = tuple(each.index(name) if name in each else None for each in signature.operands)
        tables = [each for each in signature.inputs if name in each]
        if not tables:
            continue
        row = {each: _WIDTH for each in tables[0][-1:] if each in signature.names}
        case = generator.case(HUGE_TABLE, signature.bind(row | {name: _TABLE_ROWS}))
        for position in generator.makers:
            if axes[position] is None and case.inputs[position].dtype.kind in "iu":
                lookup = TableLookup(case, position, axes, _TABLE_ROWS)
                if _follows_the_indices(reference, lookup):
                    return lookup
    return None


def _follows_the_indices(reference: Reference, lookup: TableLookup) -> bool:
    """Whether the results stay the same with other rows in front of the tables, and the indices past them."""
    inputs = [
        each if axis is None else np.concatenate([np.ones_like(each), each], axis)
        for each, axis in zip(lookup.into_copy(1).inputs, lookup.axes, strict=False)
    ]
    try:
        results = evaluate(reference, inputs)
    except Exception:  # the input was no index, and the reference cannot take such values
        return False
    before = evaluate(reference, lookup.case.inputs)
    for new, old, position in zip(results, before, lookup.case.result_positions, strict=True):
        axis = lookup.axes[position]
        last_copy = new if axis is None else np.array_split(new, 2, axis)[1]
        if last_copy.shape != old.shape or ulp_distance(last_copy, old).any():
            return False
    return True
