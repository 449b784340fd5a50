"""The one hook for profilers: an op announces what it is about to work on."""

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from kernelbook.runtime.torch import torch_private

_SILENCE = contextlib.nullcontext()


class Shaped(Protocol):
    """A View, or an array of any library."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> Any: ...


#: From the arrays of a call, of which the result is last, to what `announce` gives for it.
Announcer = Callable[..., contextlib.AbstractContextManager[object]]

listening = torch_private.is_profiling


def announcer(name: str, op_type: str, inputs: int, stored: Sequence[Shaped] = ()) -> Announcer:
    """For an op of the library's that reads `stored`, and then the first so many arrays of its call."""
    return lambda *arrays: announce(f"kernelbook.{name}", op_type, (*stored, *arrays[:inputs]), arrays[-1:])


def announce(
    name: str,
    op_type: str,
    inputs: Sequence[Shaped],
    outputs: Sequence[Shaped],
    blocks: int | None = None,
    stream: int | None = None,
) -> contextlib.AbstractContextManager[object]:
    """A context for the launches of one op. The trace has its facts if `record_shapes` is on.

    torch records neither outputs nor other libraries' arrays, so the facts go in as text, under the names
    and in the syntax of msprof's columns. Stand-in tensors repeat the shapes for torch's own tables.
    """
    if not listening():
        return _SILENCE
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
