"""`kb.profiling.report`: check a launch's description, and hand it to the profiler of its device."""

import functools
import operator
import re
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from kernelbook.profiling import ascend
from kernelbook.runtime import profiler_hook
from kernelbook.runtime.arrays.views import TORCH, library_of

# torch writes names into its trace unescaped: a quote or a tab ruins the file, and an accent the name.
_NAME = re.compile(r"[ !#-\[\]-~]{1,1024}")


def report(
    name: str,
    inputs: Sequence[Any] = (),
    outputs: Sequence[Any] = (),
    *,
    op_type: str | None = None,
    blocks: int | None = None,
    stream: int | None = None,
) -> AbstractContextManager[object]:
    """A `with` block around one launch, which tells the profiler what the kernel works on.

    Tensors on an Ascend NPU are reported to msprof, which takes CANN 9.1.0; that path has not run on an NPU.
    All others are reported to `torch.profiler`, if it is running with `record_shapes=True`.
    Only shapes and dtypes are read: nothing is copied or waited for.

    Args:
        name: What the profile calls this launch: printable ASCII, without quotes or backslashes.
        inputs: The NumPy, CuPy, Numba or torch arrays that the kernel reads.
        outputs: Those that it writes. List an array that is updated in place in both.
        op_type: The family under which the summary groups it. By default, `name`.
        blocks: How many blocks are launched.
        stream: The stream's handle. By default, an NPU's current stream; a GPU's profiler sees it for itself.

    Raises:
        ValueError: On an NPU, for a shape that msprof would corrupt: a rank over 8, an extent of 0 or
            one past 2**32 - 1.
        RuntimeError: On an NPU, if CANN is missing, old or refuses a call, or inside another report.

    >>> import numpy as np
    >>> import torch
    >>> import kernelbook as kb
    >>> a, b, c = np.ones((3, 1000), np.float32)
    >>> with torch.profiler.profile(record_shapes=True) as profile:
    ...     with kb.profiling.report("vector_add", inputs=[a, b], outputs=[c], op_type="VectorAdd"):
    ...         _ = np.add(a, b, out=c)
    >>> [event.input_shapes for event in profile.events() if event.name == "vector_add"]
    [[[1000], [1000], [1000]]]
    """
    # Checked with no profiler too, so that a mistake does not wait for the one run that matters.
    op_type = name if op_type is None else op_type
    if not (isinstance(name, str) and isinstance(op_type, str)):
        raise TypeError(f"name is {name!r} and op_type {op_type!r}: pass strings")
    _check_names(name, op_type)
    _check_arrays(inputs, "inputs")
    _check_arrays(outputs, "outputs")
    if not (inputs or outputs):
        raise ValueError("there is nothing to report: pass the kernel's arrays as inputs and outputs")
    if blocks is not None:
        blocks = _whole_number(blocks, "blocks")
    if stream is not None:
        stream = _whole_number(stream, "stream")
    if "torch_npu" in sys.modules and any(map(ascend.on_npu, (*inputs, *outputs))):
        return ascend.announce(name, op_type, inputs, outputs, blocks, stream)
    return profiler_hook.op_range(name, op_type, inputs, outputs, blocks, stream)


@functools.lru_cache(maxsize=1024)
def _check_names(*names: str) -> None:
    for name in names:
        if not _NAME.fullmatch(name):
            raise ValueError(
                f"a trace cannot hold the name {name[:80]!r}: "
                "use 1 to 1,024 printable ASCII characters, without double quotes or backslashes"
            )


def _check_arrays(arrays: Sequence[Any], role: str) -> None:
    if not isinstance(arrays, (list, tuple)):
        raise TypeError(f"{role} is a {type(arrays).__name__}: pass a list of arrays, such as [x]")
    for array in arrays:
        kind = library_of(type(array))  # type: ignore[arg-type]
        if kind is TORCH and (array.layout is not sys.modules["torch"].strided or array.is_nested):
            raise TypeError(f"{role} holds a sparse or nested tensor: list the dense tensors inside it")
        if kind is None:
            raise TypeError(f"{role} holds a {type(array).__name__}: pass NumPy, CuPy, Numba or torch arrays")


def _whole_number(value: Any, name: str) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is a {type(value).__name__}: pass one integer") from None
    if not 0 <= number < 2**62:
        raise ValueError(f"{name} is {number}: pass an integer from 0 to 2**62 - 1")
    return number
