"""Each row's nearest centre, with the meaning of assign.pyx, from a line of float64 scores.

The lines are those of a table of estimates, or are made row by row. Only near ties are measured.
"""

from libc.float cimport DBL_MAX, DBL_MIN
from libc.math cimport INFINITY

from bregcore._kernels.arrays cimport as_matrix, doubles, int32s, intp
from bregcore._kernels.doubts cimport MOST_ROWS, Doubts, doubt_pair, doubt_row, open_doubts, settle
from bregcore._kernels.form cimport Form
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport (
    LANES, bits, count_bits, first_lanes, largest, less, load_part, lowest_bit, splat, vd, vmin,
    where)

cdef enum:
    TASK_VALUES = 1 << 15

# Estimates this close may be in the wrong order: each, and each direct value, is within 1e-10.
cdef double TIE = 5e-10


def label_by_table(Form form not None, rows, centers, table, labels):
    """Write the labels, and return whether any is −1, for a row at inf from every centre."""
    cdef _Estimates job = _Estimates(form, rows, centers)
    cdef intp k = job.centers.n
    job.table = doubles(table)
    return job.label(labels, blocks_of(TASK_VALUES, k), job.rows.n * (5 + 0.3 * k), 0)


cdef class Labeller(Job):
    def __init__(self, Form form not None, rows, centers):
        self.form, self.rows, self.centers = form, as_matrix(rows), as_matrix(centers)

    cdef bint label(self, labels, intp task_rows, double nanoseconds, intp buffer_size) except -1:
        self.labels, self.task_rows = int32s(labels), min(task_rows, <intp>MOST_ROWS)
        self.buffer_bytes = buffer_size * sizeof(double)
        self.plan(blocks_of(self.rows.n, self.task_rows), nanoseconds,
                  self.buffer_bytes + self.centers.n * self.task_rows)
        self.run()
        return self.any_unreached

    cdef const double* scores(self, intp i, double* buffer, double* limit) noexcept nogil:
        """Row i's scores. One above the `limit` rules its centre out, and NaN does not."""
        return NULL

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp t, c, k = self.centers.n, start = index * self.task_rows, n_tied = 0
        cdef intp count = min(self.task_rows, self.rows.n - start)
        cdef char* marks = <char*>self.scratch(thread) + self.buffer_bytes
        cdef intp tied[MOST_ROWS]
        cdef const double* line
        cdef double limit
        cdef Doubts doubts
        open_doubts(&doubts, &self.rows, &self.centers, self.labels, start)
        for t in range(start, start + count):
            line = self.scores(t, <double*>self.scratch(thread), &limit)
            self.labels[t] = _clear_winner(line, k, limit)
            if self.labels[t] < 0:
                doubt_row(&doubts, t)
                for c in range(k):
                    marks[c * count + n_tied] = not line[c] > min(limit, DBL_MAX)
                tied[n_tied], n_tied = t, n_tied + 1
        for c in range(k):  # each change of centre costs sparse rows O(d)
            for t in range(n_tied):
                if marks[c * count + t] and doubt_pair(&doubts, tied[t], c):
                    settle(&doubts, self.form)
                    if self.poll(thread):
                        return 0
        settle(&doubts, self.form)
        if doubts.n_unreached:
            self.any_unreached = True
        return 0


cdef class _Estimates(Labeller):
    cdef const double* table

    cdef const double* scores(self, intp i, double* buffer, double* limit) noexcept nogil:
        cdef intp c, k = self.centers.n
        cdef const double* line = self.table + i * k
        cdef vd least = splat(INFINITY)
        for c from 0 <= c < k by LANES:
            least = vmin(least, where(first_lanes(k - c), load_part(line + c, k - c), least))
        limit[0] = -largest(-least) * (1 + TIE) + DBL_MIN  # subnormals lack digits
        return line


cdef inline intp _clear_winner(const double* line, intp k, double limit) noexcept nogil:
    """The only centre that a finite limit does not rule out, or else −1."""
    cdef intp c, winner = -1, count = 0
    cdef unsigned close
    for c from 0 <= c < k by LANES:
        close = bits(first_lanes(k - c)) & ~bits(less(splat(limit), load_part(line + c, k - c)))
        count += count_bits(close)
        winner = c + lowest_bit(close) if close else winner
    return winner if count == 1 and limit < DBL_MAX else -1
