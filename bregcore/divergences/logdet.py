"""The LogDet divergence between covariance matrices."""

from math import isqrt
from typing import Any

import numpy as np

from bregcore._kernels.form import Form
from bregcore._kernels.logdet import LogDetForm, logdet_table
from bregcore._threads import single_threaded_blas
from bregcore.divergences.bregman import Bregman
from bregcore.divergences.domain import Array


class LogDet(Bregman):
    """tr(XY⁻¹) − log det(XY⁻¹) − p, from F(X) = −log det X. A point is a flattened matrix."""

    generator_name, _parameters = "logdet", ("name",)

    def __init__(self) -> None:
        pass

    def F(self, points: Array) -> Array:
        table = _table(np.reshape(points, (-1, points.shape[-1])), "points")
        return table[:, -2].reshape(points.shape[:-1])

    def grad(self, points: Array) -> Array:
        p = isqrt(points.shape[-1])
        with single_threaded_blas():
            inverses = np.linalg.inv(np.asarray(points, np.float64).reshape(-1, p, p))
        return (inverses + inverses.swapaxes(1, 2)).reshape(points.shape) / -2

    def grad_inverse(self, gradients: Array) -> Array:
        return self.grad(gradients)

    def family_form(self, family: str) -> Form:
        return LogDetForm(family)

    def flat(self, X: Any) -> Any:
        is_stack = X.ndim == 3 and X.shape[1] == X.shape[2]
        return X.reshape(X.shape[0], X.shape[1] ** 2) if is_stack else X

    def tabulate(self, points: Array, argument: str = "X", first_row: int = 0) -> Array:
        table = _table(points, argument)
        if not (good := np.isfinite(table[:, -2])).all():
            raise ValueError(
                f"logdet needs symmetric positive definite matrices, but "
                f"{argument}[{first_row + np.argmin(good)}] is not one. Symmetrize it, or add a "
                "small multiple of the identity."
            )
        return table


def _table(points: Array, argument: str) -> Array:
    if isqrt(points.shape[1]) ** 2 != points.shape[1]:
        raise ValueError(
            f"logdet needs a stack of square matrices, of shape (n, p, p), but the rows of "
            f"{argument} have {points.shape[1]} entries."
        )
    return logdet_table(np.ascontiguousarray(points, np.float64))
