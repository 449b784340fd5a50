"""Tanh as a torch custom op, for autograd and `torch.compile`."""

import torch

from kernelbook.elementwise.gradients import gradient_of, register_unary
from kernelbook.elementwise.tanh.operation import TANH


@gradient_of(TANH, "(Tensor grad, Tensor y) -> Tensor", False)
def tanh_gradient(grad: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """`y` is the result of the forward pass."""
    return torch.ops.aten.tanh_backward(grad, y)


through_torch = register_unary(
    TANH, option="bool approx", saves="output", gradient=lambda grad, y, approx: tanh_gradient(grad, y)
)
