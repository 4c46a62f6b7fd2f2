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

from bregcore._kernels.arrays cimport Matrix, as_matrix, indices, intp, repeated, row_of, wrap
from bregcore._kernels.collect cimport Collector, Slot, id_of, passed_over
from bregcore._kernels.entries cimport Entry, precedes
from bregcore._kernels.form cimport PACKET
from bregcore._kernels.lift cimport Lifted
from bregcore._kernels.parallel cimport Job, blocks_of, max_threads
from bregcore._kernels.product cimport TILE_STRIPS
from bregcore._kernels.search cimport Group, Search
from bregcore._kernels.simd cimport (
    LANES, at_most, bits, count_bits, equal, less, load, lowest_bit, prefetch, splat, vd, vmax)
from bregcore._kernels.tree cimport (
    COPIES, MAX_DEPTH, Layout, Node, Tree, leans_right, lower_of, upper_of)

ctypedef uint64_t Lanes

cdef enum:
    MOST_LANES = 64
    PACKET_LANES = (1 << PACKET) - 1
    WIDE_FROM = 16  # lifted columns, from which a group is as many packets as the widest tile
    NEARBY = 16  # queries that prune about as well together as a packet of half as many
    REVIEW = 8  # nodes at the bottom of a walk between two reviews of its grain
    FEW_COPIES = 8  # rows that are as quick to visit as to measure once
    # A count tries to take nodes whole once each query has met this many rows, and from this size.
    MANY_ROWS = 512
    WORTH_TAKING_WHOLE = 64
    SORT_BLOCK = 2048


cdef struct Step:
    intp node
    Lanes lanes


cdef struct Homes:
    # Per lane, the range of rows that it visited before the walk.
    double starts[MOST_LANES]
    double stops[MOST_LANES]


cdef struct Grain:
    intp rows
    intp n_tests  # since the last review
    double spent, saved  # in nanoseconds, by those tests


def walk(Tree tree not None, Collector collector not None, Lifted lifted=None, order=None,
         node_labels=None, bint counting=False):
    """Offer each query the rows that may matter to it.

    The collector's rows and `lifted` must be the tree's. `order` lists the queries to run, nearby
    ones together; by default all are, sorted here. A query skips the nodes whose entry in
    `node_labels` is its own label. With `counting`, returns the nodes and rows that all met.
    """
    if order is None and collector.queries.n > PACKET:
        order = spatial_order(tree, collector.arrays[0])
    cdef _Walk search = _Walk.__new__(_Walk)
    search.counting = counting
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
    cdef bint counting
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
            wide = lifted.frame.lifted_width >= WIDE_FROM or TILE_STRIPS * PACKET <= NEARBY
            if wide and n >= TILE_STRIPS * PACKET * max_threads():
                size *= TILE_STRIPS
        # A guess at the rows that a query meets, only to choose the threads.
        cdef double rows_met = tree.layout.nodes.size * min(1.0, width / 256.0)
        return self._start(collector, lifted, order, size,
                           n * (1000 + self.row_cost * rows_met / PACKET))

    cdef int explore(self, Group* group) except -1 nogil:
        cdef Step stack[MAX_DEPTH + 1]
        cdef Step step
        cdef Homes homes
        cdef Grain grain = Grain(<intp>(2 * self.bound_cost / self.row_cost), 0, 0, 0)
        cdef const Node* node
        cdef Lanes lanes
        cdef intp depth = 1, n_nodes = 0, n_rows = self._seed(group, &homes)
        cdef bint at_bottom, right_first
        stack[0] = Step(0, ~<Lanes>0 >> (MOST_LANES - group.count))
        while depth and not self.stopped:
            depth -= 1
            step = stack[depth]
            node = &self.tree.nodes[step.node]
            step.lanes &= ~_homed(&homes, node, group.count, False)
            lanes = self._reaching(group, step.node, step.lanes)
            n_nodes += count_bits(step.lanes)
            if _is_copies(node):
                n_rows += self._take_copies(group, step.node, lanes)
                continue
            if (self.collector.only_counts and self.form.columnwise
                    and n_rows > MANY_ROWS * group.count and node.size >= WORTH_TAKING_WHOLE):
                lanes = self._count_whole(group, step.node, lanes)
            at_bottom = node.left < 0 or node.size <= grain.rows
            if at_bottom:
                self._review(&grain, node.size, _packets(step.lanes), _packets(lanes))
            if not lanes:
                continue
            if at_bottom:
                self._visit_below(group, &homes, node, lanes)
                n_rows += node.size * count_bits(lanes)
            else:
                prefetch(&self.tree.nodes[node.left])
                prefetch(&self.tree.nodes[node.right].axis)
                prefetch(lower_of(&self.tree, node.left))
                prefetch(lower_of(&self.tree, node.right))
                right_first = self._most_lean_right(group, node, lanes)
                stack[depth + right_first] = Step(node.right, lanes)
                stack[depth + 1 - right_first] = Step(node.left, lanes)
                depth += 2
        if self.counting:
            with gil:
                self.n_nodes += n_nodes
                self.n_rows += n_rows
        return 0

    cdef intp _seed(self, Group* group, Homes* homes) except -1 nogil:
        """Visit each lane's home first, for a good limit: the walk itself follows the majority.

        A home is the last node on the lane's way down that is one range and has enough rows. A lane
        that comes to copies has none. Returns the rows visited.
        """
        cdef Step stack[MAX_DEPTH + 1]
        cdef Step step = Step(0, 0)
        cdef const Node* node
        cdef Lanes right, staying
        cdef intp lane, depth = 1, n_rows = 0, wanted = self.collector.wanted
        for lane in range(blocks_of(group.count, PACKET) * PACKET):
            homes.starts[lane] = homes.stops[lane] = -1
            step.lanes |= <Lanes>(group.limits[lane] >= DBL_MAX and wanted > 0) << lane
        stack[0] = step
        while depth:
            depth -= 1
            step = stack[depth]
            node, staying = &self.tree.nodes[step.node], step.lanes
            if _is_copies(node):
                continue
            if node.left >= 0:
                right = self._leaning_right(group, node, step.lanes)
                if right and (node.start < 0 or self.tree.nodes[node.right].size > wanted):
                    stack[depth], staying = Step(node.right, right), staying ^ right
                    depth += 1
                right ^= step.lanes
                if right and (node.start < 0 or self.tree.nodes[node.left].size > wanted):
                    stack[depth], staying = Step(node.left, right), staying ^ right
                    depth += 1
            if staying:
                self._visit(group, node, self._outsiders(group, step.node, staying))
                n_rows += node.size * count_bits(staying)
            while staying:
                lane = lowest_bit(staying)
                staying &= staying - 1
                homes.starts[lane], homes.stops[lane] = node.start, node.start + node.size
        return n_rows

    cdef inline Lanes _outsiders(self, Group* group, intp index, Lanes lanes) noexcept nogil:
        cdef intp lane
        if self.node_labels and self.node_labels[index] >= 0:
            for lane in range(group.count):
                lanes &= ~(<Lanes>(group.slots[lane].label == self.node_labels[index]) << lane)
        return lanes

    cdef inline Lanes _reaching(self, Group* group, intp index, Lanes lanes) noexcept nogil:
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
        return lanes

    cdef intp _take_copies(self, Group* group, intp index, Lanes lanes) except -1 nogil:
        """No bound can rule out a tie, so measure a node of copies once. Returns the rows read."""
        cdef Matrix copy = wrap(lower_of(&self.tree, index), 1, self.rows.width)
        cdef Slot* slot
        cdef intp lane, n_rows = 0
        cdef double value
        while lanes:
            lane = lowest_bit(lanes)
            lanes &= lanes - 1
            slot = &group.slots[lane]
            self.form.measure(repeated(&self.queries, slot.query), repeated(&copy, 0), 1, &value)
            n_rows += self._accept_below(slot, &self.tree.nodes[index], value)
            group.limits[lane] = min(slot.limit, group.limits[lane])
        return n_rows

    cdef intp _accept_below(self, Slot* slot, const Node* node, double value) except -1 nogil:
        """Accept a node's rows at this value, lowest ids first, for as long as they matter."""
        cdef intp row, n_rows
        cdef const Node* left
        cdef const Node* right
        if precedes(slot.worst, Entry(value, node.least_id)):
            return 0
        if self.collector.only_counts:
            slot.found.n += node.size
            return 0
        if node.left >= 0:
            left, right = &self.tree.nodes[node.left], &self.tree.nodes[node.right]
            if right.least_id < left.least_id:
                left, right = right, left
            n_rows = self._accept_below(slot, left, value)
            return n_rows + self._accept_below(slot, right, value)
        for row in range(node.start, node.start + node.size):
            if (precedes(Entry(value, id_of(self.collector, row)), slot.worst)
                    and not passed_over(self.collector, slot, row)):
                self.collector.accept(slot, row, value)
        self.collector.tighten(slot)
        return node.size

    cdef Lanes _count_whole(self, Group* group, intp index, Lanes lanes) noexcept nogil:
        """Count a node's rows in the lanes that surely hold its box, and return the others.

        A column's term is greatest at one end of the box, and is its own bound to that end alone.
        """
        cdef const double* lower = lower_of(&self.tree, index)
        cdef const double* upper = upper_of(&self.tree, index)
        cdef vd ends[4]
        cdef double farthest[MOST_LANES]
        cdef intp j, lane, width = self.rows.width
        cdef vd* sums
        cdef const vd* column
        for lane from 0 <= lane < (group.count if lanes else 0) by PACKET:
            sums = <vd*>(farthest + lane)
            sums[0] = sums[1] = splat(0)
            for j in range(width):
                column = group.packets + lane // LANES * width + 2 * j
                self.form.bound(column, 2, lower + j, lower + j, 1, ends)
                self.form.bound(column, 2, upper + j, upper + j, 1, ends + 2)
                sums[0] += vmax(ends[0], ends[2])
                sums[1] += vmax(ends[1], ends[3])
        for lane in range(group.count):
            if lanes >> lane & 1 and farthest[lane] < group.slots[lane].inside:
                group.slots[lane].found.n += self.tree.nodes[index].size
                lanes ^= <Lanes>1 << lane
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

    cdef inline Lanes _leaning_right(self, Group* group, const Node* node,
                                     Lanes lanes) noexcept nogil:
        cdef intp lane
        cdef Lanes right = 0
        cdef const vd* column
        if node.axis < 0:
            while lanes:
                lane = lowest_bit(lanes)
                lanes &= lanes - 1
                right |= <Lanes>leans_right(
                    &self.tree, node, row_of(&self.queries, group.slots[lane].query)) << lane
            return right
        for lane from 0 <= lane < group.count by PACKET:
            column = group.packets + lane // LANES * self.rows.width + 2 * node.axis
            right |= <Lanes>(bits(less(splat(node.cut), column[0]))
                             | bits(less(splat(node.cut), column[1])) << LANES) << lane
        return right & lanes

    cdef inline bint _most_lean_right(self, Group* group, const Node* node,
                                      Lanes lanes) noexcept nogil:
        if node.axis < 0:  # there it takes a pass over the columns, so one lane speaks for all
            lanes &= -lanes
        return 2 * count_bits(self._leaning_right(group, node, lanes)) > count_bits(lanes)

    cdef int _visit_below(self, Group* group, const Homes* homes, const Node* node,
                          Lanes lanes) except -1 nogil:
        """Visit a node's rows in as few ranges as keep each lane out of its home."""
        lanes &= ~_homed(homes, node, group.count, False)
        if node.left < 0 or not lanes or (
                node.start >= 0 and not lanes & _homed(homes, node, group.count, True)):
            return self._visit(group, node, lanes)
        self._visit_below(group, homes, &self.tree.nodes[node.left], lanes)
        return self._visit_below(group, homes, &self.tree.nodes[node.right], lanes)

    cdef inline int _visit(self, Group* group, const Node* node, Lanes lanes) except -1 nogil:
        cdef intp lane
        for lane from 0 <= lane < group.count by PACKET:
            group.bundles[lane // PACKET].lanes = lanes >> lane & PACKET_LANES
        return self.sweep(group, node.start, node.start + node.size) if lanes else 0


cdef inline bint _is_copies(const Node* node) noexcept nogil:
    return node.axis == COPIES and node.size > FEW_COPIES


cdef inline Lanes _homed(const Homes* homes, const Node* node, intp count,
                         bint or_below) noexcept nogil:
    """The lanes whose home is this node, or with `or_below`, any node in its subtree."""
    cdef intp lane
    cdef Lanes lanes = 0
    cdef vd start = splat(node.start), stop = splat(node.start + node.size), starts, stops
    for lane from 0 <= lane < count by LANES:
        starts, stops = load(homes.starts + lane), load(homes.stops + lane)
        lanes |= <Lanes>bits(at_most(start, starts) & at_most(stops, stop) if or_below
                             else equal(start, starts) & equal(stops, stop)) << lane
    return lanes


cdef inline int _packets(Lanes lanes) noexcept nogil:
    """How many packets have a lane in this set."""
    cdef int packet, count = 0
    for packet in range(TILE_STRIPS):
        count += lanes >> packet * PACKET & PACKET_LANES != 0
    return count
