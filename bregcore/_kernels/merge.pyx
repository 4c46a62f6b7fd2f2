"""The direct form where one side is sparse, or both.

It lines the two rows' entries up in short dense buffers, and hands those to the dense form. `raw`
is the form without its root if it is a sum of one function over all columns, and otherwise None.
"""

from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, NAN, isnan, sqrt
from libc.stdint cimport uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from bregcore._kernels.arrays cimport Row, entry, picked, repeated, resized, row_of, wrap
from bregcore._kernels.form cimport LEAST_SAFE_SUM, UNIT_ROUNDOFF
from bregcore._kernels.simd cimport LANES, prefetch


cdef struct Buffers:
    double* x
    double* y
    double* fills


cdef struct Rest:
    # The raw form between a dense row and a row that is all `fill`.
    intp row
    double fill, value

cdef enum:
    REST_BLOCK = 2048  # columns added at a time, so that the error of a wide sum grows slowly
    N_RESTS = 256  # remembered within a call, so that a set of centres pays for each once


cdef int measure_sparse(Form form, Form raw, Picks x, Picks y, intp count,
                        double* out) except -1 nogil:
    if x.matrix.sparse and y.matrix.sparse and form.columnwise:
        return _measure_merged(form, raw, &x, &y, count, out)
    return _measure_full_width(form, raw, &x, &y, count, out)


cdef int _measure_merged(Form form, Form raw, const Picks* x, const Picks* y, intp count,
                         double* out) except -1 nogil:
    cdef intp t, longest = 1
    for t in range(count):
        longest = max(longest, _entries(x, t).count + _entries(y, t).count + 1)
        prefetch(_entries(y, t).columns)
        prefetch(_entries(y, t).values)
    cdef Buffers buffers
    _allocate(&buffers, longest)
    for t in range(count):
        out[t] = _merged(form, raw, _entries(x, t), _entries(y, t), x.matrix.width, buffers)
    free(buffers.x)
    return 0


cdef int _measure_full_width(Form form, Form raw, const Picks* x, const Picks* y, intp count,
                             double* out) except -1 nogil:
    """By the stored columns alone where that keeps the digits, and otherwise as two dense rows."""
    cdef intp t, width = x.matrix.width
    cdef Rest rests[N_RESTS]
    cdef Buffers buffers
    _allocate(&buffers, width)
    for t in range(N_RESTS):
        rests[t].row = -1
    for t in range(count):
        out[t] = NAN if raw is None else _against_dense(form, raw, x, y, t, rests, buffers)
        if isnan(out[t]):
            out[t] = measure_arrays(form, _expanded(x, t, buffers.x), _expanded(y, t, buffers.y),
                                    width)
    free(buffers.x)
    return 0


cdef int _allocate(Buffers* buffers, intp size) except -1 nogil:
    cdef double* memory = <double*>resized(NULL, 3 * size * sizeof(double))
    buffers[0] = Buffers(memory, memory + size, memory + 2 * size)
    return 0


cdef inline Entries _entries(const Picks* picks, intp t) noexcept nogil:
    return entries_of(picks.matrix, picked(picks, t))


cdef double measure_arrays(Form form, const double* a, const double* b, intp n) noexcept nogil:
    cdef Matrix x = wrap(a, 1, n), y = wrap(b, 1, n)
    cdef double value = 0
    if n:
        form.measure(repeated(&x, 0), repeated(&y, 0), 1, &value)
    return value


cdef inline double* _filled(double* out, double value, intp n) noexcept nogil:
    cdef intp j
    for j in range(n):
        out[j] = value
    return out


cdef double* _expanded(const Picks* picks, intp t, double* out) noexcept nogil:
    cdef intp j
    cdef Entries row
    if picks.matrix.sparse:
        row = _entries(picks, t)
        _filled(out, row.fill, picks.matrix.width)
        for j in range(row.count):
            out[row.columns[j]] = row.values[j]
    else:
        for j in range(picks.matrix.width):
            out[j] = entry(row_of(picks.matrix, picked(picks, t)), j)
    return out


cdef inline void _step(const Entries* x, const Entries* y, intp* i, intp* j, intp step, double* a,
                       double* b) noexcept nogil:
    """Write both rows' values in the next column from the front (step 1) or the back (−1)."""
    cdef int32_t in_x = x.columns[i[0]], in_y = y.columns[j[0]]
    cdef intp skip_x = in_x > in_y if step > 0 else in_x < in_y
    cdef intp skip_y = in_y > in_x if step > 0 else in_y < in_x
    # A value that is not due lands where the next step writes, so there is no branch to mispredict.
    a[0], b[0] = x.fill, y.fill
    a[skip_x], b[skip_y] = x.values[i[0]], y.values[j[0]]
    i[0] += step * (1 - skip_x)
    j[0] += step * (1 - skip_y)


cdef inline intp _line_up(Entries x, Entries y, double* a, double* b) noexcept nogil:
    """Write both rows' values in the columns that either stores, and return how many those are.

    Each step of a merge waits for the one before, so two run at once, from either end.
    """
    cdef intp i = 0, j = 0, last_i = x.count - 1, last_j = y.count - 1, n = 0
    while i < last_i and j < last_j:
        _step(&x, &y, &i, &j, 1, a + n, b + n)
        _step(&x, &y, &last_i, &last_j, -1, a + n + 1, b + n + 1)
        n += 2
    while i <= last_i and j <= last_j:
        _step(&x, &y, &i, &j, 1, a + n, b + n)
        n += 1
    while i <= last_i:
        a[n], b[n], i, n = x.values[i], y.fill, i + 1, n + 1
    while j <= last_j:
        a[n], b[n], j, n = x.fill, y.values[j], j + 1, n + 1
    return n


cdef double _merged(Form form, Form raw, Entries x, Entries y, intp width,
                    Buffers buffers) noexcept nogil:
    cdef intp n = _line_up(x, y, buffers.x, buffers.y)
    cdef double value
    cdef double* zeros
    if raw is not None and n == x.count + y.count and x.fill == y.fill == 0:
        # Rows with nothing in common are a sum of two per-row values, so that a search can rank
        # thousands of them, all equal but for rounding, without coming here.
        zeros = _filled(buffers.fills, 0, n)
        value = (measure_arrays(raw, x.values, zeros, x.count)
                 + measure_arrays(raw, zeros, y.values, y.count))
        if _in_range(value):
            return sqrt(value) if form.rooted else value
    value = measure_arrays(form, buffers.x, buffers.y, n)
    if x.fill != y.fill:  # only smoothing does this, and no smoothed form has a root
        value += (width - n) * measure_arrays(form, &x.fill, &y.fill, 1)
    return value


cdef double _against_dense(Form form, Form raw, const Picks* x, const Picks* y, intp t,
                           Rest* rests, Buffers buffers) noexcept nogil:
    """The stored columns, plus the form as if none were stored, less their part of that.

    NaN if the subtraction leaves too few digits.
    """
    cdef bint flip = x.matrix.sparse == NULL
    cdef const Picks* other = x if flip else y
    cdef Entries row = _entries(y if flip else x, t)
    cdef intp j, width = other.matrix.width
    cdef double rest = _rest(raw, other, t, row.fill, flip, rests, buffers)
    cdef Row dense = row_of(other.matrix, picked(other, t))
    for j in range(row.count):
        buffers.y[j] = entry(dense, row.columns[j])
    cdef double value = _ordered(raw, row.values, buffers.y, row.count, flip)
    if value == INFINITY and not form.rooted:
        return value
    _filled(buffers.fills, row.fill, row.count)
    value += rest - _ordered(raw, buffers.fills, buffers.y, row.count, flip)
    cdef intp n_additions = min(width, REST_BLOCK) // LANES + width // REST_BLOCK
    cdef double error = 2 * (raw.rounding + n_additions * UNIT_ROUNDOFF) * rest
    if not (error <= 5e-11 * value and _in_range(value)):
        return NAN
    return sqrt(value) if form.rooted else value


cdef inline double _rest(Form raw, const Picks* dense, intp t, double fill, bint flip,
                         Rest* rests, Buffers buffers) noexcept nogil:
    """The value of a `Rest`: remembered, or made now in the place that its row and fill hash to."""
    cdef intp j, i = picked(dense, t), width = dense.matrix.width
    cdef uint64_t scrambled
    memcpy(&scrambled, &fill, sizeof(double))
    scrambled = scrambled * 0x9E3779B97F4A7C15ULL >> 40
    cdef Rest* rest = rests + (i + scrambled) % N_RESTS
    if rest.row != i or rest.fill != fill:
        rest[0] = Rest(i, fill, 0)
        _expanded(dense, t, buffers.y)
        _filled(buffers.fills, fill, min(width, REST_BLOCK))
        for j from 0 <= j < width by REST_BLOCK:
            rest.value += _ordered(raw, buffers.fills, buffers.y + j, min(REST_BLOCK, width - j),
                                   flip)
    return rest.value


cdef inline bint _in_range(double raw) noexcept nogil:
    """Whether a sum has lost nothing to underflow or overflow that its root could have kept."""
    return LEAST_SAFE_SUM < raw <= DBL_MAX


cdef inline double _ordered(Form form, const double* a, const double* b, intp n,
                            bint flip) noexcept nogil:
    return measure_arrays(form, b, a, n) if flip else measure_arrays(form, a, b, n)
