"""Borůvka's algorithm: every component takes its lightest edge, until one is left."""

from math import frexp, isqrt

import numpy as np

from bregcore._kernels.boruvka import Forest
from bregcore._kernels.collect import Nearest
from bregcore._kernels.copies import first_copies
from bregcore._kernels.nearby import nearby
from bregcore._kernels.pairwise import measure_pairs
from bregcore._kernels.walk import walk
from bregcore.divergences import Array, Divergence
from bregcore.neighbors.index import Index
from bregcore.neighbors.lists import Indices, Neighbors
from bregcore.neighbors.plans import uses_index
from bregcore.neighbors.scan import scan_rows

Tree = tuple[Array, Indices]  # weights (n − 1,) and edges (n − 1, 2), lower row first
Lists = tuple[Indices, Array]  # neighbours and floors, as a `Forest` takes them

_MOST_ROWS = 2**31 - 1  # a `Forest` numbers them in 32 bits
# A longer list costs more to make than the later searches that it spares. In the plane, lists are
# cheap and components have many rows to doubt.
_LIST_LENGTH, _LIST_LENGTH_IN_PLANE = 5, 9
# `nearby` beats the general search up to these widths, as measured: for any form with tiles, for
# one that is as cheap as Euclid's, and for one that has no lift to filter with.
_NARROW, _NARROW_IF_CHEAP, _NARROW_IF_UNFILTERED, _CHEAP_COLUMN = 2, 7, 16, 0.1
# The rows of a leaf, and of a node that `nearby` visits whole: with more columns, boxes prune less.
_NARROW_LEAF_SIZE, _GRAIN_PER_COLUMN = 32, 16
# Among narrow rows a wider search costs little more, and the floor that it leaves lasts longer.
_NARROW_OVERREACH = 2
_FEW_DOUBTS = 32  # rows that are quicker to search from than to choose among
# A component with no known edge sends a few rows ahead, whose edges limit the others' searches.
_SCOUT_STRIDES = 1024, 32
# Among this many times √n rows, those with several copies each make dozens of equal pairs.
_COPY_SAMPLE, _FEWEST_COPIES = 4, 16
_SMALLEST_SAMPLED = 4096  # entries: fewer are quicker to hash than to sample
_EXTREME_EXPONENT = 400  # distances of 2^±400 leave their squares little room on one side


def spanning_tree(rows: Array, divergence: Divergence) -> Tree:
    """The tree of prepared rows, in no order.

    Copies of a row would fill each other's lists, so where there are many they are set aside, and
    each is joined to the first of its kind. That is the right edge, since ties go to the lowest
    row, unless distinct rows are at distance 0 too.
    """
    if (scaled := _rescaled(rows, divergence)) is not None:
        edges = spanning_tree(scaled, divergence)[1]
        return measure_pairs(divergence.form, rows[edges[:, 0]], rows[edges[:, 1]]), edges
    on_tree = wants_tree(rows, divergence)
    if isinstance(rows, np.ndarray) and _has_many_copies(rows):
        copies, firsts = _copies_in(rows)
        distinct = np.delete(np.arange(len(rows)), copies)
        weights, edges = Boruvka(rows[distinct], divergence, on_tree).tree()
        if weights.all():
            edges = np.vstack([distinct[edges], np.column_stack([firsts, copies])])
            return np.append(weights, np.zeros(len(copies))), edges
    return Boruvka(rows, divergence, on_tree).tree()


def _rescaled(rows: Array, divergence: Divergence) -> Array | None:
    """The rows times a power of two, if Euclid's squares, by which searches prune, are 0 or inf."""
    if isinstance(rows, np.ndarray) and divergence.form.rooted and divergence.squared().is_squares:
        distances = sorted(measure_pairs(divergence.form, rows[:9], rows[-9:]))
        exponent = frexp(distances[len(distances) // 2])[1]  # a median, so no outlier decides
        if abs(exponent) > _EXTREME_EXPONENT:
            with np.errstate(over="ignore", under="ignore"):
                scaled = np.ldexp(rows, -exponent).clip(-1e300, 1e300)
                return scaled if np.array_equal(np.ldexp(scaled, exponent), rows) else None
    return None


def _has_many_copies(rows: Array) -> bool:
    if rows.size >= _SMALLEST_SAMPLED:
        size = min(_COPY_SAMPLE * isqrt(len(rows)), len(rows))
        rows = rows[np.random.default_rng(0).choice(len(rows), size, replace=False)]
    return len(_copies_in(rows)[0]) >= _FEWEST_COPIES


def _copies_in(rows: Array) -> tuple[Indices, Indices]:
    """The rows that repeat an earlier one, and the first that each repeats."""
    if (firsts := first_copies(rows)) is None:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    copies = np.flatnonzero(firsts != np.arange(len(rows)))
    return copies, firsts[copies]


def wants_tree(rows: Array, divergence: Divergence) -> bool:
    """Whether to search on a tree, which skips a row's own component even if no box prunes."""
    return isinstance(rows, np.ndarray) and not uses_index(rows, rows, divergence)


class Boruvka:
    """The searches that a `Forest` asks for, among some rows.

    On a tree, `rows` are in the tree's order, and `ids` names each position.
    """

    def __init__(self, rows: Array, divergence: Divergence, on_tree: bool) -> None:
        if len(rows) > _MOST_ROWS:
            raise ValueError(
                f"a spanning tree can have {_MOST_ROWS} rows, but X has {len(rows)}. Use a sample."
            )
        self.divergence, form = divergence, divergence.form
        widest = _NARROW_IF_CHEAP if form.cost <= _CHEAP_COLUMN else _NARROW
        widest = widest if form.liftable else _NARROW_IF_UNFILTERED
        self.is_narrow = form.columnwise and rows.shape[1] <= widest
        leaf_size = _NARROW_LEAF_SIZE if self.is_narrow else None
        self.index = Index.build(rows, divergence, leaf_size=leaf_size) if on_tree else None
        self.rows = self.index.tree.rows if self.index else rows
        self.ids = self.index.tree.ids if self.index else np.arange(len(rows))

    def tree(self, known: Lists | None = None) -> Tree:
        """The spanning tree, in no order. Lists that are `known` already go by id."""
        if len(self.rows) == 1:
            return np.empty(0), np.empty((0, 2), np.int64)
        lists = (known[0].take(self.ids, axis=0), known[1][self.ids]) if known else self._lists()
        forest = Forest(self.divergence.form, self.rows, self.ids, *lists)
        while forest.n_components > 1 and forest.merge(self._settle_doubts(forest)):
            pass
        weights, edges, root = forest.weights, forest.edges, forest.labels[0]
        if forest.n_components > 1:
            # With no finite edge left, the lightest are from row 0 to each component's lowest.
            labels = forest.labels[np.argsort(self.ids)]
            roots, lowest = np.unique(labels, return_index=True)
            weights[roots], edges[roots, 0], edges[roots, 1], root = np.inf, 0, lowest, labels[0]
        weights[root], edges[root] = weights[-1], edges[-1]  # the last root has no edge of its own
        return weights[:-1], edges[:-1]

    def _lists(self) -> Lists:
        n, width = self.rows.shape
        length = min(_LIST_LENGTH_IN_PLANE if width <= 2 else _LIST_LENGTH, n - 1)
        if self.index and self.is_narrow:
            return nearby(self.index.tree, self.divergence.form, length, _GRAIN_PER_COLUMN * width)
        distances, neighbors = self._outside(np.arange(n), np.arange(n), length)
        return neighbors, distances[:, -1].copy()

    def _settle_doubts(self, forest: Forest) -> int:
        """Search from the doubtful rows. Returns the label of a component that rests, or −1.

        The one with the most doubts may rest, since the others can still join it.
        """
        (asked, reaches), resting = forest.doubtful(), -1
        if len(asked) > _FEW_DOUBTS:
            labels, counts = np.unique(forest.labels[asked], return_counts=True)
            resting = int(labels[counts.argmax()])
        awake = forest.labels[asked] != resting
        if np.count_nonzero(awake & (reaches == np.inf)) > _SCOUT_STRIDES[0]:
            for stride in _SCOUT_STRIDES:
                self._search(forest, asked[awake][::stride].copy(), reaches[awake][::stride])
                asked, reaches = forest.doubtful()
                awake = forest.labels[asked] != resting
        self._search(forest, asked[awake], reaches[awake])
        return resting

    def _search(self, forest: Forest, asked: Indices, reaches: Array) -> None:
        if len(asked):
            with np.errstate(over="ignore"):
                reaches = reaches * (_NARROW_OVERREACH if self.is_narrow else 1)
            forest.learn(asked, reaches, *self._outside(forest.labels, asked, 1, reaches))

    def _outside(
        self, labels: Indices, asked: Indices, k: int, reach: Array | None = None
    ) -> Neighbors:
        """For the rows at these positions, the ids of the k nearest with another label."""
        queries = self.rows if len(asked) == len(self.rows) else self.rows[asked]
        options = {"query_labels": labels[asked], "row_labels": labels, "reach": reach}
        found = Nearest(self.divergence.form, queries, self.rows, k, ids=self.ids, **options)
        if self.index:
            tree, in_order = self.index.tree, np.arange(len(queries))
            lifted = None if self.is_narrow else self.index.lift_for(queries)
            walk(tree, found, lifted, in_order, tree.node_labels(labels))
        else:
            scan_rows(found, queries, self.rows, self.divergence)
        return found.distances, found.indices
