"""The point with the least mean divergence from some rows."""

from functools import partial, reduce
from operator import add

import numpy as np
from numpy.typing import ArrayLike

from bregcore._checks import as_weights
from bregcore._kernels.pairwise import measure_pairs
from bregcore._rows import Block, PerRow, Rows, as_rows, shaped
from bregcore._rows.sparse import SparseRows
from bregcore.centers.summary import Summarizer, chunks
from bregcore.divergences import Array, Divergence, Metric, get_divergence
from bregcore.divergences.means import CenterStep, Mean, Summary

# For a centre that is found by iteration: a little above the rounding of its sums.
TOLERANCE = 1e-11
# Gradients within this many decades of 1 can be multiplied by each other.
_STEEPEST = 100
# Narrow rows are laid this many abreast, to fill the vectors, if there are enough to repay that.
_ABREAST, _MANY_ROWS = 8, 30_000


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
    if change := step.change_of_units():
        center = _steep_centroid(rows, step, weights, *change)
    else:
        center = points_at(rows, [0 if weights is None else int(np.argmax(weights))])
        for each in (Mean(divergence), step) if step.at_midpoints else (step,):
            center = settled(rows, each, center, weights)
    poles = divergence.poles()
    if poles and poles.of_row:
        prepared = divergence.tabulate(center)
        if any(rows.map(_any_unreached, divergence, prepared, PerRow(weights))):
            raise no_finite_center(divergence)
    return shaped(as_result(center, divergence, rows.dtype)[0], rows)


def settled(
    rows: Rows, step: CenterStep, start: Array, weights: Array | None, tol: float = TOLERANCE
) -> Array:
    """The best centre of all the rows, of shape (1, d) like `start`."""

    def one_pass(center: Array) -> Summary:
        return reduce(add, rows.map(_summary, rows.divergence, PerRow(weights), step, center))

    return step.settle(one_pass, start, tol)


def _summary(
    block: Block, divergence: Divergence, weights: Array | None, step: CenterStep, center: Array
) -> Summary:
    rows, (n, d) = block.data, block.data.shape
    plain = type(rows) is np.ndarray and weights is None and divergence.form.columnwise
    if not (plain and d < _ABREAST and n >= _MANY_ROWS):
        return Summarizer(rows, divergence, step, weights, 1)(center, None)
    body, tail = np.split(rows, [(n - 1) // _ABREAST * _ABREAST])
    summarize = Summarizer(body.reshape(-1, _ABREAST * d), divergence, step, None, 1)
    summary = summarize(np.tile(center, _ABREAST), None).folded(_ABREAST)
    return summary + _summary(Block(tail, 0), divergence, None, step, center)


def _steep_centroid(
    rows: Rows, step: CenterStep, weights: Array | None, undo: np.ufunc, redo: np.ufunc
) -> Array:
    """Where the gradients would be out of range, take each column relative to its peak."""
    assert step.generator is not None
    peaks = reduce(np.maximum, rows.map(_peaks, PerRow(weights)))
    with np.errstate(all="ignore"):
        steep = np.abs(np.log10(step.generator.grad(peaks))) > _STEEPEST
    units = np.where(steep & (peaks != 0), peaks, redo.identity)
    if (units == redo.identity).all():
        return settled(rows, step, peaks, weights)

    counted = np.arange(rows.n) if weights is None else np.flatnonzero(weights)

    def summary(center: Array, part: slice) -> Summary:  # sparse rows may fill up, so few at a time
        block = Block(undo(rows.take(counted[part]), units), 0)
        own = None if weights is None else weights[counted[part]]
        return _summary(block, rows.divergence, own, step, center)

    def one_pass(center: Array) -> Summary:
        return reduce(add, map(partial(summary, center), chunks(len(counted), center)))

    return redo(step.settle(one_pass, undo(peaks, units), TOLERANCE), units)


def _peaks(block: Block, weights: Array | None) -> Array:
    """The greatest entry of each column, of shape (1, d), among the rows that count."""
    data = block.data if weights is None else block.data[np.flatnonzero(weights)]
    if not len(data):
        return np.full((1, data.shape[1]), -np.inf)
    peaks = data.stored.max(axis=0).toarray() if isinstance(data, SparseRows) else data.max(axis=0)
    return np.array(peaks, np.float64, ndmin=2)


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
    rounded = centers.astype(dtype, copy=False)
    if dtype is np.float64:
        return rounded
    for edge, inward in (divergence.domain.least, np.inf), (divergence.domain.greatest, -np.inf):
        inside = np.nextafter(dtype(edge), dtype(inward))
        rounded[(rounded == dtype(edge)) & (centers != edge)] = inside
    return rounded


def overflow(divergence: Divergence) -> ValueError:
    return ValueError(
        f"the objective under {divergence.name} overflows. Scale or move X to be nearer to 1."
    )


def no_finite_center(divergence: Divergence) -> ValueError:
    return ValueError(
        f"found no centre with a finite objective under {divergence.name}: the rows have their "
        "zeros in different columns. Add a floor, or use KullbackLeibler(smoothing=...), with "
        ".reversed() or as a base if need be."
    )
