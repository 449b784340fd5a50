"""The reader of Ascend's CSV profiles: msprof's op_summary and torch_npu's kernel_details.

The two are the same table under different column names.
"""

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
from typing import Any, NamedTuple, TextIO

import numpy as np
import pandas as pd

from kernelbook.profiling.readers import flops, number_formats
from kernelbook.profiling.task_table import (
    LONGEST_TASK_NS,
    PIPES,
    ZERO_START_GAP_NS,
    Task,
    busiest_pipe,
    integer_column,
    to_table,
)
from kernelbook.profiling.tensors import Shape, bits_of, bytes_of, parse_shapes, parse_tensors

#: Each field's titles in the two files. `read_tasks` relies on this order: the fields from `op_type` on take
#: few distinct values, and together are called a row's kind.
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


class _ColumnHeadings(NamedTuple):
    line: int
    delimiter: str
    cells: list[str]
    indices: dict[str, int]  # of the column of each field of `_COLUMNS` and `PIPES` that the file has


def read_tasks(text: TextIO) -> pd.DataFrame:
    # A model repeats its ops at every step. So each distinct kind and shape is given a number, a row keeps
    # only those numbers, and each is parsed once. Shapes are numbered apart, as they vary far more.
    kind_codes: defaultdict[Any, int] = defaultdict(itertools.count().__next__)
    shape_codes: defaultdict[Any, int] = defaultdict(itertools.count().__next__)
    lines, flat_codes, names, starts, durations = array("q"), array("q"), [], [], []
    header = _header(text)
    pipes = [name for name in PIPES if name in header.indices]
    steps, ratios, fields = [], array("d"), len(_COLUMNS)
    for line, cells in _rows(text, header, pipes):
        lines.append(line)
        flat_codes.extend((kind_codes[cells[6:fields]], shape_codes[cells[3]], shape_codes[cells[4]]))
        names.append(sys.intern(cells[0].strip()))
        starts.append(cells[1].strip())
        durations.append(cells[2].strip())
        steps.append(_step(cells[5]))
        ratios.extend(map(_ratio, cells[fields:]))
    codes = np.array(flat_codes).reshape(-1, 3)
    kinds = _parse_distinct(kind_codes, _kind, codes[:, :1], lines)
    shapes = _parse_distinct(shape_codes, _shapes, codes[:, 1:], lines)
    if "" in names:
        raise ValueError(f"line {lines[names.index('')]} has no name: if it is a total or a note, delete it")
    duration_us = pd.Series(_times(durations, float, "duration", lines), dtype="float64")
    start_ns = _starts(starts, duration_us, lines)
    start_ns, duration_us = _without_false_times(start_ns, duration_us, lines)
    busy = pd.DataFrame(np.frombuffer(ratios).reshape(len(lines), len(pipes)), columns=pipes, copy=False)
    return (
        to_table(kinds.tolist())
        .take(codes[:, 0])
        .reset_index(drop=True)
        .assign(
            name=pd.Series(names, dtype="string"),
            duration_us=duration_us,
            input_shapes=shapes[codes[:, 1]],
            output_shapes=shapes[codes[:, 2]],
            start_ns=start_ns,
            end_ns=_ends(start_ns, duration_us),
            step=integer_column(steps),
            limit=busiest_pipe(busy)["limit"],
            **_bytes_and_flops(pd.DataFrame(codes), kinds, shapes),
            **busy,
        )
    )


def _without_false_times(
    start_ns: pd.Series, duration_us: pd.Series, lines: Sequence[int]
) -> tuple[pd.Series, pd.Series]:
    """The two columns, with the times that only stand in for a missing one made unknown, and a warning."""
    starts = start_ns.to_numpy(np.int64, na_value=-1)
    first_start = starts[starts > 0].min() if (starts > 0).any() else 0
    false_start = (starts == 0) & ((duration_us == 0) | (first_start > ZERO_START_GAP_NS))
    false_duration = (duration_us == 0) | (1000 * duration_us > LONGEST_TASK_NS)
    # A duration is the end less the start, so after a false start it is false too if it reaches the others.
    false_duration |= false_start & (1000 * duration_us >= first_start)
    for false, complaint in [
        (
            false_duration,
            "the task has no usable duration, so it counts as untimed, and is in no total or span",
        ),
        (false_start & ~false_duration, "the task has no usable start, so it is in no span"),
    ]:
        if count := false.sum():
            more = f" (and {count - 1:,} more)" if count > 1 else ""
            message = f"line {lines[false.argmax()]}{more}: {complaint}: profile again if you need it"
            warnings.warn(message, stacklevel=5)
    return start_ns.mask(false_start), duration_us.mask(false_duration)


def _ends(start_ns: pd.Series, duration_us: pd.Series) -> pd.Series:
    duration_ns = (1000 * duration_us).round()
    fits_int64 = start_ns.astype(float) + duration_ns < 9e18
    return start_ns + duration_ns.where(fits_int64).astype("Int64")


@functools.lru_cache(maxsize=4096)
def _step(cell: str) -> int | None:
    match = _COUNT.fullmatch(cell.strip())
    return int(match[1]) if match else None


@functools.lru_cache(maxsize=4096)
def _ratio(cell: str) -> float:
    """NaN unless it is a ratio, which a spreadsheet may have given a decimal comma or made a percentage."""
    match = _RATIO.fullmatch(cell.strip())
    return float(match[1].replace(",", ".")) / (100 if match[2] else 1) if match else math.nan


def _parse_distinct(
    distinct: Collection[Any], parse: Callable[[Any], Any], codes: np.ndarray, lines: Sequence[int]
) -> np.ndarray:
    """The parsed value of each distinct cell, indexed by its code. An error names the first line that has it.

    They go in an array because the garbage collector would walk a list again and again as it grew.
    """
    values = np.empty(len(distinct), object)
    for code, cell in enumerate(distinct):
        try:
            values[code] = parse(cell)
        except ValueError as error:
            raise ValueError(f"line {lines[(codes == code).any(axis=1).argmax()]}: {error}") from None
    return values


def _bytes_and_flops(codes: pd.DataFrame, kinds: np.ndarray, shapes: np.ndarray) -> dict[str, pd.Series]:
    """The columns that follow from shapes, worked out once for each distinct kind, inputs and outputs."""
    group = codes.groupby(list(codes), sort=False).ngroup()
    kind, inputs, outputs = codes[~group.duplicated()].to_numpy().T
    moved, read, operations = [], [], np.full(len(kind), np.nan)
    for i, (task, given, made) in enumerate(zip(kinds[kind], shapes[inputs], shapes[outputs], strict=True)):
        bits = bits_of(given, task.inputs.dtypes)
        moved.append(bytes_of(bits, bits_of(made, task.outputs.dtypes)))
        read.append(bytes_of(bits, 0))
        if task.op_type in flops.ASCEND_OPS:
            tensors = task.inputs._replace(shapes=given), task.outputs._replace(shapes=made)
            operations[i] = flops.of_ascend(task.op_type, *tensors) or np.nan
    distinct = {
        "bytes": integer_column(moved),
        "input_bytes": integer_column(read),
        "flops": pd.Series(operations),
    }
    return {name: values.take(group).reset_index(drop=True) for name, values in distinct.items()}


def _rows(text: TextIO, header: _ColumnHeadings, pipes: list[str]) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Each row's line number, and its cells for `_COLUMNS` and then `pipes`: blank for an absent column."""
    header_line, delimiter, titles, indices = header
    width = len(titles)
    pick = operator.itemgetter(*(indices.get(field, -1) for field in (*_COLUMNS, *pipes)))
    # An empty row is added, so that a quote left open on the last line also swallows a row, and is noticed.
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
            if row[:width] != titles:  # files that were joined repeat it
                row.append("")
                yield line, pick(row)
    except csv.Error as error:
        raise ValueError(f"line {last_line + 1}: {error}: look for a stray quote") from None


def _swallowed_rows(row: list[str], delimiter: str, width: int) -> bool:
    """Whether a row of several lines comes from an unclosed quote, and not from a note with a line break."""
    broken = (cell for cell in row if "\n" in cell or "\r" in cell)
    return len(row) != width or any(cell.count(delimiter) >= width - 1 for cell in broken)


def _header(text: TextIO) -> _ColumnHeadings:
    """Read up to the first line that names the columns, trying each delimiter."""
    fields = {_normalised(title): field for field, titles in _COLUMNS.items() for title in titles}
    fields |= {_normalised(name): name for name in PIPES}
    for number, line in enumerate(itertools.islice(text, _TITLE_LINES), start=1):
        for delimiter in _DELIMITERS:
            cells = next(
                csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True)
            )
            while cells and not cells[-1].strip():
                cells.pop()
            titles = list(map(_normalised, cells))
            if "totaltimeus" in titles and "count" in titles:
                raise ValueError("this is a table of totals: pass op_summary_*.csv or kernel_details.csv")
            named = [fields.get(title) for title in titles]
            if "name" in named and "duration" in named:
                for field in _COLUMNS:
                    if named.count(field) > 1:
                        raise ValueError(f"line {number} has two {_COLUMNS[field][0]} columns: delete one")
                return _ColumnHeadings(
                    number, delimiter, cells, {field: i for i, field in enumerate(named) if field}
                )
    raise ValueError(
        "no header names the columns Op Name and Task Duration(us), or Name and Duration(us): pass msprof's "
        "op_summary_*.csv, torch_npu's kernel_details.csv or a torch.profiler trace"
    )


def _normalised(title: str) -> str:
    return re.sub(r"[\W_]", "", title.lower())


def _known(cell: str) -> str | None:
    cell = cell.strip()
    return None if cell in _UNKNOWN else cell


def _kind(cells: tuple[str, ...]) -> Task:
    """A task without its name, times and shapes."""
    op_type, core, blocks, device, stream, *tensors = map(_known, cells)
    inputs, outputs = parse_tensors(None, *tensors[:2]), parse_tensors(None, *tensors[2:])
    return Task(
        name="",
        op_type=op_type,
        core=core,
        inputs=inputs,
        outputs=outputs,
        blocks=_count(blocks) or None,  # msprof writes 0 at level 0, and for a task that runs on no core
        device=_count(device),
        stream=_count(stream),
    )


def _shapes(cell: str) -> tuple[Shape, ...] | None:
    quoted = _known(cell)
    return None if quoted is None else parse_shapes(quoted.strip(_QUOTES))


def _count(text: str | None) -> int | None:
    if text is None:
        return None
    if not (match := _COUNT.fullmatch(text)):
        raise ValueError(f"{text[:40]!r} is not a block count, device or stream: write a plain integer")
    return int(match[1])


def _times(cells: list[str], convert: Callable[[str], Any], what: str, lines: Sequence[int]) -> list[Any]:
    """A column of times as numbers, with None for `N/A` and its like."""
    known = [None if cell in _UNKNOWN else cell for cell in cells]
    try:
        values = [cell and convert(cell) for cell in number_formats.with_decimal_points(known)]
        for index, value in enumerate(values):
            if value and value >= 2**63:
                raise number_formats.CellError(index, "is too large to be in microseconds: correct it")
    except number_formats.CellError as error:
        cell = cells[error.index][:40]
        raise ValueError(f"line {lines[error.index]}: the {what} {cell!r} {error}") from None
    return values


def _starts(cells: list[str], duration_us: pd.Series, lines: Sequence[int]) -> pd.Series:
    if "" in cells and not _UNKNOWN.issuperset(cells):
        for cell, has_duration, line in zip(cells, duration_us.notna(), lines, strict=True):
            if has_duration and not cell:
                raise ValueError(
                    f"line {line} has no start time: if it is a total, delete it, and if not, write N/A"
                )
    starts = _times(cells, lambda text: round(Decimal(text) * 1000), "start time", lines)
    # Microseconds since 1970 have 16 digits, of which a spreadsheet keeps 15.
    if any(starts) and all(start >= 10**18 and start % 10**4 == 0 for start in starts if start):
        warnings.warn(
            "a spreadsheet has rounded the start times to 15 digits or fewer, so start_ns is left unknown: "
            "read the profiler's own file to keep them",
            stacklevel=5,
        )
        starts = [None] * len(starts)
    return integer_column(starts)
