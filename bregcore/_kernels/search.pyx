"""The filter-and-refine engine: groups of queries, a lane each, against ranges of stored rows.

`visit` runs one range through the best filter there is, and offers what passes to the collector:

    a float32 lift     if the stored rows come lifted
    float64 tiles      else if the form goes column by column, and there are queries to fill lanes
    the direct form    otherwise

`scan` visits every row. A tree overrides `explore` to visit fewer.
"""

from libc.math cimport NAN, fabs

from bregcore._kernels.arrays cimport (
    Row, entry, floats, indices, intp, repeated, row_of, rows_from)
from bregcore._kernels.collect cimport Collector, Slot, passed_over
from bregcore._kernels.form cimport PACKET
from bregcore._kernels.lift cimport Estimate, Lifted
from bregcore._kernels.parallel cimport Job, blocks_of, max_threads
from bregcore._kernels.product cimport TILE_ROWS, TILE_SIZE, TILE_STRIPS, subtract_products
from bregcore._kernels.simd cimport (
    LANES, at_most_f, bits_f, count_bits, load_f, lowest_bit, splat_f, vd, vf, vmin_f)

cdef enum:
    CHUNK = 64  # rows per call of the form
    NARROW_ROWS = 8  # per tile of a single strip: enough sums in flight to hide their latency
    BLOCK_VALUES = 1 << 13  # of stored rows, which stay in the L1 cache for all strips of a group
    POLL_VALUES = 1 << 17  # visited between two looks for Ctrl-C
    SUM_COST = 2  # of adding up a vector, in vector operations
    MOST_QUERIES = 128  # in a group; this many make reading the rows cheap beside the arithmetic
    GROUP_BYTES = 1 << 24  # the most that a group's slots may take, which matters for huge k


cdef class Search(Job):

    cdef int _start(self, Collector collector, Lifted lifted, object order, intp group_size,
                    double nanoseconds) except -1:
        """Plan a task per `group_size` queries, taken in the given order (None for their own)."""
        cdef Group group
        cdef intp n_queries = collector.queries.n if order is None else len(order)
        self.collector, self.form, self.lifted = collector, collector.form, lifted
        self.queries, self.rows = collector.queries, collector.rows
        self.queries.n, self.order_array, self.order = n_queries, order, indices(order)
        self.group_size = max(1, min(group_size, n_queries, GROUP_BYTES // collector.slot_bytes))
        self.n_lanes = blocks_of(self.group_size, PACKET) * PACKET
        self.n_groups = blocks_of(n_queries, self.group_size)
        self.block = blocks_of(BLOCK_VALUES, self.rows.width * 24) * 24  # whole tiles
        self.needs_packets |= lifted is None and self.form.columnwise
        if lifted is not None:
            self.frame = lifted.frame
            self.vectors, self.shares = floats(lifted.vectors), floats(lifted.shares)
            self.lower_scale = self.form.low * self.frame.unit / (1 + self.frame.gamma)
            self.upper_scale = self.form.high * self.frame.unit / (1 - self.frame.gamma)
        return self.plan(self.n_groups * collector.n_parts, nanoseconds,
                         <intp>self._lay_out(&group, NULL) + self.group_size * collector.slot_bytes)

    cdef char* _lay_out(self, Group* group, char* memory) noexcept nogil:
        """Point the group's arrays into `memory`, vectors first, and return where they end."""
        cdef intp n = self.n_lanes, m = 0 if self.frame is None else self.frame.lifted_width
        group.packets = <vd*>memory
        group.strips = <vf*>(<double*>memory + n * self.rows.width * self.needs_packets)
        group.thresholds = <float*>group.strips + n * m
        group.limits = <double*>(group.thresholds + n)
        group.shares = <Estimate*>(group.limits + n)
        group.slots = <Slot*>(group.shares + n)
        group.buffer = <double*>(group.slots + n)
        group.active = <unsigned*>(group.buffer + (m and self.frame.buffer_size))
        return <char*>(group.active + n)

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef Group group
        cdef char* memory = self._lay_out(&group, <char*>self.scratch(thread))
        cdef intp lane, query, first = index % self.n_groups * self.group_size
        group.count = min(self.group_size, self.queries.n - first)
        group.part, group.thread, group.work = index // self.n_groups, thread, 0
        for lane in range(group.count):
            query = self.order[first + lane] if self.order else first + lane
            self.collector.open(&group.slots[lane], query, group.part,
                                memory + lane * self.collector.slot_bytes)
            self._load(&group, lane, query)
            _refresh(self, &group, lane)
        _pad(self, &group)
        self.explore(&group)
        for lane in range(group.count):
            self.collector.close(&group.slots[lane])
        return 0

    cdef void _load(self, Group* group, intp lane, intp query) noexcept nogil:
        cdef Row row = row_of(&self.queries, query)
        cdef intp j, width = self.rows.width
        cdef double* packet = <double*>group.packets + _lane_start(lane, width)
        cdef float* strip
        if self.needs_packets:
            for j in range(width):
                packet[j * PACKET] = entry(row, j)
        if self.frame is not None:
            group.shares[lane] = self.frame.encode(row, not self.lifted.second, group.buffer)
            strip = <float*>group.strips + _lane_start(lane, self.frame.lifted_width)
            for j in range(self.frame.lifted_width):
                strip[j * PACKET] = <float>group.buffer[j]

    cdef int explore(self, Group* group) except -1 nogil:
        """Visit every row of the group's part."""
        cdef intp n_parts = self.collector.n_parts
        return self.sweep(group, self.rows.n * group.part // n_parts,
                          self.rows.n * (group.part + 1) // n_parts)

    cdef int sweep(self, Group* group, intp start, intp stop) except -1 nogil:
        """Visit a range of any length, a block at a time."""
        while start < stop and not self.stopped:
            self.visit(group, start, min(start + self.block, stop))
            group.work += min(self.block, stop - start) * self.rows.width
            if group.work > POLL_VALUES:
                group.work = 0
                self.poll(group.thread)
            start += self.block
        return 0

    cdef int visit(self, Group* group, intp start, intp stop) except -1 nogil:
        cdef intp lane = 0, done
        while lane < group.count:
            if not group.active[lane // PACKET]:
                pass
            elif self.frame is None:
                self._tile(group, lane, start, stop)
            elif _fills_wide_tile(group, lane):
                done = _filter(self, group, lane, TILE_STRIPS, TILE_ROWS, start, stop)
                _filter(self, group, lane, TILE_STRIPS, 1, done, stop)
                lane += (TILE_STRIPS - 1) * PACKET
            else:
                done = _filter(self, group, lane, 1, NARROW_ROWS, start, stop)
                _filter(self, group, lane, 1, 1, done, stop)
            lane += PACKET
        return 0

    cdef int measure(self, Group* group, intp lane, intp start, intp stop) except -1 nogil:
        """Run one query against a range by the direct form."""
        cdef double values[16 * CHUNK]
        cdef Slot* slot = &group.slots[lane]
        cdef intp t, count
        while start < stop:
            count = min(16 * CHUNK, stop - start)
            self.form.measure(repeated(&self.queries, slot.query), rows_from(&self.rows, start),
                              count, values)
            for t in range(count):
                if (values[t] <= slot.worst.value
                        and not passed_over(self.collector, slot, start + t)):
                    self.collector.accept(slot, start + t, values[t])
            start += count
        _refresh(self, group, lane)
        return 0

    cdef int _tile(self, Group* group, intp lane, intp start, intp stop) except -1 nogil:
        """Run the packet that starts at this lane against a range, with no lift."""
        cdef vd values[2 * CHUNK]
        cdef unsigned lanes = group.active[lane // PACKET]
        cdef int n_vectors = 1 + (lanes >> LANES != 0)
        cdef intp count, width = self.rows.width
        # A tile costs a vector per column; the direct form, a vector and a sum per LANES columns.
        if not self.form.columnwise or (
                count_bits(lanes) * (blocks_of(width, LANES) + SUM_COST) <= width * n_vectors):
            while lanes:
                self.measure(group, lane + lowest_bit(lanes), start, stop)
                lanes &= lanes - 1
            return 0
        while start < stop:
            count = min(CHUNK, stop - start)
            self.form.tile(group.packets + lane // LANES * width, n_vectors,
                           rows_from(&self.rows, start), count, values)
            self.collector.sift(group.slots + lane, group.limits + lane, lanes, values, start,
                                count)
            start += count
        return 0


def scan(Collector collector, Lifted lifted):
    """Offer every stored row to every query. `lifted` holds the stored rows' lift, or is None."""
    cdef Search search = Search()
    cdef intp n = collector.queries.n, wide = TILE_STRIPS * PACKET, threads = max_threads()
    cdef intp size = min(MOST_QUERIES, max(n // (8 * threads * wide), 1) * wide)
    if n * collector.n_parts < threads * size:
        size = blocks_of(n * collector.n_parts, threads * PACKET) * PACKET
    cdef double column_cost = collector.form.cost if lifted is None else 0.01
    search._start(collector, lifted, None, size,
                  n * (1000 + collector.rows.n * collector.rows.width * column_cost))
    search.run()


cdef inline intp _lane_start(intp lane, intp width) noexcept nogil:
    return (lane - lane % PACKET) * width + lane % PACKET


cdef void _pad(Search search, Group* group) noexcept nogil:
    cdef intp lane, j, width = search.rows.width
    cdef intp m = 0 if search.frame is None else search.frame.lifted_width
    cdef double* packets = <double*>group.packets
    for lane from 0 <= lane < group.count by PACKET:
        group.active[lane // PACKET] = (1 << min(group.count - lane, <intp>PACKET)) - 1
    for lane in range(group.count, blocks_of(group.count, PACKET) * PACKET):
        group.limits[lane], group.thresholds[lane] = NAN, NAN
        for j in range(width * search.needs_packets):
            packets[_lane_start(lane, width) + j * PACKET] = (
                packets[_lane_start(group.count - 1, width) + j * PACKET])
        for j in range(m):
            (<float*>group.strips)[_lane_start(lane, m) + j * PACKET] = 0


cdef inline bint _fills_wide_tile(const Group* group, intp lane) noexcept nogil:
    cdef intp s
    for s in range(TILE_STRIPS):
        if lane + s * PACKET >= group.count or not group.active[lane // PACKET + s]:
            return False
    return True


cdef inline void _refresh(Search search, Group* group, intp lane) noexcept nogil:
    """Carry a slot's limit over to the group's vectors."""
    cdef double threshold
    group.limits[lane] = group.slots[lane].limit
    if search.frame is not None:
        threshold = (group.limits[lane] / search.lower_scale
                     - (group.shares[lane].offset - group.shares[lane].slack))
        # Rounded up on the way to float32. Past the ceiling lie only the infinite rows.
        group.thresholds[lane] = <float>min(threshold + 2e-7 * fabs(threshold) + 1e-37,
                                            search.frame.ceiling)


cdef inline intp _filter(Search search, Group* group, intp lane, int n_strips, int n_rows,
                         intp start, intp stop) except -1 nogil:
    """Run whole tiles of this shape from `start` on, and return the first row left over."""
    cdef vf sums[TILE_SIZE]
    cdef vf spilled[TILE_SIZE]
    cdef vf least
    cdef intp m = search.frame.lifted_width
    cdef const vf* strips = group.strips + lane // PACKET * m
    cdef const float* shares
    cdef unsigned hits
    cdef int r, s
    while start + n_rows <= stop:
        shares = search.shares + 2 * start
        for r in range(n_rows):
            for s in range(n_strips):
                sums[r * n_strips + s] = splat_f(shares[2 * r] - shares[2 * r + 1])
        subtract_products(sums, strips, n_strips, search.vectors + start * m, n_rows, m)
        hits = 0
        for s in range(n_strips):
            least = sums[s]
            for r in range(1, n_rows):
                least = vmin_f(least, sums[r * n_strips + s])
            hits |= bits_f(at_most_f(least, load_f(group.thresholds + lane + s * PACKET)))
        if hits:
            for s in range(n_rows * n_strips):
                spilled[s] = sums[s]
            _offer_tile(search, group, lane, n_strips, n_rows, start, spilled)
        start += n_rows
    return start


cdef int _offer_tile(Search search, Group* group, intp first_lane, int n_strips, int n_rows,
                     intp start, const vf* sums) except -1 nogil:
    cdef unsigned long long hits
    cdef intp hit, lane
    cdef double value, slack
    cdef int r, s
    for r in range(n_rows):
        hits = 0
        for s in range(n_strips):
            hits |= <unsigned long long>(group.active[first_lane // PACKET + s] & bits_f(at_most_f(
                sums[r * n_strips + s], load_f(group.thresholds + first_lane + s * PACKET))
            )) << s * PACKET
        while hits:
            hit = lowest_bit(hits)
            hits &= hits - 1
            lane = first_lane + hit
            value = (<const float*>sums)[r * n_strips * PACKET + hit] + group.shares[lane].offset
            slack = group.shares[lane].slack  # the stored row's slack is already taken off
            search.collector.offer(
                &group.slots[lane], start + r, (value - slack) * search.lower_scale,
                (value + slack + 2 * search.shares[2 * (start + r) + 1]) * search.upper_scale)
            _refresh(search, group, lane)
    return 0
