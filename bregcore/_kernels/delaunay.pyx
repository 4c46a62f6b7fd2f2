"""Locating many queries in a Delaunay triangulation, and blending values.

A task is a fixed run of the queries. Each walks through the mesh, if there is one; see mesh.pyx.
One that the mesh cannot answer pivots among the rows themselves; see pivot.pyx. A single
column needs neither: its simplices are the intervals between its sorted values.
"""

import numpy as np

from libc.float cimport DBL_EPSILON
from libc.math cimport fabs, isnan
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from bregcore._kernels.arrays cimport Matrix, address, as_matrix, doubles, indices, intp
from bregcore._kernels.face cimport Face, carve
from bregcore._kernels.mesh cimport (
    MESH_WIDTH, SURE, Mesh, Simplex, cell_of, follow, is_simplex, links_of, rows_of, verdict_of,
    weigh)
from bregcore._kernels.parallel cimport blocks_of
from bregcore._kernels.pivot cimport Pivoting, Walker, arrived
from bregcore._kernels.simd cimport LANES, equal, load, load_part, splat, store_part, vd, where
from bregcore._kernels.sphere cimport Cloud
from bregcore._kernels.vectors cimport BISECTIONS, count_below

# A weight that is no further from zero than this is rounding.
cdef double WEIGHT_ROUNDING = 128 * DBL_EPSILON
# In a thin simplex rounding can reach this, and would send a query to and fro across a facet.
cdef double WEIGHT_DOUBT = 1e-10

cdef enum:
    MOST_STEPS = 1000  # a longer way through the mesh is slower than pivoting
    N_TASKS = 64
    FEWEST_MESH_QUERIES = 256  # in a task: enough to hide its start
    MOST_QUERIES = 1 << 15
    LINE_QUERIES = 1024  # in a task: some tens of microseconds


cdef struct Place:
    # Where the last walk ended. In a grid of queries, the next one is seldom far off.
    intp cell
    Simplex simplex


cdef class Locator(Pivoting):
    """Answers queries with values or with vertices. A query that has a NaN counts as outside."""

    cdef const double* queries
    cdef const double* noise
    cdef const intp* ids
    cdef bint project
    cdef intp n_queries, task_size, n_values
    cdef const double* values
    cdef double fill[LANES]
    cdef double* out
    cdef intp* vertices
    cdef char* inside
    cdef object arrays

    cdef int _ask(self, queries, noise, bint project) except -1:
        cdef Matrix matrix = as_matrix(queries)
        self.queries, self.noise, self.project = doubles(queries), doubles(noise), project
        self.n_queries, self.width = matrix.n, matrix.width
        return 0

    def interpolate(self, values, out, double even_fill, double odd_fill):
        """Write each query's blend of `values`. Outside, its columns take the two fills in turn."""
        cdef int lane
        self.values, self.n_values = doubles(values), as_matrix(values).width
        for lane in range(LANES):
            self.fill[lane] = odd_fill if lane % 2 else even_fill
        self.out = <double*>address(out)
        self.launch()

    def locate(self):
        """Each query's vertices, its weights, and whether it is inside the hull.

        Unused places have −1 and 0, as have all of a query outside, unless projecting.
        """
        vertices = np.full((self.n_queries, self.width + 1), -1, np.int64)
        weights, inside = np.zeros(vertices.shape), np.zeros(self.n_queries, bool)
        self.vertices, self.out = indices(vertices), doubles(weights)
        self.inside = <char*>address(inside)
        self.launch()
        return vertices, weights, inside

    cdef int launch(self) except -1:
        raise NotImplementedError


cdef class OnLine(Locator):
    """Locates by bisection, among the ascending values of one column."""

    cdef const double* line
    cdef intp last

    def __init__(self, line, ids, queries, noise, bint project):
        self._ask(queries, noise, project)
        self.line, self.ids, self.last = doubles(line), indices(ids), len(line) - 1
        self.arrays = line, ids, queries, noise

    cdef int launch(self) except -1:
        self.plan(blocks_of(self.n_queries, LINE_QUERIES), self.n_queries * (15 + self.n_values), 0)
        return self.run()

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef const double* line = self.line
        cdef intp rows[2]
        cdef double weights[2]
        cdef intp below[BISECTIONS]
        cdef intp query, left, last = self.last
        cdef intp stop = min((index + 1) * LINE_QUERIES, self.n_queries)
        cdef double x, bulk = line[last - last // 10] - line[last // 10]
        cdef bint inside
        for query in range(index * LINE_QUERIES, stop):
            if query % BISECTIONS == 0:
                count_below(line, last, self.queries + query, min(BISECTIONS, stop - query), True,
                            below)
            x = self.queries[query]
            if line[0] < x < line[last]:
                left = below[query % BISECTIONS] - 1
                rows[0], rows[1] = left, left + 1
                weights[1] = (x - line[left]) / (line[left + 1] - line[left])
                weights[0] = 1 - weights[1]
                _report(self, query, rows, weights, 2, True)
                continue
            rows[0], weights[0] = last if x > line[0] else 0, 1
            # The ends allow for as much rounding as pivoting does at a hull.
            inside = fabs(x - line[rows[0]]) <= self.noise[0] + DBL_EPSILON * (
                4 * fabs(line[rows[0]]) + 256 * bulk)
            if inside or (self.project and not isnan(x)):
                _report(self, query, rows, weights, 1, inside)
            else:
                _report_outside(self, query)
        return 0


cdef class InCloud(Locator):
    """Locates among the rows of a tree, taking the queries in `order` unless it is None."""

    cdef Mesh mesh
    cdef const intp* order

    def __init__(self, Cloud cloud not None, Mesh mesh, order, queries, noise, bint project):
        self._ask(queries, noise, project)
        self.cloud, self.ids, self.mesh, self.order = cloud, cloud.tree.ids, mesh, indices(order)
        self.arrays = order, queries, noise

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


cdef inline int _answer(InCloud job, Walker* walker, intp first, intp stop,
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


cdef inline bint _walk_mesh(InCloud job, Walker* walker, Place* last, intp query,
                            intp width) except -1 nogil:
    """Answer a query if the mesh can, and say whether it did."""
    cdef const double* point = job.queries + query * width
    cdef double weights[MESH_WIDTH + 1]
    cdef intp _, lightest, cell = cell_of(job.mesh, point, width)
    cdef Simplex beyond, verdict, simplex = follow(job.mesh.starts + cell)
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
            verdict = follow(verdict_of(simplex, width))
            if not verdict:
                verdict = job.mesh.judge(job, walker, simplex)
            if verdict != <Simplex>SURE:
                simplex = verdict
                continue
            if weights[lightest] < WEIGHT_DOUBT:
                _clear_rounding(weights, width + 1)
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


cdef void _clear_rounding(double* weights, intp size) noexcept nogil:
    cdef double total = 0
    cdef intp i
    for i in range(size):
        weights[i] = weights[i] if weights[i] > WEIGHT_ROUNDING else 0
        total += weights[i]
    for i in range(size):
        weights[i] /= total


cdef inline void _report(Locator job, intp query, const intp* rows, const double* weights,
                         intp size, bint inside) noexcept nogil:
    cdef const intp* ids = job.ids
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


cdef inline void _report_outside(Locator job, intp query) noexcept nogil:
    cdef intp k, n = job.n_values
    for k from 0 <= k < n by LANES:
        store_part(job.out + query * n + k, load(job.fill), n - k)
