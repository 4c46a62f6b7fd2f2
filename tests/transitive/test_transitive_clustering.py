import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

import bregcore as bc
from bregcore.transitive import transitive_clustering, transitive_distance


def cluster(X, k, *args, **options):
    return transitive_clustering(X, k, *args, random_state=0, **options)


@pytest.fixture
def moons():
    return make_moons(400, noise=0.05, random_state=0)


@pytest.mark.parametrize("svd", [True, False])
@pytest.mark.parametrize("pooling", ["min", "mean"])
@pytest.mark.parametrize("rate", [0.4, 1, "auto"])
def test_both_algorithms_follow_shapes(moons, svd, pooling, rate):
    X, classes = moons
    result = cluster(X, 2, sampling_rate=rate, pooling=pooling, svd=svd)
    assert adjusted_rand_score(classes, result.labels) == 1
    assert result.embedding.shape == (400, 2 if svd else 400)
    assert result.sampling_rate == min(result.scores, key=result.scores.get)
    assert rate in ("auto", result.sampling_rate)


def test_the_papers_embeddings():
    X = make_blobs(200, centers=3, cluster_std=0.4, random_state=1)[0]
    D = transitive_distance(X)
    np.testing.assert_allclose(cluster(X, 3, sampling_rate=1, svd=False).embedding, D, rtol=1e-6)
    U = np.linalg.svd(D)[0][:, :3]
    U /= np.linalg.norm(U, axis=1, keepdims=True)
    ours = cluster(X, 3, sampling_rate=1, refine=False).embedding
    np.testing.assert_allclose(ours @ ours.T, U @ U.T, atol=1e-5)


def test_the_rate_suits_the_data(rng):
    turns = np.linspace(2, 12, 150)
    arm = np.column_stack([turns * np.cos(turns), turns * np.sin(turns)])
    spirals = cluster(np.vstack([arm, -arm]), 2)
    assert spirals.labels.tolist() == [0] * 150 + [1] * 150
    X, classes = make_blobs(2000, centers=[[0, 0], [4, 0]], random_state=0)
    touching = cluster(X, 2)
    assert adjusted_rand_score(classes, touching.labels) > 0.8
    assert touching.sampling_rate < spirals.sampling_rate


def test_new_rows(moons):
    X, classes = moons
    result = cluster(X[:300], 2)
    expected = result.labels.copy()
    new = X[300:].copy()
    np.testing.assert_array_equal(result.predict(X[:300]), expected)
    X[:] = 1
    result = pickle.loads(pickle.dumps(result))
    assert adjusted_rand_score(classes, np.append(expected, result.predict(new))) == 1
    assert result.predict(np.empty((0, 2))).shape == (0,)
    with pytest.raises(ValueError, match="3 columns"):
        result.predict([[1, 2, 3]])


def test_precomputed(moons):
    X, new = moons[0][:300], moons[0][300:]
    direct, given = cluster(X, 2), cluster(bc.cdist(X, X), 2, "precomputed")
    np.testing.assert_array_equal(given.labels, direct.labels)
    np.testing.assert_array_equal(given.predict(bc.cdist(new, X)), direct.predict(new))


@pytest.mark.parametrize("metric", ["cosine", "jensenshannon"])
def test_sparse_counts(metric, rng):
    classes = np.arange(450) % 3
    X = rng.poisson(0.02 + 0.8 * (np.arange(120) // 40 == classes[:, None]))
    result = cluster(sparse.csr_array(X), 3, metric)
    np.testing.assert_array_equal(result.labels, classes)
    np.testing.assert_array_equal(result.predict(X[:9]), classes[:9])
    np.testing.assert_array_equal(cluster(X, 3, metric).predict(sparse.csr_array(X)), classes)


def test_large_inputs_use_landmarks_and_a_subsample():
    X, classes = make_moons(150_000, noise=0.05, random_state=0)
    result = cluster(X.astype(np.float32), 2, sampling_rate=0.05, n_graphs=20)
    assert (len(result.fitted), len(result.landmarks)) == (10_000, 128)
    assert adjusted_rand_score(classes, result.labels) > 0.999
    assert result.embedding.shape == (150_000, 2) and result.embedding.dtype == np.float32
    np.testing.assert_array_equal(result.predict(X[::50]), result.labels[::50])


@pytest.mark.parametrize(("scale", "offset"), [(1e-200, 0), (1e200, 0), (1, 1e9)])
def test_any_range(moons, scale, offset):
    assert adjusted_rand_score(moons[1], cluster(moons[0] * scale + offset, 2).labels) == 1


def test_groups_at_infinity(rng):
    classes = np.arange(90) % 3
    X = rng.uniform(1, 2, (90, 3)) * (1 - np.eye(3)[classes])
    np.testing.assert_array_equal(cluster(X, 3, "jeffreys").labels, classes)


@pytest.mark.parametrize(
    "sizes", [(1,), (1, 1), (2, 2), (3, 2, 1), (26, 2, 2), (300, 5, 5, 40), (900, 3, 3, 3)]
)
@pytest.mark.parametrize("spread", [0, 0.01])
def test_tiny_and_unequal_clusters(sizes, spread, rng):
    classes = np.repeat(np.arange(len(sizes)), sizes)
    X = np.sqrt(classes)[:, None] + spread * rng.normal(size=(len(classes), 2))
    np.testing.assert_array_equal(cluster(X, len(sizes)).labels, classes)


def test_a_lone_outlier_is_no_cluster(moons):
    labels = cluster(np.vstack([moons[0], [0, 4]]), 2).labels
    assert adjusted_rand_score(moons[1], labels[:-1]) == 1


@pytest.mark.parametrize("remote", [1e3, 1e9, 1e60])
@pytest.mark.parametrize("options", [{}, {"refine": False}, {"svd": False}, {"pooling": "mean"}])
def test_a_remote_cluster_does_not_drown_the_others(remote, options, rng):
    X = rng.random((180, 3)) + np.repeat([0, 3, remote], 60)[:, None]
    labels = cluster(X, 3, sampling_rate=0.2, **options).labels
    np.testing.assert_array_equal(labels, np.arange(180) // 60)


def test_blobs_that_overlap_in_many_columns():
    X, classes = make_blobs(900, 40, centers=5, cluster_std=8, random_state=0)
    assert adjusted_rand_score(classes, cluster(X, 5).labels) > 0.93


def test_a_small_clear_group_beats_halving_a_large_one(dataset):
    otu = dataset("hmp_otu")
    labels = cluster(sparse.csr_array(otu["X"]), 2, "jensenshannon").labels
    assert adjusted_rand_score(otu["y"], labels) > 0.95


def test_clustering_is_the_same_on_any_number_of_threads(rng):
    X, results = rng.normal(size=(1200, 6)), []
    for threads in 1, 2:
        with threadpool_limits(threads):
            results.append(cluster(X, 4, n_graphs=12))
    np.testing.assert_array_equal(results[0].embedding, results[1].embedding)
    np.testing.assert_array_equal(results[0].labels, results[1].labels)


def test_progress(moons, capsys):
    cluster(moons[0], 2, sampling_rate=1)
    assert capsys.readouterr() == ("", "")
    cluster(moons[0], 2, sampling_rate=1, progress=True)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("k", "options", "message"),
    [
        (0, {}, "n_clusters"),
        (7, {}, "only 6 rows"),
        (4, {}, "only 3 distinct rows"),
        (2, {"metric": "kl"}, "jeffreys"),
        (2, {"sampling_rate": "best"}, 'sampling_rate must be "auto"'),
        (2, {"n_graphs": 0}, "n_graphs"),
        (2, {"pooling": "max"}, "pooling"),
    ],
)
def test_clustering_refusals(k, options, message):
    with pytest.raises(ValueError, match=message):
        cluster([[1, 1]] * 3 + [[4, 5]] * 2 + [[4, 7]], k, **options)


def test_the_suites_hard_shapes(dataset):
    suite = dataset("clustering_suite")
    for name in "fcps.chainlink", "sipu.spiral", "sipu.jain", "sipu.r15", "graves.ring_noisy":
        X, classes = suite[f"{name}.X"], suite[f"{name}.y"]
        labels = cluster(X, classes.max()).labels
        assert adjusted_rand_score(classes[classes > 0], labels[classes > 0]) > 0.95, name
