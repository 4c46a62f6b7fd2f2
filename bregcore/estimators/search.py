"""The stored rows behind the neighbour estimators: a tree if they are dense, else the rows."""

from contextlib import AbstractContextManager, nullcontext
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_matrix, issparse
from sklearn.utils.validation import check_is_fitted

from bregcore._checks import as_choice, as_count, check_fits, real_array
from bregcore._kernels.parallel import max_threads
from bregcore._rows import as_rows
from bregcore._threads import kernel_threads
from bregcore.divergences import Array, Metric, get_divergence
from bregcore.estimators.base import Adapter
from bregcore.neighbors import BallTree, knn
from bregcore.neighbors.lists import Indices, Neighbors, Runs
from bregcore.neighbors.radius import rows_within

MODES = ("connectivity", "distance")

# From this many columns on, a tree prunes little unless the rows have structure.
_WIDE = 16


class Scan:
    """`BallTree`'s searches with no stored tree, which also take sparse rows."""

    def __init__(self, X: Any, metric: Metric) -> None:
        self._divergence = get_divergence(metric)
        as_rows(X, self._divergence, sparse=True)  # so that bad rows are refused now
        self._X = X.copy()

    def query(self, Q: Any, k: int) -> Neighbors:
        return knn(self._X, Q, k, self._divergence)

    def _within(self, Q: Any, radius: float) -> Runs:
        return rows_within(self._X, Q, radius, self._divergence)


class ScanFirst:
    """Wide dense rows. One call seldom repays their tree, so that waits for the second."""

    def __init__(self, X: Any, metric: Metric) -> None:
        self._index: Scan | BallTree = Scan(X, metric)
        self._asked = False

    def _next_index(self) -> Scan | BallTree:
        if self._asked and isinstance(scan := self._index, Scan):
            self._index = BallTree(scan._X, scan._divergence)
        self._asked = True
        return self._index

    def query(self, Q: Any, k: int) -> Neighbors:
        return self._next_index().query(Q, k)

    def _within(self, Q: Any, radius: float) -> Runs:
        return self._next_index()._within(Q, radius)


class NeighborsAdapter(Adapter):
    """An estimator that stores its rows and finds their nearest."""

    n_neighbors: int
    algorithm: str = "auto"
    leaf_size: int | None = None
    n_jobs: int | None = None

    def _threads(self) -> AbstractContextManager[object]:
        """Hold the kernels to `n_jobs`, which never raises a limit that is already in force."""
        if self.n_jobs is None:
            return nullcontext()
        if not isinstance(self.n_jobs, Integral) or self.n_jobs == 0:
            raise ValueError(
                f"n_jobs must be None or a whole number other than 0, but it is {self.n_jobs!r}."
            )
        most = max_threads()
        wanted = self.n_jobs if self.n_jobs > 0 else most + 1 + self.n_jobs
        return kernel_threads(int(np.clip(wanted, 1, most)))

    def _store(self, X: Any) -> Self:
        as_count(self.n_neighbors, "n_neighbors")
        as_choice(self.algorithm, "algorithm", ("auto", "ball_tree", "kd_tree", "brute"))
        self._index: BallTree | Scan | ScanFirst
        with self._threads():
            if issparse(X) or self.algorithm == "brute":
                self._index = Scan(X, self.metric)
            elif self.algorithm == "auto" and self.leaf_size is None and X.shape[1] >= _WIDE:
                self._index = ScanFirst(real_array(X, "X"), self.metric)
            else:
                self._index = BallTree(X, self.metric, leaf_size=self.leaf_size)
        self.n_samples_fit_, self.effective_metric_ = X.shape[0], self.metric
        return self

    def _search(self, method: str, X: ArrayLike | None, argument: Any) -> Any:
        search = getattr(self._index, method)
        if X is None:
            with self._threads():
                return search(None, argument)
        with self._input(X) as rows, self._threads():
            if issparse(rows) and not isinstance(self._index, Scan):
                check_fits(rows.shape, np.float64, "Fit on sparse rows too.")
                rows = rows.toarray()
            return search(rows, argument)

    def kneighbors(
        self,
        X: ArrayLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> Any:
        """The distances and indices of each row's nearest fitted rows, ascending.

        With no X, they are each fitted row's nearest others.
        """
        check_is_fitted(self)
        k = as_count(self.n_neighbors if n_neighbors is None else n_neighbors, "n_neighbors")
        if k > (most := self.n_samples_fit_ - (X is None)):
            raise ValueError(
                f"{k} neighbours are needed, but n_samples_fit = {self.n_samples_fit_} allows only "
                f"{most}. Lower n_neighbors."
            )
        distances, indices = self._search("query", X, k)
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(
        self, X: ArrayLike | None = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> csr_matrix:
        """`kneighbors` as a matrix of ones or distances. Each row's entries are nearest first."""
        as_choice(mode, "mode", MODES)
        distances, indices = self.kneighbors(X, n_neighbors)
        return self._graph(distances, indices, np.full(len(indices), indices.shape[1]), mode)

    def _graph(self, distances: Array, indices: Indices, counts: Indices, mode: str) -> csr_matrix:
        """Distances of 0 are stored, since a missing entry means no neighbour."""
        values = distances.ravel() if mode == "distance" else np.ones(indices.size, distances.dtype)
        parts = values, indices.ravel(), np.append(0, counts.cumsum())
        return csr_matrix(parts, shape=(len(counts), self.n_samples_fit_))
