"""From whatever a user passes to `Rows`. Input is checked and converted here, once."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bregcore._checks import check_columns, check_shape, is_dask, is_sparse, real_array
from bregcore._rows.blocks import ArrayRows, MappedRows, Rows, SparseMatrixRows
from bregcore._rows.dask import DaskRows, check_dask_array
from bregcore.divergences import Array, Divergence

# A memory map with no more entries than this is treated as any other array.
_SMALL_MAP = 1 << 22


def as_rows(
    X: ArrayLike,
    divergence: Divergence,
    argument: str = "X",
    *,
    like: Rows | None = None,
    allow_empty: bool = False,
    sparse: bool = False,
) -> Rows:
    """Check X and prepare it for the divergence. It must have the columns of `like`, if given.

    A caller whose passes can read `SparseRows` says so with `sparse`.
    """
    array: Any = X
    kind: Callable[[Any, Divergence, str], Rows]
    if sparse and is_sparse(X):
        kind = SparseMatrixRows
    elif is_dask(X):
        check_dask_array(X, argument)
        kind = DaskRows
    else:
        array = real_array(X, argument)
        kind = MappedRows if isinstance(X, np.memmap) and array.size > _SMALL_MAP else ArrayRows
    given_shape, array = array.shape, divergence.flat(array)
    check_shape(array.shape, argument)
    if like is not None:
        check_columns(array.shape[1], argument, like.n_columns, like.argument)
    if not (allow_empty or array.shape[0]):
        raise ValueError(f"{argument} has no rows.")
    rows = kind(array, divergence, argument)
    rows.sample_shape = given_shape[1:]
    return rows


def shaped(points: Array, rows: Rows) -> Array:
    """Points, each in the shape that the rows' samples were given in."""
    return points.reshape(*points.shape[:-1], *rows.sample_shape)


def result_type(first: Rows, second: Rows) -> type[np.floating]:
    """float32 only if both sides are."""
    return first.dtype if first.dtype is second.dtype else np.float64
