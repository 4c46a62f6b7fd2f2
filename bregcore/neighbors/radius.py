"""The rows within a radius, for callers that keep no tree."""

from typing import Any

import numpy as np

from bregcore._kernels.within import Within
from bregcore._rows import as_rows, result_type
from bregcore._rows.inverted import for_search
from bregcore.divergences import Divergence
from bregcore.neighbors.index import Index
from bregcore.neighbors.lists import Runs, check_room
from bregcore.neighbors.plans import tree_pays
from bregcore.neighbors.scan import scan_rows
from bregcore.pairwise import rounded


def rows_within(X: Any, Q: Any, radius: float, divergence: Divergence) -> Runs:
    """What a `BallTree` of X finds for Q, or with None, for its own rows. Either may be sparse."""
    asked = stored = as_rows(X, divergence, sparse=True)
    if Q is not None:
        asked = as_rows(Q, divergence, "Q", like=stored, allow_empty=True, sparse=True)
    queries, rows = for_search(asked.whole(), stored.whole(), divergence)
    own = np.arange(stored.n) if Q is None else None
    dtype = result_type(stored, asked)
    radii, single = np.full(asked.n, radius, np.float64), dtype is np.float32
    if isinstance(rows, np.ndarray) and tree_pays(rows, queries, 1, divergence):
        distances, indices, counts = Index.build(rows, divergence).within(
            queries, radii, own, single
        )
    else:
        found = Within(divergence.form, queries, rows, radii, single, None, own, check_room)
        scan_rows(found, queries, rows, divergence)
        distances, indices, counts = found.runs()
    return rounded(distances, dtype), indices, counts
