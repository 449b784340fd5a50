"""Autograd for the elementwise functions: quick in eager mode, and with the same bits when torch compiles it.

Inductor computes 16-bit floats in float32, and skips the roundings between the steps that it fuses. It would
compare an unrounded input with an unrounded threshold. It cannot look into a custom op.
"""

from collections.abc import Callable
from typing import Any

import torch

from kernelbook.elementwise.gpu import geometry
from kernelbook.elementwise.unary import Unary
from kernelbook.runtime import profiler_hook
from kernelbook.runtime.arrays import operands
from kernelbook.runtime.arrays.views import view
from kernelbook.runtime.launch.launch_cache import Repeats
from kernelbook.runtime.torch.torch_private import undisturbed
from kernelbook.runtime.torch.tracking import traced

Formula = Callable[..., torch.Tensor]


def eager(name: str, forward: Formula, save: Callable[..., None], backward: Callable[..., Any]) -> Formula:
    """What a custom op does for autograd, without the dispatcher, which costs more than the launch."""

    def run(ctx: Any, *inputs: Any) -> torch.Tensor:
        save(ctx, inputs, output := forward(*inputs))
        return output

    methods = {"forward": staticmethod(run), "backward": staticmethod(backward)}
    function: Any = type(name, (torch.autograd.Function,), methods)
    return function.apply


def gradient_of(function: Unary, schema: str, *defaults: Any) -> Callable[[Formula], Formula]:
    """Decorates `formula(grad, saved, *options)`, whose bits `GradientOf<functor>` gives on a GPU.

    `defaults` is the function's option, if the formula takes none.
    """
    name, repeats = f"{function.name}_gradient", Repeats()
    announce = profiler_hook.announcer(name, f"{function.name.capitalize()}Grad", inputs=2)

    def on_gpu(grad: torch.Tensor, saved: torch.Tensor, *options: Any) -> torch.Tensor | None:
        if not undisturbed():
            return None
        if (result := repeats.again(options, (saved, grad, None))) is not None:
            return result
        if not saved.is_cuda or not saved.numel() or traced(grad) or traced(saved):
            return None
        try:
            inputs = view(saved), view(grad)
            operands.require_alike(inputs[1], "grad", inputs[0], "saved")
        except (TypeError, ValueError, RuntimeError):  # batched, sparse or lazily negated, which torch can do
            return None
        views = *inputs, inputs[0].empty()
        functor, state = function.functor(inputs[0].dtype, *options, *defaults)
        step, stretch = geometry.plan(geometry.Op(function.source, f"GradientOf<{functor}>", state), views)
        with announce(*views):
            step.run(views)
        repeats.remember(options, announce, [step], views, True, stretch)
        return views[-1].array

    def decorate(formula: Formula) -> Formula:
        def laid_out(grad: torch.Tensor, saved: torch.Tensor, *options: Any) -> torch.Tensor:
            if (result := on_gpu(grad, saved, *options)) is not None:
                return result
            result, promised = formula(grad, saved, *options), torch.empty_like(saved, device="meta")
            return result if result.stride() == promised.stride() else torch.empty_like(saved).copy_(result)

        op = torch.library.custom_op(f"kernelbook::{name}", laid_out, mutates_args=(), schema=schema)
        op.register_fake(lambda grad, saved, *options: torch.empty_like(saved))

        def gradient(grad: torch.Tensor, saved: torch.Tensor, *options: Any) -> torch.Tensor:
            # A second derivative needs the formula's own graph, and torch.compile takes none.
            if torch.is_grad_enabled():
                return formula(grad, saved, *options)
            if type(grad) is not torch.Tensor or torch.compiler.is_compiling():
                return op(grad, saved, *options)
            result = on_gpu(grad, saved, *options)
            return formula(grad, saved, *options) if result is None else result

        return gradient

    return decorate
