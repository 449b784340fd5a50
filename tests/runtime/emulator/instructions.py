"""Every form of PTX's one-lane instructions, as kernels over seeded operands that are rich in special cases.

A form is an opcode and a letter for each operand, the result first: h, r and l for 16, 32 and 64 bits, and p
for a predicate.
"""

import functools
import itertools
import re

import numpy as np

import kernelbook as kb
from kernelbook.runtime.arrays.dtypes import bfloat16
from kernelbook.runtime.arrays.transfer import to_host

COUNT = 1024
ROUNDINGS = "{rn,rz,rm,rp}"
TO_INTEGER = "{rni,rzi,rmi,rpi}"
FLOAT_TESTS = "{eq,ne,lt,le,gt,ge,equ,neu,ltu,leu,gtu,geu,num,nan}"

# In a pattern, braces list alternatives.
# T stands for the letter of the last type, and D for that of the first.
PATTERNS = {
    "integer": [
        "{add,sub,mul.lo,mul.hi,min,max,div,rem}.{s16,u16,s32,u32,s64,u64} TTT",
        "{mad.lo,mad.hi,sad}.{s16,u16,s32,u32,s64,u64} TTTT",
        "{abs,neg}.{s16,s32,s64} TT",
        "{add,sub}.sat.s32 rrr",
        "{mad.hi,mad24.hi}.sat.s32 rrrr",
        "mul.wide.{s16,u16} rhh",
        "mul.wide.{s32,u32} lrr",
        "mad.wide.{s32,u32} lrrl",
        "mul24.{lo,hi}.{s32,u32} rrr",
        "mad24.{lo,hi}.{s32,u32} rrrr",
        "{dp4a,dp2a.lo,dp2a.hi}.{s32,u32}.{s32,u32} rrrr",
        "{add,min,max}.{s16x2,u16x2} rrr",
        "{min,max}.relu.{s32,s16x2} rrr",
        "setp.{eq,ne,lt,le,gt,ge}.{s16,u16,s32,u32,s64,u64} pTT",
        "setp.{lo,ls,hi,hs}.{and,or,xor}.u32 prrp",
        "set.lt.{u32,f32}.{s32,u64} rTT",
        "slct.b32.{s32,f32} rrrr",
        "{vadd,vsub,vavrg,vabsdiff,vmin,vmax}{2,4}.{s32.s32.s32,u32.u32.u32}{,.sat,.add} rrrr",
    ],
    "bits": [
        "{and,or,xor}.{b16,b32,b64} TTT",
        "{not,cnot}.{b16,b32,b64} TT",
        "shl.{b16,b32,b64} TTr",
        "shr.{s16,u16,s32,u32,s64,u64} TTr",
        "shf.{l,r}.{wrap,clamp}.b32 rrrr",
        "{popc,clz}.{b32,b64} rT",
        "brev.{b32,b64} TT",
        "bfind{,.shiftamt}.{s32,u32,s64,u64} rT",
        "bfe.{s32,u32,s64,u64} TTrr",
        "bfi.{b32,b64} TTTrr",
        "bmsk.{wrap,clamp}.b32 rrr",
        "szext.{wrap,clamp}.{s32,u32} rrr",
        "prmt.b32{,.f4e,.b4e,.rc8,.ecl,.ecr,.rc16} rrrr",
    ],
    "float": [
        f"{{add,sub,mul,div}}.{ROUNDINGS}{{.f32,.ftz.f32,.f64}} TTT",
        f"fma.{ROUNDINGS}{{.f32,.ftz.f32,.sat.f32,.f64}} TTTT",
        f"{{sqrt,rcp}}.{ROUNDINGS}{{.f32,.ftz.f32,.f64}} TT",
        "{add,mul}.rn.sat.f32 rrr",
        "{abs,neg}{.f32,.ftz.f32,.f64} TT",
        "{min,max}{,.ftz}{,.NaN}{,.xorsign.abs}.f32 rrr",
        "{min,max}.f64 lll",
        "copysign.{f32,f64} TTT",
        "testp.{finite,infinite,number,notanumber,normal,subnormal}.{f32,f64} pT",
        f"setp.{FLOAT_TESTS}{{.f32,.ftz.f32,.f64}} pTT",
    ],
    "half": [
        "{add,sub,mul}.rn{,.ftz,.sat}.{f16,f16x2} TTT",
        "{add,sub,mul}.rn.{bf16,bf16x2} TTT",
        "fma.rn{,.ftz,.sat,.relu}.{f16,f16x2} TTTT",
        "fma.rn{,.relu}.{bf16,bf16x2} TTTT",
        "{abs,neg}.{f16,f16x2,bf16,bf16x2} TT",
        "{min,max}{,.NaN}{,.xorsign.abs}.{f16,f16x2,bf16,bf16x2} TTT",
        f"setp.{FLOAT_TESTS}.{{f16,bf16}} phh",
        "set.{lt,neu}.{f16.f16,f16x2.f16x2,u32.f16x2,bf16x2.bf16x2,u32.bf16x2,f16.f32} DTT",
    ],
    "conversion": [
        "cvt.{s8,u8,s16,u16,s32,u32,s64,u64}.{s8,u8,s16,u16,s32,u32,s64,u64} DT",
        "cvt.sat.{s8,u8,s16,u16,u32}.{s32,s64,u64} DT",
        f"cvt.{ROUNDINGS}.{{f16,bf16,f32,f64}}.{{s16,s32,u32,s64,u64}} DT",
        f"cvt.{TO_INTEGER}.{{s16,u16,s32,u32,s64,u64}}.{{f16,bf16,f32,f64}} DT",
        "cvt.{rni,rzi}{,.sat}.{s8,u8}.{f16,f32} DT",
        "cvt.{rmi,rpi}.ftz.{s32,f32}.f32 DT",
        f"cvt.{TO_INTEGER}.{{f16.f16,bf16.bf16,f32.f32,f64.f64}} DT",
        f"cvt.{ROUNDINGS}.{{f16.f32,bf16.f32,f16.f64,bf16.f64,f32.f64,ftz.f32.f64}} DT",
        "cvt.{f32.f16,f32.bf16,f64.f16,f64.bf16,f64.f32,ftz.f64.f32,sat.f32.f32,ftz.f32.f32} DT",
        "cvt.rn.{f16.bf16,bf16.f16} hh",
        "cvt.{rn,rz}{.relu,.satfinite}.{f16,bf16}.f32 hr",
        "cvt.{rn,rz}{,.relu,.satfinite}.{f16x2,bf16x2}.f32 rrr",
        "cvt.{rna,rn,rz}.tf32.f32 rr",
        "cvt.rn.satfinite{,.relu}.{e4m3x2,e5m2x2}.f32 hrr",
        "cvt.rn.satfinite{,.relu}.{e4m3x2,e5m2x2}.f16x2 hr",
        "cvt.rn{,.relu}.f16x2.{e4m3x2,e5m2x2} rh",
        "cvt.pack.sat.{s16,u16}.s32 rrr",
        "cvt.pack.sat.{s8,u8}.s32.b32 rrrr",
    ],
    "approximate": [
        "{ex2,lg2,sin,cos,rcp,rsqrt,sqrt}.approx{,.ftz}.f32 rr",
        "div.{approx,full}{,.ftz}.f32 rrr",
        "tanh.approx.{f32,f16,f16x2,bf16,bf16x2} TT",
        "ex2.approx.{f16,f16x2,ftz.bf16,ftz.bf16x2} TT",
        "{rcp.approx.ftz,rsqrt.approx.ftz,rsqrt.approx}.f64 ll",
    ],
}
WORDS = {"h": "unsigned short", "r": "unsigned", "l": "unsigned long long", "p": "unsigned"}
ROWS = {"h": 0, "r": 1, "l": 2, "p": 1}


def letter(type_name):
    sixteen = type_name in ("e4m3x2", "e5m2x2") or re.fullmatch(r"\D+(8|16)", type_name)
    return "h" if sixteen else "l" if type_name.endswith("64") else "r"


def forms(family):
    for pattern in PATTERNS[family]:
        template, letters = pattern.split()
        for parts in itertools.product(*(each.split(",") for each in re.split("[{}]", template))):
            opcode = "".join(parts)
            types = re.findall(r"\.((?:[bsu]|[bt]?f|e\dm)\d+(?:x2)?)(?=\.|$)", opcode)
            yield opcode, letters.replace("T", letter(types[-1])).replace("D", letter(types[0]))


@functools.cache
def operands():
    """For 16, 32 and 64 bits, four operands of COUNT values each."""
    random = np.random.default_rng(0)

    def pool(width, floats):
        word, top = np.dtype(f"u{width // 8}"), 1 << width - 1
        edges = [0, 1, 2, 7, 8, 15, 16, 31, 32, 33, 63, 64, 65, 255, 256, top - 1, top, top + 1, 2 * top - 1]
        numbers = [
            0.5,
            1,
            1.5,
            2.5,
            3,
            127.5,
            448,
            464,
            480,
            57344,
            65504,
            65520,
            2.0**31,
            2.0**63,
            np.inf,
            np.nan,
        ]
        numbers += [2.0**-power for power in (7, 10, 14, 17, 24, 25, 126, 127, 149, 150, 1022, 1074)]
        # Whole numbers over a power of two often land on a tie.
        ordinary = [*random.integers(-5000, 5000, 40) / 2.0 ** random.integers(0, 14, 40)]
        ordinary += [*random.integers(-(2**25), 2**25, 40) / 2.0 ** random.integers(0, 40, 40)]
        with np.errstate(all="ignore"):
            typed = [
                np.array([*numbers, *np.negative(numbers), *ordinary]).astype(each).view(word)
                for each in floats
            ]
        special = np.concatenate([np.array(edges * 3, word), *typed])
        anything = random.integers(0, 2 * top, (4, COUNT), word)
        return np.where(
            random.random((4, COUNT)) < 0.75, random.choice(special, (4, COUNT)), anything
        ).astype(np.uint64)

    halves, words = pool(16, [np.float16, bfloat16]), pool(32, [np.float32])
    words[:, -COUNT // 4 :] = (halves[:, : COUNT // 4] << np.uint64(16)) | halves[:, -COUNT // 4 :]
    return np.stack([halves, words, pool(64, [np.float64])])


def statement(index, opcode, letters):
    names = [
        "p" if each == "p" and not i else "q" if each == "p" else f"%{i}" for i, each in enumerate(letters)
    ]
    text = f"{opcode} {', '.join(names)};"
    if "p" in letters[1:]:
        text = f"setp.lt.s32 q, %{letters.rindex('p')}, 0; {text}"
    if letters[0] == "p":
        text += " selp.u32 %0, 1, 0, p;"
    constraints = letters.replace("p", "r")
    divides = re.fullmatch(r"(div|rem)\.[su]\d+", opcode)
    inputs = [f'"{constraints[i + 1]}"(({WORDS[c]})x[{ROWS[c]}][{i}][i])' for i, c in enumerate(letters[1:])]
    asm = f'asm volatile("{{ .reg .pred p, q; {text} }}" : "={constraints[0]}"(d) : {", ".join(inputs)});'
    divides_by_zero = f"!({WORDS[letters[2]]})x[{ROWS[letters[2]]}][1][i]" if divides else "false"
    return f"if (!({divides_by_zero})) {{ {WORDS[letters[0]]} d; {asm} y[{index}][i] = d; }}"


def results(family, place):
    """For each opcode, its result for each set of operands."""
    listed = list(forms(family))
    source = f"""
        using Word = unsigned long long;
        __global__ void k(const Word (*__restrict__ x)[4][{COUNT}], Word (*y)[{COUNT}]) {{
          const int i = blockIdx.x * blockDim.x + threadIdx.x;
          {chr(10).join(statement(index, *form) for index, form in enumerate(listed))}
        }}
    """
    y = place(np.zeros((len(listed), COUNT), np.uint64))
    kb.Kernel(source, "k")(COUNT // 64, 64, (place(operands()), y))
    return {opcode: row for (opcode, _), row in zip(listed, to_host(y), strict=True)}


def differences(family, found, wanted):
    """A line for each opcode whose results differ, with the first few cases."""
    for opcode, letters in forms(family):
        if (wrong := np.flatnonzero(found[opcode] != wanted[opcode])).size:
            cases = [
                " ".join(f"{operands()[ROWS[c], i, at]:x}" for i, c in enumerate(letters[1:]))
                + f" gives {found[opcode][at]:x}, not {wanted[opcode][at]:x}"
                for at in wrong[:3]
            ]
            yield f"{opcode}, in {wrong.size} cases: {'; '.join(cases)}"
