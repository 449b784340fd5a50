"""Tell a profiler what a kernel worked on, and read the profile back."""

from kernelbook.profiling.reading import read
from kernelbook.profiling.reporting import report
from kernelbook.profiling.summary.comparison import compare
from kernelbook.profiling.summary.drawing import draw
from kernelbook.profiling.summary.summarising import Summary, summarise

__all__ = ["Summary", "compare", "draw", "read", "report", "summarise"]
