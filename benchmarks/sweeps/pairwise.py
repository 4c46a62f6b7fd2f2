"""cdist, pdist and paired anywhere on the grid, under named divergences and under objects.

The NumPy formulas are what a user would write. They lose digits that bregcore keeps, and in float32
they are far outside its 1e-5, so there they count as limits and not as peers.
"""

from collections.abc import Callable
from functools import partial
from math import isqrt
from typing import Any

import numpy as np
from scipy.spatial import distance

import bregcore as bc

from ..cases.pairwise import numkong_cdist, sklearn_cdist
from ..grid import SYMMETRIC, Setting, Sweep
from ..harness import Race

IN_SKLEARN = {"euclidean", "sqeuclidean", "cosine"}
IN_SCIPY = IN_SKLEARN | {"chebyshev", "jensenshannon"}


def _formula(X: Any, Y: Any, divergence: Any) -> Any:
    """F(x) − F(y) − ⟨x − y, ∇F(y)⟩ by one matrix product."""
    if divergence.is_reversed:
        return _formula(Y, X, divergence.reversed()).T
    with np.errstate(all="ignore"):
        if divergence.norm:
            X, Y = X / X.sum(axis=1, keepdims=True), Y / Y.sum(axis=1, keepdims=True)
        gradients = divergence.grad(Y)
        out = -X @ gradients.T
        out += divergence.F(X)[:, None]
        out += np.einsum("ij,ij->i", Y, gradients) - divergence.F(Y)
    return out


def _agree(ours: Any, theirs: dict[str, Any]) -> None:
    if "SciPy" in theirs:
        np.testing.assert_allclose(ours, np.nan_to_num(theirs["SciPy"]), rtol=1e-4, atol=1e-3)


def _race(Q: Any, X: Any, metric: Any, threads: int) -> Race:
    divergence, peers = bc.get_divergence(metric), {}
    if metric in IN_SCIPY:
        peers["SciPy"] = partial(distance.cdist, Q, X, metric)
    if metric in IN_SKLEARN:
        peers["sklearn"] = partial(sklearn_cdist, Q, X, metric)
        peers["NumKong"] = partial(numkong_cdist, Q, X, metric, threads)
    if not peers and isinstance(divergence, bc.Bregman):
        name = "NumPy" if X.dtype == np.float64 else "limit: NumPy"
        peers[name] = partial(_formula, Q, X, divergence)
    left, right = (rows.reshape(len(rows), -1) for rows in (Q, X))
    peers = peers or {"limit: sqeuclidean": partial(distance.cdist, left, right, "sqeuclidean")}
    return Race(partial(bc.cdist, Q, X, metric), peers, _agree)


def _cdist(setting: Setting, make: Callable[[Setting], Any] = lambda s: s.metric) -> Race:
    X, Q = setting.rows_and_queries()
    return _race(Q, X, make(setting), setting.threads)


def _pdist(setting: Setting) -> Race:
    X, metric = setting.rows(), setting.metric
    peers = {"limit: sqeuclidean": partial(distance.pdist, X, "sqeuclidean")}
    if metric in IN_SCIPY:
        peers = {"SciPy": partial(distance.pdist, X, metric)}
    if metric in IN_SKLEARN:
        peers["sklearn"] = partial(sklearn_cdist, X, X, metric)
    return Race(partial(bc.pdist, X, metric), peers, _agree)


def _paired(setting: Setting) -> Race:
    X = setting.rows()
    Y = np.asarray(X[::-1], order=setting.order)
    name = "NumPy" if "euclidean" in setting.metric else "limit: sqeuclidean"
    peers = {name: lambda: np.einsum("ij,ij->i", gaps := X - Y, gaps)}
    return Race(partial(bc.paired, X, Y, setting.metric), peers)


def _covariances(n: int, p: int) -> Any:
    samples = np.random.default_rng(0).normal(size=(n, 2 * p + 2, p))
    return samples.transpose(0, 2, 1) @ samples


def _logdet(setting: Setting, stein: bool) -> Race:
    stack = _covariances(setting.n + setting.m, isqrt(setting.d) + 1)
    X, Q = np.split(stack, [setting.n])

    def halved_logs(A: Any) -> Any:
        return np.log(np.einsum("...ii->...i", np.linalg.cholesky(A))).sum(axis=-1)

    def formula() -> Any:
        left, right = halved_logs(Q)[:, None], halved_logs(X)
        if stein:
            return np.array([2 * halved_logs((q + X) / 2) for q in Q]) - left - right
        traces = Q.reshape(len(Q), -1) @ np.linalg.inv(X).reshape(len(X), -1).T
        return traces - 2 * (left - right) - X.shape[1]

    def agree(ours: Any, theirs: dict[str, Any]) -> None:
        np.testing.assert_allclose(ours, theirs["NumPy"], rtol=1e-8, atol=1e-10)

    metric = bc.JensenBregman("logdet") if stein else "logdet"
    return Race(partial(bc.cdist, Q, X, metric), {"NumPy": formula}, agree)


def _cost(s: Setting) -> float:
    return 2e-9 * s.n * s.m * (s.d + 2)


def _of_objects(name: str, make: Callable[[Setting], Any], *metrics: str) -> Sweep:
    def cost(s: Setting) -> float:
        return _cost(s) + 2e-10 * s.d**2 * (s.n + s.m + 2 * s.d) * (name == "Mahalanobis")

    return Sweep(f"objects: {name}", partial(_cdist, make=make), cost, metrics)


_BASES = "kl", "itakura_saito", "csiszar", "exponential", "logistic"
_QUARTIC = bc.Bregman(lambda X: (X**4).sum(1), lambda X: 4 * X**3, lambda T: np.cbrt(T / 4))

SWEEPS = [
    Sweep("cdist", _cdist, _cost),
    Sweep("pdist", _pdist, lambda s: 1e-9 * s.n**2 * (s.d + 2), SYMMETRIC),
    Sweep("paired", _paired, lambda s: 5e-9 * s.n * s.d),
    _of_objects("Power", lambda s: bc.Power(1.5 + s.k % 4 / 2), "kl"),
    _of_objects("Mahalanobis", lambda s: bc.SquaredMahalanobis(_covariances(1, s.d)[0]), "kl"),
    _of_objects("Bregman", lambda s: _QUARTIC, "kl"),
    _of_objects("Symmetrized", lambda s: bc.SymmetrizedBregman(s.metric), *_BASES),
    _of_objects("Jensen", lambda s: bc.JensenBregman(s.metric), *_BASES),
    Sweep(
        "objects: logdet",
        partial(_logdet, stein=False),
        lambda s: _cost(s) + 1e-7 * (s.n + s.m) * (s.d + 10),
        ["kl"],
    ),
    Sweep("objects: Stein", partial(_logdet, stein=True), lambda s: 30 * _cost(s), ["kl"]),
]
