"""The Euclidean balls of a tree: those that it stores, and those of its nodes."""

from dataclasses import dataclass
from math import inf, lgamma, log, pi

import numpy as np
from numpy.typing import NDArray

from bregcore._kernels.balls import BallForm, node_balls
from bregcore._kernels.form import Form
from bregcore._kernels.tree import DEEPEST, Tree
from bregcore.divergences import Array, Divergence, get_divergence
from bregcore.neighbors.lists import Indices

# Balls are scaled to about 2^400: their squares still add up safely, and few gaps underflow.
_SCALE_EXPONENT = 400


class BallDistance(Divergence):
    """max(0, ‖q − c‖ − r), where a prepared row is the centre c followed by the radius r."""

    name, symmetric = "euclidean", False

    def _form(self) -> Form:
        return BallForm(get_divergence("euclidean").form)

    def tabulate(self, points: Array, argument: str = "X", first_row: int = 0) -> Array:
        rows = np.zeros((len(points), points.shape[1] + 1))
        rows[:, :-1] = points
        return rows

    def points(self, rows: Array) -> Array:
        return rows[..., :-1]


def scaled_balls(rows: Array, divergence: Divergence) -> tuple[Array, int]:
    """Prepared rows as centres and radii, times 2 to the power that is returned."""
    if not isinstance(divergence, BallDistance):
        rows = BallDistance().tabulate(divergence.points(rows))
    power = _SCALE_EXPONENT - int(np.frexp(np.abs(rows).max(initial=0))[1])
    return np.ldexp(rows, power) + 0.0, power  # adding 0 turns −0 into 0


def depths_of(children: Indices) -> Indices:
    """Each node's depth, or −1 for one that is deeper than a tree may be."""
    depths, level = np.full(len(children), -1), np.zeros(1, np.int64)
    for depth in range(DEEPEST + 1):
        depths[level] = depth
        level = children[level][children[level] >= 0]
    return depths


@dataclass(frozen=True, repr=False, eq=False)
class Balls:
    """A tree's N nodes as Euclidean balls. Node 0 is the root, and children follow their parent.

    Attributes
    ----------
    centers : array of shape (N, d)
    radii : array of shape (N,)
        A leaf's ball holds its rows. Any other is the smallest that holds its children's.
    children : array of shape (N, 2)
        −1 in leaves.
    depths, sizes : arrays of shape (N,)
        The levels above a node, and the rows below it.
    """

    centers: Array
    radii: Array
    children: Indices
    depths: Indices
    sizes: Indices
    _starts: Indices
    _ids: Indices

    @classmethod
    def of(cls, tree: Tree, divergence: Divergence) -> "Balls":
        """The balls of a tree that has no gaps."""
        stored, power = scaled_balls(tree.rows, divergence)
        with np.errstate(over="ignore"):
            balls: NDArray[np.float64] = np.ldexp(node_balls(tree.nodes, stored), -power)
        children = np.column_stack([tree.nodes["left"], tree.nodes["right"]])
        sizes, starts = tree.nodes["size"].copy(), tree.nodes["start"].copy()
        centers, radii = balls[:, :-1].copy(), balls[:, -1].copy()
        return cls(centers, radii, children, depths_of(children), sizes, starts, tree.ids)

    def members(self, node: int) -> Indices:
        """The ids of the rows below a node, ascending."""
        return np.sort(self._ids[self._starts[node] :][: self.sizes[node]])

    @property
    def log_volume(self) -> float:
        """The natural logarithm of `volume`, which stays in range for any number of columns."""
        d, largest = self.centers.shape[1], float(self.radii[0])
        if not 0 < largest < inf:
            return largest or -inf
        unit_ball = d / 2 * log(pi) - lgamma(d / 2 + 1)
        with np.errstate(under="ignore"):
            return unit_ball + d * log(largest) + log(((self.radii / largest) ** d).sum())

    @property
    def volume(self) -> float:
        """The total volume of all nodes' balls, which the constructions try to keep small."""
        with np.errstate(over="ignore", under="ignore"):
            return float(np.exp(self.log_volume))

    def __repr__(self) -> str:
        return (
            f"Balls({len(self.radii)} nodes, depth={self.depths.max()}, "
            f"log_volume={self.log_volume:.6g})"
        )
