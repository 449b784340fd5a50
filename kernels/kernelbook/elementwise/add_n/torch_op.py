"""The sum as a torch custom op, for autograd and `torch.compile`.

An op takes only tensors and numbers, so a `Rows` travels in parts: its values among `xs`, its height at the
same place in `heights`, and its lookup as the next of `lookups`.
"""

from collections.abc import Sequence
from typing import Any

import torch

from kernelbook.elementwise.add_n.activations import ACTIVATIONS
from kernelbook.elementwise.add_n.operation import apply
from kernelbook.elementwise.add_n.sorting import sort_rows
from kernelbook.elementwise.add_n.terms import DENSE, Sparse
from kernelbook.elementwise.gradients import eager_autograd
from kernelbook.elementwise.hardshrink.torch_op import hardshrink_gradient
from kernelbook.elementwise.tanh.torch_op import tanh_gradient
from kernelbook.runtime.torch.custom_ops import call_with_out, custom_op
from kernelbook.runtime.torch.modes import is_traced

Tensors = list[torch.Tensor]


def through_torch(xs: Sequence[Any], out: Any, then: str | None) -> torch.Tensor:
    arrays = [x.values if isinstance(x, Sparse) else x for x in xs]
    for position, array in enumerate(arrays):
        if not isinstance(array, torch.Tensor):
            raise TypeError(
                f"xs[{position}] is a {type(array).__name__} among torch tensors: use one library"
            )
    lookups = [x.lookup for x in xs if isinstance(x, Sparse)]
    heights = [x.height if isinstance(x, Sparse) else DENSE for x in xs]
    if out is None and not lookups and not any(map(is_traced, arrays)):
        return _eager(then, *arrays)
    inputs = arrays if out is None else [_empty_result(arrays, lookups, heights, then), *arrays]
    return call_with_out(add_n_op, inputs, out, arrays, lookups, heights, then=then)


@custom_op("add_n")
def add_n_op(xs: Tensors, lookups: Tensors, heights: list[int], then: str | None) -> torch.Tensor:
    unused = iter(lookups)
    parts = [x if h == DENSE else Sparse(x, next(unused), h) for x, h in zip(xs, heights, strict=True)]
    # Inductor's CUDA graphs have a memory pool of their own, and refuse an op that holds on to any of it.
    return apply(parts, None, then, keep_table=False)


@custom_op("sort_rows")
def sort_rows_op(index: torch.Tensor, values: torch.Tensor, height: int) -> torch.Tensor:
    return sort_rows(index, values, height)


def _empty_result(xs: Tensors, lookups: Tensors, heights: list[int], then: str | None) -> torch.Tensor:
    for x, height in zip(xs, heights, strict=True):
        if height == DENSE:
            return torch.empty_like(x)
    return xs[0].new_empty((heights[0], *xs[0].shape[1:]))


def _save(ctx: Any, inputs: tuple[Tensors, Tensors, list[int], str | None], output: torch.Tensor) -> None:
    _, lookups, heights, ctx.then = inputs
    ctx.dense = [height == DENSE for height in heights]
    ctx.save_for_backward(output if ctx.then else None, *lookups)


def _backward(ctx: Any, grad: torch.Tensor) -> tuple[Any, ...]:
    y, *lookups = ctx.saved_tensors
    if ctx.then == "tanh":
        grad = tanh_gradient(grad, y)
    elif ctx.then:  # y is inside the interval just where the sum was, so the sum need not be kept
        grad = hardshrink_gradient(grad, y, ACTIVATIONS[ctx.then].option)
    indices = (rows.scatter(0, positions, rows) for rows, positions in lookups)
    grads = [grad if dense else grad.index_select(0, next(indices)) for dense in ctx.dense]
    return grads, [None] * len(lookups), None, None


def _batched(
    info: Any, dims: Any, xs: Tensors, lookups: Tensors, heights: list[int], then: str | None
) -> tuple[torch.Tensor, int]:
    # The batch goes last, which leaves the rows on axis 0.
    moved = [
        x.unsqueeze(-1).expand(*x.shape, info.batch_size) if dim is None else x.movedim(dim, -1)
        for x, dim in zip(xs, dims[0], strict=True)
    ]
    return add_n_op(moved, lookups, heights, then), moved[0].dim() - 1


def _sort_batched(info: Any, dims: Any, index: torch.Tensor, values: torch.Tensor, height: int) -> Any:
    if dims[0] is not None:
        raise ValueError("vmap cannot batch the index of a Rows: use one index for the whole batch")
    return sort_rows_op(index, values.movedim(dims[1], -1), height), None


_eager = eager_autograd(
    "kernelbook::add_n",
    lambda then, *xs: apply(xs, None, then),
    lambda ctx, inputs, output: _save(ctx, ([], [], [DENSE] * (len(inputs) - 1), inputs[0]), output),
    lambda ctx, grad: (None, *_backward(ctx, grad)[0]),
)
add_n_op.register_fake(_empty_result)
add_n_op.register_vmap(_batched)
add_n_op.register_autograd(_backward, setup_context=_save)
sort_rows_op.register_fake(
    lambda index, values, height: index.new_empty((2, index.numel()), dtype=torch.int64)
)
sort_rows_op.register_vmap(_sort_batched)
