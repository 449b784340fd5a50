"""Sparse matrix times vector, after AlphaSparse (Du et al., SC 2022).

A matrix goes through `converting`, `blocking`, `layouts`, `compression` and `code` to become a `Plan`.
`tuning` searches for the fastest, and `solving` puts a plan to work.
"""

from kernelbook.spmv.building import build, load
from kernelbook.spmv.cg.solver import cg
from kernelbook.spmv.converting import cuts_at_lengths
from kernelbook.spmv.matrix.sources import as_matrix
from kernelbook.spmv.plan import Plan
from kernelbook.spmv.templates import TEMPLATES
from kernelbook.spmv.tuning.tuner import tune

__all__ = ["TEMPLATES", "Plan", "as_matrix", "build", "cg", "cuts_at_lengths", "load", "tune"]
