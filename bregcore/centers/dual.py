"""The dual of an enclosing ball on a few rows: any weights give a centre and a lower bound.

For weights λ that add up to 1, none above the cap, the least Σ λᵢ D(xᵢ, c) over centres is at most
the best objective. Its maximum over λ equals that objective.
"""

from dataclasses import dataclass
from math import inf, sqrt
from typing import Any

import numpy as np

from bregcore._kernels.pairwise import measure_pairs
from bregcore._rows import Rows
from bregcore._rows.blocks import SparseMatrixRows
from bregcore._rows.checks import check_fits
from bregcore._rows.sparse import SparseRows
from bregcore.centers.centroid import points_at
from bregcore.centers.model import Factor
from bregcore.centers.passes import Indices, prepared, union
from bregcore.divergences import Array, Bregman
from bregcore.divergences.barycenters import Barycenter, finite

EPSILON = float(np.finfo(float).eps)
# A Newton step holds about this many arrays the size of the working set.
_COPIES = 4


@dataclass(frozen=True)
class Problem:
    """What is to be enclosed, and how."""

    rows: Rows
    barycenter: Barycenter
    radii: Array | None = None
    outside: float = 0.0  # nu · n, or 0 for a hard ball
    sparse: bool = False  # the barycentre reads `SparseRows`

    def take(self, indices: Indices) -> Any:
        """These prepared rows, in the layout that the barycentre reads."""
        if self.sparse and isinstance(self.rows, SparseMatrixRows):
            return self.rows.whole()[indices]
        shape = _COPIES, len(indices), self.rows.n_columns
        check_fits(shape, np.float64, "That is the core-set. Lower nu, or drop unused columns.")
        rows = self.rows.take(indices)
        return SparseRows.from_dense(rows, self.rows.divergence) if self.sparse else rows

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


@dataclass(frozen=True, slots=True)
class State:
    """Weights on a working set, and what follows from them."""

    weights: Array
    center: Array
    values: Array  # each row's distance, in the working set's terms
    slopes: Array  # the dual's gradient, up to a constant
    level: float  # the dual's value
    gap: float  # from that to the objective on these rows


class WorkingSet:
    """Some of the rows. A root is squared here, after division by `unit` to keep it in range."""

    def __init__(self, problem: Problem, indices: Indices, unit: float) -> None:
        self.problem, self.indices = problem, indices
        self.divergence = problem.rows.divergence
        self.rooted = self.divergence.form.rooted
        self.unit = unit if self.rooted and unit else 1.0
        self.rows = problem.take(indices)
        self.points = self.divergence.points(self.rows)
        squared = self.divergence.squared()
        self.quadratic = isinstance(squared, Bregman) and squared.symmetric
        # The relative error of a value: the form's own, and that of the sums over columns and rows.
        self.rounding = self.divergence.form.rounding + (8 + sqrt(self.rows.shape[1])) * EPSILON

    def to_values(self, distances: Array) -> Array:
        return np.square(distances / self.unit) if self.rooted else distances

    def to_distance(self, value: float) -> float:
        return sqrt(value) * self.unit if self.rooted else value

    def distances(self, center: Array) -> Array:
        return measure_pairs(self.divergence.form, self.rows, prepared(self.divergence, center))

    def center(self, weights: Array) -> Array:
        support = np.flatnonzero(weights)
        return self.problem.barycenter.center(self._points(support), weights[support])

    def state(self, weights: Array) -> State:
        support, center = np.flatnonzero(weights), self.center(weights)
        values, slopes, level = self._dual(self.distances(center), support, weights[support])
        return State(weights, center, values, slopes, level, self.problem.objective(values) - level)

    def _dual(
        self, distances: Array, support: Indices, weights: Array
    ) -> tuple[Array, Array, float]:
        values = self.to_values(distances)
        return values, values, float((weights * values[support]).sum() / weights.sum())

    def factor(self, state: State, chosen: Indices) -> Factor:
        """A, where −AAᵀ is the Hessian that goes with the slopes of these rows."""
        barycenter, weights = self.problem.barycenter, state.weights
        if barycenter.needs_support:
            rows = union(chosen, np.flatnonzero(weights))
            factor = barycenter.factor(self._points(rows), weights[rows], state.center)
            return factor[np.searchsorted(rows, chosen)] / self.unit
        return barycenter.factor(self._points(chosen), weights[chosen], state.center) / self.unit

    def lower_bound(self, state: State) -> float:
        """The level, less all that rounding can have added to it, in the metric's units."""
        support = np.flatnonzero(state.weights)
        # The centre is rounded, so the mean divergence to it is above the least by about ½‖λA‖².
        drift = state.weights[support] @ self.factor(state, support)
        level = self._without(state, float(drift @ drift)) * (1 - 2 * self.rounding)
        return self.to_distance(level) if level > 0 else 0.0

    def _without(self, state: State, excess: float) -> float:
        return state.level - excess

    def resolution(self, state: State) -> float:
        """How far rounding the centre, and a generator's own rounding, can move a value."""
        support = np.flatnonzero(state.weights)
        before = self.distances(state.center)[support]
        change = 0.0
        # One last place toward each of a few rows, which stays inside the domain.
        few = np.append(np.argsort(-state.weights)[:3], state.values.argmax())
        for point in points_at(self.problem.rows, self.indices[few]):
            after = self.distances(np.nextafter(state.center, point))[support]
            change = max(change, np.abs(finite(after - before)).max())
        if self.rooted:
            change *= 2 * before.max() / self.unit / self.unit if self.quadratic else 2 / self.unit
        elif self.divergence.form.coupled:
            change += EPSILON * np.abs(self.rows[support, -2:]).max()
        return change + self.rounding * state.level

    def _points(self, chosen: Indices) -> Any:
        if self.problem.sparse:
            return self.points[chosen]
        return np.ascontiguousarray(self.points[chosen], np.float64)


class WorkingBalls(WorkingSet):
    """Some Euclidean balls. Values are not squared.

    A ball of radius R holds ball i if ‖xᵢ − c‖² <= (R − rᵢ)². So the level of λ is the R at which
    Σ λᵢ (R − rᵢ)² meets the least Σ λᵢ ‖xᵢ − c‖², and a step maximises the difference of the two
    at a fixed R, as in Dinkelbach's method.
    """

    def __init__(self, problem: Problem, indices: Indices, unit: float) -> None:
        super().__init__(problem, indices, unit)
        assert problem.radii is not None
        self.radii = problem.radii[indices]
        self.largest = self.radii.max()
        self.shortfalls = (self.largest - self.radii) / self.unit

    def to_values(self, distances: Array) -> Array:
        return distances / self.unit

    def to_distance(self, value: float) -> float:
        return value * self.unit

    def _dual(
        self, distances: Array, support: Indices, weights: Array
    ) -> tuple[Array, Array, float]:
        reaches, shortfalls = distances / self.unit, self.shortfalls
        # With R = largest + growth: growth² + 2 · mean · growth = surplus.
        mean = weights @ shortfalls[support]
        surplus = weights @ ((reaches - shortfalls) * (reaches + shortfalls))[support]
        growth = surplus / (mean + sqrt(mean**2 + surplus)) if surplus > 0 else 0.0
        slopes = (reaches - shortfalls - growth) * (reaches + shortfalls + growth)
        return self.to_values(distances + self.radii), slopes, self.largest / self.unit + growth

    def _without(self, state: State, excess: float) -> float:
        # The level is 1-Lipschitz in the centre's error, and much flatter where there is room.
        room = state.level - float(state.weights @ self.radii) / self.unit
        loss = min(sqrt(excess), excess / room) if room > 0 else 0.0
        return max(state.level - loss, self.largest / self.unit)


def working_set(problem: Problem, indices: Indices, unit: float) -> WorkingSet:
    return (WorkingSet if problem.radii is None else WorkingBalls)(problem, indices, unit)
