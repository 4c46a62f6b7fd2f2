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

from bregcore._kernels.arrays cimport floats, int32s, intp
from bregcore._kernels.doubts cimport Doubts, doubt_pair, doubt_row, open_doubts, settle
from bregcore._kernels.form cimport leeway
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.product cimport TILE_ROWS, TILE_SIZE, TILE_STRIPS
from bregcore._kernels.simd cimport (
    FLOAT_LANES, at_most_f, bits_f, less_f, load_f, lowest_bit, prefetch, splat_f, store_f, vf,
    vmax_f, vmin_f, where_f)
from bregcore._kernels.strips cimport TILE_LANES, Centers, Strips, lane_in, score_tile

cdef enum:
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
    Doubts* doubts
    const intp* rows
    const float* vectors
    const float* offsets
    const float* slacks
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


cdef class Assignment(Job):
    """The labels of some lifted rows, kept from one set of centres to the next."""

    cdef Strips strips
    cdef Centers centers
    cdef object label_array, gap_array, drift_array
    cdef int32_t* labels
    cdef float* gaps
    cdef float* drifts  # per centre, what a gap loses: per unit of ‖u‖, and outright
    cdef bint skipping, any_unreached
    cdef float ratio, ceiling
    cdef intp work

    def __init__(self, Strips strips not None):
        self.strips = strips
        self.label_array = np.empty(strips.n_lanes, np.int32)
        self.gap_array = np.empty(strips.n_lanes, np.float32)
        self.labels, self.gaps = int32s(self.label_array), floats(self.gap_array)
        # The lift's relative error counts twice: when a gap is made, and when it is used.
        cdef double gamma = min(strips.frame.gamma, 0.5), spread = (1 + gamma) / (1 - gamma)
        cdef double direct = leeway(strips.form, strips.rows.width)
        self.ratio = strips.form.high / strips.form.low * spread * spread * (1 + direct + 1e-6)
        self.ceiling = strips.frame.ceiling

    def update(self, centers):
        """The labels for these prepared centres, and whether any is −1: at inf from them all.

        The next call overwrites the array. A caller may write over a −1, and nothing else.
        """
        cdef Centers before = self.centers, now = Centers(self.strips.frame, centers)
        cdef intp k = now.rows.n, m = self.strips.m, n = self.strips.rows.n
        self.centers, self.work, self.any_unreached = now, k * (m + RANK), False
        self.skipping = (self.work > GAP and before is not None and before.rows.n == k
                         and not (before.any_blind or now.any_blind))
        try:
            if self.skipping:
                self._measure_drifts(before)
            self.plan(blocks_of(n, self.strips.task_rows), 0.02 * n * self.work,
                      (k + m + 2) * TILE_LANES * sizeof(float)
                      + self.strips.task_rows * sizeof(intp))
            self.run()
        except BaseException:
            self.centers = None  # the gaps are half updated
            raise
        return self.label_array[:n], self.any_unreached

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
            rise = <double>self.centers.offsets[c] - before.offsets[c]
            blur = fabs(<double>self.centers.slacks[c] - before.slacks[c])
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
        cdef Doubts doubts
        cdef Tile tile
        open_doubts(&doubts, &self.strips.rows, &self.centers.rows, self.labels, start)
        count = self._spend_gaps(start, stop, stale) if self.skipping else stop - start
        cdef bint scattered = count * (self.work + MOVE * (m + 8)) < (stop - start) * self.work
        count = count if scattered else stop - start
        for first from 0 <= first < count by TILE_LANES:
            tile = Tile(start + first, min(count - first, <intp>TILE_LANES), thread, &doubts, NULL,
                        self.strips.vectors + (start + first) * m,
                        self.strips.offsets + start + first, self.strips.slacks + start + first,
                        self.strips.vectors + (start + first + TILE_LANES) * m, portion)
            if scattered:
                self._gather(&tile, stale + first, spare)
            self._label(&tile, scores)
            if self.work > 1 << 16 and self.poll(thread):
                break
        settle(&doubts, self.strips.form)
        if doubts.n_unreached:
            self.any_unreached = True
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

    cdef void _gather(self, Tile* tile, const intp* rows, float* spare) noexcept nogil:
        """Make the tile a copy of these rows."""
        cdef intp lane, i = 0, j, m = self.strips.m
        cdef float* offsets = spare + m * TILE_LANES
        cdef float* slacks = offsets + TILE_LANES
        cdef const float* source = NULL
        cdef float* target
        for lane in range(TILE_LANES):
            i = rows[min(lane, tile.count - 1)]
            source, target = lane_in(self.strips.vectors, i, m), lane_in(spare, lane, m)
            for j in range(m):
                target[j * FLOAT_LANES] = source[j * FLOAT_LANES]
            offsets[lane], slacks[lane] = self.strips.offsets[i], self.strips.slacks[i]
        tile.rows, tile.vectors, tile.offsets, tile.slacks = rows, spare, offsets, slacks
        tile.ahead = source
        tile.portion = self._portion(min(i + FLOAT_LANES - rows[0], <intp>MOST_AHEAD))

    cdef int _label(self, const Tile* tile, vf* scores) except -1 nogil:
        cdef Ranking ranking
        cdef float own_slacks[TILE_LANES]
        cdef int32_t own_labels[TILE_LANES]
        cdef float own_gaps[TILE_LANES]
        cdef int32_t* labels = &own_labels[0] if tile.rows else self.labels + tile.first
        cdef float* gaps = &own_gaps[0] if tile.rows else self.gaps + tile.first
        cdef intp s, lane, done
        for s in range(TILE_STRIPS):
            ranking.best[s] = splat_f(INFINITY)
            ranking.second[s] = splat_f(INFINITY)
            ranking.label[s] = splat_f(0)
            store_f(own_slacks + s * FLOAT_LANES, splat_f(self.centers.widest_slack))
            prefetch(tile.offsets + s * FLOAT_LANES + 4 * TILE_LANES)
            prefetch(tile.slacks + s * FLOAT_LANES + 4 * TILE_LANES)
            prefetch(labels + s * FLOAT_LANES + 4 * TILE_LANES)
        done = _rank(&ranking, tile, self.centers, 0, TILE_ROWS, self.strips.m, scores)
        done = _rank(&ranking, tile, self.centers, done, 2, self.strips.m, scores)
        _rank(&ranking, tile, self.centers, done, 1, self.strips.m, scores)
        for lane in range(TILE_LANES):
            labels[lane] = <int32_t>(<float*>ranking.label)[lane]

        # Where scoring is cheap, looking up each lane's own slack would cost half as much again.
        if self.work <= GAP and not _find_doubts(self, tile, &ranking, own_slacks, gaps):
            return 0
        for lane in range(TILE_LANES):
            own_slacks[lane] = self.centers.slacks[labels[lane]]
        cdef bint in_doubt = _find_doubts(self, tile, &ranking, own_slacks, gaps)
        for lane in range(tile.count if tile.rows else 0):
            self.labels[tile.rows[lane]], self.gaps[tile.rows[lane]] = labels[lane], gaps[lane]
        return self._refine(tile, scores, &ranking) if in_doubt else 0

    cdef int _refine(self, const Tile* tile, const vf* scores,
                     const Ranking* ranking) except -1 nogil:
        """Hand the doubtful lanes to the direct form."""
        cdef intp s, c, first
        cdef unsigned lanes, hits
        for s in range(blocks_of(tile.count, FLOAT_LANES)):
            first = s * FLOAT_LANES
            lanes = (1 << min(tile.count - first, <intp>FLOAT_LANES)) - 1
            hits = lanes = lanes & ranking.doubtful[s]
            while hits:
                doubt_row(tile.doubts, _row_in(tile, first + lowest_bit(hits)))
                hits &= hits - 1
            for c in range(self.centers.rows.n if lanes else 0):
                hits = lanes
                if self.centers.lowers[c] < INFINITY:
                    hits &= bits_f(at_most_f(scores[c * TILE_STRIPS + s], ranking.threshold[s]))
                while hits:
                    if doubt_pair(tile.doubts, _row_in(tile, first + lowest_bit(hits)), c):
                        settle(tile.doubts, self.strips.form)
                        if self.poll(tile.thread):
                            return 0
                    hits &= hits - 1
        return 0


cdef inline intp _row_in(const Tile* tile, intp lane) noexcept nogil:
    return tile.rows[lane] if tile.rows else tile.first + lane


cdef inline bint _find_doubts(Assignment job, const Tile* tile, Ranking* ranking,
                              const float* own_slacks, float* gaps) noexcept nogil:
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
            store_f(gaps + lane, gap)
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
