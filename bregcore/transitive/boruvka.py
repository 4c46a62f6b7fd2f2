"""Borůvka's algorithm: every component takes its lightest edge, until one is left."""

import numpy as np

from bregcore._kernels.boruvka import Forest
from bregcore.divergences import Array
from bregcore.neighbors.scan import Indices, Neighbors
from bregcore.transitive.search import Searcher

Tree = tuple[Array, Indices]  # weights (n − 1,) and edges (n − 1, 2), lower row first


def boruvka(searcher: Searcher, lists: Neighbors | None = None) -> Tree:
    """The tree of two or more rows, in no order. `lists` are their neighbours, if known."""
    forest = Forest(*searcher.short_lists(lists), searcher.ids)
    while forest.n_components > 1:
        asked, reach = forest.doubtful()
        if len(asked):
            forest.learn(asked, reach, *searcher.outside(forest.labels, asked, 1, reach))
        if not forest.merge():
            _join_at_infinity(forest, searcher.ids)
            break
    return forest.weights, forest.edges


def _join_at_infinity(forest: Forest, ids: Indices | None) -> None:
    """With no finite edge left, the lightest are from row 0 to each other component's lowest."""
    labels = forest.labels if ids is None else forest.labels[np.argsort(ids)]
    lowest = np.sort(np.unique(labels, return_index=True)[1])
    forest.weights[forest.n_edges :] = np.inf
    forest.edges[forest.n_edges :, 0], forest.edges[forest.n_edges :, 1] = 0, lowest[1:]
