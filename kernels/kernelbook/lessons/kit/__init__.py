"""The helpers that all chapters share, for checking, timing and showing kernels.

Their cells import these names.
"""

from kernelbook.checks.compare import round_once, same_bits, ulp_distance
from kernelbook.checks.inputs import cases
from kernelbook.checks.inputs.values import every_value, random_values
from kernelbook.lessons.kit import diagrams, mapping, show, speed
from kernelbook.lessons.kit.inspection import accesses, bound, compiled, launches, loads, opcodes
from kernelbook.lessons.kit.rungs import Rung, check
from kernelbook.lessons.kit.targets import verdicts
from kernelbook.runtime.arrays.dtypes import bfloat16, bits, float16, float32
from kernelbook.runtime.arrays.transfer import aligned_copy, as_torch, to_device, to_host
from kernelbook.runtime.compile.toolkit import preload_nvrtc
from kernelbook.runtime.gpu import available as has_gpu
from kernelbook.runtime.gpu import card

preload_nvrtc()  # before CuPy first compiles, or it may take another CUDA's NVRTC, which torch has loaded

__all__ = [
    "Rung",
    "accesses",
    "aligned_copy",
    "as_torch",
    "bfloat16",
    "bits",
    "bound",
    "card",
    "cases",
    "check",
    "compiled",
    "diagrams",
    "every_value",
    "float16",
    "float32",
    "has_gpu",
    "launches",
    "loads",
    "mapping",
    "opcodes",
    "random_values",
    "round_once",
    "same_bits",
    "show",
    "speed",
    "to_device",
    "to_host",
    "ulp_distance",
    "verdicts",
]
