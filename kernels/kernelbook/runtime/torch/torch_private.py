"""Every private name of torch's that the library uses, each because the public way is slow or missing.

Any release of torch may drop one, so each has a fallback that uses public calls and gives the same results.
Call these only once torch is imported, except where a docstring says otherwise.
"""

import contextlib
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any


def _optional(path: str) -> Any:
    """The attribute of torch with that dotted name, or None if this torch has none."""
    try:
        return operator.attrgetter(path)(sys.modules["torch"])
    except AttributeError:
        return None


def stream_getter() -> Callable[[int], int]:
    """A function from a device to its current stream's handle. The public call costs as much as a launch."""
    cuda = sys.modules["torch"].cuda
    return _optional("_C._cuda_getCurrentRawStream") or (
        lambda device: cuda.current_stream(device).cuda_stream
    )


def allocator() -> Callable[[Sequence[int], Sequence[int], Any], Any]:
    """A function from a shape, strides and dtype to a new tensor on the current GPU.

    Inductor uses the same.
    """
    torch = sys.modules["torch"]
    return _optional("_C._dynamo.guards._empty_strided_cuda") or (
        lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device="cuda")
    )


def write_counter() -> Callable[[tuple[Any, ...]], None]:
    """A function that raises the version of some tensors, so that autograd knows that they have changed."""
    return _optional("_C._increment_version") or sys.modules["torch"].autograd.graph.increment_version


def tensor_guard(example: Any, same_layout: bool) -> Callable[[Any], bool]:
    """A test that a tensor is like `example`, and that torch need not see what is done with it.

    It compares the dtype, device, rank and `requires_grad`, and with `same_layout` the shape and strides. It
    refuses a sparse or lazily negated tensor, and any while a mode, transform or tracer is active.
    torch.compile's own guard does all this in one call, but aborts the process if given a nested tensor.
    """
    compiled_guard = _optional("_C._dynamo.guards.TensorGuards")
    if compiled_guard and _optional("autograd.forward_ad._current_level") is not None:
        free = None if same_layout else [[None] * example.ndim]
        return compiled_guard(example, dynamic_dims_sizes=free, dynamic_dims_strides=free).check
    torch = sys.modules["torch"]

    def facts(tensor: Any) -> tuple[Any, ...]:
        layout = (tensor.shape, tensor.stride()) if same_layout else tensor.ndim
        return tensor.dtype, tensor.device, tensor.requires_grad, tensor.is_neg(), layout

    def matches(tensor: Any) -> bool:
        if tensor.layout is not torch.strided or is_intercepting(torch) or facts(tensor) != expected:
            return False
        return has_memory(tensor) and torch.autograd.forward_ad.unpack_dual(tensor).tangent is None

    expected = facts(example)
    return matches


def has_memory(tensor: Any) -> bool:
    """False for a batched gradient, as `is_grads_batched` makes, which nothing else tells from a tensor."""
    try:
        tensor.data_ptr()
    except RuntimeError:
        return False
    return True


def may_use_launch_cache() -> bool:
    """False while torch.compile traces the caller, and in forward mode. It is cheap, and needs no torch.

    `tensor_guard` notices every other way in which torch intercepts calls.
    """
    torch = sys.modules.get("torch")
    if torch is None:
        return True
    if torch.compiler.is_dynamo_compiling():
        return False
    return getattr(torch.autograd.forward_ad, "_current_level", -1) < 0


def is_inside_torch_compile() -> bool:
    """Whether torch.compile is tracing the caller, or runs it as plain Python but may trace what it calls."""
    torch = sys.modules["torch"]
    if torch.compiler.is_dynamo_compiling():
        return True
    try:
        return bool(torch._C._dynamo.eval_frame.get_eval_frame_callback())
    except AttributeError:
        return True


def may_be_in_forward_mode(torch: Any) -> bool:
    return getattr(torch.autograd.forward_ad, "_current_level", 0) >= 0


def is_intercepting(torch: Any) -> bool:
    """Whether torch.compile, a `torch.func` transform, a dispatch mode or `torch.jit.trace` is active."""
    if torch.compiler.is_compiling():  # first, because it cannot trace the other tests
        return True
    core = torch._C
    try:
        if core._are_functorch_transforms_active() or core._len_torch_dispatch_stack():
            return True
    except AttributeError:
        return True  # calls then go through torch's dispatcher, which is slower and always right
    return torch.jit.is_tracing()


def is_profiling() -> bool:
    """Whether torch.profiler may be recording. It is cheap enough for every call, and needs no torch."""
    profiler = sys.modules.get("torch.autograd.profiler")
    return profiler is not None and getattr(profiler, "_is_profiler_enabled", True)


def profiled_range(name: str, inputs: Sequence[Any], facts: dict[str, Any]) -> Any:
    """The range that Inductor puts round its kernels. The public one keeps nothing but the name."""
    with_facts = _optional("_C._profiler._RecordFunctionFast")
    return (
        with_facts(name, inputs, facts) if with_facts else sys.modules["torch"].profiler.record_function(name)
    )


@contextlib.contextmanager
def unprofiled() -> Iterator[None]:
    """Keeps the ops inside it out of the profile."""
    enable = _optional("autograd._enable_record_function") or (lambda on: None)
    enable(False)
    try:
        yield
    finally:
        enable(True)
