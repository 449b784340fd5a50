import dataclasses

import numpy as np
import pytest

from kernelbook.spmv import as_matrix
from kernelbook.spmv.matrix import limits


@pytest.fixture(scope="module")
def matrix(with_lengths):
    return as_matrix(with_lengths([3, 0, 200, 5, 1]))


@pytest.fixture(scope="session")
def whole(with_lengths):
    """Empty rows, a long one, and no entry in the first 20 columns. Sums of its values are exact."""
    A = with_lengths([0, 3, 1, 0, 0, 70, 5, 33, 2, 1100, 4, 0], 1200)
    A.indices += 20
    A.data = np.random.default_rng(0).permutation(A.nnz).astype(np.float32) - 500.5
    return type(A)((2 * A.data, A.indices, A.indptr), (12, 1220))


@pytest.fixture
def small():
    """Makes arrays of small whole numbers."""
    rng = np.random.default_rng(0)
    return lambda *shape, dtype=np.float32: rng.integers(-3, 4, shape).astype(dtype)


@pytest.fixture
def on_card(monkeypatch):
    """Makes every later design be sized for a card that differs from an H100 in the given ways."""

    def use(**differences):
        card = dataclasses.replace(limits.H100, **differences)
        monkeypatch.setattr(limits, "target_card", lambda device: card)

    return use
