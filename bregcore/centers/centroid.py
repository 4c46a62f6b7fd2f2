"""The point with the least mean divergence from some rows."""

from functools import partial, reduce
from operator import add

import numpy as np
from numpy.typing import ArrayLike

from bregcore._checks import as_weights
from bregcore._kernels.pairwise import measure_pairs
from bregcore._rows import Block, PerRow, Rows, as_rows, shaped
from bregcore.centers.summary import Labels, summarize
from bregcore.divergences import Array, Divergence, Metric, get_divergence
from bregcore.divergences.means import CenterStep, Mean, SteepMean, Summary

# For a centre that is found by iteration: a little above the rounding of its sums.
_TOLERANCE = 1e-11


def centroid(
    X: ArrayLike, metric: Metric = "sqeuclidean", *, sample_weight: ArrayLike | None = None
) -> Array:
    """The point c that minimises Σ wᵢ D(X[i], c).

    Parameters
    ----------
    X : array or sparse matrix of shape (n, d)
    metric : str or Divergence
        For "euclidean", "jensenshannon" and "hellinger", D is the square of the distance.
    sample_weight : array of shape (n,), optional

    Returns
    -------
    array of shape (d,)
        Smoothed and scaled as the divergence's rows are.

    Notes
    -----
    One pass over the rows, or about ten for the Jensen family. Under any Bregman divergence it is
    the arithmetic mean, and under a reversed one ∇F⁻¹ of the mean gradient.

    References
    ----------
    Banerjee, Merugu, Dhillon and Ghosh, "Clustering with Bregman divergences", JMLR 6, 2005.

    Examples
    --------
    >>> from bregcore import centroid
    >>> centroid([[0.25], [2.25]], "kl"), centroid([[0.25], [2.25]], "reverse_kl")
    (array([1.25]), array([0.75]))
    """
    divergence = get_divergence(metric).squared()
    step = divergence.center_step()
    rows = as_rows(X, divergence, sparse=True)
    weights = unit_weights(sample_weight, rows.n)[0]
    start = points_at(rows, [0 if weights is None else int(np.argmax(weights))])
    if step.at_midpoints:
        start = centroids(rows, Mean(divergence), start, None, weights)
    if isinstance(step, SteepMean):
        center = _steep_centroid(rows, step, start, weights)
    else:
        center = centroids(rows, step, start, None, weights)
    poles = divergence.poles()
    if poles and poles.of_row:
        prepared = divergence.tabulate(center)
        if any(rows.map(_any_unreached, divergence, prepared, PerRow(weights))):
            raise no_finite_center(divergence)
    return shaped(as_result(center, divergence, rows.dtype)[0], rows)


def centroids(
    rows: Rows,
    step: CenterStep,
    centers: Array,
    labels: Labels | None,
    weights: Array | None,
    tol: float = _TOLERANCE,
) -> Array:
    """The best centre for each cluster, starting from `centers`. No cluster may be empty."""
    return step.settle(partial(_summary, rows, step, labels, weights), centers, tol)


def _summary(
    rows: Rows, step: CenterStep, labels: Labels | None, weights: Array | None, centers: Array
) -> Summary:
    options = rows.divergence, PerRow(weights), step, centers, PerRow(labels)
    return reduce(add, rows.map(summarize, *options))


def _steep_centroid(rows: Rows, step: SteepMean, center: Array, weights: Array | None) -> Array:
    """Where the mean gradient is out of range, a second pass takes the rows relative to peaks."""
    summary = _summary(rows, step, None, weights, center)
    if summary.greatest is None or step.in_range(summary):
        return step(summary, center)
    peaks = step.peaks(summary.greatest)
    relative = reduce(add, rows.map(_relative_summary, step, peaks, PerRow(weights)))
    return summary.boxed(step.redo(step(relative, center), peaks))


def _relative_summary(
    block: Block, step: SteepMean, peaks: Array, weights: Array | None
) -> Summary:
    with np.errstate(over="ignore"):  # only rows of weight 0 exceed the peaks
        relative = Block(step.undo(block.data, peaks), block.start)
    return summarize(relative, step.generator, weights, step, peaks, None)


def _any_unreached(
    block: Block, divergence: Divergence, center: Array, weights: Array | None
) -> bool:
    unreached = np.isinf(measure_pairs(divergence.form, block.data, center))
    return bool(unreached.any() if weights is None else weights[unreached].any())


def points_at(rows: Rows, indices: ArrayLike) -> Array:
    """These rows as float64 points."""
    return np.array(rows.divergence.points(rows.take(indices)), np.float64, order="C")


def unit_weights(sample_weight: ArrayLike | None, n_rows: int) -> tuple[Array | None, float]:
    """Checked weights of which the greatest is near 1, and the power of two that restores them."""
    weights = as_weights(sample_weight, n_rows)
    if weights is None:
        return None, 1.0
    shift = int(np.frexp(weights.max())[1]) - 1
    weights = np.ldexp(weights, -shift)
    weights.flags.writeable = False  # so that Dask need send them only once
    return weights, 2.0**shift


def as_result(centers: Array, divergence: Divergence, dtype: type[np.floating]) -> Array:
    """Centres in the type that is returned, none rounded onto an edge of the domain."""
    rounded = centers.astype(dtype)
    if dtype is np.float64:
        return rounded
    for edge, inward in (divergence.domain.least, np.inf), (divergence.domain.greatest, -np.inf):
        inside = np.nextafter(dtype(edge), dtype(inward))
        rounded[(rounded == dtype(edge)) & (centers != edge)] = inside
    return rounded


def overflow(divergence: Divergence) -> ValueError:
    return ValueError(f"the objective under {divergence.name} overflows. Scale X down.")


def no_finite_center(divergence: Divergence) -> ValueError:
    return ValueError(
        f"found no centre with a finite objective under {divergence.name}: the rows have their "
        "zeros in different columns. Add a floor, or use KullbackLeibler(smoothing=...), with "
        ".reversed() or as a base if need be."
    )
