"""Estimates between sparse rows: an offset per row, less a term per column that both rows store.

The right side is lifted (see sparse_lift.pxd) and turned over, so that a left row meets only the
entries that share its columns. A rare column becomes *postings*: the rows that store it, ascending,
and their values. A common one is kept *full*, with a value for every row, and is read as vectors.
Either way each part of the lift has an array of its own.
"""

import numpy as np

from libc.math cimport INFINITY, NAN, fabs, isinf

from bregcore._kernels.arrays cimport address, as_matrix, doubles
from bregcore._kernels.form cimport UNIT_ROUNDOFF
from bregcore._kernels.merge cimport entries_of
from bregcore._kernels.parallel cimport blocks_of
from bregcore._kernels.simd cimport LANES, load, prefetch, splat, store, vd
from bregcore._kernels.sparse_lift cimport MOST_PARTS, halve_row, lift_row, lift_values

cdef enum:
    PADDING = 64  # values past the last row, so that readers may take whole tiles
    TILE = 8  # vectors of sums that stay in registers while the full columns go by
    RUN = 32  # vectors of postings per call of the form
    COLUMNS_PER_LOOKUP = 8  # past this, as with hashed features, the columns are hashed
    # Times, in postings: to start on a column, and per row, to make a full one. One posting takes
    # as long as this many rows of a full column.
    VISIT = 8
    FILLING = 2
    ROWS_PER_POSTING = 8
    ROWS_PER_MEASUREMENT = 256  # measuring one pair takes as long as the sums of this many


cdef struct Term:
    const double* full
    double factor


cdef class InvertedIndex(Job):
    """raw form = scale · (left offset + right offset + sum), give or take the slacks and gamma.

    That holds with `midpoints`, and otherwise for the lift, which may only bound the form. With a
    tolerance, the slacks are instead the least values that are accurate to it.
    """

    def __init__(self, Form form, X, Y, bint midpoints, bint smoothed, double pivot,
                 double tolerance):
        self.form, self.midpoints, self.recipe.smoothed = form, midpoints, smoothed
        self.arrays = [X, Y]
        cdef Side* side
        cdef intp i
        for rows in X, Y:
            side = &self.right if self.left.offsets else &self.left
            side.rows = as_matrix(rows)
            self.stride = blocks_of(side.rows.n, LANES) * LANES + PADDING
            side.offsets = <double*>self._zeros(2 * self.stride * sizeof(double))
            side.slacks = side.offsets + self.stride
            for i in range(side.rows.n, self.stride):
                side.offsets[i] = NAN
            for i in range(side.rows.n):
                side.longest = max(side.longest, entries_of(&side.rows, i).count)
        self.longest = max(self.left.longest, self.right.longest, 1)
        self._read_form(pivot, tolerance)
        cdef intp n_left = len(X.values), n_right = len(Y.values)
        self._number_columns(&self.left.rows if n_left < n_right else &self.right.rows,
                             n_left + n_right)
        # A task has a stretch of rows, and a cursor in every column. It counts, and then posts.
        self.plan(1 + n_right // self.n_columns, 3.0 * n_right + 40.0 * len(Y), self.row_bytes)
        self.n_tasks = self.n_threads
        self.cursors = <intp*>self._zeros(self.n_tasks * self.n_columns * sizeof(intp))
        sizes = np.zeros((2, len(Y)))
        self.sizes = doubles(sizes)
        self.run()
        self._lay_out(n_left / (n_right + 1.0))
        self.run()
        if smoothed:
            self.largest_size, self.largest_fill = sizes.max(axis=1)

    cdef void* _zeros(self, intp n_bytes) except NULL:
        """Memory that lasts as long as the index, and starts on a cache line."""
        self.arrays.append(np.zeros(n_bytes + 64, np.uint8))
        cdef char* start = <char*>address(self.arrays[len(self.arrays) - 1])
        return start + -<size_t>start % 64

    cdef int _read_form(self, double pivot, double tolerance) except -1:
        cdef Recipe* recipe = &self.recipe
        cdef double* anchors = <double*>self._zeros(2 * self.longest * sizeof(double))
        cdef double lifted[MOST_PARTS + 1]
        cdef Side* side
        cdef intp j, second
        for j in range(self.longest):
            anchors[self.longest + j] = pivot
        recipe.zeros, recipe.pivots = anchors, anchors + self.longest
        recipe.width = self.left.rows.width
        recipe.parts = 2 if self.midpoints else self.form.lifted_width(1)
        # A row's own sums go a vector at a time. A pair's has up to two terms per shared column.
        recipe.gamma = self.form.rounding + UNIT_ROUNDOFF * (
            24 + self.longest // LANES + 2 * min(self.left.longest, self.right.longest))
        for second in range(2):
            side = &self.right if second else &self.left
            recipe.overlap += recipe.width * lift_values(self.form, recipe, &pivot, 1, second,
                                                         lifted).value
            lift_values(self.form, recipe, recipe.zeros, 1, second, lifted)
            for j in range(self.form.lifted_width(1)):
                side.has_pole |= isinf(lifted[j]) and not recipe.smoothed
        # With a pole, a last part of ones counts the columns that two rows share.
        self.parts = recipe.parts + (self.left.has_pole or self.right.has_pole)
        self.scale = 1 if self.midpoints else self.form.high
        self.guard_per_slack = 1 / max(tolerance - recipe.gamma, 1e-100) if tolerance else 1
        self.row_bytes = (self.parts + 1) * (self.longest + LANES) * sizeof(double)
        self.sums_bytes = (2 * self.stride * sizeof(double) + self.row_bytes
                           + self.longest * sizeof(Column)
                           + MOST_PARTS * (self.longest + 2) * sizeof(Term))
        return 0

    cdef int _number_columns(self, const Matrix* rows, intp n_lookups) except -1:
        cdef intp e, n_entries = rows.sparse.starts[rows.n], n_columns = 1
        cdef Numbering numbering = Numbering(NULL, NULL, rows.width)
        cdef int32_t* number
        if rows.width > COLUMNS_PER_LOOKUP * n_lookups:
            numbering.size = 4 * n_entries + 1
            numbering.columns = <int32_t*>self._zeros((n_entries + 1) * sizeof(int32_t))
        numbering.numbers = <int32_t*>self._zeros(numbering.size * sizeof(int32_t))
        with nogil:
            for e in range(n_entries):
                number = _find(numbering, rows.sparse.columns[e])
                if not number[0]:
                    number[0], n_columns = n_columns, n_columns + 1
                    if numbering.columns:
                        numbering.columns[number[0]] = rows.sparse.columns[e]
        self.numbering, self.n_columns = numbering, n_columns
        return 0

    cdef int _lay_out(self, double uses_per_posting) except -1:
        """Give each column its room, and turn the tasks' counts into their cursors."""
        cdef intp c, task, count, size = 0, n_full = 0
        cdef double posted, full = self.stride / ROWS_PER_POSTING, work = 0
        # An odd number of vectors, so that the columns do not compete for the same cache sets.
        cdef intp height = (blocks_of(self.right.rows.n, LANES) | 1) * LANES
        cdef intp* cursor
        self.columns = <Column*>self._zeros(self.n_columns * sizeof(Column))
        for c in range(1, self.n_columns):
            self.columns[c].start = size
            for task in range(self.n_tasks):
                cursor = self.cursors + task * self.n_columns + c
                cursor[0], size = size, size + cursor[0]
            count = size - self.columns[c].start
            posted = count + VISIT
            if count * uses_per_posting * (posted - full) > FILLING * height and not self.midpoints:
                size, self.columns[c].start, n_full = self.columns[c].start, -1, n_full + 1
            self.columns[c].stop = size
            work += count * uses_per_posting * (full if self.columns[c].start < 0 else posted)
        self.n_postings, self.height = size + LANES, height
        self.rows = <int32_t*>self._zeros(size * sizeof(int32_t))
        self.postings = <double*>self._zeros(self.parts * self.n_postings * sizeof(double))
        cdef double* room = <double*>self._zeros(
            ((n_full + 2 * self.recipe.smoothed) * self.parts * height + PADDING) * sizeof(double))
        for c in range(1, self.n_columns):
            if self.columns[c].start < 0:
                self.columns[c], room = Column(0, 0, room), room + self.parts * height
        self.smoothing = room
        self.pair_nanoseconds = 0.5 + (0.5 * self.parts * work / self.left.rows.n + 100) / (
            self.right.rows.n)
        return 0

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef const Matrix* rows = &self.right.rows
        cdef intp t, e, top = index * rows.n // self.n_tasks
        cdef intp bottom = (index + 1) * rows.n // self.n_tasks
        cdef intp* cursors = self.cursors + index * self.n_columns
        cdef Numbering numbering = self.numbering
        if not self.columns:
            for e in range(rows.sparse.starts[top], rows.sparse.starts[bottom]):
                cursors[_find(numbering, rows.sparse.columns[e])[0]] += 1
            return 0
        for t in range(top, bottom):
            self._post(t, cursors, <double*>self.scratch(thread))
            if t % 64 == 0 and self.poll(thread):
                break
        return 0

    cdef void _post(self, intp t, intp* cursors, double* values) noexcept nogil:
        """Enter right row t. Smoothing adds two full columns to each part: Σv and g."""
        cdef Entries row = entries_of(&self.right.rows, t)
        cdef LiftedRow v = self._lift(row, True, values)
        cdef intp e, p, c, at
        self.right.offsets[t], self.right.slacks[t] = v.offset, v.slack * self.guard_per_slack
        for e in range(row.count):
            c = _find(self.numbering, row.columns[e])[0]
            if c and self.columns[c].full:
                for p in range(self.parts):
                    self.columns[c].full[p * self.height + t] = values[p * row.count + e]
            elif c:
                at = cursors[c]
                cursors[c], self.rows[at] = at + 1, t
                for p in range(self.parts):
                    self.postings[p * self.n_postings + at] = values[p * row.count + e]
        for p in range(self.parts if self.recipe.smoothed else 0):
            self.smoothing[2 * p * self.height + t] = v.sums[p] + self.recipe.width * v.fills[p]
            self.smoothing[(2 * p + 1) * self.height + t] = v.fills[p]
            self.sizes[t] = v.size
            self.sizes[self.right.rows.n + t] += fabs(v.fills[p])

    cdef LiftedRow _lift(self, Entries row, bint second, double* out) noexcept nogil:
        cdef LiftedRow lifted = (halve_row(self.form, &self.recipe, row, out) if self.midpoints
                                 else lift_row(self.form, &self.recipe, row, second, out))
        cdef intp e
        for e in range(self.recipe.parts * row.count, self.parts * row.count):
            out[e] = 1
        lifted.slack += 1e-280  # for whatever underflows
        return lifted

    cdef double* sums(self, intp i, intp first, void* scratch) noexcept nogil:
        """Left row i's sums with the right rows from `first` on. It also sets its offset and slack.

        By the lift, a sum is −0.0 only if the rows share nothing. `scratch` has `sums_bytes`.
        """
        cdef double* out = <double*>scratch
        cdef double* shared = out + self.stride
        cdef double* values = shared + self.stride
        cdef Column* columns = <Column*>(<char*>values + self.row_bytes)
        cdef Term* terms = <Term*>(columns + self.longest)
        cdef Entries row = entries_of(&self.left.rows, i)
        cdef intp e, p, t, n_terms = 0, n = row.count
        for e in range(n):
            columns[e] = self.columns[_find(self.numbering, row.columns[e])[0]]
            prefetch(self.rows + columns[e].start)
            prefetch(self.postings + columns[e].start)
        for e in range(n if first else 0):
            _skip_to(columns + e, self.rows, first)

        cdef LiftedRow u = self._lift(row, False, values)
        for p in range(self.parts if self.recipe.smoothed else 0):
            terms[n_terms] = Term(self.smoothing + 2 * p * self.height, u.fills[p])
            terms[n_terms + 1] = Term(self.smoothing + (2 * p + 1) * self.height, u.sums[p])
            n_terms += 2
            # These add at most 4 (|f| Σ|v| + |g| Σ|u|) to the magnitudes that get rounded.
            u.slack += 4 * self.recipe.gamma * (
                fabs(u.fills[p]) * self.largest_size + self.largest_fill * u.size)
        self.left.offsets[i], self.left.slacks[i] = u.offset, u.slack * self.guard_per_slack

        if self.midpoints:
            _subtract_full(terms, 0, first, self.right.rows.n, out)
            for e in range(n):
                _add_midpoints(self, columns[e], values[e], values[n + e], out)
            return out
        if self.parts == self.recipe.parts:
            _subtract_products(self, columns, values, n, 0, self.parts, terms, n_terms, first, out)
            return out
        _subtract_products(self, columns, values, n, self.parts - 1, self.parts, terms, 0, first,
                           shared)
        if _mark_poles(self, n, first, shared) <= self.right.rows.n // ROWS_PER_MEASUREMENT:
            self.left.slacks[i] = INFINITY  # so that the few finite rows are measured
            return shared
        _subtract_products(self, columns, values, n, 0, self.parts - 1, terms, 0, first, out)
        for t in range(first, self.right.rows.n):
            out[t] += shared[t]
        return out


cdef inline intp _mark_poles(InvertedIndex index, intp count, intp first,
                             double* shared) noexcept nogil:
    """Turn minus the counts of shared columns into inf, or 0 for the finite rows. Count those."""
    cdef const intp* starts = index.right.rows.sparse.starts
    cdef int32_t own = count * index.right.has_pole, theirs = index.left.has_pole
    cdef intp t, n_finite = 0
    cdef bint finite
    for t in range(first, index.right.rows.n):
        finite = -shared[t] >= max(own, theirs * <int32_t>(starts[t + 1] - starts[t]))
        shared[t] = 0.0 if finite else INFINITY
        n_finite += finite
    return n_finite


cdef inline int32_t* _find(Numbering numbering, int32_t column) noexcept nogil:
    """Where the column's number is, or would be."""
    if not numbering.columns:
        return numbering.numbers + column
    cdef uint64_t at = (column * 0x9E3779B97F4A7C15ULL >> 32) * numbering.size >> 32
    while numbering.numbers[at] and numbering.columns[numbering.numbers[at]] != column:
        at = at + 1 if at + 1 < numbering.size else 0
    return numbering.numbers + at


cdef inline void _skip_to(Column* column, const int32_t* rows, intp row) noexcept nogil:
    """Drop the postings of the rows before this one."""
    cdef intp half, start = column.start, count = column.stop - start
    while count > 1:
        half = count >> 1
        start, count = start + half * (rows[start + half - 1] < row), count - half
    column.start = start + 1 if count and rows[start] < row else start


cdef void _subtract_products(InvertedIndex index, const Column* columns, const double* values,
                             intp n, int part, int last, Term* terms, intp n_terms, intp first,
                             double* out) noexcept nogil:
    """out = −0.0 less the given terms, and the products of a row's parts from `part` to `last`."""
    cdef const double* postings
    cdef intp p, e, t
    for p in range(part, last):
        for e in range(n):
            terms[n_terms] = Term(columns[e].full + p * index.height, values[p * n + e])
            n_terms += columns[e].full != NULL
    _subtract_full(terms, n_terms, first, index.right.rows.n, out)
    for p in range(part, last):
        postings = index.postings + p * index.n_postings
        for e in range(n):
            t = columns[e].start
            _scatter(index.rows + t, postings + t, columns[e].stop - t, values[p * n + e], out)


cdef inline void _scatter(const int32_t* rows, const double* values, intp n, double factor,
                          double* out) noexcept nogil:
    """out[rows] −= factor · values. The rows differ, so four loads may go before any store."""
    cdef double held[4]
    cdef intp t, v
    for t from 0 <= t < n - 3 by 4:
        for v in range(4):
            held[v] = out[rows[t + v]] - factor * values[t + v]
        for v in range(4):
            out[rows[t + v]] = held[v]
    for t in range(n - n % 4, n):
        out[rows[t]] -= factor * values[t]


cdef inline void _subtract_full(const Term* terms, intp n_terms, intp first, intp n,
                                double* out) noexcept nogil:
    cdef vd sums[TILE]
    cdef intp t, e, v
    for t from first - first % LANES <= t < n by TILE * LANES:
        for v in range(TILE):
            sums[v] = splat(-0.0)
        for e in range(n_terms):
            for v in range(TILE):
                sums[v] -= terms[e].factor * load(terms[e].full + t + v * LANES)
        for v in range(TILE):
            store(out + t + v * LANES, sums[v])


cdef inline void _add_midpoints(InvertedIndex index, Column column, double half, double own,
                                double* out) noexcept nogil:
    """Replace F(x/2) + F(y/2), which the offsets take for granted, with F(x/2 + y/2)."""
    cdef vd joint[RUN]
    cdef const double* alone = index.postings + index.n_postings
    cdef intp t, start, count
    for start from column.start <= start < column.stop by RUN * LANES:
        count = min(RUN * LANES, column.stop - start)
        index.form.midpoints(<const vd*>(index.postings + start), blocks_of(count, LANES), &half, 1,
                             joint)
        for t in range(blocks_of(count, LANES)):
            joint[t] = joint[t] - (load(alone + start + t * LANES) + own)
        _scatter(index.rows + start, <const double*>joint, count, 1, out)
