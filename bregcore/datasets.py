"""Seeded generators of rows, for examples, experiments and benchmarks."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bregcore._checks import RandomState, as_choice, as_count, as_generator, check_fits
from bregcore._rays import reach
from bregcore.divergences import Array, Divergence, Metric, get_divergence
from bregcore.divergences.separable import Separable
from bregcore.pairwise import cdist

__all__ = ["CLUSTER_KINDS", "cantor_points", "clusters", "topic_rows"]

CLUSTER_KINDS = ("gaussian", "ring", "uniform", "narrow_gaussian", "uniform_bregman")

# Centres keep this far from the walls of the unit cube, and rows stay this near to their centre.
_MARGIN = 0.3
# 3⁻³⁴ is below the spacing of float64 near 1.
_TERNARY_DIGITS = 34
# Directions are tried at least this many at a time, so that the longest ray is all but the longest.
_FEWEST_RAYS = 1000


def topic_rows(
    n: int, d: int, dtype: DTypeLike = np.float64, random_state: RandomState = 0
) -> NDArray[Any]:
    """Positive probability vectors scattered around 50 topics, like a topic model's output.

    Topics are drawn from Dirichlet(0.3). A row is gamma(30 · topic + 0.05) + 1e-9, scaled to sum 1.

    Parameters
    ----------
    n, d : int
        The numbers of rows and columns.
    dtype : float type
    random_state : int, NumPy generator or None

    Returns
    -------
    array of shape (n, d)

    Examples
    --------
    >>> from bregcore.datasets import topic_rows
    >>> topic_rows(3, 8).sum(axis=1).round(12)
    array([1., 1., 1.])
    """
    n, d = _shape(n, d)
    if np.dtype(dtype).kind != "f":
        raise ValueError(f"dtype must be a float type, but it is {np.dtype(dtype)}.")
    rng = as_generator(random_state)
    topics = rng.dirichlet(np.full(d, 0.3), 50)
    rows = rng.gamma(30 * topics[rng.integers(50, size=n)] + 0.05) + 1e-9
    return (rows / rows.sum(axis=1, keepdims=True)).astype(dtype, copy=False)


def cantor_points(n: int, d: int = 2, random_state: RandomState = 0) -> Array:
    """Points of the unit cube whose coordinates are uniform on the middle-thirds Cantor set.

    They form clusters at every scale, which is what Omohundro tests ball trees on.

    Parameters
    ----------
    n, d : int
        The numbers of rows and columns.
    random_state : int, NumPy generator or None

    Returns
    -------
    array of shape (n, d)

    Examples
    --------
    >>> from bregcore.datasets import cantor_points
    >>> X = cantor_points(1000)
    >>> bool(((1 / 3 < X) & (X < 2 / 3)).any())
    False
    """
    shape, rng = _shape(n, d), as_generator(random_state)
    points = np.zeros(shape)
    for _ in range(_TERNARY_DIGITS):
        points += 2 * rng.integers(2, size=shape, dtype=np.uint8)
        points /= 3
    return points


def clusters(
    n: int,
    d: int = 2,
    n_clusters: int = 1,
    kind: str = "gaussian",
    metric: Metric = "sqeuclidean",
    random_state: RandomState = 0,
) -> tuple[Array, NDArray[np.intp]]:
    """Positive rows in clusters, of the five kinds in Nielsen and Nock's experiments on balls.

    Parameters
    ----------
    n, d : int
        The numbers of rows and columns.
    n_clusters : int
        Their centres are uniform in [0.3, 0.7]ᵈ, and their sizes differ by at most 1.
    kind : str
        - "gaussian": σ = 0.08, cut off at 0.3 from the centre in each column.
        - "ring": a sphere of radius 0.2, blurred along the radius with σ = 0.015.
        - "uniform": a cube of side 0.4.
        - "narrow_gaussian": σ = 0.02.
        - "uniform_bregman": uniform in a ball {x : D(x, centre) ≤ r} that reaches about half way
          to 0. D must be a built-in Bregman divergence that is a sum over columns.
    metric : str or Divergence
        D. If it scales rows to sum 1, the rows lie on the simplex.
    random_state : int, NumPy generator or None

    Returns
    -------
    X : array of shape (n, d)
    labels : array of shape (n,)

    Examples
    --------
    >>> from bregcore.datasets import clusters
    >>> X, labels = clusters(6, 3, n_clusters=2, kind="uniform_bregman", metric="kl_simplex")
    >>> X.sum(axis=1).round(12), labels
    (array([1., 1., 1., 1., 1., 1.]), array([0, 1, 0, 1, 0, 1]))
    """
    n, d = _shape(n, d)
    n_clusters, kind = as_count(n_clusters, "n_clusters"), as_choice(kind, "kind", CLUSTER_KINDS)
    if n_clusters > n:
        raise ValueError(f"n_clusters is {n_clusters}, but n is only {n}. Ask for fewer clusters.")
    divergence, rng = get_divergence(metric).squared(), as_generator(random_state)
    centers = rng.uniform(_MARGIN, 1 - _MARGIN, (n_clusters, d))
    labels = np.arange(n) % n_clusters
    X = centers[labels]
    if kind == "uniform_bregman":
        for label, center in enumerate(centers):
            members = X[label::n_clusters]
            members[:] = _uniform_in_ball(len(members), center, divergence, rng)
    elif kind == "ring":
        X += _unit(rng.normal(size=(n, d))) * (0.2 + _cut_normal(0.015, _MARGIN - 0.2, (n, 1), rng))
    elif kind == "uniform":
        X += rng.uniform(-0.2, 0.2, (n, d))
    else:
        X += _cut_normal(0.08 if kind == "gaussian" else 0.02, _MARGIN, (n, d), rng)
    if divergence.norm == 1:
        X /= X.sum(axis=1, keepdims=True)
    return X, labels


def _shape(n: int, d: int) -> tuple[int, int]:
    shape = as_count(n, "n", least=0), as_count(d, "d")
    check_fits(shape, np.float64, "Ask for fewer rows.")
    return shape


def _unit(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _cut_normal(
    sigma: float, cut: float, shape: tuple[int, int], rng: np.random.Generator
) -> Array:
    values = rng.normal(0, sigma, shape)
    while (beyond := np.abs(values) >= cut).any():
        values[beyond] = rng.normal(0, sigma, beyond.sum())
    return values


def _uniform_in_ball(
    n: int, center: Array, divergence: Divergence, rng: np.random.Generator
) -> Array:
    """Draw a ray in proportion to the volume around it, then a point along it.

    Rays are drawn evenly over the ellipsoid that fits the ball at its centre. Their lengths are
    then nearly equal, so a good share is kept in any number of columns.
    """
    if not isinstance(divergence, Separable):
        raise ValueError(
            f'"uniform_bregman" needs a built-in Bregman divergence that is a sum over columns, '
            f'such as "kl", but metric is {divergence.name}.'
        )
    dimension = len(center) - divergence.norm
    center = center / center.sum() if divergence.norm else center
    if not dimension:
        return np.ones((n, 1))
    step = 1e-6 * center
    axes = np.sqrt(step / (divergence.grad(center + step) - divergence.grad(center)))
    radius = (center / axes).min() ** 2 / 8

    def contains(points: Array) -> NDArray[np.bool_]:
        return cdist(points, center[None], divergence)[:, 0] <= radius

    rims = np.empty((0, len(center)))
    while len(rims) < n:
        rays: Array = rng.normal(size=(max(n, _FEWEST_RAYS), len(center)))
        if divergence.norm:  # keep the sum of the columns fixed
            rays -= np.outer((rays * _unit(axes)).sum(axis=1), _unit(axes))
        rays = _unit(rays) * axes
        lengths = reach(contains, center, rays, divergence.domain)
        kept = rng.random(len(rays)) < (lengths / lengths.max()) ** dimension
        rims = np.concatenate([rims, lengths[kept, None] * rays[kept]])
    return center + rims[:n] * rng.random((n, 1)) ** (1 / dimension)
