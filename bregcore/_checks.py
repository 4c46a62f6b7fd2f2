"""Checks of arguments, each with a message that says what is wrong and what to do."""

import operator
import os
import sys
from contextlib import suppress
from math import inf, isfinite, prod
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from bregcore._kernels.prepare import as_floats

Array = NDArray[np.floating]
RandomState = int | np.random.Generator | np.random.RandomState | None

# Results with no more entries than this are allocated without asking how much memory there is.
_SURELY_FITS = 1 << 24


def real_array(values: ArrayLike, argument: str) -> NDArray[Any]:
    """An array of real numbers, of any shape, without a copy where possible."""
    if type(values) is not np.ndarray:
        _refuse_other_containers(values, argument)
    try:
        array = np.asarray(values)
        if array.dtype.kind == "O":
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{argument} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "fiub":
        raise ValueError(f"{argument} must hold real numbers, but its type is {array.dtype}.")
    return array


def is_dask(values: Any) -> bool:
    return hasattr(values, "__dask_graph__")


def is_sparse(values: Any) -> bool:
    """Whether it is a SciPy sparse matrix, without the cost of importing that package."""
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(values)


def _refuse_other_containers(values: Any, argument: str) -> None:
    if np.ma.is_masked(values):
        raise ValueError(f"{argument} has masked entries. Drop those rows or fill them in.")
    if is_sparse(values):
        raise ValueError(
            f"{argument} is sparse, but this function has no sparse form. Pass "
            f"{argument}.toarray() if that fits in memory."
        )
    if is_dask(values):
        raise no_dask_form(argument)


def no_dask_form(argument: str) -> ValueError:
    return ValueError(
        f"{argument} is a Dask collection, but only cdist, knn, kmeans, centres and "
        f"balls take Dask arrays. Pass {argument}.compute() if that fits in memory."
    )


def check_shape(shape: tuple[int, ...], argument: str) -> None:
    if len(shape) != 2:
        hint = " Use reshape(1, -1) for one row, or reshape(-1, 1) for one column."
        raise ValueError(
            f"{argument} must be 2-D, one row per sample, but its shape is {shape}."
            + hint * (len(shape) == 1)
        )
    if not shape[1]:
        raise ValueError(f"{argument} has no columns.")


def check_columns(n_columns: int, argument: str, expected: int, other: str) -> None:
    if n_columns != expected:
        raise ValueError(
            f"{argument} has {n_columns} columns, but {other} has {expected}. They must match."
        )


def float_type(dtype: np.dtype[Any]) -> type[np.floating]:
    """float32 stays float32; everything else is computed on and returned as float64."""
    return np.float32 if dtype.char == "f" else np.float64


def as_matrix(X: ArrayLike, argument: str = "X") -> Array:
    """A 2-D array in the kernels' layout. Its values are not looked at."""
    array = real_array(X, argument)
    check_shape(array.shape, argument)
    return as_floats(array)


def as_count(value: Any, argument: str, least: int = 1) -> int:
    """A whole number that is at least `least`."""
    try:
        count = operator.index(value)
    except TypeError:
        raise ValueError(f"{argument} must be a whole number, but it is {value!r}.") from None
    if count < least:
        raise ValueError(f"{argument} must be at least {least}, but it is {count}.")
    return count


def as_number(value: Any, argument: str) -> float:
    """One finite real number."""
    with suppress(TypeError, OverflowError):
        if isfinite(value):
            return float(value)
    raise ValueError(f"{argument} must be a finite number, but it is {value!r}.")


def as_fraction(value: Any, argument: str) -> float:
    """A number from 0 to 1."""
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise ValueError(f"{argument} must be a number from 0 to 1, but it is {value!r}.")
    return float(value)


def as_choice(value: Any, argument: str, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{argument} must be one of {listed}, but it is {value!r}.")
    return value


def per_row(values: ArrayLike, argument: str, n_rows: int) -> NDArray[np.float64]:
    """One finite, non-negative float64 per row, such as weights or radii; a scalar is repeated."""
    array = real_array(values, argument)
    if array.shape not in ((), (n_rows,)):
        raise ValueError(
            f"{argument} must have one value per row, {n_rows} in all, but its shape is "
            f"{array.shape}."
        )
    array = np.array(np.broadcast_to(array, n_rows), np.float64)
    if not (good := np.isfinite(array) & (array >= 0)).all():
        row = np.argmin(good)
        raise ValueError(
            f"{argument} must be finite and non-negative, but {argument}[{row}] is {array[row]}."
        )
    return array


def as_weights(sample_weight: ArrayLike | None, n_rows: int) -> NDArray[np.float64] | None:
    if sample_weight is None:
        return None
    weights = per_row(sample_weight, "sample_weight", n_rows)
    if not weights.any():
        raise ValueError("sample_weight is zero for every row. Give some row a positive weight.")
    return weights


def as_generator(random_state: RandomState) -> np.random.Generator:
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**32, size=4, dtype=np.uint32))
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError):
        raise ValueError(
            "random_state must be None, a non-negative integer or a NumPy generator, but it is "
            f"{random_state!r}."
        ) from None


def check_fits(shape: tuple[int, ...], dtype: DTypeLike, way_out: str) -> None:
    """Refuse a result that is larger than the memory, which the system may otherwise grant."""
    if prod(shape) <= _SURELY_FITS:
        return
    if (size := prod(shape) * np.dtype(dtype).itemsize) > (memory := memory_limit()):
        raise MemoryError(
            f"a result of shape {shape} takes {size / 2**30:,.1f} GiB, but there are only "
            f"{memory / 2**30:,.1f}. {way_out}"
        )


def memory_limit() -> float:
    """The bytes of physical memory, or the container's limit if that is lower."""
    limits = [inf]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        try:
            with open(path) as file:
                limits.append(int(file.read()))
        except (OSError, ValueError):
            continue
    return min(limits)
