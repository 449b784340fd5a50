"""Sorts a function's basic blocks so that only loops branch backwards, and a loop's exits come after it.

The interpreter runs the lanes that are at the earliest instruction. In this order, lanes that a branch has
split meet again where they would on a card. The compiler's own order puts rare paths at the end.
"""

from collections import defaultdict

from kernelbook.runtime.emulator.parsing import Instruction, Label


def sort_blocks(code: list[Instruction]) -> list[Instruction]:
    """The same function, without the blocks that nothing reaches. Its labels are rewritten in place."""
    code = [*code, Instruction("ret", [], [])]
    starts = {0}
    for index, each in enumerate(code[:-1]):
        if _leaves(each):
            starts |= {index + 1, *_targets(each)}
    ordered = sorted(starts)
    ends = dict(zip(ordered, [*ordered[1:], len(code)], strict=True))
    falls = {start for start, end in ends.items() if code[end - 1].guard or not _leaves(code[end - 1])}
    successors = {start: _targets(code[end - 1]) + [end] * (start in falls) for start, end in ends.items()}

    order = _loops_together(successors, _reverse_postorder(successors))
    result: list[Instruction] = []
    moved_to = {}
    for start, following in zip(order, [*order[1:], None], strict=True):
        moved_to[start] = len(result)
        result += code[start : ends[start]]
        if start in falls and ends[start] != following:
            result.append(Instruction("bra", [], [Label(ends[start])], result[-1].lines))
    for each in result:
        if each.name in ("bra", "brx"):
            each.sources = [Label(moved_to[s.position]) if isinstance(s, Label) else s for s in each.sources]
    return result


def _leaves(instruction: Instruction) -> bool:
    return instruction.name in ("bra", "brx", "ret", "exit")


def _targets(instruction: Instruction) -> list[int]:
    return [source.position for source in instruction.sources if isinstance(source, Label)]


def _reverse_postorder(successors: dict[int, list[int]]) -> dict[int, int]:
    """Each reachable block's rank. Only a loop leads from a block to one of lower rank."""
    finished, seen, path = [], {0}, [(0, iter(successors[0]))]
    while path:
        following = next((each for each in path[-1][1] if each not in seen), None)
        if following is None:
            finished.append(path.pop()[0])
        else:
            seen.add(following)
            path.append((following, iter(successors[following])))
    return {block: rank for rank, block in enumerate(reversed(finished))}


def _loops_together(successors: dict[int, list[int]], rank: dict[int, int]) -> list[int]:
    """The blocks by rank, but with each loop's blocks straight after its first."""
    predecessors = defaultdict(list)
    for block in rank:
        for successor in successors[block]:
            predecessors[successor].append(block)
    loops_round: dict[int, list[int]] = {block: [] for block in rank}  # the ranks of their first blocks
    for first in rank:
        pending, body = [each for each in predecessors[first] if rank[each] >= rank[first]], set()
        while pending:
            if (block := pending.pop()) not in body and rank[block] > rank[first]:
                body.add(block)
                loops_round[block].append(rank[first])
                pending += predecessors[block]
    return sorted(rank, key=lambda block: [*loops_round[block], rank[block]])
