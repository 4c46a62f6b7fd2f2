"""cdist, pdist and paired straight from the caller's arrays, where the direct form is quickest.

That is so for tiny calls and for a few rows against many, and in both, preparing the input would
take longer than measuring it. So each task checks and scales its own rows, in the cache.
"""

import numpy as np

from bregcore._kernels.arrays cimport Matrix, Picks, intp, repeated, rows_from
from bregcore._kernels.form cimport Form
from bregcore._kernels.pairwise cimport (
    RUN, Output, as_output, first_column, measuring_time, quickest_way, write)
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.prepare cimport Rule, Source, as_source, take
from bregcore._kernels.simd cimport LANES

cdef enum:
    TASK_VALUES = 1 << 13  # few enough to stay in the cache, with their scaled copy
    COLUMN_RUN = 32  # rows taken at once from Fortran order: a few cache lines of each column
    MOST_SHORT_VALUES = 1 << 17  # on the side that one thread prepares and every task reads
    MOST_PAIRS = 1 << 24  # a larger result is first compared with the memory
    GENERAL_NANOSECONDS = 4000  # what the general route spends in Python

cdef object _empty = np.empty, _FLOAT32 = np.dtype(np.float32), _FLOAT64 = np.dtype(np.float64)


cdef class Direct:
    """Each method returns None if its input is unusual or bad, or if another way is quicker."""

    cdef Form form, mirror
    cdef Rule rule

    def __init__(self, Form form, Form mirror, double least, double greatest, double smoothing,
                 int norm):
        self.form, self.mirror, self.rule = form, mirror, Rule(least, greatest, smoothing, norm)

    def cdist(self, X, Y):
        cdef Source x, y
        if not (self._reads(X, Y, &x, &y) and self._pays(&x, &y, <double>x.n * y.n)):
            return None
        out = _empty((x.n, y.n), _result_type(&x, &y))
        if x.n <= y.n:
            return out if _Blocks.fill(self.form, self.rule, x, y, out, False) else None
        return out if _Blocks.fill(self.mirror, self.rule, y, x, out.T, False) else None

    def pdist(self, X):
        cdef Source x
        if not (self._reads(X, X, &x, &x) and self._pays(&x, &x, 0.5 * x.n * x.n)):
            return None
        out = _empty(x.n * (x.n - 1) // 2, _result_type(&x, &x))
        return out if _Blocks.fill(self.form, self.rule, x, x, out, False) else None

    def paired(self, X, Y):
        cdef Source x, y
        if not (self._reads(X, Y, &x, &y) and x.n == y.n):
            return None
        out = _empty(x.n, _result_type(&x, &y))
        return out if _Blocks.fill(self.form, self.rule, x, y, out, True) else None

    cdef bint _reads(self, X, Y, Source* x, Source* y) except -1:
        return self.form.columnwise and as_source(X, x) and as_source(Y, y) and x.width == y.width

    cdef bint _pays(self, const Source* x, const Source* y, double n_pairs) except -1:
        cdef double d = x.width
        if min(x.n, y.n) * d > MOST_SHORT_VALUES or n_pairs > max(MOST_PAIRS, x.n * d, y.n * d):
            return False
        cdef double other = quickest_way(self.form, x.n, y.n, d, n_pairs)[1]
        other += GENERAL_NANOSECONDS + 0.2 * (x.n + y.n) * d  # and its own pass over the input
        return measuring_time(self.form, d, n_pairs) < other


cdef inline object _result_type(const Source* x, const Source* y):
    return _FLOAT32 if x.matrix.single and y.matrix.single else _FLOAT64


cdef class _Blocks(Job):
    """Each block of Y against all of X, or if `paired`, against the same block of X."""

    cdef Form form
    cdef Rule rule
    cdef Source X, Y
    cdef Matrix whole  # X, prepared
    cdef Output out
    cdef intp block
    cdef bint paired, refused

    @staticmethod
    cdef bint fill(Form form, Rule rule, Source X, Source Y, out, bint paired) except -1:
        """Fill `out`, and return whether all the input was in the domain."""
        cdef _Blocks job = _Blocks.__new__(_Blocks)
        job.form, job.rule, job.X, job.Y, job.paired = form, rule, X, Y, paired
        job.out = as_output(out, Y.n)
        job.out.condensed &= not paired
        cdef bint by_columns = X.by_columns or Y.by_columns
        cdef intp unit = COLUMN_RUN if by_columns else 1 if paired else LANES
        job.block = min(blocks_of(TASK_VALUES, Y.width * unit) * unit, Y.n)
        cdef intp n_left = job.block if paired else X.n
        cdef bint copies = rule.norm or rule.smoothing or by_columns
        cdef double row = measuring_time(form, Y.width, 1 + (1 if paired else X.n))
        row += copies * (1 + paired) * (3 + 0.35 * Y.width)
        job.plan(blocks_of(Y.n, job.block), Y.n * row,
                 copies * (job.block + n_left) * Y.width * sizeof(double))
        if not (paired or take(&X, &rule, 0, X.n, job.left_scratch(0), &job.whole)):
            return False
        job.run()
        return not job.refused

    cdef inline double* left_scratch(self, int thread) noexcept nogil:
        """The room for X's rows, which follows that for a block of Y."""
        cdef intp skip = self.block * self.Y.width if self.scratch_bytes else 0
        return <double*>self.scratch(thread) + skip

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp start = index * self.block, stop = min(start + self.block, self.Y.n)
        cdef Matrix right, left = self.whole
        if not take(&self.Y, &self.rule, start, stop, <double*>self.scratch(thread), &right) or (
                self.paired
                and not take(&self.X, &self.rule, start, stop, self.left_scratch(thread), &left)):
            self.refused = True
            return 0
        cdef double values[RUN]
        cdef intp i, j, count
        cdef Picks x
        for i in range(1 if self.paired else left.n):
            for j from first_column(&self.out, i, start) <= j < stop by RUN:
                count = min(RUN, stop - j)
                x = rows_from(&left, j - start) if self.paired else repeated(&left, i)
                self.form.measure(x, rows_from(&right, j - start), count, values)
                write(&self.out, i, j, values, count)
        return 0
