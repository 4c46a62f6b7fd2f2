"""The passes of seeding. Each row's *potential* is its weight times its divergence to the seeds.

A block that stays in memory keeps those divergences and folds in only the new seeds. Any other
works them out again, and gets the same bits. Each pass is for `Problem.map`.
"""

from dataclasses import dataclass
from typing import Self
from uuid import UUID, uuid4

import numpy as np
from numpy.typing import NDArray

from bregcore._kernels.seed import Potential
from bregcore._kernels.strips import Strips
from bregcore._rows import Block
from bregcore.cluster.assignment import kept, lift_pays, lifted, nearest, nearest_with_values
from bregcore.divergences import Array, Divergence

# The two kinds of potential: the weight of a row at inf, and the weighted value of any other.
UNREACHED, FINITE = 0, 1

Weights = Array | None


@dataclass(frozen=True)
class Seeds:
    """The prepared centres chosen so far in one run, which only ever grow."""

    run: UUID
    table: Array  # has room for those that are still to come, if their number is known
    count: int

    @classmethod
    def start(cls, first: Array, room: int = 1) -> Self:
        table = np.zeros((room, first.shape[1]))
        table[0] = first
        return cls(uuid4(), table, 1)

    @property
    def centers(self) -> Array:
        return self.table[: self.count]

    def plus(self, centers: Array) -> Self:
        count = self.count + len(centers)
        if count > len(self.table):
            return type(self)(self.run, np.vstack([self.centers, centers]), count)
        self.table[self.count : count] = centers
        return type(self)(self.run, self.table, count)


class _State:
    """One block's potential under the first `count` seeds of a run."""

    run: UUID | None = None
    count: int
    potential: Potential
    candidates: Array | None  # for the next seed, if they have been offered
    savings: Array


def _state(block: Block, divergence: Divergence, weights: Weights, seeds: Seeds) -> _State:
    """The block's state, brought up to these seeds."""
    state = kept(block, "potential", _State)
    if state.run != seeds.run:
        state.potential = Potential(_closest(block, divergence, seeds.centers), weights)
    elif state.count == seeds.count:
        return state
    elif state.candidates is None:
        state.potential.lower(_closest(block, divergence, seeds.centers[state.count :]))
    else:
        state.potential.take((state.candidates == seeds.centers[-1]).all(axis=1).argmax())
    state.run, state.count, state.candidates = seeds.run, seeds.count, None
    return state


def _closest(block: Block, divergence: Divergence, centers: Array) -> Array:
    return nearest_with_values(block, divergence, centers)[1]


def _offered(
    block: Block, divergence: Divergence, weights: Weights, seeds: Seeds, candidates: Array
) -> _State:
    state = _state(block, divergence, weights, seeds)
    if state.candidates is None:
        steps = 1 if block.cache is None else len(seeds.table) - seeds.count
        measuring = steps * len(candidates) * (3 + divergence.form.cost * candidates.shape[1])
        if lift_pays(block, divergence, measuring):
            strips = lifted(block, divergence, candidates)
        else:
            strips = Strips(divergence.form, None, block.data)
        state.savings, state.candidates = state.potential.offer(strips, candidates), candidates
    return state


def total(
    block: Block, divergence: Divergence, weights: Weights, seeds: Seeds
) -> tuple[int, tuple[float, float]]:
    """The block's first row, and its total of both kinds."""
    return block.start, _state(block, divergence, weights, seeds).potential.total()


def draw(
    block: Block,
    divergence: Divergence,
    weights: Weights,
    seeds: Seeds,
    kind: int,
    places: dict[int, list[float]],
) -> list[int]:
    """The rows at these places in the potential, which are listed under each block's first row."""
    if block.start not in places:
        return []
    potential = _state(block, divergence, weights, seeds).potential
    return [block.start + potential.draw(kind, place) for place in places[block.start]]


def draw_each(
    block: Block,
    divergence: Divergence,
    weights: Weights,
    seeds: Seeds,
    kind: int,
    certain: float,
    key: int,
) -> NDArray[np.intp]:
    """Each row with a chance of its potential over `certain`, however the rows are blocked."""
    amounts = _state(block, divergence, weights, seeds).potential.amounts(kind)
    rng = np.random.Generator(np.random.PCG64(key).advance(block.start))  # one step per number
    return block.start + np.flatnonzero(rng.random(len(amounts)) * certain < amounts)


def savings(
    block: Block, divergence: Divergence, weights: Weights, seeds: Seeds, candidates: Array
) -> Array:
    """Bounds on what each candidate would take off the finite total, of shape (candidates, 2)."""
    return _offered(block, divergence, weights, seeds, candidates).savings


def changes(
    block: Block, divergence: Divergence, weights: Weights, seeds: Seeds, candidates: Array
) -> Array:
    """Exactly what each candidate would add to both totals, of shape (candidates, 2)."""
    return _offered(block, divergence, weights, seeds, candidates).potential.changes()


def attracted(block: Block, divergence: Divergence, weights: Weights, seeds: Seeds) -> Array:
    """The weight of the rows that are nearest to each seed."""
    labels = nearest(block, divergence, seeds.centers)
    return np.bincount(labels, weights, seeds.count).astype(np.float64)
