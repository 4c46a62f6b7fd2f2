"""Each sparse row's nearest centre, with the meaning of assign.pyx, at O(k) per stored entry.

The lift is in float64, about anchors that are the same in every column, so a row's stored values
can be lifted as if they were a short dense row. With f the lifted fill, ⟨u, v⟩ = ⟨u − f, v⟩ + f Σv.
The table has a line per lifted column, with the centres side by side, padded to whole vectors.

The rounding is bounded as in lift.pyx; taking f apart adds 4 |f| Σ|v| to the magnitudes. Where a
pole or an overflow makes a score NaN, the pair is measured.
"""

import numpy as np

from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, NAN, fabs
from libc.stdint cimport int32_t
from libc.string cimport memset

from bregcore._kernels.arrays cimport (
    Matrix, address, aligned, as_matrix, as_row, doubles, int32s, intp, row_of)
from bregcore._kernels.doubts cimport (
    MOST_PAIRS, Doubts, doubt_pair, doubt_row, open_doubts, settle)
from bregcore._kernels.form cimport UNIT_ROUNDOFF, Form, Offset
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport LANES, load, prefetch, splat, store, vd

cdef enum:
    LEAST_TASKS = 8  # so that a few long rows are still shared among threads
    GROUP = 8  # vectors of sums held in registers
    AHEAD = 8  # entries between a line's prefetch and its use


cdef class _Table(Job):
    """The lifted centres: `lines`, then per centre an offset, a slack, and each part's Σv, Σ|v|."""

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


cdef class SparseAssignment(Job):
    """`Assignment`, for `SparseRows`."""

    cdef Form form
    cdef object data
    cdef Matrix rows, centers
    cdef _Table table
    cdef int32_t* labels
    cdef double pivot
    cdef intp task_rows
    cdef readonly bint any_unreached

    def __init__(self, Form form not None, data):
        self.form, self.data, self.rows = form, data, as_matrix(data)
        self.task_rows = min(blocks_of(self.rows.n, LEAST_TASKS), <intp>MOST_PAIRS)
        if form.poles:  # the mean entry, or any other value off the poles
            self.pivot = (data.values / (self.rows.n * self.rows.width)).sum() or 0.5

    def update(self, centers):
        self.centers = as_matrix(centers)
        cdef intp k = self.centers.n
        if self.form.liftable and self.form.columnwise:
            self.table = _Table(self.form, centers, self.pivot)
        labels = np.empty(self.rows.n, np.int32)
        self.labels = int32s(labels)
        self.plan(blocks_of(self.rows.n, self.task_rows), (3 + 0.2 * k) * len(self.data.values),
                  (3 * self.rows.width + 2 * (k + LANES)) * sizeof(double) + k * self.task_rows)
        self.run()
        self.table, self.any_unreached = None, labels.min() < 0
        return labels

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp t, c, k = self.centers.n, start = index * self.task_rows
        cdef intp count = min(self.task_rows, self.rows.n - start)
        cdef double* buffer = <double*>self.scratch(thread)
        cdef char* marks = <char*>(buffer + 3 * self.rows.width + 2 * (k + LANES))
        cdef Doubts doubts
        open_doubts(&doubts, &self.rows, &self.centers, self.labels, start)
        memset(marks, self.table is None, k * count)
        for t in range(count):
            if self.table is None or not self._filter(start + t, buffer, marks + t, count):
                doubt_row(&doubts, start + t)
        for c in range(k if doubts.n_unreached else 0):  # each change of centre costs O(d)
            for t in range(count):
                if marks[c * count + t] and doubt_pair(&doubts, start + t, c):
                    settle(&doubts, self.form)
                    if self.poll(thread):
                        return 0
        return settle(&doubts, self.form)

    cdef bint _filter(self, intp i, double* buffer, char* marks, intp stride) noexcept nogil:
        """Label row i if only one centre can be nearest, or else mark those that can."""
        cdef intp c, label = -1, n_possible = 0, k = self.centers.n
        cdef double* scores = buffer
        cdef double* slacks = scores + self.table.stride
        cdef double upper = INFINITY, gamma = self.table.gamma
        _score(self.table, &self.rows, i, scores, slacks, slacks + self.table.stride)
        for c in range(k):
            if scores[c] + slacks[c] < upper:
                upper, label = scores[c] + slacks[c], c
        upper = min(max(upper, 0) * self.form.high / self.form.low * (1 + 8 * gamma), DBL_MAX)
        for c in range(k):
            n_possible += not scores[c] - slacks[c] > upper
        if n_possible == 1 and label >= 0:
            self.labels[i] = label
            return True
        for c in range(k):
            marks[c * stride] = not scores[c] - slacks[c] > upper
        return False


cdef void _score(_Table table, const Matrix* rows, intp i, double* scores, double* slacks,
                 double* u) noexcept nogil:
    """Row i's lifted value for each centre, and a bound on its error."""
    cdef intp first = rows.sparse.starts[i], count = rows.sparse.starts[i + 1] - first
    cdef intp c, t, part, d = rows.width, stride = table.stride
    cdef double fill[4]
    cdef Offset stored = table.form.lift(as_row(rows.sparse.values + first), count, False,
                                         table.mass, table.pivot, u)
    cdef Offset absent = table.form.lift(as_row(rows.sparse.fills + i), 1, False, table.mass,
                                         table.pivot, fill)
    cdef double slack = table.gamma * (stored.weight + (d - count) * absent.weight)
    for part in range(table.n_parts):
        slack = slack if fabs(fill[part]) < INFINITY else NAN
    for c in range(stride):
        scores[c] = stored.value + (d - count) * absent.value + table.offsets[c]
        slacks[c] = slack + table.slacks[c]
    for part in range(table.n_parts):
        if fill[part] != 0:
            for t in range(count):
                u[part * count + t] -= fill[part]
            for c in range(stride):
                scores[c] -= fill[part] * table.sums[part * stride + c]
                slacks[c] += 4 * table.gamma * fabs(fill[part]) * table.sizes[part * stride + c]
        for c from 0 <= c < stride by GROUP * LANES:
            _subtract(scores + c, min((stride - c) // LANES, <intp>GROUP), u + part * count,
                      rows.sparse.columns + first, count, table.lines + part * d * stride + c,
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
