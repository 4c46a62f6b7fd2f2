"""The direct form where one side is sparse, or both.

It lines the two rows' entries up in short dense buffers, and hands those to the dense form. `raw`
is the form without its root if it is a sum of one function over all columns, and otherwise None.
"""

from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, NAN, sqrt
from libc.stdint cimport int32_t, uint64_t
from libc.stdlib cimport free, malloc

from bregcore._kernels.arrays cimport Matrix, Row, entry, picked, repeated, row_of, wrap
from bregcore._kernels.form cimport UNIT_ROUNDOFF
from bregcore._kernels.simd cimport LANES


cdef struct Entries:
    const int32_t* columns
    const double* values
    intp count
    double fill


cdef struct Rest:
    # The form between a dense row and a row that is all `fill`.
    intp row
    double fill, value

cdef enum:
    REST_BLOCK = 2048  # columns added at a time, so that the error of a wide sum grows slowly
    N_RESTS = 256  # remembered within a call, so that a set of centres pays for each once


cdef int measure_sparse(Form form, Form raw, Picks x, Picks y, intp count,
                        double* out) except -1 nogil:
    cdef bint merging = x.matrix.sparse != NULL and y.matrix.sparse != NULL and form.columnwise
    cdef intp t, size = 1 if merging else x.matrix.width
    cdef Rest rests[N_RESTS]
    for t in range(count if merging else 0):
        size = max(size, _entries(&x, t).count + _entries(&y, t).count)
    for t in range(0 if merging else N_RESTS):
        rests[t].row = -1
    cdef double* a = <double*>malloc(2 * size * sizeof(double))
    if not a:
        raise MemoryError
    cdef double* b = a + size
    for t in range(count):
        if merging:
            out[t] = _merged(form, raw, _entries(&x, t), _entries(&y, t), x.matrix.width, a, b)
            continue
        out[t] = NAN if raw is None else _against_dense(form, raw, &x, &y, t, rests, a, b)
        if out[t] != out[t]:
            _expand(&x, t, a)
            _expand(&y, t, b)
            out[t] = _dense(form, a, b, size)
    free(a)
    return 0


cdef inline Entries _entries(const Picks* picks, intp t) noexcept nogil:
    cdef intp i = picked(picks, t), start = picks.matrix.sparse.starts[i]
    return Entries(picks.matrix.sparse.columns + start, picks.matrix.sparse.values + start,
                   picks.matrix.sparse.starts[i + 1] - start, picks.matrix.sparse.fills[i])


cdef inline double _dense(Form form, const double* a, const double* b, intp n) noexcept nogil:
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


cdef void _expand(const Picks* picks, intp t, double* out) noexcept nogil:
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


cdef double _merged(Form form, Form raw, Entries x, Entries y, intp width, double* a,
                    double* b) noexcept nogil:
    cdef intp i = 0, j = 0, n = 0
    cdef bint from_x, from_y
    cdef double choices[4]
    cdef double value
    choices[0], choices[2] = x.fill, y.fill
    while i < x.count and j < y.count:  # with no branch to mispredict
        from_x, from_y = x.columns[i] <= y.columns[j], y.columns[j] <= x.columns[i]
        choices[1], choices[3] = x.values[i], y.values[j]
        a[n], b[n] = choices[from_x], choices[2 + from_y]
        i, j, n = i + from_x, j + from_y, n + 1
    while i < x.count:
        a[n], b[n], i, n = x.values[i], y.fill, i + 1, n + 1
    while j < y.count:
        a[n], b[n], j, n = x.fill, y.values[j], j + 1, n + 1

    if x.fill != y.fill:  # only smoothing does this, and no smoothed form has a root
        return _dense(form, a, b, n) + (width - n) * _dense(form, &x.fill, &y.fill, 1)
    if n == x.count + y.count and raw is not None and x.fill == 0:
        # Rows with nothing in common are a sum of two per-row values, so that a search can rank
        # thousands of them, all equal but for rounding, without coming here.
        value = _dense(raw, x.values, _filled(b, 0, n), x.count) + _dense(raw, b, y.values, y.count)
        if 1e-290 < value <= DBL_MAX:
            return sqrt(value) if form.rooted else value
        return _rescued(form, x, y, a, b)
    return _dense(form, a, b, n)


cdef double _rescued(Form form, Entries x, Entries y, double* a, double* b) noexcept nogil:
    """Disjoint rows side by side, for the dense form to deal with a sum that is out of range."""
    cdef intp j, n = x.count + y.count
    _filled(a, 0, n)
    for j in range(x.count):
        a[j] = x.values[j]
    for j in range(y.count):
        b[x.count + j] = y.values[j]
    return _dense(form, a, b, n)


cdef double _against_dense(Form form, Form raw, const Picks* x, const Picks* y, intp t,
                           Rest* rests, double* a, double* b) noexcept nogil:
    """The stored columns, plus the form as if none were stored, less their part of that.

    NaN if the subtraction leaves too few digits.
    """
    cdef bint flip = x.matrix.sparse == NULL
    cdef const Picks* other = x if flip else y
    cdef Entries row = _entries(y if flip else x, t)
    cdef intp j, i = picked(other, t), width = other.matrix.width
    cdef Row dense = row_of(other.matrix, i)
    cdef Rest* rest = rests + (i + (<uint64_t*>&row.fill)[0] * 0x9E3779B97F4A7C15ULL
                               // (1ULL << 40)) % N_RESTS
    if rest.row != i or rest.fill != row.fill:
        _expand(other, t, b)
        rest[0] = Rest(i, row.fill, 0)
        _filled(a, row.fill, min(width, REST_BLOCK))
        for j from 0 <= j < width by REST_BLOCK:
            rest.value += _ordered(raw, a, b + j, min(REST_BLOCK, width - j), flip)
    for j in range(row.count):
        b[j] = entry(dense, row.columns[j])
    cdef double value = _ordered(raw, row.values, b, row.count, flip)
    if value == INFINITY and not form.rooted:
        return value
    value += rest.value - _ordered(raw, _filled(a, row.fill, row.count), b, row.count, flip)
    cdef intp n_additions = min(width, REST_BLOCK) // LANES + width // REST_BLOCK
    cdef double error = 2 * (raw.rounding + n_additions * UNIT_ROUNDOFF) * rest.value
    if not (error <= 5e-11 * value and 1e-290 < value <= DBL_MAX):
        return NAN
    return sqrt(value) if form.rooted else value


cdef inline double _ordered(Form form, const double* a, const double* b, intp n,
                            bint flip) noexcept nogil:
    return _dense(form, b, a, n) if flip else _dense(form, a, b, n)
