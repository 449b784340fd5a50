"""The ranges through which the library's ops tell torch.profiler their names, shapes and dtypes."""

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from kernelbook.runtime.torch import torch_private

_NO_RANGE = contextlib.nullcontext()


class HasShape(Protocol):
    """A View, or an array of any library."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> Any: ...


#: Takes the arrays of one call, with the result last, and gives that call's `op_range`.
RangeMaker = Callable[..., contextlib.AbstractContextManager[object]]

is_profiling = torch_private.is_profiling


def range_maker(name: str, op_type: str, inputs: int, stored: Sequence[HasShape] = ()) -> RangeMaker:
    """For an op that reads the library's arrays `stored`, and then the call's first `inputs` arrays."""
    return lambda *arrays: op_range(f"kernelbook.{name}", op_type, (*stored, *arrays[:inputs]), arrays[-1:])


def op_range(
    name: str,
    op_type: str,
    inputs: Sequence[HasShape],
    outputs: Sequence[HasShape],
    blocks: int | None = None,
    stream: int | None = None,
) -> contextlib.AbstractContextManager[object]:
    """A profiler range to put round the launches of one op. The trace has its facts if `record_shapes` is on.

    torch records neither outputs nor other libraries' arrays, so the facts go in as text, under the names
    and in the syntax of msprof's columns. Stand-in tensors repeat the shapes for torch's own tables.
    """
    if not is_profiling():
        return _NO_RANGE
    facts: dict[str, str | int | None] = {"OP Type": op_type, "Block Num": blocks, "Stream": stream}
    for role, tensors in ("Input", inputs), ("Output", outputs):
        facts[f"{role} Shapes"] = ";".join([",".join(map(str, tensor.shape)) for tensor in tensors])
        facts[f"{role} Data Types"] = ";".join([dtype_name(tensor.dtype) for tensor in tensors])
        facts[f"{role} Formats"] = ";".join(["ND"] * len(tensors))
    torch = sys.modules["torch"]
    stand_ins = [
        tensor if isinstance(tensor, torch.Tensor) else _stand_in(tensor.shape, dtype_name(tensor.dtype))
        for tensor in (*inputs, *outputs)
    ]
    known = {key: value for key, value in facts.items() if value is not None}
    return torch_private.profiled_range(name, stand_ins, known)


@functools.lru_cache(maxsize=256)
def dtype_name(dtype: Any) -> str:
    """`float32` for NumPy's and for torch's."""
    return getattr(dtype, "name", None) or str(dtype).removeprefix("torch.")


@functools.lru_cache(maxsize=1024)
def _stand_in(shape: tuple[int, ...], dtype: str) -> Any:
    """A tensor with no memory, made out of the profiler's sight. None for a dtype that torch lacks."""
    torch = sys.modules["torch"]
    if not isinstance(getattr(torch, dtype, None), torch.dtype):
        return None
    with torch_private.unprofiled():
        return torch.empty(shape, dtype=getattr(torch, dtype), device="meta")
