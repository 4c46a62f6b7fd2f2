"""Flat patches fitted to neighbourhoods of samples, and the smooth surface that they blend into.

A patch cuts across a curved surface: too deep at its middle and too high at its rim. Patches are
blended with the same kernel and reach as they were fitted with, so those errors cancel.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bregcore._checks import check_fits
from bregcore.divergences import Array
from bregcore.learn.samples import blocks, private_generator
from bregcore.neighbors import BallTree, knn
from bregcore.neighbors.lists import Indices

# Neighbourhoods start at 16 rows, or down to 8 if that is a large part of the samples, and double
# this many times. The large ones see past noise.
_FEWEST_ROWS, _USUAL_ROWS, _DOUBLINGS = 8, 16, 7
# Their shapes are judged at this many samples, each from at most this many of its rows.
_PROBES, _ROWS_PER_PROBE = 64, 128
# A neighbourhood ends at the axis whose variance is under this share of the one before. Chance
# alone gives the last of several equal axes about 0.4.
_GAP = 0.12
# Patches take the smallest size that is within this factor of the flattest.
_NEARLY = 1.5
# The rows that a patch needs for each of its dimensions, for its axes to be more than chance.
_ROWS_PER_AXIS = 6
# More patches than this in a blend cost time and memory, and add no accuracy.
_MOST_BLENDED = 48
# In squared radii. Where patches spread less than this, their trend is not carried on past them.
_RIDGE = 2e-3
# Trees are kept for this many choices of known columns. Further ones get a search of their own.
_MOST_TREES = 8


@dataclass(frozen=True)
class Tangent:
    """The surface near each of m points."""

    foot: Array  # (m, d): the point, moved onto the surface
    axes: Array  # (m, d, dim): orthonormal directions along it
    offset: Array  # (m, dim): from the middle of the samples nearby to the foot, on those axes
    reach: Array  # (m,): the greatest offset that the samples support


class Patches:
    """The patches of distinct, ascending rows. `dim` is estimated if it is None."""

    def __init__(self, X: Array, dim: int | None) -> None:
        samples, drawn = BallTree(X), private_generator().permutation(len(X))
        least = min(max(len(X) // _USUAL_ROWS, _FEWEST_ROWS), _USUAL_ROWS, len(X))
        sizes = np.unique(np.minimum(least << np.arange(_DOUBLINGS + 1), max(len(X) // 4, least)))
        distances, near = samples.query(X[drawn[:_PROBES]], sizes[-1])
        gaps = _gaps(X, distances, near, sizes)
        dim = dim or _dim_by_gap(gaps, sizes) or _dim_by_growth(distances[:, 1:least], X.shape[1])
        self.dim = min(dim, len(X) - 2)

        size = min(len(X), max(least, _ROWS_PER_AXIS * self.dim))
        self.n_blended = min(size, _MOST_BLENDED)
        if self.dim < gaps.shape[2] and (enough := 2 * sizes > size).any():
            thickness = gaps[enough, :, self.dim].mean(axis=1)
            size = max(size, sizes[enough][np.argmax(thickness <= _NEARLY * thickness.min())])
        # Larger patches are fewer, so that `n_blended` of them still span one patch's width.
        seeds = X[np.sort(drawn[: len(X) * self.n_blended // size])]  # in order, for the cache
        check_fits((len(seeds), self.dim, X.shape[1]), np.float64, "Use fewer rows or a lower dim.")
        fits = [
            _fit(X, *samples.query(seeds[block], size), self.dim)
            for block in blocks(len(seeds), size * X.shape[1])
        ]
        self.centers, self.axes, self.radii = map(np.concatenate, zip(*fits, strict=True))
        self._tree = BallTree(self.centers)

    @cached_property
    def _trees(self) -> dict[bytes, BallTree]:
        return {np.ones(self.centers.shape[1], bool).tobytes(): self._tree}

    def nearest(self, known: NDArray[np.bool_], values: Array, k: int) -> Indices:
        """The k patches, or all if there are fewer, that are nearest in the known columns."""
        key, k = known.tobytes(), min(k, len(self.centers))
        if key not in self._trees:
            if len(self._trees) >= _MOST_TREES:
                return knn(self.centers[:, known], values, k)[1]
            self._trees[key] = BallTree(self.centers[:, known])
        return self._trees[key].query(values, k)[1]

    def repeats(self, near: Indices) -> NDArray[np.bool_]:
        """In each row of patches, those that have an earlier one's centre within their radius."""
        centers, radii = self.centers[near], self.radii[near]
        shifts = (centers - centers[:, :1]) / radii[:, :1, None]
        products = shifts @ shifts.swapaxes(1, 2)
        lengths = np.diagonal(products, axis1=1, axis2=2)
        squares = lengths[:, None] + lengths[..., None] - 2 * products
        close = squares < np.square(radii / radii[:, :1])[..., None]
        return close.argmax(axis=2) < np.arange(near.shape[1])

    def matching(self, patches: Indices, known: NDArray[np.bool_], values: Array) -> Array:
        """The point of each patch that is nearest these values of the known columns, roughly."""
        centers, axes, radii = self.centers[patches], self.axes[patches], self.radii[patches, None]
        slopes = axes[..., known]
        gaps = np.clip(values - centers[..., known], -radii, radii) / radii
        normal = slopes @ slopes.swapaxes(-1, -2) + _RIDGE * np.eye(self.dim)
        steps = np.linalg.solve(normal, slopes @ gaps[..., None])
        steps /= np.maximum(np.linalg.norm(steps, axis=-2, keepdims=True), 1)
        return centers + radii * (steps * axes).sum(axis=-2)

    def tangent(self, points: Array) -> Tangent:
        """Blend the patches around points that are near the surface."""
        distances, near = self._tree.query(points, self.n_blended)
        weights, axes = _kernel(distances), self.axes.take(near, axis=0)
        reach = (weights * self.radii[near]).sum(axis=1)
        offsets = points[:, None] - self.centers.take(near, axis=0)
        blended = _mean_axes(axes, weights, axes[:, 0].swapaxes(1, 2))

        # The patches lie to one side of a point, if only by chance, and so lean that way. The
        # whole correction is right for the axes; half of it cancels the error in height.
        correction = _centering(weights, offsets @ blended / reach[:, None, None])
        blended = _mean_axes(axes, weights + correction, blended)
        shares = (weights + correction / 2)[..., None]
        along = np.einsum("mkad,mkd->mka", axes, offsets) * shares
        along = along.reshape(len(axes), 1, -1) @ axes.reshape(len(axes), -1, axes.shape[3])
        height = (shares.swapaxes(1, 2) @ offsets - along)[:, 0]
        offset = (weights[:, None] @ offsets)[:, 0]
        height -= from_axes(blended, on_axes(blended, height))
        return Tangent(points - height, blended, on_axes(blended, offset), reach)


def on_axes(axes: Array, vectors: Array) -> Array:
    return np.einsum("mda,md->ma", axes, vectors)


def from_axes(axes: Array, coordinates: Array) -> Array:
    return np.einsum("mda,ma->md", axes, coordinates)


def _kernel(distances: Array) -> Array:
    """Weights that fade out at the last neighbour, so that a change of neighbours makes no jump."""
    # Just past the last neighbour, in case all of them are equally far.
    edge = np.maximum(1.001 * distances[:, -1:], np.finfo(np.float64).tiny)
    weights = np.square(1 - np.square(distances / edge))
    return weights / weights.sum(axis=1, keepdims=True)


def _centering(weights: Array, positions: Array) -> Array:
    """The change of weights that moves the positions' mean to 0, as in local linear regression."""
    mean = weights[:, None] @ positions
    weighted = (positions - mean) * weights[..., None]
    covariance = weighted.swapaxes(1, 2) @ (positions - mean) + _RIDGE * np.eye(mean.shape[2])
    return -(weighted @ np.linalg.solve(covariance, mean.swapaxes(1, 2)))[..., 0]


def _mean_axes(axes: Array, weights: Array, guess: Array) -> Array:
    """The leading eigenvectors of the patches' mean projector.

    Its eigenvalues are near 1 and near 0, so one step of subspace iteration improves a guess much.
    """
    stacked = axes.reshape(len(axes), -1, axes.shape[3])
    shares = np.repeat(weights, axes.shape[2], axis=1)[..., None]
    return np.linalg.qr(stacked.swapaxes(1, 2) @ (shares * (stacked @ guess)))[0]


def _scatter(neighborhoods: Array, distances: Array) -> tuple[Array, Array]:
    """Each neighbourhood's weighted mean, and rows whose singular vectors are its axes.

    Its own sample counts at most twice as much as the nearest other. With noise in many columns the
    others are all about equally far, and it would outweigh them together.
    """
    weights, first = _kernel(distances), neighborhoods[:, 0].copy()
    weights[:, 0] = np.minimum(weights[:, 0], 2 * weights[:, 1])
    weights /= weights.sum(axis=1, keepdims=True)
    neighborhoods -= first[:, None]
    shift = weights[:, None] @ neighborhoods
    neighborhoods -= shift
    neighborhoods *= np.sqrt(weights)[..., None]
    neighborhoods /= distances[:, -1:, None]  # so that squares stay in range
    return first + shift[:, 0], neighborhoods


def _gram(scatter: Array) -> Array:
    """The smaller product with its own transpose, which is quicker to decompose than it is."""
    tall = scatter if scatter.shape[1] >= scatter.shape[2] else scatter.swapaxes(1, 2)
    return tall.swapaxes(1, 2) @ tall


def _fit(X: Array, distances: Array, near: Indices, dim: int) -> tuple[Array, Array, Array]:
    """The centres, axes and radii of the patches through these neighbourhoods."""
    centers, scatter = _scatter(X.take(near, axis=0), distances)
    axes = np.linalg.eigh(_gram(scatter))[1][..., : -dim - 1 : -1]
    if scatter.shape[1] < scatter.shape[2]:
        axes = np.linalg.qr(scatter.swapaxes(1, 2) @ axes)[0]
    return centers, axes.swapaxes(1, 2).copy(), distances[:, -1].copy()


def _gaps(X: Array, distances: Array, near: Indices, sizes: Indices) -> Array:
    """[s, p, a]: at probe p and size s, the variance on axis a over that on the axis before."""
    gaps = np.ones((len(sizes), len(near), min(X.shape[1], _ROWS_PER_PROBE)))
    for size, ratios in zip(sizes, gaps, strict=True):
        thinned = slice(0, size, -(-size // _ROWS_PER_PROBE))
        _, scatter = _scatter(X[near[:, thinned]], distances[:, thinned])
        variances = np.linalg.eigvalsh(_gram(scatter))[:, ::-1]
        # Axes that hold only rounding error count as equal.
        variances = variances / variances[:, :1] + 1e-12
        ratios[:, 1 : variances.shape[1]] = variances[:, 1:] / variances[:, :-1]
    return gaps


def _dim_by_gap(gaps: Array, sizes: Indices) -> int | None:
    """The axes before the first gap, in the smallest neighbourhoods that show one.

    Below the scale of the noise, a neighbourhood is round.
    """
    for size, typical in zip(sizes, np.median(gaps, axis=1), strict=True):
        # A few rows always look flat in their last axes, so only the leading ones are trusted.
        trusted = max(min(size, _ROWS_PER_PROBE) // 4, 2)
        if (found := np.flatnonzero(typical[: trusted + 1] < _GAP)).size:
            return int(found[0])
    return None


def _dim_by_growth(distances: Array, n_columns: int) -> int:
    """The power of the radius with which the count of neighbours grows, for samples with no gap."""
    inverse = np.mean(np.log(distances[:, -1:]) - np.log(distances[:, :-1]))
    return max(1, round(1 / max(inverse, 1 / n_columns)))
