"""Print the tables of docs/interpolation.md: time per query as points grow, and held-out errors.

    python benchmarks/delaunay_tables.py [LARGEST_POWER_OF_TEN]

Set BREGCORE_DATA to a folder of the public data sets for the second table.
"""

import os
import sys
from functools import partial
from pathlib import Path
from timeit import timeit

import numpy as np
from threadpoolctl import threadpool_limits

sys.path.append(str(Path(__file__).parent.parent))

from benchmarks.cases.interpolation import five_neighbors, held_out, ours, rms
from benchmarks.timing import best_time, prepare_machine
from bregcore.learn.interpolation import DelaunayInterpolator

N_QUERIES = 1000


def growth(largest: int) -> None:
    rng, sizes = np.random.default_rng(0), [10**power for power in range(3, largest + 1)]
    print("| columns | " + " | ".join(f"n = {n:,}" for n in sizes) + " |")
    print("|---" * (len(sizes) + 1) + "|")
    for d in (2, 3, 4):
        Q, cells = rng.uniform(0.25, 0.75, (N_QUERIES, d)), []
        for n in sizes:
            f = DelaunayInterpolator(rng.random((n, d)), rng.random(n))
            with threadpool_limits(1):
                first, again = timeit(partial(f, Q), number=1), best_time(partial(f, Q), 0.02)[0]
            cells.append(f"{first / N_QUERIES * 1e6:.1f}, {again / N_QUERIES * 1e6:.2f}")
        print(f"| {d} | {' | '.join(cells)} |")


def errors() -> None:
    print("\n| data | queries outside the hull | time | RMS error | 5 neighbours' RMS error |")
    print("|---" * 5 + "|")
    for name in ("kin8nm", "sarcos"):
        X, y, Q, truth = held_out(name)
        with threadpool_limits(1):
            seconds, predicted = best_time(partial(ours, X, y, Q, outside="project"), 0.02)
        outside = 1 - DelaunayInterpolator(X, y).locate(Q).inside.mean()
        print(
            f"| {name}, {len(X):,} × {X.shape[1]} | {outside:.0%} of {len(Q)} | {seconds:.2f} s | "
            f"{rms(predicted - truth):.3g} | {rms(five_neighbors(X, y, Q) - truth):.3g} |"
        )


if __name__ == "__main__":
    prepare_machine()
    growth(int(sys.argv[1]) if len(sys.argv) > 1 else 6)
    if "BREGCORE_DATA" in os.environ:
        errors()
