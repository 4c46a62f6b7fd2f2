"""Each row's nearest centre, with the meaning of assign.pyx, from float64 scores.

Rows go a packet at a time (see form.pyx), with two vectors of scores for each centre. Those come
from the form's tiles, from a table of estimates, or for sparse rows from the lift, at O(k) per
stored entry. Only near ties are measured.
"""

import numpy as np

from libc.float cimport DBL_MAX, DBL_MIN
from libc.math cimport INFINITY, NAN, fabs
from libc.stdint cimport int32_t

from bregcore._kernels.arrays cimport (
    Matrix, address, aligned, as_matrix, as_row, doubles, int32s, intp, rectangle, row_of,
    rows_from, transpose_into, wrap)
from bregcore._kernels.doubts cimport MOST_ROWS, Doubts, doubt_pair, doubt_row, open_doubts, settle
from bregcore._kernels.form cimport PACKET, UNIT_ROUNDOFF, Form, Offset
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport (
    LANES, at_most, bits, less, load, load_part, lowest_bit, prefetch, splat, store, store_part,
    total, vabs, vd, vmax, vmin, vsqrt, where)

cdef enum:
    TASK_VALUES = 1 << 15  # of a table
    LEAST_TASKS = 8  # so that a few long rows are still shared among threads
    GROUP = 8  # vectors of sums held in registers
    WIDEST_TILE = 32  # columns, past which a table is quicker; a quarter of it with midpoints
    MOST_LOOSE = 4  # centres. With more, a lift that is loose rules too few of them out
    PIVOT_SAMPLE = 1024  # entries
    AHEAD = 8  # entries between a line's prefetch and its use

# Estimates this close may be in the wrong order: each, and each direct value, is within 1e-10.
cdef double TIE = 5e-10


def quick_labeller(Form form not None, rows, centers):
    """A labeller that needs no table, or None if one with a table is quicker."""
    cdef Matrix matrix = as_matrix(rows)
    if matrix.sparse:
        if form.low == form.high or not form.liftable or len(centers) <= MOST_LOOSE:
            return _SparseLabeller(form, rows, centers)
    elif form.columnwise and matrix.width * (4 if form.has_midpoints else 1) <= WIDEST_TILE:
        return Labeller(form, rows, centers)
    return None


cdef class Labeller(Job):
    """Labels from a `table` of shape (rows, centres), or with none, from tiles of the form."""

    cdef Form form
    cdef Matrix rows, centers, table
    cdef object arrays
    cdef int32_t* labels
    cdef double* gaps
    cdef const double* closest
    cdef int32_t* marks
    cdef intp task_rows, buffer_size
    cdef double nanoseconds
    cdef bint any_unreached

    def __init__(self, Form form not None, rows, centers, table=None):
        self.form, self.rows, self.centers = form, as_matrix(rows), as_matrix(centers)
        self.arrays, self.task_rows = (rows, centers, table), blocks_of(TASK_VALUES, self.centers.n)
        if table is None:
            self.buffer_size = PACKET * self.rows.width
        else:
            self.table = as_matrix(table)
        self.nanoseconds = self.rows.n * (
            2 + self.centers.n * (0.2 + 0.5 * form.cost * self.buffer_size / PACKET))

    def write(self, labels, gaps=None):
        """Write the labels, and return whether any is −1, for a row at inf from every centre.

        A row's gap is NaN, or at most the root of its second least value less that of its least.
        """
        self.labels, self.gaps = int32s(labels), doubles(gaps)
        self._start()
        return self.any_unreached

    def mark(self, closest):
        """For each centre and packet, a bit for each row that it may bring under its `closest`."""
        marks = np.empty((self.centers.n, blocks_of(self.rows.n, PACKET)), np.int32)
        self.closest, self.marks = doubles(closest), int32s(marks)
        self._start()
        return marks

    cdef int _start(self) except -1:
        cdef intp n_packets = blocks_of(min(self.task_rows, <intp>MOST_ROWS), PACKET)
        self.task_rows = n_packets * PACKET
        self.plan(blocks_of(self.rows.n, self.task_rows), self.nanoseconds,
                  (PACKET * self.centers.n + self.buffer_size) * sizeof(double)
                  + self.centers.n * n_packets * sizeof(unsigned))
        return self.run()

    cdef void score(self, intp first, intp count, vd* scores, double* buffer,
                    double* limits) noexcept nogil:
        """Score a packet. If the scores are only lower bounds, set `limits` above the least."""
        cdef intp k = self.centers.n, d = self.rows.width
        if self.table.data:
            transpose_into(rectangle(&self.table, first, first + count, 0, k),
                           wrap(<double*>scores, k, PACKET))
        else:
            transpose_into(rectangle(&self.rows, first, first + count, 0, d),
                           wrap(buffer, d, PACKET))
            self.form.tile(<vd*>buffer, blocks_of(count, LANES), rows_from(&self.centers, 0), k,
                           scores)

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp first, count, t, c, k = self.centers.n, start = index * self.task_rows, n_tied = 0
        cdef intp stop = min(start + self.task_rows, self.rows.n)
        cdef vd* scores = <vd*>self.scratch(thread)
        cdef double* buffer = <double*>(scores + 2 * k)
        cdef unsigned* rivals = <unsigned*>(buffer + self.buffer_size)  # k for each tied packet
        cdef intp tied[MOST_ROWS]
        cdef vd limits[2]
        cdef unsigned lanes, hits
        cdef Doubts doubts
        open_doubts(&doubts, &self.rows, &self.centers, self.labels, start)
        for first from start <= first < stop by PACKET:
            count, limits[0], limits[1] = min(stop - first, <intp>PACKET), splat(0), splat(0)
            if self.rows.sparse and self.poll(thread):
                return 0
            self.score(first, count, scores, buffer, <double*>limits)
            if self.marks:
                self._mark(first, count, scores)
                continue
            hits = lanes = self._rank(first, count, scores, limits)
            while hits:
                doubt_row(&doubts, first + lowest_bit(hits))
                hits &= hits - 1
            if lanes:
                for c in range(k):
                    rivals[n_tied * k + c] = lanes & _at_most(scores + 2 * c, limits)
                tied[n_tied], n_tied = first, n_tied + 1
        for c in range(k if n_tied else 0):  # each change of centre costs sparse rows O(d)
            for t in range(n_tied):
                hits = rivals[t * k + c]
                while hits:
                    if doubt_pair(&doubts, tied[t] + lowest_bit(hits), c):
                        settle(&doubts, self.form)
                        if self.poll(thread):
                            return 0
                    hits &= hits - 1
        settle(&doubts, self.form)
        if doubts.n_unreached:
            self.any_unreached = True
        return 0

    cdef inline unsigned _rank(self, intp first, intp count, const vd* scores,
                               vd* limits) noexcept nogil:
        """Label by the least score, set the limit that rules one out, and return the ties."""
        cdef vd best[2]
        cdef vd second[2]
        cdef vd label[2]
        cdef intp c, v, lane
        for v in range(2):
            best[v], second[v], label[v] = splat(INFINITY), splat(DBL_MAX), splat(0)
        for c in range(self.centers.n):
            for v in range(2):
                label[v] = where(less(scores[2 * c + v], best[v]), splat(c), label[v])
                second[v] = vmin(second[v], vmax(best[v], scores[2 * c + v]))
                best[v] = vmin(best[v], scores[2 * c + v])
        for v in range(2):
            limits[v] = _just_above(vmax(best[v], limits[v]))
            if self.gaps and v * LANES < count:
                store_part(self.gaps + first + v * LANES,
                           vsqrt(second[v]) * (1 - TIE) - vsqrt(limits[v]), count - v * LANES)
        for lane in range(count):
            self.labels[first + lane] = <int32_t>(<double*>label)[lane]
        return _at_most(second, limits) & ((1 << count) - 1)

    cdef inline void _mark(self, intp first, intp count, const vd* scores) noexcept nogil:
        cdef intp c, v, n_packets = blocks_of(self.rows.n, PACKET)
        cdef vd limits[2]
        for v in range(2):
            limits[v] = splat(0) if v * LANES >= count else _just_above(
                load_part(self.closest + first + v * LANES, count - v * LANES))
        for c in range(self.centers.n):
            self.marks[c * n_packets + first // PACKET] = _at_most(scores + 2 * c, limits)


cdef inline vd _just_above(vd values) noexcept nogil:
    """A finite limit, past which a score is surely greater. Subnormals lack digits."""
    return vmin(values * (1 + TIE) + DBL_MIN, splat(DBL_MAX))


cdef inline unsigned _at_most(const vd* values, const vd* limits) noexcept nogil:
    """A bit for each row of a packet."""
    return bits(at_most(values[0], limits[0])) | bits(at_most(values[1], limits[1])) << LANES


cdef class _SparseLabeller(Labeller):
    cdef _Centers lifted  # None if the form has no lift by columns, so that every pair is measured

    def __init__(self, Form form not None, rows, centers):
        super().__init__(form, rows, centers)
        cdef intp n = self.rows.n, d = self.rows.width, k = self.centers.n, size = len(rows.values)
        if form.liftable and form.columnwise:
            # Any pivot off the poles is right, and one near the mean entry rounds least.
            sample = rows.values[:PIVOT_SAMPLE]
            mean = (sample / len(sample)).sum() * (<double>size / n / d)
            self.lifted = _Centers(form, centers, (mean or 0.5) if form.poles else 0)
        self.task_rows, self.buffer_size = blocks_of(n, LEAST_TASKS), 3 * d + 2 * (k + LANES)
        self.nanoseconds = (3 + 0.2 * k) * size

    cdef void score(self, intp first, intp count, vd* scores, double* values,
                    double* limits) noexcept nogil:
        cdef intp c, lane, k = self.centers.n
        cdef double* slacks = values + k + LANES
        cdef double* lowers = <double*>scores
        cdef double upper
        for c in range(2 * k):
            scores[c] = splat(-INFINITY)
        for lane in range(count if self.lifted is not None else 0):
            _score(self.lifted, &self.rows, first + lane, values, slacks, slacks + k + LANES)
            upper = INFINITY
            for c in range(k):  # NaN says nothing
                if values[c] - slacks[c] > -INFINITY:
                    lowers[c * PACKET + lane] = self.form.low * (values[c] - slacks[c])
                    upper = min(upper, values[c] + slacks[c])
            limits[lane] = self.form.high * upper * (1 + 8 * self.lifted.gamma)


cdef class _Centers(Job):
    """The lifted centres: `lines`, then per centre an offset, a slack, and each part's Σv, Σ|v|.

    There is a line per lifted column, with the centres side by side, padded to whole vectors. The
    anchors are the same in every column, so stored values are lifted like a short dense row.
    """

    cdef Form form
    cdef Matrix centers
    cdef object arrays
    cdef const double* mass
    cdef const double* pivot
    cdef double* lines
    cdef double* offsets
    cdef double* slacks
    cdef double* sums
    cdef double* sizes
    cdef intp n_parts, stride
    cdef double gamma, overlap

    def __init__(self, Form form, centers, double pivot):
        self.form, self.centers = form, as_matrix(centers)
        cdef intp d = self.centers.width, m = form.lifted_width(d)
        self.n_parts, self.stride = m // d, blocks_of(self.centers.n, LANES) * LANES
        self.gamma = 2 * (m + 16) * UNIT_ROUNDOFF + 2 * form.rounding
        self.arrays = (np.zeros(d), np.full(d, pivot),
                       aligned((m + 2 + 2 * self.n_parts) * self.stride * sizeof(double)))
        self.mass, self.pivot = doubles(self.arrays[0]), doubles(self.arrays[1])
        self.lines = <double*>address(self.arrays[2])
        self.offsets = self.lines + m * self.stride
        self.slacks = self.offsets + self.stride
        self.sums = self.slacks + self.stride
        self.sizes = self.sums + self.n_parts * self.stride
        cdef double unused[4]
        cdef bint side
        for side in range(2):
            self.overlap += d * form.lift(as_row(self.pivot), 1, side, self.mass, self.pivot,
                                          unused).value
        self.plan(self.stride // LANES, 2.0 * m * self.centers.n, (LANES * m + d) * sizeof(double))
        self.run()

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef double* vectors = <double*>self.scratch(thread)
        cdef intp lane, part, j, c = index * LANES, d = self.centers.width, m = self.n_parts * d
        cdef intp count = min(<intp>LANES, self.centers.n - c)
        cdef vd v, added, size
        cdef Offset offset
        for lane in range(count):
            offset = self.form.lift(row_of(&self.centers, c + lane), d, True, self.mass, self.pivot,
                                    vectors + lane * m)
            self.offsets[c + lane] = offset.value - self.overlap
            self.slacks[c + lane] = self.gamma * (offset.weight + self.overlap) + 1e-280
            for part in range(self.n_parts):
                added = size = splat(0)
                for j from 0 <= j < d by LANES:
                    v = load_part(vectors + lane * m + part * d + j, d - j)
                    added, size = added + v, size + vabs(v)
                self.sums[part * self.stride + c + lane] = total(added)
                self.sizes[part * self.stride + c + lane] = total(size)
        cdef Matrix lines = wrap(self.lines, m, self.stride)
        transpose_into(wrap(vectors, count, m), rectangle(&lines, 0, m, c, c + LANES))
        return 0


cdef void _score(_Centers lifted, const Matrix* rows, intp i, double* scores, double* slacks,
                 double* u) noexcept nogil:
    """Row i's lifted value for each centre, and a bound on its error.

    With f the lifted fill, ⟨u, v⟩ = ⟨u − f, v⟩ + f Σv. The rounding is bounded as in lift.pyx, with
    4 |f| Σ|v| added to the magnitudes. A pole or an overflow makes the value NaN.
    """
    cdef intp first = rows.sparse.starts[i], count = rows.sparse.starts[i + 1] - first
    cdef intp c, t, part, d = rows.width, k = lifted.centers.n, stride = lifted.stride
    cdef double fill[4]
    cdef Offset stored = lifted.form.lift(as_row(rows.sparse.values + first), count, False,
                                          lifted.mass, lifted.pivot, u)
    cdef Offset absent = lifted.form.lift(as_row(rows.sparse.fills + i), 1, False, lifted.mass,
                                          lifted.pivot, fill)
    cdef double slack = lifted.gamma * (stored.weight + (d - count) * absent.weight)
    for part in range(lifted.n_parts):
        slack = slack if fabs(fill[part]) < INFINITY else NAN
    for c in range(k):
        scores[c] = stored.value + (d - count) * absent.value + lifted.offsets[c]
        slacks[c] = slack + lifted.slacks[c]
    for part in range(lifted.n_parts):
        if fill[part] != 0:
            for t in range(count):
                u[part * count + t] -= fill[part]
            for c in range(k):
                scores[c] -= fill[part] * lifted.sums[part * stride + c]
                slacks[c] += 4 * lifted.gamma * fabs(fill[part]) * lifted.sizes[part * stride + c]
        for c from 0 <= c < stride by GROUP * LANES:
            _subtract(scores + c, min((stride - c) // LANES, <intp>GROUP), u + part * count,
                      rows.sparse.columns + first, count, lifted.lines + part * d * stride + c,
                      stride)


cdef inline void _subtract(double* scores, intp n_vectors, const double* u, const int32_t* columns,
                           intp count, const double* lines, intp stride) noexcept nogil:
    cdef vd sums[GROUP]
    cdef intp t, s
    cdef const double* line
    cdef const double* later
    for s in range(GROUP):
        sums[s] = splat(0)
    for t in range(count):
        line = lines + columns[t] * stride
        later = lines + columns[min(t + AHEAD, count - 1)] * stride
        for s in range(GROUP):
            if s < n_vectors:
                prefetch(later + s * LANES)
                sums[s] += u[t] * load(line + s * LANES)
    for s in range(GROUP):
        if s < n_vectors:
            store(scores + s * LANES, load(scores + s * LANES) - sums[s])
