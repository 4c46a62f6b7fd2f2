"""Zeros that make a divergence infinite, and what can still be said about such pairs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bregcore.divergences.domain import Array

# Masses this close, relative to the whole, are equal but for the order in which they were added.
_TIE = 1e-12


@dataclass(frozen=True)
class Poles:
    """The divergence is KL(x, c) on `counts` if `of_center`, and has KL(c, x) in it if `of_row`."""

    of_center: bool  # a centre's zero shuts out the rows that use that column
    of_row: bool  # a row's zero shuts out the centres that do
    mirrored: bool = False  # ones are poles too

    def counts(self, points: Array | sparse.csr_array) -> sparse.csr_array:
        """The non-negative rows on which the divergence is Kullback-Leibler's."""
        if not isinstance(points, np.ndarray):
            if not self.mirrored:
                return points
            points = points.toarray()
        if self.mirrored:
            points = np.hstack([points, 1.0 - points])
        places = np.flatnonzero(points != 0)
        starts = np.searchsorted(places, np.arange(len(points) + 1) * points.shape[1])
        columns = (places % points.shape[1]).astype(np.int32)
        values = points.ravel()[places].astype(np.float64, copy=False)
        return sparse.csr_array((values, columns, starts), shape=points.shape)

    def shut_out(self, centers: Array) -> bool:
        """Whether some centre is on a pole in a column where the centres differ."""
        edges = (0, 1) if self.mirrored else (0,)
        return any(((at := centers == edge).any(axis=0) & ~at.all(axis=0)).any() for edge in edges)

    def least_infinite(self, rows: sparse.csr_array, centers: sparse.csr_array) -> NDArray[np.intp]:
        """Each row's centre with the least mass on zeros, and then the least finite part.

        This is the nearest centre in the limit where the zeros are raised by a vanishing amount.
        """
        mass, finite = np.zeros((2, rows.shape[0], centers.shape[0]))
        for used, parts in (self.of_center, (rows, centers)), (self.of_row, (centers, rows)):
            if used:
                for total, part in zip((mass, finite), _split(*parts), strict=True):
                    total += part if parts[0] is rows else part.T
        whole = rows.sum(axis=1)[:, None] + self.of_row * centers.sum(axis=1).max()
        tied = mass <= mass.min(axis=1, keepdims=True) + _TIE * whole
        return np.where(tied, finite, np.inf).argmin(axis=1)


def _split(X: sparse.csr_array, Y: sparse.csr_array) -> tuple[Array, Array]:
    """For each pair, x's mass on y's zeros, and KL(x, y) over the other columns."""

    def product(left: Array, right: Array) -> Array:
        first = sparse.csr_array((left, X.indices, X.indptr), X.shape)
        return (first @ sparse.csr_array((right, Y.indices, Y.indptr), Y.shape).T).toarray()

    ones = np.ones_like(Y.data)
    shared = product(X.data, ones)
    logs = product(X.data * np.log(X.data), ones) - product(X.data, np.log(Y.data))
    return X.sum(axis=1)[:, None] - shared, logs - shared + Y.sum(axis=1)
