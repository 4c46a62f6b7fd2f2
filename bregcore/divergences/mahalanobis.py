"""The squared Mahalanobis distance, and the factoring of any quadratic form."""

import numpy as np
import scipy
from numpy.typing import ArrayLike

from bregcore._checks import real_array
from bregcore._kernels.form import Form
from bregcore._kernels.quadratic import Factor, QuadraticForm
from bregcore._threads import single_threaded_blas
from bregcore.divergences.bregman import BuiltIn
from bregcore.divergences.domain import Array

# A float64 factor's error grows with the condition number; past this it could reach 1e-10.
_WELL_CONDITIONED = 1e4


class SquaredMahalanobis(BuiltIn):
    """(x − y)ᵀ VI (x − y), the Bregman divergence of F(x) = xᵀ VI x.

    Parameters
    ----------
    VI : array of shape (d, d)
        Positive definite; usually an inverse covariance. Only its symmetric part counts.

    Examples
    --------
    >>> from bregcore import SquaredMahalanobis, paired
    >>> paired([[1, 1]], [[0, 0]], SquaredMahalanobis([[4, 0], [0, 1]]))
    array([5.])
    """

    generator_name, symmetric, degree = "sqmahalanobis", True, 2
    _parameters = ("VI",)

    def __init__(self, VI: ArrayLike) -> None:
        self.VI = symmetric_part(VI, "VI")
        self.n_columns = len(self.VI)
        self._root, self._floor = factorize(self.VI, "VI")

    def F(self, points: Array) -> Array:
        return (self.grad(points) * points).sum(axis=-1) / 2

    def grad(self, points: Array) -> Array:
        with single_threaded_blas():
            return 2 * points @ self.VI

    def grad_inverse(self, gradients: Array) -> Array:
        with single_threaded_blas():
            return scipy.linalg.cho_solve((self._root, True), gradients.T / 2).T

    def family_form(self, family: str) -> Form:
        factor = {"symmetrized": 2.0, "jensen": 0.25}.get(family, 1.0)
        return QuadraticForm(None, Factor(self._root * factor**0.5), None, self._floor * factor)


def symmetric_part(matrix: ArrayLike, argument: str) -> Array:
    """(M + Mᵀ)/2 of a finite square matrix."""
    matrix = real_array(matrix, argument).astype(np.float64)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise ValueError(f"{argument} must be a square matrix, but its shape is {matrix.shape}.")
    if not np.isfinite(matrix).all():
        raise ValueError(f"{argument} must be finite.")
    return matrix / 2 + matrix.T / 2


def factorize(matrix: Array, argument: str) -> tuple[Array, Array]:
    """The lower-triangular R with RRᵀ = matrix, and weights w with diag(w) <= matrix."""
    diagonal = np.diag(matrix)
    with single_threaded_blas():
        least = greatest = 0.0
        if (diagonal > 0).all():
            spread = np.sqrt(diagonal)
            least, greatest = np.linalg.eigvalsh(matrix / spread / spread[:, None])[[0, -1]]
        error = len(matrix) * np.finfo(float).eps * greatest
        if least <= error:
            raise ValueError(
                f"{argument} must be positive definite. Add a small multiple of the identity."
            )
        if greatest < _WELL_CONDITIONED * least:
            root = np.linalg.cholesky(matrix)
        else:
            root = _extended_cholesky(matrix)
    return np.ascontiguousarray(root), 0.999 * (least - error) * diagonal


def _extended_cholesky(matrix: Array) -> Array:
    """The factor computed in long double, which LAPACK does not offer."""
    root = np.tril(matrix).astype(np.longdouble)
    for j in range(len(root)):
        root[j:, j] -= root[j:, :j] @ root[j, :j]
        root[j:, j] /= np.sqrt(root[j, j])
    return root.astype(np.float64)
