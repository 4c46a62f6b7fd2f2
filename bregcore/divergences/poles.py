"""Zeros that make a divergence infinite, and what can still be said about such pairs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bregcore._threads import single_threaded_blas
from bregcore.divergences.domain import Array

# Masses this close, relative to the whole, are equal but for the order in which they were added.
_TIE = 1e-12


@dataclass(frozen=True)
class Poles:
    """The divergence is KL(x, c) if `of_center`, and has KL(c, x) in it if `of_row`."""

    of_center: bool  # a centre's zero shuts out the rows that use that column
    of_row: bool  # a row's zero shuts out the centres that do
    mirrored: bool = False  # ones are poles too: it is that of the rows (x, 1 − x)

    def shut_out(self, centers: Array) -> bool:
        """Whether some centre is on a pole in a column where the centres differ."""
        edges = (0, 1) if self.mirrored else (0,)
        return any(((at := centers == edge).any(axis=0) & ~at.all(axis=0)).any() for edge in edges)

    def least_infinite(self, rows: Any, centers: Any) -> NDArray[np.intp]:
        """Each row's centre with the least mass on zeros, and then the least finite part.

        This is the nearest centre in the limit where the zeros are raised by a vanishing amount.
        Each is an array or, unless the poles are mirrored, a CSR matrix.
        """
        rows = rows.astype(np.float64, copy=False)
        if self.mirrored:
            rows, centers = (np.hstack([points, 1 - points]) for points in (rows, centers))
        mass, finite = _split(rows, centers) if self.of_center else (0.0, 0.0)
        if self.of_row:
            more_mass, more_finite = _split(centers, rows)
            mass, finite = mass + more_mass.T, finite + more_finite.T
        whole = rows.sum(axis=1)[:, None] + self.of_row * centers.sum(axis=1).max()
        tied = mass <= np.min(mass, axis=1, keepdims=True) + _TIE * whole
        return np.where(tied, finite, np.inf).argmin(axis=1)


def _split(X: Any, Y: Any) -> tuple[Array, Array]:
    """For each pair, x's mass on y's zeros, and KL(x, y) over the other columns."""
    used = _on_nonzeros(np.ones_like, Y)
    with single_threaded_blas():
        shared = _product(X, used)
        logs = _product(X * _on_nonzeros(np.log, X), used) - _product(X, _on_nonzeros(np.log, Y))
    return X.sum(axis=1)[:, None] - shared, logs - shared + Y.sum(axis=1)


def _on_nonzeros(function: Callable[[Array], Array], X: Any) -> Any:
    if isinstance(X, np.ndarray):
        return function(X + (X == 0)) * (X != 0)
    return type(X)((function(X.data), X.indices, X.indptr), X.shape)


def _product(X: Any, Y: Any) -> Array:
    product = X @ Y.T
    return product if isinstance(product, np.ndarray) else product.toarray()
