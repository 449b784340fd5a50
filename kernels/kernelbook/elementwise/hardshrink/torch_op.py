"""Hardshrink as a torch custom op, for autograd and `torch.compile`."""

import numpy as np
import torch

from kernelbook.elementwise.gradients import gradient_of, register_unary
from kernelbook.elementwise.hardshrink.operation import HARDSHRINK
from kernelbook.elementwise.hardshrink.reference import round_lambda
from kernelbook.runtime.profiler_hook import dtype_name


@gradient_of(HARDSHRINK, "(Tensor grad, Tensor x, float lambd) -> Tensor")
def hardshrink_gradient(grad: torch.Tensor, x: torch.Tensor, lambd: float) -> torch.Tensor:
    lambd = float(round_lambda(lambd, np.dtype(dtype_name(x.dtype))))
    if x.is_cuda and isinstance(x.numel(), int):  # torch's own cannot be traced with symbolic shapes
        return torch.ops.aten.hardshrink_backward(grad, x, lambd)
    # At a NaN, torch's CPU kernel gives 0 in its vector loop and the gradient in its tail.
    return grad.masked_fill(x.abs() <= lambd, 0)


through_torch = register_unary(HARDSHRINK, option="float lambd", saves="input", gradient=hardshrink_gradient)
