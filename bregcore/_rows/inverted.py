"""Building an inverted index between two sets of sparse rows, with a bound on its rounding.

Each side first becomes `_Terms`: an offset and a slack per row, and numbers for each stored entry.
Those come from halves for a Jensen form and from the lift for any other. The right side is then
turned over, so that it lists the rows that store each column.
"""

from typing import Any, NamedTuple

import numpy as np

from bregcore._kernels.inverted import InvertedIndex, Side
from bregcore._kernels.pairwise import measure_pairs
from bregcore._kernels.postings import SparseLift, by_columns
from bregcore._rows.sparse import SparseRows, fills_of
from bregcore.divergences import Array, Divergence

_ROUNDOFF = 2.0**-53
# Rows sampled from dense input to see whether it is mostly zeros, and the cost of converting it.
_SAMPLE_ROWS = 48
_ENTRY_NANOSECONDS = 20
_SETUP_NANOSECONDS = 3e5
# Past this many columns per entry, as with hashed features, the unused ones are numbered away.
_COLUMNS_PER_ENTRY = 8


class _Terms(NamedTuple):
    """One side, by rows. See `Side` for the parts."""

    entries: Array
    offsets: Array
    slacks: Array
    dense: Array
    needs: Any = None


def can_index(divergence: Divergence) -> bool:
    """Whether it allows zeros, and is a term per row less a term per shared column."""
    form = divergence.form
    if not (form.columnwise and form.liftable and divergence.domain.least <= 0):
        return False
    return not (form.has_midpoints and divergence.smoothing)


def index_pays(X: Array, Y: Array, divergence: Divergence, column_nanoseconds: float) -> bool:
    """Whether dense rows have so many zeros that an index beats this cost per pair and column."""
    n_pairs, d = len(X) * len(Y), X.shape[1]
    saved = n_pairs * (d * column_nanoseconds - 1) - _SETUP_NANOSECONDS
    if saved < 0 or not can_index(divergence):
        return False

    def stored(rows: Array, n_sampled: int) -> Array:
        sample = rows[:: len(rows) // n_sampled + 1]
        return sample != fills_of(sample, divergence)[:, None]

    if all(stored(rows, 3).mean() > 0.9 for rows in (X, Y)):  # a glance settles most input
        return False
    left, right = (stored(rows, _SAMPLE_ROWS).mean(axis=0) for rows in (X, Y))
    conversion = (len(X) + len(Y)) * d + _ENTRY_NANOSECONDS * (len(X) * left + len(Y) * right).sum()
    return bool(saved > conversion + 2 * n_pairs * (left * right).sum())


def inverted_index(
    X: SparseRows, Y: SparseRows, divergence: Divergence, tolerance: float = 0.0
) -> InvertedIndex:
    """An index that estimates D(X[i], Y[j]), for a divergence that `can_index`.

    With a tolerance, the slacks are instead the least values that are accurate to it.
    """
    form = divergence.form
    # The relative rounding of a row's offset plus that of a pair's sum, of up to two parts.
    longest = int(max(X.counts.max(), Y.counts.max()))
    gamma = (3 * longest + 16) * _ROUNDOFF + form.rounding
    guard_per_slack = 1 / max(tolerance - gamma, 1e-100) if tolerance else 1.0

    def side(terms: _Terms, *compressed: Any) -> Side:
        slacks = terms.slacks * guard_per_slack
        return Side(*compressed, terms.offsets, slacks, terms.dense, terms.needs)

    with np.errstate(all="ignore"):
        if form.has_midpoints:
            left = _halves(X, divergence, longest, gamma)
            right = left if Y is X else _halves(Y, divergence, longest, gamma)
        else:
            left, right = _lifts(X, Y, divergence, longest, gamma)
        asked, stored, wanted = _shared_numbering(X, Y)
        sides = (
            side(left, X.starts, asked, left.entries),
            side(right, *by_columns(Y.starts, stored, right.entries, wanted)),
        )
    return InvertedIndex(form, *sides, gamma, shared_per_pair=len(X.values) / len(X) / 10)


def apart(X: SparseRows, Y: SparseRows, divergence: Divergence) -> tuple[Array, Array]:
    """The raw form from each row of X to a row of zeros, and from that to each row of Y."""
    left = _to_zeros(X, divergence)
    return left, left if Y is X and divergence.symmetric else _to_zeros(Y, divergence.reversed())


def _to_zeros(rows: SparseRows, divergence: Divergence) -> Array:
    return measure_pairs(divergence.squared().form, rows, SparseRows.zeros(rows.shape[1]))


def _shared_numbering(X: SparseRows, Y: SparseRows) -> tuple[Any, Any, Any]:
    """Both sides' columns, and whether X stores each. Those that it does not are left out of Y."""
    asked, stored, d = X.columns, Y.columns, X.shape[1]
    if d > _COLUMNS_PER_ENTRY * (len(asked) + len(stored)):
        used, numbers = np.unique(np.append(asked, stored), return_inverse=True)
        (asked, stored), d = np.split(numbers.astype(np.int32), [len(asked)]), len(used)
    wanted = np.zeros(d, bool)
    wanted[asked] = True
    return asked, stored, wanted


def _halves(rows: SparseRows, divergence: Divergence, longest: int, gamma: float) -> _Terms:
    """J(x, y) = J(x, 0) + J(0, y) − Σ [f((x + y)/2) − f(x/2) − f(y/2)] over shared columns.

    The brackets are positive and add up to at most the two offsets, so adding them costs one unit
    of the offsets per entry. Each is rounded by at most 16 units of its entries' weights.
    """
    lift = SparseLift(divergence.form, rows, longest, False, 0.0)
    offsets = np.where(lift.weights < np.inf, _to_zeros(rows, divergence), 0)
    slacks = gamma * offsets + 32 * _ROUNDOFF * lift.weights + 1e-280
    return _Terms(lift.entries, offsets, slacks, lift.fills[:0])


def _lifts(
    X: SparseRows, Y: SparseRows, divergence: Divergence, longest: int, gamma: float
) -> tuple[_Terms, _Terms]:
    """Write u = f + δu and v = g + δv, where f and g are the lifted fills.

    Then ⟨u, v⟩ = ⟨δu, δv⟩ + f · Σv + Σδu · g: a sparse product and two dense ones. That adds
    4 (|f| Σ|v| + |g| Σ|u|) at most to the magnitudes that get rounded, and the sums in it are at
    most their sides' largest.
    """
    form = divergence.form
    pivot = _inner_value(X, Y, divergence) if form.poles else 0.0
    u, v = SparseLift(form, X, longest, False, pivot), SparseLift(form, Y, longest, True, pivot)

    def terms(rows: SparseRows, own: SparseLift, other: SparseLift, *dense: Array) -> _Terms:
        weights = own.weights + 4 * other.sizes.max() * np.abs(own.fills).sum(axis=0)
        slacks = gamma * weights + 1e-300 * (1 + own.sizes)
        needs = None
        if u.has_pole or v.has_pole:  # an entry that meets the other's fill is infinite
            needs = rows.counts.astype(np.int32) * other.has_pole
        parts = np.vstack(dense) if divergence.smoothing else own.fills[:0]
        return _Terms(own.entries, own.offsets, slacks, parts, needs)

    return terms(X, u, v, u.fills, u.sums), terms(Y, v, u, v.sums + Y.shape[1] * v.fills, v.fills)


def _inner_value(X: SparseRows, Y: SparseRows, divergence: Divergence) -> float:
    """A typical entry that is strictly inside the domain, where the gradient is finite."""
    mean = sum(rows.values.sum() / (2 * len(rows) * X.shape[1]) for rows in (X, Y)) + X.fills[0]
    return mean if 0 < mean < divergence.domain.greatest else 0.5
