"""Turns a kernel's PTX into the listing that the interpreter reads (see `interpreter/program.cpp`).

It numbers the registers, lays out the variables, and keeps only the functions that the kernel can reach.
"""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from kernelbook.runtime.emulator import analysis, contraction, lowering, parsing, speculation
from kernelbook.runtime.emulator.block_order import sort_blocks
from kernelbook.runtime.emulator.dataflow import Dataflow
from kernelbook.runtime.emulator.parsing import (
    FunctionName,
    Instruction,
    Label,
    Operand,
    PtxFunction,
    Variable,
)
from kernelbook.runtime.text import printable

# The windows of addresses and their slots, as in `interpreter/machine.h`.
_GLOBALS, _SHARED, _LOCAL, _FUNCTIONS = (window << 56 for window in range(1, 5))
_GLOBAL_SLOT, _SHARED_SLOT = 1 << 32, 1 << 20
_MAX_SITES = 1 << 17  # a record of an access has this much room for its line
_DRIVER_FUNCTIONS = ("vprintf", "__assertfail", "malloc", "free")

#: From a file and a line's number to how a message names that line, or to None if it is not the user's.
LineNamer = Callable[[str, int], str | None]


@dataclass(frozen=True)
class Listing:
    text: str
    parameters: list[tuple[int, int]]  # the offset and size of each of the kernel's
    static_shared_bytes: int
    max_threads: int | None  # of a block, by __launch_bounds__
    has_clusters: bool
    #: The first and last line of each file that the code comes from, if it has a barrier and no `exit`.
    line_ranges: dict[str, tuple[int, int]]


def assemble(ptx: str, symbol: str, name_line: LineNamer, contracts: bool = True) -> Listing:
    """The listing of the kernel called `symbol`. `contracts` is ptxas's `--fmad`."""
    module = parsing.parse(ptx)
    return _Assembler(module, module.functions[symbol], name_line, contracts).listing()


def _lay_out(variables: Iterable[Variable]) -> tuple[dict[Variable, int], int]:
    """The offset of each variable, and where the last one ends."""
    offsets, end = {}, 0
    for each in variables:
        offsets[each] = end + -end % each.alignment
        end = offsets[each] + each.size
    return offsets, end


def _source_name(symbol: str) -> str:
    """A variable's name in the source: the last identifier in its mangled name."""
    if symbol.startswith("_cudapy_"):  # Numba keeps no name
        return "array"
    for found in reversed(
        list(re.finditer(r"(?=([1-9]\d*)([A-Za-z_].*))", symbol)) if symbol[:2] == "_Z" else []
    ):
        length, rest = int(found[1]), found[2]
        if length <= len(rest) and re.fullmatch(r"E?(?:_\d+|__\d+_)?(?:_?\$.*)?", rest[length:]):
            return rest[:length]
    return symbol


class _Assembler:
    def __init__(
        self, module: parsing.Module, kernel: PtxFunction, name_line: LineNamer, contracts: bool
    ) -> None:
        self.module, self.kernel, self.name_line, self.contracts = module, kernel, name_line, contracts
        self.arguments, self.argument_bytes = _lay_out(kernel.parameters)
        # Each table numbers its entries in the order in which they are met.
        self.functions = {kernel.name: 0}
        self.globals: dict[Variable, int] = {}
        self.shared: dict[Variable, int] = {}
        self.constants = {0: 0}
        self.sites = {"": 0}
        self.forms: dict[str, int] = {}
        self.initial: dict[Variable, bytes] = {}
        self.site_of: dict[tuple[parsing.Line, ...], int] = {}
        self.code: list[str] = []

    def listing(self) -> Listing:
        flows = self._reachable_functions()
        spins = any(map(analysis.spin_waits, flows.values()))
        for flow in flows.values():
            if spins:
                analysis.trust_volatile(flow.code)
            else:
                analysis.distrust_volatile_after_counting(flow)
        functions = [self._function(self.module.functions[name], flow) for name, flow in flows.items()]
        fields: list[object] = [len(self.constants), *self.constants, len(self.sites), *self.sites]
        fields += [len(self.globals) + 1, "the kernel's arguments", self.argument_bytes, 0, ""]
        for each in self.globals:
            qualifier = "__device__" if each.space == "global" else "__constant__"
            name = f"{qualifier} {_source_name(each.name)}"
            fields += [name, each.size, int(each.space == "global"), self.initial[each].hex()]
        fields += [len(self.shared) + 1, "dynamic shared memory", 0, 1, ""]
        for each in self.shared:
            fields += [f"__shared__ {_source_name(each.name)}", each.size, 1, self._initial_bytes(each).hex()]
        fields += [len(functions), *functions, len(self.forms)]
        for opcode in self.forms:
            fields += [lowering.essential(opcode), lowering.describe(opcode)]
        fields += [len(self.code), *self.code, ""]
        bounds = re.search(r"\.(?:max|req)ntid ([\d, ]+)", self.kernel.header)
        return Listing(
            text="\n".join(map(str, fields)),
            parameters=[(offset, each.size) for each, offset in self.arguments.items()],
            static_shared_bytes=_lay_out(each for each in self.shared if not each.initial)[1],
            max_threads=bounds and math.prod(map(int, bounds[1].split(","))),
            has_clusters=bool(re.search(r"\.explicitcluster|\.reqnctapercluster", self.kernel.header)),
            line_ranges=self._line_ranges(),
        )

    def _line_ranges(self) -> dict[str, tuple[int, int]]:
        names = {lowering.essential(opcode).partition(".")[0] for opcode in self.forms}
        ranges: dict[str, tuple[int, int]] = {}
        for file, line in sorted({each for lines in self.site_of for each in lines}):
            if (
                "barrier" in names
                and "exit" not in names
                and self.name_line(name := self.module.files.get(file, ""), line)
            ):
                ranges[name] = ranges.get(name, (line,))[0], line
        return ranges

    def _reachable_functions(self) -> dict[str, Dataflow]:
        flows: dict[str, Dataflow] = {}
        while len(flows) < len(self.functions):
            function = self.module.functions[list(self.functions)[len(flows)]]
            flow = flows[function.name] = Dataflow(
                sort_blocks(function.instructions() or _stand_in(function))
            )
            lowering.accept_memcpy_async(flow.code, self.module.files)
            analysis.mark_tickets(flow)
            analysis.mark_guesses(flow)
            for each in flow.code:
                for source in each.sources:
                    if isinstance(source, FunctionName) or (
                        isinstance(source, Variable) and source.space in ("global", "const")
                    ):
                        self._address(source)
        return flows

    def _address(self, symbol: Variable | FunctionName) -> int:
        """Of anything that is not in a call's frame. Meeting it gives it a place."""
        if isinstance(symbol, FunctionName):
            return _FUNCTIONS + self.functions.setdefault(symbol.name, len(self.functions))
        if symbol in self.arguments:
            return _GLOBALS + _GLOBAL_SLOT + self.arguments[symbol]
        if symbol.space == "shared":  # every extern array is the dynamic shared memory, in the first slot
            return _SHARED_SLOT * (2 + self.shared.setdefault(symbol, len(self.shared)) if symbol.size else 1)
        if symbol not in self.globals:
            self.globals[symbol] = len(self.globals)
            self.initial[symbol] = self._initial_bytes(symbol)
        return _GLOBALS + _GLOBAL_SLOT * (2 + self.globals[symbol])

    def _initial_bytes(self, variable: Variable) -> bytes:
        width = int(re.findall(r"\d+", variable.type_name)[0]) // 8

        def element(text: str) -> int:
            if text.isdigit():
                return int(text)
            if masked := re.fullmatch(r"(0[xX]\w+)\((.*)\)", text):  # one byte of an address
                return element(masked[2]) >> int(masked[1], 16).bit_length() - 8
            if pointer := re.fullmatch(r"(?:generic\()?([%$_A-Za-z][\w$]*)\)?\+?(.*)", text):
                target = self.module.names[pointer[1]]
                assert isinstance(target, Variable | FunctionName)
                return self._address(target) + parsing.constant(pointer[2] or "0")
            return parsing.constant(text, variable.type_name)

        return b"".join((element(each) % 256**width).to_bytes(width, "little") for each in variable.initial)

    def _function(self, function: PtxFunction, flow: Dataflow) -> str:
        """Add a function's code, and return its fields."""
        in_kernel = function is self.kernel
        if in_kernel:
            analysis.trace_pointers(flow, self.arguments)
        checks = speculation.checks_of_speculated_loads(flow)
        if self.contracts:
            contraction.contract(flow)
        own = [] if in_kernel else function.parameters
        parameters, parameter_bytes = _lay_out(
            own + [each for each in function.variables if each.space == "param"]
        )
        arrays, local_bytes = _lay_out(each for each in function.variables if each.space == "local")
        predicates = {
            r for each in flow.code if re.match(r"setp|.*\.pred", each.opcode) for r in each.results
        }
        code: list[Instruction] = []
        starts: list[int] = []
        blocks: list[int] = []
        for each in flow.code:
            starts.append(len(self.code) + len(code))
            steps = (*checks.get(each, ()), each)
            for lowered in (
                part for step in steps for part in lowering.lower(step, self.arguments, predicates, in_kernel)
            ):
                code += self._with_addresses(
                    lowered, parameters | arrays if function.variables else parameters
                )
            blocks += [flow.block[each]] * (len(code) - len(blocks))
        registers = _number_registers(code, blocks)
        for each in code:
            self._emit(each, registers, starts)
        fields = [starts[0], 1 + max(registers.values(), default=0), local_bytes, parameter_bytes, len(own)]
        return "\n".join(map(str, fields + [n for each in own for n in (parameters[each], each.size)]))

    def _with_addresses(self, instruction: Instruction, frame: dict[Variable, int]) -> list[Instruction]:
        """The instruction with its variables replaced, after any others that work out where they are."""
        if not any(isinstance(source, Variable | FunctionName) for source in instruction.sources):
            return [instruction]
        code: list[Instruction] = []
        sources: list[Operand] = []
        # With no state space named, an access is by a generic address.
        generic = instruction.name not in ("mov", "cvta", "cp") and not re.search(
            "shared|local", instruction.opcode
        )
        for source in instruction.sources:
            if not isinstance(source, Variable | FunctionName):
                sources.append(source)
            elif not isinstance(source, Variable) or source not in frame:
                is_shared = isinstance(source, Variable) and source.space == "shared"
                sources.append(self._address(source) + _SHARED * (generic and is_shared))
            elif instruction.name == "call":
                sources += [frame[source], source.size]
            else:
                code.append(
                    Instruction("%parameters" if source.space == "param" else "%locals", ["frame"], [])
                )
                code.append(Instruction("add.u64", ["frame"], ["frame", frame[source] + _LOCAL * generic]))
                sources.append("frame")
        instruction.sources = sources
        return [*code, instruction]

    def _emit(self, instruction: Instruction, registers: dict[str, int], starts: list[int]) -> None:
        def number(operand: Operand) -> int:
            if isinstance(operand, str):
                return registers[operand]
            value = starts[operand.position] if isinstance(operand, Label) else operand
            assert isinstance(value, int)
            return ~self.constants.setdefault(value % 2**64, len(self.constants))

        fields = [
            self.forms.setdefault(instruction.opcode, len(self.forms)),
            registers[instruction.guard] if instruction.guard else 0,
            int(instruction.guard_negated),
            self._site(instruction.lines),
            instruction.argument,
            len(instruction.results),
            len(instruction.sources),
            *map(number, instruction.results),
            *map(number, instruction.sources),
        ]
        self.code.append("\n".join(map(str, fields)))

    def _site(self, lines: tuple[parsing.Line, ...]) -> int:
        """The innermost line that is the user's."""
        if lines not in self.site_of:
            names = (self.name_line(self.module.files.get(file, ""), line) for file, line in lines if line)
            name = next(filter(None, names), None) if len(self.sites) < _MAX_SITES else None
            text = printable(f" at {name}").replace("\n", r"\n") if name else ""
            self.site_of[lines] = self.sites.setdefault(text, len(self.sites))
        return self.site_of[lines]


def _stand_in(function: PtxFunction) -> list[Instruction]:
    """The body of a function that is only declared: one instruction, which has the function's name."""
    if function.name not in _DRIVER_FUNCTIONS:
        return [Instruction(f"{parsing.UNPARSED} the function {function.name}", [], [])]
    result = [each for each in function.parameters if "retval" in each.name]
    given = function.parameters[len(result) :]
    return [
        *(Instruction(f"ld.param.b{8 * each.size}", [each.name], [each, 0]) for each in given),
        Instruction(function.name, ["result"], [each.name for each in given]),
        *(Instruction(f"st.param.b{8 * each.size}", [], [each, 0, "result"]) for each in result),
    ]


def _number_registers(code: list[Instruction], blocks: list[int]) -> dict[str, int]:
    """A number from 1 for each register. Those that live within one basic block share numbers.

    PTX has a register for every value, and at 256 bytes a warp they would not stay in the CPU's cache.
    """
    home: dict[str, int | None] = {}  # the block, if the register is written there before all its uses
    last: dict[str, int] = {}
    for index, (each, block) in enumerate(zip(code, blocks, strict=True)):
        for source in (*each.sources, each.guard):
            if isinstance(source, str):
                last[source] = index
                if home.get(source) != block:
                    home[source] = None
        for result in each.results:
            last[result] = index
            if home.setdefault(result, None if each.guard else block) != block:
                home[result] = None
    numbers = {name: number for number, name in enumerate((name for name in home if home[name] is None), 1)}
    ending: dict[int, list[int]] = {}
    free: list[int] = []
    count = len(numbers)
    for index, each in enumerate(code):
        for result in each.results:
            if result not in numbers:
                count += not free
                numbers[result] = free.pop() if free else count
                ending.setdefault(last[result], []).append(numbers[result])
        free += ending.pop(index, ())
    return numbers
