"""The familiar distances: square roots of other divergences, cosine and Chebyshev."""

from bregcore._kernels.form import Form
from bregcore._kernels.separable import SeparableForm
from bregcore.divergences.base import Derived, Divergence
from bregcore.divergences.domain import NON_NEGATIVE
from bregcore.divergences.means import CenterStep, Direction, GradientMean
from bregcore.divergences.separable import Power


class Root(Derived):
    """The square root of a symmetric divergence that is a sum over columns."""

    def __init__(self, base: Divergence, name: str) -> None:
        super().__init__(base)
        self.name = name

    @property
    def degree(self) -> float | None:  # type: ignore[override]
        return self.base.degree and self.base.degree / 2

    def squared(self) -> Divergence:
        return self.base

    def _form(self) -> Form:
        return self.base.form.root()


class SquaredHellinger(Divergence):
    """½ Σ (√x − √y)² of rows scaled to sum 1."""

    name, domain, norm = "sqhellinger", NON_NEGATIVE, 1

    def _form(self) -> Form:
        return SeparableForm("hellinger", factor=0.5)

    def center_step(self) -> CenterStep:
        return GradientMean(Power(1.5), unit_sums=True)  # whose gradient is √x


class Cosine(Divergence):
    """1 − cos θ, taken as ½‖x − y‖² of unit rows, which keeps its digits for small angles."""

    name, norm, is_squares = "cosine", 2, True

    def _form(self) -> Form:
        return SeparableForm("bregman", "square", factor=0.5)

    def center_step(self) -> CenterStep:
        return Direction()


class Chebyshev(Divergence):
    """max |x − y|."""

    name, is_maximum = "chebyshev", True

    def _form(self) -> Form:
        return SeparableForm("chebyshev")
