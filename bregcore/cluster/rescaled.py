"""Rows times a power of two, for a divergence that would otherwise leave the range of floats.

The squares of rows near 1e±200 are 0 or inf. Where scaling the rows only scales the divergence, the
clusters stay the same, and a power of two costs no digits.
"""

from collections.abc import Callable, Iterator
from math import frexp
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bregcore._kernels.prepare import least_and_greatest
from bregcore._rows import Block, Rows
from bregcore._rows.sparse import SparseRows
from bregcore.cluster.assignment import kept
from bregcore.divergences import Array

# The greatest divergence may lie between these powers of two. Above, there is room to add up 2^100
# of them; below, for rows that differ only in the last places of much smaller entries.
_LOWEST, _HIGHEST = -400, 900


def in_range(rows: Rows, centers: Array | None = None) -> tuple[Rows, int]:
    """The rows times 2^shift, and the shift. It suits the centres if given, and else the rows."""
    degree = rows.divergence.degree
    if degree is None or degree <= 1:  # the divergence is then in range wherever the rows are
        return rows, 0
    exponent = frexp(max(rows.map(_peak)) if centers is None else np.abs(centers).max())[1]
    if _LOWEST <= exponent * degree <= _HIGHEST:
        return rows, 0
    shift = (int(_HIGHEST / degree) if exponent > 0 else 0) - exponent
    return _Rescaled(rows, shift), shift


def shifted(data: Any, shift: int) -> Any:
    """Dense or sparse rows times 2^shift, in float64. What would overflow is only very large."""
    if isinstance(data, SparseRows):
        return SparseRows(data.with_values(shifted(data.values, shift)), data.fills)
    if not shift:
        return data
    with np.errstate(over="ignore"):
        return np.ldexp(data, shift, dtype=np.float64).clip(-1e300, 1e300)


def _peak(block: Block) -> float:
    if isinstance(block.data, SparseRows):
        return np.abs(block.data.values).max(initial=0)
    return max(map(abs, least_and_greatest(block.data)))


class _Rescaled(Rows):
    def __init__(self, rows: Rows, shift: int) -> None:
        for name in "n", "n_columns", "dtype", "divergence", "sample_shape", "default_init":
            setattr(self, name, getattr(rows, name))
        self._rows, self._shift = rows, shift

    def blocks(self) -> Iterator[Block]:
        return (_rescaled(block, self._shift) for block in self._rows.blocks())

    def map(self, function: Callable[..., Any], *args: Any) -> Iterator[Any]:
        return self._rows.map(_call, self._shift, function, *args)

    def take(self, indices: ArrayLike) -> Array:
        return shifted(self._rows.take(indices), self._shift)

    def whole(self) -> Any:
        return shifted(self._rows.whole(), self._shift)


def _rescaled(block: Block, shift: int) -> Block:
    cache: dict[str, Any] | None = None if block.cache is None else {}
    return kept(block, "rescaled", lambda: Block(shifted(block.data, shift), block.start, cache))


def _call(block: Block, shift: int, function: Callable[..., Any], *args: Any) -> Any:
    return function(_rescaled(block, shift), *args)
