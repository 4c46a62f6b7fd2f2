"""Enclosing balls, capacity and the median anywhere on the grid."""

from functools import partial
from math import inf
from typing import Any

import numpy as np

import bregcore
from bregcore import Bregman, enclosing_ball, get_divergence

from ..cases.balls import check_radius, miniballcpp
from ..grid import METRICS, Setting, Sweep
from ..harness import Race, repeated

WALKS = [name for name in METRICS if isinstance(get_divergence(name).squared(), Bregman)]
WALKS.remove("reverse_kl_simplex")  # zeros all over leave it no finite ball
EXACT = [*WALKS, "js", "jensenshannon"]
STEPS = 100


def _passes(X: Any, metric: str, count: int) -> dict[str, Any]:
    """What it takes to measure every row from some centres."""
    return {f"limit: {count} passes": repeated(partial(bregcore.cdist, X, X[:1], metric), count)}


def _proven(ours: Any, theirs: dict[str, Any]) -> str:
    assert ours.converged
    radii = {name: radius for name, radius in theirs.items() if not name.startswith("limit")}
    return check_radius(1e-6, ours, radii)


def _euclidean(setting: Setting) -> Race:
    X = setting.rows()
    return Race(partial(enclosing_ball, X), {"miniballcpp": partial(miniballcpp, X)}, _proven)


def _exact(setting: Setting, **options: Any) -> Race:
    X, metric = setting.rows(), setting.metric
    return Race(partial(enclosing_ball, X, metric, **options), _passes(X, metric, 4), _proven)


def _soft(setting: Setting) -> Race:
    return _exact(setting, nu=setting.k / 1001)


def _with_radii(setting: Setting) -> Race:
    return _exact(setting, radii=np.random.default_rng(0).random(setting.n) * setting.k / 100)


def _walk(setting: Setting) -> Race:
    X, metric = setting.rows(), setting.metric
    walk = partial(enclosing_ball, X, metric, method="bbc", max_iter=STEPS, random_state=0)
    return Race(walk, _passes(X, metric, STEPS))


def _capacity(setting: Setting) -> Race:
    P = setting.rows()
    return Race(partial(bregcore.channel_capacity, P), _passes(P, "kl_simplex", 4))


def _median(setting: Setting) -> Race:
    X = setting.rows()
    return Race(partial(bregcore.geometric_median, X), _passes(X, "euclidean", 10))


def _cost(setting: Setting) -> float:
    return 2e-8 * setting.n * (setting.d + 4)


def _peer_cost(setting: Setting) -> float:
    """miniballcpp's time explodes with the columns."""
    return inf if setting.d > 40 else 1e-7 * setting.n * (setting.d + 4) * (1 + setting.d / 10)


SWEEPS = [
    Sweep("ball euclidean", _euclidean, _peer_cost, ["euclidean"]),
    Sweep("ball exact", _exact, _cost, EXACT),
    Sweep("ball nu", _soft, _cost, EXACT),
    Sweep("ball radii", _with_radii, _cost, ["euclidean"]),
    Sweep("ball bbc", _walk, lambda setting: 10 * _cost(setting), WALKS),
    Sweep("channel_capacity", _capacity, _cost, ["kl_simplex"]),
    Sweep("geometric_median", _median, _cost, ["euclidean"]),
]
