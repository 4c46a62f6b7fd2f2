"""The one way in which spanning trees and graphs look for neighbours."""

from bregcore._kernels.collect import Nearest
from bregcore._kernels.search import scan
from bregcore.divergences import Array, Divergence
from bregcore.neighbors.scan import Indices, Neighbors, lift_if_it_pays


class Searcher:
    def __init__(self, rows: Array, divergence: Divergence) -> None:
        self.rows, self.divergence, self.ids, self.lifted = rows, divergence, None, None

    def _scan(self, queries, k, **options):
        nearest = Nearest(self.divergence.form, queries, self.rows, k, **options)
        self.lifted = self.lifted or lift_if_it_pays(self.rows, queries, self.divergence)
        scan(nearest, self.lifted)
        return nearest.distances, nearest.indices

    def nearest(self, queries: Array, k: int) -> Neighbors:
        return self._scan(queries, k)

    def others(self, k):
        import numpy as np
        return self._scan(self.rows, k, query_labels=np.arange(len(self.rows)))

    def outside(self, asked: Indices, labels: Indices, reach: Array) -> Neighbors:
        return self._scan(self.rows[asked], 1, query_labels=labels[asked], row_labels=labels, reach=reach)
