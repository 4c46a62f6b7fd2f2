"""The two symmetric families that any Bregman divergence gives rise to."""

import numpy as np
from numpy.typing import ArrayLike

from bregcore._kernels.form import Form
from bregcore._kernels.quadratic import Factor, QuadraticForm
from bregcore.divergences.base import Derived
from bregcore.divergences.bregman import Bregman
from bregcore.divergences.domain import Array
from bregcore.divergences.mahalanobis import SquaredMahalanobis, factorize, symmetric_part
from bregcore.divergences.names import get_divergence


def _bregman_base(base: "str | Bregman") -> Bregman:
    divergence = get_divergence(base)
    if not isinstance(divergence, Bregman):
        raise ValueError(
            f'base must be a Bregman divergence, such as "kl" or "sqeuclidean", but it is '
            f"{divergence.name}."
        )
    return divergence.reversed() if divergence.is_reversed else divergence


class JensenBregman(Derived):
    """½F(x) + ½F(y) − F((x + y)/2), for the generator F of `base`."""

    base: Bregman

    def __init__(self, base: "str | Bregman") -> None:
        super().__init__(_bregman_base(base))
        self.name = f"jensen({self.base.name})"

    def _form(self) -> Form:
        return self.base.family_form("jensen")


class SymmetrizedBregman(Derived):
    """D(x, y) + D(y, x) + ½ ΔxᵀAΔx + ½ ΔtᵀBΔt, where t = ∇F(x)."""

    base: Bregman

    def __init__(self, base: "str | Bregman", A: ArrayLike = 1.0, B: ArrayLike = 1.0) -> None:
        super().__init__(_bregman_base(base))
        self.A, self.B = _weights(A, "A"), _weights(B, "B")
        self.name = f"symmetrized({self.base.name})"
        sizes = {len(W) for W in (self.A, self.B) if W.ndim} | {self.n_columns} - {None}
        if len(sizes) > 1:
            raise ValueError(f"A, B and base must agree on the columns, but they have {sizes}.")
        self.n_columns = sizes.pop() if sizes else None

    def _form(self) -> Form:
        if isinstance(self.base, SquaredMahalanobis):  # t = 2 VI x, so all of it is one quadratic
            VI = self.base.VI
            A, B = (W if W.ndim == 2 else np.eye(len(VI)) * W for W in (self.A, self.B))
            return SquaredMahalanobis(2 * VI + A / 2 + 2 * VI @ B @ VI).form
        both_ways = self.base.family_form("symmetrized")
        if not (self.A.any() or self.B.any()):
            return both_ways
        (R, floor), (S, _) = _factor(self.A / 2, "A"), _factor(self.B / 2, "B")
        return QuadraticForm(both_ways, Factor(R), Factor(S) if S.any() else None, floor)


def _weights(W: ArrayLike, argument: str) -> Array:
    """A checked scalar, diagonal or positive definite matrix."""
    W = np.array(W, np.float64)
    if W.ndim >= 2:
        W = symmetric_part(W, argument)
        factorize(W, argument)
    elif not (W.size and np.isfinite(W).all() and (W >= 0).all()):
        raise ValueError(f"{argument} must be finite and non-negative.")
    return W


def _factor(W: Array, argument: str) -> tuple[Array, Array]:
    return factorize(W, argument) if W.ndim == 2 else (np.sqrt(np.ravel(W)), np.ravel(W))
