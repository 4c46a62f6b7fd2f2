"""Mutual information by the first estimator of Kraskov, Stögbauer and Grassberger."""

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from bregcore._checks import as_count, real_array
from bregcore._kernels.intervals import count_between
from bregcore.divergences import Array, get_divergence
from bregcore.learn.samples import as_samples, mean_and_deviation, private_generator
from bregcore.neighbors.index import Index
from bregcore.neighbors.lists import Indices

# Values become whole numbers, this many to a standard deviation. Sums and differences are then
# exact, out to 256 deviations, and "closer than r" is "within r − 1".
_STEPS = 2.0**44
# The noise that breaks ties: 1.5e-8 deviations, and yet so many steps that it makes no new ones.
_JITTER_STEPS = 2.0**18
# Past this density at the typical row, in deviations, which is twice a Gaussian's, tails or gaps
# set the scale. It is read from the steps between this many quantiles.
_CROWDED, _QUANTILES = 0.64, 64


def mutual_information(X: ArrayLike, Y: ArrayLike, *, k: int = 3) -> float:
    """The mutual information between paired samples, in nats.

    Parameters
    ----------
    X, Y : arrays of shape (n,) or (n, d)
        Row i of each comes from the same draw. Their columns may differ in number and in units.
    k : int
        Neighbours per row. More gives less noise, and more bias when the dependence is strong.

    Returns
    -------
    float
        ψ(k) + ψ(n) − mean(ψ(nₓ) + ψ(nᵧ)), or 0 if that is negative. nₓ and nᵧ count the rows, a
        row itself included, that are closer in X and in Y than its k-th neighbour is in both, all
        in the max-norm.

    Notes
    -----
    Each column is scaled to unit variance. One whose variance comes from outliers, heavy tails or
    gaps between clusters is first replaced by the Gaussian quantiles of its ranks, which keeps the
    true value the same.

    Ties are broken by noise of 1.5e-8 standard deviations, the same on every call. So counts,
    labels and rounded values give the mutual information of those discrete values.

    O(n log n) time for a few columns, and O(nk) memory. From Kraskov, Stögbauer and Grassberger,
    "Estimating mutual information" (2004).

    Examples
    --------
    >>> import numpy as np
    >>> from bregcore import mutual_information
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 20_000))
    >>> round(mutual_information(x, x + noise / 2), 1)  # ½ log 5
    0.8
    """
    k = as_count(k, "k")
    X, Y = _as_variable(X, "X", k), _as_variable(Y, "Y", k)
    if len(X) != len(Y):
        raise ValueError(f"X has {len(X)} rows, but Y has {len(Y)}. They must be paired.")
    rng = private_generator()
    return kraskov(untied(X, rng), untied(Y, rng), k)


def _as_variable(values: ArrayLike, argument: str, k: int) -> Array:
    array = real_array(values, argument)
    columns = array[:, None] if array.ndim == 1 else array
    return as_samples(columns, argument, f"mutual_information with k={k}", k + 1)


def untied(X: Array, rng: np.random.Generator) -> Array:
    """The columns that vary, on one scale, as whole numbers with their ties broken."""
    columns = [_standardized(column) for column in X.T if column.min() < column.max()]
    scores = np.reshape(columns, (-1, len(X))).T
    return np.rint(scores * _STEPS + rng.standard_normal(scores.shape) * _JITTER_STEPS, order="C")


def _standardized(column: Array) -> Array:
    mean, deviation = mean_and_deviation(column)
    scores = column / deviation - mean / deviation
    quantiles = np.sort(scores)[:: max(1, len(scores) // _QUANTILES)]
    if _CROWDED * np.median(np.diff(quantiles)) * len(quantiles) >= 1:
        return scores
    _, which, counts = np.unique(column, return_inverse=True, return_counts=True)
    return scipy.special.ndtri((counts.cumsum() - counts / 2) / len(column))[which]


def kraskov(X: Array, Y: Array, k: int) -> float:
    """The estimate for two results of `untied`."""
    if not (X.size and Y.size):
        return 0.0
    joint = _index(np.hstack([X, Y]))
    radii = np.maximum(joint.nearest_others(k)[0][:, -1] - 1, 0)
    psi = scipy.special.digamma(np.arange(1, len(X) + 1))
    marginal = sum(psi[_count_within(side, radii) - 1].mean() for side in (X, Y))
    return max(0.0, float(psi[k - 1] + psi[-1] - marginal))


def _index(X: Array) -> Index:
    return Index.build(X, get_divergence("chebyshev"))


def _count_within(X: Array, radii: NDArray[np.float64]) -> Indices:
    """How many rows lie within each row's radius."""
    if X.shape[1] > 1:
        X = np.ascontiguousarray(X)
        return _index(X).count(X, radii)
    line = X[:, 0]
    return count_between(np.sort(line), line - radii, line + radii)
