"""Every divergence, and rows that try to break them. A divergence is tested by being listed."""

import numpy as np
import pytest

import bregcore as bc
from bregcore.divergences import NAMED


def spd(d, seed=0):
    root = np.random.default_rng(seed).normal(size=(d, d))
    return root @ root.T / d + np.eye(d) / 4


def _coupled_F(X):
    return (X**2).sum(1) + X.sum(1) ** 2


def _coupled_grad(X):
    return 2 * (X + X.sum(1, keepdims=True))


def _coupled_grad_inverse(T):
    return (T - T.sum(1, keepdims=True) / (T.shape[1] + 1)) / 2


# A user's generator whose columns interact: xᵀ(I + 11ᵀ)x.
COUPLED = bc.Bregman(_coupled_F, _coupled_grad, _coupled_grad_inverse)

# Each entry makes the divergence for d columns.
MAKERS = {
    name: lambda d, divergence=divergence: divergence
    for name, divergence in NAMED.items()
    if divergence.name == name
    and "logdet" not in name  # its samples are matrices: see its own file
} | {
    "smoothed_kl": lambda d: bc.KullbackLeibler(smoothing=0.5, normalize=True),
    "power": lambda d: bc.Power(3),
    "reverse_power": lambda d: bc.Power(1.5).reversed(),
    "mahalanobis": lambda d: bc.SquaredMahalanobis(spd(d)),
    "symmetrized_kl": lambda d: bc.SymmetrizedBregman("kl", A=2.0, B=np.linspace(1, 2, d)),
    "symmetrized_burg": lambda d: bc.SymmetrizedBregman("itakura_saito", A=spd(d), B=spd(d, 1)),
    "jensen_logistic": lambda d: bc.JensenBregman("logistic"),
    "jensen_power": lambda d: bc.JensenBregman(bc.Power(3)),
    "user": lambda d: COUPLED,
    "reverse_user": lambda d: COUPLED.reversed(),
    "symmetrized_user": lambda d: bc.SymmetrizedBregman(COUPLED),
    "jensen_user": lambda d: bc.JensenBregman(COUPLED),
}
every_divergence = pytest.mark.parametrize("name", MAKERS)

KINDS = ["plain", "offset", "huge", "tiny", "near_copies", "zeros", "wide_range", "grid", "outlier"]
every_kind = pytest.mark.parametrize("kind", KINDS)


def nasty_rows(kind, divergence, n, d, rng):
    """Rows of this kind, brought into the divergence's domain."""
    X = rng.gamma(2.0, 0.2, (n, d))
    limit = 100 if "bregman" in divergence.name or "power" in divergence.name else 290
    if kind == "offset":
        X = X + 1e8
    elif kind in ("huge", "tiny"):
        X = X * 10.0 ** (limit if kind == "huge" else -limit)
    elif kind == "near_copies":
        noise = rng.normal(size=(n, d)) * 10.0 ** rng.integers(-17, -3, (n, 1))
        X = X[rng.integers(0, 5, n)] * (1 + noise)
    elif kind == "zeros":
        X = X * (rng.random((n, d)) < 0.7)
    elif kind == "wide_range":
        X = 10.0 ** rng.uniform(-30, 10, (n, d))
    elif kind == "grid":
        X = rng.integers(1, 4, (n, d)) / 4
    elif kind == "outlier":
        X[::37] *= 1e25

    if "exponential" in divergence.name:
        X = X - 1e8 + 600 if kind == "offset" else np.where(X > 50, -X, X)
    if divergence.domain.greatest == 1:
        X = 1 - (X - 1e8) * 1e-9 if kind == "offset" else np.minimum(X, 1)
    if divergence.domain.least > 0:
        X[X == 0] = 1e-12
    if divergence.norm:
        X[~X.any(axis=1), 0] = 1
    return X


def brute_force(Q, X, metric):
    """D(Q[i], X[j]) by the float64 direct form, which searches promise to agree with."""
    Q, X = np.asarray(Q, float), np.asarray(X, float)
    values = bc.paired(np.repeat(Q, len(X), axis=0), np.tile(X, (len(Q), 1)), metric)
    return values.reshape(len(Q), len(X))


def brute_force_knn(X, queries, k, metric):
    D = brute_force(X if queries is None else queries, X, metric)
    if queries is None:
        np.fill_diagonal(D, np.nan)  # sorts last
    indices = np.argsort(D, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(D, indices, 1), indices
