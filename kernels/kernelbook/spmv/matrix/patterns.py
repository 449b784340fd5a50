"""The sparsity pattern's digest, by which `load` and `update` check that a matrix suits a plan."""

from typing import NamedTuple

from kernelbook.spmv.matrix.csr import Matrix
from kernelbook.spmv.matrix.device_scope import device_scope


class Pattern(NamedTuple):
    """Identifies a matrix's shape and the positions of its non-zeros."""

    digest: str
    nonzeros: int | None  # None from a file of format 1

    @classmethod
    def of(cls, matrix: Matrix) -> "Pattern":
        with device_scope(matrix.device):
            return cls(matrix.pattern, matrix.nonzeros)

    def require(self, matrix: Matrix, made: str) -> None:
        """Raise unless the matrix has this pattern. `made` begins the message, as in "the plan was built"."""
        if self.digest != self.of(matrix).digest:
            raise self.mismatch(matrix, made)

    def mismatch(self, matrix: Matrix, made: str) -> ValueError:
        found = "A is {:,} x {:,} with {:,} non-zeros".format(*matrix.shape, matrix.nonzeros)
        if self.nonzeros is None:
            counts = f"{found}, and a file of format 1 holds no count"
        elif self.nonzeros == matrix.nonzeros:
            counts = f"it had {self.nonzeros:,} non-zeros, and {found}, but in another shape or other places"
        else:
            counts = f"it had {self.nonzeros:,} non-zeros, and {found}"
        return ValueError(
            f"{made} for another pattern than A's: {counts}. Zeros may have been dropped, as by sums "
            "of sparse matrices and by conversion from dense: keep them as entries, or build a new plan"
        )
