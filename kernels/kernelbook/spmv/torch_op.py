"""A plan's product as a torch op, for autograd, `torch.func`, `torch.compile` and `torch.export`.

The gradient of A x is the transpose's product, so it is right only until the plan is next updated. The
forward pass therefore saves the plan's version, which counts its updates, and the backward pass checks it.
"""

import weakref
from typing import Any, NoReturn

import torch

from kernelbook.runtime.torch.custom_ops import custom_op
from kernelbook.runtime.torch.modes import is_traced, refuse_forward_mode
from kernelbook.runtime.torch.torch_private import has_memory, may_use_launch_cache
from kernelbook.spmv.plan_state import PlanState, state_with_key
from kernelbook.spmv.product.validation import require_shape

_LIBRARY = torch.library.Library("kernelbook", "FRAGMENT")


def multiply(
    x: Any, out: Any, *, key: int, transposed: bool, shape: tuple[int, int], alpha: float, beta: float
) -> torch.Tensor:
    """`Plan.__call__` for tensors that torch is differentiating or tracing. The ints may be symbolic."""
    if not (isinstance(x, torch.Tensor) and (out is None or isinstance(out, torch.Tensor))):
        raise TypeError("one of x and out is a torch tensor and the other is not: use one library")
    rows, columns = shape
    require_shape(x.shape, "x", wanted=(columns, *x.shape[1:2]), matrix=shape)
    if out is not None:
        if torch.is_grad_enabled() and (x.requires_grad or out.requires_grad):
            raise ValueError("out= cannot be differentiated: leave it out, or call under torch.no_grad()")
        require_shape(out.shape, "out", wanted=(rows, *x.shape[1:2]), matrix=shape)
        if out.dtype != x.dtype or out.device != x.device:
            raise TypeError("out must have the dtype and device of x")
    y = (
        product_op(x, key, transposed, rows)
        if is_traced(x)
        else _eager_product(x, state_with_key(key), transposed)
    )
    y = y if alpha == 1 else alpha * y
    return y if out is None else out.copy_(y if beta == 0 else y + beta * out)


def _launch(x: torch.Tensor, state: PlanState, transposed: bool) -> torch.Tensor:
    y = state.launch_cached(transposed, x, None, 1.0, 0.0) if may_use_launch_cache() else None
    return state.multiply(transposed, x.resolve_neg()) if y is None else y


def _require_version(state: PlanState, version: int) -> None:
    if version != state.version():
        raise RuntimeError(
            "the plan has been updated since the product whose gradient this is: call backward() before "
            "update(), or keep a plan for each set of values"
        )


def _eager_product(x: torch.Tensor, state: PlanState, transposed: bool) -> torch.Tensor:
    if is_traced(x) or not has_memory(x):  # a gradient may be batched or traced where x was not
        return product_op(x, state.key, transposed, state.shape[transposed])
    return _EagerProduct.apply(x, state, transposed)


class _EagerProduct(torch.autograd.Function):
    """For plain tensors. It avoids the dispatcher and `setup_context`, each slower than the launch."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, state: PlanState, transposed: bool) -> torch.Tensor:
        ctx.product = state, transposed, state.version()
        return _launch(x, state, transposed)

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        state, transposed, version = ctx.product
        _require_version(state, version)
        return _eager_product(grads[0], state, not transposed), None, None


@torch.library.custom_op("kernelbook::spmv", mutates_args=())
def product_op(x: torch.Tensor, key: int, transposed: bool, rows: int) -> torch.Tensor:
    """The op that a traced program calls. Whenever a gradient is wanted, it hands over to `versioned_op`."""
    return _launch(x, state_with_key(key), transposed)


@custom_op("spmv_versioned", tags=(torch.Tag.cudagraph_unsafe,))
def versioned_op(
    x: torch.Tensor, version: torch.Tensor | None, key: int, transposed: bool, rows: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The product, and the plan's version as a tensor, since a compiled backward pass is given nothing else.

    That tensor also keeps the plan alive. A backward pass gives it back as `version`, to be checked. A CUDA
    graph would replay the product without the check, so the op is kept out of torch's graphs.
    """
    state = state_with_key(key)
    if version is not None:
        _require_version(state, int(version))
    current = torch.tensor(state.version(), device="cpu")
    weakref.finalize(current.untyped_storage(), id, state).atexit = False
    return _launch(x, state, transposed), current


@product_op.register_fake
def _fake_product(x: torch.Tensor, key: int, transposed: bool, rows: int) -> torch.Tensor:
    return x.new_empty((rows, *x.shape[1:]))


@versioned_op.register_fake
def _fake_versioned(x: torch.Tensor, version: Any, *plan: Any) -> tuple[torch.Tensor, torch.Tensor]:
    return _fake_product(x, *plan), torch.empty((), dtype=torch.int64, device="cpu")


class _VersionedProduct(torch.autograd.Function):
    """The derivative and batching rule of `versioned_op`, in the one form that `torch.func` accepts."""

    @staticmethod
    def forward(x: torch.Tensor, version: Any, key: int, transposed: bool, rows: int) -> Any:
        return versioned_op(x, version, key, transposed, rows)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, torch.Tensor]) -> None:
        x, _, key, transposed, _ = inputs
        ctx.save_for_backward(output[1])
        ctx.transpose = key, not transposed, x.shape[0]

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return versioned_op(grads[0], *ctx.saved_tensors, *ctx.transpose)[0], None, None, None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> NoReturn:
        raise ValueError("forward-mode differentiation is not supported: use backward()")

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], x: torch.Tensor, version: Any, *plan: Any) -> Any:
        """A batch of vectors is multiplied as the columns of one matrix."""
        x = x.movedim(axes[0], -1)
        columns = x.flatten(1)
        y, version = versioned_op(columns, version, *plan)
        return (y.unflatten(1, x.shape[1:]), version), (x.ndim - 1, None)


versioned_op.register_autograd(_VersionedProduct.backward, setup_context=_VersionedProduct.setup_context)


def _hand_over_for_gradients(dispatch_key: str) -> None:
    """An exported program holds `product_op` if its example needed no gradient, but a later input may."""
    without_gradient = torch.library.get_kernel("kernelbook::spmv", dispatch_key)

    def kernel(keys: Any, x: torch.Tensor, *plan: Any) -> Any:
        refuse_forward_mode(torch, [x])
        if torch.is_grad_enabled() and x.requires_grad:
            return versioned_op(x, None, *plan)[0]
        return without_gradient.call_boxed(keys, x, *plan)

    _LIBRARY.impl("spmv", kernel, dispatch_key, with_keyset=True)


for _dispatch_key in "AutogradCPU", "AutogradCUDA":
    _hand_over_for_gradients(_dispatch_key)

# `torch.func` cannot differentiate a custom op, so under its transforms the ops become an autograd.Function.
_TRANSFORMS = "FuncTorchDynamicLayerFrontMode"
_LIBRARY.impl("spmv", lambda x, *plan: _VersionedProduct.apply(x, None, *plan)[0], _TRANSFORMS)
_LIBRARY.impl("spmv_versioned", _VersionedProduct.apply, _TRANSFORMS)
