"""Inserting and removing rows.

The first update spreads the rows out, so that every leaf has room to spare. A leaf that fills up is
split and moved to the free space at the end, along with any subtree that it has made too tall. When
that space runs out the rows are spread again, and when as many rows have changed as the tree was
built on, it is built anew. So an update takes amortised polylogarithmic time, in any order.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from bregcore._kernels.kd import split_leaves
from bregcore._kernels.tree import NODE, Tree, outline
from bregcore.divergences import Array
from bregcore.neighbors.constructions import Nodes
from bregcore.neighbors.index import Index
from bregcore.neighbors.lists import Indices

# Each leaf gets a quarter more room than it needs, and the tree a quarter more at its end.
_SLACK = 4
# The rows that a k-d construction places in the time of one update. The others place about one.
_KD_ROWS_PER_UPDATE = 64


class LiveIndex:
    """An `Index` that can change. The caller keeps searches away while it does."""

    index: Index
    _spread: "_Spread | None"

    def __init__(self, index: Index, construction: str, leaf_size: int, next_id: int) -> None:
        self.construction, self.leaf_size, self.next_id = construction, leaf_size, next_id
        self._adopt(index)

    def insert(self, rows: Array) -> Indices:
        """Add prepared rows of the tree's own type, and return their ids."""
        ids = np.arange(self.next_id, self.next_id + len(rows), dtype=np.int64)
        self.next_id += len(rows)
        if self._rebuilding_pays(len(rows)):
            old_rows, old_ids = self.index.by_id()
            self.rebuild(np.concatenate([old_rows, rows]), np.concatenate([old_ids, ids]))
        else:
            with self._editing():
                for i, new_id in enumerate(ids.tolist()):
                    while not self._ensure_spread().add(rows, i, new_id):
                        self._spread = None
        return ids

    def remove(self, ids: Indices) -> None:
        """Remove the rows with these distinct ids. If one is missing, nothing is removed."""
        if self._rebuilding_pays(len(ids)):
            rows, old_ids = self.index.by_id()
            kept = np.ones(len(old_ids), bool)
            kept[_find(ids, old_ids)] = False
            self.rebuild(rows[kept], old_ids[kept])
        elif len(ids):
            spread = self._ensure_spread()
            places = spread.find(ids)
            with self._editing():
                for place in places.tolist():
                    spread.drop(place)

    def rebuild(self, rows: Array, ids: Indices) -> None:
        divergence = self.index.divergence
        self._adopt(Index.build(rows, divergence, self.construction, self.leaf_size, ids))

    def _adopt(self, index: Index) -> None:
        self._spread = None
        self.index, self._changes_left = index, len(index.tree)

    def _rebuilding_pays(self, n_changes: int) -> bool:
        self._changes_left -= n_changes
        speed = _KD_ROWS_PER_UPDATE if self.construction == "kd" else 1
        return self._changes_left < 0 or n_changes * speed > len(self.index.tree)

    def _ensure_spread(self) -> "_Spread":
        if self._spread is None:
            spread = _Spread(self.index, self.leaf_size)
            self.index, self._spread = spread.index, spread
        return self._spread

    @contextmanager
    def _editing(self) -> Iterator[None]:
        """The tree is sound between any two steps, but what is derived from it may not be."""
        try:
            yield
        except BaseException:
            self._spread = self.index.lifted = None
            raise


class _Spread:
    """A tree with gaps, its free space, and the leaf that holds each id."""

    def __init__(self, index: Index, leaf_size: int) -> None:
        old = index.tree
        nodes, order = index.outline(leaf_size)
        positions, leaves, self.end = _make_room(nodes, 0)
        capacity = self.end + len(order) // _SLACK
        source = np.resize(order, capacity)  # gaps hold real rows too, so that all can be lifted
        source[positions] = order
        fitted = Tree.fitted(nodes, old.rows[source], old.ids[source], old.columns)

        self.leaf_size, self.n_nodes = leaf_size, len(nodes)
        room = len(nodes) + 2 * len(nodes) // _SLACK
        nodes, boxes = np.empty(room, NODE), np.empty((room, *fitted.boxes.shape[1:]))
        nodes[: self.n_nodes], boxes[: self.n_nodes] = fitted.nodes, fitted.boxes
        self.tree = Tree(nodes, boxes, fitted.rows, fitted.ids, old.columns)
        self.index = Index(self.tree, index.divergence)

        # Ids in ascending order, which new ones continue, and their leaves; −1 once removed.
        by_id = np.argsort(old.ids[order])
        self.n_known = len(order)
        self.known = np.resize(old.ids[order[by_id]], capacity)
        self.leaves = np.resize(leaves[by_id], capacity)

    def add(self, rows: Array, i: int, new_id: int) -> bool:
        """Insert rows[i], unless the free space has run out."""
        if self.n_known == len(self.known):
            return False
        leaf, position = self.tree.add(rows, i, new_id)
        if position < 0:
            node = self.tree.scapegoat(leaf, self.leaf_size)
            return self._regrow(node) and self.add(rows, i, new_id)
        self.known[self.n_known], self.leaves[self.n_known] = new_id, leaf
        self.n_known += 1
        self._relift(position, position + 1)
        return True

    def find(self, ids: Indices) -> Indices:
        return _find(ids, self.known[: self.n_known], self.leaves)

    def drop(self, place: int) -> None:
        position = self.tree.drop(self.leaves[place], self.known[place])
        self.leaves[place] = -1
        self._relift(position, position + 1)

    def _regrow(self, node: int) -> bool:
        """Replace a subtree by a balanced one in the free space, if there is enough."""
        tree, first = self.tree, self.n_nodes
        members = outline(tree.nodes, node, len(tree))[1]
        nodes, order = split_leaves(tree.rows[members], tree.columns, self.leaf_size)
        positions, leaves, end = _make_room(nodes, self.end)
        if end > len(tree.rows) or first + len(nodes) > len(tree.nodes):
            return False
        members = members[order]
        tree.rows[positions], tree.ids[positions] = tree.rows[members], tree.ids[members]
        boxes = Tree.fitted(nodes, tree.rows, tree.ids, tree.columns).boxes

        numbers = np.concatenate([[node], first + np.arange(len(nodes) - 1), [-1]])
        for link in ("left", "right", "parent"):
            nodes[link] = numbers[nodes[link]]
        nodes["parent"][0] = tree.nodes["parent"][node]
        tree.boxes[numbers[:-1]] = boxes
        tree.nodes[numbers[:-1]] = nodes
        places = np.searchsorted(self.known[: self.n_known], tree.ids[positions])
        self.leaves[places] = numbers[leaves]
        self._relift(self.end, end)
        self.n_nodes, self.end = first + len(nodes) - 1, end
        return True

    def _relift(self, start: int, stop: int) -> None:
        if self.index.lifted is not None:
            self.index.lifted.write(start, self.tree.rows[start:stop])


def _make_room(nodes: Nodes, start: int) -> tuple[Indices, Indices, int]:
    """Move a gapless tree's leaves apart. Returns each row's position and leaf, and their end."""
    leaves = np.flatnonzero(nodes["left"] < 0)
    leaves = leaves[np.argsort(nodes["start"][leaves])]
    sizes = nodes["size"][leaves]
    rooms = sizes + sizes // _SLACK + 1
    starts = start + np.cumsum(rooms) - rooms
    positions = np.arange(sizes.sum()) + np.repeat(starts - nodes["start"][leaves], sizes)
    nodes["start"] = -1
    nodes["start"][leaves], nodes["room"][leaves] = starts, rooms
    return positions, np.repeat(leaves, sizes), start + int(rooms.sum())


def _find(ids: Indices, known: Indices, leaves: Indices | None = None) -> Indices:
    """The places of ids among the ascending known ones, where a leaf of −1 marks a removed one."""
    places = np.minimum(known.searchsorted(ids), len(known) - 1)
    found = known[places] == ids if len(known) else np.zeros(len(ids), bool)
    if leaves is not None:
        found &= leaves[places] >= 0
    if not found.all():
        at = np.argmin(found)
        raise ValueError(
            f"ids[{at}] is {ids[at]}, but no row has that id: it was removed or never given out. "
            "The tree's ids attribute lists those in use."
        )
    return places
