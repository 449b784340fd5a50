"""What `kb.tanh` must compute, in plain NumPy. The tests compare every kernel with this."""

import numpy as np

from kernelbook.checks.compare import round_once
from kernelbook.checks.inputs.values import every_value
from kernelbook.runtime.arrays.dtypes import bits

_TABLES: dict[np.dtype, np.ndarray] = {}


def tanh_reference(x: np.ndarray) -> np.ndarray:
    """Tanh in float64, rounded once to the dtype of `x`."""
    with np.errstate(invalid="ignore"):
        return round_once(np.tanh(x.astype(np.float64)), x.dtype)


def correct_patterns(dtype: np.dtype) -> np.ndarray:
    """For a 16-bit type, the bits of each answer, indexed by the bits of its input."""
    if dtype not in _TABLES:  # never replaced, since compiled code holds its address
        _TABLES.setdefault(dtype, bits(tanh_reference(every_value(dtype))))
    return _TABLES[dtype]
