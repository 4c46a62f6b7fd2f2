"""The one branch-and-bound traversal: a group of nearby queries walks a tree together.

Each query is a lane, and a set of lanes is a bit mask. At a node, the form bounds every lane's
divergence to the box at once, and the lanes whose limit is below their bound drop out. What is left
at the bottom runs on the scan's kernels, and the collector decides what the search is for.

A bound can cost as much as hundreds of rows, so a walk stops at nodes of up to `grain` rows, and
adjusts that as it goes to what the bounds are saving. Where nothing prunes, it turns into the scan.
"""

import numpy as np

from libc.float cimport DBL_MAX
from libc.stdint cimport uint64_t

from bregcore._kernels.arrays cimport (
    Matrix, Row, as_matrix, indices, intp, repeated, row_of, wrap)
from bregcore._kernels.collect cimport Collector, Entry, Slot, precedes
from bregcore._kernels.form cimport PACKET
from bregcore._kernels.lift cimport Lifted
from bregcore._kernels.parallel cimport Job, blocks_of, max_threads
from bregcore._kernels.product cimport TILE_STRIPS
from bregcore._kernels.search cimport Group, Search
from bregcore._kernels.simd cimport (
    LANES, bits, count_bits, less, load, lowest_bit, prefetch, splat, vd)
from bregcore._kernels.tree cimport (
    COPIES, MAX_DEPTH, Layout, Node, Tree, leans_right, lower_of, upper_of)

ctypedef uint64_t Lanes

cdef enum:
    PACKET_LANES = (1 << PACKET) - 1
    WIDE_FROM = 16  # lifted columns, from which a group is as many packets as the widest tile
    REVIEW = 8  # nodes at the bottom of a walk between two reviews of its grain
    FEW_COPIES = 16  # rows that are quicker to visit than to rule out by their ids
    SORT_BLOCK = 2048


cdef struct Step:
    intp node
    Lanes lanes


cdef struct Grain:
    intp rows
    intp n_tests  # since the last review
    double spent, saved  # in nanoseconds, by those tests


def walk(Tree tree not None, Collector collector not None, Lifted lifted=None, order=None,
         node_labels=None):
    """Offer each query the rows that may matter to it. Returns the nodes and rows that they met.

    The collector's rows and `lifted` must be the tree's. `order` lists the queries to run, nearby
    ones together; by default all are, sorted here. A query skips the nodes whose entry in
    `node_labels` is its own label.
    """
    if order is None and collector.queries.n > PACKET:
        order = spatial_order(tree, collector.arrays[0])
    cdef _Walk search = _Walk.__new__(_Walk)
    search.start(tree, collector, lifted, order, node_labels)
    search.run()
    return search.n_nodes, search.n_rows


def spatial_order(Tree tree not None, queries):
    """An order that puts nearby queries together."""
    return np.argsort(_Paths(tree, queries).paths)


cdef class _Paths(Job):
    """Each query's way down the tree, as the bits of a number."""

    cdef Layout tree
    cdef Matrix queries
    cdef object paths
    cdef intp* out

    def __init__(self, Tree tree, queries):
        self.tree, self.queries = tree.layout, as_matrix(queries)
        self.paths = np.empty(self.queries.n, np.int64)
        self.out = indices(self.paths)
        self.plan(blocks_of(self.queries.n, SORT_BLOCK), 100.0 * self.queries.n, 0)
        self.run()

    cdef int task(self, intp index, int thread) except -1 nogil:
        # A level at a time for the whole block, so that the cache misses overlap.
        cdef intp at[SORT_BLOCK]
        cdef intp t, first = index * SORT_BLOCK, n = min(<intp>SORT_BLOCK, self.queries.n - first)
        cdef intp right, bit = 62
        cdef bint moved = True
        cdef const Node* node
        for t in range(n):
            at[t] = self.out[first + t] = 0
        while moved and bit >= 0:
            moved = False
            for t in range(n):
                node = &self.tree.nodes[at[t]]
                if node.left >= 0:
                    right = leans_right(&self.tree, node, row_of(&self.queries, first + t))
                    at[t], moved = node.left + right * (node.right - node.left), True
                    self.out[first + t] |= right << bit
            bit -= 1
        return 0


cdef class _Walk(Search):
    cdef Layout tree
    cdef const intp* node_labels
    cdef double bound_cost, row_cost  # rough nanoseconds, for one packet
    cdef intp n_nodes, n_rows

    cdef int start(self, Tree tree, Collector collector, Lifted lifted, object order,
                   object node_labels) except -1:
        cdef intp n = collector.queries.n if order is None else len(order), size = PACKET
        cdef intp width = tree.layout.rows.width
        cdef double term_cost = collector.form.cost * width
        self.tree, self.node_labels, self.needs_packets = tree.layout, indices(node_labels), True
        self.bound_cost = 15 + term_cost * (PACKET if n > LANES else LANES)
        if lifted is None:
            self.row_cost = 1 + term_cost * min(n, <intp>PACKET)
        else:
            self.row_cost = 0.5 + 0.15 * lifted.frame.lifted_width
            if lifted.frame.lifted_width >= WIDE_FROM and n >= TILE_STRIPS * PACKET * max_threads():
                size *= TILE_STRIPS
        cdef double rows_met = len(tree) * min(1.0, width / 256.0)  # a guess, to choose threads
        return self._start(collector, lifted, order, size,
                           n * (1000 + self.row_cost * rows_met / PACKET))

    cdef int explore(self, Group* group) except -1 nogil:
        cdef Step stack[MAX_DEPTH + 1]
        cdef Step step
        cdef Grain grain = Grain(<intp>(2 * self.bound_cost / self.row_cost), 0, 0, 0)
        cdef const Node* node
        cdef Lanes lanes
        cdef intp depth = 1, n_nodes = 0, n_rows = 0
        cdef bint at_bottom, right_first
        self._seed(group)
        stack[0] = Step(0, ~<Lanes>0 >> (64 - group.count))
        while depth and not self.stopped:
            depth -= 1
            step = stack[depth]
            node = &self.tree.nodes[step.node]
            lanes = self._reaching(group, step.node, step.lanes)
            n_nodes += count_bits(step.lanes)
            at_bottom = node.left < 0 or (node.size <= grain.rows and node.axis != COPIES)
            if at_bottom:
                self._review(&grain, node.size, _packets(step.lanes), _packets(lanes))
            if not lanes:
                continue
            if at_bottom:
                self._visit_below(group, node, lanes)
                n_rows += node.size * count_bits(lanes)
            else:
                prefetch(lower_of(&self.tree, node.left))
                prefetch(lower_of(&self.tree, node.right))
                right_first = self._most_lean_right(group, node, lanes)
                stack[depth + right_first] = Step(node.right, lanes)
                stack[depth + 1 - right_first] = Step(node.left, lanes)
                depth += 2
        _add(&self.n_nodes, n_nodes, 0)
        _add(&self.n_rows, n_rows, 0)
        return 0

    cdef int _seed(self, Group* group) except -1 nogil:
        """Give each lane a first limit from the rows around it: the walk follows the majority."""
        cdef intp homes[64]
        cdef intp lane, home
        cdef Lanes together, waiting = 0
        cdef const Node* node
        for lane in range(group.count):
            homes[lane] = -1
            if group.limits[lane] >= DBL_MAX and self.collector.wanted:
                homes[lane] = self._home(row_of(&self.queries, group.slots[lane].query))
                waiting |= <Lanes>1 << lane
        while waiting:
            home, together = homes[lowest_bit(waiting)], 0
            for lane in range(group.count):
                together |= <Lanes>(homes[lane] == home) << lane
            waiting &= ~together
            node = &self.tree.nodes[home]
            together = self._outsiders(group, home, together)
            self._visit_below(group, node, together)
            while together:
                lane = lowest_bit(together)
                together &= together - 1
                group.slots[lane].seen_start, group.slots[lane].n_seen = node.start, node.size
        return 0

    cdef intp _home(self, Row query) noexcept nogil:
        """The last node on a query's way down that is one range, with enough rows if possible."""
        cdef intp child, index = 0
        cdef const Node* node = self.tree.nodes
        while node.left >= 0:
            child = node.left + leans_right(&self.tree, node, query) * (node.right - node.left)
            if node.start >= 0 and self.tree.nodes[child].size <= self.collector.wanted:
                break
            index, node = child, &self.tree.nodes[child]
        return index

    cdef inline Lanes _outsiders(self, Group* group, intp index, Lanes lanes) noexcept nogil:
        cdef intp lane
        if self.node_labels and self.node_labels[index] >= 0:
            for lane in range(group.count):
                lanes &= ~(<Lanes>(group.slots[lane].label == self.node_labels[index]) << lane)
        return lanes

    cdef inline Lanes _reaching(self, Group* group, intp index, Lanes lanes) except? 0 nogil:
        """Those of the lanes to which a row of this node may matter."""
        cdef const Node* node = &self.tree.nodes[index]
        cdef vd bounds[2]
        cdef intp lane, width = self.rows.width
        cdef Lanes own, beyond
        lanes = self._outsiders(group, index, lanes) if node.size else 0
        for lane from 0 <= lane < group.count by PACKET:
            own = lanes >> lane & PACKET_LANES
            if own:
                self.form.bound(group.packets + lane // LANES * width, 1 + (own >> LANES != 0),
                                lower_of(&self.tree, index), upper_of(&self.tree, index), width,
                                bounds)
                beyond = (bits(less(load(group.limits + lane), bounds[0]))
                          | bits(less(load(group.limits + lane + LANES), bounds[1])) << LANES)
                lanes &= ~(beyond << lane)
        if node.axis == COPIES and node.size > FEW_COPIES and self.collector.wanted:
            return self._winning_ties(group, index, lanes)
        return lanes

    cdef Lanes _winning_ties(self, Group* group, intp index, Lanes lanes) except? 0 nogil:
        """No bound can rule out a tie, but the value of a node of copies can be measured."""
        cdef Matrix copy = wrap(lower_of(&self.tree, index), 1, self.rows.width)
        cdef Entry best = Entry(0, self.tree.nodes[index].least_id)
        cdef Slot* slot
        cdef intp lane
        for lane in range(group.count):
            if lanes >> lane & 1:
                slot = &group.slots[lane]
                self.collector.settle(slot)
                self.form.measure(repeated(&self.queries, slot.query), repeated(&copy, 0), 1,
                                  &best.value)
                lanes &= ~(<Lanes>precedes(slot.worst, best) << lane)
        return lanes

    cdef inline void _review(self, Grain* grain, intp size, int tested, int kept) noexcept nogil:
        grain.spent += tested * self.bound_cost
        grain.saved += (tested - kept) * size * self.row_cost
        grain.n_tests += 1
        if grain.n_tests == REVIEW:
            # Going a level deeper takes twice the bounds, to save about as large a share again.
            if grain.saved < 0.5 * grain.spent:
                grain.rows = min(2 * max(grain.rows, size), self.rows.n)
            elif grain.saved > 2 * grain.spent:
                grain.rows //= 2
            grain[0] = Grain(grain.rows, 0, 0, 0)

    cdef inline bint _most_lean_right(self, Group* group, const Node* node,
                                      Lanes lanes) noexcept nogil:
        cdef intp lane
        cdef Lanes right = 0
        cdef const vd* column
        if node.axis < 0:
            return leans_right(&self.tree, node,
                               row_of(&self.queries, group.slots[lowest_bit(lanes)].query))
        for lane from 0 <= lane < group.count by PACKET:
            column = group.packets + lane // LANES * self.rows.width + 2 * node.axis
            right |= <Lanes>(bits(less(splat(node.cut), column[0]))
                             | bits(less(splat(node.cut), column[1])) << LANES) << lane
        return 2 * count_bits(right & lanes) > count_bits(lanes)

    cdef int _visit_below(self, Group* group, const Node* node, Lanes lanes) except -1 nogil:
        cdef intp lane
        cdef Lanes rest = lanes
        cdef const Slot* slot
        if node.start < 0:
            self._visit_below(group, &self.tree.nodes[node.left], lanes)
            return self._visit_below(group, &self.tree.nodes[node.right], lanes)
        while rest:
            lane = lowest_bit(rest)
            rest &= rest - 1
            slot = &group.slots[lane]
            lanes ^= <Lanes>((slot.seen_start <= node.start)
                             & (node.start + node.size <= slot.seen_start + slot.n_seen)) << lane
        for lane from 0 <= lane < group.count by PACKET:
            group.active[lane // PACKET] = lanes >> lane & PACKET_LANES
        return self.sweep(group, node.start, node.start + node.size) if lanes else 0


cdef extern from * nogil:
    intp _add "__atomic_fetch_add"(intp* total, intp amount, int memory_order)


cdef inline int _packets(Lanes lanes) noexcept nogil:
    """How many packets have a lane in this set."""
    cdef int packet, count = 0
    for packet in range(TILE_STRIPS):
        count += lanes >> packet * PACKET & PACKET_LANES != 0
    return count
