"""Long searches and large matrices, made in steps when there is a progress bar to move."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bregcore._checks import check_fits
from bregcore.cli import console
from bregcore.cli.table import Table, located
from bregcore.divergences import Divergence
from bregcore.neighbors import knn
from bregcore.pairwise import cdist

# Each step repeats the work on the stored rows, so steps are few, and take about a second or more.
_PRODUCTS_PER_STEP = 5 * 10**10
_MOST_STEPS = 20
# A matrix has every entry measured, so a step of it takes as long with far fewer products.
_MATRIX_COST = 50
# With fewer columns than this, a search is mostly the building of a tree, and is made in one step.
_SCANNED_COLUMNS = 12


def search(
    table: Table, queries: Table | None, k: int, divergence: Divergence
) -> tuple[NDArray[Any], ...]:
    """What `knn` returns."""
    asked, found = queries or table, []
    products = table.values.size * len(asked) * (len(table.columns) >= _SCANNED_COLUMNS)
    for span, part in _steps(asked, products, "searching"):
        with located(X=table, queries=part):
            if part is table:
                return knn(table.values, None, k, divergence)
            distances, indices = knn(table.values, part.values, k + (not queries), divergence)
        if not queries:  # drop the row itself, or the last if its copies crowded it out
            dropped = indices == span.start + np.arange(len(part))[:, None]
            dropped[:, -1] |= ~dropped.any(axis=1)
            distances, indices = distances[~dropped], indices[~dropped]
        found.append((distances.reshape(-1, k), indices.reshape(-1, k)))
    return tuple(map(np.concatenate, zip(*found, strict=True)))


def matrix(table: Table, targets: Table, divergence: Divergence) -> NDArray[Any]:
    """What `cdist` returns."""
    shape, least_type = (len(table), len(targets)), np.promote_types(table.values.dtype, np.float32)
    check_fits(shape, least_type, "Use 'bregcore neighbors', or fewer rows.")
    for span, part in _steps(table, _MATRIX_COST * targets.values.size * len(table), "measuring"):
        with located(X=part, Y=targets):
            block = cdist(part.values, targets.values, divergence)
        if part is table:
            return block
        if not span.start:
            whole = np.empty(shape, block.dtype)
        whole[span] = block
    return whole


def _steps(table: Table, products: int, label: str) -> Iterator[tuple[slice, Table]]:
    """Parts of the table and where they lie in it, or just the table itself."""
    n_steps = min(_MOST_STEPS, products // _PRODUCTS_PER_STEP)
    if n_steps < 2 or not console.on_terminal():
        yield slice(0, None), table
        return
    step = -(-len(table) // n_steps)
    with console.progress(len(table), label) as bar:
        for span in (slice(start, start + step) for start in range(0, len(table), step)):
            yield span, table.part(span)
            bar.advance(step)
