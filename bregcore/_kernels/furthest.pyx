"""The reduction that keeps the greatest values: the rows furthest from one centre.

Values come from the direct form, and a `Screen` spares it the rows that cannot matter.

Entries hold negated values, so that `precedes` puts the furthest first, and then the lowest index.
"""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX
from libc.string cimport memcpy

from bregcore._kernels.arrays cimport (
    Matrix, address, aligned, as_matrix, doubles, indices, intp, repeated, rows_at)
from bregcore._kernels.entries cimport Entry, precedes, select_entries, sort_entries
from bregcore._kernels.form cimport Form, leeway
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.screen cimport Screen

cdef enum:
    TASK_VALUES = 1 << 16
    CHUNK = 1024  # rows per call of the form, which on sparse rows also pays once for every column


cdef struct Leaders:
    # One thread's candidates, followed in memory by room for 2 · count and a chunk more.
    Entry last  # what a row must precede to be among the furthest
    intp n


def furthest_rows(Form form, rows, center, intp count, radii, Screen screen):
    """The positions and values of the `count` greatest D(row, center) + radius, descending."""
    cdef _Furthest job = _Furthest(form, rows, center, min(count, len(rows)), radii, screen)
    job.run()
    return job.merged()


cdef class _Furthest(Job):
    cdef Form form
    cdef Matrix rows, center
    cdef const double* radii
    cdef Screen screen
    cdef intp count, block
    cdef double margin  # of the direct form's own rounding

    def __init__(self, Form form, rows, center, intp count, radii, Screen screen):
        self.form, self.rows, self.center = form, as_matrix(rows), as_matrix(center)
        self.count, self.radii, self.screen = count, doubles(radii), screen
        self.block = CHUNK if self.rows.sparse else blocks_of(TASK_VALUES, self.rows.width)
        self.margin = 1 - leeway(form, self.rows.width)
        cdef double cost = (form.cost if screen is None else 0.1) * (1 + self.rows.width)
        self.plan(blocks_of(self.rows.n, self.block), self.rows.n * cost,
                  sizeof(Leaders) + (min(2 * count, self.rows.n) + CHUNK) * sizeof(Entry))
        for thread in range(self.n_threads):
            (<Leaders*>self.scratch(thread))[0] = Leaders(Entry(INFINITY, INT64_MAX), 0)

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef Leaders* leaders = <Leaders*>self.scratch(thread)
        cdef Entry* items = <Entry*>(leaders + 1)
        cdef Entry item
        cdef double values[CHUNK]
        cdef intp positions[CHUNK]
        cdef intp t, n, start, stop = min((index + 1) * self.block, self.rows.n)
        for start from index * self.block <= start < stop by CHUNK:
            n = self._candidates(start, min(CHUNK, stop - start), -leaders.last.value, positions)
            if n:
                self.form.measure(rows_at(&self.rows, positions), repeated(&self.center, 0), n,
                                  values)
            for t in range(n):
                if self.radii:
                    values[t] += self.radii[positions[t]]
                items[leaders.n] = item = Entry(-values[t], positions[t])
                leaders.n += precedes(item, leaders.last)
            if leaders.n >= 2 * self.count:
                select_entries(items, leaders.n, self.count - 1)
                leaders.n, leaders.last = self.count, items[self.count - 1]
        return 0

    cdef intp _candidates(self, intp start, intp n, double least, intp* positions) noexcept nogil:
        """List those of n rows whose value may be at least this, and count them."""
        cdef intp t
        cdef double widest = 0
        if self.screen is None:
            for t in range(n):
                positions[t] = start + t
            return n
        if self.radii:
            for t in range(start, start + n):
                widest = max(widest, self.radii[t])
        least = max(least * self.margin - widest, 0)
        return self.screen.sift(start, n, least * least if self.form.rooted else least, positions)

    cdef tuple merged(self):
        cdef intp t, n = 0
        cdef int thread
        cdef Leaders* leaders
        memory = aligned(self.n_threads * self.scratch_bytes)
        cdef Entry* items = <Entry*>address(memory)
        positions, values = np.empty(self.count, np.int64), np.empty(self.count)
        cdef intp* out_positions = indices(positions)
        cdef double* out_values = doubles(values)
        with nogil:
            for thread in range(self.n_threads):
                leaders = <Leaders*>self.scratch(thread)
                memcpy(items + n, leaders + 1, leaders.n * sizeof(Entry))
                n += leaders.n
            if n > self.count:
                select_entries(items, n, self.count)
                n = self.count
            sort_entries(items, n)
            for t in range(n):
                out_positions[t], out_values[t] = items[t].index, -items[t].value
        return positions[:n], values[:n]
