"""Each estimator that scikit-learn also has, beside that one, anywhere on the grid."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from math import inf
from typing import Any

import numpy as np

from ..grid import Setting, Sweep
from ..harness import Race


def _race(name: str, use: Callable[..., Any], setting: Setting, *, fitted: bool = False) -> Race:
    """`use` gets a model, the queries and a radius with about k rows. There are √n classes."""
    X, Q = setting.rows_and_queries()
    y = np.random.default_rng(0).integers(int(setting.n**0.5), size=setting.n)
    clustering = name == "KMeans"
    options = {"n_neighbors": setting.k}
    if clustering:
        options = {"n_clusters": setting.k, "n_init": 1, "max_iter": 10, "random_state": 0}
    modules = "bregcore.estimators", "sklearn.cluster" if clustering else "sklearn.neighbors"
    models = [getattr(import_module(module), name)(**options) for module in modules]
    nearest = np.sort(np.linalg.norm(X - Q[0], axis=1))
    radius = float(nearest[setting.k])

    def job(model: Any) -> Callable[[], Any]:
        if fitted:
            return partial(use, model.fit(X, y), Q, radius)
        return lambda: use(model.fit(X, y), Q, radius)

    def check(ours: Any, theirs: dict[str, Any]) -> None:
        assert ours.shape == theirs["scikit-learn"].shape  # they break ties differently

    return Race(job(models[0]), {"scikit-learn": job(models[1])}, check)


def _cost(s: Setting) -> float:
    searching = s.m * (s.n * (s.d + 20) * 2e-10 + s.k * 3e-7)
    return searching + s.n * (s.d + 30) * 2e-8


def _kmeans_cost(s: Setting) -> float:
    return inf if s.k > s.n / 40 else (10 * s.n + s.m) * s.k * (s.d + 20) * 3e-10


USES = {
    "KNeighborsClassifier.predict": lambda model, Q, r: model.predict(Q),
    "KNeighborsClassifier.predict_proba": lambda model, Q, r: model.predict_proba(Q),
    "KNeighborsRegressor.predict": lambda model, Q, r: model.predict(Q),
    "NearestNeighbors.kneighbors_graph": lambda model, Q, r: model.kneighbors_graph(Q),
    "NearestNeighbors.radius_graph": lambda model, Q, r: model.radius_neighbors_graph(Q, r),
    "KMeans.predict": lambda model, Q, r: model.predict(Q),
    "KMeans.transform": lambda model, Q, r: model.transform(Q),
}
SWEEPS = [
    Sweep(
        f"estimator {job}{', fitted already' * fitted}",
        partial(_race, job.partition(".")[0], use, fitted=fitted),
        _kmeans_cost if job.startswith("KMeans") else _cost,
        ["euclidean"],
    )
    for job, use in USES.items()
    for fitted in (False, True)
]
