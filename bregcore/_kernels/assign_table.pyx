"""Each row's nearest centre, with the meaning of assign.pyx, from a line of float64 scores.

The lines are those of a table of estimates, or for sparse rows, are made by the lift at O(k) per
stored entry. Only near ties are measured.
"""

import numpy as np

from libc.float cimport DBL_MAX, DBL_MIN
from libc.math cimport INFINITY, NAN, fabs
from libc.stdint cimport int32_t

from bregcore._kernels.arrays cimport (
    Matrix, address, aligned, as_matrix, as_row, doubles, int32s, intp, row_of)
from bregcore._kernels.doubts cimport MOST_ROWS, Doubts, doubt_pair, doubt_row, open_doubts, settle
from bregcore._kernels.form cimport UNIT_ROUNDOFF, Form, Offset
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport (
    LANES, bits, count_bits, first_lanes, largest, less, load, load_part, lowest_bit, prefetch,
    splat, store, vd, vmin, where)

cdef enum:
    TASK_VALUES = 1 << 15  # of a table
    LEAST_TASKS = 8  # so that a few long rows are still shared among threads
    GROUP = 8  # vectors of sums held in registers
    PIVOT_SAMPLE = 1024  # entries
    AHEAD = 8  # entries between a line's prefetch and its use

# Estimates this close may be in the wrong order: each, and each direct value, is within 1e-10.
cdef double TIE = 5e-10


def label_by_table(Form form not None, rows, centers, table, labels):
    """Write the labels, with −1 for a row at inf from every centre."""
    cdef _Labeller job = _Labeller(form, rows, centers)
    cdef intp k = job.centers.n
    job.table = doubles(table)
    job.label(labels, blocks_of(TASK_VALUES, k), job.rows.n * (5 + 0.3 * k))


def label_sparse(Form form not None, rows, centers, labels):
    """The same for `SparseRows`, with no table."""
    cdef _Sparse job = _Sparse(form, rows, centers)
    cdef intp n = job.rows.n, d = job.rows.width, k = job.centers.n, n_stored = len(rows.values)
    if form.liftable and form.columnwise:
        # Any pivot off the poles is right, and one near the mean entry rounds least.
        sample = rows.values[:PIVOT_SAMPLE]
        mean = (sample / len(sample)).sum() * (<double>n_stored / n / d)
        job.lifted = _Centers(form, centers, (mean or 0.5) if form.poles else 0)
    job.buffer_size = 3 * d + 2 * (k + LANES)
    job.label(labels, blocks_of(n, LEAST_TASKS), (3 + 0.2 * k) * n_stored)


cdef class _Labeller(Job):
    cdef Form form
    cdef Matrix rows, centers
    cdef const double* table
    cdef int32_t* labels
    cdef intp task_rows, buffer_size

    def __init__(self, Form form not None, rows, centers):
        self.form, self.rows, self.centers = form, as_matrix(rows), as_matrix(centers)

    cdef int label(self, labels, intp task_rows, double nanoseconds) except -1:
        self.labels, self.task_rows = int32s(labels), min(task_rows, <intp>MOST_ROWS)
        self.plan(blocks_of(self.rows.n, self.task_rows), nanoseconds,
                  self.buffer_size * sizeof(double) + self.centers.n * self.task_rows)
        return self.run()

    cdef const double* scores(self, intp i, double* buffer, double* limit) noexcept nogil:
        """Row i's scores. One above the `limit` rules its centre out, and NaN does not."""
        cdef intp c, k = self.centers.n
        cdef const double* line = self.table + i * k
        cdef vd least = splat(INFINITY)
        for c from 0 <= c < k by LANES:
            least = vmin(least, where(first_lanes(k - c), load_part(line + c, k - c), least))
        limit[0] = -largest(-least) * (1 + TIE) + DBL_MIN  # subnormals lack digits
        return line

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp t, c, k = self.centers.n, start = index * self.task_rows, n_tied = 0
        cdef intp count = min(self.task_rows, self.rows.n - start)
        cdef double* buffer = <double*>self.scratch(thread)
        cdef char* marks = <char*>(buffer + self.buffer_size)
        cdef intp tied[MOST_ROWS]
        cdef const double* line
        cdef double limit
        cdef Doubts doubts
        open_doubts(&doubts, &self.rows, &self.centers, self.labels, start)
        for t in range(start, start + count):
            line = self.scores(t, buffer, &limit)
            self.labels[t] = _clear_winner(line, k, limit)
            if self.labels[t] < 0:
                doubt_row(&doubts, t)
                for c in range(k):
                    marks[c * count + n_tied] = not line[c] > min(limit, DBL_MAX)
                tied[n_tied], n_tied = t, n_tied + 1
        for c in range(k):  # each change of centre costs sparse rows O(d)
            for t in range(n_tied):
                if marks[c * count + t] and doubt_pair(&doubts, tied[t], c):
                    settle(&doubts, self.form)
                    if self.poll(thread):
                        return 0
        return settle(&doubts, self.form)


cdef inline intp _clear_winner(const double* line, intp k, double limit) noexcept nogil:
    """The only centre that a finite limit does not rule out, or else −1."""
    cdef intp c, winner = -1, count = 0
    cdef unsigned close
    for c from 0 <= c < k by LANES:
        close = bits(first_lanes(k - c)) & ~bits(less(splat(limit), load_part(line + c, k - c)))
        count += count_bits(close)
        winner = c + lowest_bit(close) if close else winner
    return winner if count == 1 and limit < DBL_MAX else -1


cdef class _Sparse(_Labeller):
    cdef _Centers lifted  # None if the form has no lift by columns, so that every pair is measured

    cdef const double* scores(self, intp i, double* lowers, double* limit) noexcept nogil:
        cdef intp c, k = self.centers.n
        cdef double* slacks = lowers + k + LANES
        cdef double upper = INFINITY
        if self.lifted is None:
            limit[0] = INFINITY
            for c in range(k):
                lowers[c] = NAN
            return lowers
        _score(self.lifted, &self.rows, i, lowers, slacks, slacks + k + LANES)
        for c in range(k):
            if lowers[c] + slacks[c] < upper:
                upper = lowers[c] + slacks[c]
            lowers[c] -= slacks[c]
        limit[0] = max(upper, 0) * self.form.high / self.form.low * (1 + 8 * self.lifted.gamma)
        return lowers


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
        self.plan(self.stride // LANES, 3.0 * m * self.stride, (LANES * m + d) * sizeof(double))
        self.run()

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef double* vectors = <double*>self.scratch(thread)
        cdef intp lane, part, j, c = index * LANES, d = self.centers.width, m = self.n_parts * d
        cdef double added, size
        cdef Offset offset
        for lane in range(LANES):
            offset = self.form.lift(row_of(&self.centers, min(c + lane, self.centers.n - 1)), d,
                                    True, self.mass, self.pivot, vectors + lane * m)
            self.offsets[c + lane] = offset.value - self.overlap
            self.slacks[c + lane] = self.gamma * (offset.weight + self.overlap) + 1e-280
            for part in range(self.n_parts):
                added = size = 0
                for j in range(lane * m + part * d, lane * m + (part + 1) * d):
                    added += vectors[j]
                    size += fabs(vectors[j])
                self.sums[part * self.stride + c + lane] = added
                self.sizes[part * self.stride + c + lane] = size
        for j in range(m):
            for lane in range(LANES):
                self.lines[j * self.stride + c + lane] = vectors[lane * m + j]
        return 0


cdef void _score(_Centers lifted, const Matrix* rows, intp i, double* scores, double* slacks,
                 double* u) noexcept nogil:
    """Row i's lifted value for each centre, and a bound on its error.

    With f the lifted fill, ⟨u, v⟩ = ⟨u − f, v⟩ + f Σv. The rounding is bounded as in lift.pyx, with
    4 |f| Σ|v| added to the magnitudes. A pole or an overflow makes the value NaN.
    """
    cdef intp first = rows.sparse.starts[i], count = rows.sparse.starts[i + 1] - first
    cdef intp c, t, part, d = rows.width, stride = lifted.stride
    cdef double fill[4]
    cdef Offset stored = lifted.form.lift(as_row(rows.sparse.values + first), count, False,
                                          lifted.mass, lifted.pivot, u)
    cdef Offset absent = lifted.form.lift(as_row(rows.sparse.fills + i), 1, False, lifted.mass,
                                          lifted.pivot, fill)
    cdef double slack = lifted.gamma * (stored.weight + (d - count) * absent.weight)
    for part in range(lifted.n_parts):
        slack = slack if fabs(fill[part]) < INFINITY else NAN
    for c in range(stride):
        scores[c] = stored.value + (d - count) * absent.value + lifted.offsets[c]
        slacks[c] = slack + lifted.slacks[c]
    for part in range(lifted.n_parts):
        if fill[part] != 0:
            for t in range(count):
                u[part * count + t] -= fill[part]
            for c in range(stride):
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
