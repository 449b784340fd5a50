"""A product for autograd, `torch.func` and `torch.compile`. Its gradient is the transpose's product."""

import weakref
from typing import Any

import torch

from kernelbook.runtime.torch.custom_ops import custom_op
from kernelbook.runtime.torch.modes import is_traced
from kernelbook.runtime.torch.torch_private import has_memory, may_use_launch_cache
from kernelbook.spmv.product import vectors
from kernelbook.spmv.product.pair import Pair, pair_of


def through_torch(
    key: int, side: bool, shape: tuple[int, int], x: Any, out: Any, alpha: float, beta: float
) -> torch.Tensor:
    if not (isinstance(x, torch.Tensor) and (out is None or isinstance(out, torch.Tensor))):
        raise TypeError("one of x and out is a torch tensor and the other is not: use one library")
    rows, columns = shape
    vectors.require_shape(x.shape, "x", (columns, *x.shape[1:2]), shape)
    if out is not None:
        if torch.is_grad_enabled() and (x.requires_grad or out.requires_grad):
            raise ValueError("out= cannot be differentiated: leave it out, or call under torch.no_grad()")
        vectors.require_shape(out.shape, "out", (rows, *x.shape[1:2]), shape)
        if out.dtype != x.dtype or out.device != x.device:
            raise TypeError("out must have the dtype and device of x")
    if torch.compiler.is_compiling() or type(x) not in (torch.Tensor, torch.nn.Parameter):  # a stand-in
        y = _through_ops(x, key, side, rows)
    else:
        y = _differentiable(x, pair := pair_of(key), side, pair.updates)
    y = y if alpha == 1 else alpha * y
    return y if out is None else out.copy_(y if beta == 0 else y + beta * out)


def _product(x: torch.Tensor, pair: Pair, side: bool) -> torch.Tensor:
    y = pair.again(side, x, None, 1.0, 0.0) if may_use_launch_cache() else None
    return pair.multiply(side, x.resolve_neg()) if y is None else y


def _require_unchanged(pair: Pair, updates: int) -> None:
    if updates != pair.updates:
        raise RuntimeError(
            "the plan has been updated since the product whose gradient this is: call backward() before "
            "update(), or keep a plan for each set of values"
        )


def _differentiable(x: torch.Tensor, pair: Pair, side: bool, updates: int) -> torch.Tensor:
    _require_unchanged(pair, updates)
    return (_Watched if is_traced(x) or not has_memory(x) else _Eager).apply(x, pair, side, updates)


def _transposed(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    pair, side, updates = ctx.plan
    return _differentiable(grads[0], pair, not side, updates), None, None, None


class _Eager(torch.autograd.Function):
    """It goes round the dispatcher and `setup_context`, each of which costs more than the launch."""

    backward = staticmethod(_transposed)

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, pair: Pair, side: bool, updates: int) -> torch.Tensor:
        ctx.plan = pair, side, updates
        return _product(x, pair, side)


class _Watched(torch.autograd.Function):
    """For `torch.func`, which cannot differentiate a custom op."""

    backward, generate_vmap_rule = staticmethod(_transposed), True

    @staticmethod
    def forward(x: torch.Tensor, pair: Pair, side: bool, updates: int) -> torch.Tensor:
        return product_op(x, pair.key, side, pair.shape[side])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.plan = inputs[1:]


def _through_ops(x: torch.Tensor, key: int, side: bool, rows: int) -> torch.Tensor:
    if torch.is_grad_enabled() and x.requires_grad:
        return recorded_op(x, None, key, side, rows)[0]
    return product_op(x, key, side, rows)


@custom_op("spmv")
def product_op(x: torch.Tensor, key: int, side: bool, rows: int) -> torch.Tensor:
    return _product(x, pair_of(key), side)


@custom_op("spmv_recorded", tags=(torch.Tag.cudagraph_unsafe,))
def recorded_op(
    x: torch.Tensor, ticket: torch.Tensor | None, key: int, side: bool, rows: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The product, and a ticket for its gradient: a compiled backward pass is handed nothing but tensors.

    A ticket counts the plan's updates so far, and keeps the plan alive.
    """
    pair = pair_of(key)
    if ticket is not None:
        _require_unchanged(pair, int(ticket))
    issued = torch.tensor(pair.updates, device="cpu")
    weakref.finalize(issued.untyped_storage(), id, pair).atexit = False
    return _product(x, pair, side), issued


@product_op.register_fake
def _empty(x: torch.Tensor, key: int, side: bool, rows: int) -> torch.Tensor:
    return x.new_empty((rows, *x.shape[1:]))


@recorded_op.register_fake
def _empty_with_ticket(x: torch.Tensor, ticket: Any, *plan: Any) -> tuple[torch.Tensor, torch.Tensor]:
    return _empty(x, *plan), torch.empty((), dtype=torch.int64, device="cpu")


@product_op.register_vmap
def _batched(
    info: Any, axes: tuple[int, ...], x: torch.Tensor, key: int, side: bool, rows: int
) -> tuple[Any, int]:
    """A batch is more columns."""
    x = x.movedim(axes[0], -1)
    return _through_ops(x.flatten(1), key, side, rows).unflatten(1, x.shape[1:]), x.ndim - 1


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, torch.Tensor]) -> None:
    x, _, key, side, _ = inputs
    ctx.save_for_backward(output[1])
    ctx.transpose = key, not side, x.shape[0]


def _backward(ctx: Any, grad: torch.Tensor, _: Any) -> tuple[torch.Tensor | None, ...]:
    return recorded_op(grad, *ctx.saved_tensors, *ctx.transpose)[0], None, None, None, None


recorded_op.register_autograd(_backward, setup_context=_save)
