"""Counting the values of one ascending float64 array that lie in each of many intervals.

A bisection waits on one load after another, so a batch of them advances in step, without branches.
"""

import numpy as np

from bregcore._kernels.arrays cimport doubles, indices, intp
from bregcore._kernels.parallel cimport Job, blocks_of

cdef enum:
    BATCH = 16  # intervals in step: their 32 loads hide the latency of the L2 cache
    TASK_SIZE = 4096
    NANOSECONDS_PER_INTERVAL = 40


cdef class _Counts(Job):
    cdef const double* line
    cdef const double* lower
    cdef const double* upper
    cdef intp* counts
    cdef intp n_values, n_intervals

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp start, stop = min((index + 1) * TASK_SIZE, self.n_intervals)
        for start from index * TASK_SIZE <= start < stop by BATCH:
            _bisect(self.line, self.n_values, self.lower + start, self.upper + start,
                    min(BATCH, stop - start), self.counts + start)
        return 0


cdef inline void _bisect(const double* line, intp n, const double* lower, const double* upper,
                         intp size, intp* counts) noexcept nogil:
    cdef intp first[BATCH]
    cdef intp last[BATCH]
    cdef intp t, half
    for t in range(size):
        first[t] = last[t] = 0
    while n > 1:
        half = n >> 1
        for t in range(size):
            first[t] += half & -<intp>(line[first[t] + half] < lower[t])
            last[t] += half & -<intp>(line[last[t] + half] <= upper[t])
        n -= half
    for t in range(size):
        counts[t] = last[t] + (line[last[t]] <= upper[t]) - first[t] - (line[first[t]] < lower[t])


def count_between(line, lower, upper):
    """How many values of the line, which is not empty, are from lower[i] to upper[i] inclusive."""
    cdef _Counts job = _Counts()
    counts = np.empty(len(lower), np.int64)
    job.line, job.lower, job.upper = doubles(line), doubles(lower), doubles(upper)
    job.counts, job.n_values, job.n_intervals = indices(counts), len(line), len(counts)
    job.plan(blocks_of(job.n_intervals, TASK_SIZE), job.n_intervals * NANOSECONDS_PER_INTERVAL, 0)
    job.run()
    return counts
