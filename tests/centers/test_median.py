"""The geometric median against its optimality condition and known answers."""

import numpy as np
import pytest

from bregcore import geometric_median


def residual(X, weights, point):
    """The length of the shortest subgradient, which is 0 at the median."""
    gaps = X - point
    gaps /= np.abs(gaps).max() or 1
    lengths = np.linalg.norm(gaps, axis=1)
    away = lengths > 0
    pull = np.linalg.norm(weights[away] / lengths[away] @ gaps[away])
    return max(pull - weights[~away].sum(), 0) / weights.sum()


SHAPES = {
    "plain": lambda X: X,
    "thin": lambda X: X[:, :1] + 1e-5 * X,
    "line": lambda X: X[:, :1] * np.arange(1, X.shape[1] + 1),
    "grid": np.round,
    "outlier": lambda X: np.vstack([1e25 * X[:1], X[1:]]),
    "clusters": lambda X: X + 1e3 * (np.arange(len(X)) % 2)[:, None],
    "huge": lambda X: 1e300 * X,
    "tiny": lambda X: 1e-300 * X,
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("weighted", [False, True])
def test_is_optimal(shape, weighted, rng):
    for n, d in (1, 3), (2, 2), (3, 2), (4, 3), (50, 1), (500, 2), (200, 37):
        X = SHAPES[shape](rng.normal(size=(n, d)))
        weights = rng.random(n) if weighted else np.ones(n)
        assert residual(X, weights, geometric_median(X, weights if weighted else None)) < 1e-10


def test_offset(rng):
    X = rng.normal(size=(300, 3)) + 1e8
    np.testing.assert_allclose(geometric_median(X) - 1e8, geometric_median(X - 1e8), atol=1e-7)


@pytest.mark.parametrize(("n", "n_copies", "spread"), [(5, 5, 1e-6), (40, 20, 1e-11)])
def test_near_copies_end_at_their_rounding(n, n_copies, spread, rng):
    for _ in range(60):
        X = rng.normal(size=(n, 8))
        X[:n_copies] = X[0] + spread * rng.normal(size=(n_copies, 8))
        median = geometric_median(X, max_iter=60)  # which must not warn
        assert np.abs(median - X[0] - geometric_median(X - X[0])).max() < 1e-3 * spread


@pytest.mark.parametrize("margin", [1e-9, 1e-3, 1])
def test_on_a_row_and_just_off_it(margin, rng):
    X, weights = rng.normal(size=(30, 3)), np.ones(30)
    gaps = X[1:] - X[0]
    pull = np.linalg.norm((gaps / np.linalg.norm(gaps, axis=1, keepdims=True)).sum(0))
    weights[0] = pull * (1 + margin)
    np.testing.assert_array_equal(geometric_median(X, weights), X[0])
    weights[0] = pull * (1 - margin)
    assert residual(X, weights, geometric_median(X, weights)) < 1e-12 + 1e-14 / margin


def test_known_answers():
    np.testing.assert_allclose(geometric_median([[-1, 0], [1, 0], [0, 5]]), [0, 3**-0.5], 0, 1e-11)
    # An angle of 120° or more, and a majority of copies.
    np.testing.assert_array_equal(geometric_median([[-2, 0], [2, 0], [0.1, 1]]), [0.1, 1])
    np.testing.assert_array_equal(geometric_median([[1, 1]] * 3 + [[9, 2], [7, 8]]), [1, 1])


def test_weights_count_copies(rng):
    X, counts = rng.normal(size=(40, 3)), rng.integers(0, 4, 40)
    expected = geometric_median(np.repeat(X, counts, axis=0))
    np.testing.assert_allclose(geometric_median(X, 1e300 * counts), expected, atol=1e-10)


def test_bad_input(rng):
    with pytest.raises(ValueError, match=r"X\[1, 0\] is inf"):
        geometric_median([[0], [np.inf]])
    with pytest.raises(ValueError, match=r"sample_weight\[1\] is -1"):
        geometric_median(np.eye(2), [1, -1])
    with pytest.warns(RuntimeWarning, match="Raise max_iter"):
        geometric_median(rng.normal(size=(50, 2)), max_iter=1)
