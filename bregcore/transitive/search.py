"""The searches that Borůvka's algorithm makes, on a tree where there can be one."""

from functools import cached_property

import numpy as np

from bregcore._kernels.collect import Nearest
from bregcore._kernels.nearby import nearby
from bregcore._kernels.walk import walk
from bregcore._rows.sparse import SparseRows
from bregcore.divergences import Array, Divergence
from bregcore.neighbors.index import Index
from bregcore.neighbors.scan import Indices, Neighbors, scan_rows, uses_index

Lists = tuple[Indices, Array]  # neighbours and floors, as a `Forest` takes them

# A longer list costs more to make than the later searches that it spares. In the plane, lists are
# cheap and components have many rows to doubt.
_LIST_LENGTH, _LIST_LENGTH_IN_PLANE = 5, 9
# With fewer rows than this, a scan is over before a tree is built.
_FEWEST_FOR_A_TREE = 400
# `nearby` beats the general search up to these widths, as measured: for any form with tiles, for
# one that is as cheap as Euclid's, and for one that has no lift to filter with.
_NARROW, _NARROW_IF_CHEAP, _NARROW_IF_UNFILTERED, _CHEAP_COLUMN = 2, 7, 16, 0.1
# Its leaves, and the nodes that it visits whole: bounds prune less as columns are added.
_NARROW_LEAF_SIZE, _GRAIN_PER_COLUMN = 32, 16


class Searcher:
    """Searches among one set of rows. `rows` may be reordered; `ids` then names each position."""

    ids: Indices | None = None

    def __init__(self, rows: Array, divergence: Divergence) -> None:
        self.rows, self.divergence = rows, divergence

    def short_lists(self) -> Lists:
        """Every row's nearest few, by position."""
        every = np.arange(len(self.rows))
        distances, neighbors = self.outside(every, every, min(_LIST_LENGTH, len(every) - 1), None)
        return neighbors, distances[:, -1].copy()

    def by_position(self, lists: Lists) -> Lists:
        """The same lists, which went by id."""
        return lists

    def outside(self, labels: Indices, asked: Indices, k: int, reach: Array | None) -> Neighbors:
        """For the rows at these positions, the positions of the k nearest with another label."""
        queries = self.rows if len(asked) == len(self.rows) else self.rows[asked]
        options = {"query_labels": labels[asked], "row_labels": labels, "reach": reach}
        found = Nearest(self.divergence.form, queries, self.rows, k, ids=self.ids, **options)
        return self._run(found, queries, labels)

    def _run(self, found: Nearest, queries: Array, labels: Indices) -> Neighbors:
        scan_rows(found, queries, self.rows, self.divergence)
        return found.distances, found.indices


class TreeSearcher(Searcher):
    """Even where boxes prune nothing, a tree passes over whole nodes of a query's own label."""

    ids: Indices

    def __init__(self, rows: Array, divergence: Divergence) -> None:
        form = divergence.form
        widest = _NARROW_IF_CHEAP if form.cost <= _CHEAP_COLUMN else _NARROW
        widest = widest if form.liftable else _NARROW_IF_UNFILTERED
        self.is_narrow = form.columnwise and rows.shape[1] <= widest
        leaf_size = _NARROW_LEAF_SIZE if self.is_narrow else None
        self.index = Index.build(rows, divergence, leaf_size=leaf_size)
        super().__init__(self.index.tree.rows, divergence)
        self.ids = self.index.tree.ids

    def short_lists(self) -> Lists:
        if not self.is_narrow:
            return super().short_lists()
        width = self.rows.shape[1]
        length = _LIST_LENGTH_IN_PLANE if width <= 2 else _LIST_LENGTH
        return nearby(self.index.tree, self.divergence.form, length, _GRAIN_PER_COLUMN * width)

    def by_position(self, lists: Lists) -> Lists:
        neighbors, floors = lists
        return self._positions[neighbors.take(self.ids, axis=0)], floors[self.ids]

    @cached_property
    def _positions(self) -> Indices:
        """Of each id, and −1 of −1."""
        positions = np.full(len(self.rows) + 1, -1)
        positions[self.ids] = np.arange(len(self.rows))
        return positions

    def _run(self, found: Nearest, queries: Array, labels: Indices) -> Neighbors:
        tree, in_order = self.index.tree, np.arange(len(queries))
        walk(tree, found, self.index.lift_for(queries), in_order, tree.node_labels(labels))
        return found.distances, self._positions[found.indices]


def searcher_for(rows: Array, divergence: Divergence) -> type[Searcher]:
    """The quickest kind for these rows, and others like them."""
    small = len(rows) < _FEWEST_FOR_A_TREE
    scans = small or isinstance(rows, SparseRows) or uses_index(rows, rows, divergence)
    return Searcher if scans else TreeSearcher
