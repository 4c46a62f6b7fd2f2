"""Neighbours, and their graphs for the estimators that take precomputed distances."""

from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_matrix
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from bregcore._checks import as_choice
from bregcore._kernels.arrays import pieces
from bregcore.divergences import Metric
from bregcore.divergences.names import symmetric_divergence
from bregcore.estimators.search import MODES, NeighborsAdapter
from bregcore.transitive import minimum_spanning_tree


@dataclass(eq=False, repr=False)
class NearestNeighbors(NeighborsAdapter):
    """Exact neighbours under any divergence, measured from the query to the fitted row.

    Parameters
    ----------
    n_neighbors : int
    radius : float
        The default for `radius_neighbors`. It is inclusive.
    metric : str or Divergence
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}
        "brute" builds nothing in `fit` and calls `knn`, as sparse input always does. The others
        build a `BallTree`, which on 16 or more columns "auto" puts off until the second search.
        The answers are the same.
    leaf_size : int, optional
    n_jobs : int, optional
        The most threads to use. None and −1 mean all, and −2 all but one.

    Attributes
    ----------
    n_samples_fit_, n_features_in_ : int

    Examples
    --------
    >>> from bregcore.estimators import NearestNeighbors
    >>> search = NearestNeighbors(n_neighbors=1, metric="kl").fit([[0.25], [2.25]])
    >>> search.kneighbors([[1.0]], return_distance=False)
    array([[1]])
    """

    _: KW_ONLY
    n_neighbors: int = 5
    radius: float = 1.0
    metric: Metric = "euclidean"
    algorithm: str = "auto"
    leaf_size: int | None = None
    n_jobs: int | None = None

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Store a copy of the rows."""
        with self._input(X, reset=True) as rows:
            return self._store(rows)

    def radius_neighbors(
        self,
        X: ArrayLike | None = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """The distances and indices within the radius, as an array of arrays each.

        They are ascending whatever `sort_results` is. With no X, they are each fitted row's others.
        """
        distances, indices, counts = self._within(X, radius)
        rows = _ragged(indices, counts)
        return (_ragged(distances, counts), rows) if return_distance else rows

    def radius_neighbors_graph(
        self,
        X: ArrayLike | None = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> csr_matrix:
        """`radius_neighbors` as a matrix of ones or distances."""
        mode = as_choice(mode, "mode", MODES)
        distances, indices, counts = self._within(X, radius)
        return self._graph(distances, indices, counts, mode)

    def _within(self, X: ArrayLike | None, radius: float | None) -> Any:
        check_is_fitted(self)
        radius = self.radius if radius is None else radius
        if not (isinstance(radius, Real) and radius >= 0):
            raise ValueError(f"radius must be a number that is at least 0, but it is {radius!r}.")
        return self._search("_within", X, radius)


def _ragged(flat: NDArray[Any], counts: NDArray[Any]) -> NDArray[np.object_]:
    return np.fromiter(pieces(flat, counts), object, len(counts))


@dataclass(eq=False, repr=False)
class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NeighborsAdapter):
    """Rows to a sparse graph of their nearest fitted rows, for ``metric="precomputed"``.

    A fitted row is its own neighbour, with a stored 0.

    Parameters
    ----------
    mode : {"distance", "connectivity"}
        As in scikit-learn, "distance" keeps ``n_neighbors + 1`` entries in a row, to allow for the
        row itself.
    n_neighbors : int
    metric : str or Divergence
    graph : {"directed", "symmetric", "connected"}
        What `fit_transform` returns. "symmetric" adds the reverse of each edge. "connected" also
        adds the minimum spanning tree and puts equal rows a vanishing distance apart, as HDBSCAN
        needs. Both need a symmetric metric. `transform` takes its rows to be new ones, and so is
        always directed.
    algorithm, leaf_size, n_jobs
        As in `NearestNeighbors`.

    Examples
    --------
    >>> from sklearn.cluster import DBSCAN
    >>> from sklearn.pipeline import make_pipeline
    >>> from bregcore.estimators import KNeighborsTransformer
    >>> graph = KNeighborsTransformer(n_neighbors=2, metric="jensenshannon")
    >>> steps = make_pipeline(graph, DBSCAN(0.1, min_samples=2, metric="precomputed"))
    >>> steps.fit_predict([[9, 1], [80, 10], [1, 7], [2, 20]])
    array([0, 0, 1, 1])
    """

    _: KW_ONLY
    mode: str = "distance"
    n_neighbors: int = 5
    metric: Metric = "euclidean"
    graph: str = "directed"
    algorithm: str = "auto"
    leaf_size: int | None = None
    n_jobs: int | None = None

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Store a copy of the rows."""
        as_choice(self.mode, "mode", MODES)
        if as_choice(self.graph, "graph", ("directed", "symmetric", "connected")) != "directed":
            symmetric_divergence(self.metric, f"graph={self.graph!r}")
        with self._input(X, reset=True) as rows:
            self._n_features_out = rows.shape[0]
            return self._store(rows)

    def transform(self, X: ArrayLike) -> csr_matrix:
        """The graph from these rows to the fitted ones. Each row's entries are nearest first."""
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)

    def fit_transform(self, X: ArrayLike, y: None = None) -> csr_matrix:
        """The square graph among the rows."""
        directed = self.fit(X).transform(X)
        if self.graph == "directed":
            return directed
        edges = directed.tocoo(copy=False)
        values, ends = edges.data, np.column_stack([edges.row, edges.col]).astype(np.int64)
        if self.graph == "connected":
            with self._input(X) as rows, self._threads():
                weights, links = minimum_spanning_tree(rows, self.metric)
            values, ends = np.append(values, weights.astype(values.dtype)), np.vstack([ends, links])
            # HDBSCAN's spanning tree loses edges of length 0, and it then never returns. It also
            # sums inverse lengths, which this stand-in leaves room for.
            stand_in = values.min(where=values > 0, initial=np.finfo(values.dtype).tiny ** 0.5)
            values[(values == 0) & (ends[:, 0] != ends[:, 1])] = stand_in

        # By hand, since SciPy's arithmetic on sparse matrices drops stored zeros.
        n = self.n_samples_fit_
        pairs, first = np.unique(ends * n + ends[:, ::-1], return_index=True)
        values, (sources, targets) = values[first // 2], np.divmod(pairs, n)
        order = np.lexsort((values, sources))
        counts = np.bincount(sources, minlength=n)
        return self._graph(values[order], targets[order], counts, self.mode)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
