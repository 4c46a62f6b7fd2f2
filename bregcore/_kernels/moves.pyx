"""Hartigan's one-row moves under the Kullback-Leibler divergence, on the rows' non-zeros.

A cluster with weight W, column sums S and total T = ΣS costs T log W − Σ S log S at its mean, up to
a constant per row. That stays finite when a row brings a new column, so zeros block no move. A
row's *price* in a cluster is what it adds to that cost, and it gains by moving to a lower price.

Rows are sparse. Prices are bounded for all clusters at once from a float32 copy of the sums, which
has a line per column with the clusters side by side. A move is made only on prices in float64.
A *mirrored* table goes on with as many columns again, for 1 − x, which costs a row O(d).
"""

import numpy as np

from libc.math cimport INFINITY, M_E, M_LN2, fabsf
from libc.math cimport log as scalar_log
from libc.stdint cimport int32_t

from bregcore._kernels.arrays cimport (
    Sparse, aligned, as_matrix, doubles, floats, indices, int32s, intp)
from bregcore._kernels.elementary cimport log
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport (
    FLOAT_LANES, LANES, lane_of, less_f, load, load_f, load_part, prefetch, splat, splat_f, store,
    store_f, to_floats, total, vd, vf, vi, vmax, vmax_f, where_f, widen)

cdef enum:
    TASK_ROWS = 64
    RUN = 64  # entries whose lines are all read before any logarithm waits for one
    FETCHED = 128  # entries of the next row; the processor fetches the rest unasked
    WIDEST = 16  # float32 lanes on any instruction set, since a table may travel to another machine

# A move must gain this share of the mass involved: above the rounding of any x log x.
cdef double LEAST_GAIN = 1e-12
# The least entry in float32, as a share of the whole mass. Its square is still in range.
cdef float FLOOR = 1e-18
# The error of `_rough_log`, beyond the rounding of its result.
cdef double ROUGH = 3e-5


cdef struct Entries:
    intp count
    const int32_t* columns
    const double* values
    double weight, mass  # the mass is weighted, and the values are not


class Table:
    """Clusters with these weights (k,) and column sums (k, d), as `Moves` reads them."""

    def __init__(self, weights, sums, bint mirrored):
        k = len(weights)
        self.sums = np.hstack([sums, np.maximum(weights[:, None] - sums, 0)]) if mirrored else sums
        self.weights, self.totals = np.ones((2, blocks_of(k, WIDEST) * WIDEST))
        self.weights[:k], self.totals[:k] = weights, self.sums.sum(axis=1)
        self.unit = max(self.totals[:k].sum(), 1e-300)
        size = self.sums.shape[1] * len(self.weights)
        self.lines = aligned(4 * size).view(np.float32).reshape(-1, len(self.weights))
        self.lines[:, k:] = 0
        np.divide(self.sums.T, self.unit, out=self.lines[:, :k], casting="same_kind")


cdef class Moves(Job):
    """The moves of the `picks` among some rows. `make` changes the labels and table."""

    cdef intp k, stride, n, n_columns
    cdef intp n_mirrored  # the table's columns past those of the rows
    cdef object arrays
    cdef double* weights
    cdef double* totals
    cdef double* sums
    cdef float* lines
    cdef double unit, log_unit, row_size
    cdef Sparse rows
    cdef const intp* picks
    cdef const double* row_weights
    cdef int32_t* labels
    cdef double* bounds  # where `gains` writes; NULL while moves are made
    cdef readonly double gain, moved  # what the moves made so far have saved, and their weight

    def __init__(self, table, rows, picks, weights, labels):
        self.arrays = table, rows, picks, weights, labels
        self.rows, self.picks = as_matrix(rows).sparse[0], indices(picks)
        self.n, self.row_weights, self.labels = len(labels), doubles(weights), int32s(labels)
        self.weights, self.totals = doubles(table.weights), doubles(table.totals)
        self.sums, self.lines, self.unit = doubles(table.sums), floats(table.lines), table.unit
        self.log_unit = scalar_log(self.unit)
        self.k, self.n_columns = table.sums.shape
        self.stride, self.n_mirrored = len(table.weights), self.n_columns - rows.shape[1]
        self.row_size = <double>len(rows.values) / len(rows) + self.n_mirrored

    def gains(self):
        """For each row, the most that it can gain per unit of weight if it alone moves."""
        bounds = np.full(self.n, -np.inf)
        self.bounds = doubles(bounds)
        self._run(0.15 * self.n * self.row_size * self.stride)
        return bounds

    def make(self):
        """Move each row in turn to its cheapest cluster, and return what that saved."""
        cdef double before = self.gain
        self.bounds = NULL
        self._run(0)
        return self.gain - before

    cdef int _run(self, double nanoseconds) except -1:
        self.plan(blocks_of(self.n, TASK_ROWS), nanoseconds,
                  (2 * self.stride + self.n_columns + 3 * self.n_mirrored) * sizeof(double))
        return self.run()

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef double* prices = <double*>self.scratch(thread)
        cdef double* spare = prices + self.stride
        cdef intp i, c, own, rival
        cdef double present, least
        cdef Entries row
        for i in range(index * TASK_ROWS, min((index + 1) * TASK_ROWS, self.n)):
            own, row = self.labels[i], self._entries(i, spare + self.stride + self.n_columns)
            if not 0 < row.weight * (1 + 1e-9) < self.weights[own]:  # a cluster's last row stays
                continue
            self._fetch(min(i + 1, self.n - 1))
            self._bound(row, own, prices, <float*>spare)
            present, prices[own], rival, least = prices[own], INFINITY, own, INFINITY
            for c in range(self.k):
                if prices[c] < least:
                    rival, least = c, prices[c]
            if self.bounds:
                self.bounds[i] = (present - least) / row.weight
            elif least < present:
                self.labels[i] = self._move(row, own, rival, prices, spare)
            if row.count * self.k > 1 << 14 and self.poll(thread):
                break
        return 0

    cdef void _fetch(self, intp i) noexcept nogil:
        cdef const intp* starts = self.rows.starts + self.picks[i]
        cdef intp t
        for t from starts[0] <= t < min(starts[1], starts[0] + FETCHED) by 8:
            prefetch(self.rows.values + t)
            prefetch(self.rows.columns + t)

    cdef Entries _entries(self, intp i, double* values) noexcept nogil:
        """Row i, with its mirror image if the table has one."""
        cdef const intp* starts = self.rows.starts + self.picks[i]
        cdef intp t, d = self.n_mirrored, first = starts[0]
        cdef Entries row = Entries(starts[1] - first, self.rows.columns + first,
                                   self.rows.values + first,
                                   self.row_weights[i] if self.row_weights else 1, 0)
        cdef vd mass = splat(0)
        if not d:
            for t from 0 <= t < row.count by LANES:
                mass += load_part(row.values + t, row.count - t)
            row.mass = row.weight * total(mass)
            return row
        cdef int32_t* columns = <int32_t*>(values + 2 * d)
        for t in range(d):
            columns[t], values[t] = d + t, 1
        for t in range(row.count):
            columns[d + t], values[d + t] = row.columns[t], row.values[t]
            values[row.columns[t]] -= row.values[t]
        return Entries(d + row.count, columns, values, row.weight, row.weight * d)

    cdef void _bound(self, Entries row, intp own, double* prices, float* logs) noexcept nogil:
        """Write an upper bound on the row's price in its own cluster, and lower ones in the rest.

        An entry v adds v (1 + ½ log(S² + Sv + a v²)) to S log S, where a rises from 1/e² at S = 0
        towards 1/6. In float32, each logarithm is within ROUGH and 8 units of its size and of 1,
        and adding them up costs a unit per entry. The floor moves a term by under 50 FLOOR.
        """
        cdef intp c, t, first, count, stride = self.stride
        cdef const float* lines
        cdef const float* line
        cdef vf squares[RUN]
        cdef float* owned = logs + stride  # 1 in the row's own cluster, which it first leaves
        cdef float* values = owned + stride
        cdef float size = 0
        cdef vf v, inside, sums, added, zero = splat_f(0)
        cdef vf least = splat_f(1 / (M_E * M_E)), most = splat_f(1 / 6.0)
        cdef double scale = row.weight / self.unit
        for t in range(row.count):
            values[t] = max(<float>(scale * row.values[t]), FLOOR)
        for c in range(stride):
            owned[c] = c == own
        for c from 0 <= c < self.k by FLOAT_LANES:
            inside, added, lines = load_f(owned + c), zero, self.lines + c
            for first from 0 <= first < row.count by RUN:
                count = min(row.count - first, <intp>RUN)
                for t in range(count):
                    v, line = splat_f(values[first + t]), lines + row.columns[first + t] * stride
                    sums = vmax_f(load_f(line) - v * inside, zero)
                    # The sums are at most 1, so `most` goes to the other clusters where S > 0.
                    squares[t] = sums * sums + v * (
                        sums + v * where_f(less_f(inside, sums), most, least))
                for t in range(count):
                    added += splat_f(values[first + t]) * _rough_log(squares[t])
            store_f(logs + c, added)
        for c in range(self.k):
            size = max(size, fabsf(logs[c]))
        cdef double error = ((row.count + 8) * 2.0 ** -24 * (size * self.unit + 3 * row.mass)
                             + ROUGH * row.mass + 50 * FLOOR * row.count * self.unit)
        cdef double shared = row.mass * (1 + self.log_unit)
        cdef vd left
        for c from 0 <= c < self.k by LANES:
            left = widen(owned + c)
            store(prices + c, _spread(load(self.totals + c) - left * row.mass,
                                      load(self.weights + c) - left * row.weight, row)
                  - (shared + 0.5 * self.unit * widen(logs + c)) + (2 * left - 1) * error)

    cdef intp _move(self, Entries row, intp own, intp rival, const double* bounds,
                    double* buffer) noexcept nogil:
        """Move the row to its cheapest cluster, trying the one with the least bound first."""
        cdef intp c, turn, best = own
        cdef double price, present = self._price(row, own, True, buffer), least = present
        for turn in range(self.k):
            c = (rival + turn) % self.k
            if bounds[c] < least:
                price = self._price(row, c, False, buffer)
                if price < least - LEAST_GAIN * (self.totals[own] + self.totals[c]):
                    best, least = c, price
        if best != own:
            self.gain += present - least
            self.moved += row.weight
            self._add(row, own, -1)
            self._add(row, best, 1)
        return best

    cdef double _price(self, Entries row, intp c, bint inside, double* sums) noexcept nogil:
        """The row's price in one cluster, which it first leaves if it is inside."""
        cdef intp t
        cdef vd before, added, growth = splat(0)
        for t in range(row.count):
            sums[t] = self.sums[c * self.n_columns + row.columns[t]]
        for t from 0 <= t < row.count by LANES:
            added = row.weight * load_part(row.values + t, row.count - t)
            before = vmax(load_part(sums + t, row.count - t) - <double>inside * added, splat(0))
            growth += _times_log(before + added, before + added) - _times_log(before, before)
        cdef vd spread = _spread(splat(self.totals[c] - inside * row.mass),
                                 splat(self.weights[c] - inside * row.weight), row)
        return lane_of(spread, 0) - total(growth)

    cdef void _add(self, Entries row, intp c, double sign) noexcept nogil:
        cdef intp t
        cdef double* cell
        cdef double per_unit = 1 / self.unit
        for t in range(row.count):
            cell = self.sums + c * self.n_columns + row.columns[t]
            cell[0] = max(cell[0] + sign * row.weight * row.values[t], 0)
            self.lines[row.columns[t] * self.stride + c] = cell[0] * per_unit
        self.weights[c] += sign * row.weight
        self.totals[c] += sign * row.mass


cdef inline vd _times_log(vd x, vd y) noexcept nogil:
    return x * log(vmax(y, splat(1e-307)))


cdef inline vd _spread(vd totals, vd weights, Entries row) noexcept nogil:
    """What the row adds to T log W."""
    return _times_log(totals + row.mass, weights + row.weight) - _times_log(totals, weights)


cdef inline vf _rough_log(vf x) noexcept nogil:
    """log x for a normal x > 0. A cast of a vector keeps its bits."""
    cdef vi exponent = (<vi>x - 0x3f3504f3) >> 23  # which leaves a mantissa from √½ to √2
    cdef vf f = <vf>(<vi>x - exponent * (1 << 23)) - splat_f(1)
    # log(1 + f)/f, interpolated at the five Chebyshev points of that range.
    cdef vf high = splat_f(0.3366878) - f * (splat_f(0.2701023) - f * splat_f(0.1734863))
    return (to_floats(exponent) * splat_f(M_LN2)
            + f * (splat_f(0.9999622) - f * splat_f(0.4995021) + f * f * high))
