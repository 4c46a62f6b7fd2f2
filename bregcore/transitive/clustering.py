"""k-means on order-constrained transitive distances, at any size, choosing its own rate."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from bregcore._checks import RandomState, as_choice, as_count, as_generator, check_fits
from bregcore._progress import Progress
from bregcore._threads import single_threaded_blas
from bregcore.divergences import Array, Metric
from bregcore.neighbors.lists import Indices
from bregcore.pairwise import rounded
from bregcore.transitive.checks import POOLINGS, as_rate
from bregcore.transitive.graphs import draw_samples
from bregcore.transitive.space import Space, as_space
from bregcore.transitive.trials import Options, Trials, automatic_rates

# The most rows that are fitted, which keeps a fit to seconds. It grows for very many clusters.
_MOST_FITTED, _FITTED_PER_CLUSTER = 10_000, 20
_BLOCK_ROWS = 1 << 17  # labelled at a time


@dataclass(frozen=True, eq=False)
class TransitiveClustering:
    """The result of `transitive_clustering`.

    Attributes
    ----------
    labels : array of shape (n,)
    embedding : array of shape (n, n_clusters), or with ``svd=False``, (n, len(landmarks))
        The rows that k-means saw. One that was not fitted has its nearest fitted row's.
    sampling_rate : float
        As given or chosen.
    n_graphs : int
    scores : dict
        The score of each rate that was tried. The least was chosen.
    fitted, landmarks : arrays of indices
        The rows that the graphs span, and those of them whose columns were kept.
    """

    labels: Indices = field(repr=False)
    sampling_rate: float
    n_graphs: int
    scores: dict[float, float]
    fitted: Indices = field(repr=False)
    landmarks: Indices = field(repr=False)
    _space: Space = field(repr=False)  # of the fitted rows
    _fitted_embedding: Array = field(repr=False)
    _stand_ins: Indices = field(repr=False)  # each row's nearest in `_space`

    @cached_property
    def embedding(self) -> Array:
        shape = len(self.labels), self._fitted_embedding.shape[1]
        check_fits(shape, self._fitted_embedding.dtype, "Use svd=True, which has few columns.")
        return self._fitted_embedding[self._stand_ins]

    def predict(self, X: ArrayLike) -> Indices:
        """The labels of new rows: each hangs on its nearest fitted row, and takes that one's.

        After a fit on "precomputed" distances, X holds each new row's distances to all n old ones.
        """
        nearest = _nearest(self._space, self._space.admit(X, "X"))
        return self.labels[self.fitted[nearest]]


def transitive_clustering(
    X: ArrayLike,
    n_clusters: int,
    metric: Metric = "euclidean",
    *,
    sampling_rate: float | str = "auto",
    n_graphs: int | None = None,
    pooling: str = "min",
    svd: bool = True,
    refine: bool = True,
    random_state: RandomState = None,
    progress: bool = False,
) -> TransitiveClustering:
    """Clusters of any shape, by k-means on the order-constrained transitive distance of `octd`.

    Parameters
    ----------
    X : array or sparse matrix of shape (n, d)
    n_clusters : int
    metric : str or Divergence
        It must be symmetric, or "precomputed".
    sampling_rate : float or "auto"
        Low rates favour compact clusters and withstand noise; high ones follow thin shapes. 1 is
        plain transitive distance. "auto" tries three, and keeps the clustering with the least
        product of k-means' relative inertia and the normalised cut of the neighbour graph.
    n_graphs : int, optional
        By default enough to draw each row 8 times, and at most 64.
    pooling : {"min", "mean"}
    svd : bool
        Cluster the top `n_clusters` singular vectors, with rows scaled to unit length. Otherwise
        cluster the rows of distances themselves.
    refine : bool
        With `svd`, average each row with its neighbours, and give less weight to those that the
        singular vectors barely hold. With "auto", also try the combinations of those vectors that
        vary least between neighbours. At rate 1, take groups that the spanning tree clearly
        separates as they are. False is the paper's algorithm.
    random_state : int, Generator or None
    progress : bool
        Show a bar on standard error.

    Returns
    -------
    TransitiveClustering

    Notes
    -----
    Past 2,500 rows, only 1,024 random columns of the distances are kept, and with `svd` and
    `refine` as few as 128. Past 10,000 rows, that many are drawn for the fit, and the rest are
    labelled as new rows. So time and memory are O(n).

    References
    ----------
    Yu, Liu, Liu, Yang, Li and Kumar, "On Order-Constrained Transitive Distance Clustering".

    Examples
    --------
    >>> import numpy as np
    >>> from bregcore import transitive_clustering
    >>> circle = np.column_stack([np.cos(np.arange(200)), np.sin(np.arange(200))])
    >>> result = transitive_clustering(np.vstack([circle, 3 * circle]), 2, random_state=0)
    >>> result.labels[[0, 199, 200, 399]]
    array([0, 0, 1, 1])
    >>> result.predict([[0, 1.2], [2.5, 0]])
    array([0, 1])
    """
    automatic = isinstance(sampling_rate, str) and sampling_rate == "auto"
    given_rate = None if automatic else as_rate(sampling_rate, '"auto", or ')
    options = Options(
        as_count(n_clusters, "n_clusters"),
        None if n_graphs is None else as_count(n_graphs, "n_graphs"),
        as_choice(pooling, "pooling", POOLINGS),
        svd,
        refine,
    )
    rng = as_generator(random_state)
    whole = as_space(X, metric, "transitive_clustering")
    most = max(_MOST_FITTED, _FITTED_PER_CLUSTER * options.k)
    (fitted,) = draw_samples(1, min(whole.n, most), whole.n, rng)
    space = whole.subset(fitted)
    rates = automatic_rates(space.n, options.k) if given_rate is None else [given_rate]
    starts = range(0, whole.n if space.n < whole.n else 0, _BLOCK_ROWS)

    with Progress(1 + len(rates) + len(starts), "clustering", enabled=progress) as bar:
        trials = Trials(space.for_graphs(), options, rates, rng)
        bar.advance()
        with single_threaded_blas():
            best, scores = trials.best(bar.advance)
        stand_ins = np.arange(whole.n)
        for start in starts:
            block = stand_ins[start : start + _BLOCK_ROWS]
            block[:] = _nearest(space, whole.points(block))
            bar.advance()
        stand_ins[fitted] = np.arange(space.n)

    return TransitiveClustering(
        _in_order_of_appearance(best.labels[stand_ins]),
        best.rate,
        best.n_graphs,
        scores,
        fitted,
        fitted[trials.landmarks],
        space.for_queries(),
        rounded(best.embedding, space.dtype),
        stand_ins,
    )


def _nearest(space: Space, queries: Array) -> Indices:
    """A query at infinity from every row takes the first, as ties do."""
    return np.maximum(space.nearest(queries, 1)[1][:, 0], 0)


def _in_order_of_appearance(labels: Indices) -> Indices:
    first = np.full(labels.max() + 1, len(labels))
    np.minimum.at(first, labels, np.arange(len(labels)))
    return np.argsort(np.argsort(first))[labels]
