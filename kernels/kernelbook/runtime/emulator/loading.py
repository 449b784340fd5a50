"""A kernel in the interpreter's memory, made once from its PTX and then kept."""

import dataclasses
import functools
import hashlib
import json
import re
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from kernelbook.runtime import disk_cache
from kernelbook.runtime.compile import ptx
from kernelbook.runtime.emulator import library
from kernelbook.runtime.emulator.listing import Listing, assemble

# In C++ or Python, or in the name of a macro.
_BARE_RETURN = re.compile(r"\breturn\s*(?:;|#|None\b|$)|RETURN", re.MULTILINE)


class PtxKernel(Protocol):
    """What the emulator needs of a kernel. `Program` has it all."""

    name: str
    options: tuple[str, ...]

    @property
    def symbol(self) -> str: ...

    def ptx_with_lines(self) -> str: ...

    def source_line(self, file: str, number: int, /) -> str | None:
        """The text of a line, or None if it is not the user's."""

    def parameter_names(self) -> tuple[str | None, ...]: ...


class AssembledKernel:
    def __init__(self, kernel: PtxKernel) -> None:
        interpreter = library.interpreter()
        self.listing = listing = _listing(kernel)
        self.returns_early = _returns_early(kernel, listing)
        self.handle: int = interpreter.read_program(listing.text.encode())
        weakref.finalize(self, interpreter.free_program, self.handle).atexit = False

    def pack(self, values: Sequence[Any]) -> bytes:
        """The arguments as they lie in a card's constant memory. A number may come in a wider word."""
        parameters = self.listing.parameters
        if len(values) != len(parameters):
            raise TypeError(f"the kernel takes {len(parameters)} arguments, but {len(values)} were given")
        packed = bytearray()
        for position, (value, (offset, size)) in enumerate(zip(values, parameters, strict=True)):
            if len(given := bytes_of(value)) < size:
                raise TypeError(f"argument {position} has {len(given)} bytes, but the kernel takes {size}")
            packed += bytes(offset - len(packed)) + given[:size]
        return bytes(packed)


_LOADED: weakref.WeakKeyDictionary[PtxKernel, AssembledKernel] = weakref.WeakKeyDictionary()


def load(kernel: PtxKernel) -> AssembledKernel:
    if kernel not in _LOADED:
        _LOADED[kernel] = AssembledKernel(kernel)
    return _LOADED[kernel]


def bytes_of(value: Any) -> bytes:
    return (value % 2**64).to_bytes(8, "little") if isinstance(value, int) else value.tobytes()


def _listing(kernel: PtxKernel) -> Listing:
    text = kernel.ptx_with_lines()
    contracts = not any(option.lstrip("-") == "fmad=false" for option in kernel.options)

    def name_line(file: str, number: int) -> str | None:
        return None if kernel.source_line(file, number) is None else f"{Path(file).name}:{number}"

    def build() -> bytes:
        return json.dumps(dataclasses.asdict(assemble(text, kernel.symbol, name_line, contracts))).encode()

    _, payload = disk_cache.cached(("listing", _assembler_version(), text, kernel.symbol, contracts), build)
    return Listing(**json.loads(payload))


def _returns_early(kernel: PtxKernel, listing: Listing) -> bool:
    """Whether a thread that ends without reaching a barrier may have done so on purpose.

    `if (i >= n) return;` before a barrier is sound, and a barrier inside `if (i < n)` is a fault. They
    can compile to the same PTX, so only the source can tell. Where there is none, the answer is yes.
    """
    source = "\n".join(
        kernel.source_line(file, number) or ""
        for file, (first, last) in listing.line_ranges.items()
        for number in range(first, last + 4)  # a `return` may have no instruction of its own
    )
    return not source.strip() or bool(_BARE_RETURN.search(source))


@functools.cache
def _assembler_version() -> str:
    sources = (*sorted(Path(__file__).parent.glob("*.py")), Path(ptx.__file__))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()
