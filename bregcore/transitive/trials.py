"""Clustering at one sampling rate after another, and choosing among them without labels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import ceil, inf

import numpy as np

from bregcore._checks import check_fits
from bregcore.cluster import kmeans
from bregcore.divergences import Array
from bregcore.neighbors.lists import Indices
from bregcore.transitive.embedding import (
    Neighborhood,
    confidence,
    rescale,
    singular_vectors,
    unit_rows,
)
from bregcore.transitive.graphs import Graphs, draw_samples, list_length, shape_at
from bregcore.transitive.space import Space

# Up to this many rows every column is kept. More landmarks than these changed few labels.
_ALL_COLUMNS, _LANDMARKS, _LANDMARKS_PER_CLUSTER = 2500, 1024, 4
# Singular vectors that are smoothed afterwards can do with fewer still, if clusters are few.
_FEW_LANDMARKS, _FEW_LANDMARKS_PER_CLUSTER = 128, 32
# The range of distances that singular vectors in float32 can resolve, and that k-means is given.
_SVD_SPAN, _PLAIN_SPAN = 100, 1e6

# These were chosen on the benchmarks of docs/transitive.md, and are the same for any input.
_RATES = {1.0: 0, 0.4: 1, 0.06: 5}  # each is tried if it samples this many rows per cluster
_DRAWS_PER_ROW, _MOST_GRAPHS = 8, 64
_NEIGHBORS = 10
_STARTS, _TOLERANCE = 4, 1e-4  # of k-means
_LEAST_CUT = 1e-3  # so that inertia still decides between clusterings that cut nothing
# Plain transitive distance makes tight clusters even of noise, so it has to win by this factor.
_PLAIN_HANDICAP = 10
# The smoothest vectors are made to cut few links, so they have to win by a factor of 2. Among more
# clusters than this, the margin shrinks, as does each cluster's share of a score.
_FEW_CLUSTERS = 10
# Groups are evident if every gap between them is this many times the longest step within one.
_EVIDENT_GAP = 2.5


@dataclass(frozen=True)
class Options:
    """The options of `transitive_clustering`, checked."""

    k: int
    n_graphs: int | None
    pooling: str
    svd: bool
    refine: bool

    def graphs_at(self, rate: float) -> int:
        return self.n_graphs or min(ceil(_DRAWS_PER_ROW / rate), _MOST_GRAPHS)

    def n_landmarks(self, n: int) -> int:
        most = n if n <= _ALL_COLUMNS else max(_LANDMARKS, _LANDMARKS_PER_CLUSTER * self.k)
        few = max(_FEW_LANDMARKS, _FEW_LANDMARKS_PER_CLUSTER * self.k)
        return min(n, most, few if self.svd and self.refine else n)


@dataclass(frozen=True)
class Trial:
    """The clustering at one rate. Its score is inf if the embedding has too few distinct rows."""

    rate: float
    n_graphs: int
    embedding: Array
    labels: Indices
    score: float
    vectors: Array | None = None  # the singular vectors and their spares, if they were smoothed


def automatic_rates(n: int, k: int) -> list[float]:
    return [rate for rate, least in _RATES.items() if rate * n >= least * k]


class Trials:
    """What all rates share: one neighbour search and one set of landmarks."""

    def __init__(
        self, space: Space, options: Options, rates: list[float], rng: np.random.Generator
    ) -> None:
        self.space, self.options, self.rng = space, options, rng
        n, k = space.n, options.k
        if k > n:
            raise ValueError(f"n_clusters is {k}, but X has only {n} rows. Ask for fewer.")
        n_landmarks = options.n_landmarks(n)
        check_fits((3, n_landmarks, n), np.float64, "Ask for fewer clusters.")
        check_fits((5, options.n_graphs or 1, n), np.float64, "Use fewer graphs.")
        (self.landmarks,) = draw_samples(1, n_landmarks, n, rng)

        self.shapes = {rate: shape_at(rate, options.graphs_at(rate), n) for rate in rates}
        length = max(min(_NEIGHBORS, n), *(list_length(*each, n) for each in self.shapes.values()))
        self.lists = space.nearest(space.points(np.arange(n)), length)
        # A row's first neighbour is the lowest of its copies.
        if (n_distinct := len(np.unique(self.lists[1][:, 0]))) < k:
            raise ValueError(
                f"n_clusters is {k}, but the {n} rows to fit have only {n_distinct} distinct rows "
                "among them. Ask for fewer."
            )
        # In a tiny input, the usual number of neighbours would be whole clusters.
        self.neighborhood = Neighborhood(self.lists, min(_NEIGHBORS, ceil(n / k / 2)))

    def best(self, after_each: Callable[[], None]) -> tuple[Trial, dict[float, float]]:
        """The first trial with the least score, and the scores of those that were run."""
        best, scores = None, {}
        for rate in self.shapes:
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
        if len(self.shapes) > 1:  # a rate that has beaten no other is too easily overturned
            best = self._with_smoothest_vectors(best)
        return best, scores | {best.rate: best.score}

    def _run(self, rate: float) -> Trial:
        options, k = self.options, self.options.k
        samples = draw_samples(*self.shapes[rate], self.space.n, self.rng)
        graphs = Graphs.on_samples(self.space, samples, self.lists)
        evident = _evident_groups(graphs, k) if rate == 1 and options.refine else None
        unit = rescale(graphs, k, _SVD_SPAN if options.svd else _PLAIN_SPAN)
        distances = graphs.pooled(self.landmarks, options.pooling, np.float32)
        weights = vectors = None
        if not options.svd:
            distances[np.arange(len(self.landmarks)), self.landmarks] = 0
            embedding: Array = np.ascontiguousarray(distances.T, np.float64)
        # Plain distance has no sampling noise to remove, and is what finds clusters of a few rows.
        elif rate == 1 or not options.refine:
            embedding = unit_rows(singular_vectors(distances, k, self.rng)[:, :k])
        else:
            vectors = singular_vectors(distances, k, self.rng)
            embedding = self.neighborhood.smoothed(vectors[:, :k])
            weights = confidence(vectors[:, :k])
        labels, score = self._partition(embedding, weights) if evident is None else (evident, 0)
        score *= _PLAIN_HANDICAP if rate == 1 else 1
        embedding *= 1 if options.svd else unit
        return Trial(rate, len(samples), embedding, labels, score, vectors)

    def _with_smoothest_vectors(self, trial: Trial) -> Trial:
        """Singular values favour large groups, so a small, clear one may lie in a spare vector."""
        if trial.vectors is None:
            return trial
        vectors = self.neighborhood.smoothest(trial.vectors, self.options.k)
        embedding = unit_rows(vectors)
        labels, score = self._partition(embedding, confidence(vectors))
        other = replace(trial, embedding=embedding, labels=labels, score=score)
        handicap = 1 + min(1, _FEW_CLUSTERS / self.options.k)
        return other if score * handicap < trial.score else trial

    def _partition(self, embedding: Array, weights: Array | None) -> tuple[Indices, float]:
        """The labels, and their score: the share of the variance that they leave, times the cut."""
        k = self.options.k
        fingerprints = np.einsum("ij,j->i", embedding, self.rng.normal(size=embedding.shape[1]))
        if len(np.unique(fingerprints)) < k:
            return np.zeros(len(embedding), np.int64), inf
        found = kmeans(
            embedding,
            k,
            n_init=_STARTS,
            tol=_TOLERANCE,
            sample_weight=weights,
            random_state=self.rng,
        )
        spread = embedding - np.average(embedding, axis=0, weights=weights)
        squares = np.einsum("ij,ij->i", spread, spread)
        variance = (squares if weights is None else squares * weights).sum()
        share = float(found.inertia / variance) if variance else 0.0
        return found.labels, share * (self.neighborhood.cut(found.labels, k) + _LEAST_CUT)


def _evident_groups(whole: Graphs, k: int) -> Indices | None:
    """The labels, if the spanning tree falls into just k groups, none of them a lone outlier.

    Singular vectors can miss such groups: a few rows weigh less than the noise in thousands.
    """
    (gaps,), (places,) = whole.gaps, whole.places
    gaps = np.append(0, gaps)
    cuts = gaps / _EVIDENT_GAP > np.sort(gaps)[-k]
    labels = cuts.cumsum()[places]
    return labels if cuts.sum() == k - 1 and np.bincount(labels).min() > 1 else None
