"""Makes a `Unary` function known to torch: its custom op, its autograd formula, and its gradient's kernel.

A gradient is a custom op too, so that it has the same bits when torch compiles it. Inductor computes 16-bit
floats in float32 and skips the roundings between the steps that it fuses, so it would compare an unrounded
input with an unrounded threshold. It cannot look inside a custom op.
"""

from collections.abc import Callable
from typing import Any, Literal

import torch

from kernelbook.elementwise.gpu import geometry
from kernelbook.elementwise.unary import Unary
from kernelbook.runtime import profiler_hook
from kernelbook.runtime.arrays import operands
from kernelbook.runtime.arrays.views import view
from kernelbook.runtime.launch.cache_entries import CheckedCall
from kernelbook.runtime.launch.launch_cache import LaunchCache
from kernelbook.runtime.torch.custom_ops import call_with_out, custom_op
from kernelbook.runtime.torch.modes import is_traced
from kernelbook.runtime.torch.torch_private import may_use_launch_cache

TensorFunction = Callable[..., torch.Tensor]


def register_unary(
    function: Unary, *, option: str, saves: Literal["input", "output"], gradient: TensorFunction
) -> TensorFunction:
    """Define the op `kernelbook::<name>`, and return the `through_torch` that `Unary.apply` takes.

    Args:
        function: What the op computes.
        option: Its option as the op's schema declares it, such as "float lambd".
        saves: Which tensor the gradient is computed from.
        gradient: Takes the incoming gradient, the saved tensor and the option.
    """
    option_name = option.split()[1]

    def forward(x: torch.Tensor, value: Any) -> torch.Tensor:
        return function.apply(x, None, value)

    def save(ctx: Any, inputs: tuple[torch.Tensor, Any], output: torch.Tensor) -> None:
        ctx.save_for_backward(inputs[0] if saves == "input" else output)
        ctx.option = inputs[1]

    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradient(grad, ctx.saved_tensors[0], ctx.option), None

    op = custom_op(function.name, schema=f"(Tensor x, {option}) -> Tensor")(forward)
    op.register_fake(lambda x, value: torch.empty_like(x))
    op.register_vmap(lambda info, dims, x, value: (op(x, value), dims[0]))
    op.register_autograd(backward, setup_context=save)
    in_eager_mode = eager_autograd(f"kernelbook::{function.name}", forward, save, backward)

    def through_torch(x: Any, out: Any, value: Any) -> torch.Tensor:
        if out is None and not is_traced(x):
            return in_eager_mode(x, value)
        return call_with_out(op, [x], out, x, **{option_name: value})

    return through_torch


def eager_autograd(
    name: str, forward: TensorFunction, save: Callable[..., None], backward: Callable[..., Any]
) -> TensorFunction:
    """An `autograd.Function` that does what a custom op would. It skips the dispatcher, which costs 20 us."""

    def run(ctx: Any, *inputs: Any) -> torch.Tensor:
        save(ctx, inputs, output := forward(*inputs))
        return output

    methods = {"forward": staticmethod(run), "backward": staticmethod(backward)}
    function: Any = type(name, (torch.autograd.Function,), methods)
    return function.apply


def gradient_of(function: Unary, schema: str, *defaults: Any) -> Callable[[TensorFunction], TensorFunction]:
    """Decorates a gradient written in torch's ops, `formula(grad, saved, *options)`, to run a kernel on a
    GPU.

    The kernel is `GradientOf<functor>`, which must give the formula's bits.

    Args:
        function: Whose gradient it is.
        schema: The formula's arguments and result, as torch declares an op's.
        defaults: The option for `function.functor`, if the formula takes none.
    """
    name, cache = f"{function.name}_gradient", LaunchCache()
    profiler_range = profiler_hook.range_maker(name, f"{function.name.capitalize()}Grad", inputs=2)

    def by_kernel(grad: torch.Tensor, saved: torch.Tensor, *options: Any) -> torch.Tensor | None:
        """None for tensors that the kernel cannot take."""
        if not may_use_launch_cache():
            return None
        if (result := cache.launch(options, (saved, grad), None)) is not None:
            return result
        if not saved.is_cuda or not saved.numel() or is_traced(grad) or is_traced(saved):
            return None
        try:
            inputs = view(saved), view(grad)
            operands.require_alike(inputs[1], "grad", inputs[0], "saved")
        except (TypeError, ValueError, RuntimeError):  # batched, sparse or lazily negated, which torch can do
            return None
        views, dtype = (*inputs, inputs[0].empty()), inputs[0].dtype
        c_type, state = function.functor(dtype, *options, *defaults)
        planner = geometry.ElementwisePlanner(function.source, f"GradientOf<{c_type}>", state, dtype)
        spec = planner.launch_spec(views)
        with profiler_range(*views):
            spec.run(views)
        call = CheckedCall(views, allocates=True, specs=[spec], profiler_range=profiler_range)
        cache.add(options, call, planner)
        return views[-1].array

    def decorate(formula: TensorFunction) -> TensorFunction:
        def with_strides_of_saved(grad: torch.Tensor, saved: torch.Tensor, *options: Any) -> torch.Tensor:
            """Compiled code relies on the strides that the op's fake implementation gave."""
            if (result := by_kernel(grad, saved, *options)) is not None:
                return result
            result, promised = formula(grad, saved, *options), torch.empty_like(saved, device="meta")
            return result if result.stride() == promised.stride() else torch.empty_like(saved).copy_(result)

        op = custom_op(name, schema=schema)(with_strides_of_saved)
        op.register_fake(lambda grad, saved, *options: torch.empty_like(saved))

        def gradient(grad: torch.Tensor, saved: torch.Tensor, *options: Any) -> torch.Tensor:
            # A second derivative needs the formula's own graph. torch.compile never asks for one.
            if torch.is_grad_enabled():
                return formula(grad, saved, *options)
            if type(grad) is not torch.Tensor or torch.compiler.is_compiling():
                return op(grad, saved, *options)
            result = by_kernel(grad, saved, *options)
            return formula(grad, saved, *options) if result is None else result

        return gradient

    return decorate
