"""The quadratic programme of one Newton step on a ball's dual, by a primal active-set method.

It maximises gᵀδ − ½ δᵀKδ over steps δ with Σδ = 0 and 0 <= weights + δ <= cap. K is positive
semi-definite and usually singular, so the method works with M = K + 11ᵀ + a small diagonal. The
first addition changes nothing where Σδ = 0. The second makes a step along a flat direction long but
finite: it runs into a bound, and one row takes the place of another.

`factor` is the lower Cholesky factor of M on the *free* rows, row-major with stride m. It gains or
loses one row at a time, in O(free²).
"""

import numpy as np

from libc.math cimport INFINITY, hypot, sqrt
from libc.string cimport memcpy

from bregcore._kernels.arrays cimport doubles, indices, intp
from bregcore._kernels.parallel cimport Job
from bregcore._kernels.simd cimport LANES, load, load_part, splat, total, vd

# Relative to M's diagonal: well above the rounding of a pivot, and too small to slow Newton down.
cdef double RIDGE = 1e-12
# A weight that comes this close to a bound, relative to the step, has reached it.
cdef double SNAP = 1e-14

cdef enum:
    # One row is freed at a time for each this many that are free. Most of them stay so.
    FREE_PER_RELEASE = 16
    PIVOTS_PER_ROW = 20  # a guard against cycling; two or three is usual


def best_weights(K, g, weights, double cap, double tolerance):
    """weights + δ. Slopes under `tolerance` count as flat. K becomes M, and g, g − Mδ."""
    cdef _ActiveSet job = _ActiveSet(K, g, weights.copy(), cap, tolerance)
    job.run()
    return job.result


cdef class _ActiveSet(Job):
    cdef object result, arrays
    cdef intp m, n_free
    cdef double cap, tolerance
    cdef double* M
    cdef double* slopes  # g − Mδ
    cdef double* weights
    cdef double* start  # the weights at δ = 0
    cdef double* moves  # the part of δ that `slopes` does not yet show
    cdef double* pulls  # the free rows' slopes, up to a constant, after all of δ
    cdef double* factor
    cdef double* ones  # factor⁻¹ · 1
    cdef double* step
    cdef intp* free
    cdef intp* is_free

    def __init__(self, K, g, weights, double cap, double tolerance):
        cdef intp m = len(g)
        if K.shape != (m, m) or len(weights) != m:
            raise ValueError("K, g and weights must agree in size")
        numbers, places = np.zeros((m + 5, m)), np.zeros((2, m), np.int64)
        self.result, self.arrays = weights, (K, g, numbers, places)
        self.m, self.cap, self.tolerance = m, cap, tolerance
        self.M, self.slopes, self.weights = doubles(K), doubles(g), doubles(weights)
        self.factor = doubles(numbers)
        self.ones, self.step = self.factor + m * m, self.factor + m * m + m
        self.start, self.moves, self.pulls = self.step + m, self.step + 2 * m, self.step + 3 * m
        numbers[m + 2], numbers[m + 4] = weights, g
        self.free = indices(places)
        self.is_free = self.free + m
        self.plan(1, 0, 0)

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp i, m = self.m
        for i in range(m * m):
            self.M[i] += 1
        for i in range(m):
            self.M[i * m + i] *= 1 + RIDGE
            if 0 < self.weights[i] < self.cap:
                self._release(i)
                self.poll(thread)
        if not self.n_free:
            self._release(0)
        self._pivot(thread)
        # The diagonal held the step back a little. Going on from here leaves the square of that.
        for i in range(m):
            self.slopes[i] += RIDGE * self.M[i * m + i] * (self.weights[i] - self.start[i])
        self._update_slopes()
        return self._pivot(thread)

    cdef int _pivot(self, int thread) except -1 nogil:
        """Pin the rows that block a step, and then free those that gain most, until none does."""
        cdef intp i, n_free
        cdef double level
        for _ in range(PIVOTS_PER_ROW * self.m):
            self.poll(thread)
            level = self._solve()
            i = self._advance(level)
            if i >= 0:
                self._pin(i)
                continue
            self._update_slopes()
            n_free = self.n_free
            while self.n_free <= n_free + n_free // FREE_PER_RELEASE:
                i = self._steepest(level)
                if i < 0:
                    break
                self._release(i)
                self.poll(thread)
            if self.n_free == n_free:
                break
        self._update_slopes()
        return 0

    cdef void _release(self, intp i) noexcept nogil:
        """Make row i free, which appends a row to the factor."""
        cdef intp a, f = self.n_free
        cdef double* row = self.factor + f * self.m
        cdef double diagonal = self.M[i * self.m + i]
        for a in range(f):
            row[a] = self.M[i * self.m + self.free[a]]
        self._forward(row)
        row[f] = sqrt(max(diagonal - _dot(row, row, f), RIDGE * diagonal))
        self.ones[f] = (1 - _dot(row, self.ones, f)) / row[f]
        self.free[f], self.is_free[i] = i, True
        self.n_free += 1

    cdef void _pin(self, intp place) noexcept nogil:
        """Take this row out of the factor, and rotate the rows after it back into a triangle."""
        cdef intp a, b, m = self.m
        cdef double* row
        cdef double* cosines = self.step
        cdef double* sines = self.ones
        cdef double carried, size
        self.is_free[self.free[place]] = False
        self.n_free -= 1
        for a in range(place, self.n_free):
            self.free[a], row = self.free[a + 1], self.factor + a * m
            for b in range(place):
                row[b] = row[m + b]
            carried = row[m + place]
            for b in range(place, a):
                row[b] = cosines[b] * carried + sines[b] * row[m + b + 1]
                carried = cosines[b] * row[m + b + 1] - sines[b] * carried
            size = hypot(carried, row[m + a + 1])
            row[a], cosines[a], sines[a] = size, carried / size, row[m + a + 1] / size
        for a in range(place, self.n_free):
            row = self.factor + a * m
            self.ones[a] = (1 - _dot(row, self.ones, a)) / row[a]

    cdef void _forward(self, double* vector) noexcept nogil:
        cdef intp a
        cdef const double* row
        for a in range(self.n_free):
            row = self.factor + a * self.m
            vector[a] = (vector[a] - _dot(row, vector, a)) / row[a]

    cdef double _solve(self) noexcept nogil:
        """Find the step that gives all free rows one slope, and return that slope."""
        cdef intp a, softest = 0, f = self.n_free
        cdef double* step = self.step
        cdef double others = 0, first = self.pulls[self.free[0]]
        for a in range(f):
            step[a] = self.pulls[self.free[a]] - first
        self._forward(step)
        cdef double level = _dot(self.ones, step, f) / _dot(self.ones, self.ones, f)
        _subtract(step, level, self.ones, f)
        for a in reversed(range(f)):
            step[a] /= self.factor[a * self.m + a]
            _subtract(step, step[a], self.factor + a * self.m, a)
        # Rounding spoils the step's zero sum, most of all in the row with the least curvature.
        for a in range(f):
            if self.M[self.free[a] * (self.m + 1)] < self.M[self.free[softest] * (self.m + 1)]:
                softest = a
        step[softest] = 0
        for a in range(f):
            others += step[a]
        step[softest] = -others
        return first + level

    cdef intp _advance(self, double level) noexcept nogil:
        """Take the step as far as the bounds allow. Return the place of the row that stops it."""
        cdef intp a, i, blocking = -1
        cdef double room, move, length = 1
        for a in range(self.n_free):
            i, move = self.free[a], self.step[a]
            room = self.weights[i] if move < 0 else self.cap - self.weights[i]
            if room < length * abs(move):
                length, blocking = room / abs(move), a
        for a in range(self.n_free):
            i, move = self.free[a], length * self.step[a]
            self.weights[i] += move
            if self.weights[i] <= -SNAP * move:
                self.weights[i] = 0
            elif self.weights[i] >= (1 - SNAP) * self.cap:
                self.weights[i] = self.cap
            self.moves[i] += move
            self.pulls[i] += length * (level - self.pulls[i])
        return blocking

    cdef void _update_slopes(self) noexcept nogil:
        cdef intp i
        for i in range(self.m):
            if self.moves[i]:
                _subtract(self.slopes, self.moves[i], self.M + i * self.m, self.m)
                self.moves[i] = 0
        memcpy(self.pulls, self.slopes, self.m * sizeof(double))

    cdef intp _steepest(self, double level) noexcept nogil:
        """The row at a bound that gains most by leaving it, or −1."""
        cdef intp i, best = -1
        cdef double gain, most = self.tolerance
        for i in range(self.m):
            gain = level - self.slopes[i] if self.weights[i] else self.slopes[i] - level
            if most < gain < INFINITY and not self.is_free[i]:
                best, most = i, gain
        return best


cdef inline double _dot(const double* x, const double* y, intp n) noexcept nogil:
    cdef intp j, whole = n - n % (2 * LANES)
    cdef vd even = splat(0), odd = splat(0)
    for j from 0 <= j < whole by 2 * LANES:
        even += load(x + j) * load(y + j)
        odd += load(x + j + LANES) * load(y + j + LANES)
    for j from whole <= j < n by LANES:
        even += load_part(x + j, n - j) * load_part(y + j, n - j)
    return total(even + odd)


cdef inline void _subtract(double* x, double multiple, const double* y, intp n) noexcept nogil:
    cdef intp j
    for j in range(n):
        x[j] -= multiple * y[j]
