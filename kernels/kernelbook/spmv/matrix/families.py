"""Generators of eight families of test matrix, at any size. Each makes a pattern; `generate` adds values."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sparse
from scipy.spatial import KDTree

from kernelbook.spmv.matrix import limits
from kernelbook.spmv.matrix.sources import value_type

#: Takes a rough number of non-zeros and a random generator, and returns a SciPy sparse matrix.
PatternGenerator = Callable[[int, np.random.Generator], Any]

SMALLEST = 100  # non-zeros
_QUARTERS = (0.57, 0.19, 0.19, 0.05)  # the chance that R-MAT picks each quadrant, as in Graph500


def generate(family: str, nonzeros: int, dtype: Any = np.float32, seed: int = 0) -> sparse.csr_array:
    """A matrix of one of the `FAMILIES`, with about that many non-zeros, each between 0.5 and 1.5 in size.

    >>> generate("stencil_5", 500).shape
    (100, 100)
    """
    if family not in FAMILIES:
        raise ValueError(f"there is no family {family!r}: choose from {', '.join(FAMILIES)}")
    if not SMALLEST <= nonzeros <= limits.MAX_INDEX:
        raise ValueError(f"nonzeros is {nonzeros:,}: pass from {SMALLEST} to {limits.MAX_INDEX:,}")
    rng = np.random.default_rng(seed)
    return with_random_values(FAMILIES[family](int(nonzeros), rng), value_type(dtype), rng)


def with_random_values(A: Any, dtype: Any, rng: np.random.Generator) -> sparse.csr_array:
    pattern = sparse.csr_array(A, copy=True)
    pattern.sum_duplicates()
    values = rng.uniform(-1, 1, pattern.nnz)
    values += np.copysign(0.5, values)
    indices = pattern.indices.astype(np.int32), pattern.indptr.astype(np.int32)
    return sparse.csr_array((values.astype(dtype), *indices), pattern.shape)


def stencil_5(nonzeros: int, rng: np.random.Generator) -> Any:
    """A 2-D grid: each point and its four neighbours."""
    line = _line(round((nonzeros / 5) ** (1 / 2)))
    return sparse.kronsum(line, line, format="csr")


def stencil_27(nonzeros: int, rng: np.random.Generator) -> Any:
    """A 3-D grid: each point and the 26 around it."""
    line = _line(round((nonzeros ** (1 / 3) + 2) / 3))
    return functools.reduce(functools.partial(sparse.kron, format="coo"), [line] * 3)


def geometric(nonzeros: int, rng: np.random.Generator) -> Any:
    """Random points in a square, each joined to the 13 or so nearest."""
    return _neighbours(nonzeros // 13, 2, 13, rng)


def block_fem(nonzeros: int, rng: np.random.Generator) -> Any:
    """Random points in a cube with 22 neighbours, and a dense 3 x 3 block for each pair, as in elasticity."""
    points = max(nonzeros // (9 * 23), 3)
    pairs = _neighbours(points, 3, 22, rng) + sparse.eye_array(points, dtype=bool)
    return sparse.kron(pairs, np.ones((3, 3), bool), format="coo")


def power_law(nonzeros: int, rng: np.random.Generator) -> Any:
    """An R-MAT graph with shuffled vertices: a few hubs, and many rows that are short or empty."""
    levels = round(math.log2(nonzeros / 16))
    rows, columns = np.zeros((2, nonzeros), np.int32)
    for _ in range(levels):
        quarter = rng.choice(np.arange(4, dtype=np.int8), nonzeros, p=_QUARTERS)
        rows, columns = 2 * rows + quarter // 2, 2 * columns + quarter % 2
    shuffled = rng.permutation(2**levels)
    return _pattern(shuffled[rows], shuffled[columns], (2**levels, 2**levels))


def circuit(nonzeros: int, rng: np.random.Generator) -> Any:
    """Rows of about five entries near the diagonal, and a dozen that hold a sixth of all the entries."""
    size = nonzeros // 6
    local = np.repeat(np.arange(size), rng.poisson(4, size))
    near = np.clip(local + rng.normal(0, 40, local.size).astype(int), 0, size - 1)
    rails = np.repeat(rng.choice(size, 12, replace=False), size // 12)
    rows = np.concatenate([np.arange(size), local, rails])
    return _pattern(
        rows, np.concatenate([np.arange(size), near, rng.integers(0, size, rails.size)]), (size, size)
    )


def wide_lp(nonzeros: int, rng: np.random.Generator) -> Any:
    """A linear programme's constraints: a few long, uneven rows over 250 times as many random columns."""
    height = round(math.sqrt(nonzeros))
    weights = rng.lognormal(0, 1, height)
    rows = np.repeat(np.arange(height), rng.multinomial(nonzeros, weights / weights.sum()))
    return _pattern(rows, rng.integers(0, 250 * height, nonzeros), (height, 250 * height))


def mycielski(nonzeros: int, rng: np.random.Generator) -> Any:
    """The Mycielski graph nearest in size. Each has three times the entries of the one before."""
    graph = sparse.coo_array(np.array([[False, True], [True, False]]))
    while graph.nnz * math.sqrt(3) < nonzeros:
        hub = sparse.coo_array(np.ones((graph.shape[0], 1), bool))
        graph = sparse.block_array([[graph, graph, None], [graph, None, hub], [None, hub.T, None]])
    return graph


FAMILIES: dict[str, PatternGenerator] = {
    pattern.__name__: pattern
    for pattern in (stencil_5, stencil_27, geometric, block_fem, power_law, circuit, wide_lp, mycielski)
}


def _line(points: int) -> Any:
    return sparse.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(points, points))


def _pattern(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> Any:
    return sparse.coo_array((np.ones(rows.size, bool), (rows, columns)), shape)


def _neighbours(count: int, dimensions: int, degree: int, rng: np.random.Generator) -> Any:
    """Points in the order of a k-d tree, which keeps most neighbours near in number as well."""
    points = rng.random((count, dimensions))
    points = points[KDTree(points).indices]
    unit_ball = math.pi ** (dimensions / 2) / math.gamma(dimensions / 2 + 1)
    radius = (degree / count / unit_ball) ** (1 / dimensions)
    low, high = KDTree(points).query_pairs(radius, output_type="ndarray").T
    return _pattern(np.concatenate([low, high]), np.concatenate([high, low]), (count, count))
