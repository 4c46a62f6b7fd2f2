"""One step of k-means++: what each of a few candidate centres would save, then taking one.

`closest` holds each row's divergence to its nearest centre so far. The lift marks the rows that a
candidate may bring closer, a bit per row and a word per strip, and only those are measured. It also
bounds what each candidate saves, which mostly names the best one with no measuring at all.

A *potential* is two numbers, compared in order: the weight of the rows at inf, and the weighted sum
of the finite values.
"""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from bregcore._kernels.arrays cimport (
    Matrix, Sparse, doubles, entry, int32s, intp, repeated, row_of, rows_at, rows_from, wrap)
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.product cimport TILE_ROWS, TILE_SIZE, TILE_STRIPS
from bregcore._kernels.simd cimport (
    FLOAT_LANES, LANES, at_most_f, bits_f, equal, first_lanes, load_f, load_part, lowest_bit, mask,
    mask_f, narrow, prefetch, splat, splat_f, total, vd, vf, vmax_f, vmin_f, where, where_f, widen)
from bregcore._kernels.strips cimport TILE_LANES, Centers, Strips, score_tile

cdef enum:
    SPAN = 1024  # rows per partial potential
    AHEAD = 256  # values between a prefetch and its use
    MARK = -1
    MEASURE = -2

cdef double TALLY_ROUNDING = SPAN * 2.0 ** -24

SPAN_ROWS = SPAN


cdef struct Limits:
    # For a tile of rows: the score that a candidate must be under, and what it may be off by.
    vf thresholds[TILE_STRIPS]
    vf errors[TILE_STRIPS]
    vf weights[TILE_STRIPS]


cdef class Trials(Job):
    """Candidates for the next centre. `savings[t]` holds bounds on what t takes off the finite sum.

    The bounds mean nothing while some row is at inf, and are NaN if the lift gives none.
    """

    cdef Strips strips
    cdef Centers candidates
    cdef object arrays, part_array
    cdef readonly object savings
    cdef double* closest
    cdef const double* weights
    cdef double* parts
    cdef int32_t* marks
    cdef intp stage, n_strips  # MARK, MEASURE, or the candidate that is being taken
    cdef double scale

    def __init__(self, Strips strips not None, candidates, closest, weights):
        self.strips, self.candidates = strips, Centers(strips, candidates)
        self.n_strips = strips.n_lanes // FLOAT_LANES
        cdef intp count = self.candidates.rows.n
        marks = np.empty((count, self.n_strips), np.int32)
        self.part_array = np.empty((blocks_of(strips.rows.n, SPAN), count, 2))
        self.arrays = closest, weights, marks
        self.closest, self.weights = doubles(closest), doubles(weights)
        self.marks, self.parts = int32s(marks), doubles(self.part_array)
        self.savings = np.full((count, 2), np.nan)
        if strips.frame is not None:
            self.scale = (1 + 2 * strips.frame.gamma + 1e-6) / strips.form.low / strips.frame.unit
            self._run(MARK, count * (0.2 + 0.02 * strips.m))
            if strips.form.low == strips.form.high and not self.candidates.any_blind:
                self.savings = self.part_array.sum(axis=0)

    def changes(self):
        """Exactly what each candidate would add to the potential, of shape (candidates, 2)."""
        self._run(MEASURE, self.candidates.rows.n * (1 + 0.05 * self.strips.rows.width))
        return self.part_array.sum(axis=0)

    def take(self, intp candidate):
        """Update `closest`."""
        self._run(candidate, 1 + 0.05 * self.strips.rows.width)

    cdef int _run(self, intp stage, double nanoseconds_per_row) except -1:
        self.stage = stage
        self.plan(len(self.part_array), self.strips.rows.n * nanoseconds_per_row,
                  2 * self.candidates.rows.n * sizeof(vf))
        return self.run()

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp t, count = self.candidates.rows.n
        cdef intp start = index * SPAN, stop = min(start + SPAN, self.strips.rows.n)
        cdef double* part = self.parts + 2 * index * count
        if self.stage == MARK:
            self._mark(start, stop, <vf*>self.scratch(thread), part)
        elif self.stage == MEASURE:
            for t in range(count):
                self._measure(t, start, stop, part + 2 * t)
                if self.poll(thread):
                    break
        else:
            self._measure(self.stage, start, stop, NULL)
        return 0

    cdef void _mark(self, intp start, intp stop, vf* tallies, double* savings) noexcept nogil:
        """`tallies` has room for each candidate's greatest saving, and its error."""
        cdef Limits limits
        cdef intp t, first, done, count = self.candidates.rows.n
        cdef double most, unit = self.strips.form.low * self.strips.frame.unit
        for t in range(2 * count):
            tallies[t] = splat_f(0)
        for first from start <= first < stop by TILE_LANES:
            self._load(&limits, first)
            done = _mark_tile(self, first, &limits, tallies, 0, TILE_ROWS)
            done = _mark_tile(self, first, &limits, tallies, done, 2)
            _mark_tile(self, first, &limits, tallies, done, 1)
        for t in range(count):
            most = _total(tallies + 2 * t)
            savings[2 * t] = unit * (most * (1 - TALLY_ROUNDING) - _total(tallies + 2 * t + 1))
            savings[2 * t + 1] = unit * most * (1 + TALLY_ROUNDING)

    cdef void _load(self, Limits* limits, intp first) noexcept nogil:
        cdef intp s, i, n = self.strips.rows.n
        cdef vd value, weight
        cdef vf limit, slack
        cdef float relative = 4 * self.strips.frame.gamma + 2e-6
        for i from first <= i < first + TILE_LANES by LANES:
            value = weight = splat(0)
            if i < n:
                prefetch(self.closest + i + AHEAD)
                value = load_part(self.closest + i, n - i) * self.scale
                weight = (load_part(self.weights + i, n - i) if self.weights
                          else where(first_lanes(n - i), splat(1), weight))
            narrow(<float*>limits.thresholds + i - first, value)
            narrow(<float*>limits.weights + i - first, weight)
        for s in range(TILE_STRIPS):
            i = first + s * FLOAT_LANES
            limit, slack = limits.thresholds[s], load_f(self.strips.slacks + i)
            limits.errors[s] = slack + slack + relative * limit
            limits.thresholds[s] = vmin_f(limit - load_f(self.strips.offsets + i) + slack,
                                          splat_f(self.strips.frame.ceiling))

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
                prefetch(row_of(&self.strips.rows, rows[count]).data)
                count += 1
                hits &= hits - 1
        if self.strips.rows.sparse and self.strips.form.poles and self.strips.form.columnwise:
            count = self._drop_shut_out(candidate, rows, count)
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

    cdef intp _drop_shut_out(self, intp candidate, intp* rows, intp count) except -1 nogil:
        """Drop the sparse rows that one entry shows to be at inf: on counts, nearly all of them."""
        cdef double own[SPAN]
        cdef double other[SPAN]
        cdef double terms[SPAN]
        cdef const Sparse* sparse = self.strips.rows.sparse
        cdef intp t, last, kept = 0
        for t in range(count):
            last = sparse.starts[rows[t] + 1] - 1
            own[t] = other[t] = 0
            if last >= sparse.starts[rows[t]]:
                own[t] = sparse.values[last]
                other[t] = entry(row_of(&self.candidates.rows, candidate), sparse.columns[last])
        cdef Matrix left = wrap(own, count, 1), right = wrap(other, count, 1)
        self.strips.form.measure(rows_from(&left, 0), rows_from(&right, 0), count, terms)
        for t in range(count):
            rows[kept] = rows[t]
            kept += terms[t] < INFINITY
        return kept


cdef inline intp _mark_tile(Trials trials, intp first_row, const Limits* limits, vf* tallies,
                            intp first, int count) noexcept nogil:
    """Mark for the candidates from `first` on, `count` at a time; return the first left over."""
    cdef vf sums[TILE_SIZE]
    cdef vf lead, most, error, own_error, zero = splat_f(0)
    cdef mask_f marked
    cdef intp m = trials.strips.m
    cdef int32_t* marks = trials.marks + first_row // FLOAT_LANES
    cdef int r, s
    while first + count <= trials.candidates.rows.n:
        score_tile(sums, trials.strips.vectors + first_row * m, trials.candidates, first, count, m)
        for r in range(count):
            most, error = tallies[2 * (first + r)], tallies[2 * (first + r) + 1]
            own_error = splat_f(2 * trials.candidates.shares[2 * (first + r) + 1])
            for s in range(TILE_STRIPS):
                lead = limits.thresholds[s] - sums[r * TILE_STRIPS + s]
                marked = at_most_f(zero, lead)
                marks[(first + r) * trials.n_strips + s] = bits_f(marked)
                most += limits.weights[s] * vmax_f(lead, zero)
                error += limits.weights[s] * where_f(marked, limits.errors[s] + own_error, zero)
            tallies[2 * (first + r)], tallies[2 * (first + r) + 1] = most, error
        first += count
    return first


cdef inline double _total(const vf* vector) noexcept nogil:
    return total(widen(<const float*>vector) + widen(<const float*>vector + LANES))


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
            prefetch(self.closest + i + AHEAD)
            value = load_part(self.closest + i, stop - i)
            weight = load_part(self.weights + i, stop - i) if self.weights else splat(1)
            infinite = equal(value, splat(INFINITY))
            unreached += where(infinite, weight, zero)
            finite += weight * where(infinite, zero, value)
        self.out[2 * index], self.out[2 * index + 1] = total(unreached), total(finite)
        return 0
