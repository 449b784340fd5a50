"""The table of sizes on the audit's reference page, made from the constants that the audit uses."""

from collections.abc import Iterable, Iterator

from kernelbook.checks import inspection
from kernelbook.checks.inputs import cases, shaped, signature


def _listed(sizes: Iterable[int]) -> str:
    return "; ".join(f"{size:,}" for size in sizes)


def audit_sizes() -> Iterator[tuple[str, ...]]:
    yield "size", "values"
    yield "tails", _listed(cases.LENGTHS)
    yield "waves, in elements", _listed(cases.WAVES)
    yield "widths", _listed(shaped.WIDTHS + shaped.VOCABULARIES)
    yield "widths of the extreme rows", _listed(shaped.PATTERN_WIDTHS)
    yield "numbers of rows", _listed(shaped.HEIGHTS)
    yield "waves, in rows", _listed(shaped.WAVES)
    yield "the most elements that `sizes` may ask of an array", f"{signature.MOST_ELEMENTS:,}"
    yield "the most elements that are timed", f"{inspection.TIMED_ELEMENTS:,}"
    yield "the longest that one input may take without a GPU", f"{inspection.SLOWEST_SECONDS} s"
