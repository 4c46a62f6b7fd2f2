"""Each cluster's weighted mean of sparse rows, with a task per cluster, which stays in the cache.

A mean is exact in a column where all of the cluster's rows store the same value. Its rounding could
otherwise outweigh all the differences in much smaller columns.
"""

import numpy as np

from libc.stdint cimport int32_t

from bregcore._kernels.arrays cimport Sparse, doubles, indices, int32s, intp
from bregcore._kernels.parallel cimport Job


def scattered_means(rows, values, labels, weights, intp k):
    """The means, of shape (k, d), of rows with these stored values and zeros elsewhere."""
    return _Scatter(rows, values, labels, weights, k).result


cdef class _Scatter(Job):
    cdef Sparse rows
    cdef const double* weights
    cdef const intp* members
    cdef const intp* first_members
    cdef object result
    cdef double* out
    cdef intp d

    def __init__(self, rows, values, labels, weights, intp k):
        members = np.argsort(labels.astype(np.min_scalar_type(k)), kind="stable")  # by radix
        first_members = np.searchsorted(labels[members], np.arange(k + 1))
        self.rows = Sparse(indices(rows.starts), int32s(rows.columns), doubles(values), NULL)
        self.members, self.first_members = indices(members), indices(first_members)
        self.d, self.result = rows.shape[1], np.zeros((k, rows.shape[1]))
        self.weights, self.out = doubles(weights), doubles(self.result)
        self.plan(k, len(values) + k * self.d, self.d * sizeof(intp))
        self.run()

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef double* out = self.out + index * self.d
        cdef intp* shared = <intp*>self.scratch(thread)  # the first row's entries that all have
        cdef const int32_t* columns = self.rows.columns
        cdef intp member, i, t, n_shared = 0
        cdef double weight, total = 0
        for member in range(self.first_members[index], self.first_members[index + 1]):
            i = self.members[member]
            weight = self.weights[i]
            for t in range(self.rows.starts[i], self.rows.starts[i + 1] if weight else 0):
                out[columns[t]] += weight * self.rows.values[t]
                if not total:
                    shared[n_shared], n_shared = t, n_shared + 1
            if weight:
                n_shared, total = _keep_shared(&self.rows, i, shared, n_shared), total + weight
        for t in range(self.d if total else 0):
            out[t] /= total
        for t in range(n_shared):
            out[columns[shared[t]]] = self.rows.values[shared[t]]
        return 0


cdef inline intp _keep_shared(const Sparse* rows, intp i, intp* entries, intp count) noexcept nogil:
    """Keep the entries that row i has too, and return how many those are."""
    cdef intp s, kept = 0, t = rows.starts[i], last = rows.starts[i + 1] - 1
    for s in range(count if t <= last else 0):
        while t < last and rows.columns[t] < rows.columns[entries[s]]:
            t += 1
        entries[kept] = entries[s]
        kept += (rows.columns[t] == rows.columns[entries[s]]
                 and rows.values[t] == rows.values[entries[s]])
    return kept
