"""The passes of seeding. Each row's *potential* is its weight times its divergence to the seeds.

A block that stays in memory keeps those divergences and folds in only the new seeds. Any other
works them out again, and gets the same bits.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self
from uuid import UUID, uuid4

import numpy as np
from numpy.typing import NDArray

from bregcore._kernels.seed import Potential
from bregcore._kernels.strips import Strips
from bregcore._rows import Block
from bregcore.cluster.assignment import kept, lift_pays, lifted, nearest, nearest_with_values
from bregcore.cluster.problem import Problem
from bregcore.divergences import Array, Divergence

# The two kinds of potential: the weight of a row at inf, and the weighted value of any other.
UNREACHED, FINITE = 0, 1


@dataclass(frozen=True)
class Seeds:
    """The prepared centres chosen so far in one run, which only ever grow."""

    run: UUID
    table: Array  # has room for those that are still to come, if their number is known
    count: int

    @classmethod
    def start(cls, first: Array, room: int = 1) -> Self:
        return cls(uuid4(), np.zeros((room, first.shape[1])), 0).plus(first)

    @property
    def centers(self) -> Array:
        return self.table[: self.count]

    def plus(self, centers: Array) -> Self:
        count = self.count + len(centers)
        if count > len(self.table):
            return type(self)(self.run, np.vstack([self.centers, centers]), count)
        self.table[self.count : count] = centers
        return type(self)(self.run, self.table, count)

    def ask(self, problem: Problem, method: Callable[..., Any], *args: Any) -> Iterator[Any]:
        """One pass: each block's answer to a method of `Share`."""
        return problem.map(_answer, self, method, args)


class _State:
    """One block's potential under the first `count` seeds of a run."""

    run: UUID | None = None
    count: int
    potential: Potential
    candidates: Array | None  # for the next seed, if they have been offered
    savings: Array


@dataclass
class Share:
    """One block's share of the potential under some seeds."""

    block: Block
    divergence: Divergence
    weights: Array | None
    seeds: Seeds

    def total(self) -> tuple[int, tuple[float, float]]:
        """The block's first row, and its total of both kinds."""
        return self.block.start, self._state().potential.total()

    def draw(self, kind: int, places: dict[int, list[float]]) -> list[int]:
        """The rows at these places in the potential, listed under each block's first row."""
        start = self.block.start
        if start not in places:
            return []
        potential = self._state().potential
        return [start + potential.draw(kind, place) for place in places[start]]

    def draw_each(self, kind: int, certain: float, key: int) -> NDArray[np.intp]:
        """Each row with a chance of its potential over `certain`, however the rows are blocked."""
        start, amounts = self.block.start, self._state().potential.amounts(kind)
        rng = np.random.Generator(np.random.PCG64(key).advance(start))  # one step per number
        return start + np.flatnonzero(rng.random(len(amounts)) * certain < amounts)

    def savings(self, candidates: Array) -> Array:
        """Bounds on what each candidate would take off the finite total."""
        return self._offered(candidates).savings

    def changes(self, candidates: Array) -> Array:
        """Exactly what each candidate would add to both totals."""
        return self._offered(candidates).potential.changes()

    def attracted(self) -> Array:
        """The weight of the rows that are nearest to each seed."""
        labels = nearest(self.block, self.divergence, self.seeds.centers)
        return np.bincount(labels, self.weights, self.seeds.count).astype(np.float64)

    def _state(self) -> _State:
        """The block's state, brought up to the seeds."""
        state, seeds = kept(self.block, "potential", _State), self.seeds
        known = state.count if state.run == seeds.run else 0
        if known == seeds.count:
            return state
        if known and state.candidates is not None:
            state.potential.take((state.candidates == seeds.centers[-1]).all(axis=1).argmax())
        else:
            new = nearest_with_values(self.block, self.divergence, seeds.centers[known:])[1]
            closest = np.minimum(new, state.potential.closest_array, out=new) if known else new
            state.potential = Potential(closest, self.weights)
        state.run, state.count, state.candidates = seeds.run, seeds.count, None
        return state

    def _offered(self, candidates: Array) -> _State:
        state, block, form = self._state(), self.block, self.divergence.form
        if state.candidates is None:
            steps = 1 if block.cache is None else len(self.seeds.table) - self.seeds.count
            measuring = steps * len(candidates) * (3 + form.cost * candidates.shape[1])
            if lift_pays(block, self.divergence, measuring):
                strips = lifted(block, self.divergence, candidates)
            else:
                strips = Strips(form, None, block.data)
            state.savings, state.candidates = state.potential.offer(strips, candidates), candidates
        return state


def _answer(
    block: Block, divergence: Divergence, weights: Any, seeds: Seeds, method: Any, args: Any
) -> Any:
    return method(Share(block, divergence, weights, seeds), *args)
