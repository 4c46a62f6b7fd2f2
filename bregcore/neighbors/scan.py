"""Exact neighbours by looking at every stored row, a block at a time."""

from typing import Any

import numpy as np

from bregcore._kernels.collect import Collector, Nearest
from bregcore._kernels.search import scan
from bregcore._rows import Block, Rows
from bregcore._rows.inverted import for_search, scan_sparse
from bregcore._rows.sparse import SparseRows
from bregcore.divergences import Divergence
from bregcore.neighbors.lists import Indices, Neighbors, merge
from bregcore.neighbors.plans import lift_pays, parts_for, uses_index


def scan_rows(collector: Collector, queries: Any, rows: Any, divergence: Divergence) -> None:
    """Run a collector's queries over all its rows, both dense or both sparse, the quickest way."""
    if not len(queries):
        return
    sparse = isinstance(rows, SparseRows)
    if collector.takes_infinite and not sparse:
        scan(collector, None)
    elif sparse or (collector.n_parts == 1 and uses_index(queries, rows, divergence)):
        scan_sparse(collector, queries, rows, divergence)
    elif lift_pays(rows, queries, collector.wanted, divergence.form):
        scan(collector, divergence.frame(rows, queries))
    else:
        scan(collector, None)


def scan_block(
    block: Block, divergence: Divergence, queries: Any, k: int, own: Indices | None = None
) -> Neighbors:
    """Each query's k nearest finite rows of a block, leaving out the row whose index is `own`."""
    queries, rows = for_search(queries, block.data, divergence)
    n_parts = 1 if isinstance(rows, SparseRows) else parts_for(rows, queries, k, divergence)
    labels = None if own is None else own - block.start
    nearest = Nearest(divergence.form, queries, rows, k, query_labels=labels, n_parts=n_parts)
    scan_rows(nearest, queries, rows, divergence)
    distances, indices = nearest.distances, nearest.indices
    if block.start:
        indices[indices >= 0] += block.start
    if n_parts == 1:
        return distances, indices
    return merge(zip(np.split(distances, n_parts), np.split(indices, n_parts), strict=True))


def scan_all(rows: Rows, asked: Rows, k: int, others: bool) -> Neighbors:
    """The k nearest finite rows of every query, with neither side held whole.

    With `others`, the queries are the rows themselves, and each leaves itself out.
    """
    found = []
    for block in asked.blocks():
        own = np.arange(block.span.start, block.span.stop) if others else None
        found.append(merge(rows.map(scan_block, rows.divergence, block.data, k, own)))
    if len(found) == 1:
        return found[0]
    return np.vstack([part[0] for part in found]), np.vstack([part[1] for part in found])
