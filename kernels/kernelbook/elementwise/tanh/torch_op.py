"""Tanh as a torch custom op, for autograd and `torch.compile`."""

from typing import Any

import torch

from kernelbook.elementwise.gradients import eager, gradient_of
from kernelbook.elementwise.tanh.operation import TANH
from kernelbook.runtime.torch.tracking import call_op, traced


def through_torch(x: Any, out: Any, approx: bool) -> torch.Tensor:
    if out is None and not traced(x):
        return _eager(x, approx)
    return call_op(tanh_op, [x], out, x, approx=approx)


@torch.library.custom_op("kernelbook::tanh", mutates_args=())
def tanh_op(x: torch.Tensor, approx: bool) -> torch.Tensor:
    return TANH.apply(x, None, approx)


@gradient_of(TANH, "(Tensor grad, Tensor y) -> Tensor", False)
def tanh_gradient(grad: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """`y` is the result of the forward pass."""
    return torch.ops.aten.tanh_backward(grad, y)


def _save(ctx: Any, inputs: tuple[torch.Tensor, bool], output: torch.Tensor) -> None:
    ctx.save_for_backward(output)


def _backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
    return tanh_gradient(grad, ctx.saved_tensors[0]), None


tanh_op.register_fake(lambda x, approx: torch.empty_like(x))
tanh_op.register_vmap(lambda info, dims, x, approx: (tanh_op(x, approx), dims[0]))
tanh_op.register_autograd(_backward, setup_context=_save)
_eager = eager("kernelbook::tanh", lambda x, approx: TANH.apply(x, None, approx), _save, _backward)
