"""The dual of an enclosing ball on a few rows: any weights give a centre and a lower bound.

For weights λ that add up to 1, none above the cap, the least Σ λᵢ D(xᵢ, c) over centres is at most
the best objective. Its maximum over λ equals that objective.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import sqrt
from sys import float_info
from typing import Any

import numpy as np

from bregcore._kernels.newton import climb
from bregcore._kernels.pairwise import measure_pairs
from bregcore.centers.furthest import Furthest, Indices, center_row, union
from bregcore.centers.problem import Problem
from bregcore.centers.quadratic import Factor
from bregcore.divergences import Array, Bregman
from bregcore.divergences.barycenters import finite

EPSILON = float_info.epsilon
# A lump is read this many entries at a time, which stay in the cache, or more if each takes a trip.
_PART_VALUES = {False: 1 << 17, True: 1 << 23}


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
        self.unit = min(unit, float_info.max) if self.rooted and unit else 1.0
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
        return measure_pairs(self.divergence.form, self.rows, center_row(self.divergence, center))

    def mean(self) -> Array:
        """The centre for equal weights."""
        return self.center(np.full(len(self.indices), 1 / len(self.indices)))

    def center(self, weights: Array) -> Array:
        return self.problem.barycenter.center(*self._support(weights))

    def state(self, weights: Array) -> State:
        center = self.center(weights)
        values, slopes, level = self._dual(center, weights)
        return State(weights, center, values, slopes, level, self.problem.objective(values) - level)

    def climb(self, weights: Array, tol: float) -> Array:
        """Weights that are as good as the compiled method can make them, which is mostly enough."""
        if not (recipe := self.problem.recipe):
            return weights
        cap = self.problem.cap
        return climb(self.divergence.form, recipe, self.rows, weights, cap, self.unit, tol)

    def solution(self, state: State) -> tuple[Indices, Array]:
        """All rows that are involved, ascending, and their weights in the whole problem."""
        return self.indices, state.weights

    def _support(self, weights: Array) -> tuple[Any, Array]:
        """The points that have weight, and their weights."""
        (support,) = weights.nonzero()
        return self._points(support), weights[support]

    def _dual(self, center: Array, weights: Array) -> tuple[Array, Array, float]:
        """The values, the slopes and the level."""
        values, held = self.to_values(self.distances(center)), weights > 0
        return values, values, float((weights[held] * values[held]).sum() / weights.sum())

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
        points, weights = self._support(state.weights)
        # The centre is rounded, so the mean divergence to it is above the least by about ½‖λA‖².
        factor = self.problem.barycenter.factor(points, weights, state.center)
        drift = weights @ (factor / self.unit)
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
        points = self._points(few)
        for point in points.toarray() if self.problem.sparse else points:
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

    def _dual(self, center: Array, weights: Array) -> tuple[Array, Array, float]:
        distances, support = self.distances(center), np.flatnonzero(weights)
        weights = weights[support]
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


class LumpedSet(WorkingSet):
    """The rows near the boundary of a soft ball, and a *lump* of those far outside it.

    Under a Bregman divergence, the mean divergence of the lump's members from any centre is that of
    their barycentre, plus a constant. So they need no copy. Their weights stay at the cap, and the
    other rows' are scaled to add up to 1, which leaves a problem of the same kind.
    """

    def __init__(
        self, problem: Problem, indices: Indices, unit: float, lump: Furthest, center: Array
    ) -> None:
        """`lump` holds the members, ascending, and their distances from this centre."""
        self.members, self.whole = lump.indices, problem
        outside = problem.outside - len(self.members)
        super().__init__(replace(problem, outside=outside), indices, unit)
        self.own_share, self.lump_share = outside * problem.cap, len(self.members) * problem.cap
        means, sizes = zip(*((part.mean(), len(part.rows)) for part in self._parts()), strict=True)
        self.lump = problem.barycenter.center(np.array(means), np.divide(sizes, sum(sizes)))
        self.spread = self._average(lump.distances) - self._value(self.lump, center)

    def own_weights(self, weights: Array) -> Array:
        """From the weights that these rows have in the whole problem."""
        return _rescaled(weights, self.whole.cap, self.problem.cap)

    def climb(self, weights: Array, tol: float) -> Array:
        if not (recipe := self.problem.recipe):
            return weights
        rows, cap = np.vstack([self.rows, self.lump]), self.whole.cap
        weights = np.append(_rescaled(weights, self.problem.cap, cap), self.lump_share)
        weights = climb(self.divergence.form, recipe, rows, weights, cap, self.unit, tol)
        return self.own_weights(weights[:-1])

    def solution(self, state: State) -> tuple[Indices, Array]:
        places = np.searchsorted(self.members, self.indices)
        weights = _rescaled(state.weights, self.problem.cap, self.whole.cap)
        capped = np.full(len(self.members), self.whole.cap)
        return np.insert(self.members, places, self.indices), np.insert(capped, places, weights)

    def factor(self, state: State, chosen: Indices) -> Factor:
        return super().factor(state, chosen) / (1 / self.own_share)

    def lower_bound(self, state: State) -> float:
        # The lump's barycentre is rounded, so the proof measures its members themselves. What is
        # left is a drift of the centre by a last place of the barycentre, or at worst two.
        distances = np.concatenate([part.distances(state.center) for part in self._parts()])
        error = self.spread + self._value(self.lump, state.center) - self._average(distances)
        error += 8 * finite(self._value(self.lump, np.nextafter(self.lump, state.center)))
        return super().lower_bound(replace(state, level=state.level - self.lump_share * error))

    def _support(self, weights: Array) -> tuple[Any, Array]:
        points, weights = super()._support(weights)
        return np.vstack([points, self.lump]), np.append(self.own_share * weights, self.lump_share)

    def _dual(self, center: Array, weights: Array) -> tuple[Array, Array, float]:
        values, _, level = super()._dual(center, weights)
        shift = self.lump_share * (self.spread + self._value(self.lump, center))
        values = self.own_share * values + shift
        return values, values, self.own_share * level + shift

    def _parts(self) -> Iterator[WorkingSet]:
        size = 1 + _PART_VALUES[self.whole.rows.remote] // self.rows.shape[1]
        for start in range(0, len(self.members), size):
            yield WorkingSet(self.whole, self.members[start : start + size], self.unit)

    def _average(self, distances: Array) -> float:
        return float((self.to_values(distances) / len(distances)).sum())

    def _value(self, point: Array, center: Array) -> Any:
        pair = (center_row(self.divergence, each) for each in (point, center))
        return self.to_values(measure_pairs(self.divergence.form, *pair))[0]


def _rescaled(weights: Array, old_cap: float, cap: float) -> Array:
    """Weights at the cap stay exactly there."""
    return weights / old_cap * cap


def working_set(problem: Problem, indices: Indices, unit: float) -> WorkingSet:
    return (WorkingSet if problem.radii is None else WorkingBalls)(problem, indices, unit)
