"""Colours, markers and text that all the plots share."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bregcore._text import printable
from bregcore.divergences import Array

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000")
BLUE, ORANGE, VERMILION = COLORS[0], COLORS[1], COLORS[5]
GREY = "#707070"
# Seven markers against eight colours, so that 56 groups differ in one or the other.
MARKERS = "os^DvPX"
LINE_STYLES = ("-", "--", "-.", ":")
RAMP = "viridis"  # even in lightness, so it also reads in grey

_MOST_VECTOR_DOTS = 5000  # past this, a PDF or SVG is slow to open
_MOST_LINEAR_ROWS = 1000  # past this, only a logarithmic histogram shows a lone outlier
_LONGEST_LABEL = 30
_MOST_OBLONG = 4  # a box that is longer than this is stretched to be seen at all


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # only here, so that a caller with axes needs no backend

    return pyplot.subplots(layout="constrained")[1]


def literal(text: object) -> str:
    """A user's text as a label: shortened, and not read as mathtext or as a hidden legend entry."""
    label = printable(str(text))
    if len(label) > _LONGEST_LABEL:
        label = label[: _LONGEST_LABEL - 1] + "…"
    return " " * label.startswith("_") + label.replace("$", r"\$")


def note(ax: Axes, text: str, xy: Any, offset: tuple[float, float], **options: Any) -> None:
    """Text that is centred this many points away from xy."""
    ax.annotate(text, xy, offset, textcoords="offset points", ha="center", va="center", **options)


def dots(n: int) -> dict[str, Any]:
    """Scatter options that keep n points legible."""
    size = min(22, max(2, 300 / max(n, 1) ** 0.5))
    return {"s": size, "linewidths": 0, "rasterized": n > _MOST_VECTOR_DOTS}


def legend(ax: Axes, marker_scale: float = 1) -> None:
    """A legend below the axes, where it hides nothing."""
    if handles := ax.get_legend_handles_labels()[0]:
        # The pad is in font sizes, so it clears the axis's label on axes of any height.
        ax.legend(
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            borderaxespad=4.4 if ax.axison else 1.5,
            ncols=2 if len(handles) == 4 else min(len(handles), 3 if len(handles) < 7 else 5),
            markerscale=marker_scale,
            columnspacing=1.2,
            fontsize="small",
            frameon=False,
        )


def keep_shapes(ax: Axes) -> None:
    """Use one scale on both axes, so that circles look round, unless the columns' ranges differ."""
    short, long = sorted(ax.dataLim.size)
    if ax.axison and long <= _MOST_OBLONG * short:
        shared = len(ax.get_shared_x_axes().get_siblings(ax)) > 1  # then limits cannot give way
        ax.set_aspect("equal", adjustable="box" if shared else "datalim")


def histogram(ax: Axes, values: Array, title: str) -> None:
    """A histogram of divergences from 0 up. Its label counts the infinite ones."""
    finite = values[np.isfinite(values)]
    n_infinite = values.size - finite.size
    span = 0, float(finite.max(initial=0)) or 1
    ax.hist(finite, bins=50, range=span, color=BLUE, log=finite.size > _MOST_LINEAR_ROWS)
    ax.set(xlabel=title + f" ({n_infinite:,} more are infinite)" * bool(n_infinite), ylabel="rows")
