import numpy as np
import pytest
from catalog import MAKERS, brute_force_knn, every_divergence, nasty_rows
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neighbors
from sklearn.cluster import DBSCAN, HDBSCAN, SpectralClustering
from sklearn.manifold import TSNE
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline

import bregcore as bc
from bregcore.estimators import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    KNeighborsTransformer,
    NearestNeighbors,
)


@every_divergence
def test_kneighbors_equals_brute_force(rng, name):
    metric = MAKERS[name](3)
    X, Q = np.split(nasty_rows("zeros", metric, 70, 3, rng), [60])
    for algorithm in ("auto", "brute"):
        model = NearestNeighbors(metric=metric, algorithm=algorithm).fit(X)
        assert_array_equal(model.kneighbors(Q), brute_force_knn(X, Q, 5, metric))


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("metric", ["euclidean", "kl", "jensenshannon"])
@pytest.mark.parametrize("shape", [(400, 2), (200, 40)])
def test_a_radius_with_no_stored_tree_equals_brute_force(rng, layout, metric, shape):
    X = layout(rng.poisson(1.0, shape) + np.eye(1, shape[1]))
    pairs = np.indices((shape[0], shape[0])).reshape(2, -1)
    values = bc.paired(X[pairs[0]], X[pairs[1]], metric).reshape(shape[0], -1)
    np.fill_diagonal(values, np.nan)
    model = NearestNeighbors(metric=metric, algorithm="brute").fit(X)
    for radius in (0, np.sort(values[0])[20], np.inf):
        distances, indices = model.radius_neighbors(radius=radius)
        for i, row in enumerate(values):
            assert_array_equal(indices[i], row.argsort(kind="stable")[: (row <= radius).sum()])
            assert_array_equal(distances[i], row[indices[i]])


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("own", [True, False])
def test_searches_equal_scikit_learns(rng, layout, own):
    X, Q = rng.normal(size=(300, 2)), None if own else rng.normal(size=(20, 2))
    ours, theirs = NearestNeighbors().fit(layout(X)), neighbors.NearestNeighbors().fit(X)
    for graph in ("kneighbors_graph", "radius_neighbors_graph"):
        for mode in ("distance", "connectivity"):
            assert_allclose(*(getattr(m, graph)(Q, mode=mode).toarray() for m in (ours, theirs)))
    found = ours.radius_neighbors(Q, 2.5), theirs.radius_neighbors(Q, 2.5, sort_results=True)
    for mine, expected in zip(*found, strict=True):
        assert (mine.dtype, mine.shape) == (expected.dtype, expected.shape)
        assert_allclose(np.concatenate(mine), np.concatenate(expected))


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: np.exp(-d)])
@pytest.mark.parametrize("shape", [(200,), (200, 2)])
def test_predictions_equal_scikit_learns(rng, weights, shape):
    X, y = rng.normal(size=(200, 3)), rng.integers(3, size=shape)
    Q = np.r_[X[:5], rng.normal(size=(40, 3))]
    for kind, method, targets in [
        (KNeighborsRegressor, "predict", y),
        (KNeighborsClassifier, "predict_proba", y.astype(str)),
        (KNeighborsClassifier, "predict", y),
    ]:
        models = kind(4, weights=weights), getattr(neighbors, kind.__name__)(4, weights=weights)
        assert_allclose(*(getattr(model.fit(X, targets), method)(Q) for model in models))


def test_neighbours_at_infinity_vote_equally():
    model = KNeighborsRegressor(2, weights="distance", metric="kl").fit([[1, 0], [2, 0]], [1, 3])
    assert_array_equal(model.predict([[1, 1], [2, 0]]), [2, 3])


def test_refusals(rng):
    X, y = rng.random((6, 2)), np.arange(6)
    for call, message in [
        (lambda: NearestNeighbors(n_neighbors=6).fit(X).kneighbors(), "Lower n_neighbors"),
        (lambda: NearestNeighbors(n_neighbors=0).fit(X), "n_neighbors must be at least 1"),
        (lambda: NearestNeighbors(metric="kll").fit(X), "Did you mean 'kl'"),
        (lambda: NearestNeighbors(radius=-1).fit(X).radius_neighbors(), "radius must be"),
        (
            lambda: KNeighborsTransformer(metric="kl", graph="symmetric").fit(X),
            "a symmetric metric",
        ),
        (lambda: KNeighborsRegressor(weights="inverse").fit(X, y), "weights must be"),
        (lambda: KNeighborsRegressor(weights=np.zeros_like).fit(X, y).predict(X), "a total of 0"),
        (lambda: KNeighborsRegressor().fit(X, y[1:]), "but y has 5"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.fixture
def topics(rng):
    """Three separate clusters of probability vectors, with some repeated rows."""
    y = np.arange(150) % 3
    X = rng.dirichlet(np.ones(5), 150) + 3 * np.eye(5)[y]
    X[120:] = X[:30]
    X[60:90:3] = X[0]
    return X, y


def graph_into(consumer, **options):
    return make_pipeline(KNeighborsTransformer(metric="jensenshannon", **options), consumer)


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_the_graph_has_scikit_learns_layout(rng, mode):
    X = rng.normal(size=(50, 3))
    ours = KNeighborsTransformer(mode=mode).fit_transform(X)
    theirs = neighbors.KNeighborsTransformer(mode=mode).fit_transform(X)
    for part in ("data", "indices", "indptr"):
        assert_allclose(getattr(ours, part), getattr(theirs, part))


@pytest.mark.parametrize("graph", ["symmetric", "connected"])
def test_undirected_graphs_keep_their_zeros_and_order(topics, graph):
    X, _ = topics
    directed = KNeighborsTransformer(metric="js").fit_transform(X).tocoo()
    found = KNeighborsTransformer(metric="js", graph=graph).fit_transform(X)
    expected = {*zip(directed.row, directed.col, strict=True)}
    if graph == "connected":
        expected |= {*map(tuple, bc.minimum_spanning_tree(X, "js")[1])}
    edges = found.tocoo()
    assert sorted(zip(edges.row, edges.col, strict=True)) == sorted(
        expected | {edge[::-1] for edge in expected}
    )
    assert_allclose(edges.data, bc.paired(X[edges.row], X[edges.col], "js"), rtol=0, atol=1e-150)
    assert graph == "symmetric" or edges.data[edges.row != edges.col].all()
    assert all((np.diff(row) >= 0).all() for row in np.split(found.data, found.indptr))


@pytest.mark.filterwarnings("error", "ignore:Graph is not fully connected")
class TestTheGraphFeeds:
    def test_dbscan(self, topics):
        X, _ = topics
        dbscan = DBSCAN(0.06, min_samples=4, metric="precomputed")
        expected = dbscan.fit_predict(bc.cdist(X, X, "jensenshannon"))
        assert expected.min() < 0 < expected.max()
        assert_array_equal(graph_into(dbscan, n_neighbors=50).fit_predict(X), expected)

    def test_hdbscan(self, topics):
        X, y = topics
        hdbscan = HDBSCAN(20, min_samples=5, metric="precomputed", copy=True)
        found = graph_into(hdbscan, n_neighbors=15, graph="connected").fit_predict(X)
        assert adjusted_rand_score(found, y) == 1

    def test_tsne(self, topics):
        X, y = topics
        tsne = TSNE(perplexity=8, metric="precomputed", init="random", max_iter=250, random_state=0)
        places = graph_into(tsne, n_neighbors=25).fit_transform(X)
        assert np.mean(y[bc.knn(places, None, 1)[1][:, 0]] == y) > 0.95

    def test_spectral_clustering_by_distances(self, topics):
        X, y = topics
        spectral = SpectralClustering(
            3, affinity="precomputed_nearest_neighbors", n_neighbors=20, random_state=0
        )
        assert adjusted_rand_score(graph_into(spectral, n_neighbors=20).fit_predict(X), y) == 1

    def test_spectral_clustering_by_connectivity(self, topics):
        X, y = topics
        spectral = SpectralClustering(3, affinity="precomputed", random_state=0)
        steps = graph_into(spectral, n_neighbors=20, mode="connectivity", graph="connected")
        assert adjusted_rand_score(steps.fit_predict(X), y) == 1


@pytest.mark.filterwarnings("ignore:The number of unique classes")
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_many_classes_vote_as_in_scikit_learn(rng, weights):
    X, Q = rng.random((2, 900, 2))
    y = (X * 15).astype(int) @ [15, 1]
    ours = KNeighborsClassifier(7, weights=weights).fit(X, y)
    theirs = neighbors.KNeighborsClassifier(7, weights=weights).fit(X, y)
    assert_array_equal(ours.predict(Q), theirs.predict(Q))


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_wide_rows_get_the_same_answers_before_and_after_their_tree(rng, layout):
    X, Q = np.split(rng.random((90, 20)), [80])
    expected, model = brute_force_knn(X, Q, 5, "kl"), NearestNeighbors(metric="kl").fit(X)
    X[:] = 1
    for _ in range(3):
        assert_array_equal(model.kneighbors(layout(Q)), expected)
    assert_array_equal(model.radius_neighbors(Q[:1], expected[0][0, -1])[1][0], expected[1][0])
