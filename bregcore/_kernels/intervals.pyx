"""Counting the values of one ascending float64 array that lie in each of many intervals."""

import numpy as np

from bregcore._kernels.arrays cimport doubles, indices, intp
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.vectors cimport BISECTIONS, count_below

cdef enum:
    TASK_SIZE = 4096
    NANOSECONDS_PER_INTERVAL = 40


cdef class _Counts(Job):
    cdef const double* line
    cdef const double* lower
    cdef const double* upper
    cdef intp* counts
    cdef intp n_values, n_intervals

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp below[BISECTIONS]
        cdef intp start, t, size, stop = min((index + 1) * TASK_SIZE, self.n_intervals)
        for start from index * TASK_SIZE <= start < stop by BISECTIONS:
            size = min(BISECTIONS, stop - start)
            count_below(self.line, self.n_values, self.lower + start, size, False, below)
            count_below(self.line, self.n_values, self.upper + start, size, True,
                        self.counts + start)
            for t in range(size):
                self.counts[start + t] -= below[t]
        return 0


def count_between(line, lower, upper):
    """How many values of the line are from lower[i] to upper[i] inclusive."""
    cdef _Counts job = _Counts()
    counts = np.empty(len(lower), np.int64)
    job.line, job.lower, job.upper = doubles(line), doubles(lower), doubles(upper)
    job.counts, job.n_values, job.n_intervals = indices(counts), len(line), len(counts)
    job.plan(blocks_of(job.n_intervals, TASK_SIZE), job.n_intervals * NANOSECONDS_PER_INTERVAL, 0)
    job.run()
    return counts
