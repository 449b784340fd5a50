"""Counting the FLOPs of matrix products and convolutions from their shapes. A multiply-add counts as two."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelbook.profiling.tensors import Shape, Tensors

#: For each of torch's products, the index of the left factor among its arguments. The right one is next.
_TORCH_PRODUCTS = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "matmul", "_scaled_mm"), 0),
    **dict.fromkeys(("addmm", "baddbmm", "addmv", "_addmm_activation"), 1),
}
#: For each of torch's convolutions, the indices of the stride, padding and dilation among its arguments.
_TORCH_CONVOLUTIONS = {
    **dict.fromkeys(("conv1d", "conv2d", "conv3d", "convolution", "_convolution"), (3, 4, 5)),
    **dict.fromkeys(("_conv_depthwise2d", "conv_depthwise3d"), (4, 5, 6)),
    "cudnn_convolution": (3, 2, 4),
}
_TORCH_TRANSPOSED = {
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "cudnn_convolution_transpose",
}
_TRANSPOSED_IF = {"convolution": 6, "_convolution": 6}  # the index of the argument `transposed`
_ASCEND_PRODUCTS = {"MatMul", "MatMulV2", "MatMulV3", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"}
#: For each of Ascend's convolutions, the indices of the filter and the forward result in inputs + output.
_ASCEND_CONVOLUTIONS = {"Conv2D": (1, -1), "Conv2DBackpropInput": (1, 2), "Conv2DBackpropFilter": (-1, 2)}
_CHANNEL_AXES = {"NCHW": (1,), "NHWC": (3,), "NC1HWC0": (1, 4)}

#: The ranks that a product's factors must have. A call that raised an error is in the trace too.
_FACTOR_RANKS = {
    **dict.fromkeys(("mm", "addmm", "_scaled_mm", "_addmm_activation"), (2, 2)),
    **dict.fromkeys(("bmm", "baddbmm"), (3, 3)),
    **dict.fromkeys(("mv", "addmv"), (2, 1)),
    "dot": (1, 1),
}

TORCH_OPS = {
    f"aten::{op}"
    for op in (*_TORCH_PRODUCTS, *_TORCH_CONVOLUTIONS, *_TORCH_TRANSPOSED, "linear", "convolution_backward")
}
ASCEND_OPS = _ASCEND_PRODUCTS | _ASCEND_CONVOLUTIONS.keys()


def of_torch(name: str, dims: Sequence[Any], values: Sequence[str]) -> float | None:
    """For one of `TORCH_OPS` on dense tensors. `dims` and `values` are its Input Dims and Concrete Inputs."""
    op = name.removeprefix("aten::")
    try:
        dims = [tuple(map(int, extents)) for extents in dims]  # a tool may have made them floats or text
        if any(extent < 0 for shape in dims for extent in shape):  # a symbolic size, under torch.compile
            return None
        if op in _TORCH_PRODUCTS:
            left, right = dims[_TORCH_PRODUCTS[op] :][:2]
            ranks = len(left), len(right)
            return _torch_product(left, right) if ranks == _FACTOR_RANKS.get(op, ranks) else None
        if op == "linear":
            return _torch_product(dims[0], dims[1][::-1])
        if op in _TORCH_CONVOLUTIONS or op in _TORCH_TRANSPOSED:
            return _torch_convolution(op, dims[0], dims[1], values)
        if op == "convolution_backward":  # a pass for the input's gradient and one for the weight's
            grad, x, weight = dims[:3]
            positions = x if values[7] == "True" else grad
            return _convolution([positions[0], *positions[2:]], weight) * sum(
                json.loads(values[10].lower())[:2]
            )
    except (ValueError, TypeError, LookupError, ArithmeticError):  # an older torch recorded less
        pass
    return None


def _torch_product(left: Shape, right: Shape) -> float | None:
    right = (*right, 1) if len(right) == 1 else right
    batch = np.broadcast_shapes(left[:-2], right[:-2])
    return 2.0 * math.prod((*batch, *left[-2:], right[-1])) if left[-1] == right[-2] else None


def _torch_convolution(op: str, x: Shape, weight: Shape, values: Sequence[str]) -> float | None:
    batch, sides = x[: 1 - len(weight)], x[2 - len(weight) :]
    if op in _TORCH_TRANSPOSED or (op in _TRANSPOSED_IF and values[_TRANSPOSED_IF[op]] == "True"):
        return _convolution([*batch, *sides], weight)
    stride, padding, dilation = (
        np.resize(json.loads(values[at]), len(sides)) for at in _TORCH_CONVOLUTIONS[op]
    )
    reach = dilation * (np.array(weight[2:]) - 1) + 1
    made = [
        (side + 2 * int(p) - int(r)) // int(s) + 1
        for side, p, r, s in zip(sides, padding, reach, stride, strict=True)
    ]
    return _convolution([*batch, *made], weight) if min(made) > 0 else None


def _convolution(positions: Sequence[int], weight: Shape) -> float:
    """Every weight is used once at each position. `positions` is the batch and the sides of the image."""
    return 2.0 * math.prod(positions) * math.prod(weight)


def of_ascend(op_type: str | None, inputs: Tensors, outputs: Tensors) -> float | None:
    """For one of `ASCEND_OPS`. msprof gives shapes as they are stored, so a tiled format's padding counts."""
    if not (inputs.shapes and outputs.shapes and inputs.formats and outputs.formats):
        return None
    if len(inputs.shapes) != len(inputs.formats) or len(inputs.shapes) < 2:
        return None
    tensors = [*zip(inputs.shapes, inputs.formats, strict=True), (outputs.shapes[0], outputs.formats[0])]
    if any(not shape or min(shape) < 0 or len(shape) > 8 for shape, _ in (*tensors[:2], tensors[-1])):
        return None
    if op_type in _ASCEND_PRODUCTS:
        # However they are transposed or tiled, the three matrices have MK, KN and MN elements. The square
        # root of the product of those is MNK, which gives K.
        ranks = ((shape, 4 if layout == "FRACTAL_NZ" else 2) for shape, layout in (*tensors[:2], tensors[-1]))
        left, right, result = (math.prod(shape[-rank:]) for shape, rank in ranks)
        root = math.isqrt(left * right * result)
        whole = result and root * root == left * right * result and root % result == 0
        return 2.0 * (root // result) * math.prod(tensors[-1][0]) if whole else None
    if op_type in _ASCEND_CONVOLUTIONS:
        (weight, _), (made, layout) = (tensors[at] for at in _ASCEND_CONVOLUTIONS[op_type])
        if channels := _CHANNEL_AXES.get(layout or ""):
            return _convolution([side for axis, side in enumerate(made) if axis not in channels], weight)
    return None
