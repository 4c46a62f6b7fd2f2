"""Finding the rows that repeat an earlier one, and averaging what belongs to them.

The first of each kind of row is kept in a hash table with linear probing. A slot is 0 if it is
free, and otherwise has the row's number plus 1 in its low bits, and its hash in the others.
"""

import numpy as np

from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from bregcore._kernels.arrays cimport Matrix, Row, as_matrix, doubles, entry, indices, intp, row_of
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport prefetch

cdef enum:
    BLOCK = 128  # rows whose slots are fetched together


def first_copies(rows):
    """For each row of a matrix with no NaN, the first that equals it, which may be itself.

    If no row repeats, the result is None.
    """
    cdef _Table job = _Table()
    job.rows, job.bits = as_matrix(rows), (1 + 3 * len(rows) // 2).bit_length()
    slots, firsts = np.zeros(<intp>1 << job.bits, np.int64), np.empty(len(rows), np.int64)
    job.slots, job.firsts = <uint64_t*>indices(slots), indices(firsts)
    job.plan(blocks_of(len(rows), BLOCK), 0, 0)  # one thread, so the blocks go in order
    job.run()
    return None if job.n_distinct == len(rows) else firsts


cdef class _Table(Job):
    cdef Matrix rows
    cdef int bits
    cdef intp n_distinct
    cdef uint64_t* slots
    cdef intp* firsts

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef uint64_t hashes[BLOCK]
        cdef uint64_t place, low = (1ULL << self.bits) - 1
        cdef uint64_t* slots = self.slots
        cdef intp t, start = index * BLOCK, count = min(<intp>BLOCK, self.rows.n - start)
        for t in range(count):
            hashes[t] = _hash(row_of(&self.rows, start + t), self.rows.width)
            prefetch(slots + (hashes[t] & low))
        for t in range(count):
            place = hashes[t] & low
            while slots[place] and ((slots[place] ^ hashes[t]) > low
                                    or _differ(&self.rows, start + t, (slots[place] & low) - 1)):
                place = (place + 1) & low
            if not slots[place]:
                slots[place] = hashes[t] & ~low | start + t + 1
                self.n_distinct += 1
            self.firsts[start + t] = (slots[place] & low) - 1
        return 0


cdef inline uint64_t _hash(Row row, intp width) noexcept nogil:
    cdef uint64_t word, code = 0
    cdef double value
    cdef intp j
    for j in range(width):
        value = entry(row, j) + 0.0  # which turns −0 into 0
        memcpy(&word, &value, sizeof(double))
        # A product carries bits upward only, and a whole number has none but high ones.
        code = (code ^ word ^ word >> 32) * 0x9E3779B97F4A7C15ULL
        code ^= code >> 32
    return code


cdef inline bint _differ(const Matrix* rows, intp a, intp b) noexcept nogil:
    cdef intp j
    for j in range(rows.width):
        if entry(row_of(rows, a), j) != entry(row_of(rows, b), j):
            return True
    return False


def means_of_copies(values, firsts):
    """A float64 matrix in which each row is the mean of those with the same entry in `firsts`."""
    means, count_array = np.empty_like(values), np.zeros(len(values))
    cdef const double* given = doubles(values)
    cdef const intp* first = indices(firsts)
    cdef double* out = doubles(means)
    cdef double* counts = doubles(count_array)
    cdef intp i, j, n = len(values), width = values.shape[1]
    with nogil:
        for i in range(n):
            counts[first[i]] += 1
            if first[i] == i:
                memcpy(out + i * width, given + i * width, width * sizeof(double))
                continue
            for j in range(width):  # a running mean leaves equal values exactly as they are
                out[first[i] * width + j] += (
                    given[i * width + j] - out[first[i] * width + j]) * (1 / counts[first[i]])
        for i in range(n):
            if first[i] != i:
                memcpy(out + i * width, out + first[i] * width, width * sizeof(double))
    return means
