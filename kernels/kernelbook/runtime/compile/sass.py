"""SASS, the machine code that a card runs: disassembling a cubin, and counting its instructions."""

import re
import subprocess
import tempfile
from collections import Counter

from kernelbook.runtime import disk_cache, gpu

# Listings are for one architecture, the H100's, so that they read the same on every machine.
LISTING_ARCH = 90

_INSTRUCTION = re.compile(r"^\s*/\*[0-9a-f]{4,}\*/\s+(?:@!?U?P\w+\s+)?([A-Z][\w.]*)", re.MULTILINE)


def disassemble(cubin: bytes, symbol: str) -> str:
    """The SASS of one kernel in a cubin."""
    _, listing = disk_cache.cached(("nvdisasm", cubin), lambda: _nvdisasm(cubin))
    sections = re.split(r"^//-+ \.text\.(\S+) +-+$", listing.decode(), flags=re.MULTILINE)
    section = dict(zip(sections[1::2], sections[2::2], strict=True))[symbol]
    # Of the labels, only those that a branch names are kept.
    targets = {f"{label}:" for label in re.findall(r"`\((\.L_\w+)\)", section)}
    wanted = (line for line in section.splitlines() if opcodes(line) or line in targets)
    return "\n".join(re.sub(r"(?<=\*/)\s+", "  ", line.strip()) for line in wanted)


def opcodes(sass: str, *prefixes: str) -> Counter[str]:
    """How often each opcode occurs in a listing, without the NOPs that pad it. `prefixes` select opcodes."""
    names = (name for name in _INSTRUCTION.findall(sass) if name != "NOP")
    return Counter(sorted(name for name in names if name.startswith(prefixes or "")))


def _nvdisasm(cubin: bytes) -> bytes:
    from cuda.pathfinder import find_nvidia_binary_utility

    program = find_nvidia_binary_utility("nvdisasm")
    if program is None:
        raise FileNotFoundError(f"Showing SASS needs nvdisasm, from a CUDA extra: {gpu.INSTALL_HINT}")
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        return subprocess.run([program, "--print-code", file.name], capture_output=True, check=True).stdout
