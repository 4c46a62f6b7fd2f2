"""Density and interpolation as estimators."""

from dataclasses import KW_ONLY, dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin, MultiOutputMixin, RegressorMixin

from bregcore.divergences import Array
from bregcore.estimators.base import Adapter
from bregcore.estimators.search import NeighborsAdapter
from bregcore.learn import DelaunayInterpolator, Density
from bregcore.learn.density import density_from_radii
from bregcore.learn.samples import as_probability


@dataclass(eq=False, repr=False)
class KNeighborsDensity(DensityMixin, NeighborsAdapter):
    """`knn_density`, with the methods of scikit-learn's KernelDensity.

    Parameters
    ----------
    n_neighbors : int
    confidence : float
        Of the intervals that `estimate` gives.

    Examples
    --------
    >>> from bregcore.estimators import KNeighborsDensity
    >>> model = KNeighborsDensity(2).fit([[0.0], [1.0], [2.0], [9.0]])
    >>> model.score_samples([[0.5], [6.0]]).round(2)
    array([-0.92, -3.  ])
    """

    n_neighbors: int = 10
    _: KW_ONLY
    confidence: float = 0.95

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Store a copy of the rows."""
        as_probability(self.confidence, "confidence")
        with self._input(X, reset=True) as rows:
            return self._store(rows)

    def estimate(self, X: ArrayLike | None = None) -> Density:
        """The density and its interval at each row, or at each fitted row from the others."""
        radii, n = self.kneighbors(X)[0][:, -1], self.n_samples_fit_ - (X is None)
        return density_from_radii(radii, self.n_neighbors, n, self.n_features_in_, self.confidence)

    def score_samples(self, X: ArrayLike | None) -> Array:
        """The logarithm of the density at each row."""
        return self.estimate(X).log_density

    def score(self, X: ArrayLike, y: None = None) -> float:
        """Their sum. The estimate does not integrate to 1, so this favours few neighbours."""
        return float(self.score_samples(X).sum())


@dataclass(eq=False, repr=False)
class DelaunayRegressor(MultiOutputMixin, RegressorMixin, Adapter):
    """Piecewise linear interpolation by `DelaunayInterpolator`.

    Parameters
    ----------
    outside : {"project", "fill"}
        A row outside the hull of the fitted rows gets the value at the hull's nearest point, or
        `fill_value`.
    fill_value : float
    rescale : bool
        Divide each column by its range first.

    Attributes
    ----------
    interpolator_ : DelaunayInterpolator
        Its `locate` gives the vertices, weights and error bound behind a prediction.

    Examples
    --------
    >>> from bregcore.estimators import DelaunayRegressor
    >>> DelaunayRegressor().fit([[0, 0], [4, 0], [0, 4]], [0, 4, 8]).predict([[1, 1], [2, -3]])
    array([3., 2.])
    """

    _takes_sparse = False

    _: KW_ONLY
    outside: str = "project"
    fill_value: float = np.nan
    rescale: bool = False

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Store a copy of the rows and their targets. Equal rows get the mean of theirs."""
        with self._input(X, reset=True) as rows:
            values = self._targets(y, len(rows), np.float64)
            self.interpolator_ = DelaunayInterpolator(
                rows, values, self.fill_value, self.rescale, outside=self.outside
            )
        return self

    def predict(self, X: ArrayLike) -> Array:
        """The interpolant at each row."""
        with self._input(X) as rows:
            return self.interpolator_(rows)
