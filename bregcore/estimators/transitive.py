"""Transitive clustering as an estimator."""

from dataclasses import KW_ONLY, dataclass
from typing import Self

from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin

from bregcore._checks import RandomState
from bregcore.divergences import Array, Metric
from bregcore.estimators.base import Adapter
from bregcore.neighbors.lists import Indices
from bregcore.transitive import transitive_clustering


@dataclass(eq=False, repr=False)
class TransitiveClustering(ClusterMixin, Adapter):
    """Clusters of any shape, by `transitive_clustering`.

    Parameters
    ----------
    n_clusters : int
    metric : str or Divergence
        A symmetric one, or "precomputed" for a dense matrix of distances.
    sampling_rate, n_graphs, pooling, svd, refine, random_state
        As in `transitive_clustering`.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    labels_ : array of shape (n,)
    embedding_ : array
        The rows that k-means saw.
    sampling_rate_ : float
        As given or chosen.

    Examples
    --------
    >>> from sklearn.datasets import make_circles
    >>> from sklearn.metrics import rand_score
    >>> from bregcore.estimators import TransitiveClustering
    >>> X, y = make_circles(400, factor=0.3, noise=0.03, random_state=0)
    >>> float(rand_score(y, TransitiveClustering(2, random_state=0).fit_predict(X)))
    1.0
    """

    n_clusters: int = 2
    _: KW_ONLY
    metric: Metric = "euclidean"
    sampling_rate: float | str = "auto"
    n_graphs: int | None = None
    pooling: str = "min"
    svd: bool = True
    refine: bool = True
    random_state: RandomState = None
    verbose: bool = False

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Cluster the rows."""
        options = self.get_params(deep=False)
        options["progress"] = bool(options.pop("verbose"))
        with self._input(X, reset=True) as rows:
            self._result = transitive_clustering(rows, **options)
        self.labels_, self.sampling_rate_ = self._result.labels, self._result.sampling_rate
        return self

    @property
    def embedding_(self) -> Array:
        return self._result.embedding

    def predict(self, X: ArrayLike) -> Indices:
        """The label of each row's nearest fitted row."""
        with self._input(X) as rows:
            return self._result.predict(rows)
