"""Interpolation, density, surfaces and structure anywhere on the grid."""

from collections.abc import Callable
from functools import partial
from math import inf, log2
from typing import Any

import numpy as np
from scipy.interpolate import LinearNDInterpolator
from scipy.spatial import KDTree

import bregcore

from ..cases.interpolation import ours, scipy_linear
from ..cases.learn import sklearn_information
from ..grid import Setting, Sweep
from ..harness import Race

# Qhull's seconds per point, by the number of columns.
QHULL = {2: 1e-5, 3: 5e-5, 4: 2e-4, 5: 1.5e-3, 6: 1e-2, 7: 2e-2, 8: 4e-2}


def _mapping(setting: Setting) -> tuple[Any, Any, Any]:
    """Points, k columns of linear values, on which all triangulations agree, and queries.

    "zeros" stands for a grid of points here, and Fortran order for a grid of queries.
    """
    X, Q = (np.asarray(part, float) for part in setting.rows_and_queries())

    def grid_like(rows: Any) -> Any:
        side = max(2, round(len(rows) ** (1 / setting.d)))
        axes = np.linspace(X.min(axis=0), X.max(axis=0), side).T
        return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, setting.d)

    X = grid_like(X) if setting.kind == "zeros" else X
    Q = grid_like(Q) if setting.order == "F" else Q
    return X, (X - X[0]) @ np.random.default_rng(0).random((setting.d, setting.k)), Q


def _agree(found: Any, theirs: dict[str, Any]) -> None:
    (expected,) = theirs.values()
    inside = ~np.isnan(found + expected)  # on the hull, each has its own tolerance
    np.testing.assert_allclose(found[inside], expected[inside], atol=1e-4)


def _numpy_linear(X: Any, y: Any, Q: Any) -> Any:
    order = X[:, 0].argsort()
    return np.transpose([np.interp(Q[:, 0], X[order, 0], column) for column in y[order].T])


def _delaunay(setting: Setting) -> Race:
    X, y, Q = _mapping(setting)
    name, peer = ("NumPy", _numpy_linear) if setting.d == 1 else ("SciPy", scipy_linear)
    return Race(partial(ours, X, y, Q), {name: partial(peer, X, y, Q)}, _agree)


def _delaunay_again(setting: Setting) -> Race:
    X, y, Q = _mapping(setting)
    f, g = bregcore.DelaunayInterpolator(X, y), LinearNDInterpolator(X, y)
    return Race(partial(f, Q), {"SciPy": partial(g, Q)}, _agree)


def _delaunay_cost(s: Setting, least_columns: int = 1) -> float:
    if not least_columns <= s.d <= 8 or s.n < (40 if s.kind == "duplicates" else 2) * (s.d + 1):
        return inf
    return s.n * QHULL.get(s.d, 1e-7 * s.k) + s.m * (3e-7 * s.d**3 + 2e-8 * s.k)


def _density(setting: Setting) -> Race:
    X, Q = setting.rows_and_queries()
    peers = {"limit: knn": partial(bregcore.knn, X, Q, setting.k)}
    return Race(partial(bregcore.knn_density, X, Q, setting.k), peers)


def _information(setting: Setting) -> Race:
    x, y = setting.rows().T[[0, -1]]
    peers = {"scikit-learn": partial(sklearn_information, x, y)}
    return Race(partial(bregcore.mutual_information, x, y), peers)


def _surface(setting: Setting) -> Race:
    """A sheet, bent into d columns, beside the searches that fitting and projecting need."""
    flat = np.random.default_rng(0).random((setting.n + setting.m, 2))
    bent = np.sin(flat @ np.random.default_rng(1).normal(size=(2, setting.d)))
    X, Q = np.split(np.asarray(bent, setting.dtype, setting.order), [setting.n])
    peers = {"limit: KDTree": lambda: KDTree(X).query(bent, min(16, setting.n))}
    return Race(lambda: bregcore.Surface(X).nearest(Q + 0.01), peers)


def _structure(learn: Callable[[Any], Any], setting: Setting) -> Race:
    """Beside one sort for each pair of columns."""
    X = setting.rows()
    peers = {"limit: sorts": lambda: [X[:, j:].argsort(axis=0) for j in range(setting.d)]}
    return Race(partial(learn, X), peers)


def _pairs_cost(seconds: float, s: Setting) -> float:
    return inf if s.n < 20 else seconds * (s.n + 1000) * s.d * (s.d + 4)


def _sweep(name: str, make: Callable[[Setting], Race], cost: Callable[[Setting], float]) -> Sweep:
    return Sweep(name, make, cost, ["euclidean"])


SWEEPS = [
    _sweep("delaunay", _delaunay, _delaunay_cost),
    _sweep("delaunay, built already", _delaunay_again, partial(_delaunay_cost, least_columns=2)),
    _sweep("knn_density", _density, lambda s: s.m * (1e-10 * s.n * s.d + 1e-7 * s.k) + 1e-7 * s.n),
    _sweep("mutual_information", _information, lambda s: 6e-6 * s.n if s.d > 1 else inf),
    _sweep("Surface", _surface, lambda s: 1e-6 * (s.n + 10 * s.m) * (s.d + log2(s.n))),
    _sweep(
        "independent_groups",
        partial(_structure, bregcore.independent_groups),
        partial(_pairs_cost, 5e-8),
    ),
    _sweep("ChowLiuTree", partial(_structure, bregcore.ChowLiuTree), partial(_pairs_cost, 3e-7)),
]
