"""The direct form from each row, dense or sparse, to the centre that it is labelled with."""

import numpy as np

from libc.stdint cimport int32_t

from bregcore._kernels.arrays cimport (
    Matrix, as_matrix, doubles, indices, int32s, intp, row_of, rows_at)
from bregcore._kernels.form cimport Form
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport prefetch

cdef enum:
    BATCH = 1024  # pairs per call of the form


def measure_own(Form form, rows, centers, labels):
    return _Own(form, rows, centers, labels).result


cdef class _Own(Job):
    cdef Form form
    cdef Matrix rows, centers
    cdef const int32_t* labels
    cdef const intp* order
    cdef object result
    cdef double* out

    def __init__(self, Form form not None, rows, centers, labels):
        self.form, self.rows, self.centers = form, as_matrix(rows), as_matrix(centers)
        self.labels, self.result = int32s(labels), np.empty(self.rows.n)
        # Sparse rows go cluster by cluster, since each change of centre costs O(d).
        order = np.argsort(labels, kind="stable") if self.rows.sparse else None
        self.order, self.out = indices(order), doubles(self.result)
        self.plan(blocks_of(self.rows.n, BATCH), self.rows.n * (3 + form.cost * self.rows.width), 0)
        self.run()

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp rows[BATCH]
        cdef intp own[BATCH]
        cdef double values[BATCH]
        cdef intp t, start = index * BATCH, count = min(<intp>BATCH, self.rows.n - start)
        for t in range(count):
            rows[t] = self.order[start + t] if self.order else start + t
            prefetch(row_of(&self.rows, rows[t]).data)
            own[t] = self.labels[rows[t]]
        self.form.measure(rows_at(&self.rows, rows), rows_at(&self.centers, own), count, values)
        for t in range(count):
            self.out[rows[t]] = values[t]
        return 0
