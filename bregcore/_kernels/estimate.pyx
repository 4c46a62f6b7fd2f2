"""Every divergence between two sets of rows, from estimates.

They come from the lift or from midpoints, with rows of Y in the lanes, or from an inverted index.
An estimate is kept if it is at least the pair's *guard*, the value below which its rounding bound
would break the promise; the others are measured again by the direct form.
"""

from libc.math cimport INFINITY
from libc.stdint cimport uint64_t
from libc.string cimport memset

from bregcore._kernels.arrays cimport (
    Matrix, Row, address, aligned, as_matrix, entries, intp, row_of, rows_from, set_entries,
    transpose_into, wrap)
from bregcore._kernels.form cimport SUM_BLOCK, UNIT_ROUNDOFF, Form, Offset
from bregcore._kernels.inverted cimport InvertedIndex
from bregcore._kernels.lift cimport Estimate, Frame
from bregcore._kernels.pairwise cimport Grid, Output, first_column, place, write_lanes
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.product cimport (
    TILE_ROWS, TILE_SIZE, TILE_STRIPS, subtract_columns, subtract_products)
from bregcore._kernels.simd cimport (
    LANES, at_most, bits, less, load, prefetch, splat, splat_f, vd, vf, vmax, vmin, vsqrt, where,
    widen)

from bregcore._kernels.pairwise import measure_all

cdef enum:
    TASK_VALUES = 1 << 14  # of input, for a task that encodes rows
    TILE_COLUMNS = TILE_STRIPS * LANES
    # In float32, products are added up RUN at a time, and RUNS of those before they go to float64.
    RUN = 32
    RUNS = 8
    # Float32 pays from this width and this many rows on each side.
    SINGLE_WIDTH = 128
    SINGLE_ROWS = 192
    PROBES = 256  # pairs that are measured to foresee how many will fail their guards

# Past these shares of failures, measuring them costs more than float32, or midpoints, can save.
cdef double SINGLE_FAILURES = 0.05, MIDPOINT_FAILURES = 0.7


def estimate_all(Form form, Frame frame, X, Y, out, double tolerance, bint squares):
    """Fill `out` within a relative tolerance: by the frame's lift or, with none, by midpoints.

    `squares` says that the form is a multiple of Σ (x − y)².
    """
    cdef _Estimate job = None
    cdef bint large = X.shape[1] >= SINGLE_WIDTH and min(len(X), len(Y)) >= SINGLE_ROWS
    if squares and large and out.itemsize == 4:
        job = _Singles(form, frame, X, Y, out, tolerance, True)
    if job is None or job.failing_share() > SINGLE_FAILURES:
        job = _Estimate(form, frame, X, Y, out, tolerance, False)
    if frame is None and out.size > 32 * PROBES and job.failing_share() > MIDPOINT_FAILURES:
        measure_all(form, X, Y, out)
    else:
        job.run()


def estimate_sparse(Form form, InvertedIndex index, X, Y, out):
    """The same, by an index that was built with a tolerance."""
    _Inverted(form, X, Y, out, index).run()


cdef class _Side(Job):
    """The vectors, offsets and guards of X (row-major) or Y (in strips), padded to whole tiles."""

    cdef Form form
    cdef Frame frame
    cdef Matrix rows
    cdef bint second, single
    cdef intp width, padded, block, n_doubles
    cdef double tolerance
    cdef double* vectors
    cdef double* offsets
    cdef double* guards

    def __init__(self, Form form, Frame frame, rows, bint second, double tolerance, bint single):
        self.form, self.frame, self.rows, self.second = form, frame, as_matrix(rows), second
        self.single, self.tolerance = single, tolerance
        self.width = self.rows.width if frame is None else frame.lifted_width
        cdef intp tile = TILE_COLUMNS * (1 + single) if second else TILE_ROWS
        self.padded = blocks_of(self.rows.n, tile) * tile
        self.n_doubles = self.padded * self.width // (1 + single) + 2 * self.padded
        self.block = blocks_of(TASK_VALUES, (self.width + 32) * LANES) * LANES
        cdef intp buffer_size = self.width if frame is None else frame.buffer_size
        self.plan(blocks_of(self.padded, self.block),
                  self.rows.n * (30 + self.width * (0.4 + form.cost)),
                  ((LANES - 1) * self.width + buffer_size) * sizeof(double))

    cdef int encode_into(self, double* memory) except -1:
        self.vectors, self.guards = memory, memory + self.n_doubles - self.padded
        self.offsets = self.guards - self.padded
        return self.run()

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef double* buffer = <double*>self.scratch(thread)
        cdef intp i, r, count, width = self.width
        cdef intp stop = min((index + 1) * self.block, self.padded)
        cdef Estimate share = Estimate(0, 0)
        for i from index * self.block <= i < stop by LANES:
            count = min(LANES, stop - i)
            for r in range(count):
                if i + r < self.rows.n:
                    share = self._encode(i + r, buffer + r * width)
                else:
                    memset(buffer + r * width, 0, width * sizeof(double))
                self.offsets[i + r], self.guards[i + r] = share.offset, share.slack
            self._store(wrap(buffer, count, width), i)
        return 0

    cdef inline void _store(self, Matrix rows, intp i) noexcept nogil:
        """Put these vectors in the places from i on."""
        cdef bint single = self.single
        cdef intp j, size = 4 if single else 8, lanes = LANES * (1 + single)
        cdef char* out = <char*>self.vectors + i * rows.width * size
        if self.second:
            out -= i % lanes * (rows.width - 1) * size  # a strip of float32 is filled in two halves
            transpose_into(rows, Matrix(out, rows.width, LANES, lanes * size, single, NULL))
            return
        for j from 0 <= j < rows.n * rows.width by LANES:
            set_entries(Row(out, single), j, rows.n * rows.width,
                        entries(row_of(&rows, 0), j, rows.n * rows.width))

    cdef Estimate _encode(self, intp i, double* buffer) noexcept nogil:
        if self.frame is None:
            return self._halve(i, buffer)
        cdef Estimate share = self.frame.encode(row_of(&self.rows, i), self.second, buffer)
        if not self.single:
            return share
        # For squares, Σ|uv| is at most the two offsets. Each product loses a unit of float32 to u,
        # to v, to itself and to each addition. The frame puts typical offsets near 1, so adding
        # 1e-12 covers underflow, and rows past 1e30, which could overflow, are measured instead.
        share.slack += share.offset * (RUN + RUNS + 3) * 2.0 ** -24 / self.tolerance + 1e-12
        if share.offset > 1e30:
            memset(buffer, 0, self.width * sizeof(double))
            return Estimate(0, INFINITY)
        return share

    cdef inline Estimate _halve(self, intp i, double* buffer) noexcept nogil:
        cdef Offset half = self.form.halve(row_of(&self.rows, i), self.width, buffer)
        if not half.weight < 1e300:
            return Estimate(0, INFINITY)
        # Terms are rounded by 8 units of the weight. The terms of F(x)/2, and a row's share of the
        # midpoint's, each come to a quarter of it, and lose a unit per addition.
        cdef intp additions = (self.width // LANES + min(self.width, SUM_BLOCK)
                               + self.width // SUM_BLOCK)
        cdef double error = half.weight * (10 + additions / 4.0) * UNIT_ROUNDOFF
        return Estimate(half.value, error / self.tolerance + 1e-280)


cdef class _Guarded(Grid):
    """A grid of estimates: scale · sum, if the sum, offsets included, reaches the two guards."""

    cdef const double* left_offsets
    cdef const double* left_guards
    cdef const double* right_offsets
    cdef const double* right_guards
    cdef double scale, ceiling

    cdef inline vd offsets(self, intp i, intp left, intp strip) noexcept nogil:
        return load(self.right_offsets + left + strip * LANES) + self.left_offsets[i]

    cdef int keep(self, intp i, intp left, const vd* sums) except -1 nogil:
        """Write one row of a tile, and measure again what its guards turn away."""
        cdef vd values[TILE_STRIPS]
        cdef vd value
        cdef intp s
        cdef uint64_t good, kept = 0
        for s in range(TILE_STRIPS):
            value = sums[s]
            good = bits(at_most(load(self.right_guards + left + s * LANES) + self.left_guards[i],
                                value))
            value = where(at_most(splat(self.ceiling), value), splat(INFINITY), value * self.scale)
            if self.form.rooted:
                good &= bits(less(value, splat(INFINITY)))
                value = vsqrt(value)
            values[s] = value
            kept |= good << s * LANES
        cdef uint64_t again = ~kept & write_lanes(&self.out, i, left, values, TILE_STRIPS)
        return self.measure_lanes(i, left, again) if again else 0


cdef class _Estimate(_Guarded):
    cdef _Side left, right
    cdef object storage
    cdef bint lifted
    cdef double largest  # no sum below this is infinite, or overflows when it is scaled

    def __init__(self, Form form, Frame frame, X, Y, out, double tolerance, bint single):
        cdef _Side left = _Side(form, frame, X, False, tolerance, single)
        cdef _Side right = _Side(form, frame, Y, True, tolerance, single)
        # An allocator tends to keep one large block for the next call, where it would return two.
        self.storage = aligned((right.n_doubles + left.n_doubles) * sizeof(double))
        right.encode_into(<double*>address(self.storage))
        left.encode_into(right.vectors + right.n_doubles)
        self.left, self.right, self.lifted = left, right, frame is not None
        self.left_offsets, self.left_guards = left.offsets, left.guards
        self.right_offsets, self.right_guards = right.offsets, right.guards
        self.scale = form.high * frame.unit if self.lifted else 1
        self.ceiling = frame.ceiling if self.lifted else INFINITY
        self.largest = min(self.ceiling, 1e308 / self.scale)
        self.divide(form, X, Y, out, left.width)
        self.block *= 1 + single
        self.share_out(0.5 + left.width * (0.02 if self.lifted else 0.3), 0)

    cdef double failing_share(self) except -1:
        """The share of pairs that fail their guards. Irrational steps spread the sample evenly."""
        cdef intp t, i, j, failures = 0
        cdef double value
        for t in range(1, PROBES + 1):
            i = <intp>(t * 0.7548776662466927 % 1 * self.X.n)
            j = <intp>(t * 0.5698402909980532 % 1 * self.Y.n)
            self.form.measure(rows_from(&self.X, i), rows_from(&self.Y, j), 1, &value)
            value = value * value if self.form.rooted else value
            failures += value < self.scale * (self.left_guards[i] + self.right_guards[j])
        return failures / <double>PROBES

    cdef int fill(self, intp top, intp bottom, intp left, intp right, int thread) except -1 nogil:
        cdef vd sums[TILE_SIZE]
        cdef intp i, j, r
        for i from top <= i < bottom by TILE_ROWS:
            for j from left <= j < right by TILE_COLUMNS:
                if first_column(&self.out, i, j) >= j + TILE_COLUMNS:
                    continue
                if not self.lifted:
                    self._midpoints(i, j, sums)
                elif self._products(i, j, sums):
                    continue
                for r in range(min(TILE_ROWS, bottom - i)):
                    self.keep(i + r, j, sums + r * TILE_STRIPS)
            if self.poll(thread):
                break
        return 0

    cdef void _midpoints(self, intp i, intp j, vd* sums) noexcept nogil:
        cdef intp r, s, width = self.left.width
        cdef intp n_strips = min(TILE_STRIPS, blocks_of(self.Y.n - j, LANES))
        for r in range(min(TILE_ROWS, self.X.n - i)):
            self.form.midpoints(<const vd*>(self.right.vectors + j * width), n_strips,
                                self.left.vectors + (i + r) * width, width, sums)
            for s in range(TILE_STRIPS):
                sums[s] = self.offsets(i + r, j, s) - sums[s] if s < n_strips else splat(0)
            sums += TILE_STRIPS

    cdef bint _products(self, intp i, intp j, vd* spilled) noexcept nogil:
        """Make a tile of the lift. Return whether it is written already, as most are."""
        cdef vd sums[TILE_SIZE]
        cdef intp r, s, width = self.left.width
        for r in range(TILE_ROWS):
            for s in range(TILE_STRIPS):
                sums[r * TILE_STRIPS + s] = self.offsets(i + r, j, s)
        subtract_products(sums, <const vd*>(self.right.vectors + j * width), TILE_STRIPS,
                          self.left.vectors + i * width, TILE_ROWS, width)
        if not (self._is_inside(i, j) and self._is_plain(i, j, sums)):
            for s in range(TILE_SIZE):
                spilled[s] = sums[s] + 0.0  # a plain copy would keep `sums` out of the registers
            return False
        cdef double scale = self.scale
        for s in range(TILE_SIZE):
            sums[s] *= scale
        if self.form.rooted:
            for s in range(TILE_SIZE):
                sums[s] = vsqrt(sums[s])
        if self.out.single:
            _write_tile(self.out, i, j, sums, True)
        else:
            _write_tile(self.out, i, j, sums, False)
        return True

    cdef inline bint _is_inside(self, intp i, intp j) noexcept nogil:
        return (self.out.packed and i + TILE_ROWS <= self.X.n and j + TILE_COLUMNS <= self.Y.n
                and first_column(&self.out, i + TILE_ROWS - 1, j) == j)

    cdef inline bint _is_plain(self, intp i, intp j, const vd* sums) noexcept nogil:
        """Whether every value of a tile is past its guards, and short of being infinite."""
        cdef intp r, s
        cdef vd least, most = splat(0), guard = splat(0), margin = splat(INFINITY)
        for r in range(TILE_ROWS):
            guard = vmax(guard, splat(self.left_guards[i + r]))
        for s in range(TILE_STRIPS):
            least = sums[s]
            for r in range(TILE_ROWS):
                least = vmin(least, sums[r * TILE_STRIPS + s])
                most = vmax(most, sums[r * TILE_STRIPS + s])
            margin = vmin(margin, least - load(self.right_guards + j + s * LANES))
        return bits(at_most(guard, margin) & less(most, splat(self.largest))) == (1 << LANES) - 1


cdef class _Singles(_Estimate):
    """The lift of squares with products in float32, whose tiles are twice as wide."""

    cdef int fill(self, intp top, intp bottom, intp left, intp right, int thread) except -1 nogil:
        cdef vd sums[2 * TILE_SIZE]
        cdef intp i, j, r, s, start
        for j from left <= j < right by 2 * TILE_COLUMNS:
            for i from top <= i < bottom by TILE_ROWS:
                if first_column(&self.out, i, j) >= j + 2 * TILE_COLUMNS:
                    break
                for r in range(TILE_ROWS):
                    for s in range(2 * TILE_STRIPS):
                        sums[2 * r * TILE_STRIPS + s] = self.offsets(i + r, j, s)
                for start from 0 <= start < self.left.width by RUN * RUNS:
                    self._add_runs(i, j, start, sums)
                for r in range(min(TILE_ROWS, bottom - i)):
                    for s in range(2):
                        self.keep(i + r, j + s * TILE_COLUMNS, sums + (2 * r + s) * TILE_STRIPS)
            if self.poll(thread):
                break
        return 0

    cdef void _add_runs(self, intp i, intp j, intp start, vd* sums) noexcept nogil:
        cdef vf run[TILE_SIZE]
        cdef vf runs[TILE_SIZE]
        cdef intp s, k, width = self.left.width
        cdef const vf* strips = <const vf*>(<float*>self.right.vectors + j * width)
        cdef const float* rows = <float*>self.left.vectors + i * width
        for k from start <= k < min(start + RUN * RUNS, width) by RUN:
            for s in range(TILE_SIZE):
                run[s] = splat_f(0)
            subtract_columns(run, strips + k, TILE_STRIPS, rows + k, TILE_ROWS, width,
                             min(RUN, width - k))
            for s in range(TILE_SIZE):
                runs[s] = run[s] + (runs[s] if k > start else splat_f(0))
        for s in range(2 * TILE_SIZE):
            sums[s] += widen(<float*>runs + s * LANES)


cdef inline void _write_tile(Output out, intp i, intp j, const vd* values,
                             bint single) noexcept nogil:
    """Store a whole tile, and have the next one's place arrive from memory."""
    cdef intp r, s, size = 4 if single else 8
    cdef char* start
    for r in range(TILE_ROWS):
        start = place(&out, i + r, j)
        for s in range(TILE_STRIPS):
            set_entries(Row(start, single), s * LANES, (s + 1) * LANES, values[r * TILE_STRIPS + s])
            if s * LANES * size % 64 == 0:
                prefetch(start + (TILE_COLUMNS + s * LANES) * size + 63)


cdef class _Inverted(_Guarded):
    """Whole rows of the output at a time, which is what an inverted index gives."""

    cdef InvertedIndex index

    def __init__(self, Form form, X, Y, out, InvertedIndex index):
        self.index, self.scale, self.ceiling = index, index.scale, INFINITY
        self.left_offsets, self.left_guards = index.left.offsets, index.left.slacks
        self.right_offsets, self.right_guards = index.right.offsets, index.right.slacks
        self.divide(form, X, Y, out, 1)
        self.block = self.Y.n
        self.share_out(index.pair_nanoseconds, index.sums_bytes)

    cdef int fill(self, intp top, intp bottom, intp left, intp right, int thread) except -1 nogil:
        cdef vd values[TILE_STRIPS]
        cdef intp i, j, s, first
        cdef const double* sums
        for i in range(top, bottom):
            first = first_column(&self.out, i, left)
            sums = self.index.sums(i, first, self.scratch(thread))
            for j from first <= j < right by TILE_COLUMNS:
                for s in range(TILE_STRIPS):
                    values[s] = load(sums + j + s * LANES) + self.offsets(i, j, s)
                self.keep(i, j, values)
            if self.poll(thread):
                break
        return 0
