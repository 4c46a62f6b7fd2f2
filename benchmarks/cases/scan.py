"""The neighbour scan alone, with no tree, beside faiss."""

from functools import partial
from typing import Any

import numpy as np

import bregcore
from bregcore._rows import Block
from bregcore.datasets import topic_rows
from bregcore.neighbors.scan import scan_block

from ..harness import Case, Race


def faiss_kl(X: Any, Q: Any, k: int) -> Any:
    """On the simplex, the least KL(q, x) is the greatest ⟨q, log x⟩."""
    import faiss

    index = faiss.IndexFlatIP(X.shape[1])
    index.add(np.log(X))
    return index.search(Q, k)


def check_neighbors(X: Any, Q: Any, metric: str, ours: Any, theirs: dict[str, Any]) -> str:
    """Ours must equal brute force on a sample of queries; a peer's misses are counted."""
    stored = X.astype(np.float64)
    for i in range(0, len(Q), max(1, len(Q) // 8)):
        values = bregcore.paired(np.broadcast_to(Q[i], X.shape), stored, metric)
        best = np.argsort(values, kind="stable")[: ours[1].shape[1]]
        np.testing.assert_array_equal(ours[1][i], best)
    wrong = {
        name: (np.sort(answer[1]) != np.sort(ours[1][: len(answer[1])])).any(axis=1).mean()
        for name, answer in theirs.items()
    }
    return ", ".join(f"{name} differs on {share:.1%}" for name, share in wrong.items() if share)


def scan(X: Any, Q: Any, k: int, metric: str) -> Any:
    divergence = bregcore.get_divergence(metric)
    return scan_block(Block(divergence.prepare(X), 0), divergence, divergence.prepare(Q), k)


def _kl_scan(n: int, d: int, m: int) -> Race:
    X, Q = np.split(topic_rows(n + m, d, np.float32), [n])
    peers = {"faiss": partial(faiss_kl, X, Q, 10)}
    return Race(partial(scan, X, Q, 10, "kl"), peers, partial(check_neighbors, X, Q, "kl"))


CASES = [
    Case(
        "knn by scan, kl, float32 200,000 × 8, 5,000 queries",
        partial(_kl_scan, 200_000, 8, 5000),
        target=5,
        quick=True,
    ),
]
