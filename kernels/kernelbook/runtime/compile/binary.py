"""What compiling a kernel gives: its machine code, PTX and signature, or a `CompileError`."""

import base64
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

#: C++ that is compiled after every kernel, so that the compiler describes the kernel's parameters.
SIGNATURE_HEADER = '#line 1 "signature.cuh"\n' + Path(__file__).with_name("signature.cuh").read_text("utf-8")


class CompileError(ValueError):
    """The source does not compile. The message holds the compiler's log."""


class KernelParameter(NamedTuple):
    """One parameter of a kernel. The kind and size of a pointer are those of what it points to."""

    passing: str  # v for a value, r for a pointer to const, w for any other pointer
    kind: str  # NumPy's letters f, i, u, b and c, B for bfloat16, and V for anything else
    size: int  # in bytes


@dataclass(frozen=True)
class Binary:
    """One kernel, compiled for one architecture. The PTX and the cubin may hold its neighbours too."""

    symbol: str  # the kernel's name as the linker knows it
    ptx: str
    cubin: bytes
    parameters: tuple[KernelParameter, ...]

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Binary":
        symbol, ptx, cubin, parameters = json.loads(stored)
        return cls(symbol, ptx, base64.b64decode(cubin), tuple(KernelParameter(*each) for each in parameters))

    def to_bytes(self) -> bytes:
        cubin = base64.b64encode(self.cubin).decode()
        return json.dumps([self.symbol, self.ptx, cubin, self.parameters]).encode()


def kernel_address(name: str) -> str:
    """The C++ expression for a kernel's address. A name such as `scale(float*, int)` picks an overload."""
    if not name.rstrip().endswith(")"):
        return f"&{name}"
    depth = 0
    for position in reversed(range(len(name))):  # to the parenthesis that the last one closes
        depth += (name[position] == ")") - (name[position] == "(")
        if name[position] == "(" and depth == 0:
            break
    return f"static_cast<void (*){name[position:]}>(&{name[:position]})"


def signature_address(name: str) -> str:
    """The address of the variable in signature.cuh whose mangled name describes this kernel's parameters."""
    return f"&__kernelbook::__signature<__kernelbook::_Describe<decltype({kernel_address(name)})>::_Codes>"


def decode_parameters(mangled_signature: str) -> tuple[KernelParameter, ...]:
    codes = map(int, re.findall(r"Lx(\d+)E", mangled_signature))
    return tuple(KernelParameter(chr(code & 255), chr(code >> 8 & 255), code >> 16) for code in codes)
