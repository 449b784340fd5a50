"""A case's values again in other memory layouts: at an offset, with padded rows, transposed or broadcast."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from kernelbook.checks.inputs.cases import HALF_PACK_BYTES, REPEATED_RUNS, Case
from kernelbook.checks.inputs.layouts import StridedLayout


def in_other_layouts(bases: Sequence[Case], strided: bool) -> Iterator[Case]:
    """The checks of repeated runs, offsets and strides, made from cases that are aligned and contiguous.

    Mostly one array at a time is out of line, since kernels often test one pointer and assume the rest.
    """
    bases = [replace(case, required=False) for case in bases]
    yield replace(bases[-1], check=REPEATED_RUNS, runs=3)
    for case in bases:
        shapes = dict(enumerate(layout.shape for layout in case.layouts))
        for offset in dict.fromkeys([1, _half_pack(case)]):
            for position, shape in shapes.items():
                yield _with(case, "offsets", {position: StridedLayout(shape, offset)})
        yield _with(case, "offsets", {i: StridedLayout(shape, 2 + i) for i, shape in shapes.items()})
    for case in bases if strided else ():
        shapes = dict(enumerate(layout.shape for layout in case.layouts))
        for position, shape in shapes.items():
            for layout in _strided_layouts(shape, _half_pack(case)):
                yield _with(case, "strides", {position: layout})
        if padded := {i: _padded(shape, 16 * (i + 1)) for i, shape in shapes.items() if len(shape) > 1}:
            yield _with(case, "strides", padded)
        yield from _broadcast(case)


def _half_pack(case: Case) -> int:
    return max(HALF_PACK_BYTES // case.inputs[0].itemsize, 1)


def _padded(shape: tuple[int, ...], gap: int) -> StridedLayout:
    """Rows cut from wider ones."""
    return StridedLayout(shape, 0, StridedLayout((*shape[:-1], shape[-1] + gap)).steps)


def _strided_layouts(shape: tuple[int, ...], half_pack: int) -> Iterator[StridedLayout]:
    if len(shape) > 1:
        for gap in dict.fromkeys([16, half_pack, 1]):  # only the first keeps every row aligned
            yield _padded(shape, gap)
        yield StridedLayout(shape, 0, StridedLayout(shape[::-1]).steps[::-1])
    if len(shape) > 2:  # as when heads and tokens are swapped, which leaves each row contiguous
        *outer, first, second, last = StridedLayout((*shape[:-3], shape[-2], shape[-3], shape[-1])).steps
        yield StridedLayout(shape, 0, (*outer, second, first, last))
    if shape:
        yield StridedLayout(shape, 0, tuple(2 * step for step in StridedLayout(shape).steps))


def _broadcast(case: Case) -> Iterator[Case]:
    """One input with a stride of 0 between its rows, as autograd's `expand` hands a backward kernel."""
    for position, values in enumerate(case.inputs):
        if values.ndim > 1 and position not in {*case.supplied, *case.in_place}:
            inputs = list(case.inputs)
            inputs[position] = np.broadcast_to(values[:1], values.shape).copy()
            layout = StridedLayout(values.shape, 0, (0, *StridedLayout(values.shape).steps[1:]))
            yield _with(replace(case, inputs=tuple(inputs)), "strides", {position: layout})


def _with(case: Case, check: str, changes: Mapping[int, StridedLayout]) -> Case:
    layouts = tuple(changes.get(position, layout) for position, layout in enumerate(case.layouts))
    return replace(case, check=check, layouts=layouts)
