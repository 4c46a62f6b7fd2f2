"""The LogDet divergence between covariance matrices."""

from math import isqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bregcore._kernels.form import Form
from bregcore._kernels.logdet import LogDetForm
from bregcore._threads import single_threaded_blas
from bregcore.divergences.bregman import Bregman
from bregcore.divergences.domain import Array

# Asymmetry up to this, relative to the diagonal, is taken for rounding, float32's included.
_ASYMMETRY = 1e-5


class LogDet(Bregman):
    """tr(XY⁻¹) − log det(XY⁻¹) − p, from F(X) = −log det X. A point is a flattened matrix."""

    generator_name, _parameters = "logdet", ("name",)

    def __init__(self) -> None:
        pass

    def F(self, points: Array) -> Array:
        matrices = _matrices(points)
        with single_threaded_blas():
            return np.where(_in_domain(matrices), -np.linalg.slogdet(matrices)[1], np.inf)

    def grad(self, points: Array) -> Array:
        with single_threaded_blas():
            inverses = np.linalg.inv(_matrices(points))
        return (inverses + inverses.swapaxes(-1, -2)).reshape(points.shape) / -2

    def grad_inverse(self, gradients: Array) -> Array:
        return self.grad(gradients)

    def family_form(self, family: str) -> Form:
        return LogDetForm(family)

    def flat(self, X: Any) -> Any:
        is_stack = X.ndim == 3 and X.shape[1] == X.shape[2]
        return X.reshape(X.shape[0], X.shape[1] ** 2) if is_stack else X

    def conform(self, X: Array, argument: str, first_row: int) -> Array:
        if isqrt(X.shape[1]) ** 2 != X.shape[1]:
            raise ValueError(
                f"logdet needs a stack of square matrices, of shape (n, p, p), but the rows of "
                f"{argument} have {X.shape[1]} entries."
            )
        matrices = _matrices(X)
        good = _in_domain(matrices)
        if not good.all():
            raise ValueError(
                f"logdet needs symmetric positive definite matrices, but "
                f"{argument}[{first_row + np.argmin(good)}] is not one. Symmetrize it, or add a "
                "small multiple of the identity."
            )
        return (matrices / 2 + matrices.swapaxes(1, 2) / 2).reshape(X.shape)


def _matrices(points: Array) -> Array:
    p = isqrt(points.shape[-1])
    return np.asarray(points, np.float64).reshape(*points.shape[:-1], p, p)


def _in_domain(matrices: Array) -> NDArray[np.bool_]:
    """Which are symmetric and positive definite, judged free of the columns' units."""
    diagonals = np.einsum("...ii->...i", matrices)
    spreads = np.sqrt(np.where(diagonals > 0, diagonals, 1.0))
    with np.errstate(all="ignore"), single_threaded_blas():
        correlations = np.nan_to_num(matrices / spreads[..., None] / spreads[..., None, :]).clip(
            -2, 2
        )
        least = np.linalg.eigvalsh(correlations)[..., 0]
    asymmetry = np.abs(correlations - correlations.swapaxes(-1, -2)).max(axis=(-1, -2))
    return (least > matrices.shape[-1] ** 2 * np.finfo(float).eps) & (asymmetry <= _ASYMMETRY)
