"""What a reader passed over in a file, told once for each kind of fault."""

import warnings
from collections import Counter

_MOST_KINDS = 20


class Remarks:
    def __init__(self, text: str) -> None:
        self._text = text
        self._first: dict[str, tuple[int, str]] = {}
        self._counts: Counter[str] = Counter()

    def line(self, place: int) -> int:
        return self._text.count("\n", 0, place) + 1

    def add(self, kind: str, place: int, message: str) -> None:
        if kind not in self._first and len(self._first) >= _MOST_KINDS:
            kind = "the rest"
        self._first.setdefault(kind, (place, message))
        self._counts[kind] += 1

    def warn(self, stacklevel: int) -> None:
        for kind, (place, message) in self._first.items():
            more = f" (and {self._counts[kind] - 1:,} more)" if self._counts[kind] > 1 else ""
            warnings.warn(f"line {self.line(place)}{more}: {message}", stacklevel=stacklevel + 1)
