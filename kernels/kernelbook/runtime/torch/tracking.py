"""When torch has to see a call, because it is differentiating, compiling or tracing.

Its dispatcher costs more than a launch does, so every other call goes round it.
"""

import sys
from collections.abc import Callable
from typing import Any

from kernelbook.runtime.torch.torch_private import in_forward_mode, is_watching


def tracked(*arrays: Any) -> bool:
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    tensor, any_tensor, wanted = torch.Tensor, False, False
    for array in arrays:
        if type(array) is not tensor:
            if array is None or not isinstance(array, tensor):
                continue
            wanted = wanted or type(array) is not torch.nn.Parameter
        any_tensor = True
        if array.requires_grad and torch.is_grad_enabled():
            wanted = True
    if not any_tensor:
        return False
    if in_forward_mode(torch):
        unpack = torch.autograd.forward_ad.unpack_dual
        if any(isinstance(array, tensor) and unpack(array).tangent is not None for array in arrays):
            raise ValueError("forward-mode differentiation is not supported: use backward()")
    return wanted or is_watching(torch)


def traced(array: Any) -> bool:
    """Whether it may be only a stand-in for a tensor, with no memory of its own."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(array, torch.Tensor):
        return False
    return is_watching(torch) or type(array) not in (torch.Tensor, torch.nn.Parameter)


def call_op(op: Callable[..., Any], inputs: list[Any], out: Any, *args: Any, **option: Any) -> Any:
    """Call a torch custom op over the tensors `inputs`, and put the result in `out` if that is given.

    Pass its option by name. Inductor's disk cache finds a backward by the text of the forward call, and for a
    call without the name it may hold one of release 0.1's, whose 16-bit gradients are wrong.
    """
    torch = sys.modules["torch"]
    tensors = inputs if out is None else [*inputs, out]
    if not all(isinstance(tensor, torch.Tensor) for tensor in tensors):
        raise TypeError("some of the arrays are torch tensors and some are not: use one library")
    if out is None:
        return op(*args, **option)
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        raise ValueError("out= cannot be differentiated: leave it out, or call under torch.no_grad()")
    first = inputs[0]
    if out.dtype != first.dtype:
        raise TypeError(f"out has dtype {out.dtype} and the input {first.dtype}: convert one of them")
    if out.shape != first.shape or out.device != first.device:
        raise ValueError("out must have the shape and device of the input")
    return out.copy_(op(*args, **option))
