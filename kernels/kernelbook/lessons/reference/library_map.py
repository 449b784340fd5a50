"""Draws the library's folders in layers, for the page on how the library works."""

from matplotlib.figure import Figure

from kernelbook.lessons.kit import style
from kernelbook.lessons.kit.diagrams import box

_LIGHT_BLUE, _LIGHT_ORANGE, _LIGHT_GREEN = "#CFE8F8", "#FBE3B3", "#CDEBE1"
_ROW_HEIGHT, _GAP = 8, 1.2

#: From the top: each layer's colour, and each of its folders with its job.
LAYERS: list[tuple[str, dict[str, str]]] = [
    (
        style.PALE,
        {"cli": "the kernelbook command", "lessons": "the chapters' experiments, exercises and plots"},
    ),
    (
        _LIGHT_ORANGE,
        {
            "elementwise": "kb.hardshrink, kb.tanh, kb.add_n",
            "spmv": "sparse products and their solver",
            "profiling": "reporting to and reading profilers",
        },
    ),
    (_LIGHT_GREEN, {"checks": "kb.audit: is a kernel right?"}),
    (_LIGHT_GREEN, {"measure": "kb.benchmark: how fast is it?"}),
    (_LIGHT_BLUE, {"runtime/launch": "kb.Kernel and kb.launch, streams, the launch cache"}),
    (_LIGHT_BLUE, {"runtime/numba": "Numba kernels to PTX"}),
    (_LIGHT_BLUE, {"runtime/emulator": "runs PTX on the CPU, and reports faults"}),
    (_LIGHT_BLUE, {"runtime/arrays": "one description for the arrays of four libraries"}),
    (
        _LIGHT_BLUE,
        {"runtime/compile": "CUDA C++ to PTX and machine code", "runtime/torch": "autograd and tracing"},
    ),
]


def library_map() -> Figure:
    figure, ax = style.figure(4.6)
    for depth, (fill, folders) in enumerate(LAYERS):
        bottom, width = -depth * (_ROW_HEIGHT + _GAP), (100 + _GAP) / len(folders) - _GAP
        for position, (folder, job) in enumerate(folders.items()):
            left = position * (width + _GAP)
            box(ax, left, bottom, width, _ROW_HEIGHT, fill)
            middle = left + width / 2
            ax.text(middle, bottom + 5.6, folder, ha="center", va="center", size=10, weight="bold")
            ax.text(middle, bottom + 2.2, job, ha="center", va="center", size=9)
    ax.set(xlim=(-0.5, 100.5), ylim=(bottom - 0.5, _ROW_HEIGHT + 0.5))
    ax.axis("off")
    return figure
