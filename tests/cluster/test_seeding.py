import numpy as np
import pytest
from catalog import MAKERS, brute_force, every_divergence, nasty_rows
from sklearn.metrics import silhouette_score as their_silhouette

import bregcore as bc
from bregcore.cluster import kmeans, kmeans_plusplus, silhouette_score


def textbook_seeds(X, k, metric, weights, n_trials, seed):
    """Greedy k-means++, on the same random numbers."""
    rng, squared = np.random.default_rng(seed), bc.get_divergence(metric).squared()

    def draw(amounts, count):
        return np.searchsorted(np.cumsum(amounts), rng.random(count) * amounts.sum(), "right")

    chosen = list(draw(weights, 1))
    closest = brute_force(X, X[chosen], squared)[:, 0]
    while len(chosen) < k:
        drawn = draw(weights * closest, n_trials)
        options = np.minimum(brute_force(X, X[drawn], squared), closest[:, None])
        best = np.argmin(weights @ options)
        closest = options[:, best]
        chosen.append(drawn[best])
    return chosen


@every_divergence
@pytest.mark.parametrize("kind", ["plain", "offset"])
def test_seeds_are_the_textbook_ones(name, kind, rng):
    metric = MAKERS[name](5)
    kind = "plain" if "user" in name else kind  # an offset leaves that F with no digits
    X, weights = nasty_rows(kind, metric, 2100, 5, rng), rng.random(2100)
    X = np.minimum(X, 0.99) if "logistic" in name and kind == "plain" else X
    centers, indices = kmeans_plusplus(
        X, 7, metric, sample_weight=weights, n_local_trials=3, random_state=1
    )
    np.testing.assert_array_equal(indices, textbook_seeds(X, 7, metric, weights, 3, 1))
    np.testing.assert_array_equal(centers, metric.scale(X[indices]))


def test_the_papers_bound(rng):
    """Tight, far clusters of unequal sizes, on which seeds drawn uniformly miss it by far."""
    metric, k = bc.SymmetrizedBregman("kl"), 6
    truth = np.repeat(np.arange(k), [200, 50, 10, 5, 5, 5])
    X = rng.uniform(1, 30, (k, 3))[truth] + rng.normal(0, 0.01, (len(truth), 3))
    E = metric.embed(X)
    best = sum(((E[truth == c] - E[truth == c].mean(axis=0)) ** 2).sum() for c in range(k))
    seeds = (kmeans_plusplus(X, k, metric, n_local_trials=1, random_state=s)[0] for s in range(60))
    costs = [bc.cdist(X, centers, metric).min(axis=1).sum() for centers in seeds]
    assert np.mean(costs) <= 8 * (np.log(k) + 2) * best


def test_rows_at_infinity_are_drawn_first(rng):
    X = np.kron(np.eye(4), np.ones((25, 2))) * rng.uniform(1, 2, (100, 8))
    assert sorted(kmeans_plusplus(X, 4, "jeffreys", random_state=0)[1] // 25) == [0, 1, 2, 3]


def test_parallel_seeding_finds_every_cluster(rng):
    truth = np.minimum(rng.geometric(0.3, 3000), 12)
    X = truth[:, None] * 100 + rng.normal(size=(3000, 2))
    labels = kmeans(X, 12, init="k-means||", random_state=0).labels
    assert len(set(zip(truth, labels, strict=True))) == 12


@pytest.mark.parametrize("metric", ["euclidean", "jensenshannon", "jeffreys"])
@pytest.mark.parametrize("k", [4, 150])
def test_silhouette(metric, k, rng, monkeypatch):
    """Clusters end inside tiles and on their edges, and the last tile has one row."""
    monkeypatch.setattr("bregcore.cluster.silhouette._TILE_ROWS", 23)
    X, labels = rng.gamma(2, size=(300, 4)), rng.integers(k, size=300).astype(str)
    X[labels == "0"] += 3
    labels[0] = "z"
    expected = their_silhouette(bc.cdist(X, X, metric), labels, metric="precomputed")
    assert silhouette_score(X, labels, metric) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_silhouette_where_squares_are_out_of_range(scale, rng):
    X, labels = rng.normal(size=(40, 2)), np.arange(40) % 3
    expected = their_silhouette(X, labels, metric="sqeuclidean")
    assert silhouette_score(X * scale, labels, "sqeuclidean") == pytest.approx(expected)


def test_silhouette_of_infinite_and_zero_divergences():
    assert silhouette_score([[1, 0], [2, 0], [0, 1], [0, 2]], [0, 0, 1, 1], "jeffreys") == 1
    assert silhouette_score(np.ones((4, 2)), [0, 0, 1, 1]) == 0


@pytest.mark.parametrize(
    ("labels", "metric", "message"),
    [
        ([0, 0, 1], "kl", "symmetric"),
        ([0, 0, 0], "js", "from 2 to 2 clusters"),
        ([0, 1], "js", "one value per row"),
        ([0, np.nan, 1], "js", r"labels\[1\]"),
    ],
)
def test_silhouette_refusals(labels, metric, message):
    with pytest.raises(ValueError, match=message):
        silhouette_score([[1], [2], [3]], labels, metric)
