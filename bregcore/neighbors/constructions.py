"""The five ways to arrange rows in a binary tree (Omohundro). All give the same kind of nodes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bregcore._kernels.hierarchy import BottomUp, CheapInsertion, Insertion, TopDown
from bregcore._kernels.kd import split_leaves
from bregcore._kernels.tree import Tree, outline
from bregcore.divergences import Array, Divergence
from bregcore.neighbors.balls import scaled_balls
from bregcore.neighbors.lists import Indices

Nodes = NDArray[Any]  # of the dtype NODE

_BY_VOLUME = {
    "top_down": TopDown,
    "insertion": Insertion,
    "cheap_insertion": CheapInsertion,
    "bottom_up": BottomUp,
}
CONSTRUCTIONS = ("kd", *_BY_VOLUME)


def build_tree(
    rows: Array,
    divergence: Divergence,
    construction: str,
    leaf_size: int,
    ids: Indices | None = None,
) -> Tree:
    """A tree over a copy of prepared rows, whose ids ascend, and by default are their positions."""
    columns = divergence.points(rows).shape[1]
    nodes, order = None, None
    if construction != "kd" and len(rows) > leaf_size:
        # Volume cannot tell copies apart, so they go in as one ball, which medians then divide.
        balls, members, sizes = _distinct(scaled_balls(rows, divergence)[0])
        hierarchy = _BY_VOLUME[construction](balls, sizes, leaf_size).run_all()
        nodes, order = outline(hierarchy.nodes, hierarchy.root, leaf_size)
        order = members[order]
    # A divergence that needs positive values grows with their ratios rather than their gaps.
    keys = np.log(rows[:, :columns]) if divergence.domain.least > 0 else rows
    nodes, order = split_leaves(keys, columns, leaf_size, nodes, order)
    del keys  # before the tree takes its own copy of the rows
    return Tree.fitted(nodes, rows, ids, columns, order)


def _distinct(balls: Array) -> tuple[Array, Indices, Indices]:
    """The distinct balls, the rows that are each in turn, and how many those are."""
    whole = np.dtype((np.void, balls.shape[1] * balls.itemsize))
    members = np.argsort(balls.view(whole).ravel(), kind="stable").astype(np.int64)
    balls = balls[members]
    starts = np.flatnonzero(np.append(True, (balls[1:] != balls[:-1]).any(axis=1)))
    return balls[starts], members, np.diff(starts, append=len(balls)).astype(np.int64)
