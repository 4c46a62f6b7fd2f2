"""Which rows lie inside a sphere, and which it meets first as it swells to one side.

Rows lie in strips: LANES rows, a lane each, one vector per column. Everything is measured from a
nearby origin, and a sphere is kept as a plane under the paraboloid, so that neither an offset nor a
huge radius cancels any digits.
"""

import numpy as np

from libc.math cimport INFINITY, sqrt

from bregcore._kernels.arrays cimport (
    address, aligned, doubles, rectangle, resized, transpose_into, wrap)
from bregcore._kernels.doubled cimport Doubled, less_product, plus, rounded, two_sum
from bregcore._kernels.entries cimport select_entries
from bregcore._kernels.parallel cimport blocks_of
from bregcore._kernels.simd cimport (
    bits, count_bits, first_lanes, lane_of, less, load, load_part, lowest_bit, mask, smallest,
    splat, total, vabs, vmax, vmin, where)
from bregcore._kernels.tree cimport MAX_DEPTH, Node, Tree, lower_of, upper_of

# Spheres are those of the norm ‖y‖² − TILT · ⟨a, y⟩², for one a in general position. No width + 2
# rows are then on one sphere, so every query sees the same triangulation, and since it is still a
# norm, every row is a vertex. A positive a cuts each cell of a grid along its main diagonal. TILT
# is millions of times the rounding, and changes the simplex of a few in 10⁹ random queries.
cdef double TILT = 2.0 ** -30
# A power or a rate under this share of the terms that it is made of may be rounding alone.
cdef double DOUBT = 2.0 ** -48
# Enough rows to show the order of magnitude of a column's spread.
cdef intp SPAN_ROWS = 256


cdef struct Reading:
    vd squares  # ‖y‖²
    vd power, rate
    vd step  # the one that meets the row; inf if none does


cdef inline Reading _read(const Sphere* sphere, const vd* strip, const vd* heights) noexcept nogil:
    cdef vd y, squares = splat(0), lean = splat(0), pull = splat(0), rate = splat(0)
    cdef intp j
    for j in range(sphere.width):
        y = strip[j] - sphere.origin[j]
        squares += y * y
        lean += y * sphere.tilt[j]
        pull += y * sphere.slope[j]
        rate += y * sphere.direction[j]
    rate -= sphere.plane
    cdef vd power = heights[0] if heights else sphere.stretch * squares - lean * lean
    power = power - pull - sphere.level
    cdef mask met = less(splat(sphere.ahead), rate) & less(DOUBT * DOUBT * squares, rate * rate)
    return Reading(squares, power, rate, where(met, vmax(power, splat(0)) / rate, splat(INFINITY)))


cdef Entry first_met(const Sphere* sphere, const Pool* pool) noexcept nogil:
    """The shortest step that meets a row of the pool, and its place there: −1 if out of reach."""
    cdef vd step, least = splat(sphere.reach), places = splat(-1)
    cdef intp strip
    for strip in range(blocks_of(pool.size, LANES)):
        step = _read(sphere, pool.strips + strip * sphere.width,
                     pool.heights + strip if pool.heights else NULL).step
        places = where(less(step, least), splat(strip), places)
        least = vmin(step, least)
    cdef double shortest = smallest(least)
    if not shortest < sphere.reach:
        return Entry(shortest, -1)
    cdef int lane = lowest_bit(~bits(less(splat(shortest), least)))
    return Entry(shortest, <intp>lane_of(places, lane) * LANES + lane)


cdef intp count_within(const Sphere* sphere, const Pool* pool, double power) noexcept nogil:
    """How many rows of the pool have less than this power."""
    cdef intp strip, count = 0
    cdef vd powers
    for strip in range(blocks_of(pool.size, LANES)):
        powers = _read(sphere, pool.strips + strip * sphere.width, NULL).power
        count += count_bits(bits(
            less(powers, splat(power)) & first_lanes(pool.size - strip * LANES)))
    return count


cdef Entry measure_finely(const Sphere* sphere, Pool* pool) noexcept nogil:
    """Take the powers, in doubled precision, for the pool's heights. Return the least, and where.

    They differ from the true heights by a plane, so they have the same triangulation. But among
    rows that are nearly on the sphere they are tiny, and so is the rounding of a walk over them.
    """
    cdef Doubled y, power
    cdef vd squares, lean
    cdef Entry least = Entry(INFINITY, 0)
    cdef intp i, j, width = sphere.width
    pool.heights = pool.strips + pool.capacity // LANES * width
    for i in range(blocks_of(pool.size, LANES)):
        power, squares, lean = Doubled(splat(-sphere.level), splat(0)), splat(0), splat(0)
        for j in range(width):
            y = two_sum(pool.strips[i * width + j], splat(-sphere.origin[j]))
            power = less_product(power, y, plus(Doubled(splat(sphere.slope[j]), splat(0)), y, -1))
            squares += y.high * y.high
            lean += y.high * sphere.tilt[j]
        pool.heights[i] = rounded(power) + ((sphere.stretch - 1) * squares - lean * lean)
    for i in range(pool.size):
        if (<double*>pool.heights)[i] < least.value:
            least = Entry((<double*>pool.heights)[i], i)
    return least


cdef inline vd _keys(const Sphere* sphere, const vd* strip, bint by_distance) noexcept nogil:
    """Intruders rank by their negative power, and then come the rows ahead, by their step."""
    cdef Reading reading = _read(sphere, strip, NULL)
    if by_distance:
        return reading.squares
    cdef mask inside = less(reading.power, -DOUBT * (reading.squares + vabs(splat(sphere.level))))
    return where(inside & less(splat(sphere.behind), reading.rate), reading.power, reading.step)


cdef inline Entry _bound(const Sphere* sphere, const Layout* tree, intp node,
                         bint by_distance) noexcept nogil:
    """A node with a lower bound on its rows' keys, from the least power and greatest rate."""
    cdef vd lower, upper, y, slope, direction, powers = splat(0), rates = splat(0)
    cdef intp j, width = sphere.width
    for j from 0 <= j < width by LANES:
        lower = load_part(lower_of(tree, node) + j, width - j) - load(sphere.origin + j)
        upper = load_part(upper_of(tree, node) + j, width - j) - load(sphere.origin + j)
        slope = splat(0) if by_distance else load(sphere.slope + j)
        direction = load(sphere.direction + j)
        y = vmin(vmax(0.5 * slope, lower), upper)
        powers += y * (y - slope)
        rates += vmax(direction * lower, direction * upper)
    if by_distance:
        return Entry(total(powers), node)
    cdef double power = total(powers) - sphere.level, rate = total(rates) - sphere.plane
    if power < 0:
        return Entry(power if rate > sphere.behind else INFINITY, node)
    return Entry(power / rate if rate > sphere.ahead else INFINITY, node)


cdef inline bint _holds(const Pool* pool, intp row) noexcept nogil:
    cdef intp i, matches = 0
    for i in range(pool.size):
        matches += pool.rows[i] == row
    return matches > 0


cdef inline intp _least(Cloud cloud, const Sphere* sphere, const Pool* pool, intp k, double limit,
                        Entry* found, bint by_distance) noexcept nogil:
    """Up to k rows with the least keys under `limit`. `found` has room for 2k + LANES."""
    cdef Entry stack[MAX_DEPTH + 1]
    cdef Entry left, right
    cdef const Node* node
    cdef intp strip, row, depth = 1, n = 0, room = k
    cdef unsigned lanes
    cdef vd keys
    stack[0] = _bound(sphere, &cloud.tree, 0, by_distance)
    while depth:
        depth -= 1
        if not stack[depth].value < limit:
            continue
        node = &cloud.tree.nodes[stack[depth].index]
        if node.left >= 0:
            left = _bound(sphere, &cloud.tree, node.left, by_distance)
            right = _bound(sphere, &cloud.tree, node.right, by_distance)
            stack[depth + (left.value <= right.value)] = left
            stack[depth + 1 - (left.value <= right.value)] = right
            depth += 2
            continue
        for strip in range(node.start // LANES, blocks_of(node.start + node.size, LANES)):
            keys = _keys(sphere, cloud.strips + strip * sphere.width, by_distance)
            lanes = bits(less(keys, splat(limit)))
            while lanes:
                row = strip * LANES + lowest_bit(lanes)
                found[n] = Entry(lane_of(keys, lowest_bit(lanes)), row)
                n += (node.start <= row) & (row < node.start + node.size) & (
                    by_distance or not _holds(pool, row))
                lanes &= lanes - 1
            if n >= room:
                select_entries(found, n, k - 1)
                n, limit, room = k, found[k - 1].value, 2 * k
    if n > k:
        select_entries(found, n, k - 1)
    return min(n, k)


cdef class Cloud:
    """A newly built tree over float64 rows, and those rows again in strips."""

    def __init__(self, Tree tree not None):
        cdef intp i, n = tree.layout.rows.n, width = tree.layout.rows.width
        memory, tilt = aligned(padded(n) * width * sizeof(double)), np.zeros(padded(width))
        # Cosines of distinct whole numbers have no rational relation.
        tilt[:width] = sqrt(TILT) * (1 + 0.5 * np.cos(np.arange(1, width + 1) ** 2))
        self.tree, self.strips, self.tilt = tree.layout, <vd*>address(memory), doubles(tilt)
        self.sample = sample = np.sort(tree.rows[::1 + n // SPAN_ROWS], axis=0)
        self.bulk = sample[len(sample) // 10], sample[len(sample) - 1 - len(sample) // 10]
        spans = self.bulk[1] - self.bulk[0]
        self.spans, self.arrays = doubles(spans), (tree, memory, tilt, spans)
        for i from 0 <= i < n by LANES:
            transpose_into(rectangle(&self.tree.rows, i, min(i + LANES, n), 0, width),
                           wrap(column_of(self.strips, i, width), width, LANES))

    cdef intp nearest(self, const Sphere* sphere, intp k, Entry* found) noexcept nogil:
        """The k rows nearest the sphere's origin, with their squared distances."""
        return _least(self, sphere, NULL, k, INFINITY, found, True)

    cdef intp intruders(self, const Sphere* sphere, const Pool* pool, intp k,
                        Entry* found) noexcept nogil:
        """The first k rows, not yet in the pool, that are inside the sphere or its reach."""
        return _least(self, sphere, pool, k, sphere.reach, found, False)

    cdef void offset(self, intp row, const double* origin, double* out) noexcept nogil:
        cdef intp j, width = self.tree.rows.width
        for j in range(width):
            out[j] = column_of(self.strips, row, width)[j * LANES] - origin[j]

    cdef int enlist(self, Pool* pool, intp row) except -1 nogil:
        """Add a row to a pool, whose owner frees its two arrays."""
        cdef intp j, width = self.tree.rows.width
        cdef const double* source = column_of(self.strips, row, width)
        if pool.size == pool.capacity:
            pool.capacity = 2 * pool.capacity + 8 * LANES
            pool.strips = <double*>resized(pool.strips,
                                           pool.capacity * (width + 1) * sizeof(double))
            pool.rows = <intp*>resized(pool.rows, pool.capacity * sizeof(intp))
        if pool.size % LANES:
            for j in range(width):
                column_of(pool.strips, pool.size, width)[j * LANES] = source[j * LANES]
        else:
            for j in range(width):
                pool.strips[pool.size // LANES * width + j] = splat(source[j * LANES])
        pool.rows[pool.size] = row
        pool.size += 1
        return 0
