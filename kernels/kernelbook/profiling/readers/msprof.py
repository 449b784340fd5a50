"""msprof's op_summary and torch_npu's kernel_details: one table under several sets of column names."""

import csv
import functools
import itertools
import math
import operator
import re
import sys
import warnings
from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from decimal import Decimal
from typing import Any, TextIO

import numpy as np
import pandas as pd

from kernelbook.profiling.readers import numerals
from kernelbook.profiling.summary import arithmetic
from kernelbook.profiling.table import (
    PIPES,
    Shape,
    Task,
    bits_of,
    bytes_of,
    frame,
    integers,
    limiting,
    parse_shapes,
    parse_tensors,
)

_COLUMNS = {
    "name": ("Op Name", "Name"),
    "start": ("Task Start Time(us)", "Start Time(us)"),
    "duration": ("Task Duration(us)", "Duration(us)"),
    "input shapes": ("Input Shapes",),
    "output shapes": ("Output Shapes",),
    "step": ("Step Id",),
    "op_type": ("OP Type", "Type"),
    "core": ("Task Type", "Accelerator Core"),
    "blocks": ("Block Num", "Block Dim"),
    "device": ("Device_id",),
    "stream": ("Stream ID",),
    "input dtypes": ("Input Data Types",),
    "input formats": ("Input Formats",),
    "output dtypes": ("Output Data Types",),
    "output formats": ("Output Formats",),
}
_DELIMITERS = ",;\t|"
_TITLE_LINES = 50
_UNKNOWN = {"", "N/A", "n/a", "#N/A", "NA", "NaN", "nan"}
_COUNT = re.compile(r"([0-9]{1,18})([.,]0{1,2})?")
_RATIO = re.compile(r"([0-9]{0,3}[.,]?[0-9]+(?:[eE]-[0-9]{1,2})?)\s*(%?)")
_QUOTES = '"\N{LEFT DOUBLE QUOTATION MARK}\N{RIGHT DOUBLE QUOTATION MARK}'


def tasks(text: TextIO) -> pd.DataFrame:
    # A model repeats its ops at every step, so a row keeps only codes, and each distinct cell is parsed once.
    # Shapes are coded apart from the rest, as they may change with every step.
    kind_codes: defaultdict[Any, int] = defaultdict(itertools.count().__next__)
    shape_codes: defaultdict[Any, int] = defaultdict(itertools.count().__next__)
    lines, flat, names, starts, durations = array("q"), array("q"), [], [], []
    header = _header(text)
    pipes = [name for name in PIPES if name in header[-1]]
    steps, ratios, fields = [], array("d"), len(_COLUMNS)
    for line, cells in _rows(text, *header, pipes):
        lines.append(line)
        flat.extend((kind_codes[cells[6:fields]], shape_codes[cells[3]], shape_codes[cells[4]]))
        names.append(sys.intern(cells[0].strip()))
        starts.append(_known(cells[1]))
        durations.append(_known(cells[2]))
        steps.append(_step(cells[5]))
        ratios.extend(map(_ratio, cells[fields:]))
    codes = np.array(flat).reshape(-1, 3)
    kinds = _parsed(kind_codes, _describe, codes[:, :1], lines)
    shapes = _parsed(shape_codes, _shapes, codes[:, 1:], lines)
    if "" in names:
        raise ValueError(f"line {lines[names.index('')]} has no name: if it is a total or a note, delete it")
    duration_us = pd.Series(_column(durations, float, "duration", lines), dtype="float64")
    start_ns = integers(_starts(starts, lines))
    busy = pd.DataFrame(np.frombuffer(ratios).reshape(len(lines), len(pipes)), columns=pipes, copy=False)
    return (
        frame(kinds.tolist())
        .take(codes[:, 0])
        .reset_index(drop=True)
        .assign(
            name=pd.Series(names, dtype="string"),
            duration_us=duration_us,
            input_shapes=shapes[codes[:, 1]],
            output_shapes=shapes[codes[:, 2]],
            start_ns=start_ns,
            end_ns=_ends(start_ns, duration_us),
            step=integers(steps),
            limit=limiting(busy)["limit"],
            **_work(pd.DataFrame(codes), kinds, shapes),
            **busy,
        )
    )


def _ends(start_ns: pd.Series, duration_us: pd.Series) -> pd.Series:
    length = (1000 * duration_us).round()
    fits = start_ns.astype(float) + length < 9e18
    return start_ns + length.where(fits).astype("Int64")


@functools.lru_cache(maxsize=4096)
def _step(cell: str) -> int | None:
    match = _COUNT.fullmatch(cell.strip())
    return int(match[1]) if match else None


@functools.lru_cache(maxsize=4096)
def _ratio(cell: str) -> float:
    """NaN unless it is a ratio, which a spreadsheet may have given a decimal comma or made a percentage."""
    match = _RATIO.fullmatch(cell.strip())
    return float(match[1].replace(",", ".")) / (100 if match[2] else 1) if match else math.nan


def _parsed(
    distinct: Collection[Any], parse: Callable[[Any], Any], codes: np.ndarray, lines: Sequence[int]
) -> np.ndarray:
    """The value of each code. Unlike a list, an array is not walked by the garbage collector as it grows."""
    values = np.empty(len(distinct), object)
    for code, cell in enumerate(distinct):
        try:
            values[code] = parse(cell)
        except ValueError as error:
            raise ValueError(f"line {lines[(codes == code).any(axis=1).argmax()]}: {error}") from None
    return values


def _work(codes: pd.DataFrame, kinds: np.ndarray, shapes: np.ndarray) -> dict[str, pd.Series]:
    """The columns that follow from shapes."""
    group = codes.groupby(list(codes), sort=False).ngroup()
    kind, inputs, outputs = codes[~group.duplicated()].to_numpy().T
    moved, read, flops = [], [], np.full(len(kind), np.nan)
    for i, (task, given, made) in enumerate(zip(kinds[kind], shapes[inputs], shapes[outputs], strict=True)):
        bits = bits_of(given, task.inputs.dtypes)
        moved.append(bytes_of(bits, bits_of(made, task.outputs.dtypes)))
        read.append(bytes_of(bits, 0))
        if task.op_type in arithmetic.ASCEND_OPS:
            tensors = task.inputs._replace(shapes=given), task.outputs._replace(shapes=made)
            flops[i] = arithmetic.of_ascend(task.op_type, *tensors) or np.nan
    distinct = {"bytes": integers(moved), "input_bytes": integers(read), "flops": pd.Series(flops)}
    return {name: values.take(group).reset_index(drop=True) for name, values in distinct.items()}


def _rows(
    text: TextIO,
    header_line: int,
    delimiter: str,
    header: list[str],
    places: dict[str, int],
    pipes: list[str],
) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Each row's line number, and its cells for `_COLUMNS` and then `pipes`: blank for an absent column."""
    width = len(header)
    pick = operator.itemgetter(*(places.get(field, -1) for field in (*_COLUMNS, *pipes)))
    # With one empty row more, a quote that is open at the end of the file swallows a row like any other.
    lines = itertools.chain(text, [delimiter * width + "\n"])
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    last_line = header_line
    try:
        for row in reader:
            line, last_line = last_line + 1, header_line + reader.line_num
            if last_line > line and _swallowed_rows(row, delimiter, width):
                raise ValueError(
                    f"line {line} opens a quote that it does not close, so the rows after it would be lost: "
                    "close or delete the quote"
                )
            if not (row and row[0].strip()) and not "".join(row).strip():
                continue
            if len(row) != width and (len(row) < width or "".join(row[width:]).strip()):
                raise ValueError(
                    f"line {line} has {len(row)} cells and the header has {width}, so its values may be in "
                    "the wrong columns: mend or delete that line"
                )
            if row[:width] != header:  # files that were joined repeat it
                row.append("")
                yield line, pick(row)
    except csv.Error as error:
        raise ValueError(f"line {last_line + 1}: {error}: look for a stray quote") from None


def _swallowed_rows(row: list[str], delimiter: str, width: int) -> bool:
    """Whether a row of several lines is more than a note with a line break in it."""
    broken = (cell for cell in row if "\n" in cell or "\r" in cell)
    return len(row) != width or any(cell.count(delimiter) >= width - 1 for cell in broken)


def _header(text: TextIO) -> tuple[int, str, list[str], dict[str, int]]:
    """The first line that names the columns: its number, delimiter and cells, and each field's place."""
    fields = {_bare(title): field for field, titles in _COLUMNS.items() for title in titles}
    fields |= {_bare(name): name for name in PIPES}
    for number, line in enumerate(itertools.islice(text, _TITLE_LINES), start=1):
        for delimiter in _DELIMITERS:
            cells = next(
                csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True)
            )
            while cells and not cells[-1].strip():
                cells.pop()
            titles = list(map(_bare, cells))
            if "totaltimeus" in titles and "count" in titles:
                raise ValueError("this is a table of totals: pass op_summary_*.csv or kernel_details.csv")
            named = [fields.get(title) for title in titles]
            if "name" in named and "duration" in named:
                for field in _COLUMNS:
                    if named.count(field) > 1:
                        raise ValueError(f"line {number} has two {_COLUMNS[field][0]} columns: delete one")
                return number, delimiter, cells, {field: i for i, field in enumerate(named) if field}
    raise ValueError(
        "no header names the columns Op Name and Task Duration(us), or Name and Duration(us): pass msprof's "
        "op_summary_*.csv, torch_npu's kernel_details.csv or a torch.profiler trace"
    )


def _bare(title: str) -> str:
    return re.sub(r"[\W_]", "", title.lower())


def _known(cell: str) -> str | None:
    cell = cell.strip()
    return None if cell in _UNKNOWN else cell


def _describe(cells: tuple[str, ...]) -> Task:
    """A task without its name, times and shapes."""
    op_type, core, blocks, device, stream, *tensors = map(_known, cells)
    inputs, outputs = parse_tensors(None, *tensors[:2]), parse_tensors(None, *tensors[2:])
    # At level 0, and for a task that runs on no core, msprof writes 0 blocks.
    counts = _count(blocks) or None, _count(device), _count(stream)
    return Task("", op_type, core, None, None, inputs, outputs, *counts)


def _shapes(cell: str) -> tuple[Shape, ...] | None:
    quoted = _known(cell)
    return None if quoted is None else parse_shapes(quoted.strip(_QUOTES))


def _count(text: str | None) -> int | None:
    if text is None:
        return None
    if not (match := _COUNT.fullmatch(text)):
        raise ValueError(f"{text[:40]!r} is not a block count, device or stream: write a plain integer")
    return int(match[1])


def _column(
    cells: list[str | None], convert: Callable[[str], Any], what: str, lines: Sequence[int]
) -> list[Any]:
    try:
        values = [cell and convert(cell) for cell in numerals.plain(cells)]
        for index, value in enumerate(values):
            if value and value >= 2**63:
                raise numerals.CellError(index, "is too large to be in microseconds: correct it")
    except numerals.CellError as error:
        cell = str(cells[error.index])[:40]
        raise ValueError(f"line {lines[error.index]}: the {what} {cell!r} {error}") from None
    return values


def _starts(cells: list[str | None], lines: Sequence[int]) -> list[int | None]:
    if None in cells and any(cells):
        raise ValueError(f"line {lines[cells.index(None)]} has no start time: if it is a total, delete it")
    starts = _column(cells, lambda text: round(Decimal(text) * 1000), "start time", lines)
    # Microseconds since 1970 have 16 digits, of which a spreadsheet keeps 15.
    if starts and all(start and start >= 10**18 and start % 10**4 == 0 for start in starts):
        warnings.warn(
            "a spreadsheet has rounded the start times to 15 digits or fewer, so start_ns is left unknown: "
            "read the profiler's own file to keep them",
            stacklevel=5,
        )
        return [None] * len(starts)
    return starts
