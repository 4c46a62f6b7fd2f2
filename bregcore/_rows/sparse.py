"""Sparse prepared rows, and their making from SciPy's formats or from dense rows."""

from typing import Any, Self

import numpy as np
import scipy
from numpy.typing import NDArray

from bregcore._kernels.arrays import SparseStorage
from bregcore._kernels.prepare import least_and_greatest
from bregcore.divergences import Array, Divergence

# The kernels number rows and columns in 32 bits.
_MOST_COLUMNS = 2**31 - 1


class SparseRows(SparseStorage):
    """Prepared rows in float64: row i is `fills[i]`, but for the entries that `stored` holds.

    The fills are zero unless the divergence smooths. Kernels take this wherever they take a matrix
    and only call `Form.measure` on it.
    """

    ndim, dtype = 2, np.dtype(np.float64)

    def __init__(self, stored: Any, fills: Array) -> None:
        self.stored, self.fills, self.shape = stored, fills, stored.shape
        self.starts = stored.indptr.astype(np.int64, copy=False)
        self.columns = stored.indices.astype(np.int32, copy=False)
        self.values, self.counts = stored.data, self.starts[1:] - self.starts[:-1]
        self.nbytes = self.starts.nbytes + self.columns.nbytes + self.values.nbytes + fills.nbytes
        super().__init__(self.starts, self.columns, self.values, fills, self.shape[1])

    @classmethod
    def from_scipy(cls, X: Any, divergence: Divergence, argument: str, first_row: int = 0) -> Self:
        """Check and scale a SciPy matrix or array of any format, which is left as it is."""
        _check_usable(X, divergence, argument)
        stored = _canonical(X, argument)
        _check_domain(stored, divergence, argument, first_row)
        rows = cls(stored, np.full(stored.shape[0], divergence.smoothing))
        if divergence.smoothing:
            rows.values += divergence.smoothing
        if divergence.norm:
            rows._scale(divergence.norm)
        if not (divergence.smoothing or rows.values.all()):  # scaling can underflow
            stored.eliminate_zeros()
            return cls(stored, rows.fills)
        return rows

    def _scale(self, norm: int) -> None:
        """Give rows unit sums (1) or lengths (2), in place."""
        with np.errstate(over="ignore"):
            sizes = self._sizes(norm)
        if not ((1e-140 < sizes) & (sizes < np.inf)).all():
            peaks = self.fills.copy()
            np.maximum.at(peaks, self.row_of_entry, np.abs(self.values))
            shifts = -np.frexp(peaks)[1]
            np.ldexp(self.values, np.repeat(shifts, self.counts), out=self.values)
            np.ldexp(self.fills, shifts, out=self.fills)
            sizes = self._sizes(norm)
        self.values /= np.repeat(sizes, self.counts)
        self.fills /= sizes

    def _sizes(self, norm: int) -> Array:
        terms = np.square(self.values) if norm == 2 else self.values
        sums, filled = np.zeros(len(self)), self.counts > 0
        sums[filled] = np.add.reduceat(terms, self.starts[:-1][filled])
        return np.sqrt(sums) if norm == 2 else sums + (self.shape[1] - self.counts) * self.fills

    @classmethod
    def from_dense(cls, rows: Array, divergence: Divergence) -> Self:
        """The same prepared rows."""
        fills = fills_of(rows, divergence)
        places = np.flatnonzero(rows != fills[:, None])
        starts = np.searchsorted(places, np.arange(len(rows) + 1) * rows.shape[1])
        entries = rows.ravel()[places].astype(np.float64), places % rows.shape[1], starts
        return cls(scipy.sparse.csr_array(entries, shape=rows.shape), fills.astype(np.float64))

    @classmethod
    def zeros(cls, n_columns: int) -> Self:
        """One row that stores nothing."""
        return cls(scipy.sparse.csr_array((1, n_columns)), np.zeros(1))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        return type(self)(self.stored[rows], np.array(self.fills[rows]))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.stored, self.fills)

    @property
    def row_of_entry(self) -> NDArray[np.intp]:
        return np.repeat(np.arange(len(self)), self.counts)

    def with_values(self, values: Array) -> Any:
        """A matrix with these values in place of the stored ones."""
        return scipy.sparse.csr_array((values, self.stored.indices, self.stored.indptr), self.shape)

    def toarray(self, rows: slice | NDArray[Any] = slice(None)) -> Array:
        """These rows, dense. SciPy's indexing would take far longer than a few of them do."""
        counts = self.counts[rows]
        owners = np.repeat(np.arange(len(counts)), counts)
        entries = np.arange(len(owners)) + (self.starts[1:][rows] - counts.cumsum())[owners]
        dense = np.full((len(counts), self.shape[1]), self.fills[rows, None])
        dense[owners, self.columns[entries]] = self.values[entries]
        return dense


def fills_of(rows: Array, divergence: Divergence) -> Array:
    """What a zero in the input has become in each dense prepared row."""
    return rows.min(axis=1) if divergence.smoothing else np.zeros(len(rows), rows.dtype)


def alike(X: Any, Y: Any, divergence: Divergence) -> tuple[Any, Any]:
    """Two sets of prepared rows, both sparse if either is."""
    if isinstance(X, SparseRows) == isinstance(Y, SparseRows):
        return X, Y
    return both_sparse(X, Y, divergence)


def both_sparse(X: Any, Y: Any, divergence: Divergence) -> tuple[SparseRows, SparseRows]:
    left = X if isinstance(X, SparseRows) else SparseRows.from_dense(X, divergence)
    if Y is X:
        return left, left
    return left, Y if isinstance(Y, SparseRows) else SparseRows.from_dense(Y, divergence)


def _check_usable(X: Any, divergence: Divergence, argument: str) -> None:
    if X.dtype.kind not in "fiub":
        raise ValueError(f"{argument} must hold real numbers, but its type is {X.dtype}.")
    if max(X.shape) > _MOST_COLUMNS:
        raise ValueError(f"sparse input has at most {_MOST_COLUMNS:,} rows and as many columns.")
    no_rows = np.empty((0, X.shape[1]))
    if divergence.prepare(no_rows, argument).shape != no_rows.shape:
        raise ValueError(
            f"{divergence.name} has no sparse form, since its generator needs whole rows. Pass "
            f"{argument}.toarray() if that fits in memory."
        )


def _canonical(X: Any, argument: str) -> Any:
    """A float64 copy with sorted columns, duplicates added up, and no stored zeros."""
    if X.format == "coo":  # before any conversion adds up duplicates in a narrow integer type
        X = scipy.sparse.coo_array((X.data.astype(np.float64), (X.row, X.col)), shape=X.shape)
    elif X.format in ("csr", "csc", "bsr"):
        try:  # SciPy's own routines trust the indices, and crash on bad ones
            X = type(X)((X.data.astype(np.float64), X.indices.copy(), X.indptr.copy()), X.shape)
            X.check_format()
        except ValueError as error:
            raise ValueError(f"{argument} is a damaged sparse matrix: {error}.") from None
    stored = X
    if type(X) is not scipy.sparse.csr_array:
        stored = scipy.sparse.csr_array(X.tocsr(), dtype=np.float64)
    stored.sum_duplicates()
    if not stored.data.all():
        stored.eliminate_zeros()
    return stored


def _check_domain(stored: Any, divergence: Divergence, argument: str, first_row: int) -> None:
    """Raise what the first bad row would raise if it were dense."""
    counts = np.diff(stored.indptr)
    bad = np.zeros(len(counts), bool)
    inside = divergence.domain.contains
    if stored.nnz and not inside(np.array(least_and_greatest(stored.data[None]))).all():
        bad[np.searchsorted(stored.indptr, np.argmin(inside(stored.data)), side="right") - 1] = True
    if divergence.domain.least > 0:
        bad |= counts < stored.shape[1]
    if divergence.norm and not divergence.smoothing:
        bad |= counts == 0
    if bad.any():
        row = int(np.argmax(bad))
        divergence.scale(stored[[row]].toarray(), argument, first_row + row)
