import numpy as np
import pytest
from catalog import brute_force
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from threadpoolctl import threadpool_limits

from bregcore.transitive import octd, transitive_distance, ultrametric_embedding
from bregcore.transitive.graphs import draw_samples


def one_more_step(paths, D):
    return np.maximum(paths[:, :, None], D[None]).min(axis=1)


def closure(D):
    """Floyd and Warshall's algorithm, with the longest step as a path's length."""
    for k in range(len(D)):
        D = np.minimum(D, np.maximum(D[:, k, None], D[k]))
    return D


def spanning_graph(D, sample):
    graph = np.full_like(D, np.inf)
    graph[np.ix_(sample, sample)] = D[np.ix_(sample, sample)]
    rows, anchors = np.arange(len(D)), sample[D[:, sample].argmin(axis=1)]
    graph[rows, anchors] = graph[anchors, rows] = D[rows, anchors]
    np.fill_diagonal(graph, 0)
    return graph


def is_ultrametric(D):
    return (D == D.T).all() and (D <= one_more_step(D, D)).all()


def is_metric(D):
    return (D == D.T).all() and (D <= (D[:, :, None] + D[None]).min(axis=1) * (1 + 1e-12)).all()


@pytest.fixture(params=["euclidean", "jensenshannon", "jeffreys", "precomputed"])
def case(request, rng):
    """Rows with copies, ties and zeros; their metric; and their distances."""
    X = rng.integers(1, 6, (70, 3)) * (rng.random((70, 3)) < [1, 1, 0.8])
    if request.param == "precomputed":
        D = brute_force(X, X, "jeffreys")
        return D, "precomputed", D
    return X, request.param, brute_force(X, X, request.param)


def test_transitive_distance_is_the_best_over_all_paths(case):
    X, metric, D = case
    distances = transitive_distance(X, metric)
    np.testing.assert_array_equal(distances, closure(D))
    assert is_ultrametric(distances)
    np.testing.assert_array_equal(octd(X, metric, sampling_rate=1), distances)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_it_is_the_cophenetic_distance(dtype, rng):
    X = rng.normal(size=(1001, 3)).astype(dtype)
    expected = squareform(hierarchy.cophenet(hierarchy.linkage(X, "single")))
    distances = transitive_distance(X)
    assert distances.dtype == dtype
    np.testing.assert_allclose(distances, expected, rtol=1e-12 if dtype is np.float64 else 1e-7)


def test_each_order(case):
    X, metric, D = case
    expected = D
    for order in range(2, 14):
        np.testing.assert_array_equal(transitive_distance(X, metric, max_order=order), expected)
        expected = one_more_step(expected, D)
    for order in 69, 70, 10**30:
        np.testing.assert_array_equal(transitive_distance(X, metric, max_order=order), closure(D))


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.6])
@pytest.mark.parametrize("largest_table", [0, 70])
def test_octd_pools_its_graphs(case, rate, largest_table, monkeypatch):
    monkeypatch.setattr("bregcore.transitive.space._LARGEST_TABLE", largest_table)
    X, metric, D = case
    samples = draw_samples(67, max(1, round(70 * rate)), 70, np.random.default_rng(5))
    stack = np.array([closure(spanning_graph(D, sample)) for sample in samples])
    options = {"sampling_rate": rate, "n_graphs": 67, "random_state": 5}
    np.testing.assert_array_equal(octd(X, metric, **options), stack.min(axis=0))
    np.testing.assert_allclose(octd(X, metric, pooling="mean", **options), stack.mean(0), 1e-12)


@pytest.mark.parametrize(("n", "rate"), [(1500, 0.005), (1500, 0.9)])
def test_rows_beyond_their_lists_and_large_samples(n, rate, rng):
    X = rng.normal(size=(n, 2)) + 20 * rng.integers(3, size=(n, 2))
    D, options = squareform(pdist(X)), {"sampling_rate": rate, "n_graphs": 3, "random_state": 1}
    stack = []
    for sample in draw_samples(3, round(n * rate), n, np.random.default_rng(1)):
        U = squareform(hierarchy.cophenet(hierarchy.linkage(X[sample], "single")))
        a, w = D[:, sample].argmin(axis=1), D[:, sample].min(axis=1)
        stack.append(np.maximum(np.maximum.outer(w, w), U[np.ix_(a, a)]) * (1 - np.eye(n)))
    for given, metric in (X, "euclidean"), (sparse.csr_array(X), "euclidean"), (D, "precomputed"):
        ours = octd(given, metric, pooling="mean", **options)
        np.testing.assert_allclose(ours, np.mean(stack, axis=0), rtol=1e-10)


def test_the_theorems(rng):
    X, n_samples = rng.normal(size=(80, 2)), 4
    options = {"sampling_rate": n_samples / 80, "random_state": 0}
    single = octd(X, n_graphs=1, **options)
    least, mean = octd(X, **options), octd(X, pooling="mean", **options)
    exact = transitive_distance(X, max_order=n_samples + 2)

    assert is_ultrametric(single)
    (sample,) = draw_samples(1, n_samples, 80, np.random.default_rng(0))
    graph = spanning_graph(brute_force(X, X, "euclidean"), sample)
    short_paths = transitive_distance(graph, "precomputed", max_order=n_samples + 2)
    np.testing.assert_array_equal(short_paths, single)

    assert (transitive_distance(X) <= exact).all()
    assert (exact <= least).all()
    assert (least <= mean * (1 + 1e-12)).all()
    assert is_metric(mean)
    assert not is_metric(octd(X, n_graphs=5, **options))


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_the_embedding_is_isometric(scale, rng):
    X = np.vstack([rng.normal(size=(150, 2)), rng.integers(5, size=(100, 2)) + 1000])
    points = ultrametric_embedding(X * scale)
    assert points.shape == (250, 249)
    expected = squareform(transitive_distance(X * scale)) / scale
    np.testing.assert_allclose(pdist(points / scale), expected, rtol=1e-10)


def test_a_single_row():
    assert transitive_distance([[3]]).tolist() == octd([[3]]).tolist() == [[0]]
    assert ultrametric_embedding([[3]]).shape == (1, 0)


def test_octd_is_the_same_on_any_number_of_threads(rng):
    X, results = rng.normal(size=(900, 40)), []
    for threads in 1, 2:
        with threadpool_limits(threads):
            results.append(octd(X, sampling_rate=0.7, n_graphs=9, pooling="mean", random_state=3))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("function", [transitive_distance, ultrametric_embedding, octd])
def test_what_all_refuse(function):
    with pytest.raises(ValueError, match="jeffreys"):
        function([[1, 9], [4, 0.5]], "kl")
    with pytest.raises(MemoryError, match="transitive_clustering"):
        function(np.zeros((3_000_000, 1)))


def test_bad_options():
    X = [[1.0, 0.0], [1.0, 1.0]]
    rates = [("sampling_rate", rate) for rate in (0, 1.5, np.nan, "auto")]
    for name, value in [*rates, ("n_graphs", 0), ("pooling", "max")]:
        with pytest.raises(ValueError, match=name):
            octd(X, **{name: value})
    with pytest.raises(ValueError, match="max_order"):
        transitive_distance(X, max_order=1)
    with pytest.raises(ValueError, match="infinitely far"):
        ultrametric_embedding(X, "jeffreys")
