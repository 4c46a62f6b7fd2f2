"""An exact, updatable index of rows under any divergence."""

from typing import Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike

from bregcore._checks import as_choice, as_count, as_matrix, check_columns, per_row, real_array
from bregcore._kernels.arrays import pieces
from bregcore.divergences import Array, Divergence, Metric, get_divergence
from bregcore.neighbors import storage
from bregcore.neighbors.balls import BallDistance, Balls
from bregcore.neighbors.constructions import CONSTRUCTIONS
from bregcore.neighbors.forks import NO_FORK, Guarded
from bregcore.neighbors.index import Index, Radii, Visits
from bregcore.neighbors.knn import check_k
from bregcore.neighbors.lists import Indices, Neighbors, Runs
from bregcore.neighbors.plans import default_leaf_size
from bregcore.neighbors.updates import LiveIndex
from bregcore.pairwise import rounded

Ragged = tuple[list[Array], list[Indices]]


class BallTree(Guarded):
    """An index of rows x that finds those with the least D(q, x), exactly.

    Parameters
    ----------
    X : array of shape (n, d), or (n, p, p) for "logdet"
        The tree keeps its own copy. The rows get the ids 0 to n − 1.
    metric : str or Divergence
    construction : {"kd", "top_down", "insertion", "cheap_insertion", "bottom_up"}
        It changes the shape of the tree and the speed, never an answer. "kd" builds far quicker
        than the rest, which go by the volume of the nodes' balls.
    leaf_size : int, optional
        The most rows in a leaf when it is made. By default it suits the metric and the columns.
    radii : float or array of shape (n,), optional
        Makes row i the ball of this radius around X[i], at distance max(0, ‖q − X[i]‖ − radii[i]).
        For "euclidean" only.

    Notes
    -----
    The k-d construction takes O(nd + n log n) time. A query takes O(log n) when the rows have few
    effective dimensions, and at worst that of a scan. The memory is at most about three times X's.
    Any number of threads may query and update one tree; each call sees it between two updates.

    References
    ----------
    S. M. Omohundro, Geometric Learning Algorithms for Vision, Robotics, and Graphics.

    Examples
    --------
    >>> from bregcore import BallTree
    >>> tree = BallTree([[3.0], [9.0], [14.5], [15.0]], "reverse_kl")
    >>> tree.query([[11.5]], 2)[1]
    array([[1, 2]])
    >>> tree.insert([[12.0]])
    array([4])
    >>> tree.remove([1])
    >>> tree.query([[11.5]], 2)[1]
    array([[4, 2]])
    """

    def __init__(
        self,
        X: ArrayLike,
        metric: Metric = "euclidean",
        *,
        construction: str = "kd",
        leaf_size: int | None = None,
        radii: ArrayLike | None = None,
    ) -> None:
        divergence = get_divergence(metric)
        construction = as_choice(construction, "construction", CONSTRUCTIONS)
        if radii is not None:
            _require_euclidean(divergence, "radii")
            divergence = BallDistance()
        X = _as_samples(X, "X", divergence)
        rows = _with_radii(divergence.prepare(X), radii)
        if leaf_size is None:
            leaf_size = default_leaf_size(divergence.form, rows.shape[1])
        leaf_size = min(as_count(leaf_size, "leaf_size"), storage.LARGEST_LEAF)
        index = Index.build(rows, divergence, construction, leaf_size)
        self._start(LiveIndex(index, construction, leaf_size, len(rows)), X.dtype.name)

    def _start(self, live: LiveIndex, dtype: str) -> None:
        super().__init__()
        self._live, self._dtype = live, np.dtype(dtype)
        self._divergence, self._n_columns = live.index.divergence, live.index.tree.columns
        self._holds_balls = isinstance(self._divergence, BallDistance)

    def __len__(self) -> int:
        with self._gate:
            return len(self._live.index.tree)

    def __repr__(self) -> str:
        return (
            f"BallTree({len(self)} {'balls' if self._holds_balls else 'rows'}, {self.n_columns} "
            f"columns, metric={self.divergence.name!r}, construction={self.construction!r})"
        )

    @property
    def divergence(self) -> Divergence:
        return get_divergence("euclidean") if self._holds_balls else self._divergence

    @property
    def construction(self) -> str:
        return self._live.construction

    @property
    def leaf_size(self) -> int:
        return self._live.leaf_size

    @property
    def n_columns(self) -> int:
        return self._n_columns

    @property
    def ids(self) -> Indices:
        """The ids in use, ascending."""
        with self._gate:
            index = self._live.index
            return np.sort(index.tree.ids[index.positions()])

    @property
    def points(self) -> Array:
        """A copy of the rows in the order of `ids`, after any scaling that the metric applies."""
        with self._gate:
            return self._divergence.points(self._live.index.by_id()[0])

    @property
    def radii(self) -> Array | None:
        """The stored balls' radii in the order of `ids`, or None for a tree of points."""
        with self._gate:
            return self._live.index.by_id()[0][:, -1].copy() if self._holds_balls else None

    def balls(self) -> Balls:
        """The nodes, with their Euclidean balls and total volume. It takes O(nd) time."""
        with self._gate:
            return Balls.of(self._live.index.gapless(self.leaf_size), self._divergence)

    def query(self, Q: ArrayLike | None, k: int = 1) -> Neighbors:
        """For each query q, the k rows x with the least D(q, x).

        Parameters
        ----------
        Q : array of shape (m, d), or None
            None asks for each row's nearest other rows, in the order of `ids`.
        k : int

        Returns
        -------
        distances, indices : arrays of shape (m, k)
            Ascending, with equal values going to the lowest id, as `knn` returns them.
        """
        with self._gate:
            index = self._live.index
            n = len(index.tree)
            if Q is None:
                dtype = self._dtype.type
                distances, indices = index.nearest_others(check_k(k, n, n, others=True))
            else:
                queries, _, dtype = self._queries(Q)
                k = check_k(k, n, len(queries), others=False)
                distances, indices = index.nearest(queries, k)
        return rounded(distances, dtype), indices

    def visits(self, Q: ArrayLike, k: int = 1) -> Visits:
        """Run `query`, and return the mean `nodes` and `rows` that a query met."""
        with self._gate:
            index, queries = self._live.index, self._queries(Q)[0]
            return index.visits(queries, check_k(k, len(index.tree), len(queries), others=False))

    @overload
    def radius_neighbors(
        self, Q: ArrayLike | None, r: ArrayLike, *, count_only: Literal[False] = False
    ) -> Ragged: ...

    @overload
    def radius_neighbors(
        self, Q: ArrayLike | None, r: ArrayLike, *, count_only: Literal[True]
    ) -> Indices: ...

    def radius_neighbors(
        self, Q: ArrayLike | None, r: ArrayLike, *, count_only: bool = False
    ) -> Ragged | Indices:
        """For each query q, the rows x with D(q, x) <= r.

        Parameters
        ----------
        Q : array of shape (m, d), or None
            None asks for each row's other rows, in the order of `ids`.
        r : float or array of shape (m,)
            It is compared with the distances as they are returned, so in float32 if they are.
        count_only : bool
            Return only how many there are, which is quicker and takes no memory for them.

        Returns
        -------
        distances, indices : lists of m arrays
            Each ascending, with equal values going to the lowest id. Or the m counts.

        Examples
        --------
        >>> from bregcore import BallTree
        >>> BallTree([[0.0], [1.0], [3.0]]).radius_neighbors([[0.75], [9.0]], 0.75)[1]
        [array([1, 0]), array([], dtype=int64)]
        """
        if not count_only:
            distances, indices, counts = self._within(Q, r)
            return pieces(distances, counts), pieces(indices, counts)
        with self._gate:
            queries, own, dtype = self._queries(Q)
            radii = _as_radii(r, len(queries))
            counts = self._live.index.count(queries, radii, dtype is np.float32)
        return counts if own is None else counts - 1  # each row is within 0 of itself

    def _within(self, Q: ArrayLike | None, r: ArrayLike) -> Runs:
        """The lists of `radius_neighbors` end to end, and their lengths."""
        with self._gate:
            queries, own, dtype = self._queries(Q)
            radii, single = _as_radii(r, len(queries)), dtype is np.float32
            distances, indices, counts = self._live.index.within(queries, radii, own, single)
        return rounded(distances, dtype), indices, counts

    def containing(self, Q: ArrayLike) -> list[Indices]:
        """For each query, the ascending ids of the stored balls that hold it, surface included.

        Examples
        --------
        >>> from bregcore import BallTree
        >>> BallTree([[0.0], [3.0]], radii=[2.0, 1.0]).containing([[2.0], [3.5]])
        [array([0, 1]), array([1])]
        """
        _require_euclidean(self._divergence, "containing")
        with self._gate:
            queries, own, _ = self._queries(Q)
            return pieces(*self._live.index.within(queries, np.zeros(len(queries)), own)[1:])

    def insert(self, X: ArrayLike, *, radii: ArrayLike | None = None) -> Indices:
        """Add rows, or balls to a tree of balls, and return their ids, which are never reused.

        A float32 tree becomes float64 if the rows are not float32, so that none is rounded.
        """
        if (radii is not None) != self._holds_balls:
            raise ValueError(
                "this tree holds balls, so insert needs radii. Pass radii=0 for points."
                if self._holds_balls
                else "this tree holds points, so insert takes no radii. Build it with radii=0."
            )
        X = self._checked(X, "X")
        rows = _with_radii(self._divergence.prepare(X), radii)
        with NO_FORK, self._gate.turn, self._gate.idle:
            stored = self._live.index.tree.rows.dtype
            if len(X) and X.dtype == np.float64:
                if stored != np.float64:
                    old_rows, ids = self._live.index.by_id()
                    self._live.rebuild(old_rows.astype(np.float64), ids)
                stored = self._dtype = X.dtype
            return self._live.insert(rows.astype(stored, copy=False))

    def remove(self, ids: ArrayLike) -> None:
        """Remove the rows with these ids. If any id is not in use, nothing is removed."""
        chosen = _as_ids(ids)
        with NO_FORK, self._gate.turn, self._gate.idle:
            self._live.remove(chosen)

    def save(self, path: storage.Path) -> None:
        """Write one file at exactly this path. An older file stays until the new one is whole."""
        storage.save(self.__getstate__(), path)

    @classmethod
    def load(cls, path: storage.Path, mmap: bool = False, *, metric: Metric | None = None) -> Self:
        """Open a saved tree. A damaged or foreign file gets a ValueError.

        Parameters
        ----------
        path : str or path
        mmap : bool
            Map the rows instead of copying them. The first update copies them: the file is never
            written to.
        metric : Divergence, optional
            Needed for a tree on your own generator, which a file cannot hold.
        """
        tree = cls.__new__(cls)
        tree.__setstate__(storage.load(path, mmap, metric))
        return tree

    def __getstate__(self) -> storage.State:
        with self._gate:
            live, tree = self._live, self._live.index.gapless(self.leaf_size)
            settings = live.construction, live.leaf_size, live.next_id, self._dtype.name
        nodes = np.column_stack([tree.nodes[name] for name in storage.NODE_FIELDS])
        return storage.State(self._divergence, *settings, nodes, tree.rows, tree.ids)

    def __setstate__(self, state: storage.State) -> None:
        index = Index(state.tree(), state.divergence)
        live = LiveIndex(index, state.construction, state.leaf_size, state.next_id)
        self._start(live, state.dtype)

    def _checked(self, X: ArrayLike, argument: str) -> Array:
        # The usual input is recognised in a fifth of the time that converting it takes.
        if (
            type(X) is np.ndarray
            and X.dtype is self._dtype
            and X.ndim == 2
            and X.flags.carray
            and X.shape[1] == self._n_columns
        ):
            return X
        X = _as_samples(X, argument, self._divergence)
        check_columns(X.shape[1], argument, self._n_columns, "the tree")
        return X

    def _queries(self, Q: ArrayLike | None) -> tuple[Array, Indices | None, type[np.floating]]:
        """Prepared queries, the id that each leaves out if any, and the type of the results."""
        if Q is None:
            return *self._live.index.by_id(), self._dtype.type
        Q = self._checked(Q, "Q")
        dtype = self._dtype.type if Q.dtype == self._dtype else np.float64
        return self._divergence.prepare(Q, "Q"), None, dtype


def _as_samples(X: ArrayLike, argument: str, divergence: Divergence) -> Array:
    return as_matrix(divergence.flat(real_array(X, argument)), argument)


def _require_euclidean(divergence: Divergence, what: str) -> None:
    if divergence.name != "euclidean":
        raise ValueError(
            f'{what} needs metric="euclidean", but the metric is {divergence.name}. For the rows '
            "within a divergence of a query, use radius_neighbors."
        )


def _with_radii(rows: Array, radii: ArrayLike | None) -> Array:
    if radii is not None:
        rows[:, -1] = per_row(radii, "radii", len(rows))
    return rows


def _as_radii(r: ArrayLike, n_queries: int) -> Radii:
    """One radius per query, which may be infinite."""
    given = real_array(r, "r")
    if given.shape not in ((), (n_queries,)) or np.count_nonzero(given >= 0) < given.size:
        per_row(np.where(given == np.inf, 0, given), "r", n_queries)  # which words the refusal
    radii = np.empty(n_queries)
    radii[:] = given
    return radii


def _as_ids(ids: ArrayLike) -> Indices:
    array = np.asarray(list(ids) if isinstance(ids, set | frozenset) else ids)
    if array.ndim > 1 or (array.size and array.dtype.kind not in "iu"):
        raise ValueError(
            f"ids must be one whole number or a list of them, but it has shape {array.shape} and "
            f"type {array.dtype}."
        )
    array = array.astype(np.int64).reshape(-1)
    if len(array) > 1 and (repeats := np.diff(in_order := np.sort(array)) == 0).any():
        raise ValueError(f"ids holds {in_order[np.argmax(repeats)]} twice. Pass each id once.")
    return array
