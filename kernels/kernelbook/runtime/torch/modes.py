"""Whether torch has to see a call, because it is differentiating, compiling or tracing.

Such a call goes through a torch custom op. torch's dispatcher costs more than a launch, so all others skip
it.
"""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar

from kernelbook.runtime.torch.torch_private import is_intercepting, may_be_in_forward_mode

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
    disabled: Callable[Arguments, Returned] | None = None

    @functools.wraps(function)
    def outside_the_graph(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        nonlocal disabled
        # Not `is_compiling`, which is false in a frame that torch.compile skips while it traces those inside.
        if "torch._dynamo" not in sys.modules:
            return function(*args, **kwargs)
        if disabled is None:
            disabled = sys.modules["torch"].compiler.disable(function)
        return disabled(*args, **kwargs)

    return outside_the_graph
