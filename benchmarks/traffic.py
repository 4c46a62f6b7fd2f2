"""Print the passes that each algorithm makes over a Dask array, and the bytes that travel.

Bytes are the pickled arguments and results of every task, summed over the blocks.
"""

import pickle
from collections import Counter
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

import dask.array as da

import bregcore
from bregcore._rows.dask import DaskRows

N_ROWS, N_COLUMNS, N_BLOCKS = 1_000_000, 16, 10


def main() -> None:
    X = bregcore.datasets.topic_rows(N_ROWS, N_COLUMNS)
    chunked = da.from_array(X, chunks=(N_ROWS // N_BLOCKS, -1), name=False)
    jobs = {
        "`knn`, 1,000 queries, k = 10": lambda: bregcore.knn(chunked, X[:1000], 10, "kl"),
        "`centroid`": lambda: bregcore.centroid(chunked, "kl"),
        "`enclosing_ball`": lambda: bregcore.enclosing_ball(chunked, "kl"),
        "`kmeans`, k = 50, 20 iterations from a start": lambda: bregcore.kmeans(
            chunked, 50, "kl", init=X[:50], max_iter=20, tol=0
        ),
        "the same, seeded by k-means‖": lambda: bregcore.kmeans(
            chunked, 50, "kl", max_iter=20, tol=0, random_state=0
        ),
    }
    tally: Counter[str] = Counter()
    one_pass = DaskRows.map

    def counted(rows: DaskRows, function: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        results = list(one_pass(rows, function, *args, **kwargs))
        sent = len(pickle.dumps((args, kwargs))) * N_BLOCKS
        tally.update(passes=1, sent=sent, returned=len(pickle.dumps(results)))
        return iter(results)

    print(f"{N_ROWS:,} × {N_COLUMNS} topic rows ({X.nbytes / 1e6:.0f} MB) in {N_BLOCKS} blocks\n")
    print("| job | passes | sent | returned |\n|---|---|---|---|")
    with patch.object(DaskRows, "map", counted):
        for name, job in jobs.items():
            tally.clear()
            job()
            sent, returned = (f"{tally[key] / 1e6:.2g} MB" for key in ("sent", "returned"))
            print(f"| {name} | {tally['passes']} | {sent} | {returned} |")


if __name__ == "__main__":
    main()
