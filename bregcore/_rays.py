"""Where rays from a centre leave its ball. Both sides' Bregman balls are star-shaped about it."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from bregcore.divergences.domain import Array, Domain

# The first 11 halvings find the exponent; the rest give nine digits.
_HALVINGS = 42


def reach(
    contains: Callable[[Array], NDArray[np.bool_]],
    center: Array,
    directions: Array,
    domain: Domain,
    limit: float = 1e150,
) -> Array:
    """For each direction u, the greatest t ≤ limit with center + t u in the ball and the domain."""
    walls = np.where(directions > 0, domain.greatest, domain.least)
    with np.errstate(all="ignore"):
        room = np.where(directions != 0, np.abs((walls - center) / directions), np.inf)
    # Positive floats are ordered as their bits are, so halving those needs no guess of the scale.
    high = np.minimum(room.min(axis=1), limit).view(np.int64)
    low = np.zeros_like(high)
    for _ in range(_HALVINGS):
        middle = low + (high - low) // 2
        points = center + middle.view(np.float64)[:, None] * directions
        inside = contains(points.clip(domain.least, domain.greatest))
        low, high = np.where(inside, middle, low), np.where(inside, high, middle)
    return low.view(np.float64)
