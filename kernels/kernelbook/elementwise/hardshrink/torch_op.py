"""Hardshrink as a torch custom op, for autograd and `torch.compile`."""

from typing import Any

import numpy as np
import torch

from kernelbook.elementwise.gradients import eager, gradient_of
from kernelbook.elementwise.hardshrink.operation import HARDSHRINK
from kernelbook.elementwise.hardshrink.reference import round_lambda
from kernelbook.runtime.profiler_hook import dtype_name
from kernelbook.runtime.torch.tracking import call_op, traced


def through_torch(x: Any, out: Any, lambd: float) -> torch.Tensor:
    if out is None and not traced(x):
        return _eager(x, lambd)
    return call_op(hardshrink_op, [x], out, x, lambd=lambd)


@torch.library.custom_op("kernelbook::hardshrink", mutates_args=())
def hardshrink_op(x: torch.Tensor, lambd: float) -> torch.Tensor:
    return HARDSHRINK.apply(x, None, lambd)


@gradient_of(HARDSHRINK, "(Tensor grad, Tensor x, float lambd) -> Tensor")
def hardshrink_gradient(grad: torch.Tensor, x: torch.Tensor, lambd: float) -> torch.Tensor:
    lambd = float(round_lambda(lambd, np.dtype(dtype_name(x.dtype))))
    if x.is_cuda and isinstance(x.numel(), int):  # torch's own cannot be traced with symbolic shapes
        return torch.ops.aten.hardshrink_backward(grad, x, lambd)
    # At a NaN, torch's CPU kernel gives 0 in its vector loop and the gradient in its tail.
    return grad.masked_fill(x.abs() <= lambd, 0)


def _save(ctx: Any, inputs: tuple[torch.Tensor, float], output: torch.Tensor) -> None:
    ctx.save_for_backward(inputs[0])
    ctx.lambd = inputs[1]


def _backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
    return hardshrink_gradient(grad, ctx.saved_tensors[0], ctx.lambd), None


hardshrink_op.register_fake(lambda x, lambd: torch.empty_like(x))
hardshrink_op.register_vmap(lambda info, dims, x, lambd: (hardshrink_op(x, lambd), dims[0]))
hardshrink_op.register_autograd(_backward, setup_context=_save)
_eager = eager("kernelbook::hardshrink", lambda x, lambd: HARDSHRINK.apply(x, None, lambd), _save, _backward)
