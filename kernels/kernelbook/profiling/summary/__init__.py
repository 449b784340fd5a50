"""What a table of tasks says: where the time went, why, and what changed between two profiles."""

from kernelbook.profiling.summary.formatting import readable

__all__ = ["readable"]
