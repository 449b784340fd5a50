"""The lines of a `Script` that deal with a GPU array which is like a model that has passed the checks.

None of them keeps the model alive. An argument `a{i}` gives the word `w{i}`, which is its address.
"""

import math
import sys
from typing import Literal

from kernelbook.runtime.arrays.views import CUPY, LINE_BYTES, NUMBA, TORCH, View, fits
from kernelbook.runtime.launch.script import Script
from kernelbook.runtime.torch import torch_private

#: "same" is the model's shape, strides and place within a cache line. "contiguous" is never empty.
Layout = Literal["same", "contiguous", "any"]


def read(script: Script, i: int, model: View, layout: Layout) -> None:
    """Give up unless the argument has the model's type, dtype and device, and that layout."""
    script.unless("type(a{i}) is not {kind}", i, kind=type(model.array))
    {TORCH: _read_tensor, CUPY: _read_cupy, NUMBA: _read_numba}[model.kind](script, i, model, layout)
    if layout != "any":
        unit = LINE_BYTES if layout == "same" else model.dtype.itemsize
        script.unless("w{i} % {unit} != {place}", i, unit=unit, place=model.pointer % unit)


def _read_tensor(script: Script, i: int, model: View, layout: Layout) -> None:
    script.unless(
        "a{i}.is_nested or not {alike}(a{i})", i, alike=torch_private.guard(model.array, layout == "same")
    )
    room, size = "a{i}.untyped_storage().nbytes() - a{i}.storage_offset() * {size}", model.dtype.itemsize
    if layout == "same":
        script.unless("{reach} > " + room, i, size=size, reach=model.span[1] - model.pointer)
    else:
        strided = "{fits}(a{i}, a{i}.shape, a{i}.stride())" if layout == "any" else "False"
        whole = "0 < a{i}.nbytes <= " + room + " if a{i}.is_contiguous() else " + strided
        script.unless(f"not ({whole})", i, size=size, fits=fits)
    script.add("w{i} = a{i}.data_ptr()", i)


def _read_cupy(script: Script, i: int, model: View, layout: Layout) -> None:
    script.add("memory = a{i}.data; w{i} = memory.ptr", i)
    script.unless(
        "a{i}.dtype != {dtype} or memory.device_id != {device}", i, dtype=model.dtype, device=model.device
    )
    _require_layout(script, i, model, layout, "a{i}.flags.c_contiguous and a{i}.size")


def _read_numba(script: Script, i: int, model: View, layout: Layout) -> None:
    script.add("seen = {describe}(a{i}, ''); w{i} = seen.pointer", i, describe=NUMBA.describe)
    facts = model.dtype, model.device, model.stream()
    script.unless("(seen.dtype, seen.device, seen.stream()) != {facts}", facts=facts)
    _require_layout(script, i, model, layout, "seen.contiguous")


def _require_layout(script: Script, i: int, model: View, layout: Layout, contiguous: str) -> None:
    if layout == "same":
        script.unless(
            "a{i}.shape != {shape} or a{i}.strides != {steps}", i, shape=model.shape, steps=model.strides
        )
    elif layout == "contiguous":
        script.unless(f"not ({contiguous})", i)


def allocate(script: Script, i: int, model: View, layout: Layout) -> None:
    """A new array on the current GPU, laid out as the model if `layout` is "same", and otherwise as `a0`."""
    shape = "{shape}" if layout == "same" else "tuple(a0.shape)"
    facts = {"shape": model.shape, "dtype": model.array.dtype}
    if model.kind is TORCH:
        steps = "{steps}" if layout == "same" else "a0.stride()"
        line = "a{i} = {empty}(" + shape + ", " + steps + ", {dtype}); w{i} = a{i}.data_ptr()"
        script.add(line, i, empty=torch_private.allocator(), steps=model.array.stride(), **facts)
    elif model.kind is NUMBA:
        line = "seen = {describe}(a0, '').empty(" + shape + "); a{i}, w{i} = seen.array, seen.pointer"
        script.add(line, i, describe=NUMBA.describe, **facts)
    else:
        cupy = sys.modules["cupy"]
        ordered = "{cupy}.ndarray({shape}, {dtype}, {cupy}.empty({size}, {dtype}).data, {steps})"
        made = "{cupy}.empty(" + shape + ", {dtype})" if model.contiguous else ordered
        line = "a{i} = " + made + "; w{i} = a{i}.data.ptr"
        script.add(line, i, cupy=cupy, size=math.prod(model.shape), steps=model.strides, **facts)


def mark_written(script: Script, i: int, model: View) -> None:
    if model.kind is TORCH:
        script.add("{count}((a{i},))", i, count=torch_private.write_counter())


def require_device(script: Script, model: View) -> None:
    current = sys.modules["cupy"].cuda.runtime.getDevice
    script.unless("{current}() != {device}", current=current, device=model.device)


def find_stream(script: Script, model: View) -> None:
    if model.kind is NUMBA:  # `read` has seen to it
        script.add("stream = {stream}", stream=model.stream())
    elif model.kind is TORCH:
        script.add("stream = {current}({device})", current=TORCH.current_stream, device=model.device)
    else:
        current = sys.modules["cupy"].cuda.get_current_stream
        script.add("stream = {current}({device}).ptr", current=current, device=model.device)
