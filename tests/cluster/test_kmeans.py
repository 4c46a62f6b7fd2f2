import pickle
from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from catalog import MAKERS, brute_force, every_kind, nasty_rows
from scipy import sparse
from sklearn import metrics
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

import bregcore as bc
from bregcore._kernels.pairwise import measure_all
from bregcore.centers import centroid
from bregcore.cluster import kmeans, silhouette_score

with_centers = pytest.mark.parametrize("name", [name for name in MAKERS if name != "chebyshev"])


def to_centers(X, result):
    """By the direct form. Centres are points, so they are not smoothed or scaled again."""
    divergence = result.divergence
    rows = divergence.prepare(np.ascontiguousarray(X, float))
    values = np.empty((len(X), len(result.centers)))
    measure_all(divergence.form, rows, divergence.tabulate(result.centers.astype(float)), values)
    return values


def assert_exact(X, result, weights=1.0):
    values = to_centers(X, result)
    np.testing.assert_array_equal(result.labels, values.argmin(axis=1))
    assert result.inertia == pytest.approx((weights * values.min(axis=1)).sum(), rel=1e-12, abs=0)
    assert len(np.unique(result.labels)) == len(result.centers)


def blobs(rng, n, d, k=8):
    return rng.uniform(0.1, 0.8, (k, d))[rng.integers(k, size=n)] * rng.uniform(0.8, 1.2, (n, d))


@with_centers
def test_centres_are_the_centroids_of_their_nearest_rows(name, rng):
    metric, X, weights = MAKERS[name](5), blobs(rng, 700, 5), rng.random(700)
    result = kmeans(X, 4, metric, sample_weight=weights, tol=1e-10, random_state=0)
    assert result.converged
    assert_exact(X, result, weights)
    np.testing.assert_array_equal(result.predict(X), result.labels)
    for label, center in enumerate(result.centers):
        own = result.labels == label
        expected = centroid(X[own], metric, sample_weight=weights[own])
        np.testing.assert_allclose(center, expected, rtol=1e-5)


@with_centers
@every_kind
def test_labels_are_exact_on_nasty_rows(name, kind, rng):
    metric = MAKERS[name](7)
    if kind in ("huge", "tiny") and metric.squared().degree == 2:
        pytest.skip("the oracle is out of range; see test_units_change_nothing")
    X = nasty_rows(kind, metric, 500, 7, rng)
    try:
        result = kmeans(X, 5, metric, max_iter=3, n_init=1, random_state=0)
    except ValueError as error:  # the objective is out of range, or infinite
        assert kind not in ("plain", "grid", "near_copies"), error
        assert any(cause in str(error) for cause in ("overflows", "distinct", "finite"))
    else:
        assert_exact(X, result)


@pytest.mark.parametrize("name", ["euclidean", "mahalanobis", "jensen_power"])
@pytest.mark.parametrize("power", [-660, -520, 660])
@pytest.mark.parametrize("layout", [np.array, sparse.csr_array, da.from_array])
def test_units_change_nothing(name, power, layout, rng):
    """Not even where the divergences themselves underflow or overflow."""
    X, metric = blobs(rng, 60, 3), MAKERS[name](3)
    rows, options = layout(np.ldexp(X, power)), {"max_iter": 3, "random_state": 0}
    expected, result = (kmeans(each, 4, metric, init="k-means++", **options) for each in (X, rows))
    np.testing.assert_array_equal(result.labels, expected.labels)
    np.testing.assert_array_equal(result.predict(rows), expected.labels)
    np.testing.assert_allclose(np.ldexp(result.centers, -power), expected.centers, rtol=1e-9)
    with np.errstate(over="ignore"):
        inertia = np.ldexp(expected.inertia, int(power * result.divergence.degree))
    assert result.inertia == pytest.approx(inertia, rel=1e-9, abs=1e-320)


def test_one_row_whose_square_overflows():
    result = kmeans([[1], [2], [9], [1e200]], 3, init=[[0], [8], [1e199]])
    assert (result.centers.ravel().tolist(), result.inertia) == ([1.5, 9, 1e200], 0.5)


@pytest.mark.parametrize("metric", ["sqeuclidean", bc.Power(3)])
@pytest.mark.parametrize("huge", [1e250, 1e295, np.finfo(float).max])
def test_a_huge_row_leaves_the_others_their_digits(metric, huge, rng):
    X = blobs(rng, 60, 2)
    expected = kmeans(X, 2, metric, init=X[:2])
    result = kmeans([*X, [huge, 0]], 3, metric, init=[*X[:2], [huge, 0]])
    np.testing.assert_allclose(result.centers, [*expected.centers, [huge, 0]], rtol=1e-12)
    assert result.inertia == pytest.approx(expected.inertia, rel=1e-12)
    np.testing.assert_array_equal(result.predict(X), expected.labels)


@pytest.mark.parametrize(("unit", "constant"), [(1e-200, 1), (1, 1e300)])
@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_a_constant_column_changes_nothing(unit, constant, layout, rng):
    X = blobs(rng, 60, 2)
    rows = layout(np.column_stack([X * unit, np.full(60, constant)]))
    labels = kmeans(X, 3, random_state=0).labels
    result = kmeans(rows, 3, random_state=0)
    np.testing.assert_array_equal(result.labels, labels)
    np.testing.assert_array_equal(result.predict(rows), labels)
    score = silhouette_score(X, labels, "sqeuclidean")
    assert silhouette_score(rows, labels, "sqeuclidean") == pytest.approx(score)


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean"])
@pytest.mark.parametrize("unit", [1e-300, 2.0**-1070])
@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_silhouette_of_tiny_differences_beside_a_large_column(metric, unit, layout, rng):
    """Two groups of two clusters each. The groups are too far apart to matter."""
    X, labels = rng.integers(16, size=(40, 2)), np.arange(40) % 4
    rows = layout(np.column_stack([X * unit, 1 + labels // 2]))
    expected = metrics.silhouette_score(np.c_[X, 1000 * (labels // 2)], labels, metric=metric)
    assert silhouette_score(rows, labels, metric) == pytest.approx(expected, rel=1e-9)


def test_silhouette_refuses_what_underflows(rng):
    with pytest.raises(ValueError, match="underflows"):
        silhouette_score(
            rng.random((9, 2)) - 800, np.arange(9) % 2, bc.JensenBregman("exponential")
        )
    assert silhouette_score(np.ones((9, 2)), np.arange(9) % 2) == 0


@pytest.mark.parametrize("init", ["k-means++", "k-means||", "random"])
@pytest.mark.parametrize(
    ("metric", "unit", "offset", "cause"),
    [
        ("sqeuclidean", [1e-300, 0], [0, 1], "underflows"),
        ("exponential", 1, -800, "underflows"),
        ("exponential", 1, -738, "underflows"),
        ("exponential", 1, 800, "overflows"),
    ],
)
def test_rows_out_of_range_are_refused_for_that(init, metric, unit, offset, cause, rng):
    with pytest.raises(ValueError, match=cause):
        kmeans(rng.normal(size=(40, 2)) * unit + offset, 3, metric, init=init, random_state=0)


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_js_where_all_centres_are_about_as_far(layout, rng):
    X = rng.random((400, 90))[rng.integers(400, size=900)]
    result = kmeans(layout(X), 12, "js", max_iter=3, random_state=0)
    assert_exact(X, result)
    twins = replace(result, centers=np.vstack([result.centers] * 2))
    np.testing.assert_array_equal(twins.predict(layout(X)), result.labels)


@pytest.mark.parametrize("metric", ["sqeuclidean", "kl", "reverse_itakura_saito", "jeffreys", "js"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_skipping_changes_nothing(metric, dtype, rng):
    """One iteration at a time starts with no bounds, so it skips no row."""
    X = blobs(rng, 5000, 12, 30).astype(dtype).astype(float)
    centers = X[:40]
    result = kmeans(X, 40, metric, init=centers, max_iter=12, tol=0)
    for _ in range(12):
        centers = kmeans(X, 40, metric, init=centers, max_iter=1, tol=0).centers
    np.testing.assert_array_equal(result.centers, centers)
    rounded = kmeans(X.astype(dtype), 40, metric, init=X[:40], max_iter=12, tol=0)
    assert rounded.centers.dtype == dtype
    assert_exact(X, rounded)


@pytest.mark.parametrize(("metric", "d"), [("js", 3), ("js", 12), ("log_am_gm", 3)])
@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_skipping_by_the_triangle_inequality_changes_nothing(metric, d, layout, rng):
    X = rng.uniform(0.1, 1, (250, d))
    centers = X[:3] / 4 + 0.7
    result = kmeans(layout(X), 3, metric, init=centers, max_iter=12, tol=0)
    assert_exact(X, result)
    for _ in range(12):
        centers = kmeans(layout(X), 3, metric, init=centers, max_iter=1, tol=0).centers
    np.testing.assert_array_equal(result.centers, centers)


@pytest.mark.parametrize("metric", ["sqeuclidean", "cosine", "kl", "itakura_saito", "reverse_kl"])
@pytest.mark.parametrize("kind", ["plain", "weights", "zeros", "spread", "constant"])
@pytest.mark.parametrize("d", [3, 11])
def test_running_sums_follow_whole_passes(metric, kind, d, rng):
    """The last iteration of a call sums all rows, so one at a time keeps no running sums."""
    X, weights = rng.gamma(1, size=(3001, d)), None
    if kind == "weights":
        weights = rng.integers(0, 2, len(X)) * 10 ** rng.uniform(-20, 0, len(X))
    elif kind == "zeros" and metric != "itakura_saito":
        X[:, 0] *= rng.random(len(X)) < 0.003
    elif kind == "spread":
        X[:, 0] = 10 ** (7 * rng.normal(size=len(X)))
    elif kind == "constant" and metric != "cosine":
        X[:, 0] = 1e20 / 3
    options = {"sample_weight": weights, "tol": 0, "method": "lloyd"}
    centers = X[:5] + 0.1
    result = kmeans(X, 5, metric, init=centers, max_iter=15, **options)
    for _ in range(result.n_iter):
        centers = kmeans(X, 5, metric, init=centers, max_iter=1, **options).centers
    np.testing.assert_array_equal(result.centers, centers)


def test_agrees_with_scikit_learn(rng):
    X, weights = rng.normal(size=(3000, 6)), rng.random(3000)
    theirs = KMeans(11, init=X[:11], n_init=1, max_iter=15, tol=0).fit(X, sample_weight=weights)
    ours = kmeans(X, 11, "euclidean", init=X[:11], max_iter=15, tol=0, sample_weight=weights)
    np.testing.assert_array_equal(ours.labels, theirs.labels_)
    np.testing.assert_allclose(ours.centers, theirs.cluster_centers_, atol=1e-12)
    assert ours.inertia == pytest.approx(theirs.inertia_)
    assert (ours.n_iter, ours.converged) == (15, False)


@pytest.mark.parametrize("name", ["jeffreys", "symmetrized_burg", "symmetrized_user", "log_am_gm"])
def test_the_objective_never_rises(name, rng):
    metric, X = MAKERS[name](4), rng.gamma(2, size=(300, 4))
    inertias = [kmeans(X, 5, metric, init=X[:5], max_iter=t, tol=0).inertia for t in range(1, 8)]
    assert (np.diff(inertias) <= 1e-12 * inertias[0]).all()


def test_ties_go_to_the_lowest_index():
    grid = np.indices((64, 64)).reshape(2, -1).T
    result = kmeans([[0, 0], [0, 62], [62, 0], [62, 62]], 4, random_state=0)
    expected = brute_force(grid, result.centers, "sqeuclidean").argmin(axis=1)
    np.testing.assert_array_equal(result.predict(grid), expected)


def test_ties_with_no_lift_go_to_the_lowest_index():
    grid = 2.0 ** np.indices((41, 41)).reshape(2, -1).T
    result = kmeans(grid[[0, 40, -41, -1]], 4, "log_am_gm", random_state=0)
    np.testing.assert_array_equal(result.predict(grid), to_centers(grid, result).argmin(axis=1))


def test_weights_act_as_copies(rng):
    X, copies = blobs(rng, 200, 3), rng.integers(0, 4, 200)
    weighted = kmeans(X, 3, "reverse_kl", init=X[:3], sample_weight=copies)
    repeated = kmeans(np.repeat(X, copies, axis=0), 3, "reverse_kl", init=X[:3])
    np.testing.assert_allclose(weighted.centers, repeated.centers)
    assert weighted.inertia == pytest.approx(repeated.inertia)


def test_empty_clusters_are_refilled(rng):
    X = blobs(rng, 300, 3)
    assert_exact(X, kmeans(X, 9, "kl", init=np.full((9, 3), 50.0), max_iter=1))


def test_restarts_keep_the_best(rng):
    X = rng.random((400, 2))
    inertias = [kmeans(X, 12, n_init=count, random_state=3).inertia for count in (1, 3, 9)]
    assert inertias == sorted(inertias, reverse=True)
    assert inertias[-1] < inertias[0]


@with_centers
def test_as_many_clusters_as_distinct_rows(name):
    X = np.repeat([[0.1, 0.1], [0.4, 0.5], [0.4, 0.7]], [3, 2, 1], axis=0)
    assert kmeans(X, 3, MAKERS[name](2), random_state=0).inertia == 0
    for init in "k-means++", "k-means||", "random", X[:4]:
        with pytest.raises(ValueError, match="only 3 distinct rows"):
            kmeans(X, 4, MAKERS[name](2), init=init, random_state=0)


@pytest.mark.parametrize("metric", ["js", "jensenshannon", bc.JensenBregman(bc.Power(3))])
def test_kernel_method(metric, rng):
    X, weights = blobs(rng, 1300, 4), rng.random(1300)
    result = kmeans(X, 5, metric, method="kernel", tol=0, sample_weight=weights, random_state=0)
    own = to_centers(X, result)[np.arange(len(X)), result.labels]
    assert result.inertia == pytest.approx(weights @ own)
    first = result.labels == 0
    expected = centroid(X[first], metric, sample_weight=weights[first])
    np.testing.assert_allclose(result.centers[0], expected, rtol=1e-8)
    if result.divergence.has_metric_root:
        K = result.divergence.kernel(X)
        shares = np.eye(5)[result.labels] * weights[:, None]
        shares /= shares.sum(axis=0)
        distances = np.diag(shares.T @ K @ shares) - 2 * K @ shares
        np.testing.assert_array_equal(distances.argmin(axis=1), result.labels)


def test_kernel_method_with_sums_that_do_not_fit(rng, monkeypatch):
    X = blobs(rng, 300, 2)
    expected = kmeans(X, 9, "js", method="kernel", random_state=0)
    monkeypatch.setattr("bregcore.cluster.kernel._KEPT_VALUES", 5 * len(X))
    monkeypatch.setattr("bregcore.cluster.kernel._GROUP_VALUES", 2 * len(X))
    result = kmeans(X, 9, "js", method="kernel", random_state=0)
    np.testing.assert_array_equal(result.labels, expected.labels)
    assert result.n_iter == expected.n_iter > 2


@pytest.mark.parametrize("metric", ["sqeuclidean", "js", "kl"])
def test_same_bits_on_any_threads(metric, rng):
    X = blobs(rng, 14_000, 10) * (rng.random((14_000, 10)) < 0.9)
    results = []
    for threads in 1, 2:
        with threadpool_limits(threads):
            results.append(
                pickle.dumps(kmeans(X, 20, metric, max_iter=4, n_init=1, random_state=0))
            )
    assert results[0] == results[1]


def test_layouts_and_pickling(rng):
    X = rng.integers(1, 250, (120, 9)).astype(np.uint8)[::-2, ::3]
    expected = kmeans(np.array(X, float), 3, "kl", random_state=0)
    for variant in X, X.tolist(), np.asfortranarray(X, ">f8"):
        result = pickle.loads(pickle.dumps(kmeans(variant, 3, "kl", random_state=0)))
        np.testing.assert_array_equal(result.centers, expected.centers)
        np.testing.assert_array_equal(result.predict(variant), expected.labels)
    assert expected.predict(np.empty((0, 3))).shape == (0,)
    with pytest.raises(ValueError, match="X has 2 columns"):
        expected.predict([[1, 2]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 0}, "n_clusters must be at least 1"),
        ({"n_clusters": 4}, "only 3 rows"),
        ({"X": [[1, 2], [3, np.nan]]}, r"X\[1, 1\] is nan"),
        ({"sample_weight": [1, -1, 1]}, r"sample_weight\[1\] is -1"),
        ({"sample_weight": [0, 0, 1]}, "only 1 distinct rows of positive weight"),
        ({"init": [[1, 1], [1, -1]]}, r"init\[1, 1\] is -1"),
        ({"init": [[1, 1]]}, "init must have shape"),
        ({"init": "best"}, "init must be one of"),
        ({"tol": -1}, "tol"),
        ({"max_iter": 0}, "max_iter"),
        ({"n_init": 0}, "n_init"),
        ({"method": "kernel"}, "Jensen family"),
        ({"method": "hartigan", "metric": "js"}, "hartigan"),
        ({"metric": "chebyshev"}, "no centre step"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        kmeans(**{"X": [[1, 2], [3, 4], [5, 9]], "n_clusters": 2, "metric": "kl"} | options)
