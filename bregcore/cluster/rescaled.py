"""Rows times a power of two, for a divergence that would otherwise leave the range of floats.

The squares of rows near 1e±200 are 0 or inf. Where scaling the rows only scales the divergence, the
clusters stay the same, and a power of two costs no digits.
"""

from collections.abc import Callable, Iterator
from math import frexp, inf
from sys import float_info
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bregcore._kernels.prepare import least_and_greatest
from bregcore._rows import Block, Rows
from bregcore._rows.sparse import SparseRows
from bregcore.cluster.assignment import kept
from bregcore.divergences import Array

# Divergences should lie between these powers of two. Above, there is room to add up 2^100 of them;
# below, for rows that are far closer than any that were sampled.
_LOWEST, _HIGHEST = -600, 900
_SAMPLED_ROWS = 16  # of each block, to see how close its rows are


def in_range(rows: Rows, centers: Array | None = None) -> tuple[Rows, int]:
    """The rows times 2^shift, and the shift. It suits the centres if given, and else the rows."""
    degree = rows.divergence.degree
    if degree is None or degree <= 1:  # the divergence is then in range wherever the rows are
        return rows, 0
    blocks = rows.map(_extent) if centers is None else [_extent(Block(centers, 0))]
    gaps, peaks = zip(*blocks, strict=True)
    least = int(_LOWEST / degree) - frexp(min(*gaps, max(peaks)))[1]
    most = int(_HIGHEST / degree) - frexp(max(peaks))[1]
    # The shift nearest to 0 that suits both ends. If none does, neither is pushed out of range.
    shift = sorted([least, 0, most])[1]
    return _Rescaled(rows, shift) if shift else rows, shift


def shifted(data: Any, shift: int) -> Any:
    """Dense or sparse rows times 2^shift, in float64. What would overflow is only very large."""
    if isinstance(data, SparseRows):
        return SparseRows(data.with_values(shifted(data.values, shift)), data.fills)
    if not shift:
        return data
    with np.errstate(over="ignore"):
        return np.ldexp(data, shift, dtype=np.float64).clip(-float_info.max, float_info.max)


def _extent(block: Block) -> tuple[float, float]:
    """A small gap between rows, or from a row to 0, and the greatest magnitude of an entry."""
    rows = block.data
    if isinstance(rows, SparseRows):
        sizes = np.abs(rows.values)
        return sizes.min(initial=inf), sizes.max(initial=0)
    halves = rows[:: 1 + len(rows) // _SAMPLED_ROWS] / 2  # whose differences cannot overflow
    gaps = np.abs(np.concatenate([halves, halves[1:] - halves[:-1]])).max(axis=1).tolist()
    return min(filter(None, gaps), default=inf), max(map(abs, least_and_greatest(rows)))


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
