"""Each cluster's weighted sum of sparse rows, which are CSR."""

import numpy as np

from libc.stdint cimport int32_t

from bregcore._kernels.arrays cimport doubles, indices, int32s, intp
from bregcore._kernels.parallel cimport Job


def scattered_sums(matrix, labels, weights, intp k):
    """The sums, of shape (k, d). No weights means ones."""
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
        members = np.argsort(labels.astype(np.min_scalar_type(k)), kind="stable")  # by radix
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
            weight = self.weights[i] if self.weights else 1
            for t in range(self.starts[i], self.starts[i + 1] if weight else 0):
                out[self.columns[t]] += weight * self.values[t]
        return 0
