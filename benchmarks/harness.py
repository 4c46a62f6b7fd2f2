"""What a benchmark case is, and the inputs that several share."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

Call = Callable[[], Any]


@dataclass(frozen=True)
class Race:
    """One job, on input that is already made, as bregcore and its peers do it.

    Each peer imports its package inside the call, so that asv runs without them. `check` gets our
    answer and a dict of theirs. It raises if they disagree, and may return a remark for the table.
    """

    ours: Call
    peers: dict[str, Call] = field(default_factory=dict)
    check: Callable[[Any, dict[str, Any]], str | None] | None = None


@dataclass(frozen=True)
class Case:
    """A named race, with the ratio to the fastest peer that it aims for, if any."""

    name: str
    make: Callable[[], Race]
    target: float | None = None
    quick: bool = False  # cheap enough for the asv pass in CI


class NoDataError(NotImplementedError):
    """A case needs a public data set that is not here. asv skips on NotImplementedError."""


def dataset(name: str) -> Any:
    """A public data set, from the folder named by BREGCORE_DATA."""
    if "BREGCORE_DATA" not in os.environ:
        raise NoDataError("BREGCORE_DATA is not set")
    return np.load(Path(os.environ["BREGCORE_DATA"]) / f"{name}.npz")


def counts(name: str) -> sparse.csr_array:
    """bow_pcmac or hmp_otu, as a sparse float64 matrix."""
    data = dataset(name)
    if "X" in data:
        return sparse.csr_array(data["X"], dtype=np.float64)
    parts = data["data"].astype(np.float64), data["indices"], data["indptr"]
    return sparse.csr_array(parts, shape=tuple(data["shape"]))


def random_counts(n: int, d: int, per_row: int, seed: int = 0) -> sparse.csr_array:
    """Small counts in columns that are drawn uniformly."""
    rng = np.random.default_rng(seed)
    parts = rng.geometric(0.5, n * per_row), rng.integers(d, size=n * per_row)
    X = sparse.csr_array((*parts, np.arange(n + 1) * per_row), shape=(n, d), dtype=np.float64)
    X.sum_duplicates()
    return X


def repeated(call: Call, times: int) -> Call:
    """A call that is too short to time alone."""

    def loop() -> Any:
        for _ in range(times - 1):
            call()
        return call()

    return loop
