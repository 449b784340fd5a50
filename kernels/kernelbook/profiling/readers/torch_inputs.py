"""A torch op's input tensors, from the arguments in a trace, and the bytes that the op must move."""

import functools
import json
import math
from collections.abc import Sequence
from typing import Any

from kernelbook.profiling.tensors import UNKNOWN, Shape, Tensors, bits_of, bytes_of
from kernelbook.runtime.text import printable

_NOT_TENSORS = ("", "Scalar", "ScalarList", "GenericList")
_NUMPY_NAMES = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "signed char": "int8",
    "unsigned char": "uint8",
    "short int": "int16",
    "short unsigned int": "uint16",
    "int": "int32",
    "unsigned int": "uint32",
    "long int": "int64",
    "long unsigned int": "uint64",
    "complex<float>": "complex64",
    "complex<double>": "complex128",
}

# The ops that always move as many bytes as their tensor arguments hold. An op that is not named here gets no
# bandwidth: it may be a view, read a few rows, stop early (`any`), or return its input as it is (`to`).
_IN_PLACE_TOO = """
    abs acos acosh add addcdiv addcmul asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_not
    bitwise_or bitwise_right_shift bitwise_xor celu clamp clamp_max clamp_min clip copy copysign cos cosh
    digamma div elu eq erf erfc erfinv exp exp2 expm1 fill floor_divide fmod frac ge gelu gt hardsigmoid
    hardswish hardtanh hypot le leaky_relu lerp lgamma log log10 log1p log2 logical_and logical_not logical_or
    logical_xor logit lt mish mul ne neg reciprocal relu relu6 remainder rsqrt selu sgn sigmoid sign silu sin
    sinc sinh sqrt square sub tan tanh threshold true_divide xlogy zero cumprod cumsum addmm addmv baddbmm
"""
# In place, some of these do nothing (`floor_` of integers) or touch a few elements (`masked_fill_`).
_OUT_OF_PLACE_ONLY = """
    ceil floor round trunc nan_to_num pow masked_fill where clone _to_copy flip roll repeat native_dropout
    fmax fmin maximum minimum logaddexp rsub glu hardshrink softplus softshrink
    log_sigmoid log_sigmoid_forward
    elu_backward gelu_backward hardshrink_backward hardsigmoid_backward hardswish_backward hardtanh_backward
    leaky_relu_backward mish_backward native_dropout_backward sigmoid_backward silu_backward softplus_backward
    tanh_backward threshold_backward
    amax amin aminmax argmax argmin count_nonzero linalg_vector_norm logsumexp max mean min nansum norm prod
    std std_mean sum var var_mean argsort sort
    softmax _softmax log_softmax _log_softmax _softmax_backward_data _log_softmax_backward_data mse_loss
    batch_norm cudnn_batch_norm native_batch_norm group_norm native_group_norm layer_norm native_layer_norm
    rms_norm _fused_rms_norm
    mm bmm mv dot matmul linear _scaled_mm _addmm_activation
"""
_MOVES_ALL_INPUTS = {
    *(f"aten::{op}{suffix}" for op in _IN_PLACE_TOO.split() for suffix in ("", "_")),
    *(f"aten::{op}" for op in _OUT_OF_PLACE_ONLY.split()),
}
#: For each convolution, the index of the stride among its arguments. A stride over 1 may skip some input.
_CONVOLUTION_STRIDE = {
    **{f"aten::{op}": 3 for op in ("conv1d", "conv2d", "conv3d", "convolution", "_convolution")},
    **{f"aten::{op}": 4 for op in ("_conv_depthwise2d", "conv_depthwise3d")},
    "aten::cudnn_convolution": 3,
}


def all_dense(dims: Sequence[Any], strides: Sequence[Any] | None) -> bool:
    """False if an argument has a shape and no strides, which is how torch records a sparse tensor.

    Its shape then says nothing of its size. Older traces have no strides at all, and are taken as dense.
    """
    if strides is None:
        return True
    return len(strides) == len(dims) and all(
        own or not shape for shape, own in zip(dims, strides, strict=True)
    )


def input_tensors(dims: list[Any], types: list[str], strides: list[Any] | None) -> Tensors:
    """From an op's `Input Dims`, `Input type` and `Input Strides`, which have an entry for each argument."""
    shapes: list[Any] = []
    dtypes: list[str | None] = []
    stored: list[tuple[int]] = []
    for shape, type_name, own_strides in zip(dims, types, strides or [()] * len(dims), strict=True):
        if type_name == "TensorList":
            if not shape:  # torch leaves a long list out
                return UNKNOWN
            shapes += shape
            dtypes += [None] * len(shape)
        elif type_name not in _NOT_TENSORS:
            shapes.append(shape)
            dtypes.append(_numpy_name(type_name))
            stored.append((_stored_elements(tuple(shape), tuple(own_strides)),))
    tensors = _tensors(tuple(map(tuple, shapes)), tuple(dtypes), tuple(stored))
    return tensors if all_dense(dims, strides) else tensors._replace(bits=None)


def at_least_bytes(op: str, inputs: Tensors, values: Sequence[str]) -> int | None:
    """The bytes of the inputs, if the op is known to move that many. `values` is its `Concrete Inputs`."""
    if op not in _MOVES_ALL_INPUTS and not _is_convolution_of_all_input(op, values):
        return None
    if any(0 in shape for shape in inputs.shapes or ()):  # with one empty input, the others go unread
        return None
    return bytes_of(inputs.bits or None, 0)


def _is_convolution_of_all_input(op: str, values: Sequence[str]) -> bool:
    try:
        return op in _CONVOLUTION_STRIDE and set(json.loads(values[_CONVOLUTION_STRIDE[op]])) == {1}
    except (LookupError, TypeError, ValueError):  # an older torch recorded no values
        return False


@functools.lru_cache(maxsize=4096)
def _stored_elements(shape: tuple[Any, ...], strides: tuple[Any, ...]) -> int:
    """The elements in memory, which are fewer than the shape's after `expand` or an overlapping `unfold`."""
    extents = list(map(int, shape))
    if min(extents, default=1) <= 0:
        return min(extents)  # empty or, if negative, unknown
    if not strides:
        return math.prod(extents)
    axes = [
        (extent, abs(int(stride))) for extent, stride in zip(extents, strides, strict=True) if int(stride)
    ]
    first_to_last = 1 + sum((extent - 1) * stride for extent, stride in axes)
    return min(math.prod(extent for extent, _ in axes), first_to_last)


@functools.lru_cache(maxsize=4096)
def _tensors(shapes: tuple[Shape, ...], dtypes: tuple[str | None, ...], stored: tuple[Shape, ...]) -> Tensors:
    """Cached, so that the many calls with the same shapes share one object."""
    shapes = tuple(tuple(map(int, shape)) for shape in shapes)
    return Tensors(shapes, dtypes, bits=bits_of(stored, dtypes))


@functools.lru_cache(maxsize=256)
def _numpy_name(cpp_type: str) -> str:
    name = printable(cpp_type.removeprefix("c10::").lower())
    return _NUMPY_NAMES.get(name, name)
