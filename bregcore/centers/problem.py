"""What an enclosing ball is asked to enclose, checked once for every method."""

from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bregcore._checks import check_fits, per_row
from bregcore._kernels.prepare import least_and_greatest
from bregcore._rows import Block, Rows, as_rows
from bregcore._rows.sparse import SparseRows
from bregcore.centers.furthest import Indices
from bregcore.centers.sparse_barycenters import mostly_zeros, sparse_form_of
from bregcore.divergences import Array, Bregman, Divergence
from bregcore.divergences.barycenters import Barycenter, Mean, barycenter_of

# A Newton step holds about this many arrays the size of the working set.
_COPIES = 4


@dataclass(slots=True)
class Problem:
    """What is to be enclosed, and how."""

    rows: Rows
    barycenter: Barycenter
    radii: Array | None = None
    outside: float = 0.0  # nu · n, or 0 for a hard ball
    sparse: bool = False  # the barycentre reads `SparseRows`

    def take(self, indices: Indices) -> Any:
        """These prepared rows, in the layout that the barycentre reads."""
        if self.sparse and self.rows.sparse:
            return self.rows.whole()[indices]
        shape = _COPIES, len(indices), self.rows.n_columns
        check_fits(shape, np.float64, "That is the core-set. Lower nu, or drop unused columns.")
        rows = self.rows.take(indices)
        return SparseRows.from_dense(rows, self.rows.divergence) if self.sparse else rows

    @property
    def recipe(self) -> tuple[str, str, float, bool] | None:
        """How the compiled Newton's method finds the centres, if it can."""
        return None if self.sparse or self.radii is not None else self.barycenter.recipe()

    @property
    def cap(self) -> float:
        return 1 / self.outside if self.outside else inf

    def rank(self, n_values: int) -> int:
        """Of the value that is the radius, counting from 0 at the greatest."""
        return min(int(self.outside), n_values - 1)

    def objective(self, values: Array) -> float:
        """The least R + Σ max(0, value − R)/(nu · n) over R."""
        if not self.outside:
            return float(values.max())
        place = len(values) - 1 - self.rank(len(values))
        top = np.partition(values, place)[place:]
        return inf if top[0] == inf else float(top[0] + ((top - top[0]) / self.outside).sum())


def pose(
    X: ArrayLike, argument: str, divergence: Divergence, radii: ArrayLike | None, nu: float
) -> Problem:
    """Check the rows, and choose how their barycentres are found."""
    barycenter = barycenter_of(divergence.squared())
    if barycenter is None:
        raise ValueError(
            f"enclosing_ball has no method for {divergence.name}. Use a Bregman divergence such as "
            '"kl", or "euclidean", "js" or "jensenshannon".'
        )
    if radii is not None and not (divergence.form.rooted and isinstance(barycenter, Mean)):
        raise ValueError(
            f'radii needs the metric "euclidean", but it is {divergence.name}. Leave radii out.'
        )
    rows = as_rows(X, divergence, argument, sparse=True)
    sparse_form = sparse_form_of(barycenter) if mostly_zeros(rows) else None
    barycenter = sparse_form or barycenter
    if divergence.form.poles and isinstance(barycenter, Mean) and barycenter.divergence.is_reversed:
        barycenter.pins = _pole_pins(rows, barycenter.divergence)
    if radii is not None:
        radii = per_row(radii, "radii", rows.n)
        radii.flags.writeable = False
    # With room for at most one row outside, the cap on the weights never binds.
    outside = nu * rows.n if nu * rows.n > 1 else 0.0
    return Problem(rows, barycenter, radii, outside, sparse_form is not None)


def _pole_pins(rows: Rows, divergence: Bregman) -> Array | None:
    """Where some row has an infinite gradient, the value that a reversed centre must share with it.

    Other columns hold NaN. The result is None if all would.
    """
    found = [poles for poles in rows.map(_poles_in, divergence) if poles is not None]
    if not found:
        return None
    pins, others = np.fmin.reduce(np.vstack(found)), np.fmax.reduce(np.vstack(found))
    if (torn := pins < others).any():
        column = np.argmax(torn)
        raise ValueError(
            f"no {divergence.name} ball is finite, as column {column} of {rows.argument} holds "
            f"both {pins[column]} and {others[column]}. Move the values off those ends, or use "
            f'"{divergence.reversed().name}".'
        )
    if divergence.norm and not np.isnan(pins).any():
        raise ValueError(
            f"no {divergence.name} ball is finite, as every column of {rows.argument} has a zero. "
            "Use KullbackLeibler(smoothing=..., normalize=True).reversed(), or "
            f'"{divergence.reversed().name}".'
        )
    return pins


@np.errstate(all="ignore")
def _poles_in(block: Block, divergence: Bregman) -> Array | None:
    """Each column's least and greatest value if that is a pole, and otherwise NaN."""
    rows = block.data
    if isinstance(rows, SparseRows):
        if divergence.smoothing:
            return None
        ends = np.vstack([rows.stored.min(axis=0).toarray(), rows.stored.max(axis=0).toarray()])
    elif np.isfinite(divergence.grad(np.array([least_and_greatest(rows)]))).all():
        return None
    else:
        ends = np.array([rows.min(axis=0), rows.max(axis=0)], np.float64)
    return np.where(np.isinf(divergence.grad(ends)), ends, np.nan)
