"""What `kb.add_n` must compute, in plain NumPy. The tests compare every kernel with this."""

from collections.abc import Sequence

import numpy as np


def add_n_reference(xs: Sequence[np.ndarray]) -> np.ndarray:
    """Left to right. The 16-bit types are added in float32 and rounded once, at the end."""
    total = xs[0].astype(np.float32 if xs[0].itemsize == 2 else xs[0].dtype)
    with np.errstate(all="ignore"):
        for x in xs[1:]:
            total += x
        return total.astype(xs[0].dtype)
