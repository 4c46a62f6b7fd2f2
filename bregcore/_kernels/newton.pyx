"""Newton's method on a ball's dual in its plain case, where Python's own cost would be most of it.

The rows are dense, and barycenter.pxd knows their centres. The dual's gradient is the rows'
*values* D(x, c), with a root squared in units of some radius, and its Hessian is −AAᵀ. A row whose
weight is above the cap keeps it.

It stops at a large core-set, a pole or a step that fails, and leaves those to centers/ascent.py.
"""

import numpy as np

from libc.math cimport INFINITY, NAN, sqrt

from bregcore._kernels.arrays cimport (
    Matrix, as_matrix, doubles, indices, intp, repeated, rows_from, wrap)
from bregcore._kernels.barycenter cimport (
    Barycenter, drift, factor_row, find_center, find_pulls, find_support)
from bregcore._kernels.capped cimport ActiveSet
from bregcore._kernels.entries cimport Entry, select_entries
from bregcore._kernels.form cimport UNIT_ROUNDOFF, Form
from bregcore._kernels.vectors cimport dot

from bregcore._kernels.separable import FAMILIES, KINDS

cdef enum:
    # Rows that may leave each bound in one step. A soft ball trades many that hardly interact.
    BATCH = 32
    SOFT_BATCH = 128
    # The rows of a step, and the products of their Gram matrix, beyond which BLAS is quicker.
    MOST_ROWS = 384
    MOST_PRODUCTS = 1 << 21
    MOST_STEPS = 40  # under ten is usual

# A slope under this share of the gap per unit of weight is left to the next step.
cdef double FLAT = 1e-11
# A step may multiply the gap by this much, beyond which it has left a row too near a pole.
cdef double FAR = 8
# Step lengths. The second leaves every weight positive, and so every value finite.
cdef double[5] LENGTHS = [1, 0.9, 0.5, 0.2, 0]


def climb(Form form, tuple recipe, rows, weights, double cap, double unit, double tol):
    """Better weights, which with luck leave a gap within `tol` of the level."""
    cdef _Newton job = _Newton(form, recipe, rows, cap, tol)
    job.shares[:], job.unit = weights, unit
    job.run()
    return job.shares


def small_ball(Form form, tuple recipe, rows, double tol):
    """The trace's three arrays, the core-set, its weights and a lower bound. None if that fails."""
    cdef _Newton job = _Newton(form, recipe, rows, INFINITY, tol)
    cdef intp i, n = job.n
    centers, radii, furthest = np.empty((2, job.d)), np.empty(2), np.empty(2, np.int64)
    for i in range(n):  # the start is the mean of a few rows from all over
        job.share[i] = 0 if i % (1 + n // BATCH) else 1.0 / (1 + (n - 1) // (1 + n // BATCH))
    job.mean.center = doubles(centers)
    job.evaluate()
    doubles(radii)[0], indices(furthest)[0] = job.radius, job.furthest
    if job.level != job.level:
        return None

    job.unit = job.radius if form.rooted and job.radius else 1
    for i in range(n):
        job.ranked[i], job.share[i] = Entry(-job.distances[i], i), 0
    n = _keep_first(job.ranked, n, job.batch)
    for i in range(n):
        job.share[job.ranked[i].index] = 1.0 / n
    job.mean.center += job.d
    job.run()
    doubles(radii)[1], indices(furthest)[1] = job.radius, job.furthest
    coreset, = job.shares.nonzero()
    return centers, radii, furthest, coreset, job.shares.take(coreset), job.lower_bound()


cdef class _Newton(ActiveSet):
    cdef Form form
    cdef Barycenter mean
    cdef intp n, d, batch, most_rows
    cdef double tol, unit, rounding
    cdef object shares  # all rows' weights, of which the programme's `weights` are a few
    cdef double* share
    cdef double* distances
    cdef double* values
    cdef double* A
    cdef Entry* ranked
    cdef intp* chosen
    cdef intp furthest
    cdef double radius, level, gap
    cdef double inmost, outmost  # the least value that has weight; the greatest that has room

    def __init__(self, Form form, tuple recipe, rows, double cap, double tol):
        family, kind, self.mean.p, self.mean.on_simplex = recipe
        self.mean.family, self.mean.kind = FAMILIES[family], KINDS[kind]
        self.form, self.mean.rows, self.cap, self.unit = form, as_matrix(rows), cap, 1
        cdef intp n = self.mean.rows.n, d = self.mean.rows.width
        cdef intp m = min(n, MOST_ROWS // (1 + (cap > 1)), 3 + <intp>sqrt(2.0 * MOST_PRODUCTS / d))
        self.n, self.d, self.most_rows, self.shares = n, d, m, np.empty(n)
        self.batch = min(min(BATCH, 2 * d + 2) if cap > 1 else SOFT_BATCH, m // 3 if m < n else n)
        self.rounding = form.rounding + (8 + sqrt(d)) * 2 * UNIT_ROUNDOFF  # as in `WorkingSet`
        self.tol = max(tol, self.rounding)

        self.mean.weights = self.share = doubles(self.shares)
        self.M = self.reserve(m, m * (m + d + 3) + 3 * d + 5 * n)
        self.A, self.slopes = self.M + m * m, self.M + m * (m + d)
        self.weights, self.chosen = self.slopes + m, <intp*>self.slopes + 2 * m
        self.mean.center = self.slopes + 3 * m
        self.mean.scales, self.mean.pulls = self.mean.center + d, self.mean.center + 2 * d
        self.distances, self.values = self.mean.pulls + d, self.mean.pulls + d + n
        self.mean.support, self.ranked = <intp*>self.values + n, <Entry*>(self.values + 2 * n)

    cdef int task(self, intp index, int thread) except -1 nogil:
        self.evaluate()
        for _ in range(MOST_STEPS):
            if self.radius == INFINITY and self.cap > 1 and not self.share[self.furthest]:
                self.admit()
                continue
            if not (self.tol * self.level < self.gap < INFINITY and self.choose() and self.model()):
                break
            ActiveSet.task(self, index, thread)
            if not self.advance() or self.poll(thread):
                break
        return 0

    cdef int evaluate(self) except -1 nogil:
        """Find all that follows from the weights. With no centre, the level and gap are NaN."""
        cdef intp i, t, furthest = 0
        cdef Matrix center = wrap(self.mean.center, 1, self.d)
        cdef double value, per_unit = 1 / self.unit, radius = 0, outmost = 0
        find_support(&self.mean)
        self.level = self.gap = NAN
        if not find_center(&self.mean):
            return 0
        self.form.measure(rows_from(&self.mean.rows, 0), repeated(&center, 0), self.n,
                          self.distances)
        for i in range(self.n):
            value = self.distances[i] * per_unit
            self.values[i] = value = value * value if self.form.rooted else value
            if self.distances[i] > radius:
                furthest, radius = i, self.distances[i]
            if value > outmost and self.share[i] < self.cap:
                outmost = value
        self.furthest, self.radius, self.outmost = furthest, radius, outmost
        self.level, self.gap, self.inmost = 0, 0, INFINITY
        for t in range(self.mean.n_support):
            i = self.mean.support[t]
            self.level += self.share[i] * self.values[i]
            if self.share[i] <= self.cap:  # at a radius of `outmost`, the objective is level + gap
                self.gap += self.share[i] * max(outmost - self.values[i], 0)
                self.inmost = min(self.inmost, self.values[i])
        return 0

    cdef int admit(self) except -1 nogil:
        """Give weight to a row that the centre's zeros shut out, where no model could."""
        cdef double share = 1.0 / (1 + self.mean.n_support)
        for t in range(self.mean.n_support):
            self.share[self.mean.support[t]] *= 1 - share
        self.share[self.furthest] = share
        return self.evaluate()

    cdef bint choose(self) noexcept nogil:
        """List the rows between the bounds, then those that gain most by leaving one, if few."""
        cdef intp i, t, capped, count, n_bounds = 1 if self.cap > 1 else 2
        self.m = 0
        for t in range(self.mean.n_support):
            if self.share[self.mean.support[t]] < self.cap:
                if self.m + n_bounds * self.batch >= self.most_rows < self.n:
                    return False
                self.chosen[self.m] = self.mean.support[t]
                self.m += 1
        for capped in range(n_bounds):
            count = 0
            for i in range(self.n):
                self.ranked[count] = Entry(self.values[i] - self.outmost if capped
                                           else self.inmost - self.values[i], i)
                count += ((self.share[i] == (self.cap if capped else 0))
                          & (self.ranked[count].value < 0))
            for t in range(_keep_first(self.ranked, count, self.batch)):
                self.chosen[self.m] = self.ranked[t].index
                self.m += 1
        return self.m > 1

    cdef bint model(self) noexcept nogil:
        """Set the programme on the chosen rows, with a typical curvature of 1, if in range."""
        cdef intp a, b, m = self.m, d = self.d
        cdef double curvature = 0, total = 0, size = 0
        self.linearize()
        for a in range(m):
            factor_row(&self.mean, self.chosen[a], self.A + a * d)
            for b in range(a + 1):
                self.M[a * m + b] = self.M[b * m + a] = dot(self.A + a * d, self.A + b * d, d)
            self.weights[a] = self.share[self.chosen[a]]
            self.slopes[a] = self.values[self.chosen[a]]
            total += self.weights[a]
            curvature += self.weights[a] * self.M[a * m + a]
            size += self.M[a * m + a] + self.slopes[a]
        curvature = curvature / total or self.gap  # copies of one row have none
        if not (1e-290 < curvature and size / curvature < 1e100):
            return False
        for a in range(m * m):
            self.M[a] *= 1 / curvature
        for a in range(m):
            self.slopes[a] = (self.slopes[a] - self.values[self.chosen[0]]) / curvature
        self.tolerance = FLAT * self.gap / min(self.cap, 1) / curvature
        return True

    cdef bint advance(self) except -1 nogil:
        """Go toward the programme's solution as far as helps. If nothing does, stay."""
        cdef intp a
        cdef double length, level = self.level, gap = self.gap, noise = self.rounding * self.level
        for length in LENGTHS:
            for a in range(self.m):
                self.share[self.chosen[a]] = (
                    self.weights[a] if length == 1
                    else min(self.start[a] + length * (self.weights[a] - self.start[a]), self.cap))
            self.evaluate()
            # Near the top the level is flat to within rounding, and then the gap decides.
            if (self.gap < FAR * max(gap, level) and self.level + noise >= level
                    and (self.level - noise > level or self.gap < 0.9 * gap)):
                break
        return length > 0

    cdef double lower_bound(self) noexcept:
        """The level, less all that rounding can have added to it: see `WorkingSet.lower_bound`."""
        cdef double total = 0
        for t in range(self.mean.n_support):
            total += self.share[self.mean.support[t]]
        self.linearize()
        cdef double level = (self.level / total - drift(&self.mean)) * (1 - 2 * self.rounding)
        return sqrt(level) * self.unit if self.form.rooted else level

    cdef void linearize(self) noexcept nogil:
        find_pulls(&self.mean)
        for j in range(self.d):
            self.mean.scales[j] /= self.unit


cdef inline intp _keep_first(Entry* entries, intp n, intp count) noexcept nogil:
    if n > count:
        select_entries(entries, n, count)
    return min(n, count)
