"""Whether torch has to see a call, because it is differentiating, compiling or tracing.

Such a call goes through a torch custom op. torch's dispatcher costs more than a launch, so all others skip
it.
"""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar

from kernelbook.runtime.torch.torch_private import (
    is_inside_torch_compile,
    is_intercepting,
    may_be_in_forward_mode,
)

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


def needs_torch_op(*arrays: Any) -> bool:
    """Whether a call on these arrays, of any library or None, must be made known to torch."""
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    tensor, any_tensor, wanted = torch.Tensor, False, False
    for array in arrays:
        if type(array) is not tensor:
            if array is None or not isinstance(array, tensor):
                continue
            wanted = wanted or type(array) is not torch.nn.Parameter  # a subclass may have its own dispatch
        any_tensor = True
        if array.requires_grad and torch.is_grad_enabled():
            wanted = True
    if not any_tensor:
        return False
    refuse_forward_mode(torch, arrays)
    return wanted or is_intercepting(torch)


def refuse_forward_mode(torch: Any, values: Iterable[Any]) -> None:
    """Raise if a tensor among the values has a tangent, which a kernel would silently leave out."""
    if may_be_in_forward_mode(torch):
        unpack = torch.autograd.forward_ad.unpack_dual
        if any(isinstance(each, torch.Tensor) and unpack(each).tangent is not None for each in values):
            raise ValueError("forward-mode differentiation is not supported: use backward()")


def is_traced(array: Any) -> bool:
    """Whether the array may be a tracer's placeholder for a tensor, with no memory of its own."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(array, torch.Tensor):
        return False
    return is_intercepting(torch) or type(array) not in (torch.Tensor, torch.nn.Parameter)


def graph_break(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """`torch.compiler.disable` without importing torch: torch.compile runs the function as plain Python."""
    disabled: list[
        Callable[Arguments, Returned]
    ] = []  # not a `nonlocal`, whose update torch.compile can lose

    def outside_the_graph(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        if "torch._dynamo" not in sys.modules or not is_inside_torch_compile():
            return function(*args, **kwargs)
        if not disabled:
            disabled.append(sys.modules["torch"].compiler.disable(function))
        return disabled[0](*args, **kwargs)

    # torch.compile limits its recompilations for each code object, so the wrappers must not share one.
    outside_the_graph.__code__ = outside_the_graph.__code__.replace()
    return functools.wraps(function)(outside_the_graph)
