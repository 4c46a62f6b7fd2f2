"""The ways to arrange rows in a binary tree."""

from typing import Any

from numpy.typing import NDArray

from bregcore._kernels.kd import split_leaves
from bregcore.divergences import Array, Divergence
from bregcore.neighbors.scan import Indices


def construct(
    rows: Array, divergence: Divergence, construction: str, leaf_size: int
) -> tuple[NDArray[Any], Indices]:
    """The nodes of a tree over prepared rows, and the order in which its leaves hold them."""
    return split_leaves(rows, divergence.points(rows).shape[1], leaf_size)
