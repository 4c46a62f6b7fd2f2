"""Rows times a power of two, for a divergence that would otherwise leave the range of floats.

The squares of rows near 1e±200 are 0 or inf. Where scaling the rows only scales the divergence, the
clusters stay the same, and a power of two costs no digits.
"""

from math import frexp, inf
from sys import float_info
from typing import Any

import numpy as np

from bregcore._kernels.prepare import least_and_greatest
from bregcore._rows import Block, Rows
from bregcore._rows.sparse import SparseRows
from bregcore.divergences import Array, Divergence

# Divergences should lie between these powers of two. Above, there is room to add up 2^100 of them;
# below, for rows that are far closer than any that were sampled.
_LOWEST, _HIGHEST = -600, 900
_SAMPLED_ROWS = 16  # of each block, to see how close its rows are
# A float below this has fewer than six digits.
FEW_DIGITS = 5e-318


def shift_for(rows: Rows, centers: Array | None = None) -> int:
    """The power of two to multiply by. It suits the centres if given, and else the rows."""
    degree = rows.divergence.degree
    if degree is None or degree <= 1:  # the divergence is then in range wherever the rows are
        return 0
    blocks = rows.map(_extent) if centers is None else [_extent(Block(centers, 0))]
    gaps, peaks = zip(*blocks, strict=True)
    least = int(_LOWEST / degree) - frexp(min(*gaps, max(peaks)))[1]
    most = int(_HIGHEST / degree) - frexp(max(peaks))[1]
    # The shift nearest to 0 that suits both ends. If none does, neither is pushed out of range.
    return sorted([least, 0, most])[1]


def headroom(rows: Any, divergence: Divergence) -> int:
    """The greatest shift that keeps in range both the rows and a divergence that underflows."""
    if not divergence.degree:
        return 0
    most = float_info.max_exp - 2 - frexp(_extent(Block(rows, 0))[1])[1]
    return max(0, min(most, int(2 * _HIGHEST / divergence.degree)))


def underflow(divergence: Divergence) -> ValueError:
    return ValueError(
        f"distinct rows of X are too close for {divergence.name}, which underflows to 0 between "
        "them. Move each column of X towards 0 and scale it up, or use fewer clusters."
    )


def shifted(data: Any, shift: int) -> Any:
    """Dense or sparse rows times 2^shift, in float64. What would overflow is only very large."""
    if not shift:
        return data
    if isinstance(data, SparseRows):
        return SparseRows(data.with_values(shifted(data.values, shift)), data.fills)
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
