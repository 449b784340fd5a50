"""Parses a PTX module into its variables and functions, with every name resolved to what it stands for."""

import ast
import operator
import re
import struct
from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from kernelbook.runtime.compile import ptx

#: A file's number in the module, and a line of it.
Line = tuple[int, int]


@dataclass(eq=False)
class Variable:
    space: str  # global, const, shared, local or param
    name: str
    size: int  # in bytes: 0 for dynamic shared memory
    alignment: int
    type_name: str
    initial: list[str]  # each element, as PTX spells it


class Label(NamedTuple):
    position: int  # of the instruction that follows it


class FunctionName(NamedTuple):
    name: str


#: A register is a string, unique within its function, and a constant is its bits.
Operand = str | int | Variable | Label | FunctionName


@dataclass(slots=True, eq=False)
class Instruction:
    """Among the `sources` an address is two, a base and an offset, and a vector is one for each element."""

    opcode: str
    results: list[str]
    sources: list[Operand]
    lines: tuple[Line, ...] = ()  # its own, and then those of the calls that it was inlined into
    guard: str | None = None
    guard_negated: bool = False
    argument: int = -1  # the offset of the kernel's pointer that its address derives from, if that is known

    @property
    def name(self) -> str:
        return self.opcode.partition(".")[0]

    def has(self, *parts: str) -> bool:
        """Whether any of these is a part of the opcode."""
        return any(part in parts for part in self.opcode.split("."))


Scope = ChainMap[str, "Variable | Label | FunctionName | str | list[str]"]


@dataclass
class PtxFunction:
    name: str
    header: str
    parameters: list[Variable]  # its results first
    variables: list[Variable] = field(default_factory=list)
    #: Each instruction's text, scope and lines. They are parsed only if the function is used.
    statements: list[tuple[str, Scope, tuple[Line, ...]]] = field(default_factory=list)

    def instructions(self) -> list[Instruction]:
        return [_instruction(*statement) for statement in self.statements]


@dataclass
class Module:
    files: dict[int, str]
    functions: dict[str, PtxFunction]
    names: Scope


#: The opcode of an instruction that could not be parsed, before a space and the one that it had.
UNPARSED = "unparsed"
#: The register that takes a result nobody wants.
SINK = "_"

_DECLARATION = re.compile(
    r"(?:\.(?:extern|visible|weak|common) ?)*\.(reg|global|const|shared|local|param)\b"
    r"((?: ?\.align \d+| ?\.attribute\(.*?\)| ?\.[\w:]+)*) ?([^=]*?)(?: ?= ?(.*))?"
)
_TYPE = re.compile(r"\.((?:[bsu]|b?f)(\d+)(x2)?)\b")
_LOCATION = re.compile(r"\.loc (\d+) (\d+) (\d+)(?:.*inlined_at (\d+) (\d+) (\d+))?")
_ADDRESS = re.compile(r"\[([%$_A-Za-z][\w$]*)?\+?(.*)\]")
_NUMBERED = re.compile(r"(.*?)(\d+)")
_NO_RESULT = re.compile(
    r"bra|brx|nanosleep|(?:bar|barrier)(?!.*\.red\.)|cp\.async|pmevent|setmaxnreg|raise|check_index"
)
_OPERATORS: dict[type, Callable[..., int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: int(a / b),
    ast.Mod: operator.mod,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}


def parse(text: str) -> Module:
    # Tiles larger than a warp keep their state in shared memory that the driver sets aside, and clears.
    reserved = Variable("shared", "memory of cooperative groups", 288, 16, "b8", ["0"])
    module = Module({}, {}, ChainMap({"%reserved_smem_offset_1": reserved}))
    scope, function, label = module.names, None, ""
    lines: tuple[Line, ...] = ()
    inlined: dict[tuple[str, ...], tuple[Line, ...]] = {}
    for number, (kind, statement) in enumerate(ptx.statements(text)):
        if kind == "instruction" and function:
            function.statements.append((statement, scope, lines))
        elif kind == "directive" and (found := _LOCATION.match(statement)):
            caller = inlined.get(found.group(4, 5, 6), ((int(found[4]), int(found[5])),)) if found[4] else ()
            # Line 0 is code that the compiler has moved or merged. The line before it is the best guess.
            own = ((int(found[1]), int(found[2])),) if found[2] != "0" else () if caller else lines
            lines = inlined[found.group(1, 2, 3)] = own + caller
        elif kind == "directive" and (found := re.match(r'\.file (\d+) "(.*?)"', statement)):
            module.files[int(found[1])] = found[2]
        elif kind == "function":
            function, lines = _function(statement), ()
            module.names[function.name] = FunctionName(function.name)
            if not statement.endswith(";") or function.name not in module.functions:
                module.functions[function.name] = function
        elif statement == "{":
            parameters = function.parameters if function and scope is module.names else []
            scope = scope.new_child({each.name: each for each in parameters})
        elif statement == "}":
            scope = scope.parents if len(scope.maps) > 2 else module.names
        elif kind == "label" and function:
            scope[label := statement] = Label(len(function.statements))
        elif statement.startswith(".branchtargets"):
            scope[label] = statement.replace(",", " ").split()[1:]
        elif kind == "variable":
            declared = _declare(statement, scope, number)
            if function and scope is not module.names:
                function.variables += declared
    return module


def constant(text: str, type_name: str = "") -> int:
    """The bits of a number, or of an expression of integers, as an operand of this type."""
    if re.fullmatch(r"-?(?:0|[1-9]\d*)", text):
        return int(text)
    if found := re.fullmatch(r"(-?)0([fFdD])([0-9a-fA-F]+)", text):
        width = "f" if found[2] in "fF" else "d"
        bits = int(found[3], 16) ^ bool(found[1]) << 4 * len(found[3]) - 1
        if type_name != {"f": "f64", "d": "f32"}[width]:
            return bits
        value = struct.unpack(width, bits.to_bytes(struct.calcsize(width), "little"))[0]
    elif re.fullmatch(r"-?(?:\d+\.\d*|\.\d+|\d+(?=[eE]))(?:[eE][-+]?\d+)?", text):
        value = float(text)
    else:
        python = re.sub(r"\b0(?=\d)", "0o", text.replace("U", "").replace("WARP_SZ", "32"))
        return _evaluate(ast.parse(python, mode="eval").body)
    return int.from_bytes(struct.pack("d" if type_name.endswith("64") else "f", value), "little")


def _evaluate(node: ast.expr) -> int:
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_evaluate(node.left), _evaluate(node.right))
    if isinstance(node, ast.UnaryOp):
        return _OPERATORS[type(node.op)](_evaluate(node.operand))
    return operator.index(ast.literal_eval(node))


def _function(header: str) -> PtxFunction:
    name = re.findall(r"\.(?:entry|func) ?(?:\.attribute\(.*?\) ?)?(?:\([^)]*\) ?)?([%\w$]+)", header)[0]
    declarations = re.findall(r"\.param\b[^,)]*", header)
    return PtxFunction(
        name, header, [each for text in declarations for each in _declare(text.strip(), ChainMap(), 0)]
    )


def _declare(statement: str, scope: Scope, serial: int) -> list[Variable]:
    """Add a declaration's names to the scope, and return those that are not registers."""
    found = _DECLARATION.fullmatch(statement)
    if not found:
        return []
    space, qualifiers, names, initial = found.groups()
    if space == "reg":  # a scope's own registers hide others of the same name
        suffix = f"@{serial}" if len(scope.maps) > 2 else ""
        scope.update({re.sub(r"<.*", "<", name.strip()): suffix for name in names.split(",")})
        return []
    if not (type_ := _TYPE.search(qualifiers)):
        return []
    vector = re.search(r"\.v(\d)", qualifiers)
    width = int(type_[2]) // 8 * (2 if type_[3] else 1) * (int(vector[1]) if vector else 1)
    aligned = re.search(r"\.align (\d+)", qualifiers.partition(".ptr")[0])
    elements = re.findall(r"[^{}, ]+", initial or "")
    declared = []
    for each in names.split(","):
        name, *extents = re.split(r" ?\[", each.strip())
        size = width
        for extent in extents:
            size *= int(extent.rstrip("]") or len(elements))
        variable = Variable(space, name, size, int(aligned[1]) if aligned else width, type_[1], elements)
        scope[name] = variable
        declared.append(variable)
    return declared


def _instruction(text: str, scope: Scope, lines: tuple[Line, ...]) -> Instruction:
    guard, opcode, operands = ptx.instruction(text)
    parsed = Instruction(opcode, [], [], lines)
    if guard:
        parsed.guard, parsed.guard_negated = str(_operand(guard.lstrip("!"), scope, "")), guard[0] == "!"
    try:
        if opcode.startswith("call"):
            parsed.sources = _call_operands(operands, scope)
            return parsed
        if operands and operands[0][0] != "[" and not _NO_RESULT.match(opcode):
            parsed.results = [
                str(_operand(each, scope, "")) for each in re.findall(r"[^{},|]+", operands.pop(0))
            ]
        type_name = opcode.rpartition(".")[2]
        for each in operands:
            parsed.sources += _sources(each, scope, type_name)
    except (KeyError, SyntaxError, TypeError, ValueError):  # such as a texture's coordinates
        parsed.opcode, parsed.results, parsed.sources = f"{UNPARSED} {opcode}", [], []
    return parsed


def _call_operands(operands: list[str], scope: Scope) -> list[Operand]:
    """The function, the number of results, and the variable of each result and argument."""
    results = re.findall(r"[^(),]+", operands.pop(0)) if operands[0][0] == "(" else []
    arguments = re.findall(r"[^(),]+", operands[1]) if operands[1:] and operands[1][0] == "(" else []
    passed = [_operand(each, scope, "") for each in results + arguments]
    if not all(isinstance(each, Variable) for each in passed):
        raise TypeError("a call passes registers")
    return [_operand(operands[0], scope, ""), len(results), *passed]


def _sources(text: str, scope: Scope, type_name: str) -> list[Operand]:
    if text[0] == "{":
        return [_operand(each, scope, type_name) for each in text[1:-1].split(",")]
    if found := _ADDRESS.fullmatch(text):
        return [_operand(found[1], scope, "") if found[1] else 0, constant(found[2] or "0")]
    if isinstance(targets := scope.get(text), list):
        return [_operand(each, scope, "") for each in targets]
    return [_operand(text, scope, type_name)]


def _operand(text: str, scope: Scope, type_name: str) -> Operand:
    if text[0] in "-+~(.0123456789" or text == "WARP_SZ":
        return constant(text, type_name)
    if text[0] == "!":
        return f"!{_operand(text[1:], scope, '')}"
    numbered = _NUMBERED.fullmatch(text)
    for names in scope.maps:
        found = names.get(text)
        if found is None and numbered:
            found = names.get(numbered[1] + "<")
        if isinstance(found, str):
            return text + found
        if found is not None and not isinstance(found, list):
            return found
    if text[0] == "%":
        return f"special {text}"
    if text == SINK:
        return SINK
    raise KeyError(text)
