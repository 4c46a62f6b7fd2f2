"""A ball tree's balls, and the tree that they form."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import EllipseCollection, LineCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from bregcore._checks import as_count
from bregcore.neighbors import BallTree
from bregcore.plot import style
from bregcore.plot.views import Plane

# The ramp without its yellow end, which thin lines on white would lose.
_DEPTHS = ListedColormap(colormaps[style.RAMP](np.linspace(0, 0.85, 64)))
_DOTS: dict[str, Any] = {"color": "black", "s": 4, "linewidths": 0, "zorder": 3}


def tree_balls(
    tree: BallTree,
    *,
    max_depth: int | None = None,
    columns: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a tree's rows and the ball of each node, coloured by depth.

    These balls are Euclidean under every metric.

    Parameters
    ----------
    tree : BallTree
        On 2 columns.
    max_depth : int, optional
        The deepest nodes to draw. The root's depth is 0.
    columns : sequence of str, optional
        Titles of the columns.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from bregcore import BallTree, datasets, plot
    >>> tree = BallTree(datasets.cantor_points(100), construction="bottom_up", leaf_size=1)
    >>> ax = plot.tree_balls(tree)
    """
    if tree.n_columns != 2:
        raise ValueError(
            f"tree must have 2 columns, but it has {tree.n_columns}. Use tree_structure, which "
            "takes any."
        )
    balls, shown = _nodes(tree, max_depth)
    ax = Plane().frame(ax, columns)
    centers, radii, depths = balls.centers[shown], balls.radii[shown], balls.depths[shown]
    scale = ScalarMappable(Normalize(0, max(depths.max(), 1)), _DEPTHS)
    circles = EllipseCollection(2 * radii, 2 * radii, 0, units="xy", offsets=centers)
    circles.set(offset_transform=ax.transData, fc="none", ec=scale.to_rgba(depths), lw=0.8)
    ax.add_collection(circles, autolim=False)
    ax.figure.colorbar(scale, ax=ax, label="depth", shrink=0.8, ticks=MaxNLocator(integer=True))
    ax.scatter(*tree.points.T, **_DOTS)
    ax.update_datalim([centers[0] - radii[0], centers[0] + radii[0]])
    ax.autoscale_view()
    ax.set_aspect("equal")
    return ax


def tree_structure(tree: BallTree, *, max_depth: int | None = None, ax: Axes | None = None) -> Axes:
    """Draw a tree from its root down, with each node above the middle of its rows.

    Parameters
    ----------
    tree : BallTree
    max_depth : int, optional
        The deepest nodes to draw. The root's depth is 0.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from bregcore import BallTree, datasets, plot
    >>> tree = BallTree(datasets.cantor_points(100), construction="bottom_up", leaf_size=1)
    >>> ax = plot.tree_structure(tree)
    """
    balls, shown = _nodes(tree, max_depth)
    starts, parents = np.zeros(len(shown)), np.zeros(len(shown), np.intp)
    for node in np.flatnonzero(shown & (balls.children[:, 0] >= 0)):  # parents come first
        left, right = balls.children[node]
        starts[left], starts[right] = starts[node], starts[node] + balls.sizes[left]
        parents[left] = parents[right] = node
    places = np.column_stack([starts + balls.sizes / 2, balls.depths])

    ax = style.axes_or_new(ax)
    links = np.stack([places[parents[shown]], places[shown]], axis=1)
    ax.add_collection(LineCollection(list(links), color=style.BLUE, lw=0.8))
    leaves = places[shown & (balls.children[:, 0] < 0)]
    ax.scatter(*leaves.T, **_DOTS, label="leaf" * bool(len(leaves)))
    ax.set(xlabel="rows, in the order of the leaves", ylabel="depth")
    ax.yaxis.set_inverted(True)
    ax.locator_params(integer=True)
    style.legend(ax)
    return ax


def _nodes(tree: BallTree, max_depth: int | None) -> tuple[Any, NDArray[np.bool_]]:
    """The tree's balls, and which of them to draw."""
    if not len(tree):
        raise ValueError("tree has no rows.")
    balls = tree.balls()
    deepest = np.inf if max_depth is None else as_count(max_depth, "max_depth", least=0)
    return balls, balls.depths <= deepest
