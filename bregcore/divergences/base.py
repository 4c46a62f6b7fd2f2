"""What a divergence is: all that an algorithm may know about one."""

import copy
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, Self

import numpy as np

from bregcore._kernels.direct import Direct
from bregcore._kernels.form import Form
from bregcore._kernels.lift import Frame
from bregcore._kernels.pairwise import measure_all
from bregcore._kernels.prepare import scaled_rows
from bregcore.divergences.domain import FINITE, Array, Domain
from bregcore.divergences.means import CenterStep
from bregcore.divergences.poles import Poles

# Where a frame samples each side. It needs only their rough place and spread, and steps of the
# golden ratio spread evenly even over rows whose order repeats with some period.
_SPREAD = np.arange(32) * 0.6180339887498949 % 1
_SAMPLE_VALUES = 1 << 13  # per side, so that wide rows cost little
# A loose lift is judged by the share of a sample that it cannot tell from a probe's nearest. Past
# this share, measuring those costs more than a sharp lift. In few columns, distances vary enough.
_PROBES, _LEAST_STRIDE, _MOST_PROBED, _MOST_RIVALS, _FEWEST_ALIKE_COLUMNS = 3, 16, 256, 0.05, 12
_CACHED = "form", "direct", "_reverse"  # attributes that copies and pickles leave behind


class Divergence(ABC):
    """A dissimilarity D(x, y) between a measured row x and a stored row or centre y.

    Input passes through two steps, once. `scale` checks the domain and applies any smoothing or
    scaling, which gives *points*; centres are points too, so they are never scaled again.
    `tabulate` adds whatever else the compiled `form` reads, which gives *prepared rows*.

    Attributes
    ----------
    name : str
    symmetric : bool
        Whether D(x, y) = D(y, x).

    Notes
    -----
    Two divergences are equal if they are of one class and have equal parameters.
    """

    name: str
    symmetric: bool = True
    domain: Domain = FINITE
    smoothing: float = 0.0
    norm: int = 0  # rows are scaled to unit sum (1) or unit length (2)
    n_columns: int | None = None  # if the divergence's parameters fix it
    degree: float | None = None  # if D(sx, sy) = s^degree D(x, y) for input rows
    is_squares = False  # a multiple of Σ (x − y)² of the prepared rows
    is_maximum = False  # columns combine by their maximum, so their order cannot matter
    _parameters: tuple[str, ...] = ("name",)  # the attributes that tell two of a class apart

    def reversed(self) -> "Divergence":
        """The divergence with its arguments swapped."""
        return self

    def squared(self) -> "Divergence":
        """The form under the square root, which centres minimise; itself if there is no root."""
        return self

    def flat(self, X: Any) -> Any:
        """An array of samples with each sample as one row, if it comes in another shape."""
        return X

    def center_step(self) -> CenterStep:
        """How to find the point with the least mean divergence from a cluster's rows."""
        raise ValueError(
            f'{self.name} has no centre step. Use "sqeuclidean", another Bregman divergence, or a '
            "symmetrized form of one."
        )

    def poles(self) -> Poles | None:
        """Which zeros make the divergence infinite, if any do."""
        return None

    @abstractmethod
    def _form(self) -> Form: ...

    @cached_property
    def form(self) -> Form:
        """The compiled direct form, lift and box bound."""
        return self._form()

    @cached_property
    def direct(self) -> Direct:
        """The direct form together with what `scale` does, for input that is not yet prepared."""
        rule = self.domain.least, self.domain.greatest, self.smoothing, self.norm
        return Direct(self.form, self.reversed().form, *rule)

    def scale(self, X: Array, argument: str = "X", first_row: int = 0) -> Array:
        """Points from a C-ordered float matrix, which is returned itself if nothing changes."""
        if self.n_columns not in (None, X.shape[1]):
            raise ValueError(
                f"{self.name} is set up for {self.n_columns} columns, but {argument} has "
                f"{X.shape[1]}."
            )
        self.domain.check(X, self.name, argument, first_row)
        if not (self.smoothing or self.norm):
            return X
        points, zero_row = scaled_rows(X, self.smoothing, self.norm)
        if zero_row >= 0:
            raise ValueError(
                f"{self.name} scales each row, but {argument}[{first_row + zero_row}] is all "
                "zeros. Drop that row."
            )
        return points

    def tabulate(self, points: Array, argument: str = "X", first_row: int = 0) -> Array:
        """Prepared rows from points."""
        return points

    def points(self, rows: Array) -> Array:
        """Points from prepared rows."""
        return rows

    def prepare(self, X: Array, argument: str = "X", first_row: int = 0) -> Array:
        """Prepared rows from input: `scale`, then `tabulate`."""
        return self.tabulate(self.scale(X, argument, first_row), argument, first_row)

    def anchors(self, sample: Array, sides: tuple[Array, ...]) -> tuple[Array, Array]:
        """The prepared rows on which a lift centres points (the mass) and gradients (the pivot).

        Any points of the domain give right answers; good ones keep the offsets small, and with them
        the rounding. `sample` is a few of the rows in `sides`, in float64.
        """
        while (third := len(sample) // 3) > 0:  # medians of three, which outliers do not move
            a, b, c = sample[: 3 * third].reshape(3, third, -1)
            sample = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))
        return sample[0], sample[0]

    def frame(
        self, *sides: Array, single: bool = True, tolerance: float = 0.0, reused: bool = False
    ) -> Frame:
        """A frame for lifting these prepared rows, and others like them, in float32 or float64.

        The first side is `reused` if many passes will read all of its lift.
        """
        spread = _SPREAD[: max(4, _SAMPLE_VALUES // sides[0].shape[1])]
        picks = [rows.take((spread[: len(rows)] * len(rows)).astype(np.intp), 0) for rows in sides]
        sample = np.concatenate(picks, dtype=np.float64)
        with np.errstate(all="ignore"):
            mass, pivot = self.anchors(sample, sides)
        if not (single or self.form.coupled):  # float64 has range to spare, so any scales will do
            sample = sample[:1]
        form = self.lifting_form(sides[0], reused) if single else self.form
        return Frame(form, sample, mass, pivot, single, tolerance)

    def lifting_form(self, rows: Array, reused: bool) -> Form:
        """The form, sharpened if its lift is loose and a costlier one would pay on these rows."""
        form = self.form
        if reused:
            return form.sharpened()
        if form.low == form.high or rows.shape[1] < _FEWEST_ALIKE_COLUMNS:
            return form
        sample = rows[:: max(_LEAST_STRIDE, len(rows) // _MOST_PROBED)].copy()
        values = np.empty((min(len(rows), _PROBES), len(sample)))
        measure_all(form, rows[-_PROBES:], sample, values)
        values **= 1 + form.rooted
        least = values.min(axis=1, keepdims=True, initial=np.inf, where=values > 0)
        rivals = (least < values) & (values * (form.low / form.high) < least)
        return form.sharpened() if rivals.mean() > _MOST_RIVALS else form

    def _with(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        pairs = ((getattr(self, name), getattr(other, name)) for name in self._parameters)
        return all(np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b for a, b in pairs)

    def __hash__(self) -> int:
        return hash((type(self), self.smoothing, self.norm, self.n_columns, self.degree))

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in _CACHED}

    def __repr__(self) -> str:
        return f"<divergence {self.name}>"


class Derived(Divergence):
    """A divergence made from another, whose domain and prepared rows it shares."""

    _parameters: tuple[str, ...] = ("base",)

    def __init__(self, base: Divergence) -> None:
        self.base = base
        self.domain, self.smoothing, self.norm = base.domain, base.smoothing, base.norm
        self.n_columns = base.n_columns

    def tabulate(self, points: Array, argument: str = "X", first_row: int = 0) -> Array:
        return self.base.tabulate(points, argument, first_row)

    def flat(self, X: Any) -> Any:
        return self.base.flat(X)

    def points(self, rows: Array) -> Array:
        return self.base.points(rows)

    def anchors(self, sample: Array, sides: tuple[Array, ...]) -> tuple[Array, Array]:
        return self.base.anchors(sample, sides)
