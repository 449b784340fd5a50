"""Rewrites one PTX instruction as the simpler ones that the interpreter knows."""

import functools
import re
from collections.abc import Container, Iterator, Mapping
from dataclasses import replace

from kernelbook.runtime.emulator.contraction import FACTORS
from kernelbook.runtime.emulator.parsing import UNPARSED, Instruction, Operand, Variable

#: Instructions with no effect on results: cache hints, and dependent launch, as launches here never overlap.
_IGNORED = re.compile(
    r"prefetchu?\b|cp\.async\.bulk\.prefetch\.L2|applypriority|discard|griddepcontrol|pmevent|setmaxnreg"
    r"|fence\.(?:proxy|mbarrier_init)|nop"
)
#: Parts of an opcode with no effect here.
_HINTS = re.compile(
    r"\.(?:L[12](?:::\w+)+|nc|c[agsv]|lu|w[bt]|uni|sync|weak|mmio|gpu|gl|sys|sc|noftz|noComplete|v[248]|x[124]"
    r"|const|param(?:::\w+)?)(?=\.|$)|::cta"
)
_FEATURES = {
    r"wgmma": "wgmma",
    r"cp\.(?:reduce\.)?async\.bulk|tensormap|expect_tx|complete_tx": "TMA",
    r"cluster|mapa|getctarank|st\.async|red\.async": "clusters",
    r"%envreg|cudaCG": "grid-wide barriers",
    r"^(?:tex|tld4|txq|suld|sust|sured|suq)\b": "textures and surfaces",
}
_BULK_COPY = "cp.async.bulk.shared::cluster.global.mbarrier"
_LIBCUDACXX = re.compile(r"cuda/.*(?:memcpy_async|barrier)")  # before CUDA 12.9 it is in the barrier's header
_CARRY = "the carry flag"


def describe(opcode: str) -> str:
    """What to call an instruction that the emulator lacks."""
    opcode = opcode.removeprefix(f"{UNPARSED} ")
    feature = next((name for pattern, name in _FEATURES.items() if re.search(pattern, opcode)), None)
    return f"{feature} ({opcode})" if feature else opcode


@functools.lru_cache(maxsize=4096)
def essential(opcode: str) -> str:
    """The opcode without its hints, and with one spelling where PTX has several."""
    if opcode.startswith(UNPARSED):
        return UNPARSED
    opcode = re.sub(r"^(vote\.sync\.uni)\b", r"\1form", opcode)
    if re.match(r"bar(?:rier)?\.(?!warp)", opcode):  # bar is short for barrier.aligned
        opcode = re.sub(r"^bar\.", "barrier.aligned.", opcode).replace(".cta", "")
    elif re.match(r"fence|membar|ld|st\.|atom|red\.", opcode):  # a launch's clusters have one block each
        opcode = opcode.replace(".cluster", ".cta")
    elif opcode.startswith(("isspacep", "cvta")):
        opcode = opcode.replace("::cluster", "")
    return _HINTS.sub("", opcode)


def accept_memcpy_async(code: list[Instruction], files: Mapping[int, str]) -> None:
    """`cuda::memcpy_async` is ordinary code, which on sm_90 may become one kind of TMA copy. Run that kind.

    The thread that begins such a copy has yet to arrive at its barrier, so the bytes need no counting.
    """
    for each in code:
        counts, copies = each.opcode.startswith("mbarrier.expect_tx"), each.opcode.startswith(_BULK_COPY)
        if (counts or copies) and any(_LIBCUDACXX.search(files.get(file, "")) for file, _ in each.lines):
            each.opcode = "bulk_copy.shared" if copies else "nop"


def lower(
    instruction: Instruction,
    arguments: Mapping[Variable, int],
    predicates: Container[Operand],
    in_kernel: bool,
) -> Iterator[Instruction]:
    """`arguments` has the offset of each of the kernel's parameters."""
    opcode, results, sources = instruction.opcode, instruction.results, instruction.sources
    if _IGNORED.match(opcode):
        return
    name = instruction.name
    if ".L2::cache_hint" in opcode:
        sources = sources[:-1]
    for index, source in enumerate(sources):
        if isinstance(source, str) and source.startswith(("!", "special ")):
            sources = [*sources[:index], f"operand {index}", *sources[index + 1 :]]
            if source[0] == "!":
                yield Instruction("not.pred", [f"operand {index}"], [source[1:]], instruction.lines)
            else:
                yield Instruction(source.split()[1], [f"operand {index}"], [], instruction.lines)

    def rewritten(opcode: str, results: list[str], sources: list[Operand]) -> Instruction:
        return replace(instruction, opcode=opcode, results=results, sources=sources)

    if opcode == FACTORS:
        for result, source in zip(results, sources, strict=True):
            yield rewritten("mov.b64", [result], [source])
    elif name == "createpolicy":
        yield rewritten("mov.b64", results, [0])
    elif name == "mov" and len(results) + len(sources) > 2:
        yield rewritten(("unpack" if len(results) > 1 else "pack") + opcode[3:], results, sources)
    elif name == "setp" and len(results) == 2:
        yield rewritten(f"{opcode}.second", ["second result"], sources)
        yield rewritten(opcode, results[:1], sources)
        yield rewritten("mov.pred", results[1:], ["second result"])
    elif name in ("addc", "subc", "madc") or ".cc" in opcode:
        carried: list[Operand] = [_CARRY] * name.endswith("c")
        yield rewritten(opcode, results + [_CARRY] * (".cc" in opcode), sources + carried)
    elif name in ("ld", "st") and ".param" in opcode:
        base, offset = sources[:2]
        if (
            isinstance(base, Variable)
            and base in arguments
            and isinstance(offset, int)
            and 0 <= offset < base.size
        ):
            yield rewritten(f"ld.argument{opcode[2:]}", results, [arguments[base] + offset])
        else:  # a call's parameters are in local memory
            is_local = base not in arguments if isinstance(base, Variable) else not in_kernel
            yield rewritten(opcode + ".local" * is_local, results, sources)
    elif name == "cp" and len(sources) == 6 and sources[5] in predicates:  # true means: ignore the source
        yield rewritten("selp.b32", ["bytes to read"], [0, sources[4], sources[5]])
        yield rewritten(opcode, results, [*sources[:5], "bytes to read"])
    elif name == "cvta" and instruction.has("const", "param"):
        yield rewritten("mov.b64", results, sources)
    elif sources is instruction.sources:
        yield instruction
    else:
        yield rewritten(opcode, results, sources)
