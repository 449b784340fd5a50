"""Sparse matrix times vector, after AlphaSparse (Du et al., SC 2022).

A `design` names `templates` and their parameters. `stages` takes a `matrix` through `converting`, `blocking`,
`layouts` and `formats` as the design says, and `codegen` writes its kernels. The result is a `Plan`.
`tuning` chooses the design, by heuristics or by search, and `race` times a plan against cuSPARSE.
"""

from kernelbook.spmv.building import build, load
from kernelbook.spmv.cg.solver import cg
from kernelbook.spmv.converting import cuts_at_lengths
from kernelbook.spmv.matrix.sources import as_matrix
from kernelbook.spmv.plan import Plan
from kernelbook.spmv.templates import TEMPLATES
from kernelbook.spmv.tuning.tuner import tune

__all__ = ["TEMPLATES", "Plan", "as_matrix", "build", "cg", "cuts_at_lengths", "load", "tune"]
