"""Greedy k-means++: drawing a few candidate centres, seeing what each would save, and taking one.

`closest` holds each row's divergence to its nearest centre so far. The lift marks the rows that a
candidate may bring closer, a bit per row and a word per strip, and only those are measured. It also
bounds what each candidate saves, which mostly names the best one with no measuring at all. Rows
that are not lifted are marked by assign_table.pyx.

A *potential* is two numbers, compared in order: the weight of the rows at inf, and the weighted sum
of the finite values. It is kept for each span of rows, so that a draw reads only one of those.
"""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from bregcore._kernels.arrays cimport doubles, int32s, intp, repeated, row_of, rows_at
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.product cimport TILE_ROWS, TILE_SIZE, TILE_STRIPS
from bregcore._kernels.simd cimport (
    FLOAT_LANES, LANES, at_most_f, bits_f, equal, first_lanes, load_f, load_part, lowest_bit, mask,
    mask_f, narrow, prefetch, splat, splat_f, total, vd, vf, vmax_f, vmin_f, where, where_f, widen)
from bregcore._kernels.strips cimport TILE_LANES, Centers, Strips, score_tile

from bregcore._kernels.assign_table import quick_labeller

cdef enum:
    SPAN = 1024  # rows per partial potential
    TASK_VALUES = 1 << 16  # at least, so that a thread reads long runs of narrow rows
    AHEAD = 256  # values between a prefetch and its use
    AHEAD_COLUMNS = 8  # of a strip; the processor fetches the rest unasked
    MARK = -1
    MEASURE = -2
    ADD_UP = -3

cdef double TALLY_ROUNDING = SPAN * 2.0 ** -24


cdef struct Limits:
    # For a tile of rows: the score that a candidate must be under, and what it may be off by.
    vf thresholds[TILE_STRIPS]
    vf errors[TILE_STRIPS]
    vf weights[TILE_STRIPS]


cdef class Potential(Job):
    """The rows' divergences to the centres so far, and the candidates for the next centre."""

    cdef Strips strips
    cdef Centers candidates
    cdef readonly object closest_array
    cdef object weight_array, span_array, mark_array, part_array
    cdef double* closest
    cdef const double* weights
    cdef double* spans
    cdef double* parts
    cdef int32_t* marks  # NULL if all rows are marked
    cdef intp n, n_strips, n_spans, task_spans
    cdef intp stage  # MARK, MEASURE, ADD_UP, or the candidate that is being taken
    cdef double scale

    def __init__(self, closest, weights):
        self.closest_array, self.weight_array, self.n = closest, weights, len(closest)
        self.n_spans = blocks_of(self.n, SPAN)
        self.span_array = np.empty((self.n_spans, 2))
        self.closest, self.weights = doubles(closest), doubles(weights)
        self.spans = doubles(self.span_array)
        self._run(ADD_UP, 0.3)

    cpdef (double, double) totals(self) noexcept:
        """The potential of all the rows."""
        cdef intp span
        cdef double unreached = 0, finite = 0
        for span in range(self.n_spans):
            unreached, finite = unreached + self.spans[2 * span], finite + self.spans[2 * span + 1]
        return unreached, finite

    cpdef intp draw(self, bint finite, double place) noexcept:
        """The row at this place in one of those two sums, or the last that has any share of it."""
        cdef intp i, span = 0, row = 0
        cdef double share, rest = place
        for i in range(self.n_spans):
            if self.spans[2 * i + finite] > 0 and place >= 0:
                span, rest, place = i, place, place - self.spans[2 * i + finite]
        for i in range(span * SPAN, min((span + 1) * SPAN, self.n)):
            share = self.closest[i] if finite else 1
            share *= self.weights[i] if self.weights else 1
            if (self.closest[i] < INFINITY) == finite and share > 0:
                row, rest = i, rest - share
            if rest < 0:
                break
        return row

    def changes(self, Strips strips not None, candidates):
        """Exactly what each candidate would add to the potential, as a list of pairs."""
        self._offer(strips, candidates, True)
        return self._changes()

    def choose(self, Strips strips not None, take, intp first, shares):
        """The row `first`, and one more for each line of `shares` while there is any to draw by.

        Each of those numbers, from 0 to 1, draws a candidate. `take` gives some rows as an array.
        """
        cdef double unreached, finite, whole, share
        chosen = [first]
        self._offer(strips, take(chosen), False)
        self._take(0)
        for line in shares:
            PyErr_CheckSignals()  # a step may be too short to look for itself
            unreached, finite = self.totals()
            whole = unreached or finite
            if not 0 < whole < INFINITY:
                break
            drawn = [self.draw(not unreached, share * whole) for share in line.tolist()]
            self._offer(strips, take(drawn), True)
            best = None if unreached or strips.frame is None else self._clear_best()
            if best is None:
                changes = self._changes()
                best = changes.index(min(changes))
            self._take(best)
            chosen.append(drawn[best])
        return chosen

    cdef int _offer(self, Strips strips, candidates, bint marking) except -1:
        """Set the candidates and mark their rows. A frame also gives bounds on their savings."""
        cdef intp t, count = len(candidates)
        self.strips, self.candidates = strips, Centers(strips.frame, candidates)
        self.part_array = np.empty(self.n_spans * count * 2)
        self.parts, self.marks = doubles(self.part_array), NULL
        if marking and strips.frame is not None:
            self.n_strips = strips.n_lanes // FLOAT_LANES
            self.mark_array = np.empty((count, self.n_strips), np.int32)
            self.marks = int32s(self.mark_array)
            self.scale = (1 + 2 * strips.frame.gamma + 1e-6) / strips.form.low / strips.frame.unit
            self._run(MARK, 1 + count * (0.2 + 0.02 * strips.m))
            for t in range(count):
                if self.candidates.lowers[t] == INFINITY:  # it is blind
                    self.mark_array[t] = -1
        elif marking and (job := quick_labeller(strips.form, strips.data, candidates)):
            self.mark_array = job.mark(self.closest_array)
            self.marks, self.n_strips = int32s(self.mark_array), self.mark_array.shape[1]
        return 0

    cdef object _clear_best(self):
        """The candidate whose least saving is above the greatest of all others, if there is one."""
        if self.strips.form.low < self.strips.form.high or self.candidates.any_blind:
            return None
        least, most = zip(*self._added_parts())
        best = most.index(max(most))
        others = most[:best] + most[best + 1:]
        return best if all([other < least[best] for other in others]) else None

    cdef list _changes(self):
        self._run(MEASURE, self.candidates.rows.n * (1 + 0.05 * self.strips.rows.width))
        return self._added_parts()

    cdef list _added_parts(self):
        """Each candidate's two numbers, added up over the spans."""
        cdef intp i, size = 2 * self.candidates.rows.n
        for i in range(size, self.n_spans * size):
            self.parts[i % size] += self.parts[i]
        return [(self.parts[i], self.parts[i + 1]) for i in range(0, size, 2)]

    cdef int _take(self, intp candidate) except -1:
        return self._run(candidate, 1 + 0.05 * self.strips.rows.width)

    cdef int _run(self, intp stage, double nanoseconds_per_row) except -1:
        self.stage = stage
        self.task_spans = blocks_of(
            TASK_VALUES, SPAN * (1 if stage == ADD_UP else self.strips.rows.width + 4))
        self.plan(blocks_of(self.n_spans, self.task_spans), self.n * nanoseconds_per_row,
                  2 * self.candidates.rows.n * sizeof(vf) if stage == MARK else 0)
        return self.run()

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp span, t, start, stop, first = index * self.task_spans
        cdef intp count = 0 if self.stage == ADD_UP else self.candidates.rows.n
        for span in range(first, min(first + self.task_spans, self.n_spans)):
            start, stop = span * SPAN, min((span + 1) * SPAN, self.n)
            if self.stage == MARK:
                self._mark(start, stop, <vf*>self.scratch(thread), self.parts + 2 * span * count)
            elif self.stage == MEASURE:
                for t in range(count):
                    self._measure(t, start, stop, self.parts + 2 * (span * count + t))
                    if self.poll(thread):
                        return 0
            elif self.stage == ADD_UP or self._measure(self.stage, start, stop, NULL):
                self._add_up(start, stop, self.spans + 2 * span)
        return 0

    cdef void _add_up(self, intp start, intp stop, double* potential) noexcept nogil:
        cdef intp i
        cdef vd value, weight, zero = splat(0), unreached = zero, finite = zero
        cdef mask infinite
        for i from start <= i < stop by LANES:
            prefetch(self.closest + i + SPAN)
            value = load_part(self.closest + i, stop - i)
            weight = load_part(self.weights + i, stop - i) if self.weights else splat(1)
            infinite = equal(value, splat(INFINITY))
            unreached += where(infinite, weight, zero)
            finite += weight * where(infinite, zero, value)
        potential[0], potential[1] = total(unreached), total(finite)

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
        cdef intp s, i, j, n = self.n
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
            prefetch(self.strips.slacks + i + AHEAD)
            prefetch(self.strips.offsets + i + AHEAD)
            for j in range(min(self.strips.m, <intp>AHEAD_COLUMNS)):
                prefetch(self.strips.vectors + (i + AHEAD) * self.strips.m + j * FLOAT_LANES)
            limit, slack = limits.thresholds[s], load_f(self.strips.slacks + i)
            limits.errors[s] = slack + slack + relative * limit
            limits.thresholds[s] = vmin_f(limit - load_f(self.strips.offsets + i) + slack,
                                          splat_f(self.strips.frame.ceiling))

    cdef int _measure(self, intp candidate, intp start, intp stop, double* change) except -1 nogil:
        """Measure the marked rows, and report the change, or with no place for that, make it.

        Return whether any row was marked.
        """
        cdef intp rows[SPAN]
        cdef double values[SPAN]
        cdef intp t, first, count = 0
        cdef unsigned hits
        cdef double before, weight, reached = 0, added = 0
        for first from start <= first < stop by FLOAT_LANES:
            hits = (1 << min(stop - first, <intp>FLOAT_LANES)) - 1
            if self.marks:
                hits &= self.marks[candidate * self.n_strips + first // FLOAT_LANES]
            while hits:
                rows[count] = first + lowest_bit(hits)
                prefetch(row_of(&self.strips.rows, rows[count]).data)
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
        return count > 0


cdef inline intp _mark_tile(Potential job, intp first_row, const Limits* limits, vf* tallies,
                            intp first, int count) noexcept nogil:
    """Mark for the candidates from `first` on, `count` at a time; return the first left over."""
    cdef vf sums[TILE_SIZE]
    cdef vf lead, most, error, own_error, zero = splat_f(0)
    cdef mask_f marked
    cdef intp m = job.strips.m
    cdef int32_t* marks = job.marks + first_row // FLOAT_LANES
    cdef int r, s
    while first + count <= job.candidates.rows.n:
        score_tile(sums, job.strips.vectors + first_row * m, job.candidates, first, count, m)
        for r in range(count):
            most, error = tallies[2 * (first + r)], tallies[2 * (first + r) + 1]
            own_error = splat_f(2 * job.candidates.slacks[first + r])
            for s in range(TILE_STRIPS):
                lead = limits.thresholds[s] - sums[r * TILE_STRIPS + s]
                marked = at_most_f(zero, lead)
                marks[(first + r) * job.n_strips + s] = bits_f(marked)
                most += limits.weights[s] * vmax_f(lead, zero)
                error += limits.weights[s] * where_f(marked, limits.errors[s] + own_error, zero)
            tallies[2 * (first + r)], tallies[2 * (first + r) + 1] = most, error
        first += count
    return first


cdef inline double _total(const vf* vector) noexcept nogil:
    return total(widen(<const float*>vector) + widen(<const float*>vector + LANES))
