"""The squared Mahalanobis distance, and the factoring of any quadratic form."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from bregcore._checks import real_array
from bregcore._kernels.form import Form
from bregcore._kernels.quadratic import Factor, QuadraticForm
from bregcore._threads import scipy_linalg, single_threaded_blas
from bregcore.divergences.bregman import QUADRATIC_FACTORS, BuiltIn
from bregcore.divergences.domain import Array


class SquaredMahalanobis(BuiltIn):
    """(x − y)ᵀ VI (x − y), the Bregman divergence of F(x) = xᵀ VI x.

    Parameters
    ----------
    VI : array of shape (d, d)
        Positive definite; usually an inverse covariance. Only its symmetric part counts. It may be
        ill-conditioned: values that would cancel are computed in doubled precision.

    Examples
    --------
    >>> from bregcore import SquaredMahalanobis, paired
    >>> paired([[1, 1]], [[0, 0]], SquaredMahalanobis([[4, 0], [0, 1]]))
    array([5.])
    """

    generator_name, symmetric, degree = "sqmahalanobis", True, 2
    _parameters = ("VI",)

    def __init__(self, VI: ArrayLike) -> None:
        self.VI = square_matrix(VI, "VI")  # rounding its symmetric part could change the form
        self.n_columns = len(self.VI)
        self._floor = diagonal_floor(self.VI, "VI")

    @cached_property
    def _root(self) -> Array:
        return Factor(self.VI).root

    def F(self, points: Array) -> Array:
        return (self.grad(points) * points).sum(axis=-1) / 2

    def grad(self, points: Array) -> Array:
        with single_threaded_blas():
            return points @ self.VI + points @ self.VI.T

    def grad_inverse(self, gradients: Array) -> Array:
        with scipy_linalg() as linalg:
            return linalg.cho_solve((self._root, True), gradients.T / 2).T

    def family_form(self, family: str) -> Form:
        factor = QUADRATIC_FACTORS[family]
        return QuadraticForm(None, Factor(self.VI * factor), None, self._floor * factor)


def square_matrix(matrix: ArrayLike, argument: str) -> Array:
    """A finite square matrix, as a copy in float64."""
    matrix = real_array(matrix, argument).astype(np.float64)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise ValueError(f"{argument} must be a square matrix, but its shape is {matrix.shape}.")
    if not np.isfinite(matrix).all():
        raise ValueError(f"{argument} must be finite.")
    return matrix


def symmetric_part(matrix: Array) -> Array:
    return matrix / 2 + matrix.T / 2 if matrix.ndim == 2 else matrix


def diagonal_floor(W: Array, argument: str) -> Array:
    """Weights w with diag(w) <= W, for a diagonal or for a matrix, which must be definite."""
    if W.ndim < 2:
        return W
    diagonal, least, greatest = np.diag(W), 0.0, 0.0
    if (diagonal > 0).all():
        spread = np.sqrt(diagonal)
        with single_threaded_blas():
            eigenvalues = np.linalg.eigvalsh(symmetric_part(W) / spread / spread[:, None])
        least, greatest = eigenvalues[[0, -1]]
    error = len(W) * np.finfo(float).eps * greatest
    if least <= error:
        raise ValueError(
            f"{argument} must be positive definite. Add a small multiple of the identity."
        )
    return 0.999 * (least - error) * diagonal
