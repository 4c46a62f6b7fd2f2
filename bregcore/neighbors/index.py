"""A tree over prepared rows and its searches: what `BallTree`, `knn` and other algorithms share."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bregcore._kernels.collect import Collector, Nearest
from bregcore._kernels.lift import Lifted
from bregcore._kernels.tree import Tree, outline
from bregcore._kernels.walk import walk
from bregcore._kernels.within import Count, Within
from bregcore._rows.checks import check_fits
from bregcore.divergences import Array, Divergence
from bregcore.neighbors.constructions import construct
from bregcore.neighbors.scan import Indices, Neighbors, fill_unreached

# Up to this many nanoseconds per pair, float64 tiles of the direct form beat a float32 lift.
_CHEAP_PAIR = 0.45
# Lifting all rows costs about as much as this many queries that measure all of them.
_QUERIES_WORTH_A_LIFT = 3


@dataclass(frozen=True)
class Visits:
    """The work of a search, per query: nodes whose bound was taken, and rows that were reached."""

    nodes: float
    rows: float


def wants_lift(divergence: Divergence, width: int) -> bool:
    form = divergence.form
    return form.liftable and not (form.columnwise and form.cost * width <= _CHEAP_PAIR)


def default_leaf_size(divergence: Divergence, width: int) -> int:
    """Leaves that cost about as much to visit as to bound. A search may stop above them."""
    if not wants_lift(divergence, width):
        return 32
    return 64 if width < 16 else 256


class Index:
    """A `Tree`, the divergence that its rows are prepared for, and their lift once it is needed.

    The tree has its own copy of the rows, in its own order: ``tree.ids[i]`` names ``tree.rows[i]``.
    """

    def __init__(self, tree: Tree, divergence: Divergence) -> None:
        self.tree, self.divergence = tree, divergence
        self.lifted: Lifted | None = None
        self._wants_lift = wants_lift(divergence, tree.rows.shape[1])
        self._n_asked = 0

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
        leaf_size = leaf_size or default_leaf_size(divergence, rows.shape[1])
        nodes, order = construct(rows, divergence, construction, leaf_size)
        columns = divergence.points(rows).shape[1]
        return cls(Tree.fitted(nodes, rows, ids, columns, order), divergence)

    def positions(self) -> Indices:
        """Where the rows are, leaf after leaf. After updates there are gaps between leaves."""
        return outline(self.tree.nodes, 0, len(self.tree))[1]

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
        found = Nearest(self.divergence.form, queries, tree.rows, k, ids=tree.ids, query_labels=own)
        walk(tree, found, self.lift_for(queries))
        if found.fell_short:
            ids = tree.ids[self.positions()]
            lowest = np.partition(ids, min(k, len(ids) - 1))[: k + 1]
            fill_unreached(found.indices, np.sort(lowest), own)
        return found.distances, found.indices

    def visits(self, queries: Array, k: int) -> Visits:
        """What `nearest` takes."""
        tree = self.tree
        found = Nearest(self.divergence.form, queries, tree.rows, k, ids=tree.ids)
        nodes, rows = walk(tree, found, self.lift_for(queries))
        return Visits(nodes / max(len(queries), 1), rows / max(len(queries), 1))

    def count(
        self, queries: Array, radii: NDArray[np.float64], own: Indices | None = None
    ) -> Indices:
        """How many rows measure at most each query's radius."""
        form, tree = self.divergence.form, self.tree
        found = Count(form, queries, tree.rows, radii, ids=tree.ids, query_labels=own)
        self._walk_within(found, queries, radii)
        return found.counts

    def within(
        self, queries: Array, radii: NDArray[np.float64], own: Indices | None = None
    ) -> tuple[Array, Indices, Indices]:
        """The distances and ids of those rows, query after query, and how many each query has."""
        form, tree = self.divergence.form, self.tree
        found = Within(form, queries, tree.rows, radii, _check_room, ids=tree.ids, query_labels=own)
        self._walk_within(found, queries, radii)
        return *found.found(), found.counts

    def _walk_within(self, found: Collector, queries: Array, radii: NDArray[np.float64]) -> None:
        # A lift drops the rows at infinity, which an infinite radius includes.
        walk(self.tree, found, None if np.isinf(radii).any() else self.lift_for(queries))


def _check_room(n_neighbors: int) -> None:
    """Each neighbour is held twice, as a value and an id, before the search is over."""
    way_out = "Use a smaller radius, count_only=True, or fewer queries at a time."
    check_fits((n_neighbors, 4), np.float64, way_out)
