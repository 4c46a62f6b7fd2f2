"""What a centre step needs of each cluster: its weight, the sum of its rows, and their box.

It can also add up a built-in generator's gradient, at each row or at its midpoint with its centre.
Rows are split into parts whose number depends only on the shapes. Each part has its own table, with
a vector of each field side by side for every LANES columns, and the tables are added in order.
"""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from bregcore._kernels.arrays cimport (
    Matrix, Row, address, aligned, as_matrix, doubles, entries, indices, int32s, intp, row_of)
from bregcore._kernels.elementary cimport exp, log
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport (
    LANES, lane_of, prefetch, splat, store_part, vd, vmax, vmin, vsqrt, where)
from bregcore._kernels.terms cimport BURG, ENTROPY, EXPONENTIAL, LOGISTIC, ROOT, is_zero

from bregcore._kernels.separable import KINDS

cdef enum:
    SUM, LEAST, GREATEST, GRADIENT

cdef enum:
    NO_GRADIENT = -1
    ROWS_PER_CLUSTER = 64  # in a part, so that its table is small beside its rows
    PART_VALUES = 1 << 16
    MOST_PARTS = 64
    AHEAD = 2048  # bytes between a prefetch and its use
    POLL_VALUES = 1 << 20


def cluster_sums(rows, labels, weights, double scale, intp k, kind=None, double p=2, centers=None):
    """Each cluster's weight (k,), and its sums, least and greatest entries and gradient sums.

    No labels means one cluster; no weights, ones. Weights are multiplied by `scale`, and rows of
    weight 0 are left out. Gradients need a `kind`, and are taken at midpoints if given `centers`.
    """
    cdef _Sums job = _Sums(rows, labels, weights, scale, k, kind, p, centers)
    job.run()
    return job.combine()


cdef class _Sums(Job):
    cdef Matrix rows, centers
    cdef const int32_t* labels
    cdef const double* weights
    cdef double scale, p
    cdef int kind, n_fields
    cdef intp k, stride  # vectors per cluster: its fields, then its weight
    cdef object table_memory
    cdef vd* tables

    def __init__(self, rows, labels, weights, double scale, intp k, kind, double p, centers):
        self.rows, self.labels, self.weights = as_matrix(rows), int32s(labels), doubles(weights)
        self.scale, self.k, self.p = scale, k, p
        self.kind = NO_GRADIENT if kind is None else KINDS[kind]
        if centers is not None:
            self.centers = as_matrix(centers)
        self.n_fields = 3 if kind is None else 4
        cdef intp n = self.rows.n, d = self.rows.width
        cdef intp n_parts = max(1, min(n // (ROWS_PER_CLUSTER * k), n * d // PART_VALUES,
                                       <intp>MOST_PARTS))
        self.stride = blocks_of(d, LANES) * self.n_fields + 1
        self.table_memory = aligned(n_parts * k * self.stride * sizeof(vd))
        self.tables = <vd*>address(self.table_memory)
        self.plan(n_parts, n * (2 + d * (0.2 if kind is None else 0.6)), 0)

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef vd* table = self.tables + index * self.k * self.stride
        cdef intp c, j, first, last, step = blocks_of(POLL_VALUES, self.rows.width)
        cdef intp start = self.rows.n * index // self.n_tasks
        cdef intp stop = self.rows.n * (index + 1) // self.n_tasks
        for c from 0 <= c < self.k * self.stride by self.stride:
            for j in range(self.stride):
                table[c + j] = splat(0)
            for j from 0 <= j < self.stride - 1 by self.n_fields:
                table[c + j + LEAST] = splat(INFINITY)
                table[c + j + GREATEST] = splat(-INFINITY)
        for first from start <= first < stop by step:
            last = min(first + step, stop)
            if self.kind == NO_GRADIENT and self.rows.width <= LANES:
                _add_rows(self, NO_GRADIENT, True, table, first, last)
            elif self.kind == NO_GRADIENT:
                _add_rows(self, NO_GRADIENT, False, table, first, last)
            elif self.kind == ENTROPY:
                _add_rows(self, ENTROPY, False, table, first, last)
            else:
                _add_rows(self, self.kind, False, table, first, last)
            if self.poll(thread):
                break
        return 0

    cdef tuple combine(self):
        cdef intp c, j, part, field, d = self.rows.width
        weights, fields = np.zeros(self.k), np.empty((self.n_fields, self.k, d))
        cdef double* weight = doubles(weights)
        cdef double* out = doubles(fields)
        cdef vd* cell
        cdef vd* other
        for c in range(self.k):
            for part in range(self.n_tasks):
                cell = self.tables + c * self.stride
                other = cell + part * self.k * self.stride
                weight[c] += lane_of(other[self.stride - 1], 0)
                for j from 0 <= j < (self.stride - 1 if part else 0) by self.n_fields:
                    cell[j + SUM] += other[j + SUM]
                    cell[j + LEAST] = vmin(cell[j + LEAST], other[j + LEAST])
                    cell[j + GREATEST] = vmax(cell[j + GREATEST], other[j + GREATEST])
                    if self.kind != NO_GRADIENT:
                        cell[j + GRADIENT] += other[j + GRADIENT]
            for j from 0 <= j < d by LANES:
                for field in range(self.n_fields):
                    store_part(out + (field * self.k + c) * d + j, cell[field], d - j)
                cell += self.n_fields
        return (weights, *fields)


cdef inline void _add_rows(_Sums job, int kind, bint narrow, vd* table, intp start,
                           intp stop) noexcept nogil:
    """`narrow` is a constant that says that a row fits one vector."""
    cdef Matrix rows = job.rows, centers = job.centers
    cdef const int32_t* labels = job.labels
    cdef const double* weights = job.weights
    cdef intp i, j, c, d = min(rows.width, <intp>LANES) if narrow else rows.width
    cdef intp stride = 4 if narrow else job.stride
    cdef double weight, scale = job.scale
    cdef Row row
    cdef vd* cell
    cdef vd x
    for i in range(start, stop):
        if weights and weights[i] == 0:
            continue
        weight, c = weights[i] * scale if weights else scale, labels[i] if labels else 0
        row, cell = row_of(&rows, i), table + c * stride
        for j from 0 <= j < (1 if narrow else d) by LANES:
            prefetch(row.data + j * (4 if row.single else 8) + AHEAD)
            x = entries(row, j, d)
            cell[SUM] += weight * x
            cell[LEAST] = vmin(cell[LEAST], x)
            cell[GREATEST] = vmax(cell[GREATEST], x)
            if kind != NO_GRADIENT:
                if centers.data:
                    x = _midpoint(x, entries(row_of(&centers, c), j, d))
                cell[GRADIENT] += weight * _gradient(kind, x, job.p)
            cell += 3 + (kind != NO_GRADIENT)
        cell[0] += weight


cdef inline vd _midpoint(vd x, vd y) noexcept nogil:
    """Never outside the two, even where halves underflow."""
    return vmax(0.5 * x + 0.5 * y, vmin(x, y))


cdef inline vd _log(vd x) noexcept nogil:
    return where(is_zero(x), splat(-INFINITY), log(x))


cdef inline vd _gradient(int kind, vd x, double p) noexcept nogil:
    if kind == ENTROPY:
        return _log(x)
    if kind == BURG:
        return splat(-1) / x
    if kind == ROOT:
        return splat(-2) / vsqrt(x)
    if kind == EXPONENTIAL:
        return exp(x)
    if kind == LOGISTIC:
        return _log(x) - _log(1 - x)
    return vsqrt(x) if p == 1.5 else exp((p - 1) * _log(x))


def scattered_sums(matrix, labels, weights, intp k):
    """Each cluster's weighted sum of the rows of a CSR matrix, of shape (k, d)."""
    return _Scatter(matrix, labels, weights, k).result


cdef class _Scatter(Job):
    """A task per cluster, so that its sums stay in the cache."""

    cdef const intp* starts
    cdef const int32_t* columns
    cdef const double* values
    cdef const double* weights
    cdef const intp* members
    cdef const intp* first_members
    cdef object result
    cdef double* out
    cdef intp d

    def __init__(self, matrix, labels, weights, intp k):
        starts = matrix.indptr.astype(np.int64, copy=False)
        columns = matrix.indices.astype(np.int32, copy=False)
        members = np.argsort(labels, kind="stable")
        first_members = np.searchsorted(labels[members], np.arange(k + 1))
        self.starts, self.columns = indices(starts), int32s(columns)
        self.values, self.weights = doubles(matrix.data), doubles(weights)
        self.members, self.first_members = indices(members), indices(first_members)
        self.d = matrix.shape[1]
        self.result = np.zeros((k, self.d))
        self.out = doubles(self.result)
        self.plan(k, len(columns), 0)
        self.run()

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef double* out = self.out + index * self.d
        cdef intp member, i, t
        cdef double weight
        for member in range(self.first_members[index], self.first_members[index + 1]):
            i = self.members[member]
            weight = self.weights[i]
            for t in range(self.starts[i], self.starts[i + 1] if weight else 0):
                out[self.columns[t]] += weight * self.values[t]
        return 0
