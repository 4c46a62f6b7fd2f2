"""Every search that spanning trees and graphs make, on a tree where there can be one."""

from bregcore._kernels.collect import Nearest
from bregcore._rows import Block
from bregcore.divergences import Array, Divergence
from bregcore.neighbors.scan import Indices, Neighbors, scan_block, scan_rows


class Searcher:
    """Searches among one set of rows. `rows` may be reordered; `ids` then names them."""

    ids: Indices | None = None

    def __init__(self, rows: Array, divergence: Divergence) -> None:
        self.rows, self.divergence = rows, divergence

    def nearest(self, queries: Array, k: int) -> Neighbors:
        """The ids of each query's k nearest rows. Those at infinity may be −1."""
        return scan_block(Block(self.rows, 0), self.divergence, queries, k)

    def outside(self, labels: Indices, asked: Indices, k: int, reach: Array | None) -> Neighbors:
        """The same for some of the rows themselves, among those with another label."""
        queries = self.rows if len(asked) == len(self.rows) else self.rows[asked]
        found = Nearest(
            self.divergence.form,
            queries,
            self.rows,
            k,
            ids=self.ids,
            query_labels=labels[asked],
            row_labels=labels,
            reach=reach,
        )
        self._run(found, queries, labels)
        return found.distances, found.indices

    def _run(self, found: Nearest, queries: Array, labels: Indices) -> None:
        scan_rows(found, queries, self.rows, self.divergence)


def searcher_for(rows: Array, divergence: Divergence, n_queries: int) -> Searcher:
    return Searcher(rows, divergence)
