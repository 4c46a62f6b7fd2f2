"""k-means on rows with zeros, and on rows that are sparse, mapped or in Dask."""

import dask.array as da
import numpy as np
import pytest
from catalog import MAKERS
from scipy import sparse, special

import bregcore as bc
from bregcore.centers import centroid
from bregcore.cluster import Clustering, kmeans, silhouette_score

ALLOWING_ZEROS = [
    name
    for name, make in MAKERS.items()
    if make(3).domain.least <= 0 and "user" not in name and name != "chebyshev"
]


def counts(rng, n=300, d=40):
    X = rng.poisson(rng.dirichlet(np.full(d, 0.2), 4)[rng.integers(4, size=n)] * 12)
    return X[X.any(axis=1)] * rng.uniform(0.02, 0.04, (1, d))


def real_counts(data):
    if "X" in data:
        return sparse.csr_array(data["X"])
    return sparse.csr_array((data["data"], data["indices"], data["indptr"]), tuple(data["shape"]))


@pytest.mark.parametrize(("name", "of_the_classes"), [("bow_pcmac", 6585.9), ("hmp_otu", 2751.1)])
@pytest.mark.parametrize("seed", range(3))
def test_defaults_match_the_true_classes(name, of_the_classes, seed, dataset):
    result = kmeans(real_counts(dataset(name)), 2, "kl_simplex", random_state=seed)
    assert result.inertia <= of_the_classes
    assert set(result.labels) == {0, 1}


@pytest.mark.parametrize(
    ("name", "copies", "starts"), [("bow_pcmac", 1, 10), ("hmp_otu", 1, 10), ("hmp_otu", 5, 5)]
)
def test_default_starts_among_zeros(name, copies, starts, dataset, capsys):
    X = sparse.vstack([real_counts(dataset(name))] * copies)
    kmeans(X, 2, "kl_simplex", max_iter=1, random_state=0, progress=True)
    assert f"start {starts} " in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize("metric", ["kl", "kl_simplex", "logistic"])
@pytest.mark.parametrize(("k", "kind"), [(2, "plain"), (18, "plain"), (4, "offset"), (4, "wide")])
def test_no_single_move_gains(metric, k, kind, rng, monkeypatch):
    """An offset and a wide range are beyond the float32 prices, whose error bound must show it."""
    monkeypatch.setattr("bregcore.cluster.hartigan._BATCH_ROWS", 7)
    X = counts(rng, 30, 25)
    if kind == "offset":
        X = np.column_stack([X / 1e5, np.full(len(X), 0.9)])
    elif kind == "wide":
        X = X * np.where(np.arange(25) % 2, 10 ** rng.uniform(-45, 0, 25), 1)
    points, weights = bc.get_divergence(metric).scale(X), rng.uniform(1, 3, len(X))

    def objective(labels):
        shares = np.eye(k)[labels].T * weights
        means = shares @ points / np.maximum(shares.sum(axis=1, keepdims=True), 1e-9)
        return weights @ bc.paired(points, means[labels], metric)

    result = kmeans(X, k, metric, sample_weight=weights, n_init=1, tol=0, random_state=0)
    assert result.inertia == pytest.approx(objective(result.labels))
    for row, label in np.ndindex(len(X), k):
        moved = np.where(np.arange(len(X)) == row, label, result.labels)
        assert objective(moved) >= result.inertia * (1 - 1e-9)


@pytest.mark.parametrize("start", [[1, 0], [1, 4]])
def test_js_does_not_freeze_on_a_zero(start):
    result = kmeans([[1, 0], [1, 4], [1, 4], [1, 4]], 1, "js", init=[start])
    assert result.inertia == pytest.approx(1.125, abs=5e-4)


@pytest.mark.parametrize("metric", ["reverse_kl_simplex", "jeffreys"])
def test_no_finite_objective(metric):
    with pytest.raises(ValueError, match="smoothing="):
        kmeans(np.eye(3), 2, metric)
    with pytest.raises(ValueError, match="smoothing="):
        centroid(np.eye(3), metric)


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_rows_at_infinity_go_by_mass_then_by_the_finite_part(layout):
    centers = np.array([[0, 0, 1, 1.0], [9, 0, 9, 9], [1, 0, 1, 1], [0, 1, 1, 1]])
    result = Clustering(centers, np.arange(4), 0.0, 0, True, bc.get_divergence("kl"))
    assert result.predict(layout([[2, 1, 1, 1], [8, 1, 8, 8], [1, 2, 1, 1]])).tolist() == [2, 1, 3]


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
@pytest.mark.parametrize("metric", ["kl", "reverse_kl", "jeffreys", "logistic"])
def test_rows_at_infinity_go_as_if_zeros_were_tiny(layout, metric, rng):
    X, centers = (rng.choice([0, 0.25, 0.5, 0.75, 1], (n, 6)) for n in (200, 11))
    centers *= np.where(centers < 1, rng.choice([0.5, 1], centers.shape), 1)
    result = Clustering(centers, np.arange(11), 0.0, 0, True, bc.get_divergence(metric))
    x, c = X[:, None], centers[None]
    if metric == "logistic":
        x, c = np.dstack([x, 1 - x]), np.dstack([c, 1 - c])
    sides = {"reverse_kl": [(c, x)], "jeffreys": [(x, c), (c, x)]}.get(metric, [(x, c)])
    values = sum(np.where(b > 0, special.kl_div(a, b), 1e4 * a).sum(axis=2) for a, b in sides)
    chosen = values[np.arange(200), result.predict(layout(X))]
    np.testing.assert_allclose(chosen, values.min(axis=1), rtol=1e-12)


@pytest.mark.parametrize("name", [*ALLOWING_ZEROS, "reverse_smoothed", "jensen_smoothed"])
def test_sparse_rows_give_the_dense_answer(name, rng):
    smoothed, X = bc.KullbackLeibler(0.01, True), counts(rng, 200, 30)
    others = {
        "reverse_smoothed": smoothed.reversed(),
        "jensen_smoothed": bc.JensenBregman(smoothed),
    }
    metric = others.get(name) or MAKERS[name](30)
    if name in ("jeffreys", "symmetrized_kl", "reverse_kl_simplex"):  # finite on equal supports
        X = np.where(np.arange(30) % 3, 0, X + rng.random(X.shape))
    options = {"sample_weight": rng.integers(0, 3, len(X)), "n_init": 1, "random_state": 0}
    options["max_iter"] = 8
    expected, result = (kmeans(rows, 3, metric, **options) for rows in (X, sparse.coo_array(X)))
    np.testing.assert_array_equal(result.labels, expected.labels)
    np.testing.assert_allclose(result.centers, expected.centers, rtol=1e-6, atol=1e-12)
    assert result.inertia == pytest.approx(expected.inertia, rel=1e-9)
    np.testing.assert_allclose(centroid(sparse.csc_array(X), metric), centroid(X, metric), 1e-6)


@pytest.mark.parametrize("metric", ["sqeuclidean", "cosine", "kl_simplex", "logistic", "js"])
def test_unused_columns_change_nothing(metric, rng):
    X, wide = counts(rng, 80, 20).astype(np.float32), np.zeros((80, 200), np.float32)
    wide[:, 5::10] = X
    expected = kmeans(X, 3, metric, n_init=1, random_state=0)
    result = kmeans(sparse.csr_array(wide), 3, metric, n_init=1, random_state=0)
    np.testing.assert_array_equal(result.labels, expected.labels)
    np.testing.assert_allclose(result.centers[:, 5::10], expected.centers, 1e-4, 1e-9)
    assert result.centers.dtype == np.float32
    assert np.count_nonzero(result.centers) == np.count_nonzero(expected.centers)
    seeds, indices = bc.kmeans_plusplus(sparse.csr_array(wide), 3, "js", random_state=0)
    np.testing.assert_array_equal(seeds, wide[indices])


def test_sparse_silhouette(rng):
    X = counts(rng)
    labels = rng.integers(3, size=len(X))
    expected = silhouette_score(X, labels, "jensenshannon")
    assert silhouette_score(sparse.csr_array(X), labels, "jensenshannon") == pytest.approx(expected)
    with pytest.raises(ValueError, match="labels must be of one type"):
        silhouette_score(X[:4], ["a", None, "a", None])


@pytest.mark.parametrize("metric", ["sqeuclidean", "kl_simplex", "js"])
@pytest.mark.parametrize("init", ["k-means++", "k-means||"])
@pytest.mark.parametrize("storage", ["map", "dask"])
def test_blocks_give_the_answer_in_memory(metric, init, storage, rng, tmp_path, monkeypatch):
    X = counts(rng)
    monkeypatch.setattr("bregcore._rows.intake._SMALL_MAP", 0)
    monkeypatch.setattr("bregcore._rows.blocks._BLOCK_VALUES", 5000)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    rows = mapped if storage == "map" else da.from_array(X, chunks=(130, 25))
    options = {"init": init, "n_init": 1, "sample_weight": rng.random(len(X)), "random_state": 0}
    expected, result = (kmeans(each, 4, metric, max_iter=9, **options) for each in (X, rows))
    np.testing.assert_array_equal(result.labels, expected.labels)
    np.testing.assert_array_equal(result.predict(rows), expected.labels)
    np.testing.assert_allclose(result.centers, expected.centers, rtol=1e-7, atol=1e-12)
