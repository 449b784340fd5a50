"""The element types, their names in CUDA C++, and their bit patterns."""

from collections.abc import Collection
from typing import Any

import ml_dtypes
import numpy as np

float16 = np.dtype(np.float16)
bfloat16 = np.dtype(ml_dtypes.bfloat16)
float32 = np.dtype(np.float32)
float64 = np.dtype(np.float64)
int32 = np.dtype(np.int32)
int64 = np.dtype(np.int64)

FLOATS: tuple[np.dtype, ...] = (float16, bfloat16, float32, float64)

C_NAMES: dict[np.dtype, str] = {
    float16: "__half",
    bfloat16: "__nv_bfloat16",
    float32: "float",
    float64: "double",
    int32: "int",
    int64: "long long",
}


def bits(array: Any) -> Any:
    """The same memory of a NumPy or CuPy array, read as unsigned integers."""
    return array.view(f"u{array.dtype.itemsize}")


def require(dtype: np.dtype, allowed: Collection[np.dtype], name: str) -> None:
    if dtype not in allowed:
        choices = ", ".join(map(str, allowed))
        raise TypeError(f"{name} has dtype {dtype}: convert it to {'one of ' * (len(allowed) > 1)}{choices}")
