"""Borůvka's algorithm: every component takes its lightest edge, until one is left."""

import numpy as np

from bregcore._kernels.boruvka import Forest
from bregcore.divergences import Array
from bregcore.neighbors.scan import Indices
from bregcore.transitive.search import Lists, Searcher

Tree = tuple[Array, Indices]  # weights (n − 1,) and edges (n − 1, 2), lower row first

# Of many doubtful rows, one in this many goes first. What those find limits the others' searches.
_SCOUT_STRIDE, _FEWEST_FOR_SCOUTS = 32, 1024


def boruvka(searcher: Searcher, lists: Lists | None = None) -> Tree:
    """The tree of two or more rows, in no order. `lists` are their neighbours, if known."""
    form, rows = searcher.divergence.form, searcher.rows
    lists = searcher.by_position(lists) if lists else searcher.short_lists()
    forest = Forest(form, rows, *lists, searcher.ids)
    while forest.n_components > 1 and forest.merge(_settle_doubts(forest, searcher)):
        pass
    weights, edges, root = forest.weights, forest.edges, forest.labels[0]
    if forest.n_components > 1:
        # With no finite edge left, the lightest are from row 0 to each other component's lowest.
        labels = forest.labels if searcher.ids is None else forest.labels[np.argsort(searcher.ids)]
        roots, lowest = np.unique(labels, return_index=True)
        weights[roots], edges[roots, 0], edges[roots, 1], root = np.inf, 0, lowest, labels[0]
    weights[root], edges[root] = weights[-1], edges[-1]  # the last root has no edge of its own
    return weights[:-1], edges[:-1]


def _settle_doubts(forest: Forest, searcher: Searcher) -> int:
    """Search from the doubtful rows, but for the component with the most. Returns its label."""
    asked = forest.doubtful()
    if not len(asked):
        return -1
    labels, counts = np.unique(forest.labels[asked], return_counts=True)
    resting = labels[counts.argmax()]
    asked = asked[forest.labels[asked] != resting]
    if len(asked) >= _FEWEST_FOR_SCOUTS and np.isinf(forest.reaches(asked)).any():
        _search(forest, searcher, asked[::_SCOUT_STRIDE].copy())
        asked = forest.doubtful()
        asked = asked[forest.labels[asked] != resting]
    _search(forest, searcher, asked)
    return int(resting)


def _search(forest: Forest, searcher: Searcher, asked: Indices) -> None:
    if len(asked):
        reach = forest.reaches(asked)
        forest.learn(asked, reach, *searcher.outside(forest.labels, asked, 1, reach))
