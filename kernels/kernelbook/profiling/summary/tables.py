"""Tables as text for a terminal."""

from typing import Any

import pandas as pd

from kernelbook.runtime.text import printable

_SHOWN_CHARACTERS = 60
_FORMATS = {
    **dict.fromkeys(("calls", "before_calls", "after_calls"), "{:,}"),
    **dict.fromkeys(("device", "step"), "{}"),
    **dict.fromkeys(("share", "roof_share", "limit_ratio"), "{:.1%}"),
    **dict.fromkeys(("nominal_gb_per_s", "at_least_gb_per_s"), "{:,.1f}"),
    "change_us": "{:+,.3f}",
}


def as_text(rows: pd.DataFrame, most: int | None = None, out_of: int = 0) -> str:
    """Aligned columns: text to the left, numbers to the right."""
    columns, out_of, rows = [], out_of or len(rows), rows[:most]
    for name, values in rows.items():
        numeric = pd.api.types.is_numeric_dtype(values)
        style = _FORMATS.get(str(name), "{:,.3f}") if numeric else "{}"
        cells = [str(name), *(cell(value, style) for value in values)]
        width = max(map(len, cells))
        columns.append([each.rjust(width) if numeric else each.ljust(width) for each in cells])
    lines = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
    if out_of > len(rows):
        lines.append(f"and {out_of - len(rows):,} more, which kb.profiling.summarise gives")
    return "\n".join(lines)


def cell(value: Any, style: str, width: int = _SHOWN_CHARACTERS) -> str:
    if pd.isna(value):
        return "?"
    text = printable(style.format(value)).replace("\n", " ")
    half = width // 2
    return text if len(text) <= width else f"{text[: half - 3]}...{text[-half:]}"
