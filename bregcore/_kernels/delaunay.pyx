"""Locating many queries in a Delaunay triangulation, and blending values.

A task is a fixed run of the queries. Each walks through the mesh, if there is one; see mesh.pyx.
One that the mesh cannot answer pivots among the rows themselves; see pivot.pyx.
"""

import numpy as np

from libc.float cimport DBL_EPSILON
from libc.math cimport isnan
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from bregcore._kernels.arrays cimport address, doubles, indices, intp
from bregcore._kernels.face cimport Face, carve
from bregcore._kernels.mesh cimport (
    MESH_WIDTH, Mesh, Simplex, cell_of, follow, is_simplex, links_of, rows_of, weigh)
from bregcore._kernels.parallel cimport blocks_of
from bregcore._kernels.pivot cimport Pivoting, Walker, arrived
from bregcore._kernels.simd cimport LANES, equal, load, load_part, splat, store_part, vd, where
from bregcore._kernels.sphere cimport Cloud

# A weight that is no further from zero than this is rounding.
cdef double WEIGHT_ROUNDING = 128 * DBL_EPSILON
# In a thin simplex rounding can reach this, and would send a query to and fro across a facet.
cdef double WEIGHT_DOUBT = 1e-10

cdef enum:
    MOST_STEPS = 1000  # a longer way through the mesh is slower than pivoting
    N_TASKS = 64
    FEWEST_MESH_QUERIES = 256  # in a task: enough to hide its start
    MOST_QUERIES = 1 << 15


cdef struct Place:
    # Where the last walk ended. In a grid of queries, the next one is seldom far off.
    intp cell
    Simplex simplex


def interpolate(Cloud cloud not None, Mesh mesh, queries, order, noise, bint project, values, fill):
    """Each query's blend of `values`, which go by the tree's ids, or else `fill`.

    A query with NaN is outside. If `fill` is complex, so is each pair of the values' columns.
    """
    cdef _Locate job = _Locate(cloud, mesh, queries, order, noise, project)
    cdef int lane
    job.values, job.n_values = doubles(values), values.shape[1]
    for lane in range(LANES):
        job.fill[lane] = fill.imag if lane % 2 and isinstance(fill, complex) else fill.real
    out = np.empty((len(queries), job.n_values))
    job.out = doubles(out)
    job.launch()
    return out


def locate(Cloud cloud not None, Mesh mesh, queries, order, noise, bint project):
    """Each query's vertices as ids, its weights, and whether it is inside the hull.

    Unused places have −1 and 0, as have all of a query outside, unless projecting.
    """
    cdef _Locate job = _Locate(cloud, mesh, queries, order, noise, project)
    vertices = np.full((len(queries), job.width + 1), -1, np.int64)
    weights, inside = np.zeros(vertices.shape), np.zeros(len(queries), bool)
    job.vertices, job.out, job.inside = indices(vertices), doubles(weights), <char*>address(inside)
    job.launch()
    return vertices, weights, inside


cdef class _Locate(Pivoting):
    cdef Mesh mesh
    cdef const double* queries
    cdef const intp* order
    cdef const double* noise
    cdef bint project
    cdef intp n_queries, task_size, n_values
    cdef const double* values
    cdef double fill[LANES]
    cdef double* out
    cdef intp* vertices
    cdef char* inside

    def __init__(self, Cloud cloud, Mesh mesh, queries, order, noise, bint project):
        self._start(cloud)
        self.mesh, self.noise, self.project = mesh, doubles(noise), project
        self.queries, self.order, self.n_queries = doubles(queries), indices(order), len(queries)

    cdef int launch(self) except -1:
        cdef Walker walker
        cdef bint walking = self.mesh is not None and not self.project
        self.task_size = min(max(self.n_queries // N_TASKS, FEWEST_MESH_QUERIES if walking else 1),
                             <intp>MOST_QUERIES)
        cdef double nanoseconds = 12 * self.width if walking else 200 * self.width * self.width
        self.plan(blocks_of(self.n_queries, self.task_size),
                  self.n_queries * (nanoseconds + self.n_values),
                  <intp>self._prepare(&walker, NULL))
        return self.run()

    cdef char* _prepare(self, Walker* walker, char* memory) noexcept nogil:
        walker.noise, walker.project = self.noise, self.project
        walker.simplex = carve(&memory, 0 if self.mesh is None else self.mesh.n_words)
        return self._lay_out(walker, memory)

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef Walker walker
        cdef intp first = index * self.task_size
        cdef intp stop = min(first + self.task_size, self.n_queries)
        memset(self.scratch(thread), 0, self.scratch_bytes)
        self._prepare(&walker, <char*>self.scratch(thread))
        walker.thread = thread
        try:
            if self.width == 2:
                _answer(self, &walker, first, stop, 2)
            elif self.width == 3:
                _answer(self, &walker, first, stop, 3)
            else:
                _answer(self, &walker, first, stop, self.width)
        finally:
            free(walker.pool.strips)
            free(walker.pool.rows)
        return 0


cdef inline int _answer(_Locate job, Walker* walker, intp first, intp stop,
                        intp width) except -1 nogil:
    cdef const Face* face = &walker.face
    cdef const double* point
    cdef intp t, j, query
    cdef bint missing
    cdef Place place = Place(-1, NULL)
    for t in range(first, stop):
        query = job.order[t] if job.order else t
        point, missing = job.queries + query * width, False
        for j in range(width):
            missing |= isnan(point[j])
        if missing:
            _report_outside(job, query)
        elif job.mesh is None or not _walk_mesh(job, walker, &place, query, width):
            memcpy(walker.query, point, width * sizeof(double))
            job.solve(walker)
            if job.stopped:
                break
            if arrived(walker) or job.project:
                _report(job, query, face.rows, face.weights, face.size, arrived(walker))
            else:
                _report_outside(job, query)
    return 0


cdef inline bint _walk_mesh(_Locate job, Walker* walker, Place* last, intp query,
                            intp width) except -1 nogil:
    """Answer a query if the mesh can, and say whether it did."""
    cdef const double* point = job.queries + query * width
    cdef double weights[MESH_WIDTH + 1]
    cdef intp _, lightest, cell = cell_of(job.mesh, point, width)
    cdef Simplex beyond, simplex = follow(job.mesh.starts + cell)
    if cell == last.cell:
        simplex = last.simplex
    elif not simplex:
        simplex = job.mesh.start(job, walker, cell)
    for _ in range(MOST_STEPS):
        if not is_simplex(simplex):
            break
        last[0] = Place(cell, simplex)
        lightest = weigh(simplex, point, weights, width)
        if weights[lightest] >= -WEIGHT_ROUNDING:
            if weights[lightest] < WEIGHT_DOUBT and not _settle(job, simplex, point, weights):
                break
            _report(job, query, rows_of(simplex, width), weights, width + 1, True)
            return True
        if not weights[lightest] < -WEIGHT_DOUBT:
            break
        beyond = follow(links_of(simplex, width) + lightest)
        if not beyond:
            if job.poll(walker.thread):
                break
            beyond = job.mesh.cross(walker, simplex, lightest)
        if not (is_simplex(beyond) or job.project) and job.mesh.clears(
                walker, simplex, lightest, point):
            _report_outside(job, query)
            return True
        simplex = beyond
    last.cell = -1
    return False


cdef bint _settle(_Locate job, Simplex simplex, const double* point,
                  double* weights) noexcept nogil:
    """Clear the weights that are rounding. Fail right beside a vertex, which may have a twin."""
    cdef double gap[MESH_WIDTH]
    cdef double total = 0
    cdef intp i, j
    for i in range(job.width + 1):
        if weights[i] > 1 - WEIGHT_DOUBT:
            job.cloud.offset(rows_of(simplex, job.width)[i], point, gap)
            for j in range(job.width):
                if gap[j]:
                    return False
        weights[i] = weights[i] if weights[i] > WEIGHT_ROUNDING else 0
        total += weights[i]
    for i in range(job.width + 1):
        weights[i] /= total
    return True


cdef inline void _report(_Locate job, intp query, const intp* rows, const double* weights,
                         intp size, bint inside) noexcept nogil:
    cdef const intp* ids = job.cloud.tree.ids
    cdef intp i, k, place = query * (job.width + 1), n = job.n_values
    cdef vd value, blend
    if job.vertices:
        job.inside[query] = inside
        for i in range(size):
            if weights[i] > 0:
                job.vertices[place], job.out[place] = ids[rows[i]], weights[i]
                place += 1
    for k from 0 <= k < n by LANES:
        blend = splat(0)
        for i in range(size):
            value = load_part(job.values + ids[rows[i]] * n + k, n - k)
            if weights[i] <= WEIGHT_ROUNDING:  # too little to spread a NaN
                value = where(equal(value, value), value, splat(0))
            blend += weights[i] * value
        store_part(job.out + query * n + k, blend, n - k)


cdef inline void _report_outside(_Locate job, intp query) noexcept nogil:
    cdef intp k, n = job.n_values
    for k from 0 <= k < n by LANES:
        store_part(job.out + query * n + k, load(job.fill), n - k)
