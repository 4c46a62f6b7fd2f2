"""Delaunay interpolation beside SciPy's, building included, and beside a neighbour regressor."""

from functools import partial
from typing import Any

import numpy as np

from bregcore.learn.interpolation import DelaunayInterpolator

from ..harness import Case, Race, dataset


def ours(X: Any, y: Any, *xi: Any, **options: Any) -> Any:
    return DelaunayInterpolator(X, y, **options)(*xi)


def scipy_linear(X: Any, y: Any, *xi: Any) -> Any:
    from scipy.interpolate import LinearNDInterpolator

    return LinearNDInterpolator(X, y)(*xi)


def five_neighbors(X: Any, y: Any, Q: Any) -> Any:
    from sklearn.neighbors import KNeighborsRegressor

    return KNeighborsRegressor(5).fit(X, y).predict(Q)


def held_out(name: str) -> tuple[Any, Any, Any, Any]:
    """Training rows and values, then a random tenth of each. Columns are standardised."""
    X, y = dataset(name)["X"], dataset(name)["y"]
    held = np.random.default_rng(0).permutation(len(X)) < len(X) // 10
    X = (X - X[~held].mean(axis=0)) / X[~held].std(axis=0)
    return X[~held], y[~held], X[held], y[held]


def rms(errors: Any) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))


def _check(answer: Any, theirs: dict[str, Any]) -> None:
    np.testing.assert_allclose(answer, theirs["SciPy"], rtol=0, atol=1e-8)


def _race(n: int, d: int, *xi: Any) -> Race:
    rng = np.random.default_rng(0)
    X, y = rng.random((n, d)), rng.random(n)
    return Race(partial(ours, X, y, *xi), {"SciPy": partial(scipy_linear, X, y, *xi)}, _check)


def _scattered(n: int, d: int, m: int) -> Race:
    return _race(n, d, np.random.default_rng(1).random((m, d)))


def _grid(n: int, side: int) -> Race:
    return _race(n, 2, *np.meshgrid(*[np.linspace(0, 1, side)] * 2))


def _regression(name: str) -> Race:
    X, y, Q, truth = held_out(name)

    def errors(answer: Any, theirs: dict[str, Any]) -> str:
        peer = rms(theirs["5 neighbours"] - truth)
        return f"RMS error {rms(answer - truth):.3g}, against {peer:.3g}"

    peers = {"5 neighbours": partial(five_neighbors, X, y, Q)}
    return Race(partial(ours, X, y, Q, outside="project"), peers, errors)


CASES = [
    Case("delaunay, 200,000 × 2, 100,000 queries", partial(_scattered, 200_000, 2, 100_000), 10),
    Case("delaunay, 50,000 × 3, 20,000 queries", partial(_scattered, 50_000, 3, 20_000), 10),
    Case("delaunay, 1,500 × 6, 2,000 queries", partial(_scattered, 1500, 6, 2000), 50, quick=True),
    Case("delaunay, 1,000 × 2, a 1000 × 1000 grid", partial(_grid, 1000, 1000), target=1),
    Case("delaunay, kin8nm, a held-out tenth", partial(_regression, "kin8nm")),
    Case("delaunay, sarcos, a held-out tenth", partial(_regression, "sarcos")),
]
