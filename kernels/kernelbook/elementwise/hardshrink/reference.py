"""What `kb.hardshrink` must compute, in plain NumPy. The tests compare every kernel with this."""

import numpy as np


def hardshrink_reference(x: np.ndarray, lambd: float = 0.5) -> np.ndarray:
    """+0.0 where |x| <= lambd, and x elsewhere. A NaN fails the comparison, so it stays."""
    with np.errstate(invalid="ignore"):
        return np.where(np.abs(x) <= round_lambda(lambd, x.dtype), np.zeros_like(x), x)


def round_lambda(lambd: float, dtype: np.dtype) -> np.floating:
    """Lambda in the array's dtype. torch takes the 16-bit types by way of float32, and so do we."""
    return dtype.type(np.float32(lambd) if dtype.itemsize == 2 else lambd)
