"""The constructions that go by volume: top-down, insertion and bottom-up (Omohundro).

Each joins n distinct balls (see balls.pxd) two at a time. Nodes 0 to n − 1 are the given balls, and
the next n − 1 are the joins. `outline` in tree.pyx turns such a hierarchy into a tree.
"""

import numpy as np

from libc.math cimport INFINITY, sqrt
from libc.string cimport memcpy

from bregcore._kernels.arrays cimport address, doubles, indices, intp, row_of
from bregcore._kernels.balls cimport (
    enclose, joint_radius, log_growth, log_sum, log_volume, separation)
from bregcore._kernels.entries cimport Entry, precedes, sort_entries
from bregcore._kernels.parallel cimport Job
from bregcore._kernels.simd cimport LANES, load_part, splat, total, vd, vmax
from bregcore._kernels.tree cimport (
    Layout, Node, Tree, drop_row, leaf_of, lower_of, position_of, refit_upward, upper_of)

from bregcore._kernels.kd import split_leaves
from bregcore._kernels.tree import NODE

cdef enum:
    SWEPT_COLUMNS = 16  # the most spread; a sweep reads whole rows, so all would cost d² a row
    LEAST_SHARE = 16  # a split leaves 1/16 on each side: in many columns, volume favours chains
    # In many columns no bound prunes, so a search stops branching after this many nodes. Among a
    # few columns it meets about a quarter as many.
    PATIENCE = 512
    MATE_LEAF = 8  # balls in a leaf of the tree that finds best mates


cdef class Hierarchy(Job):
    """`run_all` fills `nodes` and `root`. Ball i stands for the next sizes[i] rows."""

    cdef readonly object nodes
    cdef readonly intp root
    cdef object ball_array, key_array
    cdef Node* links
    cdef double* balls
    cdef Entry* keys  # 2n, for the construction's own use
    cdef intp n, d, n_nodes, leaf_size
    cdef intp n_met  # nodes, in the current search

    def __init__(self, balls, sizes, intp leaf_size):
        cdef intp i, start = 0
        cdef const intp* counts = indices(sizes)
        self.n, self.d, self.leaf_size = len(balls), balls.shape[1] - 1, leaf_size
        self.n_nodes, self.nodes = self.n, np.empty(2 * self.n - 1, NODE)
        self.ball_array, self.key_array = np.vstack([balls, balls]), np.empty((2 * self.n, 2))
        self.links, self.balls = <Node*>address(self.nodes), doubles(self.ball_array)
        self.keys = <Entry*>address(self.key_array)
        for i in range(self.n):
            self.links[i] = leaf_of(-1, start, counts[i])
            start += counts[i]

    def run_all(self):
        self.plan(1, 0, 0)
        self.run()
        return self

    cdef inline double* ball(self, intp index) noexcept nogil:
        return self.balls + index * (self.d + 1)

    cdef intp join(self, intp left, intp right) noexcept nogil:
        cdef intp index = self.n_nodes
        self.n_nodes += 1
        self.links[index] = leaf_of(-1, -1, 0)
        self.links[index].left, self.links[index].right = left, right
        self.links[left].parent = self.links[right].parent = index
        self.refit(index)
        return index

    cdef void refit(self, intp index) noexcept nogil:
        cdef Node* node = &self.links[index]
        node.size = self.links[node.left].size + self.links[node.right].size
        enclose(self.ball(node.left), self.ball(node.right), self.d, self.ball(index))


cdef class TopDown(Hierarchy):
    """Sweep each column for the split with the least volume on its two sides."""

    cdef object arrays
    cdef double* volumes  # of the first t balls of a sweep
    cdef Entry* spreads

    def __init__(self, balls, sizes, leaf_size):
        Hierarchy.__init__(self, balls, sizes, leaf_size)
        self.arrays = np.empty(self.n + 1), np.empty((self.d, 2))
        self.volumes, self.spreads = doubles(self.arrays[0]), <Entry*>address(self.arrays[1])

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp i
        for i in range(self.n):
            self.keys[i].index = i
        self.root = self._divide(self.keys, self.n)
        return 0

    cdef intp _divide(self, Entry* keys, intp n) except -1 nogil:
        if n == 1:
            return keys[0].index
        cdef intp split = self._best_split(keys, n) if n > self.leaf_size else n // 2
        cdef intp left = self._divide(keys, split)
        return self.join(left, self._divide(keys + split, n - split))

    cdef intp _best_split(self, Entry* keys, intp n) except -1 nogil:
        """Order the balls along the best column, and return how many go left."""
        cdef intp t, rank, column = 0, split = n // 2, least = max(n // LEAST_SHARE, 1)
        cdef double volume, best = INFINITY
        cdef double* growing = self.ball(2 * self.n - 1)  # the one ball that no node needs
        self._rank_columns(keys, n)
        for rank in range(min(self.d, <intp>SWEPT_COLUMNS)):
            if rank and not self.spreads[rank].value:
                break
            self.poll(0)
            self._sort(keys, n, self.spreads[rank].index)
            for t in range(n - least):
                enclose(growing if t else self.ball(keys[t].index), self.ball(keys[t].index),
                        self.d, growing)
                self.volumes[t + 1] = log_volume(growing[self.d], self.d)
            for t in reversed(range(least, n)):
                enclose(growing if t < n - 1 else self.ball(keys[t].index),
                        self.ball(keys[t].index), self.d, growing)
                if t <= n - least and self.volumes[t] < best:
                    volume = log_sum(self.volumes[t], log_volume(growing[self.d], self.d))
                    if volume < best:
                        best, column, split = volume, self.spreads[rank].index, t
        self._sort(keys, n, column)
        return split

    cdef void _rank_columns(self, const Entry* keys, intp n) noexcept nogil:
        cdef intp t, j
        cdef double least, greatest
        for j in range(self.d):
            least, greatest = INFINITY, -INFINITY
            for t in range(n):
                least = min(least, self.ball(keys[t].index)[j])
                greatest = max(greatest, self.ball(keys[t].index)[j])
            self.spreads[j] = Entry(least - greatest, j)
        sort_entries(self.spreads, self.d)

    cdef void _sort(self, Entry* keys, intp n, intp column) noexcept nogil:
        cdef intp t
        for t in range(n):
            keys[t].value = self.ball(keys[t].index)[column]
        sort_entries(keys, n)


cdef class Insertion(Hierarchy):
    """Pair each ball with the node where the new parent's volume and ancestors' growth is least."""

    cdef bint greedy

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp step, new, sibling, parent, joint
        # Sorted input would make a chain, so the balls come in a fixed, scrambled order.
        cdef Entry* arrivals = self.keys + self.n
        for step in range(self.n):
            arrivals[step] = Entry(<double>_scrambled(step), step)
        sort_entries(arrivals, self.n)
        self.root = arrivals[0].index
        for step in range(1, self.n):
            self.poll(0)
            new = arrivals[step].index
            sibling = self._best_sibling(self.ball(new))
            parent = self.links[sibling].parent
            joint = self.join(sibling, new)
            self.links[joint].parent = parent
            if parent < 0:
                self.root = joint
            elif self.links[parent].left == sibling:
                self.links[parent].left = joint
            else:
                self.links[parent].right = joint
            while parent >= 0:
                self.refit(parent)
                parent = self.links[parent].parent
        return 0

    cdef intp _best_sibling(self, const double* new) noexcept nogil:
        """Branch and bound: a place below a node costs at least the growth down to and with it."""
        cdef Entry* stack = self.keys  # of nodes to go below, each with that growth
        cdef Entry[2] below
        cdef double cost
        cdef intp side, d = self.d, depth = 1
        cdef double radius = joint_radius(self.ball(self.root), new, d), own = log_volume(new[d], d)
        cdef Entry above, best = Entry(log_volume(radius, d), self.root)
        cdef const Node* node
        self.n_met = PATIENCE if self.greedy else 0
        stack[0] = Entry(log_growth(self.ball(self.root)[d], radius, d), self.root)
        while depth:
            depth -= 1
            above = stack[depth]
            node = &self.links[above.index]
            if node.left < 0 or log_sum(above.value, own) >= best.value:
                continue
            below[0].index, below[1].index = node.left, node.right
            for side in range(2):
                radius = joint_radius(self.ball(below[side].index), new, d)
                cost = log_sum(above.value, log_volume(radius, d))
                below[side].value = log_sum(
                    above.value, log_growth(self.ball(below[side].index)[d], radius, d))
                if cost < best.value:
                    best = Entry(cost, below[side].index)
            side = below[1].value < below[0].value
            if below[0].value == below[1].value:  # going by size here would tangle the branches
                side = (separation(self.ball(node.right), new, d)
                        < separation(self.ball(node.left), new, d))
            self.n_met += 1
            if self.n_met < PATIENCE:
                stack[depth] = below[1 - side]
                depth += 1
            stack[depth] = below[side]
            depth += 1
        return best.index


cdef class CheapInsertion(Insertion):
    """The same cost, along one path: into the child that grows less, or else is nearer."""

    def __cinit__(self):
        self.greedy = True


cdef class BottomUp(Hierarchy):
    """Keep joining the two balls whose enclosing ball is smallest.

    A heap holds each ball's cost with its best mate. If the mate is taken first, the cost can only
    have risen, so a new one is sought when the ball comes up. The unjoined balls are in a k-d tree.
    """

    cdef object arrays
    cdef Layout free
    cdef intp* mates
    cdef intp* leaves  # of `free`, by ball

    def __init__(self, balls, sizes, leaf_size):
        Hierarchy.__init__(self, balls, sizes, leaf_size)
        nodes, order = split_leaves(balls, self.d, MATE_LEAF)
        cdef Tree tree = Tree.fitted(nodes, balls, None, self.d, order)
        self.arrays = tree, np.empty(2 * self.n, np.int64), np.empty(2 * self.n, np.int64)
        self.free = tree.layout
        self.mates, self.leaves = indices(self.arrays[1]), indices(self.arrays[2])
        cdef intp index, i
        for index in range(len(nodes)):
            if self.free.nodes[index].left < 0:
                for i in range(self.free.nodes[index].size):
                    self.leaves[self.free.ids[self.free.nodes[index].start + i]] = index

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef Entry* heap = self.keys  # of negated costs, as it keeps its greatest on top
        cdef intp ball, size = self.n
        for ball in range(size):
            heap[ball] = Entry(INFINITY, size - 1 - ball)
            self.mates[ball] = -1
        while self.n_nodes < 2 * self.n - 1:
            self.poll(0)
            ball = heap[0].index
            if self.links[ball].parent >= 0:
                size -= 1
                _replace_top(heap, size, heap[size])
                continue
            if self.mates[ball] >= 0 and self.links[self.mates[ball]].parent < 0:
                ball = self._pair(ball, self.mates[ball])
            _replace_top(heap, size, Entry(-self._find_mate(ball), ball))
        self.root = self.n_nodes - 1
        return 0

    cdef intp _pair(self, intp ball, intp mate) noexcept nogil:
        """Join two balls. The new one takes the first's place among the free ones."""
        cdef intp joint = self.join(ball, mate), leaf = self.leaves[ball]
        drop_row(&self.free, self.leaves[mate], mate)
        cdef intp at = position_of(&self.free, leaf, ball)
        memcpy(<char*>row_of(&self.free.rows, at).data, self.ball(joint), self.free.rows.stride)
        self.free.ids[at], self.leaves[joint] = joint, leaf
        refit_upward(&self.free, leaf)
        return joint

    cdef double _find_mate(self, intp ball) noexcept nogil:
        cdef Entry best = Entry(INFINITY, -1)
        self.n_met = 0
        self._search(0, ball, &best)
        self.mates[ball] = best.index
        return best.value

    cdef void _search(self, intp index, intp ball, Entry* best) noexcept nogil:
        cdef const Node* node = &self.free.nodes[index]
        cdef double radius, left, right
        cdef intp i
        self.n_met += 1
        if node.left < 0:
            for i in range(node.start, node.start + node.size):
                radius = joint_radius(self.ball(ball),
                                      <const double*>row_of(&self.free.rows, i).data, self.d)
                if radius < best.value and self.free.ids[i] != ball:
                    best[0] = Entry(radius, self.free.ids[i])
            return
        left, right = self._least_radius(node.left, ball), self._least_radius(node.right, ball)
        if min(left, right) < best.value:
            self._search(node.left if left <= right else node.right, ball, best)
        if max(left, right) < best.value and (self.n_met < PATIENCE or best.index < 0):
            self._search(node.right if left <= right else node.left, ball, best)

    cdef inline double _least_radius(self, intp index, intp ball) noexcept nogil:
        """A lower bound on the joint radius with any ball of a node; inf if it has none."""
        cdef const double* lower = lower_of(&self.free, index)
        cdef const double* own = self.ball(ball)
        cdef intp j, d = self.d
        cdef vd x, squares = splat(0)
        for j from 0 <= j < d by LANES:
            x = load_part(own + j, d - j)
            x = vmax(vmax(load_part(lower + j, d - j) - x,
                          x - load_part(upper_of(&self.free, index) + j, d - j)), splat(0))
            squares += x * x
        return max(0.5 * (sqrt(total(squares)) + own[d] + lower[d]), own[d], lower[d])


cdef void _replace_top(Entry* heap, intp n, Entry entry) noexcept nogil:
    """Put an entry in the place of a max-heap's greatest."""
    cdef intp at = 0, child = 1
    while child < n:
        child += child + 1 < n and precedes(heap[child], heap[child + 1])
        if precedes(heap[child], entry):
            break
        heap[at] = heap[child]
        at, child = child, 2 * child + 1
    heap[at] = entry


cdef inline unsigned long long _scrambled(unsigned long long x) noexcept nogil:
    x = (x + 1) * 0x9E3779B97F4A7C15ULL
    return (x ^ x >> 32) * 0x9E3779B97F4A7C15ULL
