"""The two symmetric families that any Bregman divergence gives rise to."""

from dataclasses import replace
from math import isqrt

import numpy as np
from numpy.typing import ArrayLike

from bregcore._checks import as_matrix, check_columns, check_fits, real_array
from bregcore._kernels.form import Form
from bregcore._kernels.pairwise import measure_all
from bregcore._kernels.quadratic import Factor, QuadraticForm
from bregcore._threads import scipy_linalg, single_threaded_blas
from bregcore.divergences.base import Derived
from bregcore.divergences.bregman import Bregman
from bregcore.divergences.domain import Array
from bregcore.divergences.jensen_center import JensenStep
from bregcore.divergences.logdet import LogDet
from bregcore.divergences.mahalanobis import diagonal_floor, square_matrix, symmetric_part
from bregcore.divergences.means import CenterStep, Mean
from bregcore.divergences.names import get_divergence
from bregcore.divergences.poles import Poles
from bregcore.divergences.symmetrized_center import SymmetrizedStep, times

# f((x + y)/2) is conditionally positive definite where f″ is a Laplace transform of a positive
# measure: 1, eˣ, x^−s for s >= 0, and 1/x + 1/(1 − x). For x^p, that is p <= 2.
_METRIC_KINDS = ("square", "entropy", "burg", "root", "exponential", "logistic")
# B − A⁻¹ may fall this far below zero, relative to A⁻¹, so that a computed inverse passes as B.
_INVERSE_ROUNDING = 1e-11


def _bregman_base(base: "str | Bregman") -> Bregman:
    divergence = get_divergence(base)
    if not isinstance(divergence, Bregman):
        raise ValueError(
            f'base must be a Bregman divergence, such as "kl" or "sqeuclidean", but it is '
            f"{divergence.name}."
        )
    return divergence.reversed() if divergence.is_reversed else divergence


class JensenBregman(Derived):
    """½F(x) + ½F(y) − F((x + y)/2), for the generator F of `base`.

    Parameters
    ----------
    base : str or Bregman
        Its smoothing and scaling of rows carry over. "kl" gives the Jensen-Shannon divergence.

    References
    ----------
    Banerjee, Boley and Acharyya, "Symmetrized Bregman divergences and metrics".

    Examples
    --------
    >>> from bregcore import JensenBregman, Power, paired
    >>> paired([[1, 3, 4]], [[6, 2, 8]], JensenBregman("kl")).round(6)
    array([1.380745])
    >>> JensenBregman("kl").has_metric_root, JensenBregman(Power(3)).has_metric_root
    (True, False)
    """

    base: Bregman

    def __init__(self, base: "str | Bregman") -> None:
        super().__init__(_bregman_base(base))
        self.name = f"jensen({self.base.name})"

    @property
    def degree(self) -> float | None:  # type: ignore[override]
        return self.base.degree

    def _form(self) -> Form:
        return self.base.family_form("jensen")

    def center_step(self) -> CenterStep:
        return Mean(self) if self.base.symmetric else JensenStep(self.base)

    @property
    def has_metric_root(self) -> bool:
        """Whether the square root is proved to be a metric. It is not for a user's generator."""
        base = self.base
        if base.symmetric or isinstance(base, LogDet):  # the latter was proved by Sra
            return True
        return base.kind in _METRIC_KINDS or (base.kind == "power" and base.p <= 2)

    def kernel(
        self, X: ArrayLike, Y: ArrayLike | None = None, *, anchor: ArrayLike | None = None
    ) -> Array:
        """The matrix K(X[i], Y[j]), where K(x, x) + K(y, y) − 2 K(x, y) is the divergence.

        It is positive semi-definite if `has_metric_root`.

        Parameters
        ----------
        X, Y : arrays of shape (n, d) and (m, d)
            Y is X by default.
        anchor : array of shape (d,), optional
            The row that the feature space has as its origin. The default is all ones, all halves
            on [0, 1], or the identity matrix, so that separate calls agree. With one near the
            rows, differences of K keep more digits.

        Examples
        --------
        >>> from bregcore import JensenBregman
        >>> K = JensenBregman("kl").kernel([[1, 3, 4], [6, 2, 8]])
        >>> print(round(K[0, 0] + K[1, 1] - 2 * K[0, 1], 6))
        1.380745
        """
        x = _prepared(X, self, "X")
        d = self.points(x).shape[1]
        y = x if Y is None else _prepared(Y, self, "Y", d)
        if anchor is None:
            anchor = np.full(d, min(1.0, self.domain.greatest / 2))
            if isinstance(self.base, LogDet):
                anchor = np.eye(isqrt(d))
        origin = _prepared(np.reshape(anchor, (1, -1)), self, "anchor", d)
        check_fits((len(x), len(y)), np.float64, "Pass X a block at a time.")

        def between(rows: Array, others: Array) -> Array:
            measure_all(self.form, rows, others, values := np.empty((len(rows), len(others))))
            return values

        return (between(x, origin) + between(origin, y) - between(x, y)) / 2


class SymmetrizedBregman(Derived):
    """D(x, y) + D(y, x) + ½ ΔxᵀAΔx + ½ ΔtᵀBΔt, where t = ∇F(x).

    Parameters
    ----------
    base : str or Bregman
        Gives D and its generator F. Its smoothing and scaling of rows carry over.
    A, B : float, array of shape (d,), or array of shape (d, d)
        Non-negative weights, or a positive definite matrix. Zeros with "kl" give "jeffreys".
        Only a matrix's symmetric part counts.

    References
    ----------
    Banerjee, Boley and Acharyya, "Symmetrized Bregman divergences and metrics".

    Examples
    --------
    >>> from bregcore import SymmetrizedBregman, paired
    >>> paired([[1, 2]], [[3, 1]], SymmetrizedBregman("kl")).round(6)
    array([6.234073])
    >>> SymmetrizedBregman("kl", A=2, B=0.25).has_metric_root
    False
    """

    base: Bregman
    _parameters = "base", "A", "B"

    def __init__(self, base: "str | Bregman", A: ArrayLike = 1.0, B: ArrayLike = 1.0) -> None:
        super().__init__(_bregman_base(base))
        self.A, self.B = _weights(A, "A"), _weights(B, "B")
        self.name = f"symmetrized({self.base.name})"
        sizes = {len(W) for W in (self.A, self.B) if W.ndim} | {self.n_columns} - {None}
        if len(sizes) > 1:
            raise ValueError(f"A, B and base must agree on the columns, but they have {sizes}.")
        self.n_columns = sizes.pop() if sizes else None

    @property
    def degree(self) -> float | None:  # type: ignore[override]
        weighted = self.A.any() or self.B.any()
        return None if weighted and not self.base.symmetric else self.base.degree

    def _form(self) -> Form:
        both_ways = self.base.family_form("symmetrized")
        if not (self.A.any() or self.B.any()):
            return both_ways
        A, B = np.atleast_1d(self.A / 2, self.B / 2)
        S = Factor(B) if B.any() else None
        return QuadraticForm(both_ways, Factor(A), S, diagonal_floor(A, "A"))

    def center_step(self) -> CenterStep:
        A, B = symmetric_part(self.A), symmetric_part(self.B)
        return Mean(self) if self.base.symmetric else SymmetrizedStep(self.base, A, B)

    def poles(self) -> Poles | None:
        poles = self.base.poles()
        return poles and replace(poles, of_center=True, of_row=True)

    @property
    def has_metric_root(self) -> bool:
        """Whether the square root is proved to be a metric.

        It is if B − A⁻¹ is positive semi-definite, or if the base is itself quadratic.
        """
        return self.base.symmetric or self._embedding() is not None

    def _embedding(self) -> tuple[Array, Array, Array] | None:
        """R, R⁻ᵀ and M, where A = RRᵀ and B − A⁻¹ = MMᵀ, if they exist."""
        A, B = _same_shape(self.A, self.B)
        if A.ndim < 2:
            if (A * B < 1 - _INVERSE_ROUNDING).any():
                return None
            return np.sqrt(A), 1 / np.sqrt(A), np.sqrt(np.maximum(B - 1 / A, 0))
        if not np.diag(A).all():
            return None
        R = Factor(A).root
        with scipy_linalg() as linalg:
            # Rᵀ(B − A⁻¹)R is symmetric, which AB − I is not, and has the same eigenvalues.
            excess, vectors = np.linalg.eigh(R.T @ symmetric_part(B) @ R - np.eye(len(A)))
            if excess[0] < -_INVERSE_ROUNDING:
                return None
            inverse = linalg.solve_triangular(R, np.eye(len(A)), lower=True).T
            return R, inverse, inverse @ vectors * np.sqrt(np.maximum(excess, 0))

    def embed(self, X: ArrayLike) -> Array:
        """Rows of shape (n, 2d) whose squared Euclidean distances are the divergences.

        They are (Rᵀx + R⁻¹t, Mᵀt)/√2, in float64, with A = RRᵀ and B − A⁻¹ = MMᵀ.

        Examples
        --------
        >>> from bregcore import SymmetrizedBregman, pdist
        >>> pdist(SymmetrizedBregman("kl").embed([[1, 2], [3, 1]]), "sqeuclidean").round(6)
        array([6.234073])
        """
        points = np.asarray(self.points(_prepared(X, self, "X")), np.float64)
        if (factors := self._embedding()) is None:
            if not self.base.symmetric:
                raise ValueError(
                    f"{self.name} has no embedding, since B − A⁻¹ is not positive semi-definite. "
                    "Raise A or B; scalars need A · B >= 1."
                )
            return self._embed_quadratic(points)
        gradients = self.base.grad(points)
        if not (finite := np.isfinite(gradients)).all():
            row, column = np.argwhere(~finite)[0]
            raise ValueError(
                f"embed needs a finite gradient, but X[{row}, {column}] is {points[row, column]}. "
                "Add a floor, or use KullbackLeibler(smoothing=...) as the base."
            )
        R, inverse, M = factors
        with single_threaded_blas():
            parts = times(points, R) + times(gradients, inverse), times(gradients, M)
        return np.hstack(parts) / np.sqrt(2)

    def _embed_quadratic(self, points: Array) -> Array:
        """For F(x) = xᵀ VI x, the form is one of Δx, by 2 VI + A/2, and one of Δt, by B/2."""
        VI, A = _same_shape(getattr(self.base, "VI", np.ones(())), self.A)
        R, S = (Factor(np.atleast_1d(W)).root for W in (2 * VI + A / 2, self.B / 2))
        with single_threaded_blas():
            return np.hstack([times(points, R), times(self.base.grad(points), S)])


def _prepared(X: ArrayLike, divergence: Derived, argument: str, d: int | None = None) -> Array:
    """Prepared rows from dense input, which must have the d columns of X, if that is given."""
    matrix = as_matrix(divergence.flat(real_array(X, argument)), argument)
    check_columns(matrix.shape[1], argument, d or matrix.shape[1], "X")
    return divergence.prepare(matrix, argument)


def _same_shape(*weights: Array) -> list[Array]:
    """All as matrices, if any is one."""
    size = max(len(W) if W.ndim == 2 else 0 for W in weights)
    return [np.eye(size) * W if size and W.ndim < 2 else W for W in weights]


def _weights(W: ArrayLike, argument: str) -> Array:
    """A checked scalar, diagonal or positive definite matrix."""
    W = real_array(W, argument).astype(np.float64)
    if W.ndim >= 2:
        W = square_matrix(W, argument)  # rounding its symmetric part could change the form
        diagonal_floor(W, argument)
    elif not (W.size and np.isfinite(W).all() and (W >= 0).all()):
        raise ValueError(f"{argument} must be finite and non-negative.")
    return W
