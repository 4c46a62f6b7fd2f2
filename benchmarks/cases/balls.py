"""Enclosing balls beside miniballcpp and CVXPY, and one pass beside reading the array."""

from functools import partial
from typing import Any

import numpy as np

import bregcore
from bregcore import enclosing_ball
from bregcore._kernels.prepare import least_and_greatest
from bregcore._rows import as_rows
from bregcore.centers.furthest import furthest
from bregcore.datasets import topic_rows

from ..harness import Case, Race, repeated


def miniballcpp(X: Any) -> float:
    from miniball import Miniball

    return Miniball(X).squared_radius() ** 0.5


def cvxpy_kl(X: Any) -> float:
    """The least r with F(x) − ⟨x, log c⟩ + Σc <= r for each row: one logarithm per column."""
    import cvxpy as cp

    center, logs, radius = cp.Variable(X.shape[1]), cp.Variable(X.shape[1]), cp.Variable()
    inside = (X * np.log(X) - X).sum(axis=1) - X @ logs + cp.sum(center) <= radius
    return cp.Problem(cp.Minimize(radius), [inside, logs <= cp.log(center)]).solve()


def check_radius(tolerance: float, ours: Any, theirs: dict[str, float]) -> str:
    for radius in theirs.values():
        np.testing.assert_allclose(ours.radius, radius, tolerance)
    gap = (ours.objective - ours.lower_bound) / (ours.objective or 1)
    return f"{ours.n_iter + 1} passes, gap {gap:.0e}"


def _euclidean(n: int, d: int) -> Race:
    X = np.random.default_rng(0).normal(size=(n, d))
    peers = {"miniballcpp": partial(miniballcpp, X)}
    return Race(partial(enclosing_ball, X), peers, partial(check_radius, 1e-9))


def _kl() -> Race:
    X = np.random.default_rng(0).dirichlet(np.full(14, 2.0), 8000)
    peers = {"CVXPY": partial(cvxpy_kl, X)}
    return Race(partial(enclosing_ball, X, "kl"), peers, partial(check_radius, 1e-5))


def _one_pass(metric: str, n: int, d: int, dtype: str) -> Race:
    """Ten passes each. The readers are NumPy's and the library's own, which uses every thread."""
    X = topic_rows(n, d, dtype)
    center = X.mean(axis=0, dtype=float)
    rows = as_rows(X, bregcore.get_divergence(metric))
    next(rows.blocks()).cache = None  # so that each pass is a first one, with no lift to read
    search = partial(furthest, rows, center)

    def check(ours: Any, theirs: dict[str, Any]) -> None:
        values = bregcore.paired(X.astype(float), np.broadcast_to(center, X.shape), metric)
        assert (ours.indices[0], ours.distances[0]) == (values.argmax(), values.max())

    readers = {"X.max()": X.max, "threaded read": partial(least_and_greatest, X)}
    peers = {name: repeated(read, 10) for name, read in readers.items()}
    return Race(repeated(search, 10), peers, check)


SHAPES = [(1_000_000, 3), (1_000_000, 10), (100_000, 50)]
CASES = [
    *(
        Case(f"ball, euclidean, Gaussian {n:,} × {d}", partial(_euclidean, n, d), target=30)
        for n, d in SHAPES
    ),
    Case("ball, kl, Dirichlet 8,000 × 14", _kl, target=100, quick=True),
    *(
        Case(
            f"furthest row, {metric}, {dtype}, {n:,} × {d}",
            partial(_one_pass, metric, n, d, dtype),
            1 / 1.5,
        )
        for metric, dtype in [("euclidean", "float64"), ("euclidean", "float32"), ("kl", "float64")]
        for n, d in SHAPES
    ),
]
