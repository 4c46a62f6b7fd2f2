"""The commands that make their own rows, after Nielsen and Nock's "On approximating the smallest
enclosing Bregman balls". Each one's docstring is its help."""

import time
from argparse import Namespace
from functools import partial
from typing import Any

import numpy as np

from bregcore.centers import enclosing_ball
from bregcore.cli.commands import ball_facts
from bregcore.cli.console import counted, progress, say
from bregcore.cli.write import Result, aligned
from bregcore.datasets import CLUSTER_KINDS, clusters
from bregcore.pairwise import paired

# As Nielsen and Nock number them. Their ball is D(centre, row) ≤ radius, hence the reverses.
DIVERGENCES = (
    "reverse_itakura_saito",
    "sqeuclidean",
    "reverse_kl_simplex",
    "reverse_kl",
    "reverse_csiszar",
)
_DEMO_METRICS = {
    "Euclidean": "euclidean",
    "Itakura-Saito": "reverse_itakura_saito",
    "Kullback-Leibler": "reverse_kl",
}
_DEMO_ROWS, _DEMO_STEPS = 100, 10  # as in their figures


def demo(options: Namespace) -> Result:
    """Fit Euclidean, Itakura-Saito and KL balls to one sample, and draw them.

    Prints each exact ball's centre and radius. The picture also shows ten steps of
    the Bregman Badoiu-Clarkson (BBC) approximation, and the core-sets.
    """
    # Moved towards the axes, where the three shapes differ most.
    X = clusters(_DEMO_ROWS, random_state=options.seed)[0]
    X -= X.min(axis=0) - 0.1
    walk = partial(enclosing_ball, method="bbc", max_iter=_DEMO_STEPS, random_state=options.seed)
    balls = {label: enclosing_ball(X, metric) for label, metric in _DEMO_METRICS.items()}
    walks = {label: walk(X, metric) for label, metric in _DEMO_METRICS.items()}

    rows = [
        (label, ball.divergence.name, *ball.center.tolist(), ball.radius)
        for label, ball in balls.items()
    ]
    report = [
        (label, f"center ({x:.6f}, {y:.6f})", f"radius {radius:.6f}", f"({metric})")
        for label, metric, x, y, radius in rows
    ]
    return Result(
        {label: ball_facts(ball) | {"center": ball.center} for label, ball in balls.items()},
        {("ball", "metric", "center_1", "center_2", "radius"): np.array(rows, object)},
        draw=lambda picture: picture.demo(X, balls, walks),
        report=aligned(report),
    )


def experiment(options: Namespace) -> Result:
    """Measure how fast the BBC algorithm nears the exact centre.

    Prints, for each iteration t, the mean and the worst over the runs of the error
    (D(c, c*) + D(c*, c)) / 2 between BBC's centre c and the exact one; the mean of
    r*/t, which bounds it under sqeuclidean; and BBC's mean relative excess radius.
    """
    metric, kind = DIVERGENCES[options.divergence], CLUSTER_KINDS[options.kind]
    rng, started = np.random.default_rng(options.seed), time.perf_counter()
    runs = []
    with progress(options.runs, "runs") as bar:
        for _ in range(options.runs):
            X, _ = clusters(options.rows, options.columns, options.clusters, kind, metric, rng)
            runs.append(_run(X, metric, options.iterations, rng))
            bar.advance()
    say(f"{counted(options.runs, 'run')} in {time.perf_counter() - started:.2f} s")

    errors, bounds, excesses = np.stack(runs, axis=1)
    curves = {
        "iteration": np.arange(1, options.iterations + 1),
        "mean_error": errors.mean(axis=0),
        "worst_error": errors.max(axis=0),
        "bound": bounds.mean(axis=0),
        "radius_excess": excesses.mean(axis=0),
    }
    sizes = {key: getattr(options, key) for key in ("rows", "columns", "clusters", "runs", "seed")}
    title = (
        f"BBC under {metric}, {counted(options.runs, 'run')}\n"
        f"n = {options.rows}, d = {options.columns}, {counted(options.clusters, kind + ' cluster')}"
    )
    return Result(
        {"metric": metric, "kind": kind, **sizes, **curves},
        curves,
        draw=lambda picture: picture.convergence(curves, title),
    )


def _run(X: Any, metric: str, n_iter: int, rng: np.random.Generator) -> Any:
    """BBC's error, the bound on it and its excess radius, after each of its iterations."""
    exact = enclosing_ball(X, metric)
    trace = enclosing_ball(X, metric, method="bbc", max_iter=n_iter, random_state=rng).trace
    iterations = np.arange(1, n_iter + 1)
    entries = np.minimum(iterations, len(trace.radii) - 1)  # a walk may end early, at radius 0
    centers = trace.centers[entries]
    best = np.broadcast_to(exact.center, centers.shape)
    errors = (paired(centers, best, metric) + paired(best, centers, metric)) / 2
    excesses = (trace.radii[entries] - exact.radius) / (exact.radius or 1)
    return np.array([errors, exact.radius / iterations, excesses])
