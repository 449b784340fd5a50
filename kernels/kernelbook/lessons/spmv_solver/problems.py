"""The heat-flow systems that the chapter on conjugate gradients solves, and the check of a solution."""

import math
from typing import Any

import numpy as np
import scipy.sparse

from kernelbook.runtime.arrays.transfer import to_host


def heat(*sides: int, varying: bool = False) -> tuple[Any, np.ndarray]:
    """A and b for a grid of cells whose walls are held at zero, with a random source of heat in each.

    Every face conducts 1, which makes A the Laplacian. If `varying`, each conducts from 1/2 to 2.
    """
    rng, size = np.random.default_rng(0), math.prod(sides)
    b, middle, beside = rng.uniform(-1, 1, size), np.zeros(size), {}
    for axis, side in enumerate(sides):
        shape = (math.prod(sides[:axis]), side + 1, step := math.prod(sides[axis + 1 :]))
        faces = 2 ** rng.uniform(-1, 1, shape) if varying else np.ones(shape)
        middle += (faces[:, :-1] + faces[:, 1:]).ravel()
        faces[:, -1] = 0  # a wall, with no cell beyond it
        beside[step] = beside[-step] = -faces[:, 1:].ravel()[:-step]
    return scipy.sparse.diags_array([middle, *beside.values()], offsets=[0, *beside], format="csr"), b


def true_residual(A: Any, x: Any, b: np.ndarray) -> float:
    """The length of b - A x over that of b, worked out on the host in fp64."""
    return float(np.linalg.norm(b - A @ to_host(x).astype(np.float64)) / np.linalg.norm(b))
