"""Where a divergence is defined, and what to tell a user whose rows lie outside."""

from dataclasses import dataclass
from math import inf

import numpy as np
from numpy.typing import NDArray

from bregcore._checks import Array
from bregcore._kernels.prepare import least_and_greatest


@dataclass(frozen=True)
class Domain:
    """An interval that every entry must lie in."""

    least: float
    greatest: float
    description: str
    way_out: str

    def contains(self, X: Array) -> NDArray[np.bool_]:
        above = X > 0 if self.least > 0 else X >= self.least
        return np.isfinite(X) & above & (X <= self.greatest)

    def check(self, X: Array, name: str, argument: str, first_row: int = 0) -> None:
        """Raise a ValueError that names the first entry outside, if there is one."""
        if not X.size:
            return
        least, greatest = least_and_greatest(X)
        if self.least <= least and greatest <= self.greatest:
            return
        row, column = np.unravel_index(np.argmin(self.contains(X)), X.shape)
        where = f"{argument}[{first_row + row}, {column}] is {X[row, column]}"
        broken = self if np.isfinite(X[row, column]) else FINITE
        raise ValueError(f"{name} needs {broken.description}, but {where}. {broken.way_out}")


FINITE = Domain(-inf, inf, "finite values", "Drop that row or fill the value in.")
NON_NEGATIVE = Domain(
    0.0,
    inf,
    "non-negative values",
    'Shift or clip the data, or use "euclidean", which allows them.',
)
POSITIVE = Domain(5e-324, inf, "positive values", 'Add a floor, or use "kl", which allows zeros.')
UNIT_INTERVAL = Domain(0.0, 1.0, "values from 0 to 1", "Scale the data into that range.")
