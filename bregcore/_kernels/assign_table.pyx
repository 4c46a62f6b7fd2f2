"""Each row's nearest centre, with the meaning of assign.pyx, from a table of estimates.

The table has a line for each row, dense or sparse. Only near ties are measured.
"""

from libc.float cimport DBL_MAX, DBL_MIN
from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from bregcore._kernels.arrays cimport Matrix, as_matrix, doubles, int32s, intp
from bregcore._kernels.doubts cimport (
    MOST_ROWS, Doubts, doubt_pair, doubt_row, open_doubts, settle)
from bregcore._kernels.form cimport Form
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport (
    LANES, at_most, bits, count_bits, first_lanes, largest, load_part, lowest_bit, splat, vd, vmin,
    where)

cdef enum:
    TASK_VALUES = 1 << 15

# Estimates this close may be in the wrong order: each, and each direct value, is within 1e-10.
cdef double TIE = 5e-10


def label_by_table(Form form not None, rows, centers, table, labels):
    """Write the labels, and return whether any is −1, for a row at inf from every centre."""
    return _Least(form, rows, centers, table, labels).any_unreached


cdef class _Least(Job):
    cdef Form form
    cdef Matrix rows, centers
    cdef const double* table
    cdef int32_t* labels
    cdef intp task_rows
    cdef bint any_unreached

    def __init__(self, Form form, rows, centers, table, labels):
        self.form, self.rows, self.centers = form, as_matrix(rows), as_matrix(centers)
        self.table, self.labels = doubles(table), int32s(labels)
        self.task_rows = min(blocks_of(TASK_VALUES, self.centers.n), <intp>MOST_ROWS)
        self.plan(blocks_of(self.rows.n, self.task_rows), self.rows.n * (5 + 0.3 * self.centers.n),
                  self.task_rows * (sizeof(intp) + sizeof(double)))
        self.run()

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp i, t, c, count = 0, k = self.centers.n, start = index * self.task_rows
        cdef intp* tied = <intp*>self.scratch(thread)
        cdef double* limits = <double*>(tied + self.task_rows)
        cdef Doubts doubts
        open_doubts(&doubts, &self.rows, &self.centers, self.labels, start)
        for i in range(start, min(start + self.task_rows, self.rows.n)):
            self.labels[i] = _clear_winner(self.table + i * k, k, limits + count)
            if self.labels[i] < 0:
                doubt_row(&doubts, i)
                tied[count] = i
                count += 1
        for c in range(k if count else 0):  # each change of centre costs sparse rows O(d)
            for t in range(count):
                if self.table[tied[t] * k + c] <= limits[t] and doubt_pair(&doubts, tied[t], c):
                    settle(&doubts, self.form)
                    if self.poll(thread):
                        return 0
        settle(&doubts, self.form)
        if doubts.n_unreached:
            self.any_unreached = True
        return 0


cdef inline intp _clear_winner(const double* line, intp k, double* limit) noexcept nogil:
    """The place of the least estimate, or −1 if it is inf or another is within the `limit`."""
    cdef intp c, winner = -1, count = 0
    cdef unsigned close
    cdef vd least = splat(INFINITY)
    for c from 0 <= c < k by LANES:
        least = vmin(least, where(first_lanes(k - c), load_part(line + c, k - c), least))
    limit[0] = min(-largest(-least) * (1 + TIE) + DBL_MIN, DBL_MAX)  # subnormals lack digits
    for c from 0 <= c < k by LANES:
        close = bits(at_most(load_part(line + c, k - c), splat(limit[0])) & first_lanes(k - c))
        count += count_bits(close)
        winner = c + lowest_bit(close) if close else winner
    return winner if count == 1 else -1
