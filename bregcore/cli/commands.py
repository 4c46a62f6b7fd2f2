"""The commands that work on a user's file. Each one's docstring is its help."""

import time
from argparse import Namespace
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bregcore._checks import check_fits
from bregcore.centers import Ball, enclosing_ball
from bregcore.cli import steps
from bregcore.cli.console import counted, on_terminal, say, waiting
from bregcore.cli.read import read_tables
from bregcore.cli.table import Table, located
from bregcore.cli.write import Result, aligned
from bregcore.cluster import kmeans
from bregcore.divergences import Divergence, KullbackLeibler, get_divergence
from bregcore.neighbors.knn import check_k
from bregcore.pairwise import cdist
from bregcore.transitive import transitive_clustering

_DEFAULT_K = 5


def ball(options: Namespace) -> Result:
    """Find the smallest ball that holds every row.

    Prints the centre, the radius, a proven lower bound on the best radius, and
    the core-set: the rows that fix the ball. The ball is D(row, centre) <= radius.
    """
    divergence, (table, queries) = _divergence(options), read_tables(options)
    started = time.perf_counter()
    settings = {name: getattr(options, name) for name in ("method", "nu", "tol", "max_iter")}
    with located(X=table), waiting("closing in on the ball"):
        found = enclosing_ball(table.values, divergence, random_state=options.seed, **settings)
    say(f"{counted(found.n_iter, 'iteration')} in {time.perf_counter() - started:.3f} s")
    if options.rows or queries is not None:
        return _ball_rows(found, table, queries or table)

    facts = ball_facts(found, soft=options.nu > 0)
    coreset = _identities(table, found.coreset) | {"weight": found.weights}
    rows = [
        *((quantity, "", value) for quantity, value in facts.items()),
        *zip(repeat("center"), table.column_labels, found.center.tolist()),
        *zip(repeat("weight"), table.row_labels[found.coreset].tolist(), found.weights.tolist()),
    ]
    return Result(
        facts | {"columns": table.titles, "center": found.center, "coreset": coreset},
        {("quantity", "of", "value"): np.array(rows, object)},
        draw=lambda picture: picture.ball(found, table),
        report=[
            *aligned(list(facts.items())),
            "",
            *aligned([("", "center"), *zip(table.column_labels, found.center, strict=True)]),
            "",
            f"core-set of {counted(len(found.coreset), 'row')}",
            *aligned([list(coreset), *zip(*coreset.values(), strict=True)]),
        ],
    )


def ball_facts(found: Ball, *, soft: bool = False) -> dict[str, Any]:
    """A ball's size and its certificate. The gap is relative."""
    gap = 1 - found.lower_bound / found.objective if found.objective else 0.0
    return {
        "metric": found.divergence.name,
        "radius": found.radius,
        **({"objective": found.objective} if soft else {}),
        "lower_bound": found.lower_bound,
        "gap": float(f"{gap:.2g}"),
    }


def _ball_rows(found: Ball, table: Table, asked: Table) -> Result:
    with located(Q=asked):
        measured = found.distances(asked.values), found.contains(asked.values)
    rows = _identities(asked, np.arange(len(asked)))
    rows["distance"], rows["inside"] = measured
    return Result(
        ball_facts(found, soft=found.objective != found.radius) | {"center": found.center, **rows},
        rows,
        draw=lambda picture: picture.ball(found, table, asked),
    )


def neighbors(options: Namespace) -> Result:
    """Find each row's nearest rows, exactly.

    Prints one line per neighbour, by ascending D(row, neighbour). Rows count from 0.
    """
    divergence, (table, queries) = _divergence(options), read_tables(options)
    asked, others = queries or table, queries is None
    k = options.k or max(1, min(_DEFAULT_K, len(table) - others))
    check_k(k, len(table), len(asked), others=others)
    distances, indices = steps.search(table, queries, k, divergence)

    rows, found = np.arange(len(asked)), _identities(table, indices, "neighbor", "neighbor_name")
    columns = {
        **_identities(asked, rows.repeat(k)),
        "rank": np.tile(np.arange(1, k + 1), len(asked)),
        **{title: part.ravel() for title, part in found.items()},
        "distance": distances.ravel(),
    }
    document = {**_identities(asked, rows), **found, "distance": distances}
    return Result(
        {"metric": divergence.name, **document},
        columns,
        draw=lambda picture: picture.neighbors(distances, divergence),
    )


def cluster(options: Namespace) -> Result:
    """Divide the rows into k clusters.

    kmeans finds compact clusters, under any metric. transitive follows chains of
    near rows, so it finds clusters of any shape; it needs a symmetric metric.
    """
    divergence, (table, _) = _divergence(options), read_tables(options)
    settings = {"random_state": options.seed, "progress": on_terminal()}
    found: Any
    with located(X=table):
        if options.method == "kmeans":
            found = kmeans(table.values, options.k, divergence, **settings)
            facts = {"inertia": found.inertia, "columns": table.titles, "centers": found.centers}
        else:
            found = transitive_clustering(table.values, options.k, divergence, **settings)
            facts = {"sampling_rate": found.sampling_rate}
    rows = _identities(table, np.arange(len(table))) | {"cluster": found.labels}
    with_tree = options.method == "transitive"
    return Result(
        {"metric": divergence.name, "method": options.method, **facts, **rows},
        rows,
        draw=lambda picture: picture.clusters(table, found.labels, divergence, with_tree),
        array=found.labels,
    )


def distances(options: Namespace) -> Result:
    """Measure from each row to each other row.

    Prints a matrix whose entry in row i and column j is D(FILE[i], OTHER[j]).
    """
    divergence, (table, other) = _divergence(options), read_tables(options)
    targets = other or table
    check_fits((len(table), len(targets)), np.float32, "Use 'bregcore neighbors', or fewer rows.")
    with located(X=table, Y=targets), waiting("measuring"):
        matrix = cdist(table.values, targets.values, divergence)
    names, sources, ends = None if other else table.names, table.row_labels, targets.row_labels
    return Result(
        {"metric": divergence.name, "from": sources, "to": ends, "distance": matrix},
        {"row" if table.names is None else "name": sources, tuple(ends.tolist()): matrix},
        draw=lambda picture: picture.distances(matrix, names, divergence),
        array=matrix,
    )


def _divergence(options: Namespace) -> Divergence:
    divergence = get_divergence(options.metric)
    if options.smoothing is None:
        return divergence
    if not isinstance(divergence, KullbackLeibler):
        raise ValueError(
            f"--smoothing is for kl and kl_simplex, but the metric is {options.metric}."
        )
    smoothed = KullbackLeibler(options.smoothing, divergence.normalize)
    return smoothed.reversed() if divergence.is_reversed else smoothed


def _identities(
    table: Table, rows: NDArray[Any], number: str = "row", name: str = "name"
) -> dict[str, NDArray[Any]]:
    """Output columns that say which rows these are."""
    return {number: rows} | ({} if table.names is None else {name: table.names[rows]})
