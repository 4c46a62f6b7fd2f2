"""What `enclosing_ball` returns."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bregcore._kernels.pairwise import measure_pairs
from bregcore._rows import Block, as_rows, check_columns
from bregcore.centers.furthest import Furthest, Indices, center_row
from bregcore.divergences import Array, Divergence


@dataclass(frozen=True, eq=False)
class Trace:
    """The centres that a search went through, from its start to its result.

    Attributes
    ----------
    centers : array of shape (n_iter + 1, d)
    radii : array of shape (n_iter + 1,)
        The distance of the furthest row from each centre.
    furthest : array of shape (n_iter + 1,)
        That row's index.
    """

    centers: Array
    radii: Array
    furthest: Indices

    @classmethod
    def of(cls, centers: list[Array], found: list[Furthest]) -> Self:
        radii = np.array([each.distances[0] for each in found])
        return cls(np.array(centers), radii, np.array([each.indices[0] for each in found]))

    def __repr__(self) -> str:
        return f"<trace of {len(self.radii)} centres>"


@dataclass(frozen=True, eq=False)
class Ball:
    """The rows x with D(x, center) <= radius, and the proof of how small that is.

    Values are float64, in the metric's own units.

    Attributes
    ----------
    center : array of shape (d,)
        Already smoothed or scaled, if the metric does that to rows.
    radius : float
        Measured from `center` as it is returned.
    objective : float
        The radius or, with ``nu > 0``, the soft-margin objective.
    lower_bound : float
        No centre has a smaller objective than this.
    coreset, weights : arrays of shape (m,)
        The rows that prove the bound, ascending, and their weights, which add up to 1.
    n_iter : int
        The moves of the centre. Each costs one pass over the rows.
    converged : bool
        Whether the bound is within `tol` of the objective, or as near as rounding allows.
    divergence : Divergence
    trace : Trace

    Examples
    --------
    >>> from bregcore import enclosing_ball
    >>> enclosing_ball([[0, 0], [6, 8]]).contains([[3, 9], [9, 9]])
    array([ True, False])
    """

    center: Array
    radius: float
    objective: float
    lower_bound: float
    coreset: Indices
    weights: Array = field(repr=False)
    n_iter: int
    converged: bool
    divergence: Divergence
    trace: Trace = field(repr=False)

    def distances(self, Q: ArrayLike) -> Array:
        """D(q, center) for each row of Q, in float64."""
        rows = as_rows(Q, self.divergence, "Q", allow_empty=True, sparse=True)
        check_columns(rows.n_columns, "Q", self.center.size, "the ball")
        center = center_row(self.divergence, self.center.ravel())
        return np.concatenate([np.empty(0), *rows.map(_distances_in, self.divergence, center)])

    def contains(self, Q: ArrayLike) -> NDArray[np.bool_]:
        """Whether each row of Q is in the ball or on its boundary."""
        return self.distances(Q) <= self.radius


def _distances_in(block: Block, divergence: Divergence, center: Array) -> Array:
    return measure_pairs(divergence.form, block.data, center)
