"""The k-d construction: halve a leaf at the median of its most spread column, again and again.

Rows stay where they are; only (value, row) entries move. A long run of ties at the median is
ordered by the column most spread within it, or both halves would span the same box. Other ties go
by row, so copies of a row end up in the order of their ids. The shape of the tree depends on the
sizes alone, so each node's number is known beforehand and threads share nothing.
"""

import numpy as np

from bregcore._kernels.arrays cimport (
    Matrix, Row, address, as_matrix, entries, entry, indices, intp, row_of)
from bregcore._kernels.entries cimport Entry, select_entries
from bregcore._kernels.parallel cimport Job
from bregcore._kernels.simd cimport LANES, equal, lane_of, prefetch, splat, vd, vmax, vmin, where
from bregcore._kernels.tree cimport Node, leaf_of

from bregcore._kernels.tree import NODE

cdef enum:
    SPREAD_SAMPLE = 48  # rows on which the columns' spreads are compared
    TASK_ROWS = 1 << 14  # a larger node is split once per round, so that threads share its halves
    LONG_RUN = 16  # ties are ordered by another column if 1/16 of all rows tie on the left
    MOST_TURNS = 4  # columns that decide one split: enough for rows that are four fifths zeros
    LOOKAHEAD = 24  # rows being fetched while one is read


def split_leaves(rows, intp columns, intp leaf_size, nodes=None, order=None):
    """Split every leaf that is too large, and return the new nodes and order of the rows.

    By default it starts from one leaf that holds all rows.
    """
    if nodes is None:
        nodes = np.empty(1, NODE)
        (<Node*>address(nodes))[0] = leaf_of(-1, 0, len(rows))
        order = np.arange(len(rows), dtype=np.int64)
    cdef Node* old = <Node*>address(nodes)
    cdef intp index, n_nodes = len(nodes)
    pending = []
    for index in range(len(nodes)):
        if old[index].left < 0 and old[index].size > leaf_size:
            pending.append((index, n_nodes))
            n_nodes += _descendants(old[index].size, leaf_size)
    grown = np.empty(n_nodes, NODE)
    grown[:len(nodes)] = nodes
    cdef _Split job = _Split(rows, columns, leaf_size, grown, order)
    while pending:
        pending = job.round(pending)
    return grown, order


cdef intp _descendants(intp size, intp leaf_size) noexcept nogil:
    """The nodes below one of this size. Those of one level differ in size by at most 1."""
    cdef intp depth = 0
    while size >> depth > leaf_size:
        depth += 1
    cdef intp level = <intp>1 << depth
    return 2 * (level + (size % level if size >> depth == leaf_size else 0)) - 2


cdef class _Split(Job):
    cdef Matrix rows
    cdef intp columns, leaf_size
    cdef Node* nodes
    cdef intp* order
    cdef Entry* keys
    cdef object key_array
    cdef const intp* pending  # pairs of a leaf and the number of its first descendant

    def __init__(self, rows, intp columns, intp leaf_size, nodes, order):
        self.rows, self.columns, self.leaf_size = as_matrix(rows), columns, leaf_size
        self.nodes, self.order = <Node*>address(nodes), indices(order)
        self.key_array = np.empty((len(order), 2))
        self.keys = <Entry*>address(self.key_array)

    cdef list round(self, list pending):
        """Split these leaves, and return those of their children that are left to split."""
        cdef intp first, side
        cdef const Node* node
        pairs = np.array(pending, np.int64)
        self.pending = indices(pairs)
        self.plan(len(pending), 20.0 * len(pending) * self.nodes[self.pending[0]].size, 0)
        self.run()
        later = []
        for _, first in pending:
            for side in range(2):
                node = &self.nodes[first + side]
                if node.left < 0 and node.size > self.leaf_size:
                    later.append((first + side, self._first_below(first, side)))
        return later

    cdef intp _first_below(self, intp first, intp side) noexcept nogil:
        return first + 2 + (side and _descendants(self.nodes[first].size, self.leaf_size))

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef const Node* node = &self.nodes[self.pending[2 * index]]
        cdef intp i
        for i in range(node.start, node.start + node.size):
            self.keys[i].index = self.order[i]
        self._split(self.pending[2 * index], self.pending[2 * index + 1])
        for i in range(node.start, node.start + node.size):
            self.order[i] = self.keys[i].index
        return 0

    cdef void _split(self, intp index, intp first) noexcept nogil:
        cdef Node* node = &self.nodes[index]
        cdef intp side, n = node.size, half = n // 2
        self._halve(self.keys + node.start, n, half)
        node.left, node.right = first, first + 1
        self.nodes[first] = leaf_of(index, node.start, half)
        self.nodes[first + 1] = leaf_of(index, node.start + half, n - half)
        for side in range(2):
            if n <= TASK_ROWS and self.nodes[first + side].size > self.leaf_size:
                self._split(first + side, self._first_below(first, side))

    cdef void _halve(self, Entry* keys, intp n, intp rank) noexcept nogil:
        """Move to the front the `rank` rows that are least in the most spread column."""
        cdef Matrix rows = self.rows
        cdef intp t, axis, start, _turn
        cdef const char* column
        for _turn in range(MOST_TURNS):
            axis = self._most_spread(keys, n)
            column = rows.data + max(axis, 0) * (4 if rows.single else 8)
            for t in range(n):
                prefetch(column + keys[min(t + LOOKAHEAD, n - 1)].index * rows.stride)
                keys[t].value = entry(Row(column + keys[t].index * rows.stride, rows.single), 0)
            select_entries(keys, n, rank)
            start = rank - _gather_ties(keys + rank, rank, -1)
            if axis < 0 or self.columns == 1 or LONG_RUN * (rank - start) < n:
                return
            n = rank + 1 + _gather_ties(keys + rank, n - rank - 1, 1)
            keys, n, rank = keys + start, n - start, rank - start

    cdef intp _most_spread(self, const Entry* keys, intp n) noexcept nogil:
        if self.columns == 1:
            return 0
        cdef intp axis = self._widest(keys, n, min(n, <intp>SPREAD_SAMPLE))
        if axis < 0 and n > SPREAD_SAMPLE:  # the sample was all copies
            axis = self._widest(keys, n, n)
        return axis

    cdef intp _widest(self, const Entry* keys, intp n, intp count) noexcept nogil:
        """The column with the greatest spread in `count` of the rows, or −1 if none has any.

        Spread is the range times how often the value changes from row to row, since a median that
        falls in a long run of equal values separates little.
        """
        cdef intp t, j, axis = -1
        cdef int lane
        cdef double widest = 0, step = <double>n / count
        cdef vd x, last, changes, least, greatest
        for j from 0 <= j < self.columns by LANES:
            last = entries(row_of(&self.rows, keys[0].index), j, self.columns)
            least, greatest, changes = last, last, splat(0)
            for t in range(1, count):
                x = entries(row_of(&self.rows, keys[<intp>(t * step)].index), j, self.columns)
                changes += where(equal(x, last), splat(0), splat(1))
                least, greatest, last = vmin(least, x), vmax(greatest, x), x
            x = (greatest - least) * changes
            for lane in range(LANES):
                if lane_of(x, lane) > widest:
                    widest, axis = lane_of(x, lane), j + lane
        return axis


cdef inline intp _gather_ties(Entry* middle, intp n, intp side) noexcept nogil:
    """Of the n entries on one side (−1 or 1), bring those of the same value close. Count them."""
    cdef intp t, count = 0
    for t in range(1, n + 1):
        if middle[side * t].value == middle.value:
            count += 1
            middle[side * t], middle[side * count] = middle[side * count], middle[side * t]
    return count
