"""Building an inverted index between two sets of sparse rows, with a bound on its rounding."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bregcore._kernels.form import Form
from bregcore._kernels.inverted import InvertedIndex, Side, lift_entries
from bregcore._kernels.pairwise import measure_pairs
from bregcore._rows.sparse import SparseRows, fills_of
from bregcore.divergences import Array, Divergence

_ROUNDOFF = 2.0**-53
# Rows with lifted values past this could overflow in a product, and are always measured instead.
_LARGEST = 1e140
# Rows sampled from dense input to see whether it is mostly zeros, and the cost of converting it.
_SAMPLE_ROWS = 48
_ENTRY_NANOSECONDS = 40
_SETUP_NANOSECONDS = 1e6
# Past this many columns per entry, as with hashed features, the unused ones are numbered away.
_COLUMNS_PER_ENTRY = 8


@dataclass
class _Terms:
    """One side, by rows. See `Side` for the parts."""

    entries: sparse.csr_array
    offsets: Array
    slacks: Array
    alone: Array | None = None
    needs: NDArray[np.int32] | None = None

    def side(self, used: NDArray[Any] | None, by_columns: bool, growth: float) -> Side:
        """Number the columns by their place in `used`, if given."""
        starts, places = self.entries.indptr, self.entries.indices
        values, alone = self.entries.data, self.alone
        usable = self.slacks < _LARGEST * _ROUNDOFF
        if not usable.all():
            kept = np.repeat(usable, np.diff(starts))
            values = np.where(kept, values, 0.0)
            alone = None if alone is None else np.where(kept, alone, 0.0)
        if used is not None:
            places = np.searchsorted(used, places)
        if by_columns:
            shape = len(usable), self.entries.shape[1] if used is None else len(used)
            order = sparse.csr_array((np.arange(len(values)), places, starts), shape).tocsc()
            starts, places = order.indptr, order.indices
            values, alone = values[order.data], None if alone is None else alone[order.data]
        return Side(
            starts.astype(np.int64, copy=False),
            places.astype(np.int32, copy=False),
            np.ascontiguousarray(values),
            alone,
            np.where(usable, self.offsets, 0.0),
            np.where(usable, self.slacks * growth, np.inf),
            self.needs,
        )


def can_index(divergence: Divergence) -> bool:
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
    samples = (rows[:: max(1, len(rows) // _SAMPLE_ROWS)] for rows in (X, Y))
    left, right = ((rows != fills_of(rows, divergence)[:, None]).mean(axis=0) for rows in samples)
    conversion = (len(X) + len(Y)) * d + _ENTRY_NANOSECONDS * (len(X) * left + len(Y) * right).sum()
    return bool(saved > conversion + 2 * n_pairs * (left * right).sum())


def inverted_index(
    X: SparseRows, Y: SparseRows, divergence: Divergence, tolerance: float = 0.0
) -> InvertedIndex:
    """An index that estimates D(X[i], Y[j]), for a divergence that `can_index`.

    With a tolerance, the slacks are instead the least values that are accurate to it.
    """
    form = divergence.form
    with np.errstate(all="ignore"):
        if form.has_midpoints:
            left = _halves(X, divergence)
            right = left if Y is X else _halves(Y, divergence)
        else:
            left, right = _lifts(X, Y, divergence)
        used = None
        if right.entries.shape[1] > _COLUMNS_PER_ENTRY * (left.entries.nnz + right.entries.nnz):
            used = np.union1d(left.entries.indices, right.entries.indices)
        gamma = _gamma(X, Y, form)
        growth = 1 / max(tolerance - gamma, 1e-100) if tolerance else 1.0
        sides = left.side(used, False, growth), right.side(used, True, growth)
    return InvertedIndex(form, *sides, gamma, len(X.values) / len(X) / 10)


def apart(X: SparseRows, Y: SparseRows, divergence: Divergence) -> tuple[Array, Array]:
    """The raw form from each row of X to a row of zeros, and from that to each row of Y."""
    zeros = SparseRows(sparse.csr_array((1, X.shape[1])), np.zeros(1))
    raw = divergence.squared().form
    return measure_pairs(raw, X, zeros), measure_pairs(raw, zeros, Y)


def _halves(rows: SparseRows, divergence: Divergence) -> _Terms:
    """J(x, y) = J(x, 0) + J(0, y) − Σ [f((x + y)/2) − f(x/2) − f(y/2)] over shared columns.

    The brackets are positive and add up to at most the two offsets, so adding them costs one unit
    of the offsets per entry. Each is rounded by at most 16 units of its entries' weights.
    """
    form = divergence.form
    half_f, weights, _ = lift_entries(form, rows.values / 2, False, 0.0, 0.0).T
    offsets = apart(rows, rows[:1], divergence)[0]
    slacks = _gamma(rows, rows, form) * offsets + 32 * _ROUNDOFF * rows.row_sums(weights) + 1e-280
    return _Terms(rows.with_values(rows.values / 2), offsets, slacks, 2 * half_f)


def _lifts(X: SparseRows, Y: SparseRows, divergence: Divergence) -> tuple[_Terms, _Terms]:
    """The lift of lift.pyx, about anchors that are the same in every column.

    Write u = f + δu and v = g + δv, where f and g are the lifted fills. Then ⟨u, v⟩ = ⟨δu, δv⟩ +
    f · Σv + g · Σδu: a sparse product with two more columns. That adds 4 (|f| Σ|v| + |g| Σ|u|) at
    most to the magnitudes that get rounded, and the sums in it are at most their sides' largest.
    """
    form, d = divergence.form, X.shape[1]
    pivot = _inner_value(X, Y, divergence) if form.poles else 0.0
    overlap = d * sum(lift_entries(form, np.array([pivot]), s, 0.0, pivot)[0, 0] for s in (0, 1))
    lifts = _Lift(X, form, False, pivot), _Lift(Y, form, True, pivot)
    gamma = _gamma(X, Y, form)

    def terms(own: _Lift, other: _Lift) -> _Terms:
        rows, sums = own.rows, own.sums + d * own.fill * own.second
        blocks = [rows.with_values(part) for part in own.gaps.T]
        if X.fills.any():
            blocks.append(np.hstack([sums, own.fill] if own.second else [own.fill, sums]))
        entries = sparse.hstack([*map(sparse.csr_array, blocks)], format="csr")
        other_size = np.max(other.size, initial=0, where=other.size < _LARGEST)
        weights = own.weights + overlap + 4 * np.abs(own.fill).sum(axis=1) * other_size
        slacks = np.where(own.size < _LARGEST, gamma * weights + 1e-300 * (1 + own.size), np.inf)
        needs = None
        if own.has_pole or other.has_pole:
            needs = (np.diff(rows.starts) * own.n_parts * other.has_pole).astype(np.int32)
        return _Terms(entries, own.offsets - overlap / 2, slacks, None, needs)

    return terms(*lifts), terms(*lifts[::-1])


def _inner_value(X: SparseRows, Y: SparseRows, divergence: Divergence) -> float:
    """A typical entry that is strictly inside the domain, where the gradient is finite."""
    mean = sum((rows.values / (2 * len(rows) * X.shape[1])).sum() for rows in (X, Y))
    mean += X.fills.mean()
    return mean if 0 < mean < divergence.domain.greatest else 0.5


class _Lift:
    """Sparse rows lifted entry by entry. A fill's pole is noted, and then stands as zero."""

    def __init__(self, rows: SparseRows, form: Form, second: bool, pivot: float) -> None:
        stored = lift_entries(form, rows.values, second, 0.0, pivot)
        fill = lift_entries(form, rows.fills, second, 0.0, pivot)
        counts = np.diff(rows.starts)
        n_fills = rows.shape[1] - counts
        self.rows, self.second, self.n_parts = rows, second, stored.shape[1] - 2
        self.has_pole = bool(np.isinf(fill[:, 2:]).any())
        self.fill = np.where(np.isinf(fill[:, 2:]), 0.0, fill[:, 2:])
        self.gaps = stored[:, 2:] - np.repeat(self.fill, counts, axis=0)
        self.sums = np.column_stack([rows.row_sums(part) for part in self.gaps.T])
        self.offsets = rows.row_sums(stored[:, 0]) + n_fills * fill[:, 0]
        self.weights = rows.row_sums(stored[:, 1]) + n_fills * fill[:, 1]
        self.size = rows.row_sums(np.abs(stored[:, 2:]).sum(axis=1))
        self.size += rows.shape[1] * np.abs(self.fill).sum(axis=1)


def _gamma(X: SparseRows, Y: SparseRows, form: Form) -> float:
    """The relative rounding of a row's offset plus that of a pair's sum, of up to two parts."""
    most_entries = int(max(np.diff(X.starts).max(), np.diff(Y.starts).max()))
    return (3 * most_entries + 16) * _ROUNDOFF + form.rounding
