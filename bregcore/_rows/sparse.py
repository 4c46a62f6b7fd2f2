"""Sparse prepared rows, and their making from SciPy's formats or from dense rows."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy
from numpy.typing import NDArray

from bregcore._kernels.arrays import SparseStorage
from bregcore._kernels.csr import PreparedCopy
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
        self.values, self.fills, self.shape = stored.data, fills, stored.shape
        self.starts = stored.indptr.astype(np.int64, copy=False)
        self.columns = stored.indices.astype(np.int32, copy=False)
        self.nbytes = self.starts.nbytes + self.columns.nbytes + self.values.nbytes + fills.nbytes
        super().__init__(self.starts, self.columns, self.values, fills, self.shape[1])

    @classmethod
    def from_scipy(cls, X: Any, divergence: Divergence, argument: str, first_row: int = 0) -> Self:
        """Check and scale a SciPy matrix or array of any format, which is left as it is."""
        _check_usable(X, divergence, argument)
        fewest = int(bool(divergence.norm and not divergence.smoothing))  # entries in a row
        if divergence.domain.least > 0:
            fewest = X.shape[1]
        if X.format != "csr" or not (copy := PreparedCopy(X, divergence, fewest)).sound:
            X = _canonical(X, argument)
            if not (copy := PreparedCopy(X, divergence, fewest)).sound:
                row = _first_bad_row(X, divergence, fewest)
                divergence.scale(X[[row]].toarray(), argument, first_row + row)  # raises
        rows = cls(copy, copy.fills)
        if divergence.norm and not (divergence.smoothing or rows.values.all()):  # by underflow
            rows.stored.eliminate_zeros()
            return cls(rows.stored, rows.fills)
        return rows

    @classmethod
    def from_dense(cls, rows: Array, divergence: Divergence) -> Self:
        """The same prepared rows."""
        (n, d), fills = rows.shape, fills_of(rows, divergence)
        places, firsts = np.flatnonzero(rows != fills[:, None]), np.arange(n + 1) * d
        values, starts = rows.take(places), np.searchsorted(places, firsts)
        places -= np.repeat(firsts[:-1], np.diff(starts))  # far quicker than a remainder
        stored = scipy.sparse.csr_array((values, places, starts), (n, d), np.float64)
        return cls(stored, fills.astype(np.float64))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        return type(self)(self.stored[rows], np.array(self.fills[rows]))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.stored, self.fills)

    @cached_property
    def stored(self) -> Any:
        """Made when asked for, since SciPy takes longer over that than a small call does."""
        return self.with_values(self.values)

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        return self.starts[1:] - self.starts[:-1]

    @property
    def row_of_entry(self) -> NDArray[np.intp]:
        return np.repeat(np.arange(len(self)), self.counts)

    def with_values(self, values: Array) -> Any:
        """A matrix with these values in place of the stored ones."""
        # SciPy would copy the columns to the wider of the two types.
        starts = self.starts.astype(np.int32) if len(values) <= _MOST_COLUMNS else self.starts
        return scipy.sparse.csr_array((values, self.columns, starts), self.shape)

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
            if (np.diff(X.indptr) < 0).any():  # which SciPy lets pass if the last is zero
                raise ValueError("indptr must not decrease")
        except ValueError as error:
            raise ValueError(f"{argument} is a damaged sparse matrix: {error}.") from None
    stored = scipy.sparse.csr_array(X.tocsr(), dtype=np.float64)
    stored.sum_duplicates()
    stored.eliminate_zeros()
    return stored


def _first_bad_row(stored: Any, divergence: Divergence, fewest: int) -> int:
    bad = np.diff(stored.indptr) < fewest
    outside = np.flatnonzero(~divergence.domain.contains(stored.data))
    bad[np.searchsorted(stored.indptr, outside[:1], side="right") - 1] = True
    return int(np.argmax(bad))
