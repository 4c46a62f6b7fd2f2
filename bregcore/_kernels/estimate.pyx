"""Every divergence between two sets of rows, from estimates.

They come from the lift or from midpoints, with both sides in strips, or from an inverted index.
An estimate is kept if it is at least the pair's *guard*, the value below which its rounding bound
would break the promise; the others are measured again by the direct form.

One side is encoded at the start. The longer one is *streamed*: each task encodes its own part, in
the cache, so that it never takes up memory.
"""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

from bregcore._kernels.arrays cimport (
    Picks, Row, address, aligned, intp, load_strip, rows_from, set_entries)
from bregcore._kernels.form cimport SUM_BLOCK, UNIT_ROUNDOFF, Form
from bregcore._kernels.inverted cimport InvertedIndex
from bregcore._kernels.lift cimport Estimates, Frame
from bregcore._kernels.pairwise cimport (
    TILE_COLUMNS, TILE_ROWS, TILE_SIZE, TILE_STRIPS, Grid, Output, first_column, part_size, place,
    write_lanes)
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.product cimport real, vector
from bregcore._kernels.simd cimport (
    LANES, at_most, bits, count_bits, less, load, mask, narrow, prefetch, splat, splat_f, store,
    vabs, vd, vf, vmax, vmin, vsqrt, where, widen)

from bregcore._kernels.pairwise import measure_all

cdef enum:
    BAND = 48  # rows of X that share each fetch of a tile's strips of Y
    TASK_VALUES = 1 << 14  # of a streamed Y: a quarter of a small L2 cache
    # Y is streamed only if it is this many times the longer, since that cuts the output's rows up.
    MUCH_LONGER = 3
    # In float32, products are added up RUN at a time, and RUNS of those before they go to float64.
    RUN = 32
    RUNS = 8
    # Float32 pays from this width and this many rows on each side.
    SINGLE_WIDTH = 128
    SINGLE_ROWS = 192
    POLL_TILES = 8  # across, between looks for Ctrl-C, which cost as much as a narrow tile
    PROBES = 16  # rows of each side that are tried first, to foresee how many pairs fail

# Past these shares of failures, measuring them costs more than float32, or midpoints, can save.
cdef double SINGLE_FAILURES = 0.05, MIDPOINT_FAILURES = 0.7


cdef struct Side:
    # Encoded rows, padded with the last one to whole tiles. Each array starts at row `first`.
    intp first
    char* strips
    double* offsets
    double* guards


def estimate_all(Form form, Frame frame, X, Y, out, double tolerance, bint squares):
    """Fill `out` within a relative tolerance: by the frame's lift or, with none, by midpoints.

    `squares` says that the form is a multiple of Σ (x − y)².
    """
    cdef bint single = (squares and out.itemsize == 4 and X.shape[1] >= SINGLE_WIDTH
                        and min(len(X), len(Y)) >= SINGLE_ROWS)
    single = single and _failing_share(form, frame, X, Y, tolerance, True) < SINGLE_FAILURES
    if frame is None and out.size > 32 * PROBES * PROBES and (
            _failing_share(form, frame, X, Y, tolerance, False) > MIDPOINT_FAILURES):
        measure_all(form, X, Y, out)
    else:
        _Estimate(form, frame, X, Y, out, tolerance, single).run()


def estimate_sparse(Form form, InvertedIndex index, X, Y, out):
    """The same, by an index that was built with a tolerance."""
    _Inverted(form, X, Y, out, index).run()


cdef double _failing_share(Form form, Frame frame, X, Y, double tolerance, bint single) except -1:
    """Among a few rows of each side. Those of Y count from its end, since it may be X."""
    X, Y = X[::blocks_of(len(X), PROBES)].copy(), Y[::-blocks_of(len(Y), PROBES)].copy()
    out = np.empty((len(X), len(Y)))
    cdef _Estimate job = _Estimate(form, frame, X, Y, out, tolerance, single)
    job.n_threads, job.counting = 1, True
    job.run()
    return job.n_failed / <double>job.n_pairs


cdef class _Guarded(Grid):
    """A grid of estimates: scale · sum, if the sum, offsets included, reaches the two guards."""

    cdef double scale, ceiling
    cdef bint counting  # failures are counted and not measured
    cdef intp n_failed

    cdef int keep(self, intp i, intp j, const vd* sums, double guard,
                  const double* guards) except -1 nogil:
        """Write one row of a tile, and measure again what its guards turn away."""
        cdef vd values[TILE_STRIPS]
        cdef vd value
        cdef intp s
        cdef uint64_t good, kept = 0
        for s in range(TILE_STRIPS):
            value = sums[s]
            good = bits(at_most(load(guards + s * LANES) + guard, value))
            value = where(at_most(splat(self.ceiling), value), splat(INFINITY), value * self.scale)
            if self.form.rooted:
                good &= bits(less(value, splat(INFINITY)))
                value = vsqrt(value)
            values[s] = value
            kept |= good << s * LANES
        cdef uint64_t again = ~kept & write_lanes(&self.out, i, j, values, TILE_STRIPS)
        if self.counting:
            self.n_failed += count_bits(again)
        elif again:
            self.measure_lanes(i, j, again)
        return 0


cdef class _Estimate(_Guarded):
    cdef Frame frame
    cdef object storage
    cdef Side resident
    cdef bint single  # the products are in float32, and so a tile has twice the columns
    cdef bint streams_y
    cdef intp width, tile, buffer_bytes
    cdef double tolerance
    cdef double largest  # no sum below this is infinite, or overflows when it is scaled

    def __init__(self, Form form, Frame frame, X, Y, out, double tolerance, bint single):
        self.take(form, X, Y, out)
        self.frame, self.tolerance, self.single = frame, tolerance, single
        self.tile, self.streams_y = TILE_COLUMNS * (1 + single), self.Y.n > MUCH_LONGER * self.X.n
        self.width, self.scale, self.ceiling = self.X.width, 1, INFINITY
        self.buffer_bytes = 2 * self.width * sizeof(vd)
        if frame is not None:
            self.width, self.buffer_bytes = frame.lifted_width, frame.buffer_size * sizeof(double)
            self.scale, self.ceiling = form.high * frame.unit, frame.ceiling
        self.largest = min(self.ceiling, 1e308 / self.scale)

        cdef double row = 4 + self.width * (0.4 + form.cost)
        cdef intp n = self.padded(self.X.n if self.streams_y else self.Y.n)
        self.storage = aligned(self.side_bytes(n))
        self.resident = self.side(<char*>address(self.storage), 0, n)
        _Resident(self, n, row * n).run()

        cdef double time = row * max(self.X.n, self.Y.n) + self.n_pairs * (
            0.5 + self.width * (0.3 if frame is None else 0.02))
        if self.streams_y:
            n = part_size(self.Y.n, self.tile, TASK_VALUES // self.width, time)
            self.divide(self.X.n, n, time, self.buffer_bytes + self.side_bytes(n))
        else:
            n = part_size(self.X.n, TILE_ROWS, max(BAND, TASK_VALUES // (self.width + self.Y.n)),
                          time)
            self.divide(n, self.Y.n, time, self.buffer_bytes + self.side_bytes(self.padded(n)))

    cdef inline intp padded(self, intp n) noexcept nogil:
        return blocks_of(n, self.tile) * self.tile

    cdef inline intp side_bytes(self, intp n) noexcept nogil:
        return n * (self.width * (4 if self.single else 8) + 2 * sizeof(double))

    cdef inline Side side(self, char* memory, intp first, intp n) noexcept nogil:
        return Side(first, memory + 2 * n * sizeof(double), <double*>memory, <double*>memory + n)

    cdef void encode(self, bint second, Side side, intp start, intp stop,
                     vd* buffer) noexcept nogil:
        """Fill the side's places for these rows of X, or if `second`, of Y."""
        cdef Picks rows = rows_from(&self.Y if second else &self.X, 0)
        cdef intp i, j, at, width = self.width
        cdef intp lanes = 2 * LANES if self.single and second else LANES  # per strip
        cdef Estimates shares
        for i from start <= i < stop by LANES:
            if self.frame is None:
                shares = self.halve(&rows, i, buffer)
            else:
                shares = self.frame.encode_strip(&rows, i, rows.matrix.n, second, buffer)
            at = i - side.first
            if self.single:
                shares = _narrow(shares, self.tolerance, buffer, width, lanes,
                                 <float*>side.strips + (at & -lanes) * width + (at & lanes - 1))
            else:
                for j in range(width):
                    (<vd*>side.strips)[at // LANES * width + j] = buffer[j]
            store(side.offsets + at, shares.offset)
            store(side.guards + at, shares.slack)

    cdef inline Estimates halve(self, const Picks* rows, intp i, vd* strip) noexcept nogil:
        """Leave x/2 in the strip, and return F(x)/2: a row's share of a Jensen form."""
        cdef intp start, j, width = self.width
        cdef double zero = 0
        cdef vd part, value = splat(0), weight = splat(0)
        cdef vd* terms = strip + width
        load_strip(rows, i, rows.matrix.n, width, strip)
        self.form.midpoints(strip, width, &zero, 1, terms)
        for start from 0 <= start < width by SUM_BLOCK // 8:
            part = splat(0)
            for j in range(start, min(start + SUM_BLOCK // 8, width)):
                part += terms[j]
                # |f| at a midpoint is at most ½|f(x)| + ½|f(y)| and the pair's term. The extra
                # covers the logarithm's absolute error near 1.
                weight += 2 * (vabs(terms[j]) + strip[j])
                strip[j] *= 0.5
            value += part
        # Terms are rounded by 8 units of the weight. The terms of F(x)/2, and a row's share of the
        # midpoint's, each come to a quarter of it, and lose a unit per addition.
        cdef intp additions = 8 + width // 8 + min(width, SUM_BLOCK) + width // SUM_BLOCK
        cdef vd guard = weight * ((10 + additions / 4.0) * UNIT_ROUNDOFF / self.tolerance) + 1e-280
        cdef mask fits = less(weight, splat(1e300))
        return Estimates(where(fits, 0.5 * value, splat(0)), where(fits, guard, splat(INFINITY)))

    cdef int fill(self, intp top, intp bottom, intp left, intp right, int thread) except -1 nogil:
        cdef char* scratch = <char*>self.scratch(thread)
        cdef Side x = self.resident, y = self.resident
        if self.streams_y:
            y = self.side(scratch + self.buffer_bytes, left, self.block)
            self.encode(True, y, left, self.padded(right), <vd*>scratch)
        else:
            x = self.side(scratch + self.buffer_bytes, top, self.padded(self.height))
            self.encode(False, x, top, blocks_of(bottom, TILE_ROWS) * TILE_ROWS, <vd*>scratch)
        cdef intp band, i, j
        for band from top <= band < bottom by BAND:
            for j from left <= j < right by self.tile:
                for i from band <= i < min(band + BAND, bottom) by TILE_ROWS:
                    if first_column(&self.out, i, j) < j + self.tile:
                        self.make_tile(self.from_row(x, i), self.from_row(y, j))
                if (j - left) % (POLL_TILES * self.tile) == 0 and self.poll(thread):
                    return 0
        return 0

    cdef inline Side from_row(self, Side side, intp i) noexcept nogil:
        cdef intp skip = i - side.first
        return Side(i, side.strips + skip * self.width * (4 if self.single else 8),
                    side.offsets + skip, side.guards + skip)

    cdef inline int make_tile(self, Side x, Side y) except -1 nogil:
        cdef vd sums[2 * TILE_SIZE]
        cdef intp r, s, n_strips = self.tile // LANES, n_rows = min(TILE_ROWS, self.X.n - x.first)
        if self.frame is None:
            self.midpoints(&x, &y, n_rows, sums)
        elif self.single:
            _single_products(&x, &y, self.width, sums)
        elif self.products(&x, &y, sums):
            return 0
        for r in range(n_rows):
            for s from 0 <= s < n_strips by TILE_STRIPS:
                self.keep(x.first + r, y.first + s * LANES, sums + r * n_strips + s, x.guards[r],
                          y.guards + s * LANES)
        return 0

    cdef void midpoints(self, const Side* x, const Side* y, intp n_rows, vd* sums) noexcept nogil:
        cdef intp r, s, n_strips = min(TILE_STRIPS, blocks_of(self.Y.n - y.first, LANES))
        for r in range(n_rows):
            self.form.midpoints(<vd*>y.strips, n_strips, <double*>x.strips + _lane(r, self.width),
                                self.width, sums)
            for s in range(TILE_STRIPS):
                sums[s] = _offsets(x, y, r, s) - sums[s] if s < n_strips else splat(0)
            sums += TILE_STRIPS

    cdef bint products(self, const Side* x, const Side* y, vd* spilled) noexcept nogil:
        if self.Y.n - y.first <= LANES:
            return _products(self, x, y, 1, spilled)
        return _products(self, x, y, TILE_STRIPS, spilled)


cdef class _Resident(Job):
    """Encodes the side that is not streamed."""

    cdef _Estimate grid
    cdef intp n, block

    def __init__(self, _Estimate grid, intp n, double nanoseconds):
        self.grid, self.n = grid, n
        self.block = part_size(n, 2 * LANES, TASK_VALUES // grid.width, nanoseconds)
        self.plan(blocks_of(n, self.block), nanoseconds, grid.buffer_bytes)

    cdef int task(self, intp index, int thread) except -1 nogil:
        self.grid.encode(not self.grid.streams_y, self.grid.resident, index * self.block,
                         min((index + 1) * self.block, self.n), <vd*>self.scratch(thread))
        return 0


cdef inline intp _lane(intp r, intp width) noexcept nogil:
    """Where row r starts, in strips of this width."""
    return r // LANES * LANES * width + r % LANES


cdef inline vd _offsets(const Side* x, const Side* y, intp r, intp s) noexcept nogil:
    return load(y.offsets + s * LANES) + x.offsets[r]


cdef inline void _subtract_products(vector* sums, const real* rows, const vector* strips,
                                    int n_strips, intp width, intp start, intp stop) noexcept nogil:
    """sums[r · n_strips + s] −= ⟨row r, strip s⟩, over these columns."""
    cdef intp j, r, s
    if (vector is vf and real is float) or (vector is vd and real is double):
        for j in range(start, stop):
            for r in range(TILE_ROWS):
                for s in range(n_strips):
                    sums[r * n_strips + s] -= (strips[s * width + j]
                                               * rows[_lane(r, width) + j * LANES])


cdef inline bint _products(_Estimate grid, const Side* x, const Side* y, int n_strips,
                           vd* spilled) noexcept nogil:
    """Make a tile of the lift. Return whether it is written already, as most are."""
    cdef vd sums[TILE_SIZE]
    cdef vd least, most = splat(0), margin = splat(INFINITY)
    cdef intp r, s
    for r in range(TILE_ROWS):
        for s in range(n_strips):
            sums[r * n_strips + s] = _offsets(x, y, r, s)
    _subtract_products(sums, <double*>x.strips, <vd*>y.strips, n_strips, grid.width, 0, grid.width)

    for s in range(n_strips):
        least = splat(INFINITY)
        for r in range(TILE_ROWS):
            least = vmin(least, sums[r * n_strips + s] - x.guards[r])
            most = vmax(most, sums[r * n_strips + s])
        margin = vmin(margin, least - load(y.guards + s * LANES))
    cdef mask plain = at_most(splat(0), margin) & less(most, splat(grid.largest))
    if bits(plain) == (1 << LANES) - 1 and grid.out.packed and (
            first_column(&grid.out, x.first + TILE_ROWS - 1, y.first) == y.first):
        if grid.out.single:
            _write_tile(grid, x.first, y.first, sums, n_strips, True)
        else:
            _write_tile(grid, x.first, y.first, sums, n_strips, False)
        return True
    for r in range(TILE_ROWS):
        for s in range(TILE_STRIPS):
            # A plain copy would keep `sums` out of the registers.
            spilled[r * TILE_STRIPS + s] = sums[r * n_strips + min(s, n_strips - 1)] + 0.0
    return False


cdef inline void _write_tile(_Estimate grid, intp i, intp j, const vd* sums, int n_strips,
                             bint single) noexcept nogil:
    """Store the part of a tile that has a place, and have the next one's arrive from memory."""
    cdef Output out = grid.out
    cdef intp r, s, size = 4 if single else 8, n_rows = grid.X.n - i, n_columns = grid.Y.n - j
    cdef double scale = grid.scale
    cdef bint rooted = grid.form.rooted
    cdef char* start
    cdef vd value
    for r in range(TILE_ROWS):
        start = place(&out, i + r, j)
        for s in range(n_strips):
            value = sums[r * n_strips + s] * scale
            if rooted:
                value = vsqrt(value)
            if r < n_rows and n_columns >= n_strips * LANES:
                set_entries(Row(start, single), s * LANES, (s + 1) * LANES, value)
            elif r < n_rows and n_columns > s * LANES:
                set_entries(Row(start, single), s * LANES, n_columns, value)
            if s * LANES * size % 64 == 0:
                prefetch(start + (TILE_COLUMNS + s * LANES) * size + 63)


cdef inline Estimates _narrow(Estimates shares, double tolerance, const vd* strip, intp width,
                              intp lanes, float* out) noexcept nogil:
    """Write a strip of the lift of squares in float32, and widen its guards to match.

    For squares, Σ|uv| is at most the two offsets. Each product loses a unit of float32 to u, to v,
    to itself and to each addition. The frame puts typical offsets near 1, so adding 1e-12 covers
    underflow, and rows past 1e30, which could overflow, are measured instead.
    """
    cdef mask fits = less(shares.offset, splat(1e30))
    cdef vd guard = shares.slack + shares.offset * ((RUN + RUNS + 3) * 2.0 ** -24 / tolerance)
    cdef intp j
    for j in range(width):
        narrow(out + j * lanes, where(fits, strip[j], splat(0)))
    return Estimates(where(fits, shares.offset, splat(0)),
                     where(fits, guard + 1e-12, splat(INFINITY)))


cdef void _single_products(const Side* x, const Side* y, intp width, vd* sums) noexcept nogil:
    cdef vf run[TILE_SIZE]
    cdef vf runs[TILE_SIZE]
    cdef intp r, s, start, j
    for r in range(TILE_ROWS):
        for s in range(2 * TILE_STRIPS):
            sums[2 * r * TILE_STRIPS + s] = _offsets(x, y, r, s)
    for start from 0 <= start < width by RUN * RUNS:
        for j from start <= j < min(start + RUN * RUNS, width) by RUN:
            for s in range(TILE_SIZE):
                run[s] = splat_f(0)
            _subtract_products(run, <float*>x.strips, <vf*>y.strips, TILE_STRIPS, width, j,
                               min(j + RUN, width))
            for s in range(TILE_SIZE):
                runs[s] = run[s] + (runs[s] if j > start else splat_f(0))
        for s in range(2 * TILE_SIZE):
            sums[s] += widen(<float*>runs + s * LANES)


cdef class _Inverted(_Guarded):
    """Whole rows of the output at a time, which is what an inverted index gives."""

    cdef InvertedIndex index

    def __init__(self, Form form, X, Y, out, InvertedIndex index):
        self.take(form, X, Y, out)
        self.index, self.scale, self.ceiling = index, index.scale, INFINITY
        cdef double time = self.n_pairs * index.pair_nanoseconds
        self.divide(part_size(self.X.n, 1, BAND, time), self.Y.n, time, index.sums_bytes)

    cdef int fill(self, intp top, intp bottom, intp left, intp right, int thread) except -1 nogil:
        cdef vd values[TILE_STRIPS]
        cdef intp i, j, s, first
        cdef const double* sums
        for i in range(top, bottom):
            first = first_column(&self.out, i, left)
            sums = self.index.sums(i, first, self.scratch(thread))
            for j from first <= j < right by TILE_COLUMNS:
                for s in range(TILE_STRIPS):
                    values[s] = load(sums + j + s * LANES) + (
                        load(self.index.right.offsets + j + s * LANES) + self.index.left.offsets[i])
                self.keep(i, j, values, self.index.left.slacks[i], self.index.right.slacks + j)
            if self.poll(thread):
                break
        return 0
