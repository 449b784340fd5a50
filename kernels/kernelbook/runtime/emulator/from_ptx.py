"""Translates a kernel's PTX to C++ for the emulator, one statement to an instruction.

The approximate instructions (ex2, lg2, rcp, rsqrt, sqrt, sin, cos and div) are computed exactly, so what is
built on them may differ from a GPU's result in its last bits. `tanh.approx` is too coarse to stand in for.
"""

import itertools
import math
import re
import struct
from collections.abc import Collection
from dataclasses import dataclass

from kernelbook.runtime.compile import ptx
from kernelbook.runtime.gpu import NoGPUError

# In the tables {a} to {d} are the sources as the instruction's type {T}, and {A} to {D} are their raw bits.
_COMPARISONS = {
    **{"eq": "{a} == {b}", "lt": "{a} < {b}", "le": "{a} <= {b}", "gt": "{a} > {b}", "ge": "{a} >= {b}"},
    **{"lo": "{a} < {b}", "ls": "{a} <= {b}", "hi": "{a} > {b}", "hs": "{a} >= {b}"},
    **{"ltu": "!({a} >= {b})", "leu": "!({a} > {b})", "gtu": "!({a} <= {b})", "geu": "!({a} < {b})"},
    **{"ne": "{a} < {b} || {a} > {b}", "equ": "!({a} < {b} || {a} > {b})", "neu": "{a} != {b}"},
    **{"num": "{a} == {a} && {b} == {b}", "nan": "{a} != {a} || {b} != {b}"},
}
_LOGIC = {"and": "&", "or": "|", "xor": "^"}
_TESTS = {
    **{f"setp.{name}": test for name, test in _COMPARISONS.items()},
    **{
        f"setp.{name}.{logic}": f"({test}) {sign} ({{C}} & 1)"
        for (name, test), (logic, sign) in itertools.product(_COMPARISONS.items(), _LOGIC.items())
    },
    **{"testp.finite": "isfinite({a})", "testp.infinite": "isinf({a})"},
    **{"testp.number": "!isnan({a})", "testp.notanumber": "isnan({a})"},
}
_FLOAT = {
    **{"add": "{a} + {b}", "sub": "{a} - {b}", "mul": "{a} * {b}", "div": "{a} / {b}"},
    **{"fma": "{fma}({a}, {b}, {c})", "mad": "{fma}({a}, {b}, {c})"},
    **{"neg": "-{a}", "abs": "fabs({a})", "min": "least({a}, {b})", "max": "greatest({a}, {b})"},
    "min.NaN": "isunordered({a}, {b}) ? NAN : least({a}, {b})",
    "max.NaN": "isunordered({a}, {b}) ? NAN : greatest({a}, {b})",
    **{"sqrt": "sqrt({a})", "rcp": "1 / {a}", "rsqrt": "1 / sqrtl({a})"},
    **{"ex2": "exp2(double({a}))", "lg2": "log2(double({a}))"},
    **{"sin": "sin(double({a}))", "cos": "cos(double({a}))"},
}
_BARRIERS, _VOTES = ("bar", "barrier"), {"popc": "count", "and": "and", "or": "or"}
_PRODUCTS = {"lo": "{T}(u64({a}) * {b})", "hi": "high_product({a}, {b})", "wide": "u64({a}) * u64({b})"}
_BITWISE = {
    **{"mov": "{A}", "cvta": "{A}", "cvta.to": "{A}", "selp": "{C} & 1 ? {A} : {B}"},
    "copysign": "({A} & 1ull << (BITS<{T}> - 1)) | ({B} & ~(1ull << (BITS<{T}> - 1)))",
    **{name: f"{{A}} {sign} {{B}}" for name, sign in _LOGIC.items()},
    **{"not": "~{A}", "cnot": "!{a}", "lop3": "look_up({A}, {B}, {C}, {D})"},
    **{"shl": "shift_left({a}, {B})", "shr": "shift_right({a}, {B})"},
    "shf.l.wrap": "join({A}, {B}) << ({C} & 31) >> 32",
    "shf.r.wrap": "join({A}, {B}) >> ({C} & 31)",
    "shf.l.clamp": "join({A}, {B}) << min({c}, 32u) >> 32",
    "shf.r.clamp": "join({A}, {B}) >> min({c}, 32u)",
    **{
        "bfe": "extract({a}, {B}, {C})",
        "bfi": "insert({a}, {b}, {C}, {D})",
        "brev": "__brevll({a}) >> (64 - BITS<{T}>)",
    },
    **{"popc": "__builtin_popcountll({a})", "clz": "BITS<{T}> - 1 - top_bit({a})"},
    "bfind": "top_bit<{T}>({a} < 0 ? ~{a} : {a})",
    "bfind.shiftamt": "{a} && ({a} > 0 || ~{a}) ? BITS<{T}> - 1 - top_bit<{T}>({a} < 0 ? ~{a} : {a}) : -1",
    "prmt": "permute(join({A}, {B}), {C})",
}
_INTEGER = {
    **{"add": "{A} + {B}", "sub": "{A} - {B}", "neg": "-u64({A})", "abs": "{a} < 0 ? -u64({A}) : {A}"},
    **{f"mul.{part}": product for part, product in _PRODUCTS.items()},
    **{f"mad.{part}": product + " + {C}" for part, product in _PRODUCTS.items()},
    **{
        "div": "quotient({a}, {b})",
        "rem": "modulo({a}, {b})",
        "min": "min({a}, {b})",
        "max": "max({a}, {b})",
    },
    **{
        f"shfl.sync.{way}": f"shuffle({way}, {{A}}, {{B}}, {{C}}, {{D}})"
        for way in ("up", "down", "bfly", "idx")
    },
    **{"vote.sync.all": "__all_sync({B}, {A} & 1)", "vote.sync.any": "__any_sync({B}, {A} & 1)"},
    "vote.sync.uni": "__all_sync({B}, {A} & 1) | !__any_sync({B}, {A} & 1)",
    **{
        f"redux.sync.{name}": f"__reduce_{name}_sync({{B}}, {{a}})" for name in ("add", "min", "max", *_LOGIC)
    },
    **{
        f"{bar}.red.{name}": f"__syncthreads_{vote}({{B}} & 1)"
        for bar in _BARRIERS
        for name, vote in _VOTES.items()
    },
    **{"activemask": "__activemask()", "sad": "u64(max({a}, {b})) - min({a}, {b}) + {C}"},
    "vote.sync.ballot": "__ballot_sync({B}, {A} & 1)",
    **{"match.any.sync": "__match_any_sync({B}, {a})", "match.all.sync": "match_all({a}, {B})"},
}
# Sums that read the carry flag, if their name ends in c, and set it, if they have .cc.
_CARRIED = {
    "add": "u128(low_bits({a})) + low_bits({b}) + {carry}",
    "sub": "u128(low_bits({a})) - low_bits({b}) - {carry}",
    **{f"mad.{p}": f"u128(low_bits({_PRODUCTS[p]})) + low_bits({{c}}) + {{carry}}" for p in ("lo", "hi")},
}
for _name, _sum in _CARRIED.items():
    _reading = _name[:3] + "c" + _name[3:]
    _INTEGER[_reading] = _sum.replace("{carry}", "carry")
    _INTEGER[f"{_reading}.cc"] = f"carry_out<{{T}}>({_INTEGER[_reading]}, carry)"
    _INTEGER[f"{_name}.cc"] = f"carry_out<{{T}}>({_sum.replace('{carry}', '0')}, carry)"

# What an atomic stores, where {a} is the old value. The rest are as the instruction of the same name.
_ATOMIC = {
    **{"exch": "{B}", "cas": "{a} == {b} ? {C} : {A}"},
    **{"inc": "{a} >= {b} ? 0 : {a} + 1", "dec": "!{a} || {a} > {b} ? {b} : {a} - 1"},
}
# Instructions with no result, whose first operand is {A}.
_EFFECTS = {
    **{"bra": "goto {A}", "ret": "return", "trap": "__trap()", "membar": "__threadfence()"},
    **{"fence": "__threadfence()", "nanosleep": "", "prefetch": "", "bar.warp.sync": "__syncwarp({A})"},
    **{f"{bar}.sync": "__syncthreads()" for bar in _BARRIERS},
    "raise": 'if (s32({A}) > 0) emulator::fault("raised exception %d", s32({B}))',  # see numba_compile.py
}
_SPECIAL = {
    **{
        f"%{register}.{axis}": f"u64({variable}.{axis})"
        for register, variable in zip(
            ("tid", "ntid", "ctaid", "nctaid"), ("threadIdx", "blockDim", "blockIdx", "gridDim"), strict=True
        )
        for axis in "xyz"
    },
    **{"%laneid": "u64(emulator::lane())", "%lanemask_lt": "((1ull << emulator::lane()) - 1)"},
    **{"WARP_SZ": "32ull", "%dynamic_smem_size": "u64(dynamic_smem_size)", "_": "ignored"},
}

_TYPE = re.compile(r"[bsu](?:8|16|32|64)|f32|f64|b?f16(?:x2)?|pred")
_ROUNDING = {"rz": "FE_TOWARDZERO", "rm": "FE_DOWNWARD", "rp": "FE_UPWARD"}
# Modifiers that do not choose the row of a table: those of floats and memory, and hints with no effect here.
_MODIFIER = re.compile(
    r"r[nzmp]i?|ftz|sat|relu|approx|full|v[248]|global|shared|local|const|param|noftz|aligned"
    r"|volatile|relaxed|acquire|release|acq_rel|sc|weak|cta|gl|gpu|sys|nc|c[agsv]|lu|w[bt]|L[12](::\w+)?"
)
_EXPONENTS = {"f16": 0x7C00, "bf16": 0x7F80, "f32": 0x7F800000, "f64": 0x7FF << 52}
_VARIABLE = re.compile(
    r"(\.extern )?(?:\.visible |\.weak |\.common )?"
    r"\.(\w+) ?(?:\.align (\d+) )?\.(\w+) ?([^=]+?)(?: ?= ?(.*))?"
)
_NOWHERE = '#line 1 "ptx_on_cpu.h"'  # errors pass over the lines of headers


@dataclass
class Translation:
    """A source for `emulator.run`. Its one argument is an array of uint64: each parameter of the kernel,
    and then the bytes of dynamic shared memory."""

    source: str
    name: str
    options: tuple[str, ...] = ()


def translate(text: str, name: str, lines: Collection[int] = ()) -> Translation:
    """The C++ for the one kernel in some PTX. Errors call it `name`, and may cite these `lines`."""
    name = re.sub(r"\W", "_", name, flags=re.ASCII)
    return Translation(_Translator(name, lines).module(text), f"kernels::{name}_")


def _width(type_: str) -> int:
    return 32 if type_.endswith("x2") or type_ == "pred" else int(re.sub(r"\D", "", type_))


def _flushed(bits: str, type_: str, modifiers: set[str]) -> str:
    if "ftz" not in modifiers:
        return bits
    return f"flush({bits}, {_EXPONENTS[type_]:#x}, 1ull << {_width(type_) - 1})"


def _value(bits: str, type_: str, modifiers: set[str]) -> str:
    if type_ in _EXPONENTS:
        return f"from_{type_}({_flushed(bits, type_, modifiers)})"
    return f"({bits} & 1)" if type_ == "pred" else f"{type_.replace('b', 'u')}({bits})"


def _float_bits(value: str, type_: str, modifiers: set[str]) -> str:
    for modifier, function in ("sat", "saturate"), ("relu", "relu"):
        value = f"{function}({value})" if modifier in modifiers else value
    return _flushed(f"to_{type_}({value})", type_, modifiers)


def _fill(row: str, sources: list[str], type_: str, modifiers: set[str]) -> str:
    fields = {"T": f"u{_width(type_)}".replace("u", "s" if type_[0] == "s" else "u")}
    fields["fma"] = "emulator::fused" if _width(type_) == 16 else "fma"
    for letter, bits in zip("abcd", sources, strict=False):
        fields |= {letter: _value(bits, type_, modifiers), letter.upper(): bits}
    return row.format(**fields)


def _compute(name: str, sources: list[str], types: list[str], modifiers: set[str]) -> str:
    """The bits of an instruction's result. A KeyError means that it is not in the tables."""
    result, type_ = types[0], types[-1]
    if result.endswith("x2") or (name.startswith("set.") and type_.endswith("x2")):
        halves = [each.removesuffix("x2") if "f" in each else "u16" for each in types]
        low, high = (
            (sources[1:], sources[:1]) if name == "cvt" else (sources, [f"({s} >> 16)" for s in sources])
        )
        first, second = (_compute(name, half, halves, modifiers) for half in (low, high))
        return f"u16({first}) | u32({second}) << 16"
    if name == "cvt":
        return _convert(sources[0], result, type_, modifiers)
    if name.startswith("set."):
        true = f"to_{result}(1)" if result in _EXPONENTS else "~0ull"
        return f"({_fill(_TESTS[name.replace('set', 'setp')], sources, type_, modifiers)}) ? {true} : 0"
    if name in _BITWISE or name in _TESTS:
        return _fill((_BITWISE if name in _BITWISE else _TESTS)[name], sources, type_, modifiers)
    if type_ in _EXPONENTS:
        return _float_bits(_fill(_FLOAT[name], sources, type_, modifiers), type_, modifiers)
    if modifiers & {"sat", "relu"}:
        raise KeyError(name)
    return _fill(_INTEGER[name], sources, type_, modifiers)


def _convert(bits: str, to: str, source: str, modifiers: set[str]) -> str:
    exact = modifiers - {"ftz"}  # only the float32 side of a conversion is flushed
    value = _value(bits, source, modifiers if source == "f32" else exact)
    if to in _EXPONENTS:
        whole = modifiers & {"rni", "rzi", "rmi", "rpi"}
        return _float_bits(f"rint({value})" if whole else value, to, modifiers if to == "f32" else exact)
    if source in _EXPONENTS:
        return f"emulator::saturated<{to}, {'double' if source == 'f64' else 'float'}>(rint({value}))"
    return f"emulator::saturated<{to}, long double>({value})" if "sat" in modifiers else f"{to}({value})"


class _Translator:
    def __init__(self, kernel: str, lines: Collection[int]) -> None:
        self.kernel, self.lines = kernel, lines
        # Names are numbered as they come: Numba's differ between runs, and g++'s work is cached by text.
        self.names: dict[str, str] = {}
        self.addresses: set[str] = set()  # the names that stand for an address
        self.registers: set[str] = set()
        self.regions: dict[str, list[str]] = {"const": [], "local": []}
        self.shared_arrays = itertools.count()
        self.in_entry = False
        self.file, self.place = "", _NOWHERE

    def module(self, text: str) -> str:
        lines, launch, opening = ['#include "ptx_on_cpu.h"', "namespace ptx {"], "", ""
        for kind, statement in ptx.statements(text):
            try:
                if kind == "function":
                    lines.append(self.function(statement))
                    opening = "" if statement.endswith(";") else " bool carry; u64 ignored;"
                    launch = self.launch(statement) if ".entry" in statement else launch
                elif kind == "brace":
                    lines.append(statement + opening)
                    opening = ""
                elif kind == "label":
                    lines.append(f"{self.name(statement)}:;")
                elif kind == "variable":
                    lines.append(self.variable(statement))
                elif kind == "instruction":
                    lines += [self.place, self.instruction(ptx.instruction(statement))]
                elif statement.startswith(".loc") and self.in_entry:
                    self.locate(*statement.split()[1:3])
            except LookupError:
                raise NoGPUError(
                    f"{self.kernel} uses `{statement[:200]}`, which the emulator cannot stand in for, "
                    "so it runs only on GPU arrays"
                ) from None
        return "\n".join([*lines, "}", _NOWHERE, launch])

    def name(self, name: str) -> str:
        return self.names.setdefault(name, f"n{len(self.names)}")

    def locate(self, file: str, line: str) -> None:
        self.file = self.file or file  # the kernel's own comes first
        if file == self.file:
            self.place = f'#line {line} "{self.kernel}"' if int(line) in self.lines else _NOWHERE

    def function(self, header: str) -> str:
        name = re.findall(r"\.(?:entry|func) ?(?:\(.*?\))? ?([\w$]+)", header)[0]
        if ".extern" in header:
            return f"constexpr auto {self.name(name)} = { {'vprintf': 'print'}[name] };"
        self.in_entry, self.regions["local"], self.place = ".entry" in header, [], _NOWHERE
        self.addresses.update(parameters := ptx.parameters(header))
        declared = ", ".join(f"void* {self.name(parameter)}" for parameter in parameters)
        return (
            f"void {self.name('.entry' if self.in_entry else name)}({declared}){';' * header.endswith(';')}"
        )

    def launch(self, header: str) -> str:
        count = len(ptx.parameters(header))
        given = ", ".join(f"&words.at[{i}]" for i in range(count))
        return (
            f"namespace kernels {{ using namespace ptx; void {self.kernel}_(Words<{count + 1}> words) "
            f"{{ dynamic_smem_size = words.at[{count}]; {self.name('.entry')}({given}); }} }}"
        )

    def variable(self, text: str) -> str:
        extern, space, alignment, type_, declared, initial = re.findall(f"^{_VARIABLE.pattern}$", text)[0]
        if space == "reg":
            names = []
            for name, count in re.findall(r"([%\w$]+)(?:<(\d+)>)?", declared):
                names += [f"{name}{i}" for i in range(int(count))] if count else [name]
            self.registers.update(names)
            return f"u64 {', '.join(map(self.name, names))};"
        name, *extents = re.findall(r"[%\w$]+", declared)
        self.addresses.add(name)
        if extern:
            return {"shared": f"extern __shared__ u8 {self.name(name)}[];"}[space]
        if space == "shared":  # errors show this name
            self.names[name] = f"array_{next(self.shared_arrays)}"
        name, element, count = self.name(name), f"u{_width(type_)}", math.prod(map(int, extents))
        self.regions.get(space, []).append(f"{{u64({name}), sizeof {name}}}")
        array = f"{element} {name}[{count}]"
        if space == "shared":
            return f"__shared__ {array};"
        if space in ("param", "local"):
            return f"alignas({alignment or 8}) {array};"
        values = (f"{element}({self.operand(each, type_)})" for each in re.findall(r"[^{}, ]+", initial))
        return f"alignas({alignment or 8}) static {array} = {{{', '.join(values)}}};"

    def operand(self, text: str, type_: str = "b64") -> str:
        """The bits of a register, a literal or an address."""
        text = re.sub(r"^(?:generic)?[\[(](.*)[\])]$", r"\1", text)
        if text.startswith("!"):
            return f"(~{self.operand(text[1:])})"
        if "+" in text and ptx.NAME.match(text):
            return "({} + {})".format(*map(self.operand, text.split("+")))
        if text in self.registers:
            return self.name(text)
        if text in self.addresses:
            return f"u64({self.name(text)})"
        if re.fullmatch(r"-?(0[xX][\da-fA-F]+|\d+)U?", text):
            return f"u64({text.removesuffix('U')}ull)"
        if re.fullmatch(r"0[fFdD][\da-fA-F]+", text):
            if text[1] in "fF" or type_ != "f32":
                return f"0x{text[2:]}ull"
            text = str(struct.unpack(">d", bytes.fromhex(text[2:]))[0])
        if re.fullmatch(r"-?[\d.]+([eE][-+]?\d+)?", text) and type_ in _EXPONENTS:
            return f"u64(to_{type_}({text}))"
        return _SPECIAL[text]

    def instruction(self, instruction: ptx.Instruction) -> str:
        guard, opcode, operands = instruction
        first, *rest = re.sub(r"^(bra|call|ret)\.uni", r"\1", opcode).split(".")
        types = [word for word in rest if _TYPE.fullmatch(word)]
        modifiers = {word for word in rest if _MODIFIER.fullmatch(word)}
        name = ".".join([first, *(word for word in rest if word not in modifiers and word not in types)])
        if first in _BARRIERS and len(operands) > (3 if ".red" in name else 1):  # for part of a block
            raise KeyError(name)
        if name == "call":
            called = next(each for each in operands if not each.startswith("("))
            given = [each for operand in operands if operand != called for each in ptx.NAME.findall(operand)]
            code = f"{self.names[called]}({', '.join(map(self.name, given))})"
        elif name == "bra":
            code = f"goto {self.name(operands[0])}"
        elif name in _EFFECTS:
            code = _fill(_EFFECTS[name], [self.operand(each) for each in operands], "b32", modifiers)
        elif first in ("ld", "ldu", "st", "atom", "red"):
            code = self.access(name, operands, types[0], modifiers)
        else:
            code = self.arithmetic(name, operands, types, modifiers)
        for mode in {word[:2] for word in modifiers} & _ROUNDING.keys():
            code = f"fesetround({_ROUNDING[mode]}); {code}; fesetround(FE_TONEAREST)"
        return f"if ({self.operand(guard)} & 1) {{ {code}; }}" if guard else f"{{ {code}; }}"

    def parts(self, operand: str, type_: str) -> list[str]:
        return [self.operand(each, type_) for each in re.split("[,|]", operand.strip("{}"))]

    def arithmetic(self, name: str, operands: list[str], types: list[str], modifiers: set[str]) -> str:
        results, *sources = (self.parts(each, types[-1]) for each in operands)
        if name == "mov":  # it also packs and unpacks
            step = _width(types[0]) // max(len(results), len(sources[0]))
            whole = " | ".join(f"u64(u{step}({s})) << {step * i}" for i, s in enumerate(sources[0]))
            value = whole if len(sources[0]) > 1 else sources[0][0]
        else:
            step, value = 32, _compute(name, [each[0] for each in sources], types, modifiers)
            if name.startswith("setp") and len(results) > 1:
                raise KeyError(name)
        if len(results) == 1:
            return f"{results[0]} = {value}"
        return "; ".join([f"u64 all = {value}", *(f"{r} = all >> {step * i}" for i, r in enumerate(results))])

    def access(self, name: str, operands: list[str], type_: str, modifiers: set[str]) -> str:
        position = 0 if name == "st" or name.startswith("red.") else 1
        at, lists = self.operand(operands[position]), [self.parts(each, type_) for each in operands]
        data = lists[1 - position]
        element = f"{'s' if type_[0] == 's' else 'u'}{_width(type_)}"
        pack = f"Pack<{element}, {len(data)}>"
        if "shared" in modifiers:
            at = f"in_shared({at})"
        # Another function's local memory may be its caller's.
        for space in modifiers & ({"const", "local"} if self.in_entry else {"const"}):
            at = f'within("{space}", {{{", ".join(self.regions[space])}}}, {at}, sizeof({pack}))'
        if name in ("ld", "ldu"):
            unpacked = (f"{register} = all.at[{i}]" for i, register in enumerate(data))
            return "; ".join([f"auto all = *({pack}*){at}", *unpacked])
        if name == "st":
            return (
                f"{pack} all = {{{', '.join(f'{element}({each})' for each in data)}}}; *({pack}*){at} = all"
            )
        if len(data) > 1:
            raise KeyError(name)
        operation, sources = name.partition(".")[2], ["old", *(each[0] for each in lists[position + 1 :])]
        if operation in _ATOMIC:
            new = _fill(_ATOMIC[operation], sources, type_, modifiers)
        elif (operation, type_) == ("add", "f32"):
            new = f"to_f32(emulator::atomic_sum((float*){at}, from_f32(old), from_f32({sources[1]})))"
        else:
            new = _compute(operation, sources, [type_], set())
        compares = int(operation in ("cas", "min", "max"))
        change = f"[&](u64 old) {{ return {element}({new}); }}"
        result = data[0] if position else "ignored"
        return f"{result} = emulator::atomically(({element}*){at}, {compares}, {change})"
