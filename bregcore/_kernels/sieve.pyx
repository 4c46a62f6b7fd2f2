"""The lifted filter: a group of queries against a block of stored rows, a tile at a time.

A tile is a few strips of queries times a few rows. Its sums stay in registers, and only a strip
with a sum under its threshold goes on to the collector, with bounds on the raw form.

Where queries fill the widest tile, the sums are first taken in int16, and only the pairs that this
leaves in doubt are taken again in float32. If they are too many, float32 takes over for a while.
"""

from libc.math cimport INFINITY, NAN, fabs
from libc.stdint cimport int16_t, int32_t, uint64_t

from bregcore._kernels.arrays cimport (
    Matrix, Picks, carve_bytes, floats, intp, rows_at, rows_from, transpose_into)
from bregcore._kernels.collect cimport Bundle, Collector, Hits
from bregcore._kernels.form cimport PACKET
from bregcore._kernels.lift cimport Estimates, Frame, Lifted
from bregcore._kernels.parallel cimport blocks_of
from bregcore._kernels.product cimport TILE_ROWS, TILE_SIZE, TILE_STRIPS, subtract_products
from bregcore._kernels.quantize cimport (
    GREATEST_OFFSET, GREATEST_SUM, LEAST_OFFSET, add_products, greatest_size, pairs_for, query_step,
    round_rows, round_strip, row_steps)
from bregcore._kernels.simd cimport (
    LANES, at_most_f, bits_f, count_bits, load, load_f, lowest_bit, narrow, splat, splat_f, splat_i,
    store, store_f, to_floats, total, vabs, vd, vf, vi, vmin, vmin_f, where_f, widen, widen_part)

cdef enum:
    WIDE = TILE_STRIPS * PACKET
    NARROW_ROWS = 8  # per tile of a single strip: enough sums in flight to hide their latency
    DOT_CYCLES = 10  # to add up a vector; a strip takes half a cycle a column, however empty
    FEWEST_TO_ROUND = 4 * TILE_ROWS  # rows in a visit
    FIRST_RESPITE = 4  # rows per neighbour wanted, since most rows pass while the lists fill
    LONGEST_RESPITE = 64  # blocks; each failure of int16 doubles the wait, and a success halves it


cdef class Sieve:
    """For groups of up to `n_lanes` queries, and visits of up to `block` rows.

    `lift` is the stored rows `Lifted`, or else a `Frame` with which each visit lifts its own.
    """

    def __init__(self, Collector collector, lift, intp n_lanes, intp block):
        cdef Frame frame = lift.frame if type(lift) is Lifted else lift
        self.collector, self.frame, self.owner = collector, frame, lift
        if type(lift) is Lifted:
            self.vectors, self.shares = floats(lift.vectors), floats(lift.shares)
        self.m, self.n_lanes, self.block = frame.lifted_width, n_lanes, block
        self.n_pairs = pairs_for(self.m) if n_lanes >= WIDE else 0
        self.lower_scale = frame.form.low * frame.unit / (1 + frame.gamma)
        self.upper_scale = frame.form.high * frame.unit / (1 - frame.gamma)

    cdef char* lay_out(self, Probes* probes, char* memory) noexcept nogil:
        """Point the arrays into `memory`, and return where they end."""
        cdef intp n = self.n_lanes, m = self.m, n_lifted = 0 if self.vectors else self.block
        cdef intp n_rounded = self.block if self.n_pairs else 0
        probes.strips = <vf*>carve_bytes(&memory, 4 * n * m)
        probes.vectors = <float*>carve_bytes(&memory, 4 * n * m)
        probes.thresholds = <float*>carve_bytes(&memory, 4 * n)
        probes.least_offsets = <double*>carve_bytes(&memory, 8 * n)
        probes.greatest_offsets = <double*>carve_bytes(&memory, 8 * n)
        probes.buffer = <vd*>carve_bytes(&memory, 8 * self.frame.buffer_size)
        probes.rows = <float*>carve_bytes(&memory, 4 * n_lifted * m)
        probes.row_shares = <float*>carve_bytes(&memory, 8 * n_lifted)
        probes.pair_strips = <vi*>carve_bytes(&memory, 4 * n * self.n_pairs)
        probes.errors = <float*>carve_bytes(&memory, 4 * n)
        probes.respites = <Respite*>carve_bytes(&memory, n // WIDE * sizeof(Respite))
        probes.row_values = <int16_t*>carve_bytes(&memory, 2 * (n_rounded * m + 1))
        probes.row_offsets = <int32_t*>carve_bytes(&memory, 4 * n_rounded)
        return memory

    cdef void lift(self, Probes* probes, Bundle* bundles, intp count) noexcept nogil:
        """Lift the queries of these bundles, which have `count` open slots in all."""
        cdef intp lane
        probes.bundles, probes.count, probes.scale = bundles, count, 0 if self.n_pairs else NAN
        for lane from 0 <= lane < count by PACKET:
            _load_strip(self, probes, lane, min(count - lane, <intp>PACKET))
        for lane in range(self.n_lanes // WIDE):
            probes.respites[lane] = Respite(FIRST_RESPITE * self.collector.wanted, 0)

    cdef int visit(self, Probes* probes, intp start, intp stop) except -1 nogil:
        """Offer the collector those of these rows that may matter to a lane that takes part."""
        cdef intp lane, n = stop - start
        probes.start, probes.n_rows, probes.product_scale = start, n, 0
        if self.vectors:
            probes.rows, probes.row_shares = self.vectors + start * self.m, self.shares + 2 * start
        else:
            self.frame.encode_rows(rows_from(&self.collector.rows, start), n, True, probes.buffer,
                                   _floats(probes.rows, n, self.m),
                                   _floats(probes.row_shares, n, 2))
        for lane from 0 <= lane < probes.count by PACKET:
            if probes.bundles[lane // PACKET].lanes:
                _refresh(self, probes, lane)
        lane = 0
        while lane < probes.count:
            if _fills_wide_tile(probes, lane):
                self._run_wide(probes, lane, _try_int16(self, probes, lane))
                lane += WIDE - PACKET
            elif probes.bundles[lane // PACKET].lanes:
                self._run_strip(probes, lane)
            lane += PACKET
        return 0

    # Each hot loop is a method, so that it is compiled alone and has the registers to itself.

    cdef int _run_strip(self, Probes* probes, intp lane) except -1 nogil:
        cdef intp n_lanes = count_bits(probes.bundles[lane // PACKET].lanes)
        if n_lanes * (self.m // PACKET + DOT_CYCLES) < self.m // 2:
            return _run_dots(self, probes, lane)
        _run_tiles(self, probes, lane, 1, 1, _run_tiles(self, probes, lane, 1, NARROW_ROWS, 0))
        return 0

    cdef int _run_wide(self, Probes* probes, intp lane, intp row) except -1 nogil:
        row = _run_tiles(self, probes, lane, TILE_STRIPS, TILE_ROWS, row)
        _run_tiles(self, probes, lane, TILE_STRIPS, 1, row)
        return 0

    cdef intp _run_int16(self, Probes* probes, intp lane) except -1 nogil:
        # Among few columns the loop over them costs a third as much as the products: unroll it.
        if self.m == 4:
            return _run_rounded(self, probes, lane, 4)
        if self.m == 6:
            return _run_rounded(self, probes, lane, 6)
        if self.m == 8:
            return _run_rounded(self, probes, lane, 8)
        return _run_rounded(self, probes, lane, self.m)


cdef void _load_strip(Sieve sieve, Probes* probes, intp first, intp count) noexcept nogil:
    cdef intp queries[PACKET]
    cdef Picks picks = rows_at(&sieve.collector.queries, queries)
    cdef Estimates shares
    cdef intp lane, j, m = sieve.m
    cdef float* strip = <float*>probes.strips + first * m
    for lane in range(count):
        queries[lane] = probes.bundles[first // PACKET].slots[lane].query
    for lane from 0 <= lane < PACKET by LANES:
        if lane < count:
            shares = sieve.frame.encode_strip(&picks, lane, count, False, probes.buffer)
        store(probes.least_offsets + first + lane, shares.offset - shares.slack)
        store(probes.greatest_offsets + first + lane, shares.offset + shares.slack)
        for j in range(m):
            narrow(strip + j * PACKET + lane, probes.buffer[j])
    transpose_into(_floats(strip, m, PACKET), _floats(probes.vectors + first * m, count, m))


cdef inline Matrix _floats(float* data, intp n, intp width) noexcept nogil:
    return Matrix(<char*>data, n, width, width * sizeof(float), True, NULL)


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


cdef inline float _least_offset(const Probes* probes, intp row) noexcept nogil:
    return probes.row_shares[2 * row] - probes.row_shares[2 * row + 1]


cdef inline unsigned _strips_reached(const vf* sums, int n_strips, int n_rows,
                                     const vf* thresholds, vf* spilled) noexcept nogil:
    """The strips of a tile that have a sum under its threshold. If any has, all are spilled."""
    cdef unsigned reached = 0
    cdef int r, s
    cdef vf least
    for s in range(n_strips):
        least = sums[s]
        for r in range(1, n_rows):
            least = vmin_f(least, sums[r * n_strips + s])
        reached |= (bits_f(at_most_f(least, thresholds[s])) != 0) << s
    if reached:
        for s in range(n_strips):
            for r in range(n_rows):
                spilled[s * n_rows + r] = sums[r * n_strips + s]
    return reached


cdef inline intp _run_tiles(Sieve sieve, Probes* probes, intp lane, int n_strips, int n_rows,
                            intp row) except -1 nogil:
    """Run whole float32 tiles of this shape from `row` on, and return the first row left over."""
    cdef vf sums[TILE_SIZE]
    cdef vf spilled[TILE_SIZE]
    cdef intp m = sieve.m
    cdef const vf* strips = probes.strips + lane // PACKET * m
    cdef unsigned reached
    cdef int r, s
    while row + n_rows <= probes.n_rows:
        for r in range(n_rows):
            for s in range(n_strips):
                sums[r * n_strips + s] = splat_f(_least_offset(probes, row + r))
        subtract_products(sums, strips, n_strips, probes.rows + row * m, n_rows, m)
        reached = _strips_reached(sums, n_strips, n_rows, <vf*>(probes.thresholds + lane), spilled)
        while reached:
            s = lowest_bit(reached)
            reached &= reached - 1
            _sift_strip(sieve, probes, lane + s * PACKET, row, n_rows, spilled + s * n_rows,
                        spilled + s * n_rows)
        row += n_rows
    return row


cdef int _sift_strip(Sieve sieve, Probes* probes, intp lane, intp row, int n_rows,
                     const vf* least, const vf* most) except -1 nogil:
    """Turn bounds on one packet's sums into bounds on the raw form, for the collector."""
    cdef vd lowers[2 * NARROW_ROWS]
    cdef vd uppers[2 * NARROW_ROWS]
    cdef Hits hits = Hits(&lowers[0], &uppers[0], probes.start + row, 0)
    cdef vf passed, thresholds = load_f(probes.thresholds + lane)
    cdef intp t, v
    for t in range(n_rows):
        hits.rows |= (bits_f(at_most_f(least[t], thresholds)) != 0) << t
    if not hits.rows:
        return 0
    cdef uint64_t rows = hits.rows
    while rows:
        t = lowest_bit(rows)
        rows &= rows - 1
        passed = where_f(at_most_f(least[t], thresholds), least[t], splat_f(NAN))
        for v in range(2):  # a sum is less the row's slack
            lowers[2 * t + v] = sieve.lower_scale * (
                widen(<float*>&passed + v * LANES) + load(probes.least_offsets + lane + v * LANES))
            uppers[2 * t + v] = sieve.upper_scale * (
                widen(<float*>(most + t) + v * LANES) + 2.0 * probes.row_shares[2 * (row + t) + 1]
                + load(probes.greatest_offsets + lane + v * LANES))
    sieve.collector.sift(&probes.bundles[lane // PACKET], &hits)
    _refresh(sieve, probes, lane)
    return 0


cdef bint _round_queries(Sieve sieve, Probes* probes) noexcept nogil:
    """Round the group's queries, unless one has a pole."""
    cdef intp s, m = sieve.m, n_strips = blocks_of(probes.count, PACKET)
    cdef double step = max(query_step(probes.strips, n_strips, m), sieve.frame.floor)
    probes.scale = 1 / step if step <= sieve.frame.limit else NAN
    for s in range(n_strips):
        store_f(probes.errors + s * PACKET, round_strip(probes.strips + s * m, m, probes.scale,
                                                        probes.pair_strips + s * sieve.n_pairs))
    return probes.scale > 0


cdef bint _round_block(Sieve sieve, Probes* probes) noexcept nogil:
    """Round the rows and their offsets, unless one has a pole or is not lifted."""
    cdef intp t, n = probes.n_rows
    cdef double size = max(greatest_size(probes.rows, n * sieve.m), sieve.frame.floor)
    cdef float base = INFINITY
    for t in range(n):
        base = min(base, _least_offset(probes, t))
    if size > 2 * sieve.frame.limit or base == -INFINITY:
        return False
    cdef float scale = row_steps(sieve.m) / size
    cdef double product_scale = <double>scale * probes.scale
    cdef int32_t* offsets = probes.row_offsets
    round_rows(probes.rows, n * sieve.m, scale, probes.row_values)
    for t in range(n):  # rounding down, or to the greatest offset, keeps a sum a lower bound
        offsets[t] = <int32_t>min((_least_offset(probes, t) - <double>base) * product_scale
                                  + <double>LEAST_OFFSET, <double>GREATEST_OFFSET)
    probes.base, probes.product_scale = base, product_scale
    return True


cdef intp _try_int16(Sieve sieve, Probes* probes, intp lane) except -1 nogil:
    """Run the wide tile at this lane in int16 if it is due a try. Returns the first row left."""
    cdef Respite* respite = probes.respites + lane // WIDE
    cdef intp row = 0, n = probes.n_rows
    if not probes.scale >= 0 or n < FEWEST_TO_ROUND:
        return 0
    if respite.left > 0:
        respite.left -= n
        return 0
    if probes.product_scale or (
            (probes.scale or _round_queries(sieve, probes)) and _round_block(sieve, probes)):
        row = sieve._run_int16(probes, lane)
    if n - row < TILE_ROWS:
        respite.length //= 2
    else:
        respite.left = respite.length = min(2 * (respite.length + n), LONGEST_RESPITE * sieve.block)
    return row


cdef inline intp _run_rounded(Sieve sieve, Probes* probes, intp lane, intp m) except -1 nogil:
    """Run wide tiles for as long as int16 pays, and return the first row left over."""
    cdef vi sums[TILE_SIZE]
    cdef vf keys[TILE_SIZE]
    cdef vf spilled[TILE_SIZE]
    cdef int32_t thresholds[WIDE]
    cdef intp t, row = 0, stop = probes.n_rows, n_pairs = (m + 1) // 2
    cdef const vi* strips = probes.pair_strips + lane // PACKET * n_pairs
    cdef const int16_t* values = probes.row_values
    cdef const int32_t* offsets = probes.row_offsets
    # Each wide tile of the group fetches its share of the rows that come next.
    cdef intp n_tiles = max(probes.count // WIDE, 1), pace = blocks_of(2 * TILE_ROWS, n_tiles)
    cdef const float* ahead = probes.rows + stop * m + lane // WIDE * stop * m // n_tiles
    cdef double threshold
    cdef unsigned reached
    cdef int r, s
    for t in range(WIDE):
        threshold = ((probes.thresholds[lane + t] - probes.base) * probes.product_scale
                     + probes.errors[lane + t] + <double>(LEAST_OFFSET + 2))
        thresholds[t] = <int32_t>min(threshold if threshold > 0 else 0, <double>GREATEST_SUM)
    # In cycles, int16 saves m/4 on a strip and a row, and taking a pair again costs 40 + m/4.
    cdef intp allowed = stop * TILE_STRIPS * m // (160 + m)
    while row + TILE_ROWS <= stop and allowed >= 0:
        for r in range(TILE_ROWS):
            for s in range(TILE_STRIPS):
                sums[r * TILE_STRIPS + s] = splat_i(offsets[row + r])
        add_products(sums, strips, TILE_STRIPS, values + row * m, TILE_ROWS, m, ahead, pace)
        for r in range(TILE_ROWS):
            for s in range(TILE_STRIPS):
                keys[r * TILE_STRIPS + s] = <vf>sums[r * TILE_STRIPS + s]  # the same bits
        reached = _strips_reached(keys, TILE_STRIPS, TILE_ROWS, <vf*>thresholds, spilled)
        while reached:
            s = lowest_bit(reached)
            reached &= reached - 1
            allowed -= _sift_rounded(sieve, probes, lane + s * PACKET, row,
                                     <vi*>spilled + s * TILE_ROWS)
        row, ahead = row + TILE_ROWS, ahead + pace * n_pairs
    return row


cdef intp _sift_rounded(Sieve sieve, Probes* probes, intp first, intp row,
                        const vi* sums) except -1 nogil:
    """Pass on a strip's int16 sums. Those in doubt are taken again in float32, and counted."""
    cdef vf least[TILE_ROWS]
    cdef vf most[TILE_ROWS]
    cdef unsigned doubtful[TILE_ROWS]
    # Going back to float32 rounds a sum of under 2³¹ steps five times, and the base twice.
    cdef float step = 1 / probes.product_scale, base = probes.base
    cdef float rounding = 1024 * step + 3e-7 * fabs(base) + 1e-35  # the step may be subnormal
    cdef vf value, errors = load_f(probes.errors + first) * step + rounding
    cdef vf thresholds = load_f(probes.thresholds + first)
    cdef unsigned rows = 0
    cdef intp t, count = 0
    for t in range(TILE_ROWS):
        value = to_floats(sums[t] - splat_i(LEAST_OFFSET)) * step + base
        least[t], most[t] = value - errors, value + errors
        doubtful[t] = bits_f(at_most_f(least[t], thresholds))
        if probes.row_offsets[row + t] < GREATEST_OFFSET:
            doubtful[t] &= ~bits_f(at_most_f(most[t], thresholds))
        rows |= (doubtful[t] != 0) << t
    while rows:
        t = lowest_bit(rows)
        rows &= rows - 1
        _take_lanes(sieve, probes, first, doubtful[t], row + t, least + t, most + t)
        count += count_bits(doubtful[t])
    _sift_strip(sieve, probes, first, row, TILE_ROWS, least, most)
    return count


cdef int _run_dots(Sieve sieve, Probes* probes, intp first) except -1 nogil:
    """Run the few lanes of a strip that take part, a pair at a time."""
    cdef intp row
    cdef vf sums = splat_f(NAN)
    for row in range(probes.n_rows):
        if _take_lanes(sieve, probes, first, probes.bundles[first // PACKET].lanes, row, &sums,
                       &sums):
            _sift_strip(sieve, probes, first, row, 1, &sums, &sums)
    return 0


cdef inline bint _take_lanes(Sieve sieve, const Probes* probes, intp first, unsigned lanes,
                             intp row, vf* least, vf* most) noexcept nogil:
    """Write a row's sums with these lanes of a strip, and say if any is under its threshold."""
    cdef intp lane, m = sieve.m
    cdef float value
    cdef bint any_stands = False
    while lanes:
        lane = lowest_bit(lanes)
        lanes &= lanes - 1
        value = _least_offset(probes, row) - _dot(probes.vectors + (first + lane) * m,
                                                  probes.rows + row * m, m)
        (<float*>least)[lane] = (<float*>most)[lane] = value
        any_stands |= value <= probes.thresholds[first + lane]
    return any_stands


cdef inline double _dot(const float* u, const float* v, intp m) noexcept nogil:
    cdef intp j, whole = m - m % (2 * PACKET)
    cdef vf evens = splat_f(0), odds = splat_f(0)
    for j from 0 <= j < whole by 2 * PACKET:
        evens += load_f(u + j) * load_f(v + j)
        odds += load_f(u + j + PACKET) * load_f(v + j + PACKET)
    evens += odds
    cdef vd sums = widen(<float*>&evens) + widen(<float*>&evens + LANES)
    for j from whole <= j < m by LANES:
        sums += widen_part(u + j, m - j) * widen_part(v + j, m - j)
    return total(sums)
