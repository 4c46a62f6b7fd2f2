"""Bregman divergences in general, and the one made from a user's own generator."""

from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from bregcore._kernels.form import Form
from bregcore._kernels.tabulated import TabulatedForm, TabulatedJensenForm
from bregcore.divergences.base import Divergence
from bregcore.divergences.domain import Array
from bregcore.divergences.means import CenterStep, GradientMean, Mean

Function = Callable[[Array], ArrayLike]
# Each family of a quadratic generator is this multiple of its Bregman divergence.
QUADRATIC_FACTORS = {"bregman": 1.0, "reversed": 1.0, "symmetrized": 2.0, "jensen": 0.25}


class Bregman(Divergence):
    """D(x, y) = F(x) − F(y) − ⟨x − y, ∇F(y)⟩, for a strictly convex generator F of your own.

    The built-in Bregman divergences are instances of this class too.

    Parameters
    ----------
    F : callable
        Maps a float64 array of shape (n, d) to shape (n,). It need not be a sum over columns.
    grad, grad_inverse : callable
        ∇F and its inverse, each from shape (n, d) to shape (n, d).

    Notes
    -----
    A row where F or its gradient is not finite is outside the domain. Values are as exact as the
    differences of F. Between rows so close that those are lost to rounding, they come from the
    gradients instead, as ½⟨x − y, ∇F(x) − ∇F(y)⟩.

    Examples
    --------
    >>> import numpy as np
    >>> from bregcore import Bregman, paired
    >>> quartic = Bregman(lambda X: (X**4).sum(1), lambda X: 4 * X**3, lambda T: np.cbrt(T / 4))
    >>> paired([[2.0]], [[1.0]], quartic)
    array([11.])
    """

    generator_name = "bregman"
    symmetric = False
    is_reversed = False
    kind: str | None = None  # the kernels' name for f, if F(x) = Σ f(xⱼ) and they know it
    p = 2.0  # its exponent, if it has one
    _parameters: tuple[str, ...] = ("is_reversed", "_F", "_grad", "_grad_inverse")

    def __init__(self, F: Function, grad: Function, grad_inverse: Function) -> None:
        for argument, function in {"F": F, "grad": grad, "grad_inverse": grad_inverse}.items():
            if not callable(function):
                raise ValueError(f"{argument} must be a function of an (n, d) array.")
        self._F, self._grad, self._grad_inverse = F, grad, grad_inverse

    @property
    def name(self) -> str:  # type: ignore[override]
        return "reverse_" * self.is_reversed + self.generator_name

    def reversed(self) -> Self:
        return self if self.symmetric else self._reverse

    @cached_property
    def _reverse(self) -> Self:
        return self._with(is_reversed=not self.is_reversed)

    def F(self, points: Array) -> Array:
        """The generator, from shape (n, d) to (n,)."""
        return _call(self._F, "F", points, points.shape[:1])

    def grad(self, points: Array) -> Array:
        """∇F, row by row."""
        return _call(self._grad, "grad", points, points.shape)

    def grad_inverse(self, gradients: Array) -> Array:
        """The points that have these gradients."""
        return _call(self._grad_inverse, "grad_inverse", gradients, gradients.shape)

    def center_step(self) -> CenterStep:
        return GradientMean(self) if self.is_reversed else Mean(self)

    def family_form(self, family: str) -> Form:
        """This generator's "bregman", "reversed", "symmetrized" or "jensen" form."""
        if family == "jensen":
            return TabulatedJensenForm(self.F)
        return TabulatedForm(forward=family != "reversed", backward=family != "bregman")

    def _form(self) -> Form:
        return self.family_form("reversed" if self.is_reversed else "bregman")

    def tabulate(self, points: Array, argument: str = "X", first_row: int = 0) -> Array:
        points = np.asarray(points, np.float64)
        if not len(points):
            return np.empty((0, 2 * points.shape[1] + 2))
        values, gradients = self.F(points), self.grad(points)
        with np.errstate(all="ignore"):
            conjugates = np.einsum("ij,ij->i", points, gradients) - values
        if not (finite := np.isfinite(conjugates)).all():
            raise ValueError(
                f"the generator or its gradient is not finite at "
                f"{argument}[{first_row + np.argmin(finite)}]. Keep the rows inside its domain."
            )
        return np.ascontiguousarray(np.column_stack([points, gradients, values, conjugates]))

    def points(self, rows: Array) -> Array:
        return rows[..., : rows.shape[-1] // 2 - 1]

    def anchors(self, sample: Array, sides: tuple[Array, ...]) -> tuple[Array, Array]:
        # A row that is already tabulated, so that F is never called where it may not be defined.
        points = self.points(sample)
        middle = super().anchors(points, sides)[0]
        central = sample[np.argmin(np.abs(points - middle).sum(axis=1))]
        return central, central


class BuiltIn(Bregman):
    """A generator that the kernels evaluate themselves, so that points need no table."""

    _parameters: tuple[str, ...] = ("name",)
    tabulate = Divergence.tabulate
    points = Divergence.points
    anchors = Divergence.anchors

    def __init__(self) -> None:
        pass


def _call(function: Function, name: str, points: Array, shape: tuple[int, ...]) -> Array:
    """Call a user's function on a view that it cannot change, and check what comes back."""
    view = np.asarray(points, np.float64).view()
    view.flags.writeable = False
    with np.errstate(all="ignore"):
        result = np.ascontiguousarray(function(view), np.float64)
    if result.shape != shape:
        raise ValueError(
            f"{name} must map shape {points.shape} to {shape}, but it returned {result.shape}."
        )
    return result
