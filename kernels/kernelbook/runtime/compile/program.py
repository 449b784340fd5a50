"""One kernel's CUDA C++ and what it compiles to. `kb.Kernel` adds launching to this."""

import functools
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from kernelbook.runtime.compile import declarations
from kernelbook.runtime.compile.binary import Binary, KernelParameter
from kernelbook.runtime.compile.compiler import Toolchain, compile_kernel
from kernelbook.runtime.compile.headers import Snapshot
from kernelbook.runtime.compile.sass import LISTING_ARCH, disassemble
from kernelbook.runtime.compile.source import essence, paste_headers

_LINE_DIRECTIVE = re.compile(r'\s*#\s*line\s+(\d+)\s*(?:"(.*)")?')


class Program:
    """A kernel's source, name and options. It is compiled for each architecture on first use."""

    _toolchain = Toolchain()  # a subclass for another toolkit's kernels sets its own

    def __init__(self, source: str | Path, name: str, options: Sequence[str] = ()) -> None:
        self.name = name
        self.options = tuple(options)
        are_strings = all(isinstance(each, str) for each in (name, *self.options))
        if not isinstance(source, str | Path) or isinstance(options, str) or not are_strings:
            raise TypeError("Kernel takes the source as a str or Path, a name, and a list of options")
        self._snapshot = Snapshot(source, self.options)
        self._binaries: dict[int, Binary] = {}
        self._binary_with_lines: Binary | None = None

    @functools.cached_property
    def source(self) -> str:
        """The code as one text, with its headers pasted in."""
        return paste_headers(self._snapshot)[0]

    @property
    def ptx(self) -> str:
        """The PTX for sm_90, whatever the card. It needs no GPU."""
        return self.compile().ptx

    @property
    def sass(self) -> str:
        """The machine code for sm_90, whatever the card. It needs no GPU."""
        binary = self.compile()
        return disassemble(binary.cubin, binary.symbol)

    def compile(self, arch: int = LISTING_ARCH) -> Binary:
        """The kernel's `ptx` and `cubin` for an architecture, such as 75 for sm_75."""
        if arch not in self._binaries:
            self._binaries[arch] = compile_kernel(self._snapshot, self.name, arch, self._toolchain)
        return self._binaries[arch]

    @property
    def parameters(self) -> tuple[KernelParameter, ...]:
        """The kernel's signature. Any compilation gives it, so one that has been made already is used."""
        return (next(iter(self._binaries.values()), None) or self._with_lines()).parameters

    @property
    def symbol(self) -> str:
        """The name of the kernel's `.entry` in `ptx_with_lines()`."""
        return self._with_lines().symbol

    def ptx_with_lines(self) -> str:
        """The PTX for sm_90, with `.file` and `.loc` directives that lead back to the source.

        It has been through ptxas, so whatever a card would refuse raises `CompileError`.
        """
        return self._with_lines().ptx

    def source_line(self, file: str, number: int) -> str | None:
        """The text of a line, where `file` is as a `.file` directive gives it. None in NVIDIA's headers."""
        return self._lines.get((file, number))

    def parameter_names(self) -> tuple[str | None, ...]:
        """One for each parameter, read from the source. None where the text does not tell, as in a macro."""
        count = len(self.parameters)
        declared = declarations.matching(declarations.kernels_in(self._snapshot.texts.values()), self.name)
        candidates = [each.parameter_names for each in declared if len(each.parameters) == count]
        # A prototype may leave names out, and overloads may disagree.
        names = ({candidate[i] for candidate in candidates} - {None} for i in range(count))
        return tuple(each.pop() if len(each) == 1 else None for each in names)

    def fingerprint(self) -> str:
        """What decides the code, on any machine: the name, options and source, less comments and layout."""
        pasted, others = paste_headers(self._snapshot)
        texts = [pasted, *(self._snapshot.texts[path] for path in others)]
        return " ".join([shlex.join([essence(self.name), *self._snapshot.options]), *map(essence, texts)])

    def _with_lines(self) -> Binary:
        if self._binary_with_lines is None:
            binary = compile_kernel(self._snapshot, self.name, LISTING_ARCH, self._toolchain, line_info=True)
            self._binary_with_lines = binary
        return self._binary_with_lines

    @functools.cached_property
    def _lines(self) -> dict[tuple[str, int], str]:
        """Each line by the file and number that the compiler gives it, which `#line` can change."""
        lines = {}
        for path, text in self._snapshot.texts.items():
            file, number = self._snapshot.label(path), 1
            for line in text.split("\n"):
                if directive := _LINE_DIRECTIVE.match(line):
                    file, number = directive[2] or file, int(directive[1])
                else:
                    lines[file, number] = line.strip()
                    number += 1
        return lines
