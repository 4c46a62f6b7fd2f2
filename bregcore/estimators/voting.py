"""Prediction from the targets of the nearest rows."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from bregcore._checks import as_choice
from bregcore.divergences import Array, Metric
from bregcore.estimators.search import NeighborsAdapter
from bregcore.neighbors.lists import Indices

# With more classes than this to a neighbour, it is quicker to tally only those that get a vote.
_CLASSES_PER_VOTE = 8


@dataclass(eq=False, repr=False)
class _Voters(MultiOutputMixin, NeighborsAdapter):
    n_neighbors: int = 5
    _: KW_ONLY
    weights: str | Callable[[Array], ArrayLike] = "uniform"
    metric: Metric = "euclidean"
    algorithm: str = "auto"
    leaf_size: int | None = None
    n_jobs: int | None = None

    def _fit(self, X: ArrayLike, y: ArrayLike, dtype: Any) -> NDArray[Any]:
        """Store the rows, and return the checked targets."""
        if not callable(self.weights):
            as_choice(self.weights, "weights", ("uniform", "distance"))
        with self._input(X, reset=True) as rows:
            targets = self._targets(y, rows.shape[0], dtype)
            self._store(rows)
        return targets

    def _votes(self, X: ArrayLike | None) -> tuple[Indices, Array]:
        """Each row's neighbours, and their weights, whose sum is positive."""
        distances, indices = self.kneighbors(X)
        if self.weights == "uniform":
            return indices, np.broadcast_to(1.0, indices.shape)
        if not callable(self.weights):
            # Relative to the nearest, so neighbours at 0 take all, and if all are at inf they tie.
            nearest, weights = distances[:, :1], np.ones(indices.shape)
            return indices, np.divide(nearest, distances, out=weights, where=distances != nearest)
        weights = np.asarray(self.weights(distances), np.float64)
        if weights.shape != indices.shape:
            raise ValueError(f"weights must return shape {indices.shape}, not {weights.shape}.")
        totals = weights.sum(axis=1)
        if not (good := np.isfinite(totals) & (totals > 0)).all():
            raise ValueError(
                f"weights gives the neighbours of X[{good.argmin()}] a total of "
                f"{totals[good.argmin()]}. Make it finite and positive."
            )
        return indices, weights


class KNeighborsClassifier(ClassifierMixin, _Voters):
    """The class with the most votes among the nearest rows. A tie goes to the lowest class.

    Parameters
    ----------
    n_neighbors : int
    weights : {"uniform", "distance"} or callable
        "distance" weighs a vote by the inverse of the divergence. A callable maps an array of
        divergences to weights.
    metric, algorithm, leaf_size, n_jobs
        As in `NearestNeighbors`.

    Attributes
    ----------
    classes_ : array, or a list of them if y has several columns

    Examples
    --------
    >>> from bregcore.estimators import KNeighborsClassifier
    >>> model = KNeighborsClassifier(1, metric="kl_simplex").fit([[9, 1], [2, 8]], ["a", "b"])
    >>> model.predict([[30, 10]]).tolist()
    ['a']
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Store a copy of the rows and their classes."""
        targets = self._fit(X, y, None)
        self.outputs_2d_ = targets.ndim == 2 and targets.shape[1] > 1
        if not self.outputs_2d_:
            targets = column_or_1d(targets, warn=True)
        if self.outputs_2d_ or targets.dtype.kind not in "iub":  # which are always classes
            check_classification_targets(targets)
        columns = targets.reshape(len(targets), -1).T
        self._outputs: list[Any] = [_classes_and_codes(column) for column in columns]
        self.classes_ = self._unwrapped([classes for classes, _ in self._outputs])
        return self

    def predict(self, X: ArrayLike | None) -> NDArray[Any]:
        """Each row's class. None predicts each fitted row from the others."""
        indices, weights = self._votes(X)
        columns = [classes[_winners(codes[indices], weights)] for classes, codes in self._outputs]
        return np.column_stack(columns) if self.outputs_2d_ else columns[0]

    def predict_proba(self, X: ArrayLike | None) -> Any:
        """Each class's share of the votes, or a list of those if y has several columns."""
        indices, weights = self._votes(X)
        tallies = [
            _tally(codes[indices], weights, len(classes)) for classes, codes in self._outputs
        ]
        return self._unwrapped([tally / tally.sum(axis=1, keepdims=True) for tally in tallies])

    def _unwrapped(self, per_output: list[NDArray[Any]]) -> Any:
        return per_output if self.outputs_2d_ else per_output[0]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _classes_and_codes(labels: NDArray[Any]) -> tuple[NDArray[Any], Indices]:
    """Small whole numbers are counted, since sorting them would add a tenth to a fit."""
    if labels.dtype.kind == "i" and 0 <= labels.min() and labels.max() < len(labels):
        present = np.bincount(labels) > 0
        return np.flatnonzero(present).astype(labels.dtype), (present.cumsum() - 1)[labels]
    classes = np.unique(labels)
    return classes, classes.searchsorted(labels)


def _tally(codes: Indices, weights: Array, n_classes: int) -> NDArray[Any]:
    cells = codes + n_classes * np.arange(len(codes))[:, None]
    totals = np.bincount(cells.ravel(), weights.ravel(), len(codes) * n_classes)
    return totals.reshape(-1, n_classes)


def _winners(codes: Indices, weights: Array) -> NDArray[Any]:
    """Each row's lowest code with the most weight, in a time that many classes do not add to."""
    if (n_classes := codes.max() + 1) <= _CLASSES_PER_VOTE * codes.shape[1]:
        return _tally(codes, weights, n_classes).argmax(axis=1)
    order = codes.argsort(axis=1, kind="stable")
    codes, weights = np.take_along_axis(codes, order, 1), np.take_along_axis(weights, order, 1)
    ranks = (np.diff(codes, axis=1, prepend=codes[:, :1]) > 0).cumsum(axis=1)
    first = (ranks == _winners(ranks, weights)[:, None]).argmax(axis=1)
    return codes[np.arange(len(codes)), first]


class KNeighborsRegressor(RegressorMixin, _Voters):
    """The mean target of the nearest rows.

    Parameters
    ----------
    n_neighbors, weights, metric, algorithm, leaf_size, n_jobs
        As in `KNeighborsClassifier`.

    Examples
    --------
    >>> from bregcore.estimators import KNeighborsRegressor
    >>> model = KNeighborsRegressor(2, metric="itakura_saito").fit([[1], [4], [50]], [0, 1, 9])
    >>> model.predict([[2]])
    array([0.5])
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Store a copy of the rows and their targets."""
        self._y = self._fit(X, y, np.float64)
        return self

    def predict(self, X: ArrayLike | None) -> Array:
        """Each row's target. None predicts each fitted row from the others."""
        indices, weights = self._votes(X)
        shares = weights / weights.sum(axis=1, keepdims=True)
        return np.einsum("mk,mk...->m...", shares, self._y[indices])
