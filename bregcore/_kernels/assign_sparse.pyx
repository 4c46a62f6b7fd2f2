"""Each sparse row's nearest centre, with the meaning of assign.pyx, at O(k) per stored entry.

The lift is in float64, about anchors that are the same in every column, so a row's stored values
can be lifted as if they were a short dense row. With f the lifted fill, ⟨u, v⟩ = ⟨u − f, v⟩ + f Σv.
The table has a line per lifted column, with the centres side by side, padded to whole vectors.

The rounding is bounded as in lift.pyx; taking f apart adds 4 |f| Σ|v| to the magnitudes. Where a
pole or an overflow makes a score NaN, the pair is measured.
"""

import numpy as np

from libc.math cimport INFINITY, NAN, fabs
from libc.stdint cimport int32_t

from bregcore._kernels.arrays cimport (
    Matrix, address, aligned, as_matrix, as_row, doubles, intp, row_of)
from bregcore._kernels.assign_table cimport Labeller
from bregcore._kernels.form cimport UNIT_ROUNDOFF, Form, Offset
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport LANES, load, prefetch, splat, store, vd

cdef enum:
    LEAST_TASKS = 8  # so that a few long rows are still shared among threads
    GROUP = 8  # vectors of sums held in registers
    PIVOT_SAMPLE = 1024  # entries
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


def label_sparse(Form form not None, rows, centers, labels):
    """Write the labels, and return whether any is −1, for a row at inf from every centre."""
    cdef _Lifted job = _Lifted(form, rows, centers)
    cdef intp n = job.rows.n, d = job.rows.width, k = job.centers.n, n_stored = len(rows.values)
    if form.liftable and form.columnwise:
        # Any pivot off the poles is right, and one near the mean entry rounds least.
        sample = rows.values[:PIVOT_SAMPLE]
        mean = (sample / len(sample)).sum() * (<double>n_stored / n / d)
        job.table = _Table(form, centers, (mean or 0.5) if form.poles else 0)
    return job.label(labels, blocks_of(n, LEAST_TASKS), (3 + 0.2 * k) * n_stored,
                     3 * d + 2 * (k + LANES))


cdef class _Lifted(Labeller):
    cdef _Table table  # None if the form has no lift by columns, so that every pair is measured

    cdef const double* scores(self, intp i, double* lowers, double* limit) noexcept nogil:
        cdef intp c, k = self.centers.n
        cdef double* slacks = lowers + k + LANES
        cdef double upper = INFINITY
        if self.table is None:
            limit[0] = INFINITY
            for c in range(k):
                lowers[c] = NAN
            return lowers
        _score(self.table, &self.rows, i, lowers, slacks, slacks + k + LANES)
        for c in range(k):
            if lowers[c] + slacks[c] < upper:
                upper = lowers[c] + slacks[c]
            lowers[c] -= slacks[c]
        limit[0] = max(upper, 0) * self.form.high / self.form.low * (1 + 8 * self.table.gamma)
        return lowers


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
