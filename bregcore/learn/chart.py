"""Coordinates in which points have full rank and a moderate size, for the Delaunay kernels."""

from dataclasses import dataclass, replace
from math import frexp, ldexp, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bregcore._threads import single_threaded_blas

Doubles = NDArray[np.float64]
Mask = NDArray[np.bool_]

# Points larger or smaller than this are scaled by a power of two, so that squares stay in range.
_MODERATE = 2.0**100
# A query that is this many times larger than the points has no digits left for them.
_FAR = 2.0**100
# A coordinate that was computed is taken to be off by this many units in its last place.
_ULPS = 4
# A thickness under this share of the range is rounding, from an offset since taken away.
_THIN = 1e-12
# Small integers are float32 values too, so float32 rounding explains only this share of the range.
_THIN_SINGLE = 1e-5
# Beyond each row's own rounding, a flat is this much thinner than the usual row is far.
_THIN_BULK = 1e-3
# Rows in one step of a factorisation, between which Ctrl-C is seen.
_BLOCK_ROWS = 4096
_EPSILON = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Flat:
    """An affine subspace, with orthonormal axes."""

    origin: Doubles
    axes: Doubles  # one per row
    thickness: float  # the furthest that a point is from it
    sizes: Doubles  # the points' greatest absolute value in each column

    def resolve(self, X: Doubles) -> tuple[Doubles, Doubles]:
        """Coordinates along the axes, and what they leave of each row."""
        shifts = X - self.origin
        with single_threaded_blas():
            along = shifts @ self.axes.T
            shifts -= along @ self.axes
        return along, shifts

    def noise(self, epsilon: float) -> tuple[Doubles, Doubles]:
        """The errors that a row of this precision may have in the two parts of `resolve`."""
        shares, errors = np.abs(self.axes), _ULPS * epsilon * self.sizes
        along = (shares * errors).sum(axis=1) + _ULPS * self.thickness
        return along, errors + (shares.T * along).sum(axis=1) + _ULPS * self.thickness


class Chart:
    """The map that scales, optionally rescales each column, and drops to the points' own flat."""

    def __init__(self, points: Doubles, magnitude: float, rescale: bool) -> None:
        moderate = 1 / _MODERATE < magnitude < _MODERATE
        self.unit = 1.0 if moderate else ldexp(1.0, min(-frexp(magnitude)[1], 1000))
        self.far = _FAR * (magnitude or 1.0)
        self.center: Doubles | None = None
        self.range = np.ones(points.shape[1])
        self.noise = np.zeros(points.shape[1])
        points = points if moderate else points * self.unit
        if rescale:
            self.center, ranges = points.mean(axis=0), np.ptp(points, axis=0)
            self.range[ranges > 0] = ranges[ranges > 0]
            self.noise = _ULPS * _EPSILON * (np.abs(self.center) / self.range + 1)
        self.flat = None if _surely_full(points) else self._flat_of(points)

    def _rescaled(self, X: Doubles) -> Doubles:
        return X if self.center is None else (X - self.center) / self.range

    def _flat_of(self, points: Doubles) -> Flat | None:
        """The least flat that holds the points to within their rounding, unless it is all space."""
        ranges, sizes = np.ptp(points, axis=0), np.abs(points).max(axis=0)
        noise, epsilon = _ULPS * _EPSILON * sizes + _THIN * ranges, _EPSILON
        if (points.astype(np.float32) == points).all():
            epsilon = float(np.finfo(np.float32).eps)
            noise += np.minimum(epsilon * sizes, _THIN_SINGLE * ranges)
        rows = self._rescaled(points)
        center = np.abs(rows - np.median(rows, axis=0)).sum(axis=1).argmin()
        axes = _axes_of(rows - rows[center], np.where(ranges > 0, noise / self.range, 0))
        if axes is None:
            return None

        # An outlier can set the range, and with it a noise that would hide the other rows' shape.
        flat = Flat(rows[center].copy(), axes, 0.0, sizes / self.range)
        along, across = (np.linalg.norm(part, axis=1) for part in flat.resolve(rows))
        norms = np.linalg.norm(points / self.range, axis=1)
        if (
            across > _THIN_BULK * np.median(along) + _ULPS * epsilon * (norms + norms[center])
        ).any():
            return None
        return replace(flat, thickness=float(across.max() + _EPSILON * np.median(along)))

    @property
    def dim(self) -> int:
        return int(self.flat.axes.any(axis=1).sum()) if self.flat else len(self.range)

    def __call__(
        self, rows: NDArray[Any], magnitude: float = 0.0
    ) -> tuple[Doubles, Doubles, Mask | None]:
        """Map float32 or float64 rows, none of whose entries is larger than `magnitude`.

        Also returns what each column may be off by, beyond its last digit, and which rows are off
        the flat, if there is one.
        """
        X = rows.astype(np.float64, copy=False)
        if magnitude > self.far:
            sizes = np.abs(X).max(axis=1, keepdims=True)
            X = np.where(sizes > self.far, X / np.maximum(sizes, self.far) * self.far, X)
        X = self._rescaled(X if self.unit == 1 else X * self.unit)
        if self.flat is None:
            return X, self.noise, None
        along, across = self.flat.resolve(X)
        noise, tolerance = self.flat.noise(float(np.finfo(rows.dtype).eps))
        return along, noise, (np.abs(across) > tolerance).max(axis=1)


def _surely_full(points: Doubles) -> bool:
    """Whether a few of the points are enough to show full rank, as they mostly are."""
    if points.shape[1] == 1:
        return len(points) > 1
    sample = points[:: max(1, len(points) // (4 * points.shape[1] + 60))]
    shifts = sample - sample[0]
    noise = _ULPS * _EPSILON * np.abs(sample[0]) + _THIN_SINGLE * np.abs(shifts).max(axis=0)
    if len(sample) <= len(noise) or not noise.all():
        return False
    # Along any direction, some row is then beyond what `_axes_of` takes for noise, with room to
    # spare for the bits that depend on LAPACK's threads.
    least = np.linalg.svd(shifts / noise, compute_uv=False)[-1]
    return bool(least > 16 * sqrt(sample.size))


def _axes_of(shifts: Doubles, noise: Doubles) -> Doubles | None:
    """Orthonormal axes for what exceeds each column's noise, or None if every direction does.

    Constant columns have no noise. A single point gets one null axis, as a kernel needs a column.
    """
    varying = noise > 0
    in_noise = shifts[:, varying] / noise[varying]
    triangle = in_noise[:0]
    with single_threaded_blas():
        for start in range(0, len(in_noise), _BLOCK_ROWS):
            stacked = np.vstack([triangle, in_noise[start : start + _BLOCK_ROWS]])
            triangle = np.asarray(np.linalg.qr(stacked, mode="r"))
        directions = np.linalg.svd(triangle, full_matrices=False)[2]
        extents = np.abs(in_noise @ directions.T).max(axis=0)
        directions = directions[extents > 2 * sqrt(varying.sum())]
        if len(directions) == len(noise):
            return None
        axes = np.zeros((max(len(directions), 1), len(noise)))
        if len(directions) == varying.sum():  # keep the columns, and with them any grid
            axes[np.arange(len(directions)), varying] = 1
        elif len(directions):
            axes[:, varying] = np.linalg.qr((directions * noise[varying]).T)[0].T
    return axes
