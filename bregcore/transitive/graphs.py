"""Diversified spanning graphs: drawing their samples, and pooling their distances."""

from dataclasses import dataclass
from math import ceil, log

import numpy as np
from numpy.typing import NDArray

from bregcore._kernels.dendrogram import line_up, merges
from bregcore._kernels.pooling import hang, pool
from bregcore.divergences import Array
from bregcore.neighbors.lists import Indices, Neighbors
from bregcore.transitive.boruvka import Tree
from bregcore.transitive.space import Space

# A longer neighbour list costs about as much as measuring this many more pairs per entry.
_PAIRS_PER_ENTRY = 20


@dataclass(frozen=True)
class Graphs:
    """Spanning graphs of one space, with a row of each array per graph.

    Each is a clique of samples, kept as the gaps between their places in a line (see `line_up`).
    Every point hangs on one place, at some length.
    """

    gaps: Array
    places: NDArray[np.int32]
    lengths: Array

    @classmethod
    def on_samples(cls, space: Space, samples: Indices, lists: Neighbors) -> "Graphs":
        """The graphs of these samples. `lists` are all points' nearest."""
        lines, gaps = space.lines(samples, lists)
        return cls(gaps, *hang(*space.source(), *lists, lines))

    @classmethod
    def of_tree(cls, tree: Tree) -> "Graphs":
        """The one graph that samples every point."""
        line, gaps = line_up(merges(*tree))
        return cls(gaps[None], np.argsort(line).astype(np.int32)[None], np.zeros((1, len(line))))

    def pooled(self, landmarks: Indices, pooling: str, dtype: type) -> Array:
        """The pooled distance from each landmark to each point."""
        out: Array = np.empty((len(landmarks), self.places.shape[1]), dtype)
        return pool(self.gaps, self.places, self.lengths, landmarks, pooling == "mean", out)

    def square(self, pooling: str, dtype: type) -> Array:
        out = self.pooled(np.arange(self.places.shape[1]), pooling, dtype)
        np.fill_diagonal(out, 0)  # a path from a row to itself need not go by its sample
        return out


def shape_at(rate: float, n_graphs: int, n: int) -> tuple[int, int]:
    """How many samples, of how many rows. If that is every row, one graph stands for all."""
    size = max(1, round(rate * n))
    return 1 if size == n else n_graphs, size


def draw_samples(n_graphs: int, size: int, n: int, rng: np.random.Generator) -> Indices:
    """The ascending sample of each graph, dealt like cards, so that rows are drawn evenly."""
    if size == n:
        return np.arange(n)[None]
    hands = min(n // size, n_graphs)
    deals = [rng.choice(n, (hands, size), replace=False) for _ in range(0, n_graphs, hands)]
    return np.sort(np.concatenate(deals)[:n_graphs])


def list_length(n_graphs: int, size: int, n: int) -> int:
    """How many neighbours to list, for samples of this size.

    A list of k misses a graph's samples with chance e^(−k · rate), and then all are measured. This
    is the k at which the two costs add up to the least.
    """
    rate = size / n
    return min(max(ceil(log(n_graphs * size * rate / _PAIRS_PER_ENTRY) / rate), 1), n)
