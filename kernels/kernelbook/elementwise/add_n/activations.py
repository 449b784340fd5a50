"""The activations that `kb.add_n(xs, then=...)` can apply to the sum, with their default options."""

from typing import Any, NamedTuple

from kernelbook.elementwise.hardshrink.operation import HARDSHRINK
from kernelbook.elementwise.tanh.operation import TANH
from kernelbook.elementwise.unary import Unary


class Activation(NamedTuple):
    function: Unary
    option: Any


ACTIVATIONS = {"tanh": Activation(TANH, False), "hardshrink": Activation(HARDSHRINK, 0.5)}
