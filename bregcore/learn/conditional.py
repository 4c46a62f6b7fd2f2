"""The density of one standardised column given another, as a mixture that can also be sampled.

The rows nearest in the given column make a window, and a line is fitted through it. Each row, moved
along that line to the given value, is the centre of a Gaussian. A small share goes to a standard
Gaussian, so that a value unlike any in the window is unlikely and not impossible.
"""

from dataclasses import dataclass
from itertools import product
from math import log, log1p, pi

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
        """Their centres and deviations. The centres draw in so that the variance stays the same."""
        centers = self.mean + self.residuals * np.sqrt(1 - width**2)
        return centers, np.maximum(self.spread * width, _LEAST_DEVIATION)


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
            centers, deviations = window.gaussians(self._width)
            chosen = centers[np.arange(len(block)), rng.integers(self._size, size=len(block))]
            result[block] = chosen + deviations[:, 0] * result[block]
        return result

    def _window(self, given: Array, size: int, sloped: bool, own: Indices | None = None) -> _Window:
        rows = self._rows_near(given, size, own)
        x, y = self._given[rows], self._values[rows]
        x_mean, mean = x.mean(axis=1, keepdims=True), y.mean(axis=1, keepdims=True)
        x, y = x - x_mean, y - mean
        if sloped:
            variance = np.square(x).mean(axis=1, keepdims=True) + _LEAST_DEVIATION**4
            slope = (x * y).mean(axis=1, keepdims=True) / variance
            mean, y = mean + slope * (given[:, None] - x_mean), y - slope * x
        return _Window(mean, y, np.sqrt(np.square(y).mean(axis=1, keepdims=True)))

    def _rows_near(self, given: Array, size: int, own: Indices | None) -> Indices:
        """The rows around each value in sorted order, other than `own`.

        Where more rows than that tie for nearest, these are spread evenly over them.
        """
        line, left_out = self._given, own is not None
        nearest = line[np.searchsorted((line[1:] + line[:-1]) / 2, given)]
        first, stop = line.searchsorted(nearest), line.searchsorted(nearest, "right") - left_out
        span = np.maximum(stop - first, size)
        first = np.clip((first + stop - span) // 2, 0, len(line) - left_out - span)
        rows = first[:, None] + (2 * np.arange(size) + 1) * span[:, None] // (2 * size)
        return rows if own is None else rows + (rows >= own[:, None])

    def _log_mixture(self, window: _Window, width: float, values: Array) -> Array:
        centers, deviations = window.gaussians(width)
        exponents = -0.5 * np.square((values[:, None] - centers) / deviations)
        top = exponents.max(axis=1, keepdims=True)
        # Terms below e⁻⁴⁰ of the top one are lost in the sum, and slow as they underflow.
        terms = np.exp(np.maximum(exponents - top, -40))
        narrow = (top + np.log(terms.mean(axis=1, keepdims=True) / deviations))[:, 0]
        broad = log(self._broad_share) - 0.5 * np.square(values)
        return np.logaddexp(narrow + log1p(-self._broad_share), broad) - 0.5 * log(2 * pi)
