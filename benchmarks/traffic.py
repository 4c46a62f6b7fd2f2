"""Print the trips that each algorithm makes to a Dask scheduler, and the bytes that travel.

Bytes are the pickled arguments and results of every task, summed over the blocks.
"""

import pickle
from collections import Counter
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
    one_trip = DaskRows._on_blocks

    def counted(rows: DaskRows, calls: dict[int, Any], number: Any) -> Any:
        results = one_trip(rows, calls, number)
        sent = sum(len(pickle.dumps(each)) for each in calls.values())
        tally.update(trips=1, sent=sent, returned=len(pickle.dumps(results)))
        return results

    print(f"{N_ROWS:,} × {N_COLUMNS} topic rows ({X.nbytes / 1e6:.0f} MB) in {N_BLOCKS} blocks\n")
    print("| job | trips | sent | returned |\n|---|---|---|---|")
    with patch.object(DaskRows, "_on_blocks", counted):
        for name, job in jobs.items():
            tally.clear()
            job()
            sent, returned = (f"{tally[key] / 1e6:.2g} MB" for key in ("sent", "returned"))
            print(f"| {name} | {tally['trips']} | {sent} | {returned} |")


if __name__ == "__main__":
    main()
