"""One step of k-means++: what each of a few candidate centres would save, then taking one.

`closest` holds each row's divergence to its nearest centre so far. The lift marks the rows that a
candidate may bring closer, a bit per row and a word per strip, and only those are measured.

A *potential* is two numbers, compared in order: the weight of the rows at inf, and the weighted sum
of the finite values.
"""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from bregcore._kernels.arrays cimport doubles, int32s, intp, repeated, rows_at
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.product cimport TILE_ROWS, TILE_SIZE, TILE_STRIPS
from bregcore._kernels.simd cimport (
    FLOAT_LANES, LANES, at_most_f, bits_f, equal, load_f, load_part, lowest_bit, mask,
    narrow, splat, splat_f, total, vd, vf, vmin_f, where)
from bregcore._kernels.strips cimport TILE_LANES, Centers, Strips, score_tile

cdef enum:
    SPAN = 1024  # rows per partial potential

SPAN_ROWS = SPAN


cdef class Trials(Job):
    """`changes[t]` is what candidate t would add to the potential; `take(t)` updates `closest`."""

    cdef Strips strips
    cdef Centers candidates
    cdef object arrays
    cdef readonly object changes
    cdef double* closest
    cdef const double* weights
    cdef double* parts
    cdef int32_t* marks
    cdef intp taken, n_strips
    cdef double scale

    def __init__(self, Strips strips not None, candidates, closest, weights):
        self.strips, self.candidates, self.taken = strips, Centers(strips, candidates), -1
        self.n_strips = strips.n_lanes // FLOAT_LANES
        cdef intp count = self.candidates.rows.n, n_tasks = blocks_of(strips.rows.n, SPAN)
        marks, parts = np.empty((count, self.n_strips), np.int32), np.empty((n_tasks, count, 2))
        self.arrays = closest, weights, marks, parts
        self.closest, self.weights = doubles(closest), doubles(weights)
        self.marks, self.parts = int32s(marks), doubles(parts)
        if strips.frame is not None:
            self.scale = (1 + 2 * strips.frame.gamma + 1e-6) / strips.form.low / strips.frame.unit
        self.plan(n_tasks, strips.rows.n * count * (1 + 0.2 * strips.form.cost * strips.rows.width),
                  0)
        self.run()
        self.changes = parts.sum(axis=0)

    def take(self, intp candidate):
        self.taken = candidate
        self.run()

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp t, first, count = self.candidates.rows.n
        cdef intp start = index * SPAN, stop = min(start + SPAN, self.strips.rows.n)
        if self.taken >= 0:
            return self._measure(self.taken, start, stop, NULL)
        for first from start <= first < stop by TILE_LANES:
            if self.strips.m:
                self._mark(first)
        for t in range(count):
            self._measure(t, start, stop, self.parts + 2 * (index * count + t))
        return 0

    cdef void _mark(self, intp first) noexcept nogil:
        cdef float limits[TILE_LANES]
        cdef vf thresholds[TILE_STRIPS]
        cdef intp s, i, done, n = self.strips.rows.n
        for i from first <= i < first + TILE_LANES by LANES:
            narrow(limits + i - first,
                   load_part(self.closest + i, n - i) * self.scale if i < n else splat(0))
        for s in range(TILE_STRIPS):
            i = first + s * FLOAT_LANES
            thresholds[s] = vmin_f(load_f(limits + i - first) - load_f(self.strips.offsets + i)
                                   + load_f(self.strips.slacks + i),
                                   splat_f(self.strips.frame.ceiling))
        done = _mark_tile(self, first, thresholds, 0, TILE_ROWS)
        done = _mark_tile(self, first, thresholds, done, 2)
        _mark_tile(self, first, thresholds, done, 1)

    cdef int _measure(self, intp candidate, intp start, intp stop, double* change) except -1 nogil:
        """Measure the marked rows, and report the change, or with no place for that, make it."""
        cdef intp rows[SPAN]
        cdef double values[SPAN]
        cdef intp t, first, count = 0
        cdef unsigned hits
        cdef bint filtered = self.strips.m and self.candidates.lowers[candidate] < INFINITY
        cdef double before, weight, reached = 0, added = 0
        for first from start <= first < stop by FLOAT_LANES:
            hits = (1 << min(stop - first, <intp>FLOAT_LANES)) - 1
            if filtered:
                hits &= self.marks[candidate * self.n_strips + first // FLOAT_LANES]
            while hits:
                rows[count] = first + lowest_bit(hits)
                count += 1
                hits &= hits - 1
        self.strips.form.measure(rows_at(&self.strips.rows, rows),
                                 repeated(&self.candidates.rows, candidate), count, values)
        for t in range(count):
            before, weight = self.closest[rows[t]], self.weights[rows[t]] if self.weights else 1
            if not change:
                self.closest[rows[t]] = min(before, values[t])
            elif before < INFINITY:
                added += weight * (min(before, values[t]) - before)
            elif values[t] < INFINITY:
                reached += weight
                added += weight * values[t]
        if change:
            change[0], change[1] = -reached, added
        return 0


cdef inline intp _mark_tile(Trials trials, intp first_row, const vf* thresholds, intp first,
                            int count) noexcept nogil:
    """Mark for the candidates from `first` on, `count` at a time; return the first left over."""
    cdef vf sums[TILE_SIZE]
    cdef intp m = trials.strips.m
    cdef int32_t* marks = trials.marks + first_row // FLOAT_LANES
    cdef int r, s
    while first + count <= trials.candidates.rows.n:
        score_tile(sums, trials.strips.vectors + first_row * m, trials.candidates, first, count, m)
        for r in range(count):
            for s in range(TILE_STRIPS):
                marks[(first + r) * trials.n_strips + s] = bits_f(
                    at_most_f(sums[r * TILE_STRIPS + s], thresholds[s]))
        first += count
    return first


def potentials(closest, weights):
    """The potential of each SPAN_ROWS rows, as an array of shape (spans, 2)."""
    return _Potentials(closest, weights).result


cdef class _Potentials(Job):
    cdef const double* closest
    cdef const double* weights
    cdef object result
    cdef double* out
    cdef intp n

    def __init__(self, closest, weights):
        self.closest, self.weights, self.n = doubles(closest), doubles(weights), len(closest)
        self.result = np.empty((blocks_of(self.n, SPAN), 2))
        self.out = doubles(self.result)
        self.plan(len(self.result), 0.3 * self.n, 0)
        self.run()

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp i, stop = min((index + 1) * SPAN, self.n)
        cdef vd value, weight, zero = splat(0), unreached = zero, finite = zero
        cdef mask infinite
        for i from index * SPAN <= i < stop by LANES:
            value = load_part(self.closest + i, stop - i)
            weight = load_part(self.weights + i, stop - i) if self.weights else splat(1)
            infinite = equal(value, splat(INFINITY))
            unreached += where(infinite, weight, zero)
            finite += weight * where(infinite, zero, value)
        self.out[2 * index], self.out[2 * index + 1] = total(unreached), total(finite)
        return 0
