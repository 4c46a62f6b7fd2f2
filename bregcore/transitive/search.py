"""Every search that spanning trees and graphs make, on a tree where there can be one."""

from functools import cached_property

import numpy as np

from bregcore._kernels.collect import Nearest
from bregcore._kernels.walk import walk
from bregcore._rows import Block
from bregcore._rows.sparse import SparseRows
from bregcore.divergences import Array, Divergence
from bregcore.neighbors.index import Index
from bregcore.neighbors.scan import Indices, Neighbors, scan_block, scan_rows, uses_index

# A longer list costs more to make than the later searches of Borůvka that it spares.
_LIST_LENGTH = 6
# With fewer queries or rows than this, a scan is over before a tree is built.
_FEWEST_FOR_A_TREE = 400


class Searcher:
    """Searches among one set of rows. `rows` may be reordered; `ids` then names each position."""

    ids: Indices | None = None

    def __init__(self, rows: Array, divergence: Divergence) -> None:
        self.rows, self.divergence = rows, divergence

    def nearest(self, queries: Array, k: int) -> Neighbors:
        """The ids of each query's k nearest rows. Those at infinity may be −1."""
        return scan_block(Block(self.rows, 0), self.divergence, queries, k)

    def short_lists(self, known: Neighbors | None) -> Neighbors:
        """Lists for a `Forest`, by position. Those that are `known` already go by id."""
        every = np.arange(len(self.rows))
        return known or self.outside(every, every, min(_LIST_LENGTH, len(every) - 1), None)

    def outside(self, labels: Indices, asked: Indices, k: int, reach: Array | None) -> Neighbors:
        """For the rows at these positions, the positions of the k nearest with another label."""
        every = len(asked) == len(self.rows)
        queries = self.rows if every else self.rows[asked]
        found = Nearest(
            self.divergence.form,
            queries,
            self.rows,
            k,
            ids=self.ids,
            query_labels=labels if every else labels[asked],
            row_labels=labels,
            reach=reach,
        )
        return self._run(found, queries, labels)

    def _run(self, found: Nearest, queries: Array, labels: Indices) -> Neighbors:
        scan_rows(found, queries, self.rows, self.divergence)
        return found.distances, found.indices


class TreeSearcher(Searcher):
    """Even where boxes prune nothing, a tree passes over whole nodes of a query's own label."""

    def __init__(self, rows: Array, divergence: Divergence) -> None:
        self.index = Index.build(rows, divergence)
        super().__init__(self.index.tree.rows, divergence)
        self.ids = self.index.tree.ids

    def nearest(self, queries: Array, k: int) -> Neighbors:
        return self.index.nearest(queries, k)

    def short_lists(self, known: Neighbors | None) -> Neighbors:
        if known is None:
            return super().short_lists(None)
        ids = self.index.tree.ids
        return known[0].take(ids, axis=0), self._positions[known[1].take(ids, axis=0)]

    @cached_property
    def _positions(self) -> Indices:
        """Of each id, and −1 of −1."""
        positions = np.full(len(self.rows) + 1, -1)
        positions[self.ids] = np.arange(len(self.rows))
        return positions

    def _run(self, found: Nearest, queries: Array, labels: Indices) -> Neighbors:
        tree, in_order = self.index.tree, np.arange(len(queries))
        walk(tree, found, self.index.lift_for(queries), in_order, tree.node_labels(labels))
        return found.distances, self._positions.take(found.indices, out=found.indices, mode="wrap")


def searcher_for(rows: Array, queries: Array, divergence: Divergence) -> type[Searcher]:
    """The quickest kind for these rows and queries, and others like them."""
    if (
        min(len(rows), len(queries)) < _FEWEST_FOR_A_TREE
        or isinstance(rows, SparseRows)
        or isinstance(queries, SparseRows)
        or uses_index(queries, rows, divergence)
    ):
        return Searcher
    return TreeSearcher
