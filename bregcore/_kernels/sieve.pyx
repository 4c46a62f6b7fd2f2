"""The lifted filter: a group of queries against a block of stored rows, a tile at a time.

A tile is a few strips of queries times a few rows. Its float32 sums stay in registers, and only a
strip with a sum under its threshold goes on to the collector, with bounds on the raw form.

Where queries fill the widest tile, the sums are first taken in int16, and only the pairs that pass
are taken again in float32. If too many pass for that to pay, float32 takes over for a while.
"""

from libc.math cimport INFINITY, NAN
from libc.stdint cimport int16_t, int32_t, uint64_t
from libc.string cimport memset

from bregcore._kernels.arrays cimport floats, intp, rows_at
from bregcore._kernels.collect cimport Bundle, Collector, Hits
from bregcore._kernels.form cimport PACKET
from bregcore._kernels.lift cimport Estimate, Lifted
from bregcore._kernels.parallel cimport blocks_of
from bregcore._kernels.product cimport TILE_ROWS, TILE_SIZE, TILE_STRIPS, subtract_products
from bregcore._kernels.quantize cimport (
    GREATEST_OFFSET, GREATEST_SUM, LEAST_OFFSET, add_products, greatest_size, pairs_for,
    query_step, round_rows, round_strip, row_steps)
from bregcore._kernels.simd cimport (
    LANES, at_most_f, bits_f, count_bits, load, load_f, lowest_bit, narrow, splat, splat_f, splat_i,
    store_f, total, vabs, vd, vf, vi, vmin, vmin_f, where_f, widen, widen_part)

cdef enum:
    WIDE = TILE_STRIPS * PACKET
    NARROW_ROWS = 8  # per tile of a single strip: enough sums in flight to hide their latency
    LONGEST_RESPITE = 64  # visits; each failure of int16 doubles the wait, and a success halves it
    DOT_CYCLES = 10  # to add up a vector; a strip takes half a cycle a column, however empty
    FEWEST_TO_ROUND = 4 * TILE_ROWS  # rows in a visit


cdef class Sieve:
    """For groups of up to `n_lanes` queries, and visits of up to `block` rows."""

    def __init__(self, Collector collector, Lifted lifted, intp n_lanes, intp block):
        self.collector, self.lifted, self.frame = collector, lifted, lifted.frame
        self.vectors, self.shares = floats(lifted.vectors), floats(lifted.shares)
        self.m, self.n_lanes, self.block = self.frame.lifted_width, n_lanes, block
        self.n_pairs = pairs_for(self.m) if n_lanes >= WIDE else 0
        self.lower_scale = collector.form.low * self.frame.unit / (1 + self.frame.gamma)
        self.upper_scale = collector.form.high * self.frame.unit / (1 - self.frame.gamma)

    cdef char* lay_out(self, Probes* probes, char* memory) noexcept nogil:
        """Point the arrays into `memory`, vectors first, and return where they end."""
        cdef intp n = self.n_lanes, n_rounded = self.block if self.n_pairs else 0
        probes.strips = <vf*>memory
        probes.vectors = <float*>memory + n * self.m
        probes.thresholds = probes.vectors + n * self.m
        probes.errors = probes.thresholds + n
        probes.pair_strips = <vi*>(probes.errors + n)
        probes.least_offsets = <double*>(probes.pair_strips + n // PACKET * self.n_pairs)
        probes.greatest_offsets = probes.least_offsets + n
        probes.buffer = probes.greatest_offsets + n
        probes.row_offsets = <int32_t*>(probes.buffer + self.frame.batch * self.frame.buffer_size)
        probes.respites = <Respite*>(probes.row_offsets + n_rounded)
        probes.row_values = <int16_t*>(probes.respites + n // WIDE)
        return <char*>(probes.row_values + n_rounded * self.m + 1)

    cdef void lift(self, Probes* probes, Bundle* bundles, intp count) noexcept nogil:
        """Lift the queries of these bundles, which have `count` open slots in all."""
        cdef intp lane
        probes.bundles, probes.count, probes.scale = bundles, count, 0
        for lane from 0 <= lane < count by PACKET:
            _load_strip(self, probes, lane, min(count - lane, <intp>PACKET))
        if self.n_pairs and count > WIDE - PACKET:
            _round_queries(self, probes)

    cdef int visit(self, Probes* probes, intp start, intp stop) except -1 nogil:
        """Offer the collector those of these rows that may matter to a lane that takes part."""
        cdef intp lane
        for lane from 0 <= lane < probes.count by PACKET:
            if probes.bundles[lane // PACKET].lanes:
                _refresh(self, probes, lane)
        lane, probes.product_scale = 0, 0
        while lane < probes.count:
            if _fills_wide_tile(probes, lane):
                self._run_wide(probes, lane, _try_int16(self, probes, lane, start, stop), stop)
                lane += WIDE - PACKET
            elif probes.bundles[lane // PACKET].lanes:
                self._run_strip(probes, lane, start, stop)
            lane += PACKET
        return 0

    # Each hot loop is a method, so that it is compiled alone and has the registers to itself.

    cdef int _run_strip(self, Probes* probes, intp lane, intp start, intp stop) except -1 nogil:
        cdef intp n_lanes = count_bits(probes.bundles[lane // PACKET].lanes)
        if n_lanes * (self.m // PACKET + DOT_CYCLES) < self.m // 2:
            return _run_dots(self, probes, lane, start, stop)
        start = _run_tiles(self, probes, lane, 1, NARROW_ROWS, start, stop)
        _run_tiles(self, probes, lane, 1, 1, start, stop)
        return 0

    cdef int _run_wide(self, Probes* probes, intp lane, intp start, intp stop) except -1 nogil:
        start = _run_tiles(self, probes, lane, TILE_STRIPS, TILE_ROWS, start, stop)
        _run_tiles(self, probes, lane, TILE_STRIPS, 1, start, stop)
        return 0

    cdef intp _run_int16(self, Probes* probes, intp lane, intp start, intp stop) except -1 nogil:
        """Run wide tiles for as long as int16 pays, and return the first row left over."""
        cdef vi sums[TILE_SIZE]
        cdef vf keys[TILE_SIZE]
        cdef vf spilled[TILE_SIZE]
        cdef int32_t thresholds[WIDE]
        cdef intp t, m = self.m
        cdef const vi* strips = probes.pair_strips + lane // PACKET * self.n_pairs
        cdef const int16_t* values = probes.row_values
        cdef const int32_t* offsets = probes.row_offsets
        # Each wide tile of the group fetches its share of the rows that come next.
        cdef intp n_tiles = max(probes.count // WIDE, 1), pace = blocks_of(2 * TILE_ROWS, n_tiles)
        cdef const float* ahead = (self.vectors + stop * m
                                   + lane // WIDE * (stop - start) * m // n_tiles)
        cdef double threshold
        cdef unsigned reached
        cdef int r, s
        for t in range(WIDE):
            threshold = ((probes.thresholds[lane + t] - probes.base) * probes.product_scale
                         + probes.errors[lane + t] + <double>(LEAST_OFFSET + 2))
            thresholds[t] = <int32_t>min(threshold if threshold > 0 else 0, <double>GREATEST_SUM)
        # In cycles, int16 saves m/4 on a strip and a row, and taking a pair again costs 40 + m/4.
        cdef intp allowed = (stop - start) * TILE_STRIPS * m // (160 + m)
        while start + TILE_ROWS <= stop and allowed >= 0:
            for r in range(TILE_ROWS):
                for s in range(TILE_STRIPS):
                    sums[r * TILE_STRIPS + s] = splat_i(offsets[r])
            add_products(sums, strips, TILE_STRIPS, values, TILE_ROWS, m, ahead, pace)
            for r in range(TILE_ROWS):
                for s in range(TILE_STRIPS):
                    keys[r * TILE_STRIPS + s] = <vf>sums[r * TILE_STRIPS + s]  # the same bits
            reached = _strips_reached(keys, TILE_STRIPS, TILE_ROWS, <float*>thresholds, spilled)
            while reached:
                s = lowest_bit(reached)
                reached &= reached - 1
                allowed -= _retake(self, probes, lane + s * PACKET, start, spilled + s * TILE_ROWS,
                                   <float*>thresholds + s * PACKET)
            start, offsets = start + TILE_ROWS, offsets + TILE_ROWS
            values, ahead = values + TILE_ROWS * m, ahead + pace * self.n_pairs
        return start


cdef void _load_strip(Sieve sieve, Probes* probes, intp first, intp count) noexcept nogil:
    cdef intp queries[PACKET]
    cdef Estimate shares[PACKET]
    cdef intp lane, j, m = sieve.m, batch = sieve.frame.batch
    cdef float* vectors = probes.vectors + first * m
    cdef float* strip = <float*>probes.strips + first * m
    for lane in range(PACKET):
        queries[lane] = probes.bundles[first // PACKET].slots[min(lane, count - 1)].query
        shares[lane] = Estimate(NAN, NAN)
    for lane from 0 <= lane < count by batch:
        sieve.frame.encode_rows(rows_at(&sieve.collector.queries, queries + lane),
                                min(batch, count - lane), not sieve.lifted.second, probes.buffer,
                                <char*>(vectors + lane * m), shares + lane)
    for lane in range(PACKET):
        probes.least_offsets[first + lane] = shares[lane].offset - shares[lane].slack
        probes.greatest_offsets[first + lane] = shares[lane].offset + shares[lane].slack
    for j in range(m):
        store_f(strip + j * PACKET, splat_f(0))
        for lane in range(count):
            strip[j * PACKET + lane] = vectors[lane * m + j]


cdef inline bint _fills_wide_tile(const Probes* probes, intp lane) noexcept nogil:
    cdef intp s
    for s in range(TILE_STRIPS):
        if lane + s * PACKET >= probes.count or not probes.bundles[lane // PACKET + s].lanes:
            return False
    return True


cdef inline void _refresh(Sieve sieve, Probes* probes, intp first) noexcept nogil:
    """Carry the limits of the packet that starts at this lane over to its thresholds."""
    cdef const Bundle* bundle = &probes.bundles[first // PACKET]
    cdef float* thresholds = probes.thresholds + first
    cdef unsigned lane, lanes = bundle.lanes
    cdef double per_unit = 1 / sieve.lower_scale
    cdef intp at
    cdef vd threshold
    for at from 0 <= at < PACKET by LANES:
        threshold = load(bundle.limits + at) * per_unit - load(probes.least_offsets + first + at)
        # Rounded up on the way to float32. Past the ceiling lie only the infinite rows.
        narrow(thresholds + at,
               vmin(splat(sieve.frame.ceiling), threshold + 2e-7 * vabs(threshold) + 1e-37))
    if lanes != (1 << PACKET) - 1:
        for lane in range(PACKET):
            thresholds[lane] = thresholds[lane] if lanes >> lane & 1 else <float>NAN


cdef inline float _least_offset(Sieve sieve, intp row) noexcept nogil:
    return sieve.shares[2 * row] - sieve.shares[2 * row + 1]


cdef inline unsigned _strips_reached(const vf* sums, int n_strips, int n_rows,
                                     const float* thresholds, vf* spilled) noexcept nogil:
    """The strips of a tile that have a sum under its threshold. If any has, all are spilled."""
    cdef unsigned reached = 0
    cdef int r, s
    cdef vf least
    for s in range(n_strips):
        least = sums[s]
        for r in range(1, n_rows):
            least = vmin_f(least, sums[r * n_strips + s])
        reached |= (bits_f(at_most_f(least, load_f(thresholds + s * PACKET))) != 0) << s
    if reached:
        for s in range(n_strips):
            for r in range(n_rows):
                spilled[s * n_rows + r] = sums[r * n_strips + s]
    return reached


cdef inline intp _run_tiles(Sieve sieve, Probes* probes, intp lane, int n_strips, int n_rows,
                            intp start, intp stop) except -1 nogil:
    """Run whole tiles of this shape from `start` on, and return the first row left over."""
    cdef vf sums[TILE_SIZE]
    cdef vf spilled[TILE_SIZE]
    cdef intp m = sieve.m
    cdef const vf* strips = probes.strips + lane // PACKET * m
    cdef unsigned reached
    cdef int r, s
    while start + n_rows <= stop:
        for r in range(n_rows):
            for s in range(n_strips):
                sums[r * n_strips + s] = splat_f(_least_offset(sieve, start + r))
        subtract_products(sums, strips, n_strips, sieve.vectors + start * m, n_rows, m)
        reached = _strips_reached(sums, n_strips, n_rows, probes.thresholds + lane, spilled)
        while reached:
            s = lowest_bit(reached)
            reached &= reached - 1
            _sift_strip(sieve, probes, lane + s * PACKET, start, n_rows, spilled + s * n_rows)
        start += n_rows
    return start


cdef int _sift_strip(Sieve sieve, Probes* probes, intp lane, intp start, int n_rows,
                     vf* sums) except -1 nogil:
    """Turn one packet's sums into bounds on the raw form, and hand them to the collector."""
    cdef vd lowers[2 * NARROW_ROWS]
    cdef vd uppers[2 * NARROW_ROWS]
    cdef Hits hits = Hits(&lowers[0], &uppers[0], start, 0)
    cdef vf thresholds = load_f(probes.thresholds + lane)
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
            value = widen(<float*>(sums + t) + v * LANES)  # which is less the row's slack
            lowers[2 * t + v] = (
                value + load(probes.least_offsets + lane + v * LANES)) * sieve.lower_scale
            value += 2 * <double>sieve.shares[2 * (start + t) + 1]
            uppers[2 * t + v] = (
                value + load(probes.greatest_offsets + lane + v * LANES)) * sieve.upper_scale
    sieve.collector.sift(&probes.bundles[lane // PACKET], &hits)
    _refresh(sieve, probes, lane)
    return 0


cdef void _round_queries(Sieve sieve, Probes* probes) noexcept nogil:
    cdef intp s, m = sieve.m, n_strips = (probes.count + PACKET - 1) // PACKET
    cdef double step = max(query_step(probes.strips, n_strips, m), sieve.frame.floor)
    if step > sieve.frame.limit:  # a pole
        return
    probes.scale = 1 / step
    memset(probes.respites, 0, sieve.n_lanes // WIDE * sizeof(Respite))
    for s in range(n_strips):
        store_f(probes.errors + s * PACKET, round_strip(probes.strips + s * m, m, probes.scale,
                                                        probes.pair_strips + s * sieve.n_pairs))


cdef bint _round_block(Sieve sieve, Probes* probes, intp start, intp n) noexcept nogil:
    """Round n rows and their offsets, unless one has a pole or is not lifted."""
    cdef const float* vectors = sieve.vectors + start * sieve.m
    cdef double size = max(greatest_size(vectors, n * sieve.m), sieve.frame.floor)
    cdef float base = INFINITY
    cdef intp t
    for t in range(n):
        base = min(base, _least_offset(sieve, start + t))
    if size > 2 * sieve.frame.limit or base == -INFINITY:
        return False
    cdef float scale = row_steps(sieve.m) / size
    cdef double product_scale = <double>scale * probes.scale
    cdef int32_t* offsets = probes.row_offsets
    round_rows(vectors, n * sieve.m, scale, probes.row_values)
    for t in range(n):  # rounding down, or to the greatest offset, keeps a sum a lower bound
        offsets[t] = <int32_t>min((_least_offset(sieve, start + t) - <double>base) * product_scale
                                  + <double>LEAST_OFFSET, <double>GREATEST_OFFSET)
    probes.base, probes.product_scale = base, product_scale
    return True


cdef intp _try_int16(Sieve sieve, Probes* probes, intp lane, intp start,
                     intp stop) except -1 nogil:
    """Run the wide tile at this lane in int16 if it is due a try. Returns the first row left."""
    cdef Respite* respite = probes.respites + lane // WIDE
    if not probes.scale or stop - start < FEWEST_TO_ROUND:
        return start
    if respite.left:
        respite.left -= 1
        return start
    if probes.product_scale or _round_block(sieve, probes, start, stop - start):
        start = sieve._run_int16(probes, lane, start, stop)
    if stop - start < TILE_ROWS:
        respite.length //= 2
    else:
        respite.left = respite.length = min(2 * respite.length + 2, <int32_t>LONGEST_RESPITE)
    return start


cdef intp _retake(Sieve sieve, Probes* probes, intp first, intp start, vf* sums,
                  const float* thresholds) except -1 nogil:
    """Take again in float32 the pairs of a strip that int16 has passed, and say how many."""
    cdef unsigned passed[TILE_ROWS]
    cdef unsigned rows = 0
    cdef intp t, count = 0
    cdef bint any_stands = False
    for t in range(TILE_ROWS):
        passed[t] = bits_f(at_most_f(sums[t], load_f(thresholds)))
        rows |= (passed[t] != 0) << t
        sums[t] = splat_f(NAN)
    while rows:
        t = lowest_bit(rows)
        rows &= rows - 1
        any_stands |= _take_lanes(sieve, probes, first, passed[t], start + t, <float*>(sums + t))
        count += count_bits(passed[t])
    if any_stands:
        _sift_strip(sieve, probes, first, start, TILE_ROWS, sums)
    return count


cdef int _run_dots(Sieve sieve, Probes* probes, intp first, intp start, intp stop) except -1 nogil:
    """Run the few lanes of a strip that take part, a pair at a time."""
    cdef unsigned lanes = probes.bundles[first // PACKET].lanes
    cdef intp row
    cdef vf sums
    for row in range(start, stop):
        sums = splat_f(NAN)
        if _take_lanes(sieve, probes, first, lanes, row, <float*>&sums):
            _sift_strip(sieve, probes, first, row, 1, &sums)
    return 0


cdef inline bint _take_lanes(Sieve sieve, const Probes* probes, intp first, unsigned lanes,
                             intp row, float* sums) noexcept nogil:
    """Write a row's sums with these lanes of a strip, and say if any is under its threshold."""
    cdef intp lane, m = sieve.m
    cdef bint any_stands = False
    while lanes:
        lane = lowest_bit(lanes)
        lanes &= lanes - 1
        sums[lane] = _least_offset(sieve, row) - _dot(probes.vectors + (first + lane) * m,
                                                      sieve.vectors + row * m, m)
        any_stands |= sums[lane] <= probes.thresholds[first + lane]
    return any_stands


cdef inline double _dot(const float* u, const float* v, intp m) noexcept nogil:
    cdef intp j, whole = m - m % (2 * PACKET)
    cdef vf products = splat_f(0), others = splat_f(0)
    for j from 0 <= j < whole by 2 * PACKET:
        products += load_f(u + j) * load_f(v + j)
        others += load_f(u + j + PACKET) * load_f(v + j + PACKET)
    products += others
    cdef vd sums = widen(<float*>&products) + widen(<float*>&products + LANES)
    for j from whole <= j < m by LANES:
        sums += widen_part(u + j, m - j) * widen_part(v + j, m - j)
    return total(sums)
