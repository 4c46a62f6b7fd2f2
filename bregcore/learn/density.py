"""Density from the ball that reaches the k-th neighbour, with the beta distribution's intervals."""

from dataclasses import dataclass
from math import lgamma, log, pi

import numpy as np
import scipy
from numpy.typing import ArrayLike

from bregcore.divergences import Array
from bregcore.learn.samples import as_probability, as_samples
from bregcore.neighbors import knn


@dataclass(frozen=True)
class Density:
    """An estimate and an interval for each query.

    Attributes
    ----------
    log_density, log_lower, log_upper : arrays of shape (m,)
        Natural logarithms. Use these with many columns, where a density leaves the range of floats.
    density, lower, upper : arrays of shape (m,)
    """

    log_density: Array
    log_lower: Array
    log_upper: Array

    @property
    def density(self) -> Array:
        return _exp(self.log_density)

    @property
    def lower(self) -> Array:
        return _exp(self.log_lower)

    @property
    def upper(self) -> Array:
        return _exp(self.log_upper)


def knn_density(
    X: ArrayLike, queries: ArrayLike | None, k: int, confidence: float = 0.95
) -> Density:
    """The probability density of X's distribution at each query.

    Whatever the distribution, the probability inside the ball that reaches a query's k-th nearest
    of n rows is Beta(k, n − k + 1). The estimate is its mean, k / (n + 1), over the ball's volume,
    and the interval is its quantiles over that volume.

    Parameters
    ----------
    X : array of shape (n, d)
    queries : array of shape (m, d), or None
        None estimates at each row from the other rows.
    k : int
        The interval's relative width falls as 1/√k, while the ball grows.
    confidence : float
        How often the interval holds the mean density over the ball, exactly. That is the density
        at the query as far as the density is linear across the ball.

    Returns
    -------
    Density
        `density`, `lower`, `upper` and their logarithms, in float64. All are inf at a query that
        equals k or more rows, since an atom has no finite density.

    Notes
    -----
    The cost is that of `knn`. From Omohundro, "Geometric Learning Algorithms for Vision, Robotics,
    and Graphics".

    Examples
    --------
    >>> import numpy as np
    >>> from bregcore import knn_density
    >>> X = np.random.default_rng(0).uniform(0, 2, (10_000, 2))
    >>> found = knn_density(X, [[1.0, 1.0]], 200)
    >>> bool(found.lower[0] < 0.25 < found.upper[0])
    True
    """
    confidence = as_probability(confidence, "confidence")
    X = as_samples(X, "X", "knn_density")
    radii = knn(X, queries, k)[0][:, -1]
    return density_from_radii(radii, k, len(X) - (queries is None), X.shape[1], confidence)


def density_from_radii(radii: Array, k: int, n: int, n_columns: int, confidence: float) -> Density:
    """The density in Euclidean balls that each reach the k-th nearest of n rows."""
    log_unit_ball = n_columns / 2 * log(pi) - lgamma(n_columns / 2 + 1)
    with np.errstate(divide="ignore"):
        log_volume = log_unit_ball + n_columns * np.log(radii, dtype=np.float64)
    k, tail = int(k), (1 - confidence) / 2
    least = scipy.special.betaincinv(k, n - k + 1, tail)
    masses = k / (n + 1), least, scipy.special.betainccinv(k, n - k + 1, tail)
    return Density(*(log(mass) - log_volume for mass in masses))


def _exp(values: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.exp(values)
