"""Schematic drawings for the chapter on tensor cores. They show an arrangement, and no measurement."""

from matplotlib.figure import Figure

from kernelbook.lessons.kit import style
from kernelbook.lessons.kit.diagrams import box
from kernelbook.lessons.tiles.diagrams import arrow, canvas, ruled


def hierarchy() -> Figure:
    """A block's tile of c cut into its warps' tiles, and one of those cut into 16 x 16 fragments."""
    figure, ax = canvas(2.3, 24, 6.2)
    ax.text(0, -0.3, "a block: 128 x 256 results", size=9.5)
    for warp in range(8):
        fill = style.YELLOW if warp == 3 else style.PALE
        box(ax, 3 * (warp % 4), 3 * (warp // 4), 3, 3, fill, f"warp {warp}")
    arrow(ax, (12.2, 1.5), (15.3, 1.5))
    ruled(ax, 17, 1.4, 4, 4, 1.15, fill=style.YELLOW)
    ax.text(15.5, -0.3, "a warp: 64 x 64, in pieces of 16 x 16", size=9.5)
    for i in range(4):
        box(ax, 15.6, 1.4 + 1.15 * i, 1.15, 1.15, style.SKY, "a")
        box(ax, 17 + 1.15 * i, 0, 1.15, 1.15, style.ORANGE, "b")
    return figure


def stages(count: int = 3, steps: int = 5) -> Figure:
    """What each buffer of the pipeline is doing during each step."""
    figure, ax = style.figure(1.9)
    for step in range(steps):
        for ahead in range(count):
            fill, verb = (style.ORANGE, "loading") if ahead else (style.SKY, "multiplying")
            box(ax, step, (step + ahead) % count, 1, 0.9, fill, f"{verb} tiles {step + ahead}")
    ax.set(xlim=(-0.02, steps + 0.02), ylim=(count, -0.1))
    ax.set_xticks([step + 0.5 for step in range(steps)], [f"step {step}" for step in range(steps)])
    ax.set_yticks([stage + 0.45 for stage in range(count)], [f"stage {stage}" for stage in range(count)])
    ax.tick_params(left=False, bottom=False)
    ax.spines[:].set_visible(False)
    return figure
