import numpy as np
import pytest

from bregcore.learn import independent_groups


def test_finds_the_factors_of_a_torus_and_a_sphere(rng):
    a, b = rng.uniform(0, 2 * np.pi, (2, 1000))
    ball = rng.normal(size=(3, 1000))
    x, y, z = ball / np.linalg.norm(ball, axis=0)
    X = np.c_[np.cos(a), x, np.cos(b), np.sin(a), y, rng.random(1000), np.sin(b), z]
    assert independent_groups(X) == [[0, 3], [1, 4, 7], [2, 6], [5]]


@pytest.mark.parametrize("n_inputs", [2, 3, 4])
def test_finds_parity_though_every_pair_is_independent(rng, n_inputs):
    bits = rng.integers(2, size=(1000, n_inputs + 2))
    groups = independent_groups(np.c_[bits, bits[:, 2:].sum(axis=1) % 2])
    assert groups == [[0], [1], list(range(2, n_inputs + 3))]


def test_finds_a_sum_modulo_one_of_grouped_columns(rng):
    a, b, c = rng.random((3, 1000))
    assert independent_groups(np.c_[a, a**2, b, (a + b) % 1, c]) == [[0, 1, 2, 3], [4]]


def test_finds_weak_and_rare_dependence(rng):
    a, b, c = rng.normal(size=(3, 3000))
    X = np.c_[a, 0.2 * a + b, c > 2.4, c > 2.4, np.ones(3000), np.ones(3000)]
    assert independent_groups(X) == [[0, 1], [2, 3], [4], [5]]


@pytest.mark.parametrize(("n", "significance"), [(20, 0.1), (90, 0.05), (400, 0.2)])
def test_false_joins_are_within_the_significance(rng, n, significance):
    def wrong():
        a = rng.normal(size=n)
        X = np.c_[a, a**3, rng.standard_cauchy(n), rng.poisson(1, n), np.sort(rng.random(n) < 0.3)]
        groups = independent_groups(X, significance=significance)
        return any(len(group) > 1 and group != [0, 1] for group in groups)

    assert np.mean([wrong() for _ in range(200)]) <= significance


def test_one_column(rng):
    assert independent_groups(rng.random((50, 1))) == [[0]]


def test_refusals(rng):
    with pytest.raises(ValueError, match="at least 20 rows, but X has 5"):
        independent_groups(rng.random((5, 2)))
    with pytest.raises(ValueError, match="significance must be"):
        independent_groups(rng.random((50, 2)), significance=0)
    with pytest.raises(ValueError, match=r"X\[0, 0\] is nan"):
        independent_groups(np.full((50, 2), np.nan))
