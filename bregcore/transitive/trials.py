"""Clustering at one sampling rate after another, and choosing among them without labels."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, inf

import numpy as np

from bregcore._rows.checks import check_fits
from bregcore.cluster import kmeans
from bregcore.divergences import Array
from bregcore.neighbors.scan import Indices
from bregcore.transitive.embedding import (
    Neighborhood,
    confidence,
    landmark_distances,
    singular_vectors,
    unit_rows,
)
from bregcore.transitive.graphs import Graphs, draw_samples, list_length, sample_size
from bregcore.transitive.space import Space

# Up to this many rows every column is kept. More landmarks than these changed few labels.
_ALL_COLUMNS, _LANDMARKS, _LANDMARKS_PER_CLUSTER = 2500, 1024, 4

# These were chosen on the benchmarks of docs/transitive.md, and are the same for any input.
_RATES = (1.0, 0.4, 0.2, 0.1, 0.05)
_DRAWS_PER_ROW, _MOST_GRAPHS = 24, 128
_NEIGHBORS, _SMOOTHING_STEPS = 10, 3
_STARTS = 10  # of k-means
_LEAST_CUT = 1e-3  # so that inertia still decides between clusterings that cut nothing
# Plain transitive distance makes tight clusters even of noise, so it has to win by this factor.
_PLAIN_HANDICAP = 10
# Groups are evident if every gap between them is this many times the longest step within one.
_EVIDENT_GAP = 2.5


@dataclass(frozen=True)
class Options:
    """Those of `transitive_clustering`, checked."""

    k: int
    n_graphs: int | None
    pooling: str
    svd: bool
    refine: bool


@dataclass(frozen=True)
class Trial:
    """The clustering at one rate. Its score is inf if the embedding has too few distinct rows."""

    rate: float
    n_graphs: int
    embedding: Array
    labels: Indices
    score: float


def automatic_rates(n: int, k: int) -> list[float]:
    """Those that can sample a row of each cluster."""
    return [rate for rate in _RATES if rate * n >= k or rate == 1]


class Trials:
    """What all rates share: one neighbour search and one set of landmarks."""

    def __init__(
        self, space: Space, options: Options, lowest_rate: float, rng: np.random.Generator
    ) -> None:
        self.space, self.options, self.rng = space, options, rng
        n, k = space.n, options.k
        if k > n:
            raise ValueError(f"n_clusters is {k}, but X has only {n} rows. Ask for fewer.")
        n_landmarks = (
            n if n <= _ALL_COLUMNS else min(n, max(_LANDMARKS, _LANDMARKS_PER_CLUSTER * k))
        )
        check_fits((3, n_landmarks, n), np.float64, "Ask for fewer clusters.")
        check_fits((5, options.n_graphs or 1, n), np.float64, "Use fewer graphs.")
        (self.landmarks,) = draw_samples(n, n_landmarks, 1, rng)

        self.points = space.points(np.arange(n))
        length = max(list_length(sample_size(lowest_rate, n), n), min(_NEIGHBORS, n))
        self.lists = space.nearest(self.points, length)
        # A row's first neighbour is the lowest of its copies.
        if (n_distinct := len(np.unique(self.lists[1][:, 0]))) < k:
            raise ValueError(
                f"n_clusters is {k}, but the {n} rows to fit have only {n_distinct} distinct rows "
                "among them. Ask for fewer."
            )
        # In a tiny input, the usual number of neighbours would be whole clusters.
        self.neighborhood = Neighborhood(self.lists, min(_NEIGHBORS, ceil(n / k / 2)))

    def best_of(
        self, rates: list[float], after_each: Callable[[], None]
    ) -> tuple[Trial, dict[float, float]]:
        """The first trial with the least score, and the scores of those that were run."""
        best, scores = None, {}
        for rate in rates:
            trial = self._run(rate)
            scores[rate] = trial.score
            if trial.score < (best.score if best else inf):
                best = trial
            after_each()
            if trial.score == 0:
                break
        if best is None:
            raise ValueError(
                f"n_clusters is {self.options.k}, but the transitive distances do not tell that "
                "many groups apart. Ask for fewer, or raise sampling_rate or n_graphs."
            )
        return best, scores

    def _run(self, rate: float) -> Trial:
        n, options = self.space.n, self.options
        n_graphs = options.n_graphs or min(ceil(_DRAWS_PER_ROW / rate), _MOST_GRAPHS)
        samples = draw_samples(n, sample_size(rate, n), n_graphs, self.rng)
        graphs = Graphs.on_samples(self.space, samples, self.lists)
        distances, unit = landmark_distances(graphs, self.landmarks, options.pooling)
        embedding, weights = self._embed(distances, plain=rate == 1)
        evident = _evident_groups(graphs, options.k) if rate == 1 and options.refine else None
        labels, inertia = self._partition(embedding, weights) if evident is None else (evident, 0)
        score = inertia * (self.neighborhood.cut(labels, options.k) + _LEAST_CUT)
        score *= _PLAIN_HANDICAP if rate == 1 else 1
        embedding *= 1 if options.svd else unit
        return Trial(rate, len(samples), embedding, labels, score)

    def _embed(self, distances: Array, *, plain: bool) -> tuple[Array, Array | None]:
        """The rows for k-means, and their weights."""
        if not self.options.svd:
            distances[np.arange(len(self.landmarks)), self.landmarks] = 0
            return np.ascontiguousarray(distances.T, np.float64), None
        vectors = singular_vectors(distances, self.options.k, self.rng)
        # Plain distance has no sampling noise to remove, and is what finds clusters of a few rows.
        if plain or not self.options.refine:
            return unit_rows(vectors), None
        return self.neighborhood.smoothed(unit_rows(vectors), _SMOOTHING_STEPS), confidence(vectors)

    def _partition(self, embedding: Array, weights: Array | None) -> tuple[Indices, float]:
        """The labels, and the share of the variance that they leave."""
        k = self.options.k
        fingerprints = np.einsum("ij,j->i", embedding, self.rng.normal(size=embedding.shape[1]))
        if len(np.unique(fingerprints)) < k:
            return np.zeros(len(embedding), np.int64), inf
        found = kmeans(embedding, k, n_init=_STARTS, sample_weight=weights, random_state=self.rng)
        spread = embedding - np.average(embedding, axis=0, weights=weights)
        squares = np.einsum("ij,ij->i", spread, spread)
        variance = (squares if weights is None else squares * weights).sum()
        return found.labels, float(found.inertia / variance) if variance else 0.0


def _evident_groups(whole: Graphs, k: int) -> Indices | None:
    """The labels, if the spanning tree falls into just k groups, none of them a lone outlier.

    Singular vectors can miss such groups: a few rows weigh less than the noise in thousands.
    """
    (gaps,), (places,) = whole.gaps, whole.places
    gaps = np.append(0, gaps)
    cuts = gaps / _EVIDENT_GAP > np.sort(gaps)[-k]
    labels = cuts.cumsum()[places]
    return labels if cuts.sum() == k - 1 and np.bincount(labels).min() > 1 else None
