"""A tree over prepared rows and its searches: what `BallTree`, `knn` and other algorithms share."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bregcore._kernels.collect import Collector, Nearest
from bregcore._kernels.kd import split_leaves
from bregcore._kernels.lift import Lifted
from bregcore._kernels.search import scan
from bregcore._kernels.tree import Tree, outline
from bregcore._kernels.walk import walk
from bregcore._kernels.within import Count, Within
from bregcore.divergences import Array, Divergence
from bregcore.neighbors import plans
from bregcore.neighbors.constructions import Nodes, build_tree
from bregcore.neighbors.lists import Indices, Neighbors, Runs, check_room, fill_unreached
from bregcore.neighbors.scan import scan_rows

Radii = NDArray[np.float64]

# Lifting all rows costs about as much as this many queries that measure all of them.
_QUERIES_WORTH_A_LIFT = 3
# From these sizes on, a scan's larger groups share the int16 filter's work, and beat a vain walk.
_SCAN_ROWS, _SCAN_COLUMNS, _SCAN_QUERIES = 4096, 32, 512


@dataclass(frozen=True)
class Visits:
    """The work of a search, per query: nodes whose bound was taken, and rows that were reached."""

    nodes: float
    rows: float


class Index:
    """A `Tree`, the divergence that its rows are prepared for, and their lift once it is needed.

    The tree has its own copy of the rows, in its own order: ``tree.ids[i]`` names ``tree.rows[i]``.
    """

    def __init__(self, tree: Tree, divergence: Divergence) -> None:
        self.tree, self.divergence = tree, divergence
        self._form = plans.form_for(tree.rows, divergence)
        self.lifted: Lifted | None = None
        self._wants_lift = plans.tree_wants_lift(self._form, tree.rows.shape[1])
        self._has_gaps = len(tree.rows) > len(tree)
        self._n_asked, self._seen_to_prune = 0, False

    @classmethod
    def build(
        cls,
        rows: Array,
        divergence: Divergence,
        construction: str = "kd",
        leaf_size: int | None = None,
        ids: Indices | None = None,
    ) -> "Index":
        """An index of prepared rows, whose ids are ascending, and by default their positions."""
        leaf_size = leaf_size or plans.default_leaf_size(divergence.form, rows.shape[1])
        return cls(build_tree(rows, divergence, construction, leaf_size, ids), divergence)

    def positions(self) -> Indices:
        """Where the rows are, leaf after leaf. After updates there are gaps between leaves."""
        return outline(self.tree.nodes, 0, len(self.tree))[1]

    def by_id(self) -> tuple[Array, Indices]:
        """A copy of the rows and their ids, in ascending order of those."""
        positions = self.positions()
        positions = positions[np.argsort(self.tree.ids[positions])]
        return self.tree.rows[positions], self.tree.ids[positions]

    def outline(self, leaf_size: int) -> tuple[Nodes, Indices]:
        """Nodes with no gaps and no empty or overfull leaves, and the positions of their rows."""
        tree = self.tree
        return split_leaves(tree.rows, tree.columns, leaf_size, *outline(tree.nodes, 0, leaf_size))

    def gapless(self, leaf_size: int) -> Tree:
        """A tree that later updates leave alone: a copy, unless this one was never updated."""
        if not self._has_gaps:
            return self.tree
        nodes, order = self.outline(leaf_size)
        return Tree.fitted(nodes, self.tree.rows, self.tree.ids, self.tree.columns, order)

    def lift_for(self, queries: Array) -> Lifted | None:
        """The lift of the rows if it pays, which is made when enough queries have come."""
        if self._wants_lift and self.lifted is None:
            self._n_asked += len(queries)
            if self._n_asked > _QUERIES_WORTH_A_LIFT and len(queries) and len(self.tree):
                frame = self.divergence.frame(self.tree.rows, queries)
                self.lifted = Lifted.of(frame, self.tree.rows, True)
        return self.lifted

    def nearest(self, queries: Array, k: int, own: Indices | None = None) -> Neighbors:
        """Each query's k nearest rows, leaving out the one whose id is its entry in `own`."""
        tree = self.tree
        found = Nearest(self._form, queries, tree.rows, k, ids=tree.ids, query_labels=own)
        if len(queries) >= _SCAN_QUERIES and self._scan_is_quicker(queries, k):
            scan(found, self.lift_for(queries))
        else:
            self._search(found, queries)
        return self._completed(found, k, own)

    def _scan_is_quicker(self, queries: Array, k: int) -> bool:
        """Whether a trial prunes nothing. It is slow beside a good walk, so one success stands."""
        rows, divergence = self.tree.rows, self.divergence
        large = len(rows) >= _SCAN_ROWS and rows.shape[1] >= _SCAN_COLUMNS and self._wants_lift
        if not large or self._has_gaps or self._seen_to_prune:
            return False
        self._seen_to_prune = plans.prunes_a_sample(rows, queries, k, divergence)
        return not (self._seen_to_prune or plans.uses_index(queries, rows, divergence))

    def nearest_others(self, k: int) -> Neighbors:
        """Each row's k nearest other rows, in ascending order of id."""
        form, rows, ids = self._form, self.tree.rows, self.tree.ids
        if self._has_gaps or ids.max() >= len(ids):
            rows, ids = self.by_id()
            return self.nearest(rows, k, ids)
        # The rows are in a good order as they are, and their ids say where their results go.
        found = Nearest(form, rows, rows, k, ids=ids, query_labels=ids, places=ids)
        in_order = np.arange(len(ids))
        self._search(found, rows, in_order)
        return self._completed(found, k, in_order)

    def _completed(self, found: Nearest, k: int, own: Indices | None) -> Neighbors:
        if found.fell_short:
            ids = self.tree.ids[self.positions()]
            lowest = np.partition(ids, min(k, len(ids) - 1))[: k + 1]
            fill_unreached(found.indices, np.sort(lowest), own)
        return found.distances, found.indices

    def visits(self, queries: Array, k: int) -> Visits:
        """The work of the walk that `nearest` makes."""
        found = Nearest(self._form, queries, self.tree.rows, k, ids=self.tree.ids)
        nodes, rows = walk(self.tree, found, self.lift_for(queries), counting=True)
        return Visits(nodes / max(len(queries), 1), rows / max(len(queries), 1))

    def count(self, queries: Array, radii: Radii, single: bool = False) -> Indices:
        """How many rows measure at most each query's radius, in float32 if `single`."""
        found = Count(self._form, queries, self.tree.rows, radii, single)
        self._search(found, queries)
        return found.counts

    def within(
        self, queries: Array, radii: Radii, own: Indices | None = None, single: bool = False
    ) -> Runs:
        """The distances and ids of those rows."""
        form, tree = self._form, self.tree
        found = Within(form, queries, tree.rows, radii, single, tree.ids, own, check_room)
        self._search(found, queries)
        return found.runs()

    def _search(self, found: Collector, queries: Array, order: Indices | None = None) -> None:
        if found.takes_infinite:
            walk(self.tree, found)
        elif (  # among rows that are mostly zeros, the scan's inverted index beats any tree
            len(queries) > _QUERIES_WORTH_A_LIFT
            and not self._has_gaps
            and plans.uses_index(queries, self.tree.rows, self.divergence)
        ):
            scan_rows(found, queries, self.tree.rows, self.divergence)
        else:
            walk(self.tree, found, self.lift_for(queries), order)
