"""Reading a CSV column of numbers that a spreadsheet may have given decimal commas or thousands separators.

`1,234` alone could be either, so the whole column decides, and one that stays ambiguous is an error.
"""

import re
from collections.abc import Sequence

_GROUPING = "'\N{RIGHT SINGLE QUOTATION MARK} \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_PLAIN = re.compile(r"[0-9]+(\.[0-9]+)?")


class CellError(ValueError):
    """A fault in one cell of a column."""

    def __init__(self, index: int, complaint: str) -> None:
        super().__init__(complaint)
        self.index = index


class _NumberFormat:
    """One locale's way to write a number: its decimal mark, and its separator of thousands."""

    def __init__(self, mark: str, separator: str) -> None:
        whole = rf"[0-9]+|[1-9][0-9]{{0,2}}([{separator}{_GROUPING}][0-9]{{3}})+"
        self.pattern = re.compile(rf"\+?(({whole})([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][-+]?[0-9]{{1,2}})?")
        self.to_plain = str.maketrans(mark, ".", separator + _GROUPING)

    def first_mismatch(self, cells: Sequence[str | None]) -> int | None:
        return next((i for i, cell in enumerate(cells) if cell and not self.pattern.fullmatch(cell)), None)


_POINT, _COMMA = _NumberFormat(".", ","), _NumberFormat(",", ".")


def with_decimal_points(cells: Sequence[str | None]) -> Sequence[str | None]:
    """The cells with a decimal point and no grouping. The column as a whole decides what a comma means."""
    if all(map(_PLAIN.fullmatch, filter(None, cells))):
        return cells
    point, comma = _POINT.first_mismatch(cells), _COMMA.first_mismatch(cells)
    if point is not None and comma is not None:
        raise CellError(max(point, comma), "is not a time written like the others: correct it")
    if point is None and comma is None:
        for index, cell in enumerate(cells):
            if cell and "," in cell:
                raise CellError(
                    index, "has a comma that could mark decimals or thousands: save it with a decimal point"
                )
    number_format = _POINT if point is None else _COMMA
    return [cell and cell.translate(number_format.to_plain) for cell in cells]
