"""Where a function's registers are written and read, and where its basic blocks are."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from kernelbook.runtime.emulator.parsing import SINK, Instruction, Label, Operand


class Dataflow:
    """It mostly ignores the order of instructions: the compiler writes most registers only once."""

    def __init__(self, code: list[Instruction]) -> None:
        self.code = code
        self.writers: dict[Operand, list[Instruction]] = defaultdict(list)
        self.readers: dict[Operand, list[Instruction]] = defaultdict(list)
        self.position = {each: index for index, each in enumerate(code)}
        self.block: dict[Instruction, int] = {}  # the position at which its basic block starts
        targets = {source.position for each in code for source in each.sources if isinstance(source, Label)}
        start = 0
        for index, each in enumerate(code):
            start = self.block[each] = index if index in targets else start
            if each.opcode.startswith(("bra", "brx", "ret", "call")):
                start = index + 1
            for result in each.results:
                self.writers[result].append(each)
            for source in (*each.sources, each.guard):
                if isinstance(source, str) and source != SINK:
                    self.readers[source.lstrip("!")].append(each)

    def loops(self) -> Iterator[list[Instruction]]:
        """The instructions from each backward branch's target to the branch."""
        for index, each in enumerate(self.code):
            if (
                each.name == "bra"
                and isinstance(target := each.sources[0], Label)
                and target.position <= index
            ):
                yield self.code[target.position : index + 1]

    def users(self, instruction: Instruction) -> list[Instruction]:
        """The readers of its results, less those whose own block has written the register since."""
        return [
            reader
            for result in instruction.results
            for reader in self.readers[result]
            if instruction.guard or self._writer_within_block(result, reader) in (None, instruction)
        ]

    def _writer_within_block(self, register: str, reader: Instruction) -> Instruction | None:
        start, end = self.block[reader], self.position[reader]
        earlier = (each for each in reversed(self.writers[register]) if start <= self.position[each] < end)
        return (
            next((each for each in earlier if not each.guard), None)
            if len(self.writers[register]) > 1
            else None
        )

    def producers(self, instruction: Instruction) -> list[Instruction]:
        return [writer for source in instruction.sources for writer in self.writers[source]]


def reachable(
    starts: Iterable[Instruction], neighbours: Callable[[Instruction], Iterable[Instruction]]
) -> set[Instruction]:
    pending = list(starts)
    found = set(pending)
    while pending:
        fresh = set(neighbours(pending.pop())) - found
        found |= fresh
        pending += fresh
    return found
