"""A long search, made in steps when there is a progress bar to move."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bregcore.cli import console
from bregcore.cli.table import Table, located
from bregcore.divergences import Divergence
from bregcore.neighbors import knn

# Each step repeats the work on the stored rows, so steps are few, and take about a second or more.
_PRODUCTS_PER_STEP = 5 * 10**10
_MOST_STEPS = 20
# With fewer columns than this, a search is mostly the building of a tree, and is made in one step.
_SCANNED_COLUMNS = 12


def search(
    table: Table, queries: Table | None, k: int, divergence: Divergence
) -> tuple[NDArray[Any], ...]:
    """What `knn` returns."""
    asked, found = queries or table, []
    n_steps = min(_MOST_STEPS, table.values.size * len(asked) // _PRODUCTS_PER_STEP)
    if n_steps < 2 or len(table.columns) < _SCANNED_COLUMNS or not console.on_terminal():
        with located(X=table, queries=asked), console.waiting("searching"):
            return knn(table.values, queries.values if queries else None, k, divergence)

    with console.progress(len(asked), "searching") as bar:
        for rows in np.array_split(np.arange(len(asked)), min(n_steps, len(asked))):
            part = replace(asked, values=asked.values[rows], rows=asked.rows[rows])
            with located(X=table, queries=part):
                distances, indices = knn(table.values, part.values, k + (not queries), divergence)
            if not queries:  # drop the row itself, or the last if its copies crowded it out
                dropped = indices == rows[:, None]
                dropped[:, -1] |= ~dropped.any(axis=1)
                distances, indices = distances[~dropped], indices[~dropped]
            found.append((distances.reshape(-1, k), indices.reshape(-1, k)))
            bar.advance(len(rows))
    return tuple(map(np.concatenate, zip(*found, strict=True)))
