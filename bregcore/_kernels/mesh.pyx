"""The part of a Delaunay triangulation that queries have visited, kept from call to call.

Space is cut into equal cells. A query starts at its cell's simplex, and crosses the facet that it
is furthest beyond until it is beyond none. A start or a neighbour is found when first needed.

A simplex's numbers depend only on its rows, a start only on its cell, and a neighbour only on the
facet and the side it is crossed from. So no result depends on what has been kept. Threads need no
lock either: two that race store equal things, and a link is written only once its target is whole.
"""

import numpy as np

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memcmp, memcpy, memset

from bregcore._kernels.arrays cimport address, doubles
from bregcore._kernels.face cimport Face, add_vertex, affine_weights, corner, dot, set_scaled
from bregcore._kernels.parallel cimport fetch_and_add
from bregcore._kernels.sphere cimport Pool, Sphere, height

cdef extern from * nogil:
    void atomic_store "__atomic_store_n" (void** place, void* value, int order)
    int RELEASE "__ATOMIC_RELEASE"

# A simplex is used if its weights lose no more digits than this.
cdef double CONDITION = 1e5
# Rounding may choose between rows that are closer than this share of a simplex's extent, and not
# as pivoting would. So a simplex at such a row is left to pivoting.
cdef double TWINS = 1e-7
# The margins that are tried at a dead end. The first is far more than a flat side's rounding, and
# yet few queries fall so near the hull.
cdef double LEAST_MARGIN = 1e-6, MARGIN_GROWTH = 8, GREATEST_MARGIN = 1e6
# The error in a rate, as a share of the extent.
cdef double RATE_ROUNDING = 16 * DBL_EPSILON
# A query is surely outside if it is beyond the hull by this many times any rounding.
cdef double SAFETY = 1000
# From a cell that is outside the hull, a start is sought these shares of the way to the middle.
cdef double[5] INWARD = [0, 0.03, 0.12, 0.45, 0.97]
# Fewer make for longer ways, and more for a slower first call.
cdef double CELLS_PER_ROW = 0.5


cdef class Mesh:
    """Room for this many simplices. Memory is touched only as they are found."""

    def __init__(self, Cloud cloud not None, intp capacity):
        self.cloud, self.width, self.capacity = cloud, cloud.tree.rows.width, capacity
        self.n_words = (self.width + 5) * self.width + 4
        self.side = max(1, int((CELLS_PER_ROW * cloud.tree.rows.n) ** (1.0 / self.width)))
        # The bulk is the middle four fifths of each column. Outer cells reach to infinity.
        low, high = cloud.bulk
        spans = 1.25 * (high - low)
        density = self.side / np.where(spans > 1e-150, spans, 1)
        starts, buckets = np.zeros(int(self.side) ** int(self.width), np.intp), np.zeros(capacity)
        low, middle = low - 0.1 * spans, cloud.sample.mean(axis=0)
        simplices, spacings = np.empty((capacity, self.n_words)), np.zeros(cloud.tree.rows.n)
        self.arrays = low, density, middle, starts, buckets, simplices, spacings
        self.low, self.density, self.middle = doubles(low), doubles(density), doubles(middle)
        self.starts, self.buckets = <Simplex*>address(starts), <Simplex*>address(buckets)
        self.simplices, self.spacings = doubles(simplices), doubles(spacings)

    cdef Simplex start(self, Pivoting job, Walker* walker, intp cell) except NULL nogil:
        """Find a simplex in this cell, or near it."""
        cdef Simplex found = <Simplex>DEAD_END
        cdef intp attempt, j, rest
        cdef double place
        cdef const double* noise = walker.noise
        cdef bint project = walker.project
        for attempt in range(5):
            rest = cell
            for j in range(self.width - 1, -1, -1):
                # Off centre, differently in each column, so as to miss the diagonals of a grid.
                place = self.low[j] + (rest % self.side + 1 / sqrt(j + 3.1)) / self.density[j]
                walker.query[j] = place + INWARD[attempt] * (self.middle[j] - place)
                rest //= self.side
            # With none of the call's options, the start is the same whichever call finds it.
            walker.noise, walker.project = NULL, False
            job.search(walker)
            walker.noise, walker.project = noise, project
            if job.stopped:
                return <Simplex>DEAD_END
            if walker.face.size > self.width:
                found = self._enter(walker, walker.face.rows)
                if is_simplex(found):
                    break
        return self._link(&self.starts[cell], found)

    cdef Simplex cross(self, Walker* walker, Simplex simplex, intp vertex) noexcept nogil:
        """Find what lies opposite a vertex: the circumsphere swells through the facet to a row."""
        cdef intp rows[MESH_WIDTH + 1]
        cdef Pool own = Pool(NULL, &rows[0], self.width + 1, 0)
        cdef Simplex found = <Simplex>DEAD_END
        memcpy(rows, rows_of(simplex, self.width), own.size * sizeof(intp))
        cdef double altitude = _circumscribe(self.cloud, walker, simplex, vertex)
        if self.cloud.intruders(&walker.sphere, &own, 1, walker.found):
            rows[vertex] = walker.found[0].index
            found = self._enter(walker, rows)
        if not is_simplex(found):
            margins_of(simplex, self.width)[vertex] = _margin(self.cloud, walker, altitude)
        return self._link(links_of(simplex, self.width) + vertex, found)

    cdef bint clears(self, const Walker* walker, Simplex simplex, intp vertex,
                     const double* query) noexcept nogil:
        """Whether a query is past every row at this dead end, by more than rounding can explain."""
        cdef const double* gradient = gradient_of(simplex, vertex, self.width)
        cdef double weight = vertex == 0, doubt = 0
        cdef intp j
        for j in range(self.width):
            weight += gradient[j] * (query[j] - simplex[j])
            doubt += fabs(gradient[j]) * (walker.noise[j] + DBL_EPSILON * (
                fabs(query[j]) + fabs(simplex[j]) + self.cloud.spans[j]))
        return -weight > 2 * margins_of(simplex, self.width)[vertex] + SAFETY * doubt

    cdef Simplex _enter(self, Walker* walker, intp* rows) noexcept nogil:
        """The simplex on these rows. Once the mesh is full, it lasts only until the next one."""
        cdef intp i, j, width = self.width
        cdef size_t code = 0
        for i in range(width + 1):
            for j in range(i):
                rows[j], rows[i] = min(rows[j], rows[i]), max(rows[j], rows[i])
        for i in range(width + 1):
            code = (code ^ <size_t>rows[i]) * 0x9E3779B97F4A7C15ULL
        cdef Simplex* bucket = self.buckets + (code >> 20) % <size_t>self.capacity
        cdef Simplex first = follow(bucket), simplex = first
        while simplex:
            if not memcmp(rows_of(simplex, width), rows, (width + 1) * sizeof(intp)):
                return simplex
            simplex = links_of(simplex, width)[width + 1]

        cdef double draft[SIMPLEX_WORDS]
        simplex = draft
        memset(simplex, 0, self.n_words * sizeof(double))
        memcpy(rows_of(simplex, width), rows, (width + 1) * sizeof(intp))
        links_of(simplex, width)[width + 1] = first
        self.cloud.offset(rows[0], simplex, simplex)  # from zero, as the draft starts out
        cdef double extent = _place_corners(self.cloud, &walker.face, simplex)
        for i in range(width + 1):
            if self._spacing(walker, rows[i]) < TWINS * extent:
                return <Simplex>DEAD_END
        if not _invert(&walker.face, simplex, extent):
            return <Simplex>DEAD_END
        i = fetch_and_add(&self.size, 1)
        simplex = self.simplices + i * self.n_words if i < self.capacity else walker.simplex
        memcpy(simplex, draft, self.n_words * sizeof(double))
        return self._link(bucket, simplex)

    cdef double _spacing(self, Walker* walker, intp row) noexcept nogil:
        cdef Sphere probe = walker.sphere
        if not self.spacings[row]:
            probe.origin = <double*>memset(walker.target, 0, self.width * sizeof(double))
            self.cloud.offset(row, probe.origin, probe.origin)
            self.cloud.nearest(&probe, 2, walker.found)
            self.spacings[row] = sqrt(max(walker.found[0].value, walker.found[1].value))
        return self.spacings[row]

    cdef Simplex _link(self, Simplex* place, Simplex simplex) noexcept nogil:
        if fetch_and_add(&self.size, 0) <= self.capacity:
            atomic_store(<void**>place, simplex, RELEASE)
        return simplex


cdef double _margin(Cloud cloud, Walker* walker, double altitude) noexcept nogil:
    """A multiple of the altitude that no row is further ahead of the sphere's plane than."""
    cdef Pool nothing = Pool(NULL, NULL, 0, 0)
    cdef double margin = LEAST_MARGIN
    while margin < GREATEST_MARGIN:
        walker.sphere.ahead = walker.sphere.behind = margin * altitude
        if not cloud.intruders(&walker.sphere, &nothing, 1, walker.found):
            return margin
        margin *= MARGIN_GROWTH
    return INFINITY


cdef double _place_corners(Cloud cloud, Face* face, Simplex simplex) noexcept nogil:
    """Write the vertices' offsets from the first one, and return the greatest length."""
    cdef double square = 0
    cdef intp i
    for i in range(face.width + 1):
        cloud.offset(rows_of(simplex, face.width)[i], simplex, corner(face, i))
        square = max(square, dot(corner(face, i), corner(face, i), face.stride))
    return sqrt(square)


cdef bint _invert(Face* face, Simplex simplex, double extent) noexcept nogil:
    """Fill in a simplex's gradients from the face's corners, and say if they can be trusted."""
    cdef intp i, j, width = face.width
    cdef double* along = face.spare
    face.size = 0
    for i in range(width + 1):
        add_vertex(face, i)
    for j in range(width):
        for i in range(width):
            along[i] = face.basis[i * face.stride + j]
        affine_weights(face, along)
        for i in range(width):
            if not fabs(along[i]) * extent < CONDITION:
                return False
            gradient_of(simplex, i + 1, width)[j] = along[i]
            gradient_of(simplex, 0, width)[j] -= along[i]
    return True


cdef double _circumscribe(Cloud cloud, Walker* walker, Simplex simplex,
                          intp vertex) noexcept nogil:
    """Put the sphere through a simplex, aimed away from a vertex. Return that one's altitude."""
    cdef Sphere* sphere = &walker.sphere
    cdef Face* face = &walker.face
    cdef intp i, j, _, width = face.width, stride = face.stride
    cdef double power, extent = _place_corners(cloud, face, simplex)
    memcpy(sphere.origin, simplex, width * sizeof(double))
    memset(sphere.slope, 0, stride * sizeof(double))
    # Each gradient clears the power of one vertex. A second pass removes the first one's rounding.
    for _ in range(2):
        for i in range(1, width + 1):
            power = height(sphere, corner(face, i)) - dot(sphere.slope, corner(face, i), stride)
            for j in range(width):
                sphere.slope[j] += power * gradient_of(simplex, i, width)[j]

    memcpy(sphere.direction, gradient_of(simplex, vertex, width), width * sizeof(double))
    cdef double altitude = 1 / sqrt(dot(sphere.direction, sphere.direction, stride))
    set_scaled(sphere.direction, -altitude, sphere.direction, stride)
    sphere.plane = dot(sphere.direction, corner(face, vertex == 0), stride)
    sphere.level, sphere.reach = 0, INFINITY
    sphere.ahead = sphere.behind = RATE_ROUNDING * extent
    return altitude
