"""The filter-and-refine engine: groups of queries, a lane each, against ranges of stored rows.

`sweep` runs a range through the best filter there is, and offers what passes to the collector:

    the lift (sieve.pyx)   if the stored rows come lifted
    float64 tiles          else if the form goes column by column, and the queries fill lanes
    the direct form        otherwise

`scan` visits every row. A tree overrides `explore` to visit fewer.
"""

from libc.math cimport NAN, sqrt
from libc.stdint cimport uint64_t

from bregcore._kernels.arrays cimport (
    Picks, indices, intp, repeated, row_of, rows_at, rows_from, transposed)
from bregcore._kernels.collect cimport Bundle, Collector, Hits, Slot, lanes_reached, passed_over
from bregcore._kernels.form cimport PACKET
from bregcore._kernels.lift cimport Frame, Lifted
from bregcore._kernels.parallel cimport Job, blocks_of, max_threads
from bregcore._kernels.product cimport TILE_STRIPS
from bregcore._kernels.sieve cimport Sieve
from bregcore._kernels.simd cimport LANES, count_bits, lowest_bit, prefetch, vd

cdef enum:
    CHUNK = 64  # rows per call of the form: as many as `Hits` has bits for
    BLOCK_VALUES = 1 << 13  # of stored rows, which stay in the L1 cache for all strips of a group
    POLL_VALUES = 1 << 17  # visited between two looks for Ctrl-C
    SUM_NANOSECONDS = 3  # to add up a vector, take the root and look at the result
    FULL_GROUP = 512  # queries: enough to make reading the rows cheap beside the arithmetic
    GROUP_BYTES = 1 << 24  # the most that a group's slots may take, which matters for huge k
    GROUP_VALUES = 1 << 23  # and the most in its queries, which matters for very wide rows
    # All slots of a group may measure their pending rows between two looks for Ctrl-C.
    SETTLING_NANOSECONDS = 100_000_000
    SLOW_PAIR_NANOSECONDS = 20_000  # from which a block of pairs would delay Ctrl-C
    WIDE = TILE_STRIPS * PACKET  # the lanes of the widest tile


cdef class Search(Job):

    cdef int _start(self, Collector collector, object lift, object order, intp group_size,
                    double nanoseconds) except -1:
        """Plan a task per `group_size` queries, taken in the given order (None for their own)."""
        cdef Group group
        cdef intp n_queries = collector.queries.n if order is None else len(order)
        self.collector, self.form = collector, collector.form
        self.queries, self.rows = collector.queries, collector.rows
        self.queries.n, self.order_array, self.order = n_queries, order, indices(order)
        cdef double pair = 1 + self.form.cost * self.rows.width
        group_size = min(group_size, max(GROUP_VALUES // self.rows.width, <intp>PACKET),
                         <intp>(SETTLING_NANOSECONDS / (collector.capacity * pair)))
        self.group_size = max(1, min(group_size, n_queries, GROUP_BYTES // collector.slot_bytes))
        self.n_lanes = blocks_of(self.group_size, PACKET) * PACKET
        self.n_groups = blocks_of(n_queries, self.group_size)
        self.block = blocks_of(BLOCK_VALUES, self.rows.width * 24) * 24  # whole tiles
        if type(lift) is Frame and self.n_groups > 1:  # or each would lift all the rows
            lift = Lifted.of(lift, collector.arrays[1], True)
        if lift is not None:
            self.sieve = Sieve(collector, lift, self.n_lanes, self.block)
        elif pair > SLOW_PAIR_NANOSECONDS:
            self.block = 1
        return self.plan(self.n_groups * collector.n_parts, nanoseconds,
                         <intp>self._lay_out(&group, NULL) + self.group_size * collector.slot_bytes
                         + self.n_lanes // PACKET * collector.bundle_bytes)

    cdef char* _lay_out(self, Group* group, char* memory) noexcept nogil:
        """Point the group's arrays into `memory`, vectors first, and return where they end."""
        cdef intp n = self.n_lanes
        group.packets = <vd*>memory
        group.limits = <double*>memory + n * self.rows.width * self.needs_packets
        cdef char* end = <char*>(group.limits + n)
        if self.sieve is not None:
            end = self.sieve.lay_out(&group.probes, end)
        group.slots = <Slot*>(end + -<size_t>end % sizeof(vd))
        group.bundles = <Bundle*>(group.slots + n)
        end = <char*>(group.bundles + n // PACKET)
        return end + -<size_t>end % sizeof(vd)

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef Group group
        cdef char* memory = self._lay_out(&group, <char*>self.scratch(thread))
        cdef char* slot_memory = memory + self.n_lanes // PACKET * self.collector.bundle_bytes
        cdef intp lane, query, first = index % self.n_groups * self.group_size
        group.count = min(self.group_size, self.queries.n - first)
        group.part, group.thread = index // self.n_groups, thread
        group.work = 0
        for lane in range(group.count if self.order else 0):
            prefetch(row_of(&self.queries, self.order[first + lane]).data)
        for lane in range(group.count):
            query = self.order[first + lane] if self.order else first + lane
            self.collector.open(&group.slots[lane], query, group.part,
                                slot_memory + lane * self.collector.slot_bytes)
        for lane from 0 <= lane < group.count by PACKET:
            self._open_bundle(&group, lane, memory + lane // PACKET * self.collector.bundle_bytes)
        if self.sieve is not None:
            self.sieve.lift(&group.probes, group.bundles, group.count)
        self.explore(&group)
        for lane from 0 <= lane < group.count by PACKET:
            self.collector.drain(&group.bundles[lane // PACKET])
        for lane in range(group.count):
            self.collector.close(&group.slots[lane])
        return 0

    cdef void _open_bundle(self, Group* group, intp first, char* memory) noexcept nogil:
        """Set up the packet that starts at this lane, once its slots are open."""
        cdef intp t, j, v, width = self.rows.width, count = min(group.count - first, <intp>PACKET)
        cdef Bundle* bundle = &group.bundles[first // PACKET]
        cdef vd* packet = group.packets + first // LANES * width
        cdef vd columns[LANES]
        cdef intp queries[PACKET]
        cdef Picks picks = rows_at(&self.queries, queries)
        bundle[0] = Bundle(group.slots + first, group.limits + first, (1 << count) - 1,
                           <vd*>memory, 0)
        for t in range(PACKET):
            bundle.limits[t] = bundle.slots[t].limit if t < count else NAN
            queries[t] = bundle.slots[min(t, count - 1)].query
        for v in range(2 if self.needs_packets else 0):
            for j from 0 <= j < width by LANES:
                transposed(&picks, v * LANES, count, j, columns)
                for t in range(min(<intp>LANES, width - j)):
                    packet[2 * (j + t) + v] = columns[t]
        self.collector.open_bundle(bundle, count)

    cdef int explore(self, Group* group) except -1 nogil:
        """Visit every row of the group's part."""
        cdef intp n_parts = self.collector.n_parts
        return self.sweep(group, self.rows.n * group.part // n_parts,
                          self.rows.n * (group.part + 1) // n_parts)

    cdef int sweep(self, Group* group, intp start, intp stop) except -1 nogil:
        """Visit a range of any length, a block at a time."""
        cdef intp lane, end
        while start < stop and not self.stopped:
            end = min(start + self.block, stop)
            if self.sieve is not None:
                self.sieve.visit(&group.probes, start, end)
            else:
                for lane from 0 <= lane < group.count by PACKET:
                    self._tile(group, lane, start, end)
            group.work += (end - start) * self.rows.width
            if group.work > POLL_VALUES:
                group.work = 0
                self.poll(group.thread)
            start = end
        return 0

    cdef int _measure(self, Group* group, intp lane, intp start, intp stop) except -1 nogil:
        """Run one query against a range by the direct form."""
        cdef double values[16 * CHUNK]
        cdef Slot* slot = &group.slots[lane]
        cdef intp t, count
        slot.limit = min(slot.limit, group.limits[lane])
        cdef double reach = sqrt(slot.limit) if self.form.rooted else slot.limit
        while start < stop:
            count = min(16 * CHUNK, stop - start)
            self.form.measure(repeated(&self.queries, slot.query), rows_from(&self.rows, start),
                              count, values)
            for t in range(count):
                if (values[t] <= min(slot.worst.value, reach)
                        and not passed_over(self.collector, slot, start + t)):
                    self.collector.accept(slot, start + t, values[t])
            start += count
        self.collector.tighten(slot)
        group.limits[lane] = slot.limit
        return 0

    cdef int _tile(self, Group* group, intp lane, intp start, intp stop) except -1 nogil:
        """Run the packet that starts at this lane against a range, with no lift."""
        cdef vd values[2 * CHUNK]
        cdef Bundle* bundle = &group.bundles[lane // PACKET]
        cdef unsigned lanes = bundle.lanes
        cdef int n_vectors = 1 + (lanes >> LANES != 0)
        cdef intp t, count, width = self.rows.width
        cdef Hits hits = Hits(&values[0], &values[0], start, 0)
        # A tile costs a vector per column; the direct form, a vector per LANES columns and a sum.
        cdef double vector = LANES * self.form.cost / 2
        cdef double by_rows = count_bits(lanes) * (blocks_of(width, LANES) * vector
                                                   + <double>SUM_NANOSECONDS)
        if not (self.form.columnwise and self.needs_packets
                and width * n_vectors * vector < by_rows):
            while lanes:
                self._measure(group, lane + lowest_bit(lanes), start, stop)
                lanes &= lanes - 1
            return 0
        while hits.start < stop:
            count, hits.rows = min(CHUNK, stop - hits.start), 0
            self.form.tile(group.packets + lane // LANES * width, n_vectors,
                           rows_from(&self.rows, hits.start), count, values)
            for t in range(count):
                hits.rows |= <uint64_t>(lanes_reached(bundle, values + 2 * t) != 0) << t
            if hits.rows:
                self.collector.sift(bundle, &hits)
            hits.start += count
        return 0


def scan(Collector collector, lift):
    """Offer every stored row to every query. `lift` is those rows `Lifted`, a `Frame`, or None."""
    cdef Search search = Search()
    cdef intp n = collector.queries.n, width = collector.rows.width
    cdef intp threads = blocks_of(max_threads(), collector.n_parts)  # for each part
    cdef intp rounds = max(blocks_of(n, threads * FULL_GROUP), 1 + (threads > 1))  # a group each
    cdef intp size = max(blocks_of(n, rounds * threads * WIDE), 1) * WIDE
    if n < threads * size:
        size = blocks_of(n, threads * PACKET) * PACKET
    # Tiles spare each pair its sum, but a query must first be transposed, and what it finds is
    # measured again.
    cdef double pair = <double>SUM_NANOSECONDS + collector.form.cost * width
    search.needs_packets = lift is None and collector.form.columnwise and (
        collector.rows.n * SUM_NANOSECONDS > width + 2 * collector.wanted * pair)
    cdef double column = n * collector.form.cost if lift is None else 0.01 * max(n, <intp>PACKET)
    search._start(collector, lift, None, size, 1000 * n + collector.rows.n * width * column)
    search.run()
