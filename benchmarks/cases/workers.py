"""Two Dask workers of one thread each, beside the same call on two threads in memory."""

from functools import cache, partial
from typing import Any

import numpy as np

import bregcore
from bregcore.datasets import topic_rows

from ..harness import Case, Race

JOBS = {
    "knn kl, 2,000 queries": lambda X, first: bregcore.knn(X, first, 10, "kl")[0],
    "enclosing_ball kl": lambda X, first: bregcore.enclosing_ball(X, "kl").radius,
    "kmeans kl, k = 100, 20 iterations": lambda X, first: (
        bregcore.kmeans(X, 100, "kl", init=first[:100], max_iter=20, tol=0).inertia
    ),
}


@cache
def _rows() -> tuple[Any, Any]:
    """The rows in memory, and already on the workers."""
    import dask.array as da
    from distributed import Client, wait

    client = Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    X = topic_rows(10**7, 16)
    parts = np.split(X, 2)
    chunks = [
        da.from_delayed(future, part.shape, X.dtype)
        for future, part in zip(client.scatter(parts, hash=False), parts, strict=True)
    ]
    chunked = da.concatenate(chunks).persist()
    wait(chunked)
    return X, chunked


def _race(job: Any) -> Race:
    def check(ours: Any, theirs: dict[str, Any]) -> None:
        np.testing.assert_allclose(ours, theirs["two threads"], rtol=1e-8)

    X, chunked = _rows()
    first = X[:2000].copy()
    return Race(partial(job, chunked, first), {"two threads": partial(job, X, first)}, check)


CASES = [
    Case(f"Dask, two workers, 1e7 × 16: {name}", partial(_race, job), target=1 / 1.5)
    for name, job in JOBS.items()
]
