"""The table of sizes on the audit's reference page, made from the constants that the audit uses."""

from collections.abc import Iterable, Iterator

from kernelbook.checks import gpu_suite, runner, suite
from kernelbook.checks.inputs import cases, shaped, signature


def _listed(sizes: Iterable[int]) -> str:
    return "; ".join(f"{size:,}" for size in sizes)


def audit_sizes() -> Iterator[tuple[str, ...]]:
    yield "size", "values"
    yield "tails", _listed(cases.LENGTHS)
    yield "waves, in elements", _listed(cases.WAVES)
    yield "widths", _listed(shaped.WIDTHS)
    yield "model sizes", _listed(shaped.MODEL_WIDTHS)
    yield "widths of the extreme rows", _listed(shaped.EXTREME_WIDTHS)
    yield "numbers of rows", _listed(shaped.HEIGHTS)
    yield "waves, in rows", "; ".join(f"{count:,} of width {width:,}" for count, width in shaped.WAVES)
    yield "the most elements that `sizes` may ask of an array", f"{signature.MOST_ELEMENTS:,}"
    yield "the most elements that are timed", f"{gpu_suite.TIMED_ELEMENTS:,}"
    yield "the most elements at which an input is always run", f"{runner.ALWAYS_RUN_ELEMENTS:,}"
    yield "the emulator's steps for one larger input", f"{runner.STEPS_PER_CASE:,}"
    yield "the emulator's steps for the input past a grid's cap", f"{suite.STEPS_PAST_GRID_CAP:,}"
    yield "the emulator's steps for all the replays of a dtype", f"{gpu_suite.REPLAY_STEPS:,}"
