"""Moving a point on each of several surfaces until they agree with each other and with a query.

A *state* holds those points side by side, so a column that surfaces share has a copy in each. The
mismatch of a copy is its difference from the known value, or else from the mean of the copies.
Gauss-Newton steps along the surfaces shrink it. A single surface is the case with no sharing.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from bregcore._threads import single_threaded_blas
from bregcore.divergences import Array
from bregcore.learn.patches import Patches, Tangent, from_axes, on_axes
from bregcore.learn.samples import blocks
from bregcore.neighbors.lists import Indices

Mask = NDArray[np.bool_]

# Lengths here are in patch radii. A descent ends at a step this short, or after this many.
_SHORTEST_STEP, _MOST_STEPS = 1e-6, 50
# A mismatch under this is an answer. Otherwise the next start is tried, up to this many.
_AGREED, _ATTEMPTS = 1e-3, 6
# A surface's branches are sought among a number of its patches in this range. The fewest,
# as in a full beam, miss one of two branches about once in 10⁷.
_PATCHES = 24, 64
# Starts come from a beam that holds every choice at six two-way branches, and for the rows of a
# network that this leaves unanswered, at twelve.
_BEAMS = 64, 4096
# A mismatch over this is more than the surfaces' own error explains.
_MISSED = 0.1
# A query further off than this pulls as if it were here, so that no square overflows.
_FURTHEST = 1e50
# Keeps a step finite along directions that change nothing known.
_LEAST_DAMPING = 1e-6
# How much stiffer the edge of the samples is than anything else in a step.
_EDGE_STIFFNESS = 1e3


class Completion:
    """Surfaces, each over some of the columns."""

    def __init__(self, surfaces: Sequence[Patches], columns: Sequence[Indices]) -> None:
        self._surfaces, self._columns = surfaces, columns
        self._copies = np.concatenate(columns)  # the column behind each place in a state
        self.n_columns = int(self._copies.max()) + 1
        self._places = _spans([len(group) for group in columns])
        self._moves = _spans([surface.dim for surface in surfaces])
        self._unit = min(np.median(surface.radii) for surface in surfaces)
        self._values_per_row = len(self._copies) * self._moves[-1].stop + max(
            surface.n_blended * surface.axes[0].size for surface in surfaces
        )

    def __call__(self, P: Array) -> tuple[Array, Array]:
        """For each row of P, the point of the surfaces that best matches it where it is not NaN.

        The second array is each one's distance from a match, or 0 if the surfaces are that inexact.
        """
        states, least = np.zeros((len(P), len(self._copies))), np.full(len(P), np.inf)
        # Among more choices than the first beam holds, a wrong one may fit nearly.
        enough = _AGREED if 2 ** len(self._surfaces) > _BEAMS[0] else _MISSED
        with single_threaded_blas():
            for beam in _BEAMS[: len(self._surfaces)]:
                missed = np.flatnonzero(least > enough)
                searched = beam * _PATCHES[0] * (len(self._surfaces) > 1)
                for block in blocks(len(missed), self._values_per_row + searched):
                    self._improve(P, missed[block], beam, states, least)
        return self._mean_of_copies(states), np.where(least > _MISSED, least * self._unit, 0)

    def _improve(self, P: Array, rows: Indices, beam: int, best: Array, least: Array) -> None:
        """Update these rows' best states and least mismatches, from one start after another."""
        starts = self._starts(P[rows], beam)
        while starts.size:
            targets = P[rows][:, self._copies]
            states = self._descend(starts[:, 0], targets)
            mismatches = np.linalg.norm(self._mismatch(states, targets), axis=1)
            better = mismatches < least[rows] - _AGREED
            best[rows[better]], least[rows[better]] = states[better], mismatches[better]
            going = least[rows] > _AGREED
            rows, starts = rows[going], starts[going, 1:]

    def _starts(self, P: Array, beam: int) -> Array:
        """States on the patches, the most promising first, in shape (m, starts, places).

        Each lies on one branch of each surface, and a descent stays on the branch it starts on.
        """
        known = ~np.isnan(P)
        # With everything known there are no branches to choose among.
        n_starts = 1 if known.all() else _ATTEMPTS
        starts = np.empty((len(P), n_starts, len(self._copies)))
        waiting = np.ones(len(P), bool)
        while waiting.any():
            pattern = known[waiting.argmax()]
            rows = (known == pattern).all(axis=1)
            guesses = self._guesses(P[rows], pattern, n_starts, beam)
            starts[rows], waiting[rows] = guesses[:, np.arange(n_starts) % guesses.shape[1]], False
        return starts

    def _guesses(self, P: Array, known: Mask, fewest: int, most: int) -> Array:
        """A beam search: values pass from surface to surface, the best determined first.

        At each, a guess divides into one for each of the nearest patches. Those that miss least are
        kept, but one that repeats another's branch only to make up the `fewest`.
        """
        if len(self._surfaces) == 1:  # nothing else has a say, so its nearest patches are the best
            surface, given = self._surfaces[0], known[self._copies]
            return surface.centers[surface.nearest(given, P[:, self._copies[given]], fewest)]
        values, known, each = P[:, None], known.copy(), np.arange(len(P))[:, None]
        states, errors = np.empty((len(P), 1, len(self._copies))), np.zeros((len(P), 1))
        repeats, waiting = np.zeros((len(P), 1), bool), list(range(len(self._surfaces)))
        while waiting:
            ready = [s for s in waiting if known[self._columns[s]].any()]
            s = max(ready, key=lambda s: known[self._columns[s]].sum() - self._surfaces[s].dim)
            surface, columns = self._surfaces[s], self._columns[s]
            given, asked = known[columns], values[..., columns].reshape(-1, len(columns))
            k = 1 if given.all() else np.clip(most // values.shape[1], *_PATCHES)
            near = surface.nearest(given, asked[:, given], k)
            gaps = self._in_radii(surface.centers[near][..., given], asked[:, None, given])
            misses = errors.reshape(-1, 1) + np.square(gaps).sum(axis=2)
            repeats = (repeats.reshape(-1, 1) | surface.repeats(near)).reshape(len(P), -1)
            n_kept = np.clip((~repeats).sum(axis=1).max(), fewest, most)
            kept = np.lexsort((misses.reshape(len(P), -1), repeats))[:, :n_kept]

            parents, patches = kept // near.shape[1], near.reshape(len(P), -1)[each, kept]
            values, states = values[each, parents], states[each, parents]
            points = surface.matching(patches, given, values[..., columns[given]])
            gaps = self._in_radii(points[..., given], values[..., columns[given]])
            errors = errors[each, parents] + np.square(gaps).sum(axis=2)
            repeats = repeats[each, kept]
            states[..., self._places[s]], values[..., columns[~given]] = points, points[..., ~given]
            known[columns] = True
            waiting.remove(s)
        return states[each, np.lexsort((errors, repeats))]

    def _descend(self, state: Array, targets: Array) -> Array:
        """Gauss-Newton steps, damped by the curvature that each step reveals."""
        result, rows = np.empty_like(state), np.arange(len(state))
        damping = np.full(len(state), _LEAST_DAMPING)
        move, expected_slope = np.zeros_like(state), np.zeros(len(state))
        for _ in range(_MOST_STEPS):
            tangents, feet, axes = self._tangents(state)
            mismatch = self._mismatch(feet, targets)
            shared = self._mean_of_copies(axes)[:, self._copies]
            jacobian = axes - np.isnan(targets)[..., None] * shared
            gradient = on_axes(jacobian, mismatch)

            # If the cost rises along the last move faster than flat surfaces would have made it,
            # the excess is their curvature times the mismatch. Undamped, a far query overshoots.
            excess = (gradient * on_axes(axes, move)).sum(axis=1) - expected_slope
            curvature = excess / (np.square(move).sum(axis=1) + _SHORTEST_STEP**2)
            damping = np.maximum(np.maximum(curvature, damping / 3), _LEAST_DAMPING)
            step = self._step(jacobian, gradient, damping, tangents)

            move = from_axes(axes, step)
            change = from_axes(jacobian, step)
            expected_slope = (change * (mismatch + change)).sum(axis=1)
            travel = np.abs(move).max(axis=1) + np.abs(feet - state).max(axis=1) / self._unit
            going = travel > _SHORTEST_STEP
            state = feet + move * self._unit
            result[rows] = np.where(going[:, None], feet, state)
            state, rows, targets, damping, move, expected_slope = (
                array[going] for array in (state, rows, targets, damping, move, expected_slope)
            )
            if not rows.size:
                break
        return result

    def _tangents(self, state: Array) -> tuple[list[Tangent], Array, Array]:
        """Each surface's tangent, and their feet and axes laid out as one."""
        tangents = [
            surface.tangent(state[:, places])
            for surface, places in zip(self._surfaces, self._places, strict=True)
        ]
        axes = np.zeros((*state.shape, self._moves[-1].stop))
        for tangent, places, moves in zip(tangents, self._places, self._moves, strict=True):
            axes[:, places, moves] = tangent.axes
        return tangents, np.hstack([tangent.foot for tangent in tangents]), axes

    def _step(
        self, jacobian: Array, gradient: Array, damping: Array, tangents: list[Tangent]
    ) -> Array:
        """The least-squares step on the axes that goes no further than the samples do."""
        reach = np.column_stack([tangent.reach for tangent in tangents]) / self._unit
        identity = np.eye(gradient.shape[1])
        hessian = jacobian.swapaxes(1, 2) @ jacobian + damping[:, None, None] * identity
        step = np.linalg.solve(hessian, -gradient[..., None])[..., 0]

        # Where that crosses an edge, a stiff spring holds the point on it, free to slide along.
        stiffness = _EDGE_STIFFNESS * (1 + damping + np.abs(gradient).max(axis=1))
        force = -gradient
        for tangent, moves, limit in zip(tangents, self._moves, reach.T, strict=True):
            offset = tangent.offset / self._unit
            length = np.linalg.norm(offset, axis=1) + _SHORTEST_STEP**2
            outward, slack = offset / length[:, None], limit - length
            crossing = ((outward * step[:, moves]).sum(axis=1) > slack) & (slack < length)
            spring = outward * (crossing * stiffness)[:, None]
            hessian[:, moves, moves] += spring[:, :, None] * outward[:, None, :]
            force[:, moves] += spring * slack[:, None]
        step = np.linalg.solve(hessian, force[..., None])[..., 0]

        lengths = np.column_stack([np.linalg.norm(step[:, moves], axis=1) for moves in self._moves])
        return step / np.maximum((2 * lengths / reach).max(axis=1, keepdims=True), 1)

    def _mismatch(self, state: Array, targets: Array) -> Array:
        wanted = np.where(np.isnan(targets), self._mean_of_copies(state)[:, self._copies], targets)
        return self._in_radii(state, wanted)

    def _in_radii(self, found: Array, wanted: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.clip((found - wanted) / self._unit, -_FURTHEST, _FURTHEST)

    def _mean_of_copies(self, state: Array) -> Array:
        """From places to columns, along axis 1."""
        means = np.zeros((len(state), self.n_columns, *state.shape[2:]))
        for columns, places in zip(self._columns, self._places, strict=True):
            means[:, columns] += state[:, places]
        return means / np.bincount(self._copies).reshape(-1, *[1] * (state.ndim - 2))


def _spans(lengths: list[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(np.cumsum([0, *lengths]).tolist())]
