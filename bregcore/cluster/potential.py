"""The passes of seeding. Each row's *potential* is its weight times its divergence to the seeds.

A block that stays in memory keeps those divergences and folds in only the new seeds. Any other
works them out again, and gets the same bits.
"""

from dataclasses import dataclass, replace
from typing import Self
from uuid import UUID, uuid4

import numpy as np
from numpy.typing import NDArray

from bregcore._kernels.pairwise import measure_pairs
from bregcore._kernels.seed import SPAN_ROWS, Trials, potentials
from bregcore._rows import Block
from bregcore.centers.centroid import share
from bregcore.cluster.assignment import Problem, kept, nearest_with_values, strips_of
from bregcore.divergences import Array, Divergence

# The two kinds of potential: the weight of a row at inf, and the weighted value of any other.
UNREACHED, FINITE = 0, 1


@dataclass(frozen=True)
class Seeds:
    """The prepared centres chosen so far in one run, which only ever grow."""

    divergence: Divergence
    weights: Array | None
    run: UUID
    table: Array
    count: int

    @classmethod
    def start(cls, problem: Problem, first: Array, room: int = 1) -> Self:
        table = np.zeros((room, first.shape[1]))
        table[0] = first
        return cls(problem.divergence, problem.weights, uuid4(), table, 1)

    @property
    def centers(self) -> Array:
        return self.table[: self.count]

    def plus(self, centers: Array) -> Self:
        count = self.count + len(centers)
        if count > len(self.table):
            return replace(self, table=np.vstack([self.centers, centers]), count=count)
        self.table[self.count : count] = centers
        return replace(self, count=count)


class _State:
    """One block's divergences to the first `count` seeds of a run."""

    run: UUID | None = None
    count: int
    closest: Array
    spans: Array  # the potentials of SPAN_ROWS rows at a time
    tried: tuple[Array, Trials] | None  # the last candidates

    def update(self, block: Block, seeds: Seeds) -> Self:
        if self.run != seeds.run:
            self.run, self.count, self.tried = seeds.run, 0, None
        if self.count < seeds.count:
            self._fold_in(block, seeds.divergence, seeds.centers[self.count :])
            self.count, self.tried = seeds.count, None
            self.spans = potentials(self.closest, share(seeds.weights, block))
        return self

    def _fold_in(self, block: Block, divergence: Divergence, centers: Array) -> None:
        if self.tried:
            candidates, trials = self.tried
            trials.take(np.argmax((candidates == centers).all(axis=1)))
            return
        if len(centers) == 1:
            values = measure_pairs(divergence.form, block.data, centers)
        else:
            values = nearest_with_values(block, divergence, centers)[1]
        self.closest = np.minimum(self.closest, values, out=values) if self.count else values

    def of_rows(self, rows: slice, kind: int, weights: Array | None) -> Array:
        values = self.closest[rows]
        values = np.isinf(values) if kind == UNREACHED else np.where(values < np.inf, values, 0)
        return values * (1.0 if weights is None else weights[rows])


def _state(block: Block, seeds: Seeds) -> _State:
    return kept(block, "potential", _State).update(block, seeds)


def locate(amounts: Array, targets: Array) -> tuple[NDArray[np.intp], Array]:
    """With the amounts laid end to end, the one that each target falls in, and how far in."""
    ends = np.cumsum(amounts)
    targets = np.minimum(targets, np.nextafter(ends[-1], 0))
    owners = np.searchsorted(ends, targets, side="right")
    return owners, np.maximum(targets - (ends[owners] - amounts[owners]), 0)


def total(block: Block, seeds: Seeds) -> tuple[int, Array]:
    """The block's first row, and its total of both kinds."""
    with np.errstate(over="ignore"):
        return block.start, _state(block, seeds).spans.sum(axis=0)


def draw(
    block: Block, seeds: Seeds, kind: int, starts: NDArray[np.int64], targets: Array
) -> NDArray[np.int64]:
    """The rows at these places in the potential, for the targets whose start is this block's."""
    drawn = []
    if (own := starts == block.start).any():
        state, weights = _state(block, seeds), share(seeds.weights, block)
        for span, rest in zip(*locate(state.spans[:, kind], targets[own]), strict=True):
            first = span * SPAN_ROWS
            amounts = state.of_rows(slice(first, first + SPAN_ROWS), kind, weights)
            drawn.append(block.start + first + locate(amounts, rest)[0])
    return np.array(drawn, np.int64)


def draw_each(block: Block, seeds: Seeds, kind: int, certain: float, key: int) -> NDArray[np.intp]:
    """Each row with a chance of its potential over `certain`, however the rows are blocked."""
    amounts = _state(block, seeds).of_rows(slice(None), kind, share(seeds.weights, block))
    rng = np.random.Generator(np.random.PCG64(key).advance(block.start))  # one step per number
    return block.start + np.flatnonzero(rng.random(len(amounts)) * certain < amounts)


def savings(block: Block, seeds: Seeds, candidates: Array) -> Array:
    """Bounds on what each candidate would take off the finite total, of shape (candidates, 2)."""
    return _trials(block, seeds, candidates).savings


def changes(block: Block, seeds: Seeds, candidates: Array) -> Array:
    """Exactly what each candidate would add to both totals, of shape (candidates, 2)."""
    return _trials(block, seeds, candidates).changes()


def _trials(block: Block, seeds: Seeds, candidates: Array) -> Trials:
    state, strips = _state(block, seeds), strips_of(block, seeds.divergence, candidates)
    if state.tried is None:
        trials = Trials(strips, candidates, state.closest, share(seeds.weights, block))
        state.tried = candidates, trials
    return state.tried[1]
