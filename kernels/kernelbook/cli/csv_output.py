"""The commands' CSV output, escaped so that a spreadsheet never takes a name in it for a formula."""

import pandas as pd


def as_csv(rows: pd.DataFrame) -> str:
    """A spreadsheet would run a name that begins like a formula, so such a name gets an apostrophe."""
    texts = (name for name, values in rows.items() if not pd.api.types.is_numeric_dtype(values))
    # Also after a semicolon or a line break, where a spreadsheet in another locale may start a cell.
    guarded = {
        name: rows[name].astype("string").str.replace(r"(^|[;\n])(?=[\s\"]*[-=+@])", r"\1'", regex=True)
        for name in texts
    }
    return rows.assign(**guarded).to_csv(index=False, lineterminator="\n", float_format="%.15g")
