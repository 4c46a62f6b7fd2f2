"""A short list of every row's nearest others, for forms so cheap that only the bookkeeping counts.

The tree's rows are held once more as packets (see form.pyx), and each packet walks the tree. Few of
its rows reach any one leaf, so there the roles are swapped: the leaf's packets fill the lanes.

A *key* is a tile's value with the other row's position in its lowest bits, so that minima and
maxima alone keep all lanes' lists in order. A row is measured only if two of its keys are too close
to call.
"""

import numpy as np

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from bregcore._kernels.arrays cimport (
    Picks, address, aligned, doubles, int32s, intp, rectangle, repeated, row_of, rows_at, rows_from,
    transpose_into, wrap)
from bregcore._kernels.entries cimport Entry, precedes
from bregcore._kernels.form cimport PACKET, Form, leeway
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport (
    LANES, bits, less, load, lowest_bit, mask, splat, store, vd, vmax, vmin, vsqrt)
from bregcore._kernels.tree cimport MAX_DEPTH, Layout, Node, Tree, leans_right, lower_of, upper_of

cdef extern from "simd.h":
    ctypedef int64_t vd_bits  # a cast between this and `vd` keeps the bits

cdef enum:
    MOST_KEYS = 16
    HOME_ROWS = 48  # around a packet's own, which all its lanes meet first
    MOST_WAITING = 4  # in one lane. With more, the limits fall too late to prune well
    TASK_PACKETS = 64

# Values are raised by TINY, which covers underflow. Those above HUGE are never listed.
cdef double TINY = 1e-290, HUGE = 1e300, EMPTY = 2e300


cdef struct Walker:
    intp start  # of its rows
    intp home_start, home_stop
    vd keys[2 * MOST_KEYS]  # the least so far, ascending, two vectors a level
    double limits[PACKET]  # the last keys without their positions: no row left out is nearer
    # Rows under the limits wait here for `_absorb`, in the same layout. Unused places are EMPTY.
    double values[HOME_ROWS * PACKET]
    int64_t positions[HOME_ROWS * PACKET]
    int n_waiting[PACKET]
    int most_waiting


def nearby(Tree tree not None, Form form not None, intp k, intp grain):
    """Up to k of each row's nearest others, and a floor under its distance to all the rest.

    Both go by position in the tree. Lists ascend by distance, then by id, and are padded with −1.
    Nodes of up to `grain` rows are visited whole.
    """
    if k >= MOST_KEYS or not form.columnwise:
        raise TypeError("these lists need the general search")
    neighbors, floors = np.empty((len(tree), k), np.int32), np.empty(len(tree))
    cdef _Nearby job = _Nearby(tree, form, grain, neighbors, floors)
    job.run()
    job.packed = True
    job.run()
    return neighbors, floors


cdef class _Nearby(Job):
    """Its first run makes the packets, and its second the lists."""

    cdef Layout tree
    cdef Form form
    cdef intp n, k, grain
    cdef bint packed
    cdef object packet_array
    cdef vd* packets
    cdef int64_t position_bits
    cdef double margin
    cdef int32_t* neighbors
    cdef double* floors

    def __init__(self, Tree tree, Form form, intp grain, neighbors, floors):
        self.tree, self.form, self.grain = tree.layout, form, grain
        self.n, self.k = neighbors.shape
        self.neighbors, self.floors = int32s(neighbors), doubles(floors)
        cdef intp width = self.tree.rows.width, n_packets = blocks_of(self.n, PACKET)
        self.packet_array = aligned(n_packets * 2 * width * sizeof(vd))
        self.packets = <vd*>address(self.packet_array)
        self.position_bits = (1 << len(tree).bit_length()) - 1
        # A position moves a key by at most `position_bits` units in the last place.
        self.margin = 1 + leeway(form, width + self.position_bits)
        self.plan(blocks_of(n_packets, TASK_PACKETS), 50.0 * self.n * width, sizeof(Walker))

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef Walker* walker = <Walker*>self.scratch(thread)
        cdef intp start, first = index * TASK_PACKETS * PACKET, width = self.tree.rows.width
        for start from first <= start < min(first + TASK_PACKETS * PACKET, self.n) by PACKET:
            if not self.packed:
                transpose_into(rectangle(&self.tree.rows, start, self.n, 0, width),
                               wrap(<double*>self._packet(start), width, PACKET))
                continue
            self._set_out(walker, start)
            self._walk(walker)
            self._write(walker)
            if self.poll(thread):
                break
        return 0

    cdef inline vd* _packet(self, intp start) noexcept nogil:
        return self.packets + <size_t>start // LANES * self.tree.rows.width

    cdef void _set_out(self, Walker* walker, intp start) noexcept nogil:
        """Fill the lists from the rows around the packet's own, which are mostly near."""
        cdef intp t, lane, first = max(start - HOME_ROWS // 3, 0)
        cdef intp count = min(<intp>HOME_ROWS, self.n - first)
        walker.start, walker.home_start, walker.home_stop = start, first, first + count
        self.form.tile(self._packet(start), 2, rows_from(&self.tree.rows, first), count,
                       <vd*>walker.values)
        for t in range(HOME_ROWS):
            for lane in range(PACKET):
                walker.positions[t * PACKET + lane] = first + min(t, count - 1)
        for t in range(count * PACKET, HOME_ROWS * PACKET):
            walker.values[t] = EMPTY
        for lane in range(PACKET):  # no row is its own neighbour
            walker.values[(min(start + lane, self.n - 1) - first) * PACKET + lane] = EMPTY
        for t in range(2 * self.k + 2):
            walker.keys[t] = splat(EMPTY)
        walker.most_waiting = count
        self._absorb(walker)

    cdef void _absorb(self, Walker* walker) noexcept nogil:
        """Pass the waiting rows down the lists: each level keeps the least key that reaches it."""
        cdef vd passing[2 * HOME_ROWS]
        cdef vd held[2]
        cdef vd key
        cdef intp t, v, level, count = walker.most_waiting
        cdef int64_t value_bits = ~self.position_bits
        for t in range(2 * count):
            key = vmin(load(walker.values + t * LANES) + TINY, splat(EMPTY))
            passing[t] = <vd>(<vd_bits>key & value_bits | (<vd_bits*>walker.positions)[t])
            store(walker.values + t * LANES, splat(EMPTY))
        for level in range(self.k + 1):
            for v in range(2):
                held[v] = walker.keys[2 * level + v]
            for t in range(count):
                for v in range(2):
                    key = passing[2 * t + v]
                    held[v], passing[2 * t + v] = vmin(held[v], key), vmax(held[v], key)
            for v in range(2):
                walker.keys[2 * level + v] = held[v]
        for v in range(2):
            store(walker.limits + v * LANES, vmin(<vd>(<vd_bits>held[v] & value_bits), splat(HUGE)))
        memset(walker.n_waiting, 0, sizeof(walker.n_waiting))
        walker.most_waiting = 0

    cdef void _walk(self, Walker* walker) noexcept nogil:
        cdef intp stack[MAX_DEPTH + 1]
        cdef const Node* node
        cdef intp index, depth = 1
        cdef unsigned lanes, used = _lanes_before(self.n - walker.start)
        cdef bint at_bottom, right_first
        cdef vd bounds[2]
        stack[0] = 0
        while depth:
            depth -= 1
            index = stack[depth]
            node = &self.tree.nodes[index]
            at_bottom = node.left < 0 or node.size <= self.grain
            if at_bottom or not node.start <= walker.start < node.start + node.size:
                self.form.bound(self._packet(walker.start), 2, lower_of(&self.tree, index),
                                upper_of(&self.tree, index), self.tree.rows.width, bounds)
                lanes = used & _below(bounds, load(walker.limits), load(walker.limits + LANES))
                if not lanes:
                    continue
                if at_bottom:
                    self._visit(walker, node, lanes)
                    continue
            right_first = leans_right(&self.tree, node, row_of(&self.tree.rows, walker.start))
            stack[depth + right_first], stack[depth + 1 - right_first] = node.right, node.left
            depth += 2
        self._absorb(walker)

    cdef void _visit(self, Walker* walker, const Node* node, unsigned lanes) noexcept nogil:
        cdef intp rows[PACKET]
        cdef vd values[2 * PACKET]
        cdef vd limit
        cdef intp t, start, lane, other, at, count = 0
        cdef intp own = walker.start, first = node.start, stop = first + node.size
        cdef unsigned inside, hits
        while lanes:
            rows[count], lanes = own + lowest_bit(lanes), lanes & (lanes - 1)
            count += 1
        cdef Picks reaching = rows_at(&self.tree.rows, rows)
        for start from first & -PACKET <= start < stop by PACKET:
            if walker.home_start <= start < walker.home_stop:
                continue
            inside = _lanes_before(stop - start) - _lanes_before(max(first - start, 0))
            self.form.tile(self._packet(start), 2, reaching, count, values)
            for t in range(count):
                lane = rows[t] - own
                limit = splat(walker.limits[lane])
                hits = inside & _below(values + 2 * t, limit, limit)
                while hits:
                    other, hits = lowest_bit(hits), hits & (hits - 1)
                    at = walker.n_waiting[lane] * PACKET + lane
                    walker.values[at] = (<double*>values)[t * PACKET + other]
                    walker.positions[at] = start + other
                    walker.n_waiting[lane] += 1
                    walker.most_waiting = max(walker.most_waiting, walker.n_waiting[lane])
            if walker.most_waiting >= MOST_WAITING:
                self._absorb(walker)

    cdef int _write(self, const Walker* walker) except -1 nogil:
        cdef double floors[PACKET]
        cdef const vd* keys = walker.keys
        cdef const int64_t* words = <const int64_t*>keys  # vectors may be read as anything
        cdef int64_t position_bits = self.position_bits
        cdef intp t, v, lane, k = self.k
        cdef int32_t* listed
        cdef unsigned in_order = 0
        cdef mask apart
        cdef vd floor
        for v in range(2):
            floor = load(walker.limits + v * LANES)
            apart = less(floor, splat(HUGE))
            for t in range(k):
                apart &= less((keys[2 * t + v] + TINY) * self.margin ** 2, keys[2 * t + 2 + v])
            in_order |= bits(apart) << v * LANES
            floor = vmax(floor / splat(self.margin) - 2 * TINY, splat(0))
            store(floors + v * LANES, vsqrt(floor) if self.form.rooted else floor)
        for lane in range(min(<intp>PACKET, self.n - walker.start)):
            self.floors[walker.start + lane] = floors[lane]
            listed = self.neighbors + (walker.start + lane) * k
            for t in range(k):
                listed[t] = words[t * PACKET + lane] & position_bits
            if not in_order >> lane & 1:
                self._put_in_order(walker.start + lane, <const double*>keys + lane, listed)
        return 0

    cdef int _put_in_order(self, intp row, const double* keys, int32_t* listed) except -1 nogil:
        """Measure a list. What is not under the floor may tie with rows left out, and must go."""
        cdef double values[MOST_KEYS]
        cdef intp others[MOST_KEYS]
        cdef const intp* ids = self.tree.ids
        cdef intp t, j, rank, count = 0
        for t in range(self.k):
            others[t], listed[t] = listed[t], -1
            count += keys[t * PACKET] < HUGE
        self.form.measure(repeated(&self.tree.rows, row), rows_at(&self.tree.rows, others), count,
                          values)
        for t in range(count):
            if values[t] < self.floors[row]:
                rank = 0
                for j in range(count):
                    rank += precedes(Entry(values[j], ids[others[j]]),
                                     Entry(values[t], ids[others[t]]))
                listed[rank] = others[t]
        return 0


cdef inline unsigned _lanes_before(intp count) noexcept nogil:
    return (1U << min(count, <intp>PACKET)) - 1


cdef inline unsigned _below(const vd* values, vd first, vd second) noexcept nogil:
    """The lanes of a packet's two vectors whose values are under these limits."""
    return bits(less(values[0] + TINY, first)) | bits(less(values[1] + TINY, second)) << LANES
