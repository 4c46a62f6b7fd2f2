import numpy as np
import pandas as pd
import pytest
from catalog import KINDS, MAKERS, brute_force, every_divergence, nasty_rows
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import distance

import bregcore as bc


@every_divergence
@pytest.mark.parametrize("d", [1, 5, 70])
def test_estimates_stay_within_the_promise(name, d, rng):
    divergence = MAKERS[name](d)
    for kind in KINDS:
        rows = nasty_rows(kind, divergence, 330 if d < 70 else 90, d, rng)
        X, Y = rows[: len(rows) * 2 // 3], rows[len(rows) // 3 - 3 :]
        expected = brute_force(X, Y, divergence)
        # A user's own generator is only as exact as the differences of its values.
        noise = 1e-13 * (d + 1) ** 3 * np.abs(rows).max() ** 2 if "user" in name else 0
        result = bc.cdist(X, Y, divergence)
        assert_allclose(result, expected, rtol=1e-10, atol=noise, err_msg=kind)
        assert (result >= 0).all()
        assert not np.diag(result[len(rows) // 3 - 3 :]).any()


@every_divergence
def test_float32_gives_float32(name, rng):
    divergence = MAKERS[name](9)
    X = nasty_rows("near_copies", divergence, 150, 9, rng).astype(np.float32)
    result = bc.cdist(X, X, divergence)
    assert result.dtype == bc.paired(X, X, divergence).dtype == np.float32
    assert_allclose(result, brute_force(X, X, divergence), 1e-5, 1e-10 * ("user" in name))
    assert bc.cdist(X, X.astype(float), divergence).dtype == np.float64


@pytest.mark.parametrize("n", [0, 1, 2, 7, 33, 250])
@pytest.mark.parametrize(
    "metric", ["euclidean", "sqeuclidean", "cosine", "jensenshannon", "chebyshev"]
)
def test_agrees_with_scipy(metric, n, rng):
    X = rng.random((n, 300))
    assert_allclose(bc.pdist(X, metric), distance.pdist(X, metric), rtol=1e-10)
    assert_allclose(bc.cdist(X, X[:9] ** 2, metric), distance.cdist(X, X[:9] ** 2, metric), 1e-10)


@pytest.mark.parametrize("metric", ["euclidean", "kl", "jeffreys", "js", "log_am_gm"])
def test_wide_rows(metric, rng):
    X = rng.random((150, 700))
    X[::7] = X[0] * (1 + 1e-9 * rng.random((22, 700)))
    expected = np.array([bc.paired(np.tile(x, (150, 1)), X, metric) for x in X])
    assert_allclose(bc.cdist(X, X, metric), expected, rtol=1e-10)
    assert_allclose(bc.cdist(X, X[:20], metric), expected[:, :20], rtol=1e-10)
    if metric != "kl":
        assert_allclose(bc.pdist(X, metric), expected[np.triu_indices(150, 1)], rtol=1e-10)


def test_pdist_of_float32_with_an_offset():
    X = np.array([[9000.25, 7000.5], [9000.75, 7000.5], [9000.25, 7000.625]], np.float32)
    assert_allclose(bc.pdist(X), [0.5, 0.125, 0.51538820], rtol=1e-7)


@every_divergence
def test_symmetric_divergences_give_the_same_bits_both_ways(name, rng):
    divergence = MAKERS[name](11)
    X, Y = np.split(nasty_rows("zeros", divergence, 200, 11, rng), 2)
    assert_array_equal(bc.paired(X, Y, divergence), bc.paired(Y, X, divergence.reversed()))


def unaligned(X):
    return np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape)


@pytest.mark.parametrize(
    "layout",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        pd.DataFrame,
        unaligned,
        lambda X: np.repeat(np.repeat(X[::-1], 2, axis=0), 3, axis=1)[::-2, ::3],
        lambda X: X.astype(">f8"),
        lambda X: X.astype(np.float16),
        lambda X: X.astype(np.uint8),
        lambda X: X.astype(object),
    ],
)
def test_any_ordinary_array(layout, rng):
    X = rng.integers(1, 200, (40, 5)).astype(float)
    X.flags.writeable = False
    assert_array_equal(bc.cdist(layout(X), layout(X), "kl"), bc.cdist(X, X, "kl"))
    assert_array_equal(bc.knn(layout(X), None, 3, "kl"), bc.knn(X, None, 3, "kl"))


GOOD = np.ones((3, 2))


def spoiled(value):
    X = GOOD.copy()
    X[2, 1] = value
    return X


@pytest.mark.parametrize(
    ("Y", "metric", "message"),
    [
        (spoiled(np.nan), "kl", r"finite values, but Y\[2, 1\] is nan"),
        (spoiled(np.inf), "euclidean", r"Y\[2, 1\] is inf"),
        (spoiled(-1), "kl", r"non-negative values, but Y\[2, 1\] is -1"),
        (spoiled(0), "itakura_saito", r"positive values, but Y\[2, 1\] is 0.0. Add a floor"),
        (spoiled(0).astype(np.float32), "csiszar", r"Y\[2, 1\] is 0"),
        (spoiled(2), "logistic", r"from 0 to 1, but Y\[2, 1\]"),
        ([[1, 1], [0, 0]], "cosine", r"Y\[1\] is all zeros"),
        (np.ones((3, 4)), "kl", "Y has 4 columns, but X has 2"),
        ([1, 2], "kl", "Y must be 2-D"),
        ([[1, 2], [3]], "kl", "Y must be a rectangular array"),
        ([["a", "b"]], "kl", "real numbers"),
        (GOOD * 1j, "kl", "real numbers"),
        (np.ma.masked_equal(spoiled(7), 7), "kl", "masked"),
        (GOOD, "KL", "Did you mean 'kl'"),
        (GOOD, bc.SquaredMahalanobis(np.eye(3)), "3 columns, but X has 2"),
        (spoiled(-1), bc.Bregman(lambda X: -np.log(X).sum(1), np.negative, abs), r"at Y\[2\]"),
        (GOOD, bc.Bregman(np.square, np.negative, abs), r"F must map shape \(3, 2\) to \(3,\)"),
    ],
)
def test_refusals_name_the_cause(Y, metric, message):
    with pytest.raises(ValueError, match=message):
        bc.cdist(GOOD, Y, metric)


def test_other_refusals():
    with pytest.raises(ValueError, match=r"symmetric.*jeffreys.*js"):
        bc.pdist(GOOD, "kl")
    with pytest.raises(ValueError, match="X has 3 rows, but Y has 1"):
        bc.paired(GOOD, GOOD[:1])
    with pytest.raises(MemoryError, match="Use knn"):
        bc.cdist(np.ones((3_000_000, 1)), np.ones((3_000_000, 1)))
    with pytest.raises(ValueError, match="positive definite"):
        bc.SquaredMahalanobis([[1, 2], [2, 1]])
    with pytest.raises(ValueError, match="greater than 1"):
        bc.Power(1)


@pytest.mark.parametrize("shape", [(900, 1), (900, 5), (700, 20), (3, 900), (130, 110)])
@pytest.mark.parametrize("metric", ["euclidean", "chebyshev", "kl", "jensenshannon"])
@pytest.mark.parametrize("d", [2, 30])
def test_every_shape_of_output(shape, metric, d, rng):
    divergence = bc.get_divergence(metric)
    for kind in "zeros", "tiny", "huge", "grid":
        X, Y = (nasty_rows(kind, divergence, n, d, rng) for n in shape)
        assert_allclose(bc.cdist(X, Y, metric), brute_force(X, Y, metric), rtol=1e-10)
    if divergence.symmetric:
        expected = brute_force(X[:130], X[:130], metric)[np.triu_indices(len(X[:130]), 1)]
        assert_allclose(bc.pdist(X[:130].astype(np.float32), metric), expected, 1e-5, 1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(2, 2), (9, 17), (70_001, 3), (75, 1030)])
def test_fortran_order_and_its_slices(shape, dtype, rng):
    X = rng.random(shape).astype(dtype)
    columns = np.asfortranarray(X)
    assert not bc.paired(columns, X, "chebyshev").any()
    assert not bc.paired(columns[1:, ::-2], X[1:, ::-2], "chebyshev").any()


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "chebyshev", "kl_simplex", "csiszar"])
def test_one_row_against_many_has_the_bits_of_paired(metric, dtype, order, rng):
    X = np.asarray(rng.random((3001, 21)) + 0.01, dtype, order)
    copies = np.tile(X[7], (len(X), 1))
    assert_array_equal(bc.cdist(X[7:8], X, metric)[0], bc.paired(copies, X, metric))
    assert_array_equal(bc.cdist(X, X[7:8], metric)[:, 0], bc.paired(X, copies, metric))
    assert_array_equal(bc.paired(X, copies, metric), bc.paired(pd.DataFrame(X), copies, metric))
    X[2999, 20] = np.nan
    for function, other in (bc.cdist, X[:1]), (bc.paired, copies):
        with pytest.raises(ValueError, match=r"Y\[2999, 20\] is nan"):
            function(other, X, metric)


@pytest.mark.parametrize("metric", ["sqeuclidean", "cosine", "chebyshev"])
def test_every_width_around_the_ends_of_a_vector(metric, rng):
    for d in range(1, 19):
        X = rng.normal(size=(19, d))
        expected = distance.cdist(X[:2], X, metric)
        for rows in X, np.asfortranarray(X):
            assert_allclose(bc.cdist(X[:2], rows, metric), expected, atol=1e-14)


def test_roots_of_equal_rows_and_of_squares_that_underflow(rng):
    X = rng.integers(2, size=(200, 1)) * 1.0
    for small in 0, 1e-200:
        X[150:] = rng.integers(2, size=(50, 1)) * small
        assert_allclose(bc.cdist(X, X), np.abs(X - X.T), rtol=1e-15)


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("kind", ["normal", "clusters", "signs"])
def test_float32_products_stay_within_the_promise(kind, metric, rng):
    X = rng.normal(size=(333, 301))
    if kind == "clusters":
        X = X[rng.integers(3, size=333)] + 0.01 * X
    if kind == "signs":  # equal products, whose roundings can all go one way
        X = np.sign(X) * 1.1
    # Pairs on either side of the guards, an outlier and a row that is nearly zero.
    X[200:240] = X[:40] * np.where(np.arange(301) < 2 * np.arange(40)[:, None], -1, 1)
    X[50], X[51] = X[50] * 1e30, X[51] * 1e-30
    X = X.astype(np.float32)
    expected = bc.cdist(X.astype(float), X, metric)
    assert_allclose(bc.cdist(X[:205], X, metric), expected[:205], rtol=1e-5)
    assert_allclose(bc.pdist(X, metric), expected[np.triu_indices(333, 1)], rtol=1e-5)
