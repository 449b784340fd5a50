"""`report` on an Ascend NPU: CANN's `aclprof` structs and calls, through ctypes. It has not run on one."""

import contextlib
import ctypes
import functools
import sys
import threading
from collections.abc import Iterator, Sequence
from ctypes import POINTER, c_char_p, c_uint16, c_uint32, c_uint64, c_void_p
from typing import Any

from kernelbook.runtime.arrays.views import TORCH, library_of
from kernelbook.runtime.profiler_hook import dtype_name

LIBRARY = "libmsprofiler.so"
MAX_RANK = 8
MAX_UINT32 = 2**32 - 1

INPUT, OUTPUT = 0, 1
FORMAT_ND = 2
#: aclDataType. It has no code for "unknown" that msprof would keep, and 0 is float32.
DATA_TYPES = {
    "float32": 0,
    "float16": 1,
    "int8": 2,
    "int32": 3,
    "uint8": 4,
    "int16": 6,
    "uint16": 7,
    "uint32": 8,
    "int64": 9,
    "uint64": 10,
    "float64": 11,
    "bool": 12,
    "complex64": 16,
    "complex128": 17,
    "bfloat16": 27,
    "complex32": 33,
    "float8_e5m2": 35,
    "float8_e4m3fn": 36,
    "float8_e8m0fnu": 37,
}

_VERSION, _TENSOR_INFO_MESSAGE = 1, 0
_FAILED_ID = 2**64 - 1
_NO_PROFILER = 6  # MSPROF_ERROR_UNINITIALIZE, which the pop returns when nothing is recording


class Tensor(ctypes.Structure):
    """aclprofTensor"""

    _fields_ = (
        ("type", c_uint32),
        ("format", c_uint32),
        ("dataType", c_uint32),
        ("shapeDim", c_uint32),
        ("shape", c_uint32 * MAX_RANK),
    )


class TensorInfo(ctypes.Structure):
    """aclprofTensorInfo"""

    _fields_ = (
        ("opNameId", c_uint64),
        ("opTypeId", c_uint64),
        ("resv", c_uint32),
        ("tensorNum", c_uint32),
        ("kernelType", c_uint32),
        ("blockNums", c_uint32),
        ("stream", c_void_p),
        ("tensors", POINTER(Tensor)),
    )


class EventAttributes(ctypes.Structure):
    """aclprofEventAttributes. In C, `message` is a union with this one member."""

    _fields_ = (
        ("version", c_uint16),
        ("size", c_uint16),
        ("messageType", c_uint32),
        ("message", POINTER(TensorInfo)),
    )


class _OpenRange:
    """The one report that may be open: CANN keeps one pushed pointer per process, with no stack or lock."""

    lock = threading.RLock()
    name: str | None = None


def on_npu(array: Any) -> bool:
    return library_of(type(array)) is TORCH and array.device.type == "npu"  # type: ignore[arg-type]


def describe(array: Any, role: int) -> Tensor:
    """One array as CANN takes it. Raises where the profile would show some other array."""
    shape, dtype = tuple(array.shape), dtype_name(array.dtype)
    if len(shape) > MAX_RANK:
        raise ValueError(f"shape {shape} has rank {len(shape)} and msprof keeps 8 extents: merge some axes")
    if any(extent > MAX_UINT32 for extent in shape):
        raise ValueError(f"shape {shape} would wrap round in msprof's 32-bit extents: split the long axis")
    if 0 in shape:
        raise ValueError(f"msprof drops the zero of shape {shape}: leave empty tensors out of the report")
    if dtype not in DATA_TYPES:
        raise TypeError(f"CANN has no code for dtype {dtype}: report a view with a dtype of the same size")
    layout = int(sys.modules["torch_npu"].get_npu_format(array)) if on_npu(array) else FORMAT_ND
    return Tensor(role, layout, DATA_TYPES[dtype], len(shape), shape)


def message(
    tensors: Sequence[Tensor], name_id: int, type_id: int, blocks: int, stream: int
) -> EventAttributes:
    """The struct to push. ctypes keeps what it points to alive for as long as it lives itself."""
    array = (Tensor * len(tensors))(*tensors)
    info = TensorInfo(name_id, type_id, tensorNum=len(array), blockNums=blocks, stream=stream, tensors=array)
    size = ctypes.sizeof(EventAttributes)
    return EventAttributes(_VERSION, size, _TENSOR_INFO_MESSAGE, ctypes.pointer(info))


@contextlib.contextmanager
def announce(
    name: str,
    op_type: str,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    blocks: int | None,
    stream: int | None,
) -> Iterator[None]:
    """Push the description, let the caller launch, and pop. Other threads wait their turn."""
    tensors = [describe(array, INPUT) for array in inputs] + [describe(array, OUTPUT) for array in outputs]
    if blocks is not None and blocks > MAX_UINT32:
        raise ValueError(f"blocks is {blocks}, which CANN's 32-bit field cannot hold: leave it out")
    library = _load(LIBRARY)
    if stream is None:
        device = next(filter(on_npu, (*inputs, *outputs))).device
        stream = sys.modules["torch_npu"].npu.current_stream(device).npu_stream
    attributes = message(tensors, _register(library, name), _register(library, op_type), blocks or 0, stream)
    with _OpenRange.lock:
        if _OpenRange.name is not None:
            raise RuntimeError(
                f"the report of {name} is inside that of {_OpenRange.name}, and CANN holds one at a time: "
                "put each around its own launch"
            )
        # The push stores only the address. `attributes` is read at the pop, and lives until then.
        _check(library.aclprofRangePushEx(attributes), "aclprofRangePushEx", name)
        _OpenRange.name = name
        try:
            yield
        finally:
            _OpenRange.name = None
            status = library.aclprofRangePop()
        _check(status, "aclprofRangePop", name)  # not reached if the launch raised: that error matters more


@functools.cache
def _load(path: str) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(path)
        library.aclprofStr2Id.argtypes, library.aclprofStr2Id.restype = [c_char_p], c_uint64
        library.aclprofRangePushEx.argtypes = [POINTER(EventAttributes)]
        library.aclprofRangePop.argtypes = []
    except (OSError, AttributeError) as error:
        raise RuntimeError(
            f"reporting NPU tensors needs CANN 9.1.0 or later: install it and source its set_env.sh ({error})"
        ) from None
    return library


def _register(library: ctypes.CDLL, text: str) -> int:
    # Never cached: the id is 0 until a profiler is loaded, and the call is what tells it the text.
    identifier = library.aclprofStr2Id(text.encode())
    if identifier == _FAILED_ID:
        raise RuntimeError(f"aclprofStr2Id refused {text!r}: see CANN's log")
    return identifier


def _check(status: int, function: str, name: str) -> None:
    if status not in (0, _NO_PROFILER):
        raise RuntimeError(f"{function} returned {status} for {name}: see CANN's log")
