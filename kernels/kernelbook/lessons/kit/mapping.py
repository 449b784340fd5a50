"""Which thread touches which byte or element, drawn from the emulator's trace of the real kernel."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Polygon, Rectangle

from kernelbook.lessons.kit import style
from kernelbook.lessons.kit.diagrams import box

_FILLS = (style.SKY, style.ORANGE, "#7FCEB9", style.PINK)  # light enough for dark numerals
_GAP = 0.6


def byte_map(traces: Mapping[str, np.ndarray], span: int, start: int = 0, tick_bytes: int = 16) -> Figure:
    """`span` bytes from `start`: a strip for each trace, and a box for each of block 0's accesses.

    Give each strip the accesses to one array. A thread's second access is drawn below its first, so
    a row is one instruction of the warp. There is an upright line every `tick_bytes` bytes.
    """
    strips = [_with_access_numbers(trace[trace["block"] == 0]) for trace in traces.values()]
    heights = [numbers.max() + 1 for _, numbers in strips]
    tops = np.cumsum([0, *(height + _GAP for height in heights)])
    figure, ax = style.figure(0.6 + 0.27 * tops[-1])
    for top, (accesses, numbers) in zip(tops, strips, strict=False):
        for (thread, offset, size), number in zip(
            accesses[["thread", "offset", "size"]], numbers, strict=True
        ):
            if start <= offset <= start + span - size:
                fill = _FILLS[thread % len(_FILLS)]
                ax.add_patch(Rectangle((offset, top + number), size, 1, facecolor=fill, edgecolor="white"))
                if size / span > 0.01 * len(str(thread)):  # or the number would not fit
                    ax.text(offset + size / 2, top + number + 0.54, thread, ha="center", va="center", size=8)
    ticks = range(start, start + span + 1, tick_bytes)
    ax.set(xlim=(start, start + span), ylim=(tops[-1] - 0.3, -0.3), xticks=ticks, xlabel="byte")
    ax.set_yticks(tops[:-1] + np.divide(heights, 2), list(traces))
    ax.tick_params(left=False)
    ax.spines["left"].set_visible(False)
    ax.grid(axis="x", color=style.GREY, linewidth=0.5)
    return figure


def element_map(loads: np.ndarray, x: np.ndarray, blocks: int, threads: int) -> Figure:
    """A small launch's threads above the elements of `x`, with a ribbon from a thread to what it loads.

    `loads` are those from `x` alone. A thread that makes none is grey.
    """
    figure, ax = style.figure(2.1)
    between_blocks = 0.4
    block_width = threads + between_blocks
    scale = max(x.size / (blocks * block_width - between_blocks), 1)  # so that the threads span the array
    for block in range(blocks):
        ax.text((block * block_width + threads / 2) * scale, 3.2, f"block {block}", ha="center", size=9)
        for thread in range(threads):
            own = loads[(loads["block"] == block) & (loads["thread"] == thread)]
            fill = _FILLS[(block if blocks > 1 else thread) % len(_FILLS)] if len(own) else style.PALE
            left = (block * block_width + thread) * scale
            box(ax, left, 2.2, scale, 0.8, fill, str(thread))
            for first, count in zip(own["offset"] // x.itemsize, own["size"] // x.itemsize, strict=True):
                top = [(left + 0.35 * scale, 2.2), (left + 0.65 * scale, 2.2)]
                bottom = [(first + count - 0.3, 0.8), (first + 0.3, 0.8)]
                ax.add_patch(Polygon([*top, *bottom], facecolor=fill, alpha=0.6))
                for element in range(first, first + count):
                    box(ax, element, 0, 1, 0.8, fill, str(element))
    ax.set(xlim=(-0.05, (blocks * block_width - between_blocks) * scale + 0.05), ylim=(-0.05, 3.6), xticks=[])
    ax.set_yticks([0.4, 2.6], ["element", "threadIdx.x"])
    ax.tick_params(left=False)
    ax.spines[:].set_visible(False)
    return figure


def _with_access_numbers(accesses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each access, how many its thread had made before it."""
    earlier = np.tril(accesses["thread"][:, None] == accesses["thread"], -1)
    return accesses, earlier.sum(axis=1)
