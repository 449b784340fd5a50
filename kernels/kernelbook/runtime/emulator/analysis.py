"""What the checks need to know of a memory instruction's purpose, which its opcode does not say."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from kernelbook.runtime.emulator.dataflow import Dataflow, reachable
from kernelbook.runtime.emulator.parsing import Instruction, Operand, Variable

_UNCACHED = ("volatile", "cg", "cv", "wt")


def mark_tickets(flow: Dataflow) -> None:
    """Mark each atomic whose result is used. Only through that can a thread learn what others have done."""
    for each in flow.code:
        if each.name == "atom" and flow.users(each):
            each.opcode += ".ticket"


def mark_guesses(flow: Dataflow) -> None:
    """Mark the plain loads that only prepare an atomic, and so may race with other threads' atomics.

    One kind starts a compare-and-swap loop. The other skips an atomic that would change nothing, as in
    `if (x > *largest) atomicMax(largest, x)`.
    """
    atomics = [
        each for each in flow.code if each.name in ("atom", "red") and not each.has("add", "inc", "dec")
    ]
    expected = (writer for each in atomics if each.has("cas") for writer in flow.writers[each.sources[2]])
    guesses = reachable(expected, lambda each: () if each.name in ("ld", "atom") else flow.producers(each))
    last_atomic = {_address(flow, each): flow.position[each] for each in atomics}
    for index, each in enumerate(flow.code if atomics else ()):
        if each.name != "ld" or each.has("param", "relaxed", "acquire"):
            continue
        tests = index < last_atomic.get(_address(flow, each), -1)
        if each in guesses or (tests and all(user.name in ("setp", "and") for user in flow.users(each))):
            each.opcode += ".guess"


def _address(flow: Dataflow, access: Instruction) -> tuple[Operand, int]:
    """An access's base and offset, traced back through copies and additions of constants."""
    base, offset = access.sources[:2]
    assert isinstance(offset, int)
    while len(writers := flow.writers[base]) == 1 and writers[0].name in ("mov", "cvta", "add"):
        source, *rest = writers[0].sources
        added = [each for each in rest if isinstance(each, int)]
        if added != rest or flow.position[writers[0]] >= flow.position[access]:
            break
        base, offset, access = source, offset + sum(added), writers[0]
    return base, offset


def spin_waits(flow: Dataflow) -> bool:
    """Whether some loop waits for another thread: on a lock, or on a flag that it keeps reading."""
    polls = {
        each
        for each in flow.code
        if (each.name == "ld" and each.has("relaxed", "acquire", *_UNCACHED)) or each.has("ticket")
    }
    for loop in flow.loops() if polls else ():
        inside = set(loop)
        stores = any(each.name == "st" and not each.has("local", "param") for each in loop)
        waits = [
            each
            for each in polls & inside
            # A loop that retries an update has a new value to compare each time, and a lock has not.
            if (each.name != "atom" or inside.isdisjoint(flow.writers[each.sources[2]]))
            and (each.has("cas", "exch") or (not stores and inside.isdisjoint(flow.writers[each.sources[0]])))
        ]
        affected = reachable(waits, lambda each, inside=inside: inside.intersection(flow.users(each)))  # type: ignore[misc]
        if any(each.name == "bra" for each in affected):
            return True
    return False


def trust_volatile(code: list[Instruction]) -> None:
    """Make volatile accesses atomic, as PTX defines them. This is for kernels that spin-wait.

    In other kernels, volatile on shared memory is nearly always the old way of doing without `__syncwarp()`,
    which has been a race since Volta, so there it is checked as a plain access.
    """
    for each in code:
        if each.name in ("ld", "st") and each.has(*_UNCACHED):
            each.opcode = re.sub(r"\.volatile\b", "", each.opcode) + ".relaxed"


def distrust_volatile_after_counting(flow: Dataflow) -> None:
    """Check volatile loads as plain ones once a thread has counted itself done, and asked if it is the last.

    The last one goes on to read the others' results. Volatile makes it load them from memory, but only a
    fence makes sure that they have arrived there. Such a count is an atomic whose result is only compared.
    """

    def is_only_compared(instruction: Instruction) -> bool:
        reached = reachable([instruction], lambda each: () if each.name == "setp" else flow.users(each))
        return all(
            each.name in ("setp", "add", "cvt", "mov", "shfl")
            or (each.name == "st" and _stores_a_scalar(each))
            for each in reached - {instruction}
        )

    counted = False
    for each in flow.code:
        counted |= each.has("ticket") and each.has("add", "inc", "dec") and is_only_compared(each)
        if counted and each.name == "ld":
            each.opcode = re.sub(r"\.volatile\b", "", each.opcode)


def _stores_a_scalar(store: Instruction) -> bool:
    """Whether it writes a `__shared__` variable by name, as a thread does to tell its block of a ticket."""
    return isinstance(store.sources[0], Variable) and store.sources[0].space == "shared"


class _Provenance(NamedTuple):
    """What a register derives from."""

    argument: int  # the offset among the kernel's arguments, or -1
    certain: bool  # whether it is known to be a pointer, and not some other 64-bit number


_NUMBER, _SOME_POINTER = _Provenance(-1, False), _Provenance(-1, True)


def trace_pointers(flow: Dataflow, offsets: Mapping[Variable, int]) -> None:
    """Note in each memory instruction of the kernel which pointer argument its address derives from."""
    known: dict[Operand, _Provenance] = {}
    changed = True
    while changed:
        changed = False
        for each in flow.code:
            if each.results and (derived := _derive(each, flow, known, offsets)):
                for result in each.results:
                    merged = _either(known.get(result, derived), derived)
                    changed |= known.get(result) != merged
                    known[result] = merged
    for each in flow.code:
        if each.name in ("ld", "ldu", "st", "atom", "red", "wmma") and each.sources:
            each.argument = known.get(each.sources[0], _NUMBER).argument
        elif each.name == "cp" and len(each.sources) > 4:
            each.argument = known.get(each.sources[2], _NUMBER).argument


def _either(a: _Provenance, b: _Provenance) -> _Provenance:
    return a if a == b else _Provenance(-1, a.certain or b.certain)


def _derive(
    instruction: Instruction,
    flow: Dataflow,
    known: dict[Operand, _Provenance],
    offsets: Mapping[Variable, int],
) -> _Provenance | None:
    """None while a source is still unknown."""
    name, sources = instruction.name, instruction.sources
    if not instruction.opcode.endswith("64") and not instruction.opcode.startswith("mad.wide"):
        return _NUMBER
    if name == "ld" and isinstance(sources[0], Variable) and sources[0] in offsets:
        whole = len(instruction.results) == 1 and isinstance(sources[1], int)
        return _Provenance(offsets[sources[0]] + sources[1], False) if whole else _NUMBER  # type: ignore[operator]
    if name not in ("mov", "cvta", "add", "sub", "mad", "selp") or len(instruction.results) > 1:
        return _NUMBER
    operands = sources[2:] if name == "mad" else sources[:2]
    found = [
        known.get(each) if isinstance(each, str) and flow.writers[each] else _NUMBER for each in operands
    ]
    given = [each for each in found if each]
    if len(given) < len(found):
        return None
    if len(given) == 1:
        return given[0]._replace(certain=True) if name == "cvta" else given[0]
    a, b = given
    if name == "selp":
        return _either(a, b)
    if name == "mov" or (name == "sub" and b != _NUMBER and not a.certain):
        return _NUMBER
    if b.certain and (a.certain or name == "sub"):
        return _SOME_POINTER
    return a if a.certain or b == _NUMBER else b if b.certain or a == _NUMBER else _NUMBER
