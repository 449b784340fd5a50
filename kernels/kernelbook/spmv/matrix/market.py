"""The reader of Matrix Market files, which also takes the variations that real programs write.

SciPy's reader is not used, because it stops quietly at the first character of a number that it does not
know: 2,5 reads as 2, and 1.5D+02 as 1.5. `numpy.loadtxt` either parses all of a number or raises.
"""

import bisect
import itertools
import math
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import scipy.sparse

from kernelbook.runtime.arrays.views import HOST
from kernelbook.runtime.text import printable
from kernelbook.spmv.matrix import archives, limits

#: At any point, a file may have run to `archives.SPARE_BYTES` plus this much for each entry so far.
MAX_BYTES_AN_ENTRY = 256
_BLOCK = 2**18  # characters that are parsed at a time, which is also the limit on a line
_MEMORY_FOR_AN_ENTRY = 96  # bytes, at the peak of reading and converting

#: The types to try for each field. Many programs call their values integers and then write fractions.
_FIELDS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("real", "double", "float"), ("f8",)),
    **dict.fromkeys(("integer", "unsigned-integer"), ("i8", "f8")),
    "pattern": (),
}
_BANNER_WORDS = {
    "object": ("matrix",),
    "format": ("coordinate", "array"),
    "field": (*_FIELDS, "complex"),
    "symmetry": ("general", "symmetric", "skew-symmetric", "hermitian"),
}
_DATA_LINE = re.compile(r"^[^\S\n]*+[^%\s].*", re.MULTILINE)
_BARE_EXPONENT = re.compile(r"(\.\d++)([-+]\d{3})\b")  # Fortran drops the letter to fit a third digit
_NONZERO_NUMBER = re.compile(r"[-+]?[0.]*+[1-9]")

_LineNumbers = range | np.ndarray


class _Header(NamedTuple):
    shape: tuple[int, int]
    entries: int  # in the file, before any mirroring
    indices: tuple[str, ...]  # the names of those that start each entry's line; the format "array" has none
    field: str
    symmetry: str


class _Block(NamedTuple):
    """Some whole lines of the file."""

    first: int  # the line number of the first
    text: str

    def data_lines(self) -> np.ndarray:
        """The line numbers of the lines that are not blank or comments."""
        lines = enumerate(self.text.split("\n"), self.first)
        return np.array([number for number, line in lines if _DATA_LINE.match(line)])

    def fault(self, number: int, cause: str) -> ValueError:
        line = self.text.split("\n")[number - self.first].strip()
        return ValueError(f"line {number:,} is {line[:80]!r}, {cause}")


def read(
    path: str | os.PathLike[str], admit: limits.SizeCheck = limits.require_indexable
) -> scipy.sparse.coo_array:
    """The matrix in a file, which `archives` may have to unpack. A symmetric one is mirrored.

    `admit` is given the shape and the count of entries in the header, and may refuse them by raising.
    """
    path = Path(path)
    with path.open("rb") as file:
        try:
            with archives.text_of(file, path) as text:
                return _parse(text, admit)
        except ValueError as error:
            cause = str(error)
        except archives.DAMAGE as error:
            cause = f"{error}: it is damaged, or not packed as its name says, so fetch it again or rename it"
    raise ValueError(printable(f"cannot read {path} as Matrix Market: {cause}"))


def _parse(text: IO[str], admit: limits.SizeCheck) -> scipy.sparse.coo_array:
    blocks = _Blocks(text)
    header, rest = _header(blocks)
    (rows, columns), entries = header.shape, header.entries
    limits.require_indexable(header.shape, entries)
    admit(header.shape, min(entries, rows * columns) if header.indices else 0)  # an array's zeros are dropped
    limits.require_memory(_MEMORY_FOR_AN_ENTRY * entries, HOST, "the size in its header", "check the header")

    pieces, lines = [], []
    for block in itertools.chain([rest], blocks):
        piece, numbers = _entries(block, header)
        if blocks.entries + len(numbers) > entries:
            cause = f"past the {entries:,} entries that its header declares: correct the header"
            raise block.fault(numbers[entries - blocks.entries], cause)
        blocks.entries += len(numbers)
        pieces.append(piece)
        lines.append(numbers)
    if blocks.entries < entries:
        raise ValueError(
            f"it ends at line {blocks.lines:,}, after {blocks.entries:,} of the {entries:,} entries that its "
            "header declares: fetch it again if it was cut short, or correct the header"
        )
    arrays = [np.concatenate(each) for each in zip(*pieces, strict=True)]
    del pieces
    if not header.indices:
        arrays = _array_entries(arrays[0], header)
    if header.symmetry != "general":
        _require_one_triangle(arrays[0], arrays[1], lines, header.symmetry)
        arrays = _mirrored(arrays, header.symmetry)
    return scipy.sparse.coo_array((arrays[2], (arrays[0], arrays[1])), header.shape)


class _Blocks(Iterator[_Block]):
    """Reads a text block by block, and refuses it once it is too long for the `entries` found so far."""

    def __init__(self, text: IO[str]) -> None:
        self._text, self._length = text, 0
        self.lines = self.entries = 0

    def __next__(self) -> _Block:
        text, end = self._text.read(_BLOCK), self._text.readline(_BLOCK)
        if not text:
            raise StopIteration
        block = _Block(self.lines + 1, (text + end).removesuffix("\n"))
        self.lines += block.text.count("\n") + 1
        self._length += len(text) + len(end)
        if len(end) == _BLOCK and not end.endswith("\n"):
            raise block.fault(self.lines, "and is far too long: pass a text file with one entry to a line")
        if self._length > archives.SPARE_BYTES + MAX_BYTES_AN_ENTRY * self.entries:
            raise ValueError(
                f"by line {self.lines:,} it is far too long for the {self.entries:,} entries so far: "
                "take out the comments and blank space"
            )
        return block


def _header(blocks: _Blocks) -> tuple[_Header, _Block]:
    """The header, and the lines that follow it in the same block."""
    start = next(blocks, _Block(1, ""))
    form, field, symmetry = _banner(start)
    for block in itertools.chain([start], blocks):
        if found := _DATA_LINE.search(block.text):
            break
    else:
        raise ValueError(f"it ends at line {blocks.lines:,}, before its size: fetch it again")
    number = block.first + block.text.count("\n", 0, found.start())
    names = ("rows", "columns", "entries") if form == "coordinate" else ("rows", "columns")
    words = found[0].partition("%")[0].split()
    if len(words) != len(names) or not all(re.fullmatch(r"\+?[0-9]{1,30}", word) for word in words):
        raise block.fault(number, f"where the size belongs: write its {', '.join(names)} as whole numbers")
    rows, columns, *count = map(int, words)
    if symmetry != "general" and rows != columns:
        raise block.fault(number, f"which is not square, so it cannot be {symmetry}: call it general")
    in_array = {"general": rows * columns, "skew-symmetric": math.comb(rows, 2)}.get(symmetry)
    entries = count[0] if count else math.comb(rows + 1, 2) if in_array is None else in_array
    header = _Header((rows, columns), entries, ("row", "column") if count else (), field, symmetry)
    return header, _Block(number + 1, block.text[found.end() + 1 :])


def _banner(block: _Block) -> tuple[str, str, str]:
    """The format, the field and the symmetry."""
    text = block.text.lstrip()
    number = block.first + block.text.count("\n", 0, len(block.text) - len(text))
    words = text.partition("\n")[0].lower().lstrip("%").split()
    if not text.startswith("%") or len(words) < 5 or words[0] != "matrixmarket":
        example = "%%MatrixMarket matrix coordinate real general"
        raise block.fault(number, f"and not a banner: start the file, as UTF-8 text, with one like {example}")
    for word, (name, known) in zip(words[1:], _BANNER_WORDS.items(), strict=False):
        if word not in known:
            raise block.fault(number, f"and its {name} is unknown: write one of {', '.join(known)}")
    form, field, symmetry = words[2:5]
    if field == "complex":
        raise block.fault(
            number, "so its values are complex, and a plan's are real: save each part by itself"
        )
    if (form, field) == ("array", "pattern"):
        raise block.fault(number, "and an array must have values: call it real, or coordinate")
    return form, field, symmetry


def _entries(block: _Block, header: _Header) -> tuple[list[np.ndarray], _LineNumbers]:
    """A block's entries, as arrays of 0-based indices (if any) and of values; and each one's line number."""
    text = block.text.replace("D", "e").replace("d", "e")  # Fortran's exponent for doubles
    lines = text.split("\n")
    if (table := _table(lines, header)) is None:
        lines = _BARE_EXPONENT.sub(r"\1e\2", text).split("\n")
        table = _table(lines, header)
    if table is None:
        bad = bisect.bisect(
            range(len(lines)), False, key=lambda last: _table(lines[: last + 1], header) is None
        )
        raise block.fault(block.first + bad, _what_a_line_needs(header))
    numbers = range(block.first, block.first + len(lines)) if table.size == len(lines) else block.data_lines()

    arrays = []
    for name, count in zip(header.indices, header.shape, strict=False):
        for entry in np.flatnonzero((table[name] < 1) | (table[name] > count))[:1]:
            cure = "correct the header" if table[name][entry] else "add 1 to indices that count from 0"
            raise block.fault(numbers[entry], f"and its {name}s run from 1 to {count:,}: {cure}")
        arrays.append(table[name].astype(np.int32) - 1)
    values = np.ones(table.size) if header.field == "pattern" else table["value"].copy()
    for entry in np.flatnonzero((values == 0) | np.isinf(values)).tolist():
        if _NONZERO_NUMBER.match(lines[numbers[entry] - block.first].split()[len(arrays)]):
            raise block.fault(numbers[entry], "and float64 cannot hold its value: scale the matrix")
    return [*arrays, values], numbers


def _table(lines: list[str], header: _Header) -> np.ndarray | None:
    """The lines as a structured array, or None if any is not an entry, a comment or blank."""
    indices = [(name, "i8") for name in header.indices]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # that there are no entries
        warnings.simplefilter("error", DeprecationWarning)  # or NumPy 2.2 reads 1.5 as the integer 1
        for fields in [[*indices, ("value", each)] for each in _FIELDS[header.field]] or [indices]:
            try:
                return np.loadtxt(lines, fields, comments="%", ndmin=1)
            except ValueError:
                continue
    return None


def _what_a_line_needs(header: _Header) -> str:
    if header.field == "pattern":
        return "and a pattern has just a row and a column: write two whole numbers, or call the file real"
    indices = "a row and a column as whole numbers, then " if header.indices else ""
    return f"and not an entry: write {indices}one value such as -1.5e3, with no commas"


def _array_entries(values: np.ndarray, header: _Header) -> list[np.ndarray]:
    """Rows, columns and values from the format "array", which lists each column, or its lower part."""
    places = np.flatnonzero(values)
    if header.symmetry == "general":
        columns, rows = np.divmod(places, header.shape[0])
    else:
        below = int(header.symmetry == "skew-symmetric")
        columns, rows = (each[places] for each in np.triu_indices(header.shape[0], below))
    return [rows, columns, values[places]]


def _require_one_triangle(
    rows: np.ndarray, columns: np.ndarray, lines: list[_LineNumbers], symmetry: str
) -> None:
    if (rows < columns).any() and (rows > columns).any():
        places = np.maximum(rows, columns).astype(np.int64) << 32 | np.minimum(rows, columns)
        for place in np.intersect1d(places[rows < columns], places[rows > columns])[:1]:
            row, column = (int(index) + 1 for index in divmod(place, 2**32))
            entries = [int(np.argmax((places == place) & side)) for side in (rows > columns, rows < columns)]
            lower, upper = (next(itertools.islice(itertools.chain(*lines), each, None)) for each in entries)
            raise ValueError(
                f"it is {symmetry} and has both ({row}, {column}) and ({column}, {row}), at line {lower:,} "
                f"and line {upper:,}, so each would count twice: keep one triangle, or call it general"
            )


def _mirrored(arrays: list[np.ndarray], symmetry: str) -> list[np.ndarray]:
    rows, columns, values = arrays
    off = rows != columns
    images = values[off]
    if symmetry == "skew-symmetric":
        images = -(images.astype(float) if (images == -(2**63)).any() else images)  # 2^63 is no int64
    return [np.concatenate(pair) for pair in ((rows, columns[off]), (columns, rows[off]), (values, images))]
