"""Schematic drawings for the chapter on tiles. They show an arrangement, and no measurement."""

from typing import Any

from matplotlib.figure import Figure

from kernelbook.lessons.kit import style
from kernelbook.lessons.kit.diagrams import box


def canvas(height_inches: float, width: float, height: float) -> tuple[Figure, Any]:
    """Blank axes with square units, whose y runs downwards from 0 as a matrix's rows do."""
    figure, ax = style.figure(height_inches)
    ax.set(xlim=(-0.3, width + 0.3), ylim=(height, -1.2), aspect="equal")
    ax.axis("off")
    return figure, ax


def ruled(
    ax: Any,
    left: float,
    top: float,
    rows: int,
    columns: int,
    side: float,
    title: str = "",
    fill: str = style.PALE,
) -> None:
    """A matrix of squares, with a title above it."""
    for row in range(rows):
        for column in range(columns):
            box(ax, left + column * side, top + row * side, side, side, fill)
    ax.text(left, top - 0.3, title, size=9.5)


def arrow(ax: Any, start: tuple[float, float], end: tuple[float, float], colour: str = style.INK) -> None:
    ax.annotate("", end, start, arrowprops={"arrowstyle": "->", "color": colour, "shrinkA": 0, "shrinkB": 0})


def transpose() -> Figure:
    """One block's tile in x, in shared memory and in y, with the direction in which a warp goes in each."""
    figure, ax = canvas(2.6, 24, 7)
    ruled(ax, 0, 0, 2, 3, 2.2, "x")
    ruled(ax, 19.6, 0, 3, 2, 2.2, "y")
    ax.text(11.3, -0.3, "shared memory", size=9.5)
    for left, top, side in (4.4, 0, 2.2), (11.3, 0, 3.6), (19.6, 4.4, 2.2):
        box(ax, left, top, side, side, style.SKY)
    for start, end in ((4.6, 0.5), (6.4, 0.5)), ((11.5, 0.5), (14.7, 0.5)):
        arrow(ax, start, end)
    for start, end in ((11.8, 0.9), (11.8, 3.4)), ((19.8, 4.9), (21.6, 4.9)):
        arrow(ax, start, end, style.RED)
    ax.text(8.95, 0.2, "1. a row of x\ngoes to a row", ha="center", va="top", size=9)
    ax.text(
        11.3, 4.2, "2. after the barrier, a column\ngoes to a row of y", va="top", size=9, color=style.RED
    )
    ax.text(0, 5, "the blue tile belongs to the block\nwith blockIdx.x = 0, blockIdx.y = 2", va="top", size=9)
    return figure


def product() -> Figure:
    """A tile of c, with the strips of a and b that it needs, and the pair of tiles of one step."""
    figure, ax = canvas(3.5, 19, 10.2)
    left, side = 3, 1.3
    right, lower = left + 4 * side + 1, 4 * side + 1
    ruled(ax, left, lower, 3, 4, side, "a: m rows, k columns")
    ruled(ax, right, 0, 4, 4, side, "b: k rows, n columns")
    ruled(ax, right, lower, 3, 4, side, "c: m rows, n columns")
    for step in range(4):
        fill = style.ORANGE if step == 1 else style.SKY
        box(ax, left + step * side, lower + side, side, side, fill, str(step))
        box(ax, right + 2 * side, step * side, side, side, fill, str(step))
    box(ax, right + 2 * side, lower + side, side, side, style.YELLOW)
    ax.text(right + 4 * side + 0.4, lower + 1.5 * side, "one block's\ntile of c", va="center", size=9)
    ax.text(right + 4 * side + 0.4, 1.5 * side, "in shared memory\nduring step 1", va="center", size=9)
    return figure


def register_tile() -> Figure:
    """The loads and the multiply-adds of one thread for one term of its sums, with 1 sum and with 64."""
    figure, ax = canvas(2.9, 27, 10.8)
    for left, count in (1, 1), (13, 8):
        for i in range(count):
            box(ax, left, 1.5 + i, 1, 1, style.SKY, "a")
            box(ax, left + 1.5 + i, 0, 1, 1, style.ORANGE, "b")
            for j in range(count):
                box(ax, left + 1.5 + j, 1.5 + i, 1, 1, style.YELLOW)
        adds = f"{count**2} multiply-add{'s' * (count > 1)}"
        ax.text(left, -0.5, f"{2 * count} values loaded, {adds}", size=9.5)
    return figure


def buffers() -> Figure:
    """A block's time with one buffer, where loading and multiplying alternate, and with two."""
    figure, ax = style.figure(2.1)
    load, multiply = 2.0, 3.0
    for step in range(3):
        start = step * (load + multiply)
        box(ax, start, 3.5, load, 0.9, style.ORANGE, f"load {step}")
        box(ax, start + load, 2.6, multiply, 0.9, style.SKY, f"multiply {step}")
        box(ax, max(0, load + (step - 1) * multiply), 0.9, load, 0.9, style.ORANGE, f"load {step}")
        box(ax, load + step * multiply, 0, multiply, 0.9, style.SKY, f"multiply {step}")
    ax.set(xlim=(-0.1, 15.1), ylim=(-0.1, 4.5), xticks=[], xlabel="time →")
    ax.set_yticks([0.9, 3.5], ["two buffers", "one buffer"])
    ax.tick_params(left=False)
    ax.spines[:].set_visible(False)
    return figure
