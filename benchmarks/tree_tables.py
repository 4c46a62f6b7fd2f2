"""Print the tables of docs/neighbors.md: python benchmarks/tree_tables.py constructions|growth"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from bregcore.datasets import cantor_points
from bregcore.neighbors import BallTree
from bregcore.neighbors.constructions import CONSTRUCTIONS

K = 10


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def constructions(n: int = 100_000, m: int = 10_000) -> None:
    rng = np.random.default_rng(0)
    centers = rng.random((100, 3))[rng.integers(100, size=n + m)]
    sets = {
        "uniform": rng.random((n + m, 3)),
        "clustered": rng.normal(centers, 0.01),
        "Cantor": cantor_points(n + m, 3),
    }
    print("| points | construction | build, ms | total volume | queries, ms |\n" + "|---" * 5 + "|")
    for name, points in sets.items():
        X, Q = np.split(points, [n])
        for construction in CONSTRUCTIONS:
            build, tree = timed(partial(BallTree, X, construction=construction))
            query = min(timed(partial(tree.query, Q, K))[0] for _ in range(3))
            cells = f"{build * 1e3:,.0f} | {tree.balls().volume:.3g} | {query * 1e3:.1f}"
            print(f"| {name} | `{construction}` | {cells} |")


def growth() -> None:
    rng = np.random.default_rng(0)
    Q = rng.random((2000, 3))
    print("| rows | nodes per query | rows per query |\n|---|---|---|")
    for n in 10 ** np.arange(3, 8):
        visits = BallTree(rng.random((n, 3))).visits(Q, K)
        print(f"| {n:,} | {visits.nodes:.0f} | {visits.rows:.0f} |")


if __name__ == "__main__":
    tables = {"constructions": constructions, "growth": growth}
    parser = argparse.ArgumentParser(description="Print a table of docs/neighbors.md.")
    parser.add_argument("table", choices=tables)
    with threadpool_limits(2):
        tables[parser.parse_args().table]()
