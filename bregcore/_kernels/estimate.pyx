"""The reduction that stores every value, from float64 estimates.

They come from the lift or from midpoints, with rows of Y in the lanes, or from an inverted index.
An estimate is kept if it is at least the pair's *guard*, the value below which its rounding bound
would break the promise; the others are measured again by the direct form.
"""

from libc.math cimport INFINITY
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from bregcore._kernels.arrays cimport (
    Matrix, address, aligned, as_matrix, intp, repeated, row_of, rows_at)
from bregcore._kernels.form cimport SUM_BLOCK, UNIT_ROUNDOFF, Form, Offset
from bregcore._kernels.inverted cimport InvertedIndex
from bregcore._kernels.lift cimport Estimate, Frame
from bregcore._kernels.pairwise cimport Grid
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.product cimport TILE_ROWS, TILE_SIZE, TILE_STRIPS, subtract_products
from bregcore._kernels.simd cimport (
    LANES, at_most, bits, count_bits, less, load, load_part, lowest_bit, prefetch, splat, vd, vsqrt,
    where)

cdef enum:
    TASK_VALUES = 1 << 15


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
        cdef intp tile = TILE_STRIPS * LANES if second else TILE_ROWS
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
        self.block = blocks_of(TASK_VALUES, self.width * LANES) * LANES
        self.plan(blocks_of(self.padded, self.block), self.rows.n * self.width * (1 + form.cost),
                  (self.width if frame is None else frame.buffer_size) * sizeof(double))
        self.run()

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef double* buffer = <double*>self.scratch(thread)
        cdef double* out
        cdef intp i, j, step = LANES if self.second else 1
        cdef Estimate share
        for i in range(index * self.block, min((index + 1) * self.block, self.padded)):
            share = self._encode(min(i, self.rows.n - 1), buffer)
            self.offsets[i], self.guards[i] = share.offset, share.slack
            out = self.vectors + (i - i % step) * self.width + i % step
            if not self.second:
                memcpy(out, buffer, self.width * sizeof(double))
                continue
            for j in range(self.width):
                out[j * LANES] = buffer[j]
        return 0

    cdef Estimate _encode(self, intp i, double* buffer) noexcept nogil:
        if self.frame is not None:
            return self.frame.encode(row_of(&self.rows, i), self.second, buffer)
        cdef Offset half = self.form.halve(row_of(&self.rows, i), self.width, buffer)
        if not half.weight < 1e300:
            return Estimate(0, INFINITY)
        return Estimate(half.value, half.weight * self.guard_per_weight + 1e-280)


cdef class _Guarded(Grid):
    """A grid of estimates: scale · (sum + the two offsets), if that is at least the two guards."""

    cdef const double* left_offsets
    cdef const double* left_guards
    cdef const double* right_offsets
    cdef const double* right_guards
    cdef double scale, ceiling

    cdef inline int keep(self, intp i, intp left, const vd* sums) except -1 nogil:
        """Write one row of a tile, and measure again what its guards turn away."""
        cdef vd values[TILE_STRIPS]
        cdef vd value
        cdef intp s, at = self.position(i, left), skip = self.first_column(i, left) - left
        cdef intp count = min(self.Y.n - left, TILE_STRIPS * LANES)
        cdef uint64_t kept = 0
        cdef unsigned good
        if skip >= count:
            return 0
        for s in range(TILE_STRIPS):
            value = sums[s] + (load(self.right_offsets + left + s * LANES) + self.left_offsets[i])
            good = bits(at_most(load(self.right_guards + left + s * LANES) + self.left_guards[i],
                                value))
            value = where(at_most(splat(self.ceiling), value), splat(INFINITY), value * self.scale)
            if self.form.rooted and s * LANES < count:
                good &= bits(less(value, splat(INFINITY)))
                value = vsqrt(value)
            values[s] = value
            kept |= <uint64_t>good << s * LANES
        if count - skip == TILE_STRIPS * LANES:
            for s in range(TILE_STRIPS):
                self.write(at + s * LANES, values[s], LANES)
        else:  # the row ends here, or the diagonal of a condensed output crosses it
            for s from skip <= s < count by LANES:
                self.write(at + s, load_part(<double*>values + s, count - s), count - s)
        cdef uint64_t again = ~kept & ((1ULL << count) - (1ULL << skip))
        return self._measure(i, left, again) if again else 0

    cdef int _measure(self, intp i, intp left, uint64_t lanes) except -1 nogil:
        cdef intp columns[TILE_STRIPS * LANES]
        cdef double values[TILE_STRIPS * LANES]
        cdef intp t, count = count_bits(lanes)
        for t in range(count):
            columns[t] = left + lowest_bit(lanes)
            lanes &= lanes - 1
        self.form.measure(repeated(&self.X, i), rows_at(&self.Y, columns), count, values)
        for t in range(count):
            self.write(self.position(i, columns[t]), splat(values[t]), 1)
        return 0


cdef class _Estimate(_Guarded):
    cdef _Side left, right
    cdef bint lifted

    def __init__(self, Form form, X, Y, out, _Side left, _Side right):
        self.left, self.right, self.lifted = left, right, left.frame is not None
        self.left_offsets, self.left_guards = left.offsets, left.guards
        self.right_offsets, self.right_guards = right.offsets, right.guards
        self.scale = form.high * left.frame.unit if self.lifted else 1
        self.ceiling = left.frame.ceiling if self.lifted else INFINITY
        self._divide(form, X, Y, out, left.width)
        self.share_out(out.size * (1 + left.width * (0.02 if self.lifted else 0.3)), 0)

    cdef int fill(self, intp top, intp bottom, intp left, intp right, int thread) except -1 nogil:
        cdef vd sums[TILE_SIZE]
        cdef intp i, j, r
        for i from top <= i < bottom by TILE_ROWS:
            for j from left <= j < right by TILE_STRIPS * LANES:
                if self.first_column(i, j) < j + TILE_STRIPS * LANES:
                    self._fetch_output(i, j)
                    self._tile(i, j, sums)
                    for r in range(min(TILE_ROWS, bottom - i)):
                        self.keep(i + r, j, sums + r * TILE_STRIPS)
            if self.poll(thread):
                break
        return 0

    cdef inline void _fetch_output(self, intp i, intp j) noexcept nogil:
        """Have a tile's place in the output arrive from memory while its sums are made."""
        cdef intp r, byte, size = 4 if self.single else 8
        for r in range(TILE_ROWS):
            for byte from 0 <= byte < TILE_STRIPS * LANES * size by 64:
                prefetch(self.out + self.position(i + r, j) * size + byte + 63)

    cdef void _tile(self, intp i, intp j, vd* out) noexcept nogil:
        cdef vd sums[TILE_SIZE]
        cdef intp r, s, width = self.left.width
        cdef const vd* strips = <const vd*>(self.right.vectors + j * width)
        cdef const double* rows = self.left.vectors + i * width
        if self.lifted:
            for s in range(TILE_SIZE):
                sums[s] = splat(0)
            subtract_products(sums, strips, TILE_STRIPS, rows, TILE_ROWS, width)
            for s in range(TILE_SIZE):
                out[s] = sums[s]
            return
        for s in range(min(TILE_STRIPS, blocks_of(self.Y.n - j, LANES))):
            for r in range(min(TILE_ROWS, self.X.n - i)):
                self.form.midpoints(strips + s * width, 1, rows + r * width, width,
                                    out + r * TILE_STRIPS + s)
                out[r * TILE_STRIPS + s] *= -1


cdef class _Inverted(_Guarded):
    """Whole rows of the output at a time, which is what an inverted index gives."""

    cdef InvertedIndex index

    def __init__(self, Form form, X, Y, out, InvertedIndex index):
        self.index, self.scale, self.ceiling = index, index.scale, INFINITY
        self.left_offsets, self.left_guards = index.left.offsets, index.left.slacks
        self.right_offsets, self.right_guards = index.right.offsets, index.right.slacks
        self._divide(form, X, Y, out, 1)
        self.block = self.Y.n
        self.share_out(out.size * index.pair_nanoseconds, index.scratch_bytes)

    cdef int fill(self, intp top, intp bottom, intp left, intp right, int thread) except -1 nogil:
        cdef intp i, j, first
        cdef const double* sums
        for i in range(top, bottom):
            first = self.first_column(i, left)
            sums = self.index.sums(i, first, self.scratch(thread))
            for j from first <= j < right by TILE_STRIPS * LANES:
                self.keep(i, j, <const vd*>(sums + j))
            if self.poll(thread):
                break
        return 0
