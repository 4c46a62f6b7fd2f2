"""The filter-and-refine engine: groups of queries, a lane each, against ranges of stored rows.

`visit` runs one range through the best filter there is, and offers what passes to the collector:

    an int16 lift      if the stored rows come lifted and wide, and its error is small by the limits
    a float32 lift     else if they come lifted
    float64 tiles      else if the form goes column by column, and there are queries to fill lanes
    the direct form    otherwise

`scan` visits every row. A tree overrides `explore` to visit fewer.
"""

from libc.math cimport NAN, sqrt
from libc.stdint cimport int32_t, uint64_t

from bregcore._kernels.arrays cimport (
    Row, entry, floats, indices, intp, repeated, row_of, rows_from)
from bregcore._kernels.collect cimport Bundle, Collector, Hits, Slot, lanes_reached, passed_over
from bregcore._kernels.form cimport PACKET
from bregcore._kernels.lift cimport Estimate, Lifted
from bregcore._kernels.parallel cimport Job, blocks_of, max_threads
from bregcore._kernels.product cimport TILE_ROWS, TILE_SIZE, TILE_STRIPS, subtract_products
from bregcore._kernels.quantize cimport (
    STEPS, norm_bound, pair_products, pairs_for, quantize, relative_error)
from bregcore._kernels.simd cimport (
    LANES, at_most, at_most_f, bits, bits_f, count_bits, load, load_f, lowest_bit, narrow,
    prefetch, splat, splat_f, to_floats, vabs, vd, vf, vi, vmin, vmin_f, where_f, widen)

cdef enum:
    CHUNK = 64  # rows per call of the form: as many as `Hits` has bits for
    NARROW_ROWS = 8  # per tile of a single strip: enough sums in flight to hide their latency
    BLOCK_VALUES = 1 << 13  # of stored rows, which stay in the L1 cache for all strips of a group
    POLL_VALUES = 1 << 17  # visited between two looks for Ctrl-C
    SUM_NANOSECONDS = 3  # to add up a vector, take the root and look at the result
    MOST_QUERIES = 256  # in a group; this many make reading the rows cheap beside the arithmetic
    GROUP_BYTES = 1 << 24  # the most that a group's slots may take, which matters for huge k
    GROUP_VALUES = 1 << 23  # and the most in its queries, which matters for very wide rows
    SLOW_PAIR_NANOSECONDS = 20_000  # from which a block of pairs would delay Ctrl-C
    WIDE = TILE_STRIPS * PACKET  # the lanes of the widest tile
    SHARPNESS = 12  # int16 is used while its error is this many times below the least limit
    RESPITE = 16  # visits in float32 after one where it was not, so that asking costs little


cdef class Search(Job):

    cdef int _start(self, Collector collector, Lifted lifted, object order, intp group_size,
                    double nanoseconds) except -1:
        """Plan a task per `group_size` queries, taken in the given order (None for their own)."""
        cdef Group group
        cdef intp n_queries = collector.queries.n if order is None else len(order)
        self.collector, self.form, self.lifted = collector, collector.form, lifted
        self.queries, self.rows = collector.queries, collector.rows
        self.queries.n, self.order_array, self.order = n_queries, order, indices(order)
        group_size = min(group_size, max(GROUP_VALUES // self.rows.width, <intp>PACKET))
        self.group_size = max(1, min(group_size, n_queries, GROUP_BYTES // collector.slot_bytes))
        self.n_lanes = blocks_of(self.group_size, PACKET) * PACKET
        self.n_groups = blocks_of(n_queries, self.group_size)
        self.block = blocks_of(BLOCK_VALUES, self.rows.width * 24) * 24  # whole tiles
        self.slow = self.rows.width * self.form.cost > SLOW_PAIR_NANOSECONDS
        if self.slow and lifted is None:
            self.block = 1
        self.needs_packets |= lifted is None and self.form.columnwise
        if lifted is not None:
            self.frame = lifted.frame
            self.vectors, self.shares = floats(lifted.vectors), floats(lifted.shares)
            self.lower_scale = self.form.low * self.frame.unit / (1 + self.frame.gamma)
            self.upper_scale = self.form.high * self.frame.unit / (1 - self.frame.gamma)
            if self.group_size >= WIDE:
                self.n_pairs = pairs_for(self.frame.lifted_width)
                self.pair_error = relative_error(self.frame.lifted_width)
        return self.plan(self.n_groups * collector.n_parts, nanoseconds,
                         <intp>self._lay_out(&group, NULL) + self.group_size * collector.slot_bytes
                         + self.n_lanes // PACKET * collector.bundle_bytes)

    cdef char* _lay_out(self, Group* group, char* memory) noexcept nogil:
        """Point the group's arrays into `memory`, vectors first, and return where they end."""
        cdef intp n = self.n_lanes, m = 0 if self.frame is None else self.frame.lifted_width
        group.packets = <vd*>memory
        group.strips = <vf*>(<double*>memory + n * self.rows.width * self.needs_packets)
        group.pair_strips = <int32_t*>group.strips + n * m
        group.norms = <float*>group.pair_strips + n * self.n_pairs
        group.thresholds = group.norms + n
        group.limits = <double*>(group.thresholds + n)
        group.least_offsets, group.greatest_offsets = group.limits + n, group.limits + 2 * n
        group.slots = <Slot*>(group.limits + 3 * n)
        group.bundles = <Bundle*>(group.slots + n)
        group.buffer = <double*>(group.bundles + n // PACKET)
        group.row_pairs = <int32_t*>(group.buffer + (m and self.frame.buffer_size))
        cdef char* end = <char*>(group.row_pairs + self.block * self.n_pairs)
        return end + -<size_t>end % sizeof(vd)

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef Group group
        cdef char* memory = self._lay_out(&group, <char*>self.scratch(thread))
        cdef char* slot_memory = memory + self.n_lanes // PACKET * self.collector.bundle_bytes
        cdef intp lane, query, first = index % self.n_groups * self.group_size
        group.count = min(self.group_size, self.queries.n - first)
        group.part, group.thread = index // self.n_groups, thread
        group.work = group.respite = 0
        for lane in range(group.count if self.order else 0):
            prefetch(row_of(&self.queries, self.order[first + lane]).data)
        for lane in range(group.count):
            query = self.order[first + lane] if self.order else first + lane
            self.collector.open(&group.slots[lane], query, group.part,
                                slot_memory + lane * self.collector.slot_bytes)
            self._load(&group, lane, query)
        _pad(self, &group)
        for lane from 0 <= lane < group.count by PACKET:
            self._open_bundle(&group, lane, memory + lane // PACKET * self.collector.bundle_bytes)
        self.explore(&group)
        for lane from 0 <= lane < group.count by PACKET:
            self.collector.drain(&group.bundles[lane // PACKET])
        for lane in range(group.count):
            self.collector.close(&group.slots[lane])
            if self.slow:
                self.poll(thread)
                if self.stopped:
                    break
        return 0

    cdef void _load(self, Group* group, intp lane, intp query) noexcept nogil:
        cdef Row row = row_of(&self.queries, query)
        cdef intp j, width = self.rows.width
        cdef double* packet = <double*>group.packets + _lane_start(lane, width)
        cdef float* strip
        cdef Estimate share
        group.limits[lane] = group.slots[lane].limit
        if self.needs_packets:
            for j in range(width):
                packet[j * PACKET] = entry(row, j)
        if self.frame is not None:
            share = self.frame.encode(row, not self.lifted.second, group.buffer)
            group.least_offsets[lane] = share.offset - share.slack
            group.greatest_offsets[lane] = share.offset + share.slack
            strip = <float*>group.strips + _lane_start(lane, self.frame.lifted_width)
            for j in range(self.frame.lifted_width):
                strip[j * PACKET] = <float>group.buffer[j]
        if self.n_pairs:
            _load_pairs(self, group, lane)

    cdef void _open_bundle(self, Group* group, intp lane, char* memory) noexcept nogil:
        cdef intp count = min(group.count - lane, <intp>PACKET)
        cdef Bundle* bundle = &group.bundles[lane // PACKET]
        bundle[0] = Bundle(group.slots + lane, group.limits + lane, (1 << count) - 1,
                           <vd*>memory, 0)
        self.collector.open_bundle(bundle, count)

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
        cdef intp lane, done
        for lane from 0 <= lane < group.count by PACKET:
            if not group.bundles[lane // PACKET].lanes:
                continue
            if self.frame is None:
                self._tile(group, lane, start, stop)
            else:
                _refresh(self, group, lane)
        lane, group.row_norm = 0, 0
        while lane < group.count and self.frame is not None:
            if _fills_wide_tile(group, lane):
                if self.n_pairs and _pairs_serve(self, group, lane, start, stop):
                    done = _filter(self, group, lane, TILE_STRIPS, TILE_ROWS, True, start, stop)
                else:
                    done = _filter(self, group, lane, TILE_STRIPS, TILE_ROWS, False, start, stop)
                _filter(self, group, lane, TILE_STRIPS, 1, False, done, stop)
                lane += WIDE - PACKET
            elif group.bundles[lane // PACKET].lanes:
                done = _filter(self, group, lane, 1, NARROW_ROWS, False, start, stop)
                _filter(self, group, lane, 1, 1, False, done, stop)
            lane += PACKET
        return 0

    cdef int measure(self, Group* group, intp lane, intp start, intp stop) except -1 nogil:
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
        if not self.form.columnwise or width * n_vectors * vector >= count_bits(lanes) * (
                blocks_of(width, LANES) * vector + SUM_NANOSECONDS):
            while lanes:
                self.measure(group, lane + lowest_bit(lanes), start, stop)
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


def scan(Collector collector, Lifted lifted):
    """Offer every stored row to every query. `lifted` holds the stored rows' lift, or is None."""
    cdef Search search = Search()
    cdef intp n = collector.queries.n, threads = max_threads()
    cdef intp rounds = max(blocks_of(n, threads * MOST_QUERIES), 2)  # of a group on every thread
    cdef intp size = max(blocks_of(n, rounds * threads * WIDE), 1) * WIDE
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
    for lane in range(group.count, blocks_of(group.count, PACKET) * PACKET):
        group.limits[lane] = group.least_offsets[lane] = group.greatest_offsets[lane] = NAN
        for j in range(width * search.needs_packets):
            packets[_lane_start(lane, width) + j * PACKET] = (
                packets[_lane_start(group.count - 1, width) + j * PACKET])
        for j in range(m):
            (<float*>group.strips)[_lane_start(lane, m) + j * PACKET] = 0
        if search.n_pairs:
            _load_pairs(search, group, lane)


cdef void _load_pairs(Search search, Group* group, intp lane) noexcept nogil:
    """Round a lane of the strips to int16. `row_pairs` is still free, and serves as a buffer."""
    cdef intp j, m = search.frame.lifted_width, h = search.n_pairs
    cdef float* vector = <float*>group.row_pairs + h
    for j in range(m):
        vector[j] = (<float*>group.strips)[_lane_start(lane, m) + j * PACKET]
    group.norms[lane] = norm_bound(vector, 1, m)
    quantize(vector, 1, m, group.norms[lane], group.row_pairs)
    if m % 2:
        group.row_pairs[0] &= 0xffff
    for j in range(h):
        group.pair_strips[_lane_start(lane, h) + j * PACKET] = group.row_pairs[j]


cdef bint _pairs_serve(Search search, Group* group, intp first, intp start,
                       intp stop) noexcept nogil:
    """Whether int16 is sharp enough for the wide tile at this lane. If so, the rows are rounded."""
    cdef intp lane, m = search.frame.lifted_width
    cdef const float* vectors = search.vectors + start * m
    if group.respite and not group.row_norm:
        group.respite -= first == 0
        return False
    cdef float norm = group.row_norm or norm_bound(vectors, stop - start, m)
    cdef double least_limit = SHARPNESS * search.pair_error * norm * search.lower_scale
    for lane from first <= lane < first + WIDE by LANES:
        # A pole makes the error infinite, which no limit excuses. Unused lanes hold NaN.
        if bits(at_most(load(group.limits + lane), widen(group.norms + lane) * least_limit)):
            group.respite = RESPITE
            return False
    if not group.row_norm:
        quantize(vectors, stop - start, m, norm, group.row_pairs)
    group.row_norm, group.respite = norm, 0
    return True


cdef inline bint _fills_wide_tile(const Group* group, intp lane) noexcept nogil:
    cdef intp s
    for s in range(TILE_STRIPS):
        if lane + s * PACKET >= group.count or not group.bundles[lane // PACKET + s].lanes:
            return False
    return True


cdef inline void _refresh(Search search, Group* group, intp first) noexcept nogil:
    """Carry the limits of the packet that starts at this lane over to its thresholds."""
    cdef float* thresholds = group.thresholds + first
    cdef unsigned lane, lanes = group.bundles[first // PACKET].lanes
    cdef intp at
    cdef vd threshold
    for at from first <= at < first + PACKET by LANES:
        threshold = (load(group.limits + at) / splat(search.lower_scale)
                     - load(group.least_offsets + at))
        # Rounded up on the way to float32. Past the ceiling lie only the infinite rows.
        narrow(group.thresholds + at,
               vmin(splat(search.frame.ceiling), threshold + 2e-7 * vabs(threshold) + 1e-37))
    for lane in range(PACKET):
        thresholds[lane] = thresholds[lane] if lanes >> lane & 1 else <float>NAN


cdef inline intp _filter(Search search, Group* group, intp lane, int n_strips, int n_rows,
                         bint in_pairs, intp start, intp stop) except -1 nogil:
    """Run whole tiles of this shape from `start` on, and return the first row left over."""
    cdef vf sums[TILE_SIZE]
    cdef vf spilled[TILE_SIZE]
    cdef vi products[TILE_SIZE]
    cdef vf units[TILE_STRIPS]
    cdef vf errors[TILE_STRIPS]
    cdef vf least
    cdef intp m = search.frame.lifted_width, h = search.n_pairs
    cdef const int32_t* pairs = group.row_pairs
    cdef const vf* strips = group.strips + lane // PACKET * m
    cdef const float* vectors = search.vectors
    cdef const float* shares = search.shares
    cdef unsigned reached
    cdef int r, s
    for s in range(n_strips):
        errors[s] = splat_f(0)
        if in_pairs:
            units[s] = load_f(group.norms + lane + s * PACKET) * splat_f(group.row_norm)
            errors[s] = units[s] * splat_f(search.pair_error)
            units[s] *= splat_f(1.0 / STEPS / STEPS)
    while start + n_rows <= stop:
        if in_pairs:
            pair_products(products, <vi*>group.pair_strips + lane // PACKET * h, n_strips, pairs,
                          n_rows, h, vectors + (start + search.block) * m)
            pairs += n_rows * h
        for r in range(n_rows):
            for s in range(n_strips):
                sums[r * n_strips + s] = splat_f(shares[2 * (start + r)]
                                                 - shares[2 * (start + r) + 1])
                if in_pairs:
                    sums[r * n_strips + s] -= units[s] * to_floats(products[r * n_strips + s])
        if not in_pairs:
            subtract_products(sums, strips, n_strips, vectors + start * m, n_rows, m)
        reached = 0
        for s in range(n_strips):
            least = sums[s]
            for r in range(1, n_rows):
                least = vmin_f(least, sums[r * n_strips + s])
            least -= errors[s]
            reached |= (bits_f(at_most_f(least, load_f(group.thresholds + lane + s * PACKET)))
                        != 0) << s
        if reached:
            for s in range(n_strips):
                for r in range(n_rows):
                    spilled[s * n_rows + r] = sums[r * n_strips + s] - errors[s]
            while reached:
                s = lowest_bit(reached)
                reached &= reached - 1
                _sift_strip(search, group, lane + s * PACKET, start, n_rows, spilled + s * n_rows,
                            <float*>(errors + s))
        start += n_rows
    return start


cdef int _sift_strip(Search search, Group* group, intp lane, intp start, int n_rows,
                     vf* sums, const float* errors) except -1 nogil:
    """Turn one packet's sums into bounds on the raw form, and hand them to the collector."""
    cdef vd lowers[2 * NARROW_ROWS]
    cdef vd uppers[2 * NARROW_ROWS]
    cdef Hits hits = Hits(&lowers[0], &uppers[0], start, 0)
    cdef vf thresholds = load_f(group.thresholds + lane)
    cdef vd value
    cdef intp t, v
    for t in range(n_rows):
        hits.rows |= (bits_f(at_most_f(sums[t], thresholds)) != 0) << t
    cdef uint64_t rows = hits.rows
    while rows:
        t = lowest_bit(rows)
        rows &= rows - 1
        sums[t] = where_f(at_most_f(sums[t], thresholds), sums[t], splat_f(NAN))
        for v in range(2):
            value = widen(<float*>(sums + t) + v * LANES)  # less the row's slack and the errors
            lowers[2 * t + v] = (
                value + load(group.least_offsets + lane + v * LANES)) * search.lower_scale
            value += 2 * (widen(errors + v * LANES) + <double>search.shares[2 * (start + t) + 1])
            uppers[2 * t + v] = (
                value + load(group.greatest_offsets + lane + v * LANES)) * search.upper_scale
    search.collector.sift(&group.bundles[lane // PACKET], &hits)
    _refresh(search, group, lane)
    return 0
