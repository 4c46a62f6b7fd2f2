"""k-means as an estimator, for a whole array or a stream of batches."""

import warnings
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from bregcore._checks import RandomState, as_weights, check_fits
from bregcore._rows import as_rows
from bregcore.centers.centroid import as_result
from bregcore.cluster import kmeans
from bregcore.cluster.lloyd import measure
from bregcore.cluster.problem import Problem, TooFewRowsError
from bregcore.cluster.rescaled import shift_for, shifted
from bregcore.divergences import Array, Metric, get_divergence
from bregcore.estimators.base import Adapter
from bregcore.estimators.stream import absorb
from bregcore.neighbors.lists import Indices
from bregcore.pairwise import fill


@dataclass(eq=False, repr=False)
class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Adapter):
    """`kmeans` under any divergence.

    Parameters
    ----------
    n_clusters : int
    metric : str or Divergence
        A distance is squared in the objective, and left as it is by `transform`.
    init : {"k-means++", "k-means||", "random"} or array of shape (n_clusters, d), optional
    n_init : int or "auto"
    max_iter, tol, random_state
        As in `kmeans`. `tol` is a share of the inertia.
    algorithm : str
        The `method` of `kmeans`. "elkan" is the same as "lloyd", which also skips rows by bounds.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, d)
        Smoothed and scaled as the divergence's rows are. If there are fewer distinct rows than
        clusters, `fit` warns, and the spare centres are copies of the first.
    labels_, inertia_
        Of the rows last fitted: after `partial_fit`, of that batch.
    counts_ : array of shape (n_clusters,)
        The weight of all rows that have joined each cluster.
    n_iter_ : int

    Examples
    --------
    >>> from bregcore.estimators import KMeans
    >>> model = KMeans(2, metric="kl_simplex", init=[[1, 0.1], [0.1, 1]]).fit([[9, 1], [2, 8]])
    >>> model.partial_fit([[70, 30]]).cluster_centers_
    array([[0.8, 0.2],
           [0.2, 0.8]])
    """

    n_clusters: int = 8
    _: KW_ONLY
    metric: Metric = "euclidean"
    init: str | ArrayLike | None = None
    n_init: int | str = "auto"
    max_iter: int = 300
    tol: float = 1e-6
    algorithm: str = "auto"
    random_state: RandomState = None
    verbose: bool = False

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows."""
        options: dict[str, Any] = {
            "n_init": None if self.n_init == "auto" else self.n_init,
            "max_iter": self.max_iter,
            "tol": self.tol,
            "method": "lloyd" if self.algorithm == "elkan" else self.algorithm,
            "sample_weight": sample_weight,
            "random_state": self.random_state,
            "progress": bool(self.verbose),
        }
        with self._input(X, reset=True) as rows:
            try:
                result = kmeans(rows, self.n_clusters, self.metric, init=self.init, **options)
            except TooFewRowsError as error:
                warnings.warn(str(error), ConvergenceWarning, stacklevel=2)
                result = kmeans(rows, error.n_distinct, self.metric, **options)
        spare = np.repeat(result.centers[:1], self.n_clusters - len(result.centers), axis=0)
        self._result, self.cluster_centers_ = result, np.vstack([result.centers, spare])
        self.labels_, self.inertia_, self.n_iter_ = result.labels, result.inertia, result.n_iter
        weights = as_weights(sample_weight, len(result.labels))
        self.counts_: Array = np.bincount(result.labels, weights, self.n_clusters).astype(float)
        self._unrounded: Array = self.cluster_centers_
        self._n_features_out = self.n_clusters
        return self

    def partial_fit(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Let each row join its nearest cluster, and move the centres to take those rows in.

        The first batch is clustered by `fit`, so it should be a fair sample, of `n_clusters` rows
        or more. Later ones may be any size. No rows are kept.
        """
        if not hasattr(self, "cluster_centers_"):
            return self.fit(X, sample_weight=sample_weight)
        with self._input(X) as rows:
            batch = self._problem(rows, sample_weight)
            # Late in a stream, a batch moves a centre by less than float32 can show.
            current = np.allclose(self._unrounded, self.cluster_centers_, rtol=1e-6, atol=0)
            centers = self._unrounded.astype(np.float64) if current else self._centers()
            centers, self.counts_ = absorb(batch, shifted(centers, batch.shift), self.counts_)
        self._unrounded = shifted(centers, -batch.shift)
        dtype = self.cluster_centers_.dtype.type
        self.cluster_centers_ = as_result(self._unrounded, batch.divergence, dtype)
        self.labels_, self.inertia_ = self._measure(batch)
        return self

    def predict(self, X: ArrayLike) -> Indices:
        """Each row's nearest centre."""
        with self._input(X) as rows:
            return replace(self._result, centers=self.cluster_centers_).predict(rows)

    def transform(self, X: ArrayLike) -> Array:
        """D(x, centre) for each row and centre."""
        with self._input(X) as checked:
            divergence = get_divergence(self.metric)
            rows = as_rows(checked, divergence, sparse=True)
            shape = rows.n, len(self.cluster_centers_)
            check_fits(shape, rows.dtype, "Use predict, or pass X a block at a time.")
            # Not by `cdist`, which would smooth the centres a second time.
            centers = divergence.tabulate(self._centers())
            return fill(np.empty(shape, rows.dtype), rows.whole(), centers, divergence)

    def score(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Minus the inertia of these rows."""
        with self._input(X) as rows:
            return -self._measure(self._problem(rows, sample_weight))[1]

    def _centers(self) -> Array:
        return np.ascontiguousarray(self.cluster_centers_, np.float64)

    def _problem(self, X: Any, sample_weight: ArrayLike | None) -> Problem:
        rows = as_rows(X, self._result.divergence, sparse=True)
        shift = shift_for(rows, self._centers())
        return Problem(rows, as_weights(sample_weight, rows.n), len(self.cluster_centers_), shift)

    def _measure(self, batch: Problem) -> tuple[Indices, float]:
        labels, inertia = measure(batch, shifted(self._centers(), batch.shift))
        return labels, batch.users_inertia(inertia)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
