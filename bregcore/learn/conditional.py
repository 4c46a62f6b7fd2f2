"""The density of one standardised column given another, as a mixture that can also be sampled.

The rows nearest in the given column make a window, and a line is fitted through it. Each row, moved
along that line to the given value, is the centre of a Gaussian. A small share goes to a standard
Gaussian, so that a value unlike any in the window is unlikely and not impossible.
"""

from dataclasses import dataclass, replace
from itertools import product
from math import log, log1p, pi, sqrt

import numpy as np

from bregcore.divergences import Array
from bregcore.learn.samples import blocks
from bregcore.neighbors.lists import Indices

# The rows in a window, and the Gaussians' widths as shares of its spread, that are tried. Width 1
# is a single Gaussian, and 0 is for columns that take only a few values.
_WINDOWS = (8, 32, 128, 512)
_WIDTHS = (*0.5 ** np.arange(0, 7, 0.75), 0.0)
# Rows that are left out in turn to choose among them: enough to tell apart 0.05 nats or so.
_PROBES = 256
# The narrowest Gaussian, so that a repeated or determined value has a finite density.
_LEAST_DEVIATION = 1e-6
# About this many arrays the size of a block's windows are alive at once.
_ARRAYS = 8


@dataclass(frozen=True)
class _Window:
    """For each given value, the line's value there, and the rows' scatter around the line."""

    mean: Array  # (m, 1)
    residuals: Array  # (m, size)
    spread: Array  # (m, 1)

    def gaussians(self, width: float) -> tuple[Array, Array]:
        """Their shifts from the mean, drawn in so as to keep the variance, and their deviations."""
        shifts = self.residuals * sqrt(1 - width**2)
        return shifts, np.maximum(self.spread * width, _LEAST_DEVIATION)


class Conditional:
    """p(value | given), with the window and the width that best predict rows left out."""

    def __init__(self, given: Array, values: Array, rng: np.random.Generator) -> None:
        order = np.lexsort((values, given))
        self._given, self._values = given[order], values[order]
        self._broad_share = 1 / (len(order) + 1)
        probes = rng.choice(len(order), min(len(order), _PROBES), replace=False)
        # A window smaller than a run of tied rows would only throw some of them away.
        least = min(len(order) // len(np.unique(given)), _WINDOWS[-1])
        sizes = sorted({min(max(size, least), len(order) - 1) for size in _WINDOWS})
        scores = {}
        for size, sloped in product(sizes, (False, True)):
            window = self._window(self._given[probes], size, sloped, probes)
            # Single precision is enough to rank them, and twice as quick.
            window = replace(window, residuals=window.residuals.astype(np.float32))
            for width in _WIDTHS:
                score = self._log_mixture(window, width, self._values[probes]).sum()
                scores[size, sloped, width] = score
        self._size, self._sloped, self._width = max(scores, key=scores.__getitem__)

    def log_density(self, given: Array, values: Array) -> Array:
        result = np.empty(len(given))
        for block in blocks(len(given), _ARRAYS * self._size):
            window = self._window(given[block], self._size, self._sloped)
            result[block] = self._log_mixture(window, self._width, values[block])
        return result

    def sample(self, given: Array, rng: np.random.Generator) -> Array:
        result = rng.standard_normal(len(given))
        narrow = np.flatnonzero(rng.random(len(given)) >= self._broad_share)
        for block in (narrow[span] for span in blocks(len(narrow), _ARRAYS * self._size)):
            window = self._window(given[block], self._size, self._sloped)
            shifts, deviations = window.gaussians(self._width)
            chosen = shifts[np.arange(len(block)), rng.integers(self._size, size=len(block))]
            result[block] = window.mean[:, 0] + chosen + deviations[:, 0] * result[block]
        return result

    def _window(self, given: Array, size: int, sloped: bool, own: Indices | None = None) -> _Window:
        rows = self._rows_near(given, size, own)
        x, y = self._given[rows], self._values[rows]
        x_mean, mean = x.mean(axis=1, keepdims=True), y.mean(axis=1, keepdims=True)
        y -= mean
        if sloped:
            x -= x_mean
            slope = _mean_product(x, y) / (_mean_product(x, x) + _LEAST_DEVIATION**4)
            mean += slope * (given[:, None] - x_mean)
            y -= slope * x
        return _Window(mean, y, np.sqrt(_mean_product(y, y)))

    def _rows_near(self, given: Array, size: int, own: Indices | None) -> Indices:
        """The rows around each value in sorted order, other than `own`.

        Where more rows than that tie for nearest, these are spread evenly over them.
        """
        line, left_out = self._given, own is not None
        nearest = line[np.searchsorted((line[1:] + line[:-1]) / 2, given)]
        first, stop = line.searchsorted(nearest), line.searchsorted(nearest, "right") - left_out
        span = np.maximum(stop - first, size)
        first = np.clip((first + stop - span) // 2, 0, len(line) - left_out - span)
        rows = first[:, None] + np.arange(size)
        tied = span > size
        rows[tied] = first[tied, None] + (2 * np.arange(size) + 1) * span[tied, None] // (2 * size)
        return rows if own is None else rows + (rows >= own[:, None])

    def _log_mixture(self, window: _Window, width: float, values: Array) -> Array:
        terms, deviations = window.gaussians(width)  # these become the terms, in place
        terms -= (values[:, None] - window.mean).astype(terms.dtype)
        terms *= terms
        least = terms.min(axis=1, keepdims=True)
        rates = -0.5 / np.square(deviations)
        terms -= least
        terms *= rates.astype(terms.dtype)
        # Terms below e⁻⁴⁰ of the top one are lost in the sum, and slow as they underflow.
        np.exp(terms.clip(-40, 0, out=terms), out=terms)
        narrow = (rates * least + np.log(terms.mean(axis=1, keepdims=True) / deviations))[:, 0]
        broad = log(self._broad_share) - 0.5 * np.square(values)
        return np.logaddexp(narrow + log1p(-self._broad_share), broad) - 0.5 * log(2 * pi)


def _mean_product(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->i", a, b)[:, None] / a.shape[1]
