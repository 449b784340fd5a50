"""One kernel's CUDA C++ and what it compiles to. `kb.Kernel` adds launching to this."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from kernelbook.runtime.compile import nvrtc
from kernelbook.runtime.compile.sass import LISTING_ARCH, disassemble
from kernelbook.runtime.compile.source import essence, unit


class Program:
    """A kernel's source, name and options. It is compiled for each architecture on first use."""

    def __init__(self, source: str | Path, name: str, options: Sequence[str] = ()) -> None:
        if not isinstance(source, str | Path) or not isinstance(name, str) or isinstance(options, str):
            raise TypeError("Kernel takes the source as a str or Path, a name, and a list of options")
        if any(re.match(r"\s*(-I|--?include|--?pre-include)", option) for option in options):
            raise ValueError('the cache cannot see headers named by options: write #include "path/to/header"')
        self.name = name
        self.options = tuple(options)
        self._unit = unit(source, self.options)
        self.source = self._unit.pasted()
        self._binaries: dict[int, nvrtc.Binary] = {}

    @property
    def ptx(self) -> str:
        """The PTX for sm_90, whatever the card. It needs no GPU."""
        return self.compile().ptx

    @property
    def sass(self) -> str:
        """The machine code for sm_90, whatever the card. It needs no GPU."""
        binary = self.compile()
        return disassemble(binary.cubin, binary.symbol)

    def compile(self, arch: int = LISTING_ARCH) -> nvrtc.Binary:
        """The kernel's `ptx` and `cubin` for an architecture, such as 75 for sm_75."""
        if arch not in self._binaries:
            self._binaries[arch] = nvrtc.compile_source(
                self._unit.pasted(arch), self.name, arch, self.options
            )
        return self._binaries[arch]

    @property
    def parameters(self) -> tuple[nvrtc.Parameter, ...]:
        """The kernel's signature."""
        return self._with_lines().parameters

    @property
    def symbol(self) -> str:
        """The name of the kernel's `.entry` in its PTX."""
        return self._with_lines().symbol

    def ptx_with_lines(self) -> str:
        """The PTX for sm_90, with `.file` and `.loc` directives that lead back to the source."""
        return self._with_lines().ptx

    def source_line(self, file: str, number: int) -> str | None:
        """The text of a line, where `file` is as a `.file` directive gives it. None in NVIDIA's headers."""
        texts = {path.name: text for path, text in self._unit.files.items()}
        texts[self._unit.origin.name] = re.sub(r"\A#line 1 .*\n", "", self._unit.text)
        lines = texts.get(Path(file).name, "").split("\n")
        return lines[number - 1].strip() if Path(file).name in texts and 0 < number <= len(lines) else None

    def parameter_names(self) -> tuple[str | None, ...]:
        """One for each parameter, read from the source. None where a name cannot be told."""
        return (None,) * len(self.parameters)

    def _with_lines(self) -> nvrtc.Binary:
        return nvrtc.compile_source(self.source, self.name, LISTING_ARCH, (*self.options, "-lineinfo"))

    def fingerprint(self) -> str:
        """What decides the code, on any machine: the name, options and source, less comments and layout."""
        return f"{shlex.join([essence(self.name), *self.options])} {essence(self.source)}"
