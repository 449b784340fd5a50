"""What NVRTC's options mean for the emulator."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from kernelbook.runtime.compile import nvrtc
from kernelbook.runtime.compile.sass import LISTING_ARCH

_OPTION = re.compile(r"(-[DU]|--?[\w-]+)[ =]*(.*)", re.DOTALL)
# These change speed, listings or diagnostics, or only last bits, which the emulator does not promise.
_WITHOUT_EFFECT = re.compile(
    r"G|device-debug|lineinfo|generate-line-info|dopt|Ofc|Ofast-compile|maxrregcount|Xptxas|ptxas-options"
    r"|fmad|prec-div|prec-sqrt|extra-device-vectorization|restrict|minimal|no-cache|split-compile"
    r"|default-device|device-as-default-execution-space|device-int128|w|disable-warnings|W\w.*|diag-.*"
    r"|(no-)?(err-no|display-error-number|source-include)|brief-diag(nostics)?|warning-as-error"
)
_TAKES_A_VALUE = re.compile(
    r"D|U|(un)?define-macro|ftz|fmad|prec-.*|arch|gpu-architecture|maxrregcount|Xptxas|ptxas-options|diag-.*"
)
_CPLUSPLUS = {"03": 199711, "11": 201103, "14": 201402, "17": 201703, "20": 202002}


@dataclass(frozen=True)
class Options:
    directives: str  # a #define or an #undef for each -D and -U
    predefined: dict[str, int]  # the macros by which code tells that it is compiled for a card
    dialect: str  # for g++
    flushes: bool
    fast_math: bool


def parse(options: Sequence[str]) -> Options:
    directives, given = [], {}
    remaining = iter(options)
    for option in remaining:
        parts = _OPTION.fullmatch(option.strip())
        name, value = (parts[1].lstrip("-"), parts[2]) if parts else (option, "")
        if not value and _TAKES_A_VALUE.fullmatch(name):
            value = next(remaining, "")
        if name in ("D", "define-macro"):
            macro, equals, body = value.partition("=")
            directives.append(f"#define {macro} {body if equals else 1}\n")
        elif name in ("U", "undefine-macro"):
            directives.append(f"#undef {value}\n")
        elif name in ("std", "ftz", "use_fast_math", "arch", "gpu-architecture"):
            given["arch" if "arch" in name else name] = value
        elif not _WITHOUT_EFFECT.fullmatch(name):
            raise ValueError(f"the emulator cannot honour the option {option}: drop it, or pass GPU arrays")
    year = given.get("std", "c++17")[-2:]
    major, minor = nvrtc.version()
    predefined = {
        "__CUDA_ARCH__": 10 * int(re.sub(r"\D", "", given.get("arch", "")) or LISTING_ARCH),
        "__CUDACC__": 1,
        "__CUDACC_RTC__": 1,
        "__CUDACC_VER_MAJOR__": major,
        "__CUDACC_VER_MINOR__": minor,
        "__cplusplus": _CPLUSPLUS[year],
    }
    fast_math = "use_fast_math" in given
    flushes = given["ftz"] == "true" if "ftz" in given else fast_math
    return Options("".join(directives), predefined, f"c++{max(year, '17')}", flushes, fast_math)
