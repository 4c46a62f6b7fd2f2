import numpy as np
import pytest
from catalog import COUPLED, spd

import bregcore as bc

A = spd(3)
BASES = ["kl", "kl_simplex", "itakura_saito", "csiszar", "logistic", "exponential", "sqeuclidean"]
BASES += [bc.Power(1.5), bc.Power(2), bc.SquaredMahalanobis(A)]
WEIGHTS = [(1, 1), (4, [0.25, 1, 2]), (A, np.linalg.inv(A)), (A, np.linalg.inv(A) + spd(3, 1))]


def worst_triangle(X, metric):
    """The greatest d(x, z) − d(x, y) − d(y, z), relative to the greatest distance."""
    D = np.sqrt(bc.cdist(X, X, metric))
    return (D[:, None, :] - D[:, :, None] - D[None, :, :]).max() / D.max()


@pytest.fixture
def X(rng):
    return 10 ** rng.uniform(-2, -0.01, (40, 3))


@pytest.mark.parametrize("base", BASES)
def test_jensen_roots_are_metrics_with_a_kernel(base, X):
    metric = bc.JensenBregman(base)
    assert metric.has_metric_root
    assert worst_triangle(X, metric) < 1e-9
    K = metric.kernel(X, anchor=X[3])
    assert np.linalg.eigvalsh(K)[0] > -1e-10
    own = np.diag(metric.kernel(X))
    through_kernel = own[:, None] + own[:7] - 2 * metric.kernel(X, X[:7])
    np.testing.assert_allclose(through_kernel, bc.cdist(X, X[:7], metric), atol=1e-12)


@pytest.mark.parametrize("base", [*BASES, bc.Power(3), COUPLED])
@pytest.mark.parametrize("weights", WEIGHTS)
def test_the_embedding_reproduces_the_divergence(base, weights, X):
    metric = bc.SymmetrizedBregman(base, *weights)
    assert metric.has_metric_root
    assert worst_triangle(X, metric) < 1e-9
    np.testing.assert_allclose(bc.pdist(metric.embed(X), "sqeuclidean"), bc.pdist(X, metric), 1e-9)


@pytest.mark.parametrize("base", ["sqeuclidean", bc.SquaredMahalanobis(A)])
def test_a_quadratic_base_embeds_with_any_weights(base, X):
    metric = bc.SymmetrizedBregman(base, A=0, B=0.1)
    np.testing.assert_allclose(bc.pdist(metric.embed(X), "sqeuclidean"), bc.pdist(X, metric), 1e-9)


@pytest.mark.parametrize(
    ("metric", "triple"),
    [
        (bc.JensenBregman(bc.Power(3)), [0, 1, 2]),
        (bc.get_divergence("jeffreys"), [1, 10, 100]),
        (bc.SymmetrizedBregman("itakura_saito", A=1e-4, B=1e-4), [1, 10, 100]),
    ],
)
def test_a_triple_breaks_the_triangle_inequality(metric, triple):
    assert not metric.has_metric_root
    assert worst_triangle(np.c_[triple], metric) > 1e-3


def test_nothing_unproved_is_claimed():
    assert not bc.JensenBregman(COUPLED).has_metric_root
    short = bc.SymmetrizedBregman("kl", A, 0.999 * np.linalg.inv(A))
    assert not short.has_metric_root
    with pytest.raises(ValueError, match="not positive semi-definite"):
        short.embed(np.ones((1, 3)))
    with pytest.raises(ValueError, match=r"X\[0, 1\] is 0.0.*smoothing="):
        bc.SymmetrizedBregman("kl").embed([[1, 0]])


@pytest.mark.parametrize("base", ["sqeuclidean", bc.SquaredMahalanobis(np.eye(8))])
def test_the_lift_of_a_weighted_quadratic_base(base, rng):
    X, divergence = rng.random((400, 8)), bc.SymmetrizedBregman(base, A=1, B=2)
    expected = 6.5 * np.square(X[:, None] - X).sum(axis=2)  # 2 + A/2 + 4B/2
    np.testing.assert_allclose(bc.cdist(X, X, divergence), expected, rtol=1e-10)
    assert (bc.knn(X, X, 4, divergence)[1] == np.argsort(expected)[:, :4]).all()
