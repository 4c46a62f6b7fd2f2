"""The Bayesian network, among trees, that is nearest to the data."""

from itertools import combinations

import numpy as np
import scipy
from numpy.typing import ArrayLike

from bregcore._checks import RandomState, as_count, as_generator, check_columns, check_fits
from bregcore.divergences import Array
from bregcore.learn.conditional import Conditional
from bregcore.learn.information import kraskov, untied
from bregcore.learn.samples import as_samples, mean_and_deviation, private_generator
from bregcore.transitive import minimum_spanning_tree

# A value beyond this many deviations is scored as if it were here, so no square overflows.
_FURTHEST = 1e100


class ChowLiuTree:
    """A density in which each column depends on one other, along the tree of most information.

    The root is column 0. Each column's density given its parent is a mixture of Gaussians, made
    from the rows nearest in the parent. It can be curved and have several modes, it integrates to
    1, and `sample` draws from exactly the density that `log_density` gives.

    Parameters
    ----------
    X : array of shape (n, d)
    k : int
        As in `mutual_information`.

    Attributes
    ----------
    edges : array of shape (d − 1, 2)
        A parent and its child in each row. A column is a child before it is a parent.
    parents : array of shape (d,)
        −1 for the root.
    information : array of shape (d, d)
        The mutual information of each pair of columns in nats, with zeros on the diagonal.

    Notes
    -----
    O(d² n log n) time to build, O(d log n) to score or draw a row, and O(nd + d²) memory. A column
    with only a few values gets a very narrow Gaussian at each. From Chow and Liu, "Approximating
    discrete probability distributions with dependence trees" (1968).

    Examples
    --------
    >>> import numpy as np
    >>> from bregcore import ChowLiuTree
    >>> walk = np.random.default_rng(0).normal(size=(2000, 4)).cumsum(axis=1)
    >>> tree = ChowLiuTree(walk)
    >>> tree.edges.tolist()
    [[0, 1], [1, 2], [2, 3]]
    >>> tree.log_density(tree.sample(5, random_state=0)).shape
    (5,)
    """

    def __init__(self, X: ArrayLike, *, k: int = 3) -> None:
        k = as_count(k, "k")
        X = as_samples(X, "X", f"ChowLiuTree with k={k}", k + 1)
        d, rng = X.shape[1], private_generator()
        check_fits((d, d), np.float64, "Use fewer columns.")
        columns = [untied(column[:, None], rng) for column in X.T]
        self.information = np.zeros((d, d))
        for i, j in combinations(range(d), 2):
            self.information[i, j] = self.information[j, i] = kraskov(columns[i], columns[j], k)

        shortfall = (self.information.max() - self.information) * (1 - np.eye(d))
        _, links = minimum_spanning_tree(shortfall, "precomputed")
        graph = scipy.sparse.coo_matrix((np.ones(d - 1), tuple(links.T)), shape=(d, d))
        order, parents = scipy.sparse.csgraph.breadth_first_order(graph, 0, directed=False)
        self.parents = np.maximum(parents, -1).astype(np.int64)
        self.edges = np.column_stack([self.parents[order[1:]], order[1:]])

        self._mean, self._deviation = np.transpose([mean_and_deviation(column) for column in X.T])
        scores = self._scores(X)
        self._conditionals = {
            child: Conditional(scores[self.parents[child]], scores[child], rng) for child in order
        }

    def log_density(self, X: ArrayLike) -> Array:
        """The natural logarithm of the density at each row of X."""
        X = as_samples(X, "X", "log_density")
        check_columns(X.shape[1], "X", len(self.parents), "the tree")
        scores = self._scores(X)
        total = np.full(len(X), -np.log(self._deviation).sum())
        for child, conditional in self._conditionals.items():
            total += conditional.log_density(scores[self.parents[child]], scores[child])
        return total

    def sample(self, n_samples: int = 1, random_state: RandomState = None) -> Array:
        """New rows from the density, as an array of shape (n_samples, d)."""
        n_samples, rng = as_count(n_samples, "n_samples", 0), as_generator(random_state)
        check_fits((n_samples, len(self.parents)), np.float64, "Draw them a block at a time.")
        scores = np.zeros((len(self.parents) + 1, n_samples))
        for child, conditional in self._conditionals.items():
            scores[child] = conditional.sample(scores[self.parents[child]], rng)
        return np.ascontiguousarray(scores[:-1].T * self._deviation + self._mean)

    def _scores(self, X: Array) -> Array:
        """The standardised columns as rows, and then zeros, which are the root's parent."""
        with np.errstate(over="ignore"):
            scores = np.clip((X - self._mean) / self._deviation, -_FURTHEST, _FURTHEST)
        return np.vstack([scores.T, np.zeros(len(X))])

    def __repr__(self) -> str:
        return f"<ChowLiuTree with edges {self.edges.tolist()}>"
