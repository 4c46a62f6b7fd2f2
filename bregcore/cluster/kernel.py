"""Kernel k-means for a Jensen-Bregman divergence.

The divergence is a squared distance in the kernel's feature space. There, a row's squared distance
to a cluster's mean is its mean divergence to the members, less half their mean divergence to each
other. So the anchor cancels, and only an n × k table of sums is kept, never the kernel matrix.
"""

from math import inf

import numpy as np

from bregcore._rows.checks import check_fits
from bregcore.centers.centroid import centroids
from bregcore.centers.summary import Labels
from bregcore.cluster.assignment import Problem
from bregcore.cluster.lloyd import Limits, Run, finish, measure, rounded
from bregcore.cluster.pair_sums import membership, pair_sums
from bregcore.divergences import Array


def kernel_kmeans(problem: Problem, centers: Array, limits: Limits) -> Run:
    """The kernel's labels, with their Jensen centroids and the true objective of those."""
    divergence, k, n = problem.divergence, problem.k, problem.rows.n
    check_fits((3, k, n), np.float64, 'Use method="variational".')
    rows = problem.rows.whole()
    weights = np.ones(n) if problem.weights is None else problem.weights
    labels = proposed = finish(problem, centers, 0, converged=False).labels
    sums = pair_sums(rows, rows, membership(labels, weights, k), divergence)
    objective, n_iter, converged = inf, 0, False
    while True:
        distances = _to_means(sums, proposed, weights)
        before, objective = objective, (weights * distances[proposed, np.arange(n)]).sum()
        if objective < before:  # only a kernel that is not positive definite can fail this
            labels = proposed
        converged = before - objective <= limits.tol * objective
        if converged or n_iter == limits.max_iter:
            break
        proposed, n_iter = _relabel(distances, labels, weights), n_iter + 1
        moved = np.flatnonzero(proposed != labels)
        joined, left = (membership(side[moved], weights[moved], k) for side in (proposed, labels))
        sums += pair_sums(rows, rows[moved], joined - left, divergence)
        limits.tick()
    centers = centroids(problem.rows, divergence.center_step(), centers, labels, problem.weights)
    centers = rounded(problem, centers)
    return Run(centers, *measure(problem, centers, labels), n_iter, bool(converged))


def _to_means(sums: Array, labels: Labels, weights: Array) -> Array:
    """Squared distances in feature space, of shape (k, n)."""
    sizes = np.bincount(labels, weights, len(sums))
    means = sums / sizes[:, None]
    within = np.bincount(labels, weights * means[labels, np.arange(len(labels))], len(sums))
    means -= (within / sizes / 2)[:, None]
    return means


def _relabel(distances: Array, labels: Labels, weights: Array) -> Labels:
    """Each row's nearest mean, except that a cluster which would empty keeps its rows."""
    proposed = distances.argmin(axis=0).astype(np.int32)
    while (empty := np.bincount(proposed, weights, len(distances)) == 0).any():
        proposed = np.where(empty[labels], labels, proposed)
    return proposed
