"""The reduction that stores every value, from float64 estimates.

They come from the lift or from midpoints, with rows of Y in the lanes, or from an inverted index.
An estimate is kept if it is at least the pair's *guard*, the value below which its rounding bound
would break the promise; the others are measured again by the direct form.
"""

from libc.math cimport INFINITY
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

from bregcore._kernels.arrays cimport (
    Matrix, Picks, Row, address, aligned, as_matrix, intp, row_of, rows_from, set_entries,
    transposed, wrap)
from bregcore._kernels.form cimport SUM_BLOCK, UNIT_ROUNDOFF, Form, Offset
from bregcore._kernels.inverted cimport InvertedIndex
from bregcore._kernels.lift cimport Estimate, Frame
from bregcore._kernels.pairwise cimport Grid, Output, first_column, place, write_lanes
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.product cimport TILE_ROWS, TILE_SIZE, TILE_STRIPS, subtract_products
from bregcore._kernels.simd cimport (
    LANES, at_most, bits, less, load, prefetch, splat, vd, vmax, vmin, vsqrt, where)

cdef enum:
    TASK_VALUES = 1 << 14  # of input, for a task that encodes rows
    TILE_COLUMNS = TILE_STRIPS * LANES


def estimate_all(Form form, Frame frame, X, Y, out, double tolerance):
    """Fill `out` within a relative tolerance: by the frame's lift or, with none, by midpoints."""
    _Estimate(form, X, Y, out, _Side(form, frame, X, False, tolerance),
              _Side(form, frame, Y, True, tolerance)).run()


def estimate_sparse(Form form, InvertedIndex index, X, Y, out):
    """The same, by an index that was built with a tolerance."""
    _Inverted(form, X, Y, out, index).run()


cdef class _Side(Job):
    """The vectors, offsets and guards of X (row-major) or Y (in strips), padded to whole tiles."""

    cdef Form form
    cdef Frame frame
    cdef Matrix rows
    cdef bint second
    cdef intp width, padded, block
    cdef double guard_per_weight
    cdef object storage
    cdef double* vectors
    cdef double* offsets
    cdef double* guards

    def __init__(self, Form form, Frame frame, rows, bint second, double tolerance):
        self.form, self.frame, self.rows, self.second = form, frame, as_matrix(rows), second
        self.width = self.rows.width if frame is None else frame.lifted_width
        cdef intp tile = TILE_COLUMNS if second else TILE_ROWS
        self.padded = blocks_of(self.rows.n, tile) * tile
        self.storage = aligned(self.padded * (self.width + 2) * sizeof(double))
        self.vectors = <double*>address(self.storage)
        self.offsets = self.vectors + self.padded * self.width
        self.guards = self.offsets + self.padded

        # By midpoints, terms are rounded by 8 units of the weight. The terms of F(x)/2, and a row's
        # share of the midpoint's, each come to a quarter of it, and lose a unit per addition.
        cdef intp additions = (self.width // LANES + min(self.width, SUM_BLOCK)
                               + self.width // SUM_BLOCK)
        self.guard_per_weight = (10 + additions / 4.0) * UNIT_ROUNDOFF / tolerance
        self.block = blocks_of(TASK_VALUES, (self.width + 32) * LANES) * LANES
        cdef intp buffer_size = self.width if frame is None else frame.buffer_size
        self.plan(blocks_of(self.padded, self.block),
                  self.rows.n * (30 + self.width * (0.4 + form.cost)),
                  ((LANES - 1) * self.width + buffer_size) * sizeof(double))
        self.run()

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
            if self.second:
                _make_strip(buffer, width, <vd*>(self.vectors + i * width))
            else:
                memcpy(self.vectors + i * width, buffer, count * width * sizeof(double))
        return 0

    cdef Estimate _encode(self, intp i, double* buffer) noexcept nogil:
        if self.frame is not None:
            return self.frame.encode(row_of(&self.rows, i), self.second, buffer)
        cdef Offset half = self.form.halve(row_of(&self.rows, i), self.width, buffer)
        if not half.weight < 1e300:
            return Estimate(0, INFINITY)
        return Estimate(half.value, half.weight * self.guard_per_weight + 1e-280)


cdef void _make_strip(const double* rows, intp width, vd* strip) noexcept nogil:
    cdef Matrix matrix = wrap(rows, LANES, width)
    cdef Picks picks = rows_from(&matrix, 0)
    cdef vd square[LANES]
    cdef intp j, c
    for j from 0 <= j < width by LANES:
        transposed(&picks, 0, LANES, j, square)
        for c in range(LANES):
            if j + c < width:
                strip[j + c] = square[c]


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
    cdef bint lifted
    cdef double largest  # no sum below this is infinite, or overflows when it is scaled

    def __init__(self, Form form, X, Y, out, _Side left, _Side right):
        self.left, self.right, self.lifted = left, right, left.frame is not None
        self.left_offsets, self.left_guards = left.offsets, left.guards
        self.right_offsets, self.right_guards = right.offsets, right.guards
        self.scale = form.high * left.frame.unit if self.lifted else 1
        self.ceiling = left.frame.ceiling if self.lifted else INFINITY
        self.largest = min(self.ceiling, 1e308 / self.scale)
        self.divide(form, X, Y, out, left.width)
        self.share_out(0.5 + left.width * (0.02 if self.lifted else 0.3), 0)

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
                spilled[s] = sums[s] + 0.0  # a plain copy would go through memory on every path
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
        self.share_out(index.pair_nanoseconds, index.scratch_bytes)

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
