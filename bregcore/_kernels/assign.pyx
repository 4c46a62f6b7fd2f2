"""Each row's nearest centre: the argmin of the direct form, with ties to the lowest index.

A tile of rows is scored against every centre by the float32 lift. A row's *threshold* is the score
above which a centre is surely worse than its best-scored one. If the runner-up is above it, the
label stands; otherwise the centres under it are measured.

The runner-up's lead over the threshold is the row's *gap*. A score is linear in the row, so when a
centre moves it changes by at most ‖u‖‖Δv‖ + |Δb|. Each call takes that off the gap, for the row's
own centre and for the one that moved most, and a row whose gap is still positive is skipped.
"""

import numpy as np

from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int32_t

from bregcore._kernels.arrays cimport (
    Matrix, as_matrix, doubles, floats, indices, int32s, intp, row_of, rows_at)
from bregcore._kernels.form cimport UNIT_ROUNDOFF, Form
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.product cimport TILE_ROWS, TILE_SIZE, TILE_STRIPS
from bregcore._kernels.simd cimport (
    FLOAT_LANES, at_most_f, bits_f, less_f, load_f, lowest_bit, prefetch, splat_f, store_f, vf,
    vmax_f, vmin_f, where_f)
from bregcore._kernels.strips cimport TILE_LANES, Centers, Strips, lane_in, score_tile

cdef enum:
    BATCH = 1024  # pairs per call of the form
    LINE_FLOATS = 16
    WHOLE_STRIP = 0xffff
    # Costs per row, in multiply-adds of the tile. Ranking a score takes RANK; keeping a gap takes
    # GAP; moving an entry into a tile of its own takes MOVE.
    RANK = 5
    GAP = 256
    MOVE = 40
    MOST_AHEAD = 256  # rows; those of a scattered tile mostly lie within this many

MOST_CENTERS = 1 << 24  # a lane holds its label as a float32


cdef struct Tile:
    # TILE_LANES rows, of which `count` are real: rows[lane], or without `rows`, first + lane.
    intp first, count
    int thread
    const intp* rows
    const float* vectors
    const float* offsets
    const float* slacks
    int32_t* labels
    float* gaps
    # What the next tile will read. `portion` floats of it are fetched with each centre, so that
    # reading overlaps the arithmetic.
    const float* ahead
    intp portion


cdef struct Ranking:
    vf best[TILE_STRIPS]
    vf second[TILE_STRIPS]
    vf label[TILE_STRIPS]
    vf threshold[TILE_STRIPS]
    unsigned doubtful[TILE_STRIPS]  # a bit per lane


cdef struct Doubts:
    # Pairs that wait to be measured, each lane's in ascending order of centre.
    intp count
    intp lanes[BATCH]
    intp centers[BATCH]
    double least[TILE_LANES]


cdef class Assignment(Job):
    """The labels of some rows, kept from one set of centres to the next."""

    cdef readonly Strips strips
    cdef Centers centers
    cdef object label_array, gap_array, drift_array
    cdef int32_t* labels
    cdef float* gaps
    cdef float* drifts  # per centre, what a gap loses: per unit of ‖u‖, and outright
    cdef bint skipping
    cdef readonly bint any_unreached  # whether the last update gave a −1
    cdef float ratio, ceiling, widest_slack
    cdef intp work

    def __init__(self, Strips strips not None):
        self.strips = strips
        self.label_array = np.empty(strips.n_lanes, np.int32)
        self.gap_array = np.empty(strips.n_lanes, np.float32)
        self.labels, self.gaps = int32s(self.label_array), floats(self.gap_array)
        if strips.frame is None:
            return
        # The lift's relative error counts twice: when a gap is made, and when it is used.
        cdef double gamma = min(strips.frame.gamma, 0.5), spread = (1 + gamma) / (1 - gamma)
        cdef double direct = 4 * (strips.form.rounding + strips.rows.width * UNIT_ROUNDOFF)
        self.ratio = strips.form.high / strips.form.low * spread * spread * (1 + direct + 1e-6)
        self.ceiling = strips.frame.ceiling

    def update(self, centers):
        """The labels for these prepared centres; −1 for a row that is at inf from them all.

        The next call overwrites the array. A caller may write over a −1, and nothing else.
        """
        cdef Centers before = self.centers, now = Centers(self.strips, centers)
        cdef intp k = now.rows.n, m = self.strips.m, n = self.strips.rows.n
        self.centers, self.work, self.any_unreached = now, k * (m + RANK), False
        self.skipping = (m and self.work > GAP and before is not None and before.rows.n == k
                         and not (before.any_blind or now.any_blind))
        self.widest_slack = now.share_array[:, 1].max() if m else 0
        try:
            if self.skipping:
                self._measure_drifts(before)
            self.plan(blocks_of(n, self.strips.task_rows),
                      n * (0.02 * self.work if m else k * self.strips.form.cost * now.rows.width),
                      (k + m + 2) * TILE_LANES * sizeof(float)
                      + self.strips.task_rows * sizeof(intp))
            self.run()
        except BaseException:
            self.centers = None  # the gaps are half updated
            raise
        return self.label_array[:n]

    cdef int _measure_drifts(self, Centers before) except -1:
        cdef intp c, j, k = before.rows.n, m = self.strips.m
        cdef double step, squares, rise, blur, furthest = 0, steepest_fall = 0
        cdef double round_up = 1.001 + m * 2.0 ** -23  # for the float32 sums in ‖u‖ and in a gap
        self.drift_array = np.empty((k, 2), np.float32)
        self.drifts = floats(self.drift_array)
        for c in range(k):
            squares = 0
            for j in range(c * m, (c + 1) * m):
                step = <double>self.centers.vectors[j] - before.vectors[j]
                squares += step * step
            rise = <double>self.centers.shares[2 * c] - before.shares[2 * c]
            blur = fabs(<double>self.centers.shares[2 * c + 1] - before.shares[2 * c + 1])
            furthest, steepest_fall = max(furthest, sqrt(squares)), max(steepest_fall, blur - rise)
            self.drifts[2 * c], self.drifts[2 * c + 1] = sqrt(squares), max(blur + rise, 0)
        for c in range(k):
            self.drifts[2 * c] = round_up * (self.ratio * self.drifts[2 * c] + furthest)
            self.drifts[2 * c + 1] = round_up * (self.ratio * self.drifts[2 * c + 1]
                                                 + steepest_fall)
        return 0

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp first, count, m = self.strips.m, start = index * self.strips.task_rows
        cdef intp stop = min(start + self.strips.task_rows, self.strips.rows.n)
        cdef vf* scores = <vf*>self.scratch(thread)
        cdef float* spare = <float*>scores + self.centers.rows.n * TILE_LANES
        cdef intp* stale = <intp*>(spare + (m + 2) * TILE_LANES)
        cdef intp portion = self._portion(TILE_LANES)
        cdef Tile tile
        if self.skipping:
            count = self._spend_gaps(start, stop, stale)
            if count * (self.work + MOVE * (m + 8)) < (stop - start) * self.work:
                for first from 0 <= first < count by TILE_LANES:
                    self._label_scattered(stale + first, min(count - first, <intp>TILE_LANES),
                                          thread, spare, scores)
                return 0
        for first from start <= first < stop by TILE_LANES:
            tile = Tile(first, min(stop - first, <intp>TILE_LANES), thread, NULL,
                        self.strips.vectors + first * m, self.strips.offsets + first,
                        self.strips.slacks + first, self.labels + first, self.gaps + first,
                        self.strips.vectors + (first + TILE_LANES) * m, portion)
            if m:
                self._label(&tile, scores)
            else:
                self._refine(&tile, NULL, NULL, NULL)
            if (not m or self.work > 1 << 16) and self.poll(thread):
                break
        return 0

    cdef intp _portion(self, intp n_rows) noexcept nogil:
        """Each centre's share of fetching this many lifted rows, in whole cache lines."""
        return blocks_of(self.strips.m * n_rows, self.centers.rows.n * LINE_FLOATS) * LINE_FLOATS

    cdef intp _spend_gaps(self, intp start, intp stop, intp* stale) noexcept nogil:
        """Take the drifts off the gaps, and list the rows that have none left."""
        cdef intp i, count = 0
        cdef const float* drift
        cdef const float* drifts = self.drifts
        cdef const float* norms = self.strips.norms
        cdef const int32_t* labels = self.labels
        cdef float* gaps = self.gaps
        cdef float gap, round_down = 1 - 2.0 ** -22
        for i in range(start, stop):
            drift = drifts + 2 * max(labels[i], 0)
            gap = gaps[i] * round_down - (norms[i] * drift[0] + drift[1])
            gaps[i], stale[count] = gap, i
            count += not gap > 0
        return count

    cdef int _label_scattered(self, const intp* rows, intp count, int thread, float* spare,
                              vf* scores) except -1 nogil:
        """Copy these rows into a tile of their own, and label that."""
        cdef int32_t labels[TILE_LANES]
        cdef float gaps[TILE_LANES]
        cdef intp lane, i, j, m = self.strips.m
        cdef float* offsets = spare + m * TILE_LANES
        cdef float* slacks = offsets + TILE_LANES
        cdef const float* source
        cdef float* target
        for lane in range(TILE_LANES):
            i = rows[min(lane, count - 1)]
            source, target = lane_in(self.strips.vectors, i, m), lane_in(spare, lane, m)
            for j in range(m):
                target[j * FLOAT_LANES] = source[j * FLOAT_LANES]
            offsets[lane], slacks[lane] = self.strips.offsets[i], self.strips.slacks[i]
        cdef intp portion = self._portion(min(i + FLOAT_LANES - rows[0], <intp>MOST_AHEAD))
        cdef Tile tile = Tile(0, count, thread, rows, spare, offsets, slacks, &labels[0], &gaps[0],
                              source, portion)
        self._label(&tile, scores)
        for lane in range(count):
            self.labels[rows[lane]], self.gaps[rows[lane]] = labels[lane], gaps[lane]
        return 0

    cdef int _label(self, const Tile* tile, vf* scores) except -1 nogil:
        cdef Ranking ranking
        cdef float own_slacks[TILE_LANES]
        cdef const float* shares = self.centers.shares
        cdef int32_t* labels = tile.labels
        cdef intp s, lane, done
        for s in range(TILE_STRIPS):
            ranking.best[s] = splat_f(INFINITY)
            ranking.second[s] = splat_f(INFINITY)
            ranking.label[s] = splat_f(0)
            store_f(own_slacks + s * FLOAT_LANES, splat_f(self.widest_slack))
            prefetch(tile.offsets + s * FLOAT_LANES + 4 * TILE_LANES)
            prefetch(tile.slacks + s * FLOAT_LANES + 4 * TILE_LANES)
            prefetch(labels + s * FLOAT_LANES + 4 * TILE_LANES)
        done = _rank(&ranking, tile, self.centers, 0, TILE_ROWS, self.strips.m, scores)
        done = _rank(&ranking, tile, self.centers, done, 2, self.strips.m, scores)
        _rank(&ranking, tile, self.centers, done, 1, self.strips.m, scores)
        for lane in range(TILE_LANES):
            labels[lane] = <int32_t>(<float*>ranking.label)[lane]

        # Where scoring is cheap, looking up each lane's own slack would cost half as much again.
        if self.work <= GAP and not _find_doubts(self, tile, &ranking, own_slacks):
            return 0
        for lane in range(TILE_LANES):
            own_slacks[lane] = shares[2 * <intp>labels[lane] + 1]
        if _find_doubts(self, tile, &ranking, own_slacks):
            self._refine(tile, scores, ranking.threshold, ranking.doubtful)
        return 0

    cdef int _refine(self, const Tile* tile, const vf* scores, const vf* thresholds,
                     const unsigned* doubtful) except -1 nogil:
        """Label the doubtful lanes by the direct form; with no scores, all lanes."""
        cdef Doubts doubts
        cdef intp s, c, first, lane
        cdef unsigned lanes, hits
        doubts.count = 0
        for s in range(blocks_of(tile.count, FLOAT_LANES)):
            first = s * FLOAT_LANES
            lanes = (1 << min(tile.count - first, <intp>FLOAT_LANES)) - 1
            hits = lanes = lanes & doubtful[s] if scores else lanes
            while hits:
                lane = first + lowest_bit(hits)
                hits &= hits - 1
                tile.labels[lane], doubts.least[lane] = -1, INFINITY
            for c in range(self.centers.rows.n if lanes else 0):
                hits = lanes
                if scores and self.centers.lowers[c] < INFINITY:
                    hits &= bits_f(at_most_f(scores[c * TILE_STRIPS + s], thresholds[s]))
                while hits:
                    doubts.lanes[doubts.count] = first + lowest_bit(hits)
                    doubts.centers[doubts.count] = c
                    doubts.count += 1
                    hits &= hits - 1
                if doubts.count > BATCH - FLOAT_LANES:
                    self._settle(tile, &doubts)
                    if self.poll(tile.thread):
                        return 0
        self._settle(tile, &doubts)
        for lane in range(tile.count):
            if tile.labels[lane] < 0:
                self.any_unreached = True
        return 0

    cdef int _settle(self, const Tile* tile, Doubts* doubts) except -1 nogil:
        cdef intp rows[BATCH]
        cdef double values[BATCH]
        cdef intp t, lane
        cdef int32_t better
        for t in range(doubts.count):
            rows[t] = tile.rows[doubts.lanes[t]] if tile.rows else tile.first + doubts.lanes[t]
        self.strips.form.measure(rows_at(&self.strips.rows, rows),
                                 rows_at(&self.centers.rows, doubts.centers), doubts.count, values)
        for t in range(doubts.count):
            lane = doubts.lanes[t]
            better = values[t] < doubts.least[lane]
            tile.labels[lane] += better * (doubts.centers[t] - tile.labels[lane])
            doubts.least[lane] = min(doubts.least[lane], values[t])
        doubts.count = 0
        return 0


cdef inline bint _find_doubts(Assignment job, const Tile* tile, Ranking* ranking,
                              const float* own_slacks) noexcept nogil:
    """Set the thresholds and gaps, given at least the slack of each lane's best centre."""
    cdef vf offset, slack, upper, gap, zero = splat_f(0), ceiling = splat_f(job.ceiling)
    cdef intp s, lane
    cdef unsigned any_doubt = 0
    for s in range(TILE_STRIPS):
        lane = s * FLOAT_LANES
        offset, slack = load_f(tile.offsets + lane), load_f(tile.slacks + lane)
        upper = (ranking.best[s] + offset) + (slack + splat_f(2) * load_f(own_slacks + lane))
        # Past the ceiling lie only the centres at inf.
        ranking.threshold[s] = vmin_f(job.ratio * vmax_f(zero, upper) - offset + slack, ceiling)
        gap = vmin_f(ranking.second[s], ceiling) - ranking.threshold[s]
        if job.work > GAP:
            store_f(tile.gaps + lane, gap)
        ranking.doubtful[s] = WHOLE_STRIP if job.centers.any_blind else bits_f(at_most_f(gap, zero))
        any_doubt |= ranking.doubtful[s]
    return any_doubt != 0


cdef inline intp _rank(Ranking* ranking, const Tile* tile, Centers centers, intp first, int count,
                       intp m, vf* scores) noexcept nogil:
    """Score the centres from `first` on, `count` at a time, and return the first one left over."""
    cdef vf sums[TILE_SIZE]
    cdef vf score, best, second, label
    cdef int r, s
    cdef intp j, portion = tile.portion
    while first + count <= centers.rows.n:
        for j from first * portion <= j < (first + count) * portion by LINE_FLOATS:
            prefetch(tile.ahead + j)
        score_tile(sums, tile.vectors, centers, first, count, m)
        for s in range(TILE_STRIPS):
            best, second, label = ranking.best[s], ranking.second[s], ranking.label[s]
            for r in range(count):
                score = sums[r * TILE_STRIPS + s]
                scores[(first + r) * TILE_STRIPS + s] = score
                label = where_f(less_f(score, best), splat_f(first + r), label)
                second = vmin_f(second, vmax_f(best, score))
                best = vmin_f(best, score)
            ranking.best[s], ranking.second[s], ranking.label[s] = best, second, label
        first += count
    return first


def measure_own(Form form, rows, centers, labels):
    """The direct form from each row to the centre that it is labelled with; −1 counts as 0."""
    return _Own(form, rows, centers, labels).result


cdef class _Own(Job):
    cdef Form form
    cdef Matrix rows, centers
    cdef const int32_t* labels
    cdef const intp* order
    cdef object result
    cdef double* out

    def __init__(self, Form form not None, rows, centers, labels):
        self.form, self.rows, self.centers = form, as_matrix(rows), as_matrix(centers)
        self.labels, self.result = int32s(labels), np.empty(self.rows.n)
        # Sparse rows go cluster by cluster, since each change of centre costs O(d).
        order = np.argsort(labels, kind="stable") if self.rows.sparse else None
        self.order, self.out = indices(order), doubles(self.result)
        self.plan(blocks_of(self.rows.n, BATCH), self.rows.n * (3 + form.cost * self.rows.width), 0)
        self.run()

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp rows[BATCH]
        cdef intp own[BATCH]
        cdef double values[BATCH]
        cdef intp t, start = index * BATCH, count = min(<intp>BATCH, self.rows.n - start)
        for t in range(count):
            rows[t] = self.order[start + t] if self.order else start + t
            prefetch(row_of(&self.rows, rows[t]).data)
            own[t] = max(self.labels[rows[t]], 0)
        self.form.measure(rows_at(&self.rows, rows), rows_at(&self.centers, own), count, values)
        for t in range(count):
            self.out[rows[t]] = values[t]
        return 0
