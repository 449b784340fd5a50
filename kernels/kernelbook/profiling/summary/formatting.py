"""Formatting a summary's tables for a reader: shapes as text, and aligned columns for a terminal."""

from typing import Any

import pandas as pd

from kernelbook.profiling.tensors import Shape
from kernelbook.runtime.text import printable

_SHOWN_CHARACTERS = 60
_FORMATS = {
    **dict.fromkeys(("calls", "untimed", "before_calls", "after_calls"), "{:,}"),
    **dict.fromkeys(("device", "step"), "{}"),
    **dict.fromkeys(("share", "roof_share", "limit_ratio"), "{:.1%}"),
    **dict.fromkeys(("nominal_gb_per_s", "at_least_gb_per_s"), "{:,.1f}"),
    "change_us": "{:+,.3f}",
}


def as_text(rows: pd.DataFrame, most: int | None = None, out_of: int = 0) -> str:
    """Up to `most` rows in aligned columns. `out_of` is the full count, if `rows` is already cut short."""
    columns, out_of, rows = [], out_of or len(rows), rows[:most]
    for name, values in rows.items():
        numeric = pd.api.types.is_numeric_dtype(values)
        style = _FORMATS.get(str(name), "{:,.3f}") if numeric else "{}"
        cells = [str(name), *(format_cell(value, style) for value in values)]
        width = max(map(len, cells))
        columns.append([each.rjust(width) if numeric else each.ljust(width) for each in cells])
    lines = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
    if out_of > len(rows):
        lines.append(f"and {out_of - len(rows):,} more, which kb.profiling.summarise gives")
    return "\n".join(lines)


def format_cell(value: Any, style: str, width: int = _SHOWN_CHARACTERS) -> str:
    """One value on one line: `?` if it is missing, and without its middle if it is wider than `width`."""
    if pd.isna(value):
        return "?"
    text = printable(style.format(value)).replace("\n", " ")
    half = width // 2
    return text if len(text) <= width else f"{text[: half - 3]}...{text[-half:]}"


def readable(rows: pd.DataFrame) -> pd.DataFrame:
    """Rows with each side's shapes and dtypes as one column of text, such as `float32[8,4] float32[4]`."""
    shown = rows.copy()
    for role in "input", "output":
        shapes, dtypes = f"{role}_shapes", f"{role}_dtypes"
        shown[shapes] = list(map(_tensors, rows[shapes], shown.pop(dtypes)))
    return shown.rename(columns={"input_shapes": "inputs", "output_shapes": "outputs"})


def _tensors(shapes: tuple[Shape, ...] | None, dtypes: tuple[str | None, ...] | None) -> str | None:
    if shapes is None:
        return None
    names = dtypes if dtypes and len(dtypes) == len(shapes) else [None] * len(shapes)
    each = (f"{name or ''}[{','.join(map(str, shape))}]" for name, shape in zip(names, shapes, strict=True))
    return " ".join(each) or "none"
