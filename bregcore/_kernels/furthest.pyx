"""The reduction that keeps the greatest values: the rows furthest from one centre.

Values come from the direct form. Two screens spare it the rows that cannot matter, at the speed of
memory. The commonest forms have a `Screen` that reads rows in place. For any form, a caller that
makes many passes can build `Strips`, the float32 lift with rows in the lanes: strip s is 1 + m
vectors, the offset plus slack and then the m lifted columns.

Entries hold negated values, so that `precedes` puts the furthest first, and then the lowest index.
"""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX

from bregcore._kernels.arrays cimport (
    Matrix, address, aligned, as_matrix, doubles, floats, indices, intp, repeated, row_of, rows_at,
    rows_from)
from bregcore._kernels.collect cimport Entry, precedes, sort_entries
from bregcore._kernels.form cimport PACKET, UNIT_ROUNDOFF, Form
from bregcore._kernels.lift cimport Estimate, Frame
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.screen cimport CHUNK, Screen, screen_for
from bregcore._kernels.simd cimport (
    LANES, at_most, bits, bits_f, less_f, load, lowest_bit, splat, splat_f, vf)

cdef enum:
    TASK_VALUES = 1 << 16
    SPARSE_CHUNK = 1024  # a call on sparse rows also pays once for every column
    SAMPLE = 15  # entries whose median is the pivot of a selection


cdef struct Leaders:
    # One thread's candidates, followed in memory by room for 2 · count and a chunk more.
    Entry last  # what a row must precede to be among the furthest
    intp n


def furthest_rows(Form form, rows, center, intp count, radii=None, Strips strips=None):
    """The positions and values of the `count` greatest D(row, center) + radius, descending."""
    cdef _Furthest job = _Furthest(form, rows, center, min(count, len(rows)), radii, strips)
    job.run()
    return job.merged()


cdef class Strips(Job):
    """The lift of these rows as first arguments, in the layout that a pass reads."""

    cdef Frame frame
    cdef Matrix rows
    cdef object array
    cdef vf* data
    cdef intp block

    def __init__(self, Frame frame not None, rows):
        self.frame, self.rows = frame, as_matrix(rows)
        self.array = aligned(blocks_of(self.rows.n, PACKET) * (1 + frame.lifted_width) * sizeof(vf))
        self.data = <vf*>address(self.array)
        self.block = _task_rows(self.rows.width)
        self.plan(blocks_of(self.rows.n, self.block),
                  self.rows.n * (10 + 2 * frame.form.cost * self.rows.width),
                  frame.buffer_size * sizeof(double))
        self.run()

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef double* buffer = <double*>self.scratch(thread)
        cdef intp i, j, m = self.frame.lifted_width
        cdef intp stop = min((index + 1) * self.block, blocks_of(self.rows.n, PACKET) * PACKET)
        cdef float* lane
        cdef Estimate share
        for i in range(index * self.block, stop):
            share = self.frame.encode(row_of(&self.rows, min(i, self.rows.n - 1)), False, buffer)
            lane = <float*>(self.data + i // PACKET * (1 + m)) + i % PACKET
            lane[0] = _padded(share)
            for j in range(m):
                lane[(1 + j) * PACKET] = <float>buffer[j]
        return 0


cdef class _Furthest(Job):
    cdef Form form
    cdef Matrix rows, center
    cdef const double* radii
    cdef intp count, block, chunk
    cdef Strips strips
    cdef object array
    cdef const float* lifted_center
    cdef float center_share
    cdef Screen screen
    cdef double to_cut  # from a raw value to what a screen compares with, or 0 for no screen

    def __init__(self, Form form, rows, center, intp count, radii, Strips strips):
        self.form, self.rows, self.center = form, as_matrix(rows), as_matrix(center)
        self.count, self.radii, self.strips = count, doubles(radii), strips
        self.block, self.chunk = _task_rows(self.rows.width), CHUNK
        if self.rows.sparse:
            self.block = self.chunk = SPARSE_CHUNK
        elif not self.radii:
            self._choose_screen(center)
        cdef double cost = (0.1 if self.to_cut else form.cost) * (1 + self.rows.width)
        self.plan(blocks_of(self.rows.n, self.block), self.rows.n * cost,
                  sizeof(Leaders) + (min(2 * count, self.rows.n) + self.chunk) * sizeof(Entry))
        for thread in range(self.n_threads):
            (<Leaders*>self.scratch(thread))[0] = Leaders(Entry(INFINITY, INT64_MAX), 0)

    cdef int _choose_screen(self, center) except -1:
        cdef Form form = self.form
        cdef double kept = 1 - 4 * (form.rounding + self.rows.width * UNIT_ROUNDOFF)
        if self.strips is None:
            self.screen = screen_for(form, &self.rows, center)
            self.to_cut = 0 if self.screen is None else kept / form.high
            return 0
        cdef Frame frame = self.strips.frame
        buffer = np.empty(frame.buffer_size)
        self.center_share = _padded(frame.encode(row_of(&self.center, 0), True, doubles(buffer)))
        self.array = buffer[:frame.lifted_width].astype(np.float32)
        self.lifted_center = floats(self.array)
        self.to_cut = max(kept - 2 * frame.gamma, 0) / form.high / frame.unit
        return 0

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef Leaders* leaders = <Leaders*>self.scratch(thread)
        cdef intp start, stop = min((index + 1) * self.block, self.rows.n)
        for start from index * self.block <= start < stop by self.chunk:
            if self.to_cut:
                self._filter(leaders, start, min(CHUNK, stop - start))
            else:
                self._measure(leaders, start, min(self.chunk, stop - start))
            if leaders.n >= 2 * self.count:
                _keep_first(_entries(leaders), leaders.n, self.count)
                leaders.n, leaders.last = self.count, _entries(leaders)[self.count - 1]
        return 0

    cdef int _measure(self, Leaders* leaders, intp start, intp n) except -1 nogil:
        cdef double values[SPARSE_CHUNK + LANES]
        cdef intp t, hit
        cdef unsigned hits
        self.form.measure(rows_from(&self.rows, start), repeated(&self.center, 0), n, values)
        if self.radii:
            for t in range(n):
                values[t] += self.radii[start + t]
        for t in range(LANES):
            values[n + t] = -INFINITY
        for t from 0 <= t < n by LANES:
            hits = bits(at_most(splat(max(-leaders.last.value, 0)), load(values + t)))
            while hits:
                hit = t + lowest_bit(hits)
                hits &= hits - 1
                _offer(leaders, Entry(-values[hit], start + hit))
        return 0

    cdef int _filter(self, Leaders* leaders, intp start, intp n) except -1 nogil:
        cdef double values[CHUNK]
        cdef intp positions[CHUNK + LANES]
        cdef intp t, n_hits
        cdef double raw = max(-leaders.last.value, 0)
        cdef double cut = (raw * raw if self.form.rooted else raw) * self.to_cut
        if self.strips is not None:
            n_hits = self._screen_strips(start, n, cut, positions)
        else:
            n_hits = self.screen.sift(start, n, cut, positions)
        if n_hits:
            self.form.measure(rows_at(&self.rows, positions), repeated(&self.center, 0), n_hits,
                              values)
        for t in range(n_hits):
            _offer(leaders, Entry(-values[t], positions[t]))
        return 0

    cdef intp _screen_strips(self, intp start, intp n, double cut, intp* positions) noexcept nogil:
        """List the rows whose lift may reach the cut, and count them."""
        cdef intp t, j, n_hits = 0, m = self.strips.frame.lifted_width
        cdef const vf* strip = self.strips.data + start // PACKET * (1 + m)
        cdef const float* v = self.lifted_center
        cdef unsigned hits
        cdef vf upper
        # The factor covers the rounding to float32; an infinite row lifts past the ceiling.
        cdef vf cuts = splat_f(0.999999 * min(cut, self.strips.frame.ceiling / 2))
        for t from 0 <= t < n by PACKET:
            upper = strip[0] + self.center_share
            for j in range(m):
                upper -= strip[1 + j] * v[j]
            strip += 1 + m
            hits = ~bits_f(less_f(upper, cuts)) & ((1u << min(n - t, PACKET)) - 1)
            while hits:
                positions[n_hits] = start + t + lowest_bit(hits)
                hits &= hits - 1
                n_hits += 1
        return n_hits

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
                for t in range(leaders.n):
                    items[n + t] = _entries(leaders)[t]
                n += leaders.n
            _keep_first(items, n, self.count)
            n = min(n, self.count)
            sort_entries(items, n)
            for t in range(n):
                out_positions[t], out_values[t] = items[t].index, -items[t].value
        return positions[:n], values[:n]


cdef inline intp _task_rows(intp width) noexcept nogil:
    return blocks_of(TASK_VALUES, width * PACKET) * PACKET


cdef inline float _padded(Estimate share) noexcept nogil:
    """A row's share of the upper bound. The second slack pays for rounding and adding the sum."""
    return <float>(share.offset + 2 * share.slack)


cdef inline Entry* _entries(Leaders* leaders) noexcept nogil:
    return <Entry*>(leaders + 1)


cdef inline void _offer(Leaders* leaders, Entry entry) noexcept nogil:
    _entries(leaders)[leaders.n] = entry
    leaders.n += precedes(entry, leaders.last)


cdef void _keep_first(Entry* items, intp n, intp count) noexcept nogil:
    """Quickselect: move the first `count` entries to the front, with the last of them last."""
    cdef Entry sample[SAMPLE]
    cdef Entry entry, pivot
    cdef intp t, at
    while n > 2 * SAMPLE:
        for t in range(SAMPLE):
            sample[t] = items[t * n // SAMPLE]
        sort_entries(sample, SAMPLE)
        pivot, at = sample[SAMPLE // 2], 0
        for t in range(n):
            entry = items[t]
            items[t], items[at] = items[at], entry
            at += precedes(entry, pivot)
        if at >= count:
            n = at
        else:
            items, n, count = items + at, n - at, count - at
    sort_entries(items, n)
