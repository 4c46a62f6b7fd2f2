"""The built-in generators that are sums over columns. Their terms are in _kernels/terms.pxd."""

import numpy as np
import scipy

from bregcore._checks import as_number
from bregcore._kernels.form import Form
from bregcore._kernels.prepare import least_and_greatest
from bregcore._kernels.separable import SeparableForm
from bregcore.divergences.bregman import QUADRATIC_FACTORS, BuiltIn
from bregcore.divergences.domain import NON_NEGATIVE, POSITIVE, UNIT_INTERVAL, Array
from bregcore.divergences.poles import Poles

# A column comes near zero if its least value is below this share of its usual ones.
_NEAR_ZERO = 1e-3


def _extremes(sides: tuple[Array, ...]) -> tuple[float, float]:
    least, greatest = zip(*map(least_and_greatest, sides), strict=True)
    return min(least), max(greatest)


class Separable(BuiltIn):
    """F(x) = Σ f(xⱼ)."""

    kind: str

    def family_form(self, family: str) -> Form:
        return SeparableForm(family, self.kind, self.p)


class SquaredEuclidean(Separable):
    generator_name, kind, symmetric, degree = "sqeuclidean", "square", True, 2
    is_squares = True

    def F(self, points: Array) -> Array:
        return np.square(points).sum(axis=-1)

    def grad(self, points: Array) -> Array:
        return 2 * points

    def grad_inverse(self, gradients: Array) -> Array:
        return gradients / 2

    def family_form(self, family: str) -> Form:
        return SeparableForm("bregman", "square", factor=QUADRATIC_FACTORS[family])


class KullbackLeibler(Separable):
    """The generalised Kullback-Leibler divergence, Σ x log(x/y) − x + y.

    Parameters
    ----------
    smoothing : float
        A pseudo-count that is added to every entry. Nothing else in bregcore smooths or clips.
    normalize : bool
        Whether to scale each row to sum 1 after that. Centres then stay on the simplex.

    Examples
    --------
    >>> from bregcore import KullbackLeibler, paired
    >>> paired([[3, 1]], [[4, 0]], "kl")
    array([inf])
    >>> paired([[3, 1]], [[4, 0]], KullbackLeibler(smoothing=1, normalize=True)).round(4)
    array([0.0823])
    """

    kind, domain = "entropy", NON_NEGATIVE

    def __init__(self, smoothing: float = 0.0, normalize: bool = False) -> None:
        self.smoothing, self.normalize = as_number(smoothing, "smoothing"), bool(normalize)
        if self.smoothing < 0:
            raise ValueError(f"smoothing must be at least 0, but it is {smoothing}.")
        self.norm = int(self.normalize)
        self.generator_name = "kl" + "_simplex" * self.norm
        if smoothing:
            self.generator_name += f"(smoothing={self.smoothing})"

    @property
    def degree(self) -> float | None:  # type: ignore[override]
        return None if self.smoothing or self.norm else 1

    def F(self, points: Array) -> Array:
        return (scipy.special.xlogy(points, points) - points).sum(axis=-1)

    def grad(self, points: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(points)

    def grad_inverse(self, gradients: Array) -> Array:
        return np.exp(gradients)

    def poles(self) -> Poles:
        return Poles(of_center=not self.is_reversed, of_row=self.is_reversed)

    def anchors(self, sample: Array, sides: tuple[Array, ...]) -> tuple[Array, Array]:
        mean = (sample / len(sample)).sum(axis=0)
        pivot = np.where(mean > 0, mean, mean.sum() / sample.size or 1.0)
        # KL(mass, y) grows as y nears 0, and is infinite there, unless the mass is zero too.
        mass = pivot * (sample.min(axis=0) > _NEAR_ZERO * pivot)
        return mass if mass.any() and _extremes(sides)[0] > 0 else 0 * mass, pivot


class _Steep(Separable):
    """A generator whose D(x, y) explodes as y nears 0, but grows slowly with y."""

    domain = POSITIVE

    def anchors(self, sample: Array, sides: tuple[Array, ...]) -> tuple[Array, Array]:
        if _extremes(sides)[0] > _NEAR_ZERO * sample.min():
            return sample.min(axis=0), sample.max(axis=0)
        least = np.array([rows.min(axis=0) for rows in sides], np.float64).min(axis=0)
        return least, sample.max(axis=0)


class ItakuraSaito(_Steep):
    generator_name, kind = "itakura_saito", "burg"

    def F(self, points: Array) -> Array:
        return -np.log(points).sum(axis=-1)

    def grad(self, points: Array) -> Array:
        return -1 / points

    def grad_inverse(self, gradients: Array) -> Array:
        return -1 / gradients


class Csiszar(_Steep):
    generator_name, kind = "csiszar", "root"

    def F(self, points: Array) -> Array:
        return -4 * np.sqrt(points).sum(axis=-1)

    def grad(self, points: Array) -> Array:
        return -2 / np.sqrt(points)

    def grad_inverse(self, gradients: Array) -> Array:
        return np.square(2 / gradients)


class Exponential(Separable):
    generator_name = kind = "exponential"

    def F(self, points: Array) -> Array:
        return np.exp(points).sum(axis=-1)

    def grad(self, points: Array) -> Array:
        return np.exp(points)

    def grad_inverse(self, gradients: Array) -> Array:
        return np.log(gradients)


class Logistic(Separable):
    generator_name = kind = "logistic"
    domain = UNIT_INTERVAL

    def F(self, points: Array) -> Array:
        return (
            scipy.special.xlogy(points, points) + scipy.special.xlog1py(1 - points, -points)
        ).sum(axis=-1)

    def grad(self, points: Array) -> Array:
        return scipy.special.logit(points)

    def grad_inverse(self, gradients: Array) -> Array:
        return scipy.special.expit(gradients)

    def poles(self) -> Poles:
        return Poles(of_center=not self.is_reversed, of_row=self.is_reversed, mirrored=True)

    def anchors(self, sample: Array, sides: tuple[Array, ...]) -> tuple[Array, Array]:
        # A column's lift can hold the pole at 0 or the one at 1: whichever the mass sits on.
        mean = sample.mean(axis=0)
        zeros, ones = (sample == 0).sum(axis=0), (sample == 1).sum(axis=0)
        least, greatest = _extremes(sides)
        may_reach = np.where(mean < 0.5, least == 0, greatest == 1)  # although the sample does not
        mass = np.where(zeros + ones > 0, ones > zeros, np.where(may_reach, mean.round(), mean))
        return mass, np.where((0 < mean) & (mean < 1), mean, 0.5)


class Power(Separable):
    """The Bregman divergence of F(x) = Σ xᵖ/p, on non-negative rows.

    Parameters
    ----------
    p : float
        Greater than 1. The reversed centroid is the power mean of order p − 1.

    Examples
    --------
    >>> from bregcore import Power, paired
    >>> paired([[4.0]], [[1.0]], Power(3)).round(9)
    array([18.])
    """

    kind, domain = "power", NON_NEGATIVE

    def __init__(self, p: float) -> None:
        self.p = as_number(p, "p")
        if self.p <= 1:
            raise ValueError(f"p must be greater than 1, but it is {p}.")
        self.generator_name = f"power({self.p})"

    @property
    def degree(self) -> float:  # type: ignore[override]
        return self.p

    def F(self, points: Array) -> Array:
        return (points**self.p).sum(axis=-1) / self.p

    def grad(self, points: Array) -> Array:
        return points ** (self.p - 1)

    def grad_inverse(self, gradients: Array) -> Array:
        return gradients ** (1 / (self.p - 1))
