"""Mutual information beside scikit-learn, and the learning tools that have no peer."""

from functools import partial
from typing import Any

import numpy as np

from bregcore.learn import ChowLiuTree, Surface, independent_groups, mutual_information

from ..harness import Case, Race


def sklearn_information(x: Any, y: Any) -> float:
    from sklearn.feature_selection import mutual_info_regression

    return mutual_info_regression(x[:, None], y, random_state=0)[0]


def _information(n: int, decimals: int | None = None) -> Race:
    x, y = np.random.default_rng(0).normal(size=(2, n)).cumsum(axis=0)
    if decimals is not None:
        x, y = x.round(decimals), y.round(decimals)

    def check(ours: float, theirs: dict[str, float]) -> str:
        # With ties, each side's answer depends on its own noise.
        np.testing.assert_allclose(ours, theirs["scikit-learn"], atol=0.01 if decimals else 1e-4)
        return f"{ours:.4f} nats; before sampling, {np.log(2) / 2:.4f}"

    peers = {"scikit-learn": partial(sklearn_information, x, y)}
    return Race(partial(mutual_information, x, y), peers, check)


def _sphere() -> Race:
    X = np.random.default_rng(0).normal(size=(110_000, 3))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    return Race(lambda: Surface(X[:100_000]).nearest(1.1 * X[100_000:]))


def _structure(learn: Any) -> Race:
    walks = np.random.default_rng(0).normal(size=(10_000, 5, 4)).cumsum(axis=2)
    return Race(partial(learn, walks.reshape(10_000, 20)))


CASES = [
    Case("mutual_information, 100,000 pairs", partial(_information, 100_000), target=5, quick=True),
    Case("mutual_information, 100,000 rounded pairs", partial(_information, 100_000, 1)),
    Case("mutual_information, 1,000 pairs", partial(_information, 1000)),
    Case("Surface, 100,000 × 3, 10,000 queries", _sphere),
    Case("independent_groups, 10,000 × 20", partial(_structure, independent_groups)),
    Case("ChowLiuTree, 10,000 × 20", partial(_structure, ChowLiuTree)),
]
