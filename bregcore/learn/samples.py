"""What the learning tools share: checks of arguments, blocks of rows, and fixed draws."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bregcore._checks import as_matrix
from bregcore.divergences import Array
from bregcore.divergences.domain import FINITE

# Values in the largest array of a step: 2 MiB, which stay in the cache and are not paged in anew.
_BLOCK_VALUES = 1 << 18


def as_samples(X: ArrayLike, argument: str, needed_by: str, least_rows: int = 0) -> Array:
    """A finite float64 matrix with enough rows. It may be the caller's own, so never change it."""
    samples = as_matrix(X, argument).astype(np.float64, copy=False)
    FINITE.check(samples, needed_by, argument)
    if len(samples) < least_rows:
        raise ValueError(
            f"{needed_by} needs at least {least_rows} rows, but {argument} has {len(samples)}. "
            "Gather more samples."
        )
    return samples


def as_probability(value: Any, argument: str) -> float:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise ValueError(f"{argument} must be above 0 and below 1, but it is {value!r}.")
    return float(value)


def blocks(n_rows: int, values_per_row: int) -> Iterator[slice]:
    size = max(1, _BLOCK_VALUES // values_per_row)
    return (slice(start, start + size) for start in range(0, n_rows, size))


def private_generator() -> np.random.Generator:
    """The same draws on every call, for breaking ties and picking rows.

    No user picks this seed: draws that repeated those behind the data would depend on it.
    """
    return np.random.default_rng(0x5BD1E995_9E3779B9)


def mean_and_deviation(column: Array) -> tuple[float, float]:
    """A column's mean and standard deviation, or 1 if it is constant, with no overflow."""
    least, greatest = column.min(), column.max()
    if least == greatest:
        return least, 1.0
    unit = np.ldexp(0.5, np.frexp(max(-least, greatest))[1])
    scaled = column / unit
    return scaled.mean() * unit, scaled.std() * unit
