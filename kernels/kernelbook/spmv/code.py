"""Stage 5, code: the few lines that join a format's types to its layout and reduction, and their argument."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kernelbook.runtime.arrays import view
from kernelbook.runtime.dtypes import C_NAMES
from kernelbook.runtime.kernel import Kernel
from kernelbook.runtime.source import inline_includes
from kernelbook.spmv.compression import Fixed, Formula, Stored
from kernelbook.spmv.storage import Field, Format

CUDA = Path(__file__).with_name("cuda")

_REGISTERS, _MOST_BLOCKS = 65536, 32  # of an SM
_FORMAT = """\
struct Format {{
  using Value = {value};
  static constexpr bool all_atomic = {all_atomic};
{members}
}};
"""
_MULTIPLY = """\
__global__ void __launch_bounds__({bounds})
    multiply(const Format a, char* y, int y_stride, const char* x, int x_stride) {{
  const {reduction}<Format> reduction(a, Output<Format>{{a, y, y_stride}}, blockIdx.x);
  {walk}(a, Input<Format>{{x, x_stride}}, blockIdx.x, reduction);
  reduction.finish();
}}
"""


def members(stored: Format, lanes: int) -> dict[str, Field | np.ndarray]:
    return {"values": stored.values, **stored.fields, "lanes": lanes}


def multiply_kernel(stored: Format) -> Kernel:
    """Formats that differ only in their numbers get the same kernel."""
    return _kernel(_includes([stored]) + _generated(stored), "multiply")


@functools.cache
def for_strided_x(kernel: Kernel) -> Kernel:
    return Kernel(kernel.source, kernel.name, ["-DSTRIDED_X"])


def clear_kernel(stored: Format) -> Kernel:
    name = f"clear<{C_NAMES[stored.values.dtype]}, {_c_type(stored.cleared)}>"
    return _kernel('#include "clear.cuh"\n', name)


def listing(formats: Sequence[Format], headings: Sequence[str]) -> str:
    """One file that holds every part's kernel, with this matrix's numbers in comments."""
    parts = [
        f"// {heading}\nnamespace part{number} {{\n{_generated(stored, annotated=True)}}}\n"
        for number, (stored, heading) in enumerate(zip(formats, headings, strict=True))
    ]
    clearing = '#include "clear.cuh"\n' if any(stored.cleared_rows for stored in formats) else ""
    text = _with_headers("\n".join([_includes(formats) + clearing, *parts]))
    return re.sub(r"\n{3,}", "\n\n", re.sub(r"(?m)^(#line .*| *// \[/?\w+\])\n", "", text)).lstrip()


def pack(fields: Sequence[Field | np.ndarray]) -> np.ndarray:
    """The bytes of a C struct with these members, as an array of one element."""
    arguments = [_argument(field) for field in fields if not isinstance(field, Fixed)]
    struct = np.dtype([(f"f{i}", each.dtype, each.shape) for i, each in enumerate(arguments)], align=True)
    return np.array([tuple(arguments)], struct).view(f"V{struct.itemsize}")


def _argument(field: Field | np.ndarray) -> np.ndarray:
    if isinstance(field, Formula):
        return field.argument
    if isinstance(field, int):
        return np.array(field, np.int32)
    return np.array(view(field.array if isinstance(field, Stored) else field).pointer, np.uint64)


def _c_type(field: Field | np.ndarray) -> str:
    if isinstance(field, Formula | Stored):
        return field.c_type
    return "int" if isinstance(field, int) else "const Value*"


def _generated(stored: Format, annotated: bool = False) -> str:
    lines = []
    for name, field in members(stored, lanes=0).items():
        if isinstance(field, Fixed):
            lines.append(f"  static constexpr int {name} = {field};")
            continue
        line = f"  {_c_type(field)} {name};"
        lines.append(f"{line:46}// {field}" if annotated and name in stored.fields else line)
    value, all_atomic = C_NAMES[stored.values.dtype], str(stored.atomics == "all").lower()
    struct = _FORMAT.format(value=value, all_atomic=all_atomic, members="\n".join(lines))
    return (
        f"{struct}\n{_MULTIPLY.format(bounds=_bounds(stored), reduction=stored.reduction, walk=stored.walk)}"
    )


def _bounds(stored: Format) -> str:
    """The largest block, and how many of them must fit on an SM. That decides a thread's registers."""
    fixed = {name: field.value for name, field in stored.fields.items() if isinstance(field, Fixed)}
    if registers := fixed.get("registers"):
        threads = fixed["most_threads"]
        return f"{threads}, {np.clip(_REGISTERS // (registers * threads), 1, _MOST_BLOCKS)}"
    # Unless told that one block will do, the compiler aims at 32 registers. That is too few
    # for doubles or a long batch.
    is_hungry = stored.values.itemsize == 8 or fixed.get("batch", 0) > 5 or stored.walk == "column_panels"
    return "1024, 1" if is_hungry else "1024"


def _includes(formats: Sequence[Format]) -> str:
    names = (name for stored in formats for name in (stored.walk, stored.reduction))
    headers = dict.fromkeys(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower() for name in names)
    return "".join(f'#include "{header}.cuh"\n' for header in headers)


def _with_headers(text: str) -> str:
    return inline_includes(text, CUDA / "generated.cu")


@functools.cache
def _kernel(text: str, name: str) -> Kernel:
    return Kernel(_with_headers(text), name)
