"""The proof that `rational_tanh` rounds correctly on any card that keeps the PTX manual's promise."""

from pathlib import Path

import numpy as np

from kernelbook.checks.compare import ulp_distance
from kernelbook.checks.inputs.values import every_value
from kernelbook.elementwise.gpu.geometry import THREADS
from kernelbook.elementwise.tanh.reference import tanh_reference
from kernelbook.runtime.arrays.dtypes import C_NAMES
from kernelbook.runtime.arrays.transfer import to_device, to_host
from kernelbook.runtime.launch.kernel import Kernel

PROOF_SOURCE = Path(__file__).with_name("proof.cu")


def misrounded(dtype: np.dtype, ulps: int, source: str | Path = PROOF_SOURCE) -> np.ndarray:
    """The inputs, of all 65,536, that come out wrong when the reciprocal is `ulps` off."""
    x = every_value(dtype)
    y = to_device(x[::-1])
    kernel = Kernel(source, f"with_reciprocal_off<PairOf<{C_NAMES[dtype]}>::Type>")
    kernel(x.size // 2 // THREADS, THREADS, (to_device(x), y, ulps))
    return x[ulp_distance(to_host(y), tanh_reference(x)) > 0]
