"""Checked input as blocks of prepared rows, which is how algorithms that make passes see it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bregcore._checks import as_floats, float_type
from bregcore._rows.sparse import SparseRows
from bregcore.divergences import Array, Divergence

T = TypeVar("T")

# Entries in a block of a memory map: 32 MiB in float64, so that a pass is mostly arithmetic.
_BLOCK_VALUES = 1 << 22


@dataclass(slots=True)
class Block:
    """Consecutive prepared rows."""

    data: Any  # an array, or `SparseRows` for a function that asked for them
    start: int  # the index of its first row
    # Kept from pass to pass if the block stays in memory; None if it is read anew each time.
    cache: dict[str, Any] | None = None

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.data.shape[0])


@dataclass(frozen=True, slots=True)
class PerRow:
    """An argument of `Rows.map` with one entry per row, or None. Each block gets its own part.

    A read-only array is taken to be constant, and travels to other processes only once.
    """

    values: Any

    def part(self, span: slice) -> Any:
        return None if self.values is None else self.values[span]


class Rows(ABC):
    """The rows of one argument, prepared for one divergence."""

    default_init = "k-means++"  # the seeding that suits what a pass costs
    remote = False  # each pass and each `take` is a round trip to other processes
    sparse = False  # the blocks hold `SparseRows`
    sample_shape: tuple[int, ...] = (-1,)  # as given, before any flattening

    def __init__(self, X: Any, divergence: Divergence, argument: str) -> None:
        self.n: int = X.shape[0]
        self.n_columns: int = X.shape[1]
        self.dtype = float_type(X.dtype)  # of results
        self.divergence, self.argument = divergence, argument

    @abstractmethod
    def blocks(self) -> Iterator[Block]:
        """The blocks in order, brought to this process one at a time."""

    def map(self, function: Callable[..., T], *args: Any) -> Iterator[T]:
        """One pass: `function(block, *args)` for each block, in order.

        It may run in another process, so it must be importable and its result should be small.
        """
        for block in self.blocks():
            yield function(block, *(a.part(block.span) if type(a) is PerRow else a for a in args))

    def pick(self, function: Callable[..., T], *args: Any) -> Iterator[T]:
        """`map`, for results whose `indices` list rows that are about to be taken, best first."""
        return self.map(function, *args)

    @abstractmethod
    def take(self, indices: ArrayLike) -> Array:
        """A few prepared rows, as one dense array."""

    @abstractmethod
    def whole(self) -> Any:
        """All prepared rows, as in a block. They may be the caller's own, so never change them."""


def prepared(X: Any, divergence: Divergence, argument: str, first_row: int = 0) -> Any:
    """A block's data, from a 2-D array or a SciPy sparse matrix."""
    if isinstance(X, np.ndarray):
        return divergence.prepare(as_floats(X), argument, first_row)
    return SparseRows.from_scipy(X, divergence, argument, first_row)


def take(block: Block, indices: ArrayLike) -> Array:
    """The block's rows with these overall indices, dense."""
    rows, places = block.data, np.asarray(indices) - block.start
    return rows.toarray(places) if isinstance(rows, SparseRows) else rows.take(places, axis=0)


class PreparedRows(Rows):
    """One block in memory, of rows that are prepared already."""

    def __init__(self, X: Any, divergence: Divergence, argument: str = "X") -> None:
        super().__init__(X, divergence, argument)
        self._block = Block(X, 0, {})
        self.sparse = not isinstance(X, np.ndarray)

    def blocks(self) -> Iterator[Block]:
        yield self._block

    def take(self, indices: ArrayLike) -> Array:
        return take(self._block, indices)

    def whole(self) -> Any:
        return self._block.data


class _InMemory(PreparedRows):
    def __init__(self, X: Any, divergence: Divergence, argument: str) -> None:
        super().__init__(X, divergence, argument)
        self._block.data = prepared(X, divergence, argument)


class ArrayRows(_InMemory):
    """A dense array in memory."""


class SparseMatrixRows(_InMemory):
    """A SciPy sparse matrix in memory."""


class MappedRows(Rows):
    """A memory map, checked and prepared a block at a time."""

    def __init__(self, X: NDArray[Any], divergence: Divergence, argument: str) -> None:
        super().__init__(X, divergence, argument)
        self._X = X

    def blocks(self) -> Iterator[Block]:
        size = max(1, _BLOCK_VALUES // self.n_columns)
        for start in range(0, self.n, size):
            rows = self._X[start : start + size]
            yield Block(prepared(rows, self.divergence, self.argument, start), start)

    def take(self, indices: ArrayLike) -> Array:
        try:
            return prepared(self._X[np.asarray(indices)], self.divergence, self.argument)
        except ValueError:
            for _ in self.blocks():  # raises the same, but with the row's true index
                pass
            raise

    def whole(self) -> Any:
        return prepared(self._X, self.divergence, self.argument)
