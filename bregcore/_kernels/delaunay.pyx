"""Locating many queries in a Delaunay triangulation that is never built, and blending values.

A task is a fixed run of the queries. It remembers the simplices that it finds, and planes that have
all rows on one side, and tries those first; see memo.pxd. Only then does it pivot; see pivot.pyx.
"""

import numpy as np

from libc.float cimport DBL_EPSILON
from libc.math cimport fabs, isnan
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from bregcore._kernels.arrays cimport address, doubles, indices, intp
from bregcore._kernels.face cimport Face, affine_weights, corner
from bregcore._kernels.memo cimport Memo, entry_of, lay_out_memo, new_entry, recall
from bregcore._kernels.parallel cimport blocks_of
from bregcore._kernels.pivot cimport Pivoting, Walker, arrived, far_outside
from bregcore._kernels.simd cimport LANES
from bregcore._kernels.sphere cimport Cloud

# A remembered simplex holds a query whose weights are negative by no more than this.
cdef double WEIGHT_ROUNDING = 128 * DBL_EPSILON
# A simplex is remembered if its inverse loses no more digits than this.
cdef double CONDITION = 1e5
# A remembered plane serves queries up to this many times as far out as the one that found it.
cdef double SLAB = 1000

cdef enum:
    MEMO_WIDTH = 8  # with more columns, queries hardly ever share a simplex
    MEMO_SIZE = 256  # when queries are dense: the simplices around a few rows, or along a line
    PLANE_MEMO_SIZE = 1024  # those that one plane of a grid of queries meets
    N_TASKS = 64
    N_GRID_TASKS = 8  # each task has to find a plane's simplices afresh
    LARGEST_TASK = 1 << 15

# By the number of columns, the most rows for which the memo lasts from one line or plane of a grid
# to the next. With s rows along a side, a line meets 2s triangles, and a plane 8s² tetrahedra.
GRID_ROWS = {1: float("inf"), 2: (MEMO_SIZE / 2.0) ** 2, 3: (PLANE_MEMO_SIZE / 8.0) ** 1.5}


def interpolate(Cloud cloud not None, queries, order, noise, bint project, values, fill):
    """Each query's blend of `values`, which go by the tree's ids, or else the row `fill`."""
    cdef _Locate job = _Locate(cloud, queries, order, noise, project)
    out = np.empty((len(queries), values.shape[1]))
    job.values, job.fill, job.n_values = doubles(values), doubles(fill), values.shape[1]
    job.out = doubles(out)
    job.run()
    return out


def locate(Cloud cloud not None, queries, order, noise, bint project):
    """Each query's vertices as ids, its weights, and whether it is inside the hull.

    Unused places have −1 and 0, as have all of a query outside, unless projecting.
    """
    cdef _Locate job = _Locate(cloud, queries, order, noise, project)
    vertices = np.full((len(queries), job.width + 1), -1, np.int64)
    weights, inside = np.zeros(vertices.shape), np.zeros(len(queries), bool)
    job.vertices, job.out, job.inside = indices(vertices), doubles(weights), <char*>address(inside)
    job.run()
    return vertices, weights, inside


cdef class _Locate(Pivoting):
    cdef const double* queries
    cdef const intp* order
    cdef intp n_queries, task_size, memo_size
    cdef const double* values
    cdef const double* fill
    cdef intp n_values
    cdef double* out
    cdef intp* vertices
    cdef char* inside

    def __init__(self, Cloud cloud, queries, order, noise, bint project):
        cdef Walker walker
        cdef Memo memo
        cdef intp n_rows = cloud.tree.rows.n
        self._start(cloud, noise, project)
        self.queries, self.order, self.n_queries = doubles(queries), indices(order), len(queries)
        cdef intp n_tasks = N_TASKS
        if self.width == 3 and order is None and self.n_queries > n_rows:
            self.memo_size, n_tasks = PLANE_MEMO_SIZE, N_GRID_TASKS
        elif self.width <= MEMO_WIDTH:
            self.memo_size = MEMO_SIZE if self.n_queries > n_rows else LANES
        self.task_size = max(1, min(self.n_queries // n_tasks, <intp>LARGEST_TASK))
        cdef char* end = self._lay_out(&walker, NULL)
        self.plan(blocks_of(self.n_queries, self.task_size),
                  200.0 * self.n_queries * self.width ** 2,
                  <intp>lay_out_memo(&memo, self.width, self.memo_size, end))

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef Walker walker
        cdef Memo memo
        cdef intp first = index * self.task_size
        cdef intp stop = min(first + self.task_size, self.n_queries)
        cdef char* memory = <char*>self.scratch(thread)
        cdef char* end = self._lay_out(&walker, memory)
        memset(memory, 0, end - memory)
        lay_out_memo(&memo, self.width, self.memo_size, end)
        walker.thread = thread
        try:
            if self.width == 2:
                _answer(self, &walker, &memo, first, stop, 2)
            elif self.width == 3:
                _answer(self, &walker, &memo, first, stop, 3)
            else:
                _answer(self, &walker, &memo, first, stop, self.width)
        finally:
            free(walker.pool.strips)
            free(walker.pool.rows)
        return 0


cdef inline int _answer(_Locate job, Walker* walker, Memo* memo, intp first, intp stop,
                        intp width) except -1 nogil:
    cdef const Face* face = &walker.face
    cdef intp t, i, query, entry
    for t in range(first, stop):
        query = job.order[t] if job.order else t
        entry = recall(memo, job.queries + query * width, -WEIGHT_ROUNDING, width)
        if entry >= 0:
            if memo.rows[entry * (width + 1)] < 0:
                _report_outside(job, query)
            else:
                _report(job, query, memo.rows + entry * (width + 1),
                        <double*>memo.weights + entry % LANES, LANES, width + 1, True)
            continue
        memcpy(walker.query, job.queries + query * width, width * sizeof(double))
        job.solve(walker)
        if job.stopped:
            break
        for i in range(face.size):
            face.rows[i] = job.cloud.tree.ids[face.rows[i]]
        if arrived(walker) or job.project:
            _report(job, query, face.rows, face.weights, 1, face.size, arrived(walker))
            if memo.capacity and face.size > width:
                _remember_simplex(memo, walker)
        else:
            _report_outside(job, query)
            if memo.capacity and far_outside(walker):
                _remember_plane(memo, walker)
    return 0


cdef inline void _report(_Locate job, intp query, const intp* ids, const double* weights, intp step,
                         intp size, bint inside) noexcept nogil:
    cdef intp i, k, place = query * (job.width + 1)
    cdef double blend, value
    if job.vertices:
        job.inside[query] = inside
        for i in range(size):
            if weights[i * step] > 0:
                job.vertices[place], job.out[place] = ids[i], weights[i * step]
                place += 1
    for k in range(job.n_values):
        blend = 0
        for i in range(size):
            value = job.values[ids[i] * job.n_values + k]
            if not isnan(value) or weights[i * step] > WEIGHT_ROUNDING:
                blend += max(weights[i * step], 0.0) * value
        job.out[query * job.n_values + k] = blend


cdef inline void _report_outside(_Locate job, intp query) noexcept nogil:
    cdef intp i
    for i in range(job.n_values):
        job.out[query * job.n_values + i] = job.fill[i]


cdef void _remember_simplex(Memo* memo, const Walker* walker) noexcept nogil:
    cdef const Face* face = &walker.face
    cdef intp i, j, width = memo.width
    cdef double inverse[MEMO_WIDTH][MEMO_WIDTH]  # of the edges, transposed
    for j in range(width):
        for i in range(width):
            inverse[j][i] = face.basis[i * face.stride + j]
        affine_weights(face, inverse[j])
        for i in range(width):
            if not fabs(inverse[j][i]) * walker.extent < CONDITION:
                return
    cdef intp entry = new_entry(memo)
    cdef double* numbers = entry_of(memo, entry)
    memcpy(memo.rows + entry * (width + 1), face.rows, (width + 1) * sizeof(intp))
    for j in range(width):
        numbers[j * LANES] = walker.sphere.origin[j] + corner(face, 0)[j]
        for i in range(width):
            numbers[((i + 1) * width + j) * LANES] = inverse[j][i]


cdef void _remember_plane(Memo* memo, const Walker* walker) noexcept nogil:
    """No row is an eighth of the way from the face to the query. Keep a slab from a quarter on."""
    cdef intp i, j, width = memo.width, entry = new_entry(memo)
    cdef double* numbers = entry_of(memo, entry)
    memo.rows[entry * (width + 1)] = -1
    for j in range(width):
        numbers[j * LANES] = walker.sphere.origin[j] + (
            walker.face.corners[j] + 0.25 * walker.face.residual[j])
        numbers[(width + j) * LANES] = walker.sphere.direction[j] / (SLAB * walker.distance)
        for i in range(2, width + 1):
            numbers[(i * width + j) * LANES] = 0
