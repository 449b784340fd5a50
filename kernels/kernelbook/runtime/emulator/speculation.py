"""Finds the loads that the compiler has taken out of an `if`, so that they are not blamed for a race.

It turns `t == 0 ? total : 0` into a load by every thread and then a `selp`, if `total` is a `__shared__` or
`__device__` variable, which is always safe to read. In the source, only the threads that keep it read it.
"""

from dataclasses import replace

from kernelbook.runtime.emulator.dataflow import Dataflow, reachable
from kernelbook.runtime.emulator.parsing import SINK, Instruction, Variable

_SYNCHRONISING = ("bar", "barrier", "membar", "fence", "atom", "red", "mbarrier", "shfl", "vote", "call")


def checks_of_speculated_loads(flow: Dataflow) -> dict[Instruction, list[Instruction]]:
    """Mark each such load as unchecked. Returns, for each `selp`, the guarded loads that check instead."""
    checks: dict[Instruction, list[Instruction]] = {}
    for load in flow.code:
        if load.name != "ld" or not isinstance(load.sources[0], Variable) or load.guard:
            continue
        if not load.has("shared", "global") or load.has("volatile", "relaxed", "acquire", "guess"):
            continue
        choices = _choices(flow, load)
        for choice, side in choices:
            check = replace(
                load,
                results=[SINK] * len(load.results),
                guard=str(choice.sources[2]),
                guard_negated=bool(side),
            )
            checks.setdefault(choice, []).append(check)
        load.opcode += ".speculated" * bool(choices)
    return checks


def _choices(flow: Dataflow, load: Instruction) -> list[tuple[Instruction, int]]:
    """Each `selp` that the loaded value reaches, and on which side. None of them if it has any other use."""
    reached = reachable([load], lambda each: () if each.name == "selp" else flow.users(each))
    derived = {result for each in reached if each.name != "selp" for result in each.results}
    choices = sorted((each for each in reached if each.name == "selp"), key=flow.position.__getitem__)
    positions = [flow.position[each] for each in reached]
    first, last = min(positions), max(positions)
    if (
        first < flow.position[load]
        or any(not each.results or each.name == "ld" for each in reached - {load})
        or any(each.sources[2] in derived or not isinstance(each.sources[2], str) for each in choices)
    ):
        return []
    # The check comes later than the load, so nothing may synchronise in between, even in a loop's next turn.
    later_loops = (loop for loop in flow.loops() if first < flow.position[loop[0]] <= last)
    end = max([last, *(flow.position[loop[-1]] for loop in later_loops)])
    if any(each.name in _SYNCHRONISING for each in flow.code[first:end]):
        return []
    return [(each, side) for each in choices for side in (0, 1) if each.sources[side] in derived]
