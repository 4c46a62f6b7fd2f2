"""Building an inverted index between two sets of sparse rows, with a bound on its rounding.

Each side first becomes `_Terms`: an offset and a slack per row, and a number per stored entry.
Those come from halves for a Jensen form and from the lift for any other. The right side is then
turned over, so that it lists the rows that store each column.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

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

    def side(self, guard_per_slack: float, *, by_columns: bool) -> Side:
        """These terms as the kernel reads them. Rows that could overflow are left out."""
        usable = self.slacks < _LARGEST * _ROUNDOFF
        layout, order = self.entries, slice(None)
        if by_columns:
            numbers = np.arange(layout.nnz), layout.indices, layout.indptr
            layout = sparse.csr_array(numbers, layout.shape).tocsc()
            order = layout.data

        def arranged(per_entry: Array) -> Array:
            if not usable.all():
                per_entry = np.where(np.repeat(usable, np.diff(self.entries.indptr)), per_entry, 0)
            return np.ascontiguousarray(per_entry[order])

        return Side(
            layout.indptr.astype(np.int64, copy=False),
            layout.indices.astype(np.int32, copy=False),
            arranged(self.entries.data),
            None if self.alone is None else arranged(self.alone),
            np.where(usable, self.offsets, 0.0),
            np.where(usable, self.slacks * guard_per_slack, np.inf),
            self.needs,
        )

    def within(self, used: NDArray[Any]) -> Self:
        """These terms with each column numbered by its place in `used`."""
        old = self.entries
        parts = old.data, np.searchsorted(used, old.indices), old.indptr
        return replace(self, entries=sparse.csr_array(parts, (old.shape[0], max(len(used), 1))))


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
    gamma = _gamma(X, Y, divergence.form)
    guard_per_slack = 1 / max(tolerance - gamma, 1e-100) if tolerance else 1.0
    with np.errstate(all="ignore"):
        if divergence.form.has_midpoints:
            left = _halves(X, divergence)
            right = left if Y is X else _halves(Y, divergence)
        else:
            left, right = _lifts(X, Y, divergence, gamma)
        if X.shape[1] > _COLUMNS_PER_ENTRY * (left.entries.nnz + right.entries.nnz):
            used = np.union1d(left.entries.indices, right.entries.indices)
            left, right = left.within(used), right.within(used)
        return InvertedIndex(
            divergence.form,
            left.side(guard_per_slack, by_columns=False),
            right.side(guard_per_slack, by_columns=True),
            gamma,
            shared_per_pair=len(X.values) / len(X) / 10,
        )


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


def _lifts(
    X: SparseRows, Y: SparseRows, divergence: Divergence, gamma: float
) -> tuple[_Terms, _Terms]:
    """The lift of lift.pyx, about anchors that are the same in every column."""
    form = divergence.form
    pivot = _inner_value(X, Y, divergence) if form.poles else 0.0
    left, right = _Lift(X, form, False, pivot), _Lift(Y, form, True, pivot)
    return left.terms(right, gamma), right.terms(left, gamma)


def _inner_value(X: SparseRows, Y: SparseRows, divergence: Divergence) -> float:
    """A typical entry that is strictly inside the domain, where the gradient is finite."""
    mean = sum((rows.values / (2 * len(rows) * X.shape[1])).sum() for rows in (X, Y))
    mean += X.fills.mean()
    return mean if 0 < mean < divergence.domain.greatest else 0.5


class _Lift:
    """Sparse rows lifted entry by entry. A fill's pole is noted, and then stands as zero.

    Write u = f + δu and v = g + δv, where f and g are the lifted fills. Then ⟨u, v⟩ = ⟨δu, δv⟩ +
    f · Σv + g · Σδu: a sparse product with two more columns. That adds 4 (|f| Σ|v| + |g| Σ|u|) at
    most to the magnitudes that get rounded, and the sums in it are at most their sides' largest.
    """

    def __init__(self, rows: SparseRows, form: Form, second: bool, pivot: float) -> None:
        def lift(values: Array, second: bool) -> tuple[Array, Array, Array]:
            """Offsets, weights, and a column for each part of the vector."""
            lifted = lift_entries(form, values, second, 0.0, pivot)
            return lifted[:, 0], lifted[:, 1], lifted[:, 2:]

        offsets, weights, vectors = lift(rows.values, second)
        fill_offsets, fill_weights, fills = lift(rows.fills, second)
        d, counts = rows.shape[1], np.diff(rows.starts)
        # As in `Frame`: what the two sides' offsets count once too often.
        overlap = d * sum(lift(np.array([pivot]), side)[0][0] for side in (False, True))

        self.rows, self.second = rows, second
        self.offsets = rows.row_sums(offsets) + (d - counts) * fill_offsets - overlap / 2
        self.weights = rows.row_sums(weights) + (d - counts) * fill_weights + overlap
        self.has_pole = bool(np.isinf(fills).any())
        self.fills = np.where(np.isinf(fills), 0.0, fills)
        self.fill_sizes = np.abs(self.fills).sum(axis=1)
        self.gaps = vectors - np.repeat(self.fills, counts, axis=0)
        self.sizes = rows.row_sums(np.abs(vectors).sum(axis=1)) + d * self.fill_sizes

    def terms(self, other: Self, gamma: float) -> _Terms:
        blocks = [self.rows.with_values(part) for part in self.gaps.T]
        if self.rows.fills.any() or other.rows.fills.any():
            blocks.append(sparse.csr_array(self._fill_columns()))
        largest_other = np.max(other.sizes, initial=0, where=other.sizes < _LARGEST)
        weights = self.weights + 4 * self.fill_sizes * largest_other
        slacks = gamma * weights + 1e-300 * (1 + self.sizes)
        slacks[~(self.sizes < _LARGEST)] = np.inf
        needs = None
        if self.has_pole or other.has_pole:  # an entry that meets the other's fill is infinite
            per_entry = self.gaps.shape[1] if other.has_pole else 0
            needs = (np.diff(self.rows.starts) * per_entry).astype(np.int32)
        return _Terms(sparse.hstack(blocks, format="csr"), self.offsets, slacks, needs=needs)

    def _fill_columns(self) -> Array:
        """(f, Σδu) on the left, and (Σv, g) on the right."""
        sums = np.column_stack([self.rows.row_sums(part) for part in self.gaps.T])
        if self.second:
            return np.hstack([sums + self.rows.shape[1] * self.fills, self.fills])
        return np.hstack([self.fills, sums])


def _gamma(X: SparseRows, Y: SparseRows, form: Form) -> float:
    """The relative rounding of a row's offset plus that of a pair's sum, of up to two parts."""
    most_entries = int(max(np.diff(X.starts).max(), np.diff(Y.starts).max()))
    return (3 * most_entries + 16) * _ROUNDOFF + form.rounding
