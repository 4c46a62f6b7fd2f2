"""The quadratic programme of one Newton step on a ball's dual, by a primal active-set method.

It maximises gᵀδ − ½ δᵀKδ over steps δ with Σδ = 0 and 0 <= weights + δ <= cap. K is positive
semi-definite and usually singular, so the method works with M = K + 11ᵀ + a small diagonal. The
first addition changes nothing where Σδ = 0. The second makes a step along a flat direction long but
finite: it runs into a bound, and one row takes the place of another.

`factor` is the lower Cholesky factor of M on the *free* rows, row-major with stride m. It gains or
loses one row at a time, in O(free²).
"""

from libc.math cimport INFINITY, sqrt
from libc.string cimport memcpy

from bregcore._kernels.arrays cimport doubles
from bregcore._kernels.vectors cimport dot, subtract

# Relative to M's diagonal: well above the rounding of a pivot, and too small to slow Newton down.
cdef double RIDGE = 1e-12
# A weight that comes this close to a bound, relative to the step, has reached it.
cdef double SNAP = 1e-14

cdef enum:
    # One row is freed at a time for each this many that are free. Most of them stay so.
    FREE_PER_RELEASE = 16
    PIVOTS_PER_ROW = 20  # a guard against cycling; two or three is usual
    QUICK = 100  # with no more rows than this, looking for Ctrl-C would be much of the work


def best_weights(K, g, weights, double cap, double tolerance):
    """weights + δ. Slopes under `tolerance` count as flat. K becomes M, and g, g − Mδ."""
    cdef ActiveSet job = ActiveSet.__new__(ActiveSet)
    if K.shape != (len(g), len(g)) or len(weights) != len(g):
        raise ValueError("K, g and weights must agree in size")
    weights = weights.copy()
    job.reserve(len(g), 0)
    job.M, job.slopes, job.weights = doubles(K), doubles(g), doubles(weights)
    job.m, job.cap, job.tolerance = len(g), cap, tolerance
    job.run()
    return weights


cdef class ActiveSet(Job):

    cdef double* reserve(self, intp m, intp n_spare) except NULL:
        """Make room for programmes of up to m rows. Return this many more doubles."""
        self.plan(1, 0, (m * (m + 7) + n_spare) * sizeof(double))
        self.factor = <double*>self.scratch(0)
        self.ones, self.step = self.factor + m * m, self.factor + m * m + m
        self.start, self.moves, self.pulls = self.step + m, self.step + 2 * m, self.step + 3 * m
        self.free, self.is_free = <intp*>self.step + 4 * m, <intp*>self.step + 5 * m
        return self.step + 6 * m

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp i, m = self.m
        for i in range(m * m):
            self.M[i] += 1
        self.n_free = 0
        for i in range(m):
            self.start[i], self.pulls[i] = self.weights[i], self.slopes[i]
            self.moves[i] = self.is_free[i] = 0
            self.M[i * m + i] *= 1 + RIDGE
            if 0 < self.weights[i] < self.cap:
                _release(self, i)
        if not self.n_free:
            _release(self, 0)
        _pivot(self)
        # The diagonal held the step back a little. Going on from here leaves the square of that.
        for i in range(m):
            self.slopes[i] += RIDGE * self.M[i * m + i] * (self.weights[i] - self.start[i])
        _update_slopes(self)
        return _pivot(self)


cdef int _pivot(ActiveSet self) except -1 nogil:
    """Pin the rows that block a step, and then free those that gain most, until none does."""
    cdef intp i, n_free
    cdef double level
    for _ in range(PIVOTS_PER_ROW * self.m):
        if self.m > QUICK:
            self.poll(0)
        level = _solve(self)
        i = _advance(self, level)
        if i >= 0:
            _pin(self, i)
            continue
        _update_slopes(self)
        n_free = self.n_free
        while self.n_free <= n_free + n_free // FREE_PER_RELEASE:
            i = _steepest(self, level)
            if i < 0:
                break
            _release(self, i)
        if self.n_free == n_free:
            break
    _update_slopes(self)
    return 0


cdef int _release(ActiveSet self, intp i) except -1 nogil:
    """Make row i free, which appends a row to the factor."""
    cdef intp a, f = self.n_free
    cdef double* row = self.factor + f * self.m
    cdef double diagonal = self.M[i * self.m + i]
    for a in range(f):
        row[a] = self.M[i * self.m + self.free[a]]
    _forward(self, row)
    row[f] = sqrt(max(diagonal - dot(row, row, f), RIDGE * diagonal))
    self.ones[f] = (1 - dot(row, self.ones, f)) / row[f]
    self.free[f], self.is_free[i] = i, True
    self.n_free += 1
    return self.poll(0) if f > QUICK else 0


cdef void _pin(ActiveSet self, intp place) noexcept nogil:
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
        size = sqrt(carried * carried + row[m + a + 1] * row[m + a + 1])
        row[a], cosines[a], sines[a] = size, carried / size, row[m + a + 1] / size
    for a in range(place, self.n_free):
        row = self.factor + a * m
        self.ones[a] = (1 - dot(row, self.ones, a)) / row[a]


cdef void _forward(ActiveSet self, double* vector) noexcept nogil:
    cdef intp a
    cdef const double* row
    for a in range(self.n_free):
        row = self.factor + a * self.m
        vector[a] = (vector[a] - dot(row, vector, a)) / row[a]


cdef double _solve(ActiveSet self) noexcept nogil:
    """Find the step that gives all free rows one slope, and return that slope."""
    cdef intp a, softest = 0, f = self.n_free
    cdef double* step = self.step
    cdef double others = 0, first = self.pulls[self.free[0]]
    for a in range(f):
        step[a] = self.pulls[self.free[a]] - first
    _forward(self, step)
    cdef double level = dot(self.ones, step, f) / dot(self.ones, self.ones, f)
    subtract(step, level, self.ones, f)
    for a in reversed(range(f)):
        step[a] /= self.factor[a * self.m + a]
        subtract(step, step[a], self.factor + a * self.m, a)
    # Rounding spoils the step's zero sum, most of all in the row with the least curvature.
    for a in range(f):
        if self.M[self.free[a] * (self.m + 1)] < self.M[self.free[softest] * (self.m + 1)]:
            softest = a
    step[softest] = 0
    for a in range(f):
        others += step[a]
    step[softest] = -others
    return first + level


cdef intp _advance(ActiveSet self, double level) noexcept nogil:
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


cdef void _update_slopes(ActiveSet self) noexcept nogil:
    cdef intp i
    for i in range(self.m):
        if self.moves[i]:
            subtract(self.slopes, self.moves[i], self.M + i * self.m, self.m)
            self.moves[i] = 0
    memcpy(self.pulls, self.slopes, self.m * sizeof(double))


cdef intp _steepest(ActiveSet self, double level) noexcept nogil:
    """The row at a bound that gains most by leaving it, or −1."""
    cdef intp i, best = -1
    cdef double gain, most = self.tolerance
    for i in range(self.m):
        gain = level - self.slopes[i] if self.weights[i] else self.slopes[i] - level
        if most < gain < INFINITY and not self.is_free[i]:
            best, most = i, gain
    return best
