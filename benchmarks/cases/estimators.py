"""Each estimator beside the functions that it wraps: an adapter may add at most 10%."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import bregcore
from bregcore.datasets import topic_rows
from bregcore.learn import DelaunayInterpolator, knn_density
from bregcore.transitive import transitive_clustering

from ..harness import Case, Race


def _race(
    name: str, options: dict[str, Any], n: int, d: int, use: Callable, bare: Callable
) -> Race:
    """`use` gets a new estimator. Both calls get rows, classes and a tenth as many queries."""
    from bregcore import estimators

    X, Q = np.split(topic_rows(n + n // 10, d), [n])
    y = X.argmax(axis=1)

    def check(ours: Any, theirs: dict[str, Any]) -> None:
        np.testing.assert_allclose(ours, theirs["function"])

    return Race(
        lambda: use(getattr(estimators, name)(**options), X, y, Q),
        {"function": partial(bare, X, y, Q)},
        check,
    )


def _case(
    name: str, options: dict[str, Any], n: int, d: int, use: Callable, bare: Callable
) -> Case:
    make = partial(_race, name, options, n, d, use, bare)
    return Case(f"estimator {name}, {n:,} × {d}", make, target=1 / 1.1, quick=name == "KMeans")


def _neighbors(X: Any, Q: Any) -> Any:
    return bregcore.BallTree(X, "kl").query(Q, 5)


def _predict(model: Any, X: Any, y: Any, Q: Any) -> Any:
    return model.fit(X, y).predict(Q)


def _labels(model: Any, X: Any, y: Any, Q: Any) -> Any:
    return model.fit(X).labels_


KL = {"metric": "kl"}
KMEANS = {"n_clusters": 50, "metric": "kl", "max_iter": 20, "random_state": 0}
TRANSITIVE = {"n_clusters": 10, "metric": "js", "random_state": 0}

CASES = [
    _case(
        "KMeans", KMEANS, 100_000, 16, _labels, lambda X, y, Q: bregcore.kmeans(X, **KMEANS).labels
    ),
    _case(
        "TransitiveClustering", TRANSITIVE, 1500, 8, _labels,
        lambda X, y, Q: transitive_clustering(X, **TRANSITIVE).labels,
    ),
    _case(
        "EnclosingBall", KL | {"nu": 0}, 500_000, 16,
        lambda model, X, y, Q: model.fit(X).radius_,
        lambda X, y, Q: bregcore.enclosing_ball(X, "kl").radius,
    ),
    _case(
        "NearestNeighbors", KL, 100_000, 8,
        lambda model, X, y, Q: model.fit(X).kneighbors(Q)[1],
        lambda X, y, Q: _neighbors(X, Q)[1],
    ),
    _case(
        "KNeighborsTransformer", KL | {"n_neighbors": 4}, 30_000, 8,
        lambda model, X, y, Q: model.fit_transform(X).data,
        lambda X, y, Q: _neighbors(X, X)[0].ravel(),
    ),
    _case(
        "KNeighborsClassifier", KL, 100_000, 8, _predict,
        lambda X, y, Q: np.eye(8)[y[_neighbors(X, Q)[1]]].sum(axis=1).argmax(axis=1),
    ),
    _case(
        "KNeighborsRegressor", KL, 100_000, 8, _predict,
        lambda X, y, Q: y[_neighbors(X, Q)[1]].mean(axis=1),
    ),
    _case(
        "KNeighborsDensity", {}, 100_000, 8,
        lambda model, X, y, Q: model.fit(X).score_samples(Q),
        lambda X, y, Q: knn_density(X, Q, 10).log_density,
    ),
    _case(
        "DelaunayRegressor", {}, 100_000, 3, _predict,
        lambda X, y, Q: DelaunayInterpolator(X, y, outside="project")(Q),
    ),
]  # fmt: skip
