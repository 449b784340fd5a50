"""Defining and calling the library's torch custom ops. Importing this imports torch."""

from collections.abc import Callable
from typing import Any

import torch

from kernelbook.runtime.torch.modes import refuse_forward_mode

_LIBRARY = torch.library.Library("kernelbook", "FRAGMENT")


def custom_op(name: str, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`torch.library.custom_op` for `kernelbook::name`, which writes to no input and refuses forward mode.

    torch gives a custom op a zero tangent without a word. The library's functions check for tangents, but a
    program that was exported or traced calls the op directly, so the op has to check too.
    """

    def define(function: Callable[..., Any]) -> Any:
        op = torch.library.custom_op(f"kernelbook::{name}", function, mutates_args=(), **options)
        for key in "AutogradCPU", "AutogradCUDA":
            own_kernel = torch.library.get_kernel(f"kernelbook::{name}", key)
            _LIBRARY.impl(name, _refusing_tangents(own_kernel), key, with_keyset=True)
        return op

    return define


def _refusing_tangents(kernel: Any) -> Callable[..., Any]:
    def autograd_kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        refuse_forward_mode(torch, (x for arg in args for x in (arg if type(arg) is list else [arg])))
        return kernel.call_boxed(keys, *args, **kwargs)

    return autograd_kernel


def call_with_out(op: Callable[..., Any], inputs: list[Any], out: Any, *args: Any, **option: Any) -> Any:
    """Call `op(*args, **option)`, an elementwise op of the tensors `inputs`, and copy the result to any
    `out`.

    Pass the op's option by name. Inductor's disk cache finds a backward by the text of the forward call, and
    for a call without the name it may hold one of release 0.1's, whose 16-bit gradients are wrong.
    """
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
