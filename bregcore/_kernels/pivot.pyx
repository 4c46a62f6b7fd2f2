"""The Delaunay face that holds a query, or that holds the nearest point of the hull.

That face solves a linear programme: least Σ λᵢ ‖xᵢ − q‖² over convex weights that give q. The walk
is its primal-dual method. It keeps an empty sphere, and a face whose vertices are on it. The sphere
swells through the face towards the query until it meets a row, which joins the face; vertices that
no longer help to approach the query leave. The distance to the query falls at each pivot, so ties
cannot make it cycle. It ends at the query, or else with no row ahead: at the hull's nearest point.

Walks run on a pool of near neighbours. The tree is then asked for rows that the sphere should have
met, and the walk is repeated with those until there are none. If rows other than the face's end up
on the sphere, to within rounding, one more walk chooses among them by finer measurements.
"""

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memcpy, memset

from bregcore._kernels.face cimport (
    add_scaled, add_vertex, approach, carve, corner, lay_out_face, padded, set_scaled)
from bregcore._kernels.simd cimport LANES
from bregcore._kernels.sphere cimport count_within, first_met, height, measure_finely
from bregcore._kernels.vectors cimport dot

# The walk's own error in a distance, and in a rate, as shares of its extent.
cdef double DISTANCE_ROUNDING = 128 * DBL_EPSILON
cdef double RATE_ROUNDING = 16 * DBL_EPSILON
# A point computed to be on the hull may miss it by this share of its coordinates, and by
# DISTANCE_ROUNDING of the distance to its neighbours.
cdef double INPUT_ROUNDING = 4 * DBL_EPSILON
# A sphere this many times the size of its face comes from rows that are nearly coplanar.
cdef double SLIVER = 1000
# A side of the hull whose bumps are under this share of their width is flat to a projected query.
cdef double FLATNESS = 1e-9
# Rows this share of the extent behind a face may be in its plane but for rounding, magnified.
cdef double COPLANAR = 1e-6
# Rounding may choose between powers that are this close, as a share of the extent times the
# sphere's diameter. It is far more than one walk's, and yet less than the tilt gives a square grid.
cdef double TIE = 2.0 ** -36

cdef enum:
    ROWS_PER_COLUMN = 6  # that join the pool at a time; 4 to 8 time alike, in 2 to 50 columns
    PIVOTS_PER_POLL = 16
    PATIENCE = 8  # this many pivots per row of the pool, with no gain, are rounding going round


cdef class Pivoting(Job):
    """The part of a job that finds faces."""

    cdef char* _lay_out(self, Walker* walker, char* memory) noexcept nogil:
        cdef Sphere* sphere = &walker.sphere
        walker.pool, walker.flatness = Pool(NULL, NULL, 0, 0, NULL), 0
        walker.batch = ROWS_PER_COLUMN * self.width
        walker.found = <Entry*>carve(&memory, 2 * (2 * walker.batch + LANES))
        walker.query, walker.target = carve(&memory, self.width), carve(&memory, self.width)
        sphere.width, sphere.tilt = self.width, self.cloud.tilt
        sphere.stretch = 1 + dot(self.cloud.tilt, self.cloud.tilt, padded(self.width))
        sphere.origin, sphere.slope = carve(&memory, self.width), carve(&memory, self.width)
        sphere.direction, walker.slope = carve(&memory, self.width), carve(&memory, self.width)
        return lay_out_face(&walker.face, self.width, memory)

    cdef int solve(self, Walker* walker) except -1 nogil:
        """Find the face for `walker.query`. Outside the hull, it is the nearest if projecting."""
        cdef Face* face = &walker.face
        cdef const double* slope = walker.sphere.slope
        cdef intp i
        self.search(walker)
        # A query may carry the rounding of rows far larger than its neighbours. Allowing for that
        # only now leaves the walk all its digits where rows are close together.
        for i in range(self.width):
            walker.tolerance += DISTANCE_ROUNDING * self.cloud.spans[i] * fabs(
                walker.sphere.direction[i])
        if (arrived(walker) or not walker.project
                or sqrt(dot(slope, slope, face.stride)) <= SLIVER * walker.extent):
            return 0
        # On a flat side of the hull, the nearest face joins whichever rows rounding has pushed out
        # furthest. A search for the nearest point itself stops at the small face around it.
        cdef double distance = walker.distance, tolerance = walker.tolerance
        memset(walker.query, 0, face.stride * sizeof(double))
        for i in range(face.size):
            add_scaled(walker.query, walker.query, face.weights[i], corner(face, i), face.stride)
        add_scaled(walker.query, walker.query, 1, walker.sphere.origin, face.stride)
        walker.flatness = FLATNESS
        self.search(walker)
        walker.distance, walker.tolerance, walker.flatness = distance, tolerance, 0
        return 0

    cdef int search(self, Walker* walker) except -1 nogil:
        """Walk from the query's nearest row until no row of the tree would change the end."""
        cdef Sphere* sphere = &walker.sphere
        cdef Entry* found = walker.found
        cdef intp i, first = 0, stride = walker.face.stride
        memcpy(sphere.origin, walker.query, stride * sizeof(double))
        found[0] = Entry(0, 0)  # in case every distance overflows
        cdef intp n = max(self.cloud.nearest(sphere, walker.batch, found), 1)
        cdef double furthest = 0
        for i in range(n):
            first = i if found[i].value < found[first].value else first
            furthest = max(furthest, found[i].value)
        walker.covered = sqrt(furthest)
        found[0], found[first] = found[first], found[0]
        walker.pool.size, walker.pool.heights = 0, NULL
        for i in range(n):
            self.cloud.enlist(&walker.pool, found[i].index)
        memset(sphere.origin, 0, stride * sizeof(double))
        self.cloud.offset(found[0].index, sphere.origin, sphere.origin)
        add_scaled(walker.target, walker.query, -1, sphere.origin, stride)
        while True:
            self._walk(walker, Entry(0, 0))
            if self.poll(walker.thread):
                return 0
            if _is_covered(walker) or not self._recruit(walker):
                return self._settle(walker) if arrived(walker) or walker.project else 0

    cdef int _settle(self, Walker* walker) except -1 nogil:
        """If other rows are on the face's sphere but for rounding, choose again, more finely."""
        cdef Sphere* sphere = &walker.sphere
        cdef intp stride = walker.face.stride
        cdef double level = sphere.level, diameter = sqrt(dot(sphere.slope, sphere.slope, stride))
        cdef double tie = TIE * walker.extent * (walker.extent + diameter)
        if count_within(sphere, &walker.pool, tie) <= walker.face.size:
            return 0
        sphere.level, sphere.reach = level + tie, 0
        self._enlist_intruders(walker)
        sphere.level = level
        cdef Entry deepest = measure_finely(sphere, &walker.pool)
        if deepest.value > -tie:  # or else it was passed over on purpose, as too flat to meet
            memcpy(walker.slope, sphere.slope, stride * sizeof(double))
            self._walk(walker, deepest)
            add_scaled(sphere.slope, sphere.slope, 1, walker.slope, stride)
        return 0

    cdef int _walk(self, Walker* walker, Entry met) except -1 nogil:
        """Pivot within the pool, from the least of its heights and that row's place."""
        cdef Face* face = &walker.face
        cdef Sphere* sphere = &walker.sphere
        cdef intp row, pivots = 0, last_gain = 0
        cdef double rate, roughness, noise = 0, closest = INFINITY
        cdef double* vertex
        face.size, walker.extent, sphere.level = 0, 0, met.value
        memset(sphere.slope, 0, face.stride * sizeof(double))
        while True:
            row, vertex = walker.pool.rows[met.index], corner(face, face.size)
            self.cloud.offset(row, sphere.origin, vertex)
            walker.extent = max(walker.extent, sqrt(dot(vertex, vertex, face.stride)))
            rate = dot(sphere.direction, vertex, face.stride) - sphere.plane
            add_vertex(face, row)
            approach(face, walker.target)
            self._aim(walker)

            pivots += 1
            if walker.distance < closest:
                closest, last_gain, noise = walker.distance, pivots, 0
            elif sphere.reach:
                # A short residual gives a rough direction, by which rows in the face's plane seem
                # to be ahead. Once such a rate has gained nothing, its like no longer count.
                roughness = DISTANCE_ROUNDING * walker.extent / walker.distance
                noise = max(noise, min(2 * rate, roughness * walker.extent))
                sphere.ahead = max(sphere.ahead, noise)
            if not sphere.reach or pivots - last_gain > PATIENCE * walker.pool.size:
                return 0
            if pivots % PIVOTS_PER_POLL == 0 and self.poll(walker.thread):
                return 0
            met = first_met(sphere, &walker.pool)
            if met.index < 0:
                return 0
            add_scaled(sphere.slope, sphere.slope, met.value, sphere.direction, face.stride)
            sphere.level -= met.value * sphere.plane

    cdef void _aim(self, Walker* walker) noexcept nogil:
        """Point the sphere from the face at the target, and say how far it may swell."""
        cdef const Face* face = &walker.face
        cdef Sphere* sphere = &walker.sphere
        cdef intp i, stride = face.stride
        cdef double highest = 0
        if not walker.pool.heights:  # afresh, so that the steps' rounding does not add up
            sphere.level = height(sphere, face.corners) - dot(sphere.slope, face.corners, stride)
        walker.distance = sqrt(dot(face.residual, face.residual, stride))
        walker.tolerance = DISTANCE_ROUNDING * walker.extent
        if not walker.distance > walker.tolerance:
            sphere.plane, sphere.ahead, sphere.reach = 0, INFINITY, 0
            memset(sphere.direction, 0, stride * sizeof(double))
            return

        set_scaled(sphere.direction, 1 / walker.distance, face.residual, stride)
        sphere.plane = dot(sphere.direction, face.corners, stride)
        for i in range(1, face.size):
            highest = max(highest, dot(sphere.direction, corner(face, i), stride) - sphere.plane)
        sphere.ahead = highest + RATE_ROUNDING * walker.extent
        walker.tolerance += DISTANCE_ROUNDING * walker.covered + walker.flatness * walker.extent
        for i in range(self.width):
            walker.tolerance += fabs(sphere.direction[i]) * (
                INPUT_ROUNDING * fabs(sphere.origin[i]) + (walker.noise[i] if walker.noise else 0))
        # What the input's rounding can explain is not worth a sliver.
        sphere.reach = SLIVER * (walker.extent + walker.distance) if arrived(walker) else INFINITY

    cdef intp _recruit(self, Walker* walker) except -1 nogil:
        """Add rows that would change the walk's end to the pool, and return how many."""
        cdef Sphere* sphere = &walker.sphere
        if arrived(walker):
            sphere.behind = -INFINITY
        elif walker.distance > 8 * walker.tolerance and not walker.project:
            # The query is outside if any plane parts it from the rows by more than rounding.
            sphere.ahead = sphere.behind = max(sphere.ahead, walker.distance / 8)
        else:
            sphere.behind = -(16 * walker.tolerance + COPLANAR * walker.extent)
        return self._enlist_intruders(walker)

    cdef intp _enlist_intruders(self, Walker* walker) except -1 nogil:
        cdef Pool* pool = &walker.pool
        cdef intp i, n = self.cloud.intruders(&walker.sphere, pool, walker.batch, walker.found)
        for i in range(n):
            self.cloud.enlist(pool, walker.found[i].index)
        return n


cdef inline bint _is_covered(Walker* walker) noexcept nogil:
    """Whether the walk has ended with its sphere well inside the ball of the first neighbours."""
    cdef const Sphere* sphere = &walker.sphere
    cdef double* gap = walker.face.spare
    cdef intp stride = walker.face.stride
    if sphere.reach:
        return False
    add_scaled(gap, walker.target, -0.5, sphere.slope, stride)
    cdef double radius = sqrt(0.25 * dot(sphere.slope, sphere.slope, stride) + sphere.level)
    return sqrt(dot(gap, gap, stride)) + radius < 0.999 * walker.covered
