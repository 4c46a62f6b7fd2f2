"""Finding repeated rows by a hash, which is many times quicker than sorting the rows."""

import numpy as np
from numpy.typing import NDArray

from bregcore.divergences import Array

_SCRAMBLER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio, which is odd


def find_copies(rows: Array) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Rows that repeat an earlier one, and the first that each repeats.

    A repeat is missed only if an earlier, different row has the same 64-bit hash.
    """
    words = (rows + 0.0).view(f"u{rows.itemsize}")  # the sum turns −0 into 0
    words ^= words >> 29  # a product alone would lose the high bits
    hashes = words @ np.full(rows.shape[1], _SCRAMBLER).cumprod()
    if np.diff(np.sort(hashes)).all():
        return np.empty(0, np.intp), np.empty(0, np.intp)
    _, firsts, kinds = np.unique(hashes, return_index=True, return_inverse=True)
    copies = np.flatnonzero(firsts[kinds] != np.arange(len(rows)))
    copies = copies[(rows[copies] == rows[firsts[kinds[copies]]]).all(axis=1)]
    return copies, firsts[kinds[copies]]
