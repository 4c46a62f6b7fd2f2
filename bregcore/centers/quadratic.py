"""One Newton step's quadratic programme: the greatest gᵀδ − ½‖δA‖² with Σδ = 0, within bounds.

An active-set method solves it exactly from the Gram matrix AAᵀ, however ill-conditioned that is.
A core-set of many thousand rows has no room for one, but its rows are nearly orthogonal, which is
where a first-order method needs few products with A.
"""

from collections.abc import Iterator
from itertools import islice
from math import sqrt
from typing import Any

import numpy as np

from bregcore._kernels.capped import best_weights
from bregcore.centers.sparse_barycenters import SparseFactor
from bregcore.divergences import Array

Factor = Array | SparseFactor

# A weight that only keeps a row off a pole falls no lower than this, where it costs nothing.
LEAST_WEIGHT = 1e-20
# A slope under this share of the steepest is left to the next step: by active sets, by products.
_FLAT, _ROUGHLY_FLAT = 1e-11, 1e-3
# The greatest entry of a scaled factor: its square is in range, and its row still hardly moves.
_STIFFEST = 1e100
# Sparse rows try products first from this many on; a Gram matrix goes up to 200 MB.
_FEWEST_FOR_PRODUCTS, _MOST_FOR_GRAM = 400, 5000
_MOST_PRODUCTS = 2000
# Rows of a Gram matrix per product, so that Ctrl-C is seen between them.
_GRAM_ROWS = 512


def model_optimum(factor: Factor, slopes: Array, weights: Array, cap: float) -> tuple[Array, Array]:
    """The best weights under the model, and the same for rows near a pole.

    There a row's value is linear in the logarithm of its weight, so a step that is linear in the
    weight falls too far and rises too slowly. A dense factor is overwritten.
    """
    slopes = slopes - slopes[np.argmax(weights)]
    # Rows that keep a token weight can be far inside, and must not set the scale.
    steepest = _violation(slopes, weights * (weights > 2 * LEAST_WEIGHT), cap)
    if not steepest > 0:
        return weights, weights

    # Both methods want a typical curvature of about 1.
    factor = _divided(factor, sqrt(steepest))
    squares = _squares(factor)
    curvature = float(weights @ squares / weights.sum()) or 1.0
    factor, squares = _divided(factor, sqrt(curvature)), squares / curvature
    slopes = slopes / steepest / curvature

    m, solved = len(weights), False
    if m > (_FEWEST_FOR_PRODUCTS if isinstance(factor, SparseFactor) else _MOST_FOR_GRAM):
        budget = _MOST_PRODUCTS if m > _MOST_FOR_GRAM else m // 8  # which cost about what pivots do
        goal = _ROUGHLY_FLAT / curvature
        steps = islice(_by_products(factor, squares, slopes, weights, cap), budget)
        for target, rest in steps:
            if solved := not _violation(rest, target, cap) > goal:
                break
        solved = solved or m > _MOST_FOR_GRAM
    if not solved:
        target, rest = best_weights(_gram(factor), slopes, weights, cap, _FLAT / curvature), slopes

    slack = np.maximum(rest[target > 0].min() - rest, 0)
    return target, weights * np.exp(target / weights - 1 - slack / (weights * squares))


def _violation(slopes: Array, weights: Array, cap: float) -> float:
    """The most that moving weight from one row to another gains, per unit."""
    return slopes[weights < cap].max(initial=-np.inf) - slopes[weights > 0].min()


def _divided(factor: Factor, divisor: float) -> Factor:
    if isinstance(factor, SparseFactor):
        factor = factor / divisor
        entries = factor.stored.data
    else:
        entries = np.divide(factor, divisor, out=factor)
    np.clip(entries, -_STIFFEST, _STIFFEST, out=entries)
    return factor


def _squares(factor: Factor) -> Array:
    """The diagonal of AAᵀ."""
    if isinstance(factor, SparseFactor):
        return factor.squares()
    return np.einsum("ij,ij->i", factor, factor)


def _gram(factor: Factor) -> Array:
    rows: Any = factor.stored if isinstance(factor, SparseFactor) else factor
    gram = np.empty((rows.shape[0], rows.shape[0]))
    for start in range(0, len(gram), _GRAM_ROWS):
        part, so_far = slice(start, start + _GRAM_ROWS), slice(start + _GRAM_ROWS)
        product = rows[part] @ rows[so_far].T
        gram[part, so_far] = product if rows is factor else product.toarray()
        gram[:start, part] = gram[part, :start].T
    if isinstance(factor, SparseFactor):
        # The parts cancel for rows near the centre, and rounding must not leave the sum indefinite.
        sizes = np.diag(gram) + (np.abs(factor.left) @ np.linalg.norm(factor.right, axis=1)) ** 2
        gram.flat[:: len(gram) + 1] += len(gram) * np.finfo(float).eps * sizes
        crossed = factor.crossed()
        gram += np.hstack([crossed, factor.left]) @ np.hstack([factor.left, crossed]).T
    return gram


def _by_products(
    factor: Factor, squares: Array, slopes: Array, weights: Array, cap: float
) -> Iterator[tuple[Array, Array]]:
    """Accelerated projected gradients, scaled by the diagonal. Yields weights and their slopes."""
    total = weights.sum()
    stiffness = squares + 1e-6  # a row at the centre has none of its own
    now, ahead, streak = (weights, slopes), (weights, slopes), 0
    while True:
        trial = _project(*ahead, stiffness, cap, total)
        move = trial - ahead[0]
        bend = factor @ (move @ factor)
        if (excess := move @ bend / (move @ (stiffness * move))) > 1:
            stiffness = stiffness * max(float(excess), 1.5)
            continue
        reached = trial, ahead[1] - bend
        # Momentum starts again whenever it points uphill.
        streak = streak + 1 if (stiffness * move) @ (trial - now[0]) > 0 else 0
        share = streak / (streak + 3)
        ahead = trial + share * (trial - now[0]), reached[1] + share * (reached[1] - now[1])
        now = reached
        yield now


def _project(weights: Array, slopes: Array, stiffness: Array, cap: float, total: float) -> Array:
    """Move each weight by (slope − level)/stiffness, at the level that keeps their total."""
    softness = 1 / stiffness
    # At the first level no weight is under the mean, and at the second none is over it.
    levels = slopes + (weights - total / len(weights)) * stiffness
    low, high = levels.min(), levels.max()
    level = np.clip(weights @ slopes / total, low, high)
    while True:  # Newton's method, on a function that is linear by pieces, inside a bracket
        moved = np.minimum(np.maximum(weights + (slopes - level) * softness, 0), cap)
        excess = moved.sum() - total
        low, high = (level, high) if excess > 0 else (low, level)
        level += excess / (softness @ ((0 < moved) & (moved < cap)))
        level = level if low < level < high else low / 2 + high / 2
        if abs(excess) <= 1e-15 * total or not low < level < high:
            return moved
