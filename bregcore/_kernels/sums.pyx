"""What a centre step needs of each cluster of dense rows: its weight, its box and its means.

Rows are split into parts whose number depends only on the shapes. Each part has its own table, and
the tables are added in order. A cluster's line holds, for every LANES columns, the box, the rows'
`Sum` and, if asked for, that of a built-in generator's gradient. Its weight comes last.

The tables are kept, so that the next labelling moves only the rows that changed. Taking a row out
can cancel a sum's digits. So each sum also counts the magnitudes that came and went, and once too
little of those remains, all sums start again from the rows.
"""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int32_t
from libc.string cimport memset

from bregcore._kernels.arrays cimport (
    Matrix, Row, address, aligned, as_matrix, doubles, entries, int32s, intp, row_of)
from bregcore._kernels.generator cimport gradient
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport (
    LANES, bits, first_lanes, lane_of, less, lowest_bit, prefetch, splat, store_part, vabs, vd,
    vmax, vmin, where)
from bregcore._kernels.terms cimport ENTROPY

from bregcore._kernels.separable import KINDS

cdef enum:  # places in a line, in vectors
    LEAST, GREATEST, ROWS, GRADIENTS = 5, END = 8

cdef enum:
    NO_GRADIENT = -1
    ROWS_PER_CLUSTER = 128  # in a part, so that adding up the tables is cheap beside filling them
    PART_VALUES = 1 << 15
    MOST_PARTS = 32
    BATCH = 2048  # rows that are compared before any is moved
    WORD = 32  # labels per word of flags: two cache lines
    AHEAD = 24  # rows between a prefetch and its use
    AHEAD_BYTES = 512  # of a row; the processor fetches the rest unasked

# The share of a sum's magnitudes that may leave it. That costs three digits of sixteen.
cdef double MOST_GONE = 1 - 2.0 ** -10


cdef struct Sum:
    vd value
    vd came
    vd went


cdef class Sums(Job):
    """The sums of some rows in k clusters, and with a `kind`, those of their gradients.

    No weights means ones. Weights are multiplied by `scale`, and rows of weight 0 are left out.
    """

    cdef object arrays
    cdef Matrix rows, centers
    cdef const double* weights
    cdef const int32_t* labels
    cdef int32_t* counted  # the cluster that each row is in
    cdef vd* tables
    cdef intp k, stride
    cdef int kind
    cdef double scale, p
    cdef bint current  # whether the tables hold the rows as `counted` says

    def __init__(self, rows, weights, double scale, intp k, kind=None, double p=2):
        self.rows, self.weights, self.scale, self.k = as_matrix(rows), doubles(weights), scale, k
        self.kind, self.p = NO_GRADIENT if kind is None else KINDS[kind], p
        cdef intp n = self.rows.n, d = self.rows.width
        self.stride = blocks_of(d, LANES) * (GRADIENTS if kind is None else END) + 3
        self.n_tasks = max(1, min(n // (ROWS_PER_CLUSTER * k), n * (d + 4) // PART_VALUES,
                                  <intp>MOST_PARTS))
        counted = np.empty(n if k > 1 else 0, np.int32)
        tables = aligned(self.n_tasks * k * self.stride * sizeof(vd))
        self.arrays = rows, weights, counted, tables
        self.counted, self.tables = int32s(counted), <vd*>address(tables)

    def update(self, labels, centers=None, bint afresh=False):
        """Each cluster's weight (k,), its box, a mean inside that, and any mean gradient.

        Given `centers`, gradients are taken halfway from each row to its own. Unless the sums start
        afresh, a box holds every row that its cluster has had. One cluster needs no labels.
        """
        cdef intp d = self.rows.width, n_fields = 3 + (self.kind != NO_GRADIENT)
        weights, fields = np.empty(self.k), np.empty((n_fields, self.k, d))
        self.labels, self.centers.data = int32s(labels) if self.k > 1 else NULL, NULL
        if centers is not None:
            self.centers = as_matrix(centers)
        self.current &= self.k > 1 and centers is None and not afresh
        while True:
            afresh = not self.current
            self.plan(self.n_tasks, self.rows.n * (2 + d * (0.2 + 0.4 * (self.kind != NO_GRADIENT)))
                      * (1 if afresh else 0.25), 0)
            try:
                self.run()
            finally:
                self.current = False
            self.current = self._combine(doubles(weights), doubles(fields))
            if self.current or afresh:
                return weights, fields[0], fields[1], fields[2], fields[3] if n_fields > 3 else None

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp moved[BATCH]
        cdef intp c, j, first, count, stop = self.rows.n * (index + 1) // self.n_tasks
        cdef intp step = min(<intp>BATCH, WORD * blocks_of(PART_VALUES, self.rows.width))
        cdef vd* table = self.tables + index * self.k * self.stride
        for c from 0 <= c < (0 if self.current else self.k * self.stride) by self.stride:
            memset(table + c, 0, self.stride * sizeof(vd))
            for j from c <= j < c + self.stride - 3 by _fields(self.kind):
                table[j + LEAST] = splat(INFINITY)
                table[j + GREATEST] = splat(-INFINITY)
        for first from self.rows.n * index // self.n_tasks <= first < stop by step:
            count = self._list_moved(first, min(first + step, stop), moved)
            if self.kind == NO_GRADIENT and self.rows.width <= LANES:
                _move(self, NO_GRADIENT, True, table, moved, count)
            elif self.kind == NO_GRADIENT:
                _move(self, NO_GRADIENT, False, table, moved, count)
            elif self.kind == ENTROPY:
                _move(self, ENTROPY, False, table, moved, count)
            else:
                _move(self, self.kind, False, table, moved, count)
            if self.poll(thread):
                break
        return 0

    cdef intp _list_moved(self, intp start, intp stop, intp* moved) noexcept nogil:
        cdef const int32_t* labels = self.labels
        cdef const int32_t* counted = self.counted
        cdef intp i, count = 0
        cdef unsigned hits
        if not self.current:
            for i in range(start, stop):
                moved[i - start] = i
            return stop - start
        for i from start <= i < stop by WORD:
            prefetch(labels + i + BATCH)
            prefetch(labels + i + BATCH + WORD // 2)
            prefetch(counted + i + BATCH)
            prefetch(counted + i + BATCH + WORD // 2)
            hits = (_unequal(labels + i, counted + i, WORD) if i + WORD <= stop
                    else _unequal(labels + i, counted + i, stop - i))
            while hits:
                moved[count] = i + lowest_bit(hits)
                count += 1
                hits &= hits - 1
        return count

    cdef bint _combine(self, double* weights, double* out) noexcept:
        """Write the results, and return whether the sums have kept their digits."""
        cdef intp c, j, part, d = self.rows.width, size = self.k * self.stride
        cdef const vd* cell
        cdef double* place
        cdef vd least, greatest, weight, mean
        cdef unsigned lost = 0
        for c in range(self.k):
            cell = self.tables + c * self.stride
            weights[c] = lane_of(_total(self, cell + self.stride - 3, &lost), 0)
            weight = splat(weights[c] or 1)  # an empty cluster has means of 0
            weights[c] /= self.scale
            for j from 0 <= j < d by LANES:
                least, greatest, place = cell[LEAST], cell[GREATEST], out + c * d + j
                for part from size <= part < self.n_tasks * size by size:
                    least = vmin(least, cell[part + LEAST])
                    greatest = vmax(greatest, cell[part + GREATEST])
                store_part(place, least, d - j)
                store_part(place + self.k * d, greatest, d - j)
                mean = _total(self, cell + ROWS, &lost) / weight
                mean = vmin(vmax(mean, least), greatest) if weights[c] else mean
                store_part(place + 2 * self.k * d, mean, d - j)
                if self.kind != NO_GRADIENT:
                    store_part(place + 3 * self.k * d,
                               _total(self, cell + GRADIENTS, &lost) / weight, d - j)
                cell += _fields(self.kind)
        return not lost


cdef inline int _fields(int kind) noexcept nogil:
    return GRADIENTS if kind == NO_GRADIENT else END


cdef inline vd _total(Sums job, const vd* cell, unsigned* lost) noexcept:
    """One sum over all the parts. `lost` gets a bit for each lane that is short of digits."""
    cdef vd value = splat(0), came = splat(0), went = splat(0)
    cdef intp part
    cdef const Sum* each
    for part in range(job.n_tasks):
        each = <const Sum*>(cell + part * job.k * job.stride)
        value, came, went = value + each.value, came + each.came, went + each.went
    lost[0] |= bits(less(MOST_GONE * came, went) | less(splat(1e308), went))
    return value


cdef inline unsigned _unequal(const int32_t* a, const int32_t* b, int count) noexcept nogil:
    cdef unsigned flags = 0
    cdef int lane
    for lane in range(count):
        flags |= <unsigned>(a[lane] != b[lane]) << lane
    return flags


cdef inline void _move(Sums job, int kind, bint narrow, vd* table, const intp* moved,
                       intp count) noexcept nogil:
    """`narrow` is a constant that says that a row fits one vector."""
    cdef Matrix rows = job.rows, centers = job.centers
    cdef const int32_t* labels = job.labels
    cdef const double* weights = job.weights
    cdef int32_t* counted = job.counted
    cdef intp t, i, j, c, stride = job.stride
    cdef intp d = min(rows.width, <intp>LANES) if narrow else rows.width
    cdef double weight, scale = job.scale, p = job.p
    cdef bint current = job.current
    cdef Row row
    for t in range(count):
        row = row_of(&rows, moved[min(t + AHEAD, count - 1)])
        for j from 0 <= j < (1 if narrow else min(rows.stride + 63, <intp>AHEAD_BYTES)) by 64:
            prefetch(row.data + j)
        i = moved[t]
        row, c = row_of(&rows, i), labels[i] if labels else 0
        weight = weights[i] * scale if weights else scale
        if weight and current:
            _add_row(table + counted[i] * stride, False, kind, p, row, Row(NULL, 0), d, weight)
        if weight:
            _add_row(table + c * stride, True, kind, p, row,
                     row_of(&centers, c) if centers.data else Row(NULL, 0), d, weight)
        if labels:
            counted[i] = c


cdef inline void _add_row(vd* cell, bint coming, int kind, double p, Row row, Row center, intp d,
                          double weight) noexcept nogil:
    cdef intp j
    cdef vd x, y
    for j from 0 <= j < d by LANES:
        x = entries(row, j, d)
        if coming:
            cell[LEAST] = vmin(cell[LEAST], x)
            cell[GREATEST] = vmax(cell[GREATEST], x)
        _add(<Sum*>(cell + ROWS), coming, weight * x)
        if kind != NO_GRADIENT:
            if center.data:  # the midpoint is never outside the two, even where halves underflow
                y = entries(center, j, d)
                x = vmax(0.5 * x + 0.5 * y, vmin(x, y))
            # The lanes past the last column may be on a pole, and must not look like lost digits.
            x = where(first_lanes(d - j), gradient(kind, x, p), splat(0))
            _add(<Sum*>(cell + GRADIENTS), coming, weight * x)
        cell += _fields(kind)
    _add(<Sum*>cell, coming, splat(weight))


cdef inline void _add(Sum* running, bint coming, vd value) noexcept nogil:
    if coming:
        running.value += value
        running.came += vabs(value)
    else:
        running.value -= value
        running.went += vabs(value)
