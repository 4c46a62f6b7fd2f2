"""The part of a Delaunay triangulation that queries have visited, kept from call to call.

Space is cut into equal cells. A query starts at its cell's simplex, and crosses the facet that it
is furthest beyond until it is beyond none. A start or a neighbour is found when first needed.
That walk is only a guide: a simplex answers queries once it is sure to be the one pivoting finds.

A simplex's numbers depend only on its rows, a start only on its cell, and a neighbour only on the
facet and the side it is crossed from. So no result depends on what has been kept. Threads need no
lock either: two that race store equal things, and a link is written only once its target is whole.
"""

import numpy as np

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memcmp, memcpy, memset

from bregcore._kernels.arrays cimport address, doubles, row_of
from bregcore._kernels.face cimport Face, add_scaled, add_vertex, affine_weights, corner, set_scaled
from bregcore._kernels.parallel cimport fetch_and_add
from bregcore._kernels.simd cimport LANES, load, store
from bregcore._kernels.sphere cimport Pool, Sphere, height
from bregcore._kernels.vectors cimport dot

cdef extern from * nogil:
    void atomic_store "__atomic_store_n" (void** place, void* value, int order)
    int RELEASE "__ATOMIC_RELEASE"

# A simplex answers if its weights lose no more digits than this.
cdef double CONDITION = 1e5
# It must also be thicker than these shares of its extent and of its coordinates, which are a
# hundred times or more what pivoting takes for rounding.
cdef double THINNEST = 1e-9, THINNEST_OFFSET = 1e-13
# Pivoting may not tell apart rows that are closer than this share of a simplex's extent.
cdef double TWINS = 1e-9
# The error in a vertex's power, as a share of the sphere's squared diameter, with room to spare.
cdef double POWER_ROUNDING = 32 * DBL_EPSILON
# Rows this share of a simplex's extent past its facet may be on a flat side of the hull.
cdef double FLATNESS = 1e-13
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
        self.n_words = (self.width + 5) * self.width + 5
        self.side = max(1, int((CELLS_PER_ROW * cloud.tree.rows.n) ** (1.0 / self.width)))
        # The bulk is the middle four fifths of each column. Outer cells reach to infinity.
        low, high = cloud.bulk
        spans = 1.25 * (high - low)
        density = self.side / np.where(spans > 1e-150, spans, 1)
        starts, buckets = np.zeros(int(self.side) ** int(self.width), np.intp), np.zeros(capacity)
        low, middle = low - 0.1 * spans, cloud.sample.mean(axis=0)
        simplices = np.empty((capacity, self.n_words))
        self.arrays = low, density, middle, starts, buckets, simplices
        self.low, self.density, self.middle = doubles(low), doubles(density), doubles(middle)
        self.starts, self.buckets = <Simplex*>address(starts), <Simplex*>address(buckets)
        self.simplices = doubles(simplices)

    cdef Simplex start(self, Pivoting job, Walker* walker, intp cell) except NULL nogil:
        """Find a simplex in this cell, or near it."""
        cdef Simplex found = <Simplex>DEAD_END
        cdef intp attempt, j, rest
        cdef double place
        for attempt in range(5):
            rest = cell
            for j in range(self.width - 1, -1, -1):
                # Off centre, differently in each column, so as to miss the diagonals of a grid.
                place = self.low[j] + (rest % self.side + 1 / sqrt(j + 3.1)) / self.density[j]
                walker.query[j] = place + INWARD[attempt] * (self.middle[j] - place)
                rest //= self.side
            found = self._pivot(job, walker)
            if is_simplex(found):
                break
        return found if job.stopped else self._link(&self.starts[cell], found)

    cdef Simplex cross(self, Walker* walker, Simplex simplex, intp vertex) noexcept nogil:
        """Find what lies opposite a vertex: the circumsphere swells through the facet to a row."""
        cdef Sphere* sphere = &walker.sphere
        cdef intp i, stride = walker.face.stride
        cdef intp rows[MESH_WIDTH + 1]
        cdef Pool own = Pool(NULL, &rows[0], self.width + 1, 0, NULL)
        cdef Simplex found = <Simplex>DEAD_END
        cdef double extent = _circumscribe(self.cloud, walker, simplex)
        memcpy(rows, rows_of(simplex, self.width), own.size * sizeof(intp))
        memcpy(sphere.direction, gradient_of(simplex, vertex, self.width),
               self.width * sizeof(double))
        cdef double altitude = 1 / sqrt(dot(sphere.direction, sphere.direction, stride))
        set_scaled(sphere.direction, -altitude, sphere.direction, stride)
        for i in range(own.size):
            sphere.plane = max(sphere.plane, dot(sphere.direction, corner(&walker.face, i), stride))
        sphere.reach = INFINITY
        sphere.ahead = sphere.behind = FLATNESS * extent
        if self.cloud.intruders(sphere, &own, 1, walker.found):
            rows[vertex] = walker.found[0].index
            found = self._enter(walker, rows)
        else:
            margins_of(simplex, self.width)[vertex] = (
                (sphere.plane + sphere.ahead) / altitude - (vertex == 0))
        return self._link(links_of(simplex, self.width) + vertex, found)

    cdef bint clears(self, const Walker* walker, Simplex simplex, intp vertex,
                     const double* query) noexcept nogil:
        """Whether a query is past this side of the hull by more than rounding can explain."""
        cdef const double* gradient = gradient_of(simplex, vertex, self.width)
        cdef double weight = vertex == 0, doubt = 0
        cdef intp j
        for j in range(self.width):
            weight += gradient[j] * (query[j] - simplex[j])
            doubt += fabs(gradient[j]) * (walker.noise[j] + DBL_EPSILON * (
                fabs(query[j]) + fabs(simplex[j]) + self.cloud.spans[j]))
        return -weight > 2 * margins_of(simplex, self.width)[vertex] + SAFETY * doubt

    cdef Simplex judge(self, Pivoting job, Walker* walker, Simplex simplex) except NULL nogil:
        """Find its verdict. If rounding could hide a row in its sphere, pivoting gives that."""
        cdef Sphere* sphere = &walker.sphere
        cdef intp i, j, width = self.width, stride = walker.face.stride
        cdef intp rows[MESH_WIDTH + 1]
        cdef Pool own = Pool(NULL, &rows[0], width + 1, 0, NULL)
        memcpy(rows, rows_of(simplex, width), own.size * sizeof(intp))
        cdef double extent = _circumscribe(self.cloud, walker, simplex)
        cdef double weights[MESH_WIDTH + 1]
        cdef double leverage, steepness = _steepness(&walker.face, simplex, extent)
        if steepness == INFINITY:
            return self._link(verdict_of(simplex, width), <Simplex>DEAD_END)

        # A row's power takes on the error in each vertex's, times the row's weight there.
        cdef double diameter = sqrt(dot(sphere.slope, sphere.slope, stride))
        cdef double error = POWER_ROUNDING * diameter * diameter
        cdef Simplex verdict = <Simplex>SURE
        cdef bint tied = False
        sphere.level = error * (2 + steepness * diameter) + TWINS * extent * diameter
        for i in range(self.cloud.intruders(sphere, &own, walker.batch, walker.found)):
            point = <const double*>row_of(&self.cloud.tree.rows, walker.found[i].index).data
            weigh(simplex, point, weights, width)
            leverage = 1
            for j in range(width + 1):
                leverage += fabs(weights[j])
            tied |= walker.found[i].value + sphere.level < error * leverage
            self.cloud.offset(walker.found[i].index, sphere.origin, walker.target)
            if _gap(&walker.face, walker.target) < TWINS * extent:
                return self._link(verdict_of(simplex, width), <Simplex>DEAD_END)
        if tied:  # ask at its middle
            memcpy(walker.query, sphere.origin, stride * sizeof(double))
            for i in range(1, width + 1):
                add_scaled(walker.query, walker.query, 1.0 / (width + 1), corner(&walker.face, i),
                           stride)
            verdict = self._pivot(job, walker)
            if is_simplex(verdict) and _has_rows(verdict, rows, width):
                verdict = <Simplex>SURE
        return verdict if job.stopped else self._link(verdict_of(simplex, width), verdict)

    cdef Simplex _pivot(self, Pivoting job, Walker* walker) except NULL nogil:
        """The simplex at `walker.query`, whatever the options of the call that needs it."""
        cdef const double* noise = walker.noise
        cdef bint project = walker.project
        walker.noise, walker.project = NULL, False
        job.search(walker)
        walker.noise, walker.project = noise, project
        if job.stopped or walker.face.size <= self.width:
            return <Simplex>DEAD_END
        return self._enter(walker, walker.face.rows)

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
            if _has_rows(simplex, rows, width):
                return simplex
            simplex = links_of(simplex, width)[width + 1]

        cdef double draft[SIMPLEX_WORDS]
        simplex = draft
        memset(simplex, 0, self.n_words * sizeof(double))
        memcpy(rows_of(simplex, width), rows, (width + 1) * sizeof(intp))
        links_of(simplex, width)[width + 1] = first
        self.cloud.offset(rows[0], simplex, simplex)  # from zero, as the draft starts out
        _invert(self.cloud, &walker.face, simplex)
        i = fetch_and_add(&self.size, 1)
        simplex = self.simplices + i * self.n_words if i < self.capacity else walker.simplex
        memcpy(simplex, draft, self.n_words * sizeof(double))
        return self._link(bucket, simplex)

    cdef Simplex _link(self, Simplex* place, Simplex simplex) noexcept nogil:
        if fetch_and_add(&self.size, 0) <= self.capacity:
            atomic_store(<void**>place, simplex, RELEASE)
        return simplex


cdef inline bint _has_rows(Simplex simplex, const intp* rows, intp width) noexcept nogil:
    return not memcmp(rows_of(simplex, width), rows, (width + 1) * sizeof(intp))


cdef void _invert(Cloud cloud, Face* face, Simplex simplex) noexcept nogil:
    """Fill in the gradients of a simplex. Each column is in its own unit, so none is swamped."""
    cdef intp i, j, width = face.width
    cdef double* along = face.spare
    cdef double* units = face.residual
    for i in range(width + 1):
        cloud.offset(rows_of(simplex, width)[i], simplex, corner(face, i))
    for j in range(width):
        units[j] = 1 / _breadth(face, j)
    face.size = 0
    for i in range(width + 1):
        for j from 0 <= j < width by LANES:
            store(corner(face, i) + j, load(corner(face, i) + j) * load(units + j))
        add_vertex(face, i)
    for j in range(width):
        for i in range(width):
            along[i] = face.basis[i * face.stride + j] * units[j]
        affine_weights(face, along)
        for i in range(width):
            gradient_of(simplex, i + 1, width)[j] = along[i]
            gradient_of(simplex, 0, width)[j] -= along[i]


cdef inline double _breadth(const Face* face, intp column) noexcept nogil:
    cdef double breadth = 0
    cdef intp i
    for i in range(1, face.width + 1):
        breadth = max(breadth, fabs(corner(face, i)[column]))
    return breadth


cdef double _steepness(const Face* face, Simplex simplex, double extent) noexcept nogil:
    """The sum of the sizes of its gradients' entries, or inf if it is too thin to answer."""
    cdef double slope, steepness = 0, strain = 0
    cdef intp i, j
    for j in range(face.width):
        slope = 0
        for i in range(face.width + 1):
            slope += fabs(gradient_of(simplex, i, face.width)[j])
        steepness += slope
        strain += slope * (_breadth(face, j) / CONDITION + THINNEST * extent
                           + THINNEST_OFFSET * fabs(simplex[j]))
    return steepness if strain < 1 else INFINITY


cdef double _gap(const Face* face, const double* point) noexcept nogil:
    """The distance from a point to the nearest corner."""
    cdef double square = INFINITY
    cdef intp i
    for i in range(face.width + 1):
        add_scaled(face.spare, point, -1, corner(face, i), face.stride)
        square = min(square, dot(face.spare, face.spare, face.stride))
    return sqrt(square)


cdef double _circumscribe(Cloud cloud, Walker* walker, Simplex simplex) noexcept nogil:
    """Put the face and a sphere at rest through a simplex, and return its extent."""
    cdef Sphere* sphere = &walker.sphere
    cdef Face* face = &walker.face
    cdef intp i, j, _, width = face.width, stride = face.stride
    cdef double power, square = 0
    for i in range(width + 1):
        cloud.offset(rows_of(simplex, width)[i], simplex, corner(face, i))
        square = max(square, dot(corner(face, i), corner(face, i), stride))
    memcpy(sphere.origin, simplex, width * sizeof(double))
    memset(sphere.slope, 0, stride * sizeof(double))
    memset(sphere.direction, 0, stride * sizeof(double))
    # Each gradient clears the power of one vertex. A second pass removes the first one's rounding.
    for _ in range(2):
        for i in range(1, width + 1):
            power = height(sphere, corner(face, i)) - dot(sphere.slope, corner(face, i), stride)
            for j in range(width):
                sphere.slope[j] += power * gradient_of(simplex, i, width)[j]
    sphere.level = sphere.plane = sphere.reach = 0
    sphere.ahead, sphere.behind = INFINITY, -INFINITY
    return sqrt(square)
