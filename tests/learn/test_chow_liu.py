import pickle

import numpy as np
import pytest
from scipy import stats

from bregcore.learn import ChowLiuTree

PARENTS = [-1, 3, 0, 0, 3, 2]


def gaussian_tree(rng, n):
    """Rows, and their log-densities."""
    X = noise = rng.normal(size=(n, 6))
    log_density = stats.norm.logpdf(noise).sum(axis=1) - 5 * np.log(0.6)
    for child in (2, 3, 1, 4, 5):
        X[:, child] = 0.8 * X[:, PARENTS[child]] + 0.6 * noise[:, child]
    return X, log_density


def ring(rng, n):
    angle = rng.uniform(0, 2 * np.pi, n)
    return np.c_[np.cos(angle), np.sin(angle)] + rng.normal(0, 0.05, (n, 2))


def test_recovers_a_gaussian_tree(rng):
    X, _ = gaussian_tree(rng, 4000)
    tree = ChowLiuTree(X)
    assert tree.parents.tolist() == PARENTS
    assert sorted(tree.edges.tolist()) == [[0, 2], [0, 3], [2, 5], [3, 1], [3, 4]]
    np.testing.assert_allclose(tree.information[tuple(tree.edges.T)], -np.log(0.6), atol=0.06)
    held_out, truth = gaussian_tree(rng, 2000)
    assert -0.02 < np.mean(truth - tree.log_density(held_out)) < 0.1
    np.testing.assert_allclose(np.cov(tree.sample(5000, 0).T), np.cov(X.T), atol=0.08)


def test_density_integrates_to_one_and_is_what_is_sampled(rng):
    tree = ChowLiuTree(ring(rng, 2000))
    ticks = np.arange(-1.495, 1.5, 0.01)
    grid = np.stack(np.meshgrid(ticks, ticks, indexing="ij"), axis=2).reshape(-1, 2)
    mass = np.exp(tree.log_density(grid)).reshape(10, 30, 10, 30).sum(axis=(1, 3)) * 1e-4
    assert mass.sum() == pytest.approx(1, abs=0.005)
    drawn = tree.sample(20_000, random_state=0)
    counts = np.histogram2d(*drawn.T, bins=10, range=[[-1.5, 1.5]] * 2)[0]
    np.testing.assert_allclose(counts / 20_000, mass, atol=0.005)
    assert np.mean(np.abs(np.hypot(*drawn.T) - 1) < 0.2) > 0.95


def test_discrete_constant_and_copied_columns(rng):
    label = np.sort(rng.random(3000) < 0.3)
    value = 5 * label + rng.normal(size=3000)
    X = np.c_[label, value, np.full(3000, 0.1), 2 * value]
    tree = ChowLiuTree(X)
    assert np.isfinite(tree.log_density(np.r_[X[:50], [[1e300] * 4]])).all()
    drawn = tree.sample(3000, random_state=0)
    ones = np.abs(drawn[:, 0] - 1) < 1e-3
    assert ones.mean() == pytest.approx(0.3, abs=0.04)
    assert drawn[ones, 1].mean() == pytest.approx(5, abs=0.2)
    assert np.quantile(np.abs(drawn[:, 3] - 2 * drawn[:, 1]), 0.99) < 1e-3


@pytest.mark.parametrize(("scale", "offset"), [(1e200, 0), (1e-200, 0), (1, 1e8)])
def test_units(rng, scale, offset):
    X = ring(rng, 300)
    moved = X * scale + offset
    expected = ChowLiuTree(X).log_density(X) - 2 * np.log(scale)
    np.testing.assert_allclose(ChowLiuTree(moved).log_density(moved), expected, atol=1e-4)


def test_is_repeatable_and_keeps_no_reference(rng):
    X = ring(rng, 200)
    tree, expected = ChowLiuTree(X), ChowLiuTree(X).sample(5, random_state=1)
    X[:] = 1
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(tree)).sample(5, 1), expected)


def test_smallest_input():
    tree = ChowLiuTree([[0], [1], [3], [7]])
    assert tree.edges.shape == (0, 2)
    assert tree.log_density(tree.sample(0)).shape == (0,)


def test_refusals(rng):
    with pytest.raises(ValueError, match="at least 4 rows, but X has 3"):
        ChowLiuTree(rng.random((3, 2)))
    tree = ChowLiuTree(rng.random((30, 2)))
    with pytest.raises(ValueError, match="X has 3 columns, but the tree has 2"):
        tree.log_density(np.ones((1, 3)))
    with pytest.raises(ValueError, match=r"X\[0, 1\] is nan"):
        tree.log_density([[0, np.nan]])
