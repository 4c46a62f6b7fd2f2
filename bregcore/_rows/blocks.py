"""Checked input as blocks of prepared rows, which is how algorithms that make passes see it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bregcore._rows.checks import as_floats, float_type
from bregcore.divergences import Array, Divergence

P = ParamSpec("P")
T = TypeVar("T")

# Entries in a block of a memory map: 32 MiB in float64, so that a pass is mostly arithmetic.
_BLOCK_VALUES = 1 << 22


@dataclass(slots=True)
class Block:
    """Consecutive prepared rows."""

    data: Array
    start: int  # the index of its first row
    # Kept from pass to pass if the block stays in memory; None if it is read anew each time.
    cache: dict[str, Any] | None = None

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.data.shape[0])


class Rows(ABC):
    """The rows of one argument, prepared for one divergence."""

    def __init__(self, X: Any, divergence: Divergence, argument: str) -> None:
        self.n: int = X.shape[0]
        self.n_columns: int = X.shape[1]
        self.dtype = float_type(X.dtype)  # of results
        self.divergence, self.argument = divergence, argument

    @abstractmethod
    def map(
        self, function: Callable[Concatenate[Block, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> Iterator[T]:
        """One pass: the function's result for each block, in order.

        It may run in another process, so it must be importable and its result should be small.
        """

    @abstractmethod
    def take(self, indices: ArrayLike) -> Array:
        """A few prepared rows, as one array."""

    @abstractmethod
    def whole(self) -> Array:
        """All prepared rows, as one array. It may be the caller's own, so never change it."""


class ArrayRows(Rows):
    """An array in memory: one block."""

    def __init__(self, X: NDArray[Any], divergence: Divergence, argument: str) -> None:
        super().__init__(X, divergence, argument)
        self._block = Block(divergence.prepare(as_floats(X), argument), 0, {})

    def map(
        self, function: Callable[Concatenate[Block, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> Iterator[T]:
        yield function(self._block, *args, **kwargs)

    def take(self, indices: ArrayLike) -> Array:
        return self._block.data[np.asarray(indices)]

    def whole(self) -> Array:
        return self._block.data


class MappedRows(Rows):
    """A memory map, checked and prepared a block at a time."""

    def __init__(self, X: NDArray[Any], divergence: Divergence, argument: str) -> None:
        super().__init__(X, divergence, argument)
        self._X = X

    def _prepare(self, X: NDArray[Any], first_row: int = 0) -> Array:
        return self.divergence.prepare(as_floats(X), self.argument, first_row)

    def map(
        self, function: Callable[Concatenate[Block, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> Iterator[T]:
        size = max(1, _BLOCK_VALUES // self.n_columns)
        for start in range(0, self.n, size):
            block = Block(self._prepare(self._X[start : start + size], start), start)
            yield function(block, *args, **kwargs)

    def take(self, indices: ArrayLike) -> Array:
        return self._prepare(self._X[np.asarray(indices)])

    def whole(self) -> Array:
        return self._prepare(self._X)
