"""Kernel k-means for a Jensen-Bregman divergence.

The divergence is a squared distance in the kernel's feature space. There, a row's squared distance
to a cluster's mean is its mean divergence to the members, less half their mean divergence to each
other. So the anchor cancels, and all that is needed is each row's sum over each cluster.
"""

from collections.abc import Iterator
from math import inf
from typing import Any

import numpy as np
import scipy

from bregcore.centers.summary import Labels
from bregcore.cluster.lloyd import Limits, Run, finish, measure, rounded
from bregcore.cluster.problem import Problem
from bregcore.cluster.rescaled import shifted
from bregcore.divergences import Array
from bregcore.pairwise import fill

# The sums that are kept may always take this many entries (32 MiB), however narrow the rows are.
_KEPT_VALUES = 1 << 22
# Clusters are handled in groups whose sums take about this many.
_GROUP_VALUES = 1 << 19
# A tile of 8 MiB: each side is long enough to pay for preparing the other.
_TILE_ROWS = 1024


def kernel_kmeans(problem: Problem, centers: Array, limits: Limits) -> Run:
    """The kernel's labels, with their Jensen centroids and the true objective of those."""
    sums = _ClusterSums(problem)
    labels = proposed = finish(problem, centers, 0, converged=False).labels.astype(np.int32)
    objective, n_iter = inf, 0
    while True:
        before, (objective, nearest) = objective, _nearest_means(sums, proposed)
        if objective < before:  # only a kernel that is not positive definite can fail this
            labels = proposed
        converged = before - objective <= limits.tol * objective
        if converged or n_iter == limits.max_iter:
            break
        proposed, n_iter = nearest, n_iter + 1
        while (empty := np.bincount(proposed, problem.weights, problem.k) == 0).any():
            proposed = np.where(empty[labels], labels, proposed)  # such a cluster keeps its rows
        limits.tick()
    centers = rounded(problem, problem.centroids(centers, labels))
    return Run(centers, *measure(problem, centers, labels), n_iter, bool(converged))


class _ClusterSums:
    """Each row's weighted sum of divergences to each cluster, in the memory of a float32 copy.

    The sums of as many clusters as fit are kept, and follow the rows that change label. The others
    are made anew each time.
    """

    def __init__(self, problem: Problem) -> None:
        n, self.k, self.divergence = problem.rows.n, problem.k, problem.divergence
        self.rows = shifted(problem.rows.whole(), problem.shift)
        self.weights = np.ones(n) if problem.weights is None else problem.weights
        self.group_size = max(1, _GROUP_VALUES // n)
        self.n_kept = max(_KEPT_VALUES, self.rows.nbytes // 16) // n
        self.kept: dict[int, Array] = {}
        self.members = 0

    def groups(self, labels: Labels) -> Iterator[tuple[int, Array]]:
        """Each group's first cluster, and its sums, of shape (clusters, n)."""
        n = len(labels)
        members = scipy.sparse.csr_array((self.weights, (labels, np.arange(n))), (self.k, n))
        changes, self.members = members - self.members, members
        for first in range(0, self.k, self.group_size):
            shares = (changes if first in self.kept else members)[first : first + self.group_size]
            sums = self._sums(shares) + self.kept.get(first, 0)
            if first + len(sums) <= self.n_kept:
                self.kept[first] = sums
            yield first, sums

    def _sums(self, shares: Any) -> Array:
        """[c, i] = Σⱼ shares[c, j] · D(rows[j], rows[i]), a tile at a time."""
        sums, used, n = np.zeros(shares.shape), np.unique(shares.indices), len(self.rows)
        room = np.empty(min(n, _TILE_ROWS) ** 2)
        for first in range(0, len(used), _TILE_ROWS):
            members = used[first : first + _TILE_ROWS]
            left, weights = self.rows[members], shares[:, members]
            for start in range(0, n, _TILE_ROWS):
                right = self.rows[start : start + _TILE_ROWS]
                tile = room[: len(left) * len(right)].reshape(len(left), len(right))
                fill(tile, left, right, self.divergence)
                with np.errstate(over="ignore"):
                    sums[:, start : start + _TILE_ROWS] += weights @ tile
        return sums


def _nearest_means(cluster_sums: _ClusterSums, labels: Labels) -> tuple[float, Labels]:
    """The objective of these labels in feature space, and each row's nearest mean there."""
    weights = cluster_sums.weights
    sizes, objective = np.bincount(labels, weights, cluster_sums.k), 0.0
    nearest, least = labels.copy(), np.full(len(labels), inf)
    for first, sums in cluster_sums.groups(labels):
        for cluster, row_sums in enumerate(sums, first):
            means, own = row_sums / sizes[cluster], labels == cluster
            scatter = (weights[own] * means[own]).sum() / 2
            distances, objective = means - scatter / sizes[cluster], objective + scatter
            nearest[distances < least] = cluster
            least = np.minimum(least, distances)
    return objective, nearest
