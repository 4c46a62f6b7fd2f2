from bregcore._kernels.arrays cimport intp
from bregcore._kernels.pivot cimport Pivoting, Walker
from bregcore._kernels.sphere cimport Cloud

cdef extern from * nogil:
    void* atomic_load "__atomic_load_n" (void** place, int order)
    int ACQUIRE "__ATOMIC_ACQUIRE"

cdef enum:
    MESH_WIDTH = 8  # with more columns, queries hardly ever share a simplex
    SIMPLEX_WORDS = (MESH_WIDTH + 5) * MESH_WIDTH + 5  # the most that one takes
    # A link is NULL until it is explored, and then a simplex or one of these.
    DEAD_END = 1  # the hull, or a place that is left to pivoting
    SURE = 2

# A simplex is a run of words: see the functions below for its parts.
ctypedef double* Simplex


cdef class Mesh:
    cdef Cloud cloud
    cdef intp width, side, size, capacity, n_words
    cdef const double* low  # the cells' least corner
    cdef const double* density  # cells to a unit of length, in each column
    cdef const double* middle  # a point inside the hull
    cdef Simplex* starts  # for each cell
    cdef Simplex* buckets  # `capacity` chains of simplices, by a hash of their rows
    cdef double* simplices
    cdef object arrays

    cdef Simplex start(self, Pivoting job, Walker* walker, intp cell) except NULL nogil
    cdef Simplex cross(self, Walker* walker, Simplex simplex, intp vertex) noexcept nogil
    cdef bint clears(self, const Walker* walker, Simplex simplex, intp vertex,
                     const double* query) noexcept nogil
    cdef Simplex judge(self, Pivoting job, Walker* walker, Simplex simplex) except NULL nogil
    cdef Simplex _pivot(self, Pivoting job, Walker* walker) except NULL nogil
    cdef Simplex _enter(self, Walker* walker, intp* rows) noexcept nogil
    cdef Simplex _link(self, Simplex* place, Simplex simplex) noexcept nogil


cdef inline double* gradient_of(Simplex simplex, intp vertex, intp width) noexcept nogil:
    """The slope of a vertex's weight. Before these come the coordinates of vertex 0."""
    return simplex + (vertex + 1) * width


cdef inline intp* rows_of(Simplex simplex, intp width) noexcept nogil:
    """Its vertices' positions in the tree, ascending."""
    return <intp*>(simplex + (width + 2) * width)


cdef inline Simplex* links_of(Simplex simplex, intp width) noexcept nogil:
    """What lies opposite each vertex, and then the next simplex in its bucket."""
    return <Simplex*>(rows_of(simplex, width) + width + 1)


cdef inline double* margins_of(Simplex simplex, intp width) noexcept nogil:
    """For a vertex that faces the hull: no row has a weight there under minus this."""
    return <double*>(links_of(simplex, width) + width + 2)


cdef inline Simplex* verdict_of(Simplex simplex, intp width) noexcept nogil:
    """SURE if it answers the queries that land in it, or else where they go on to."""
    return <Simplex*>(margins_of(simplex, width) + width + 1)


cdef inline Simplex follow(Simplex* place) noexcept nogil:
    return <Simplex>atomic_load(<void**>place, ACQUIRE)


cdef inline bint is_simplex(Simplex link) noexcept nogil:
    return <size_t>link > SURE


cdef inline intp cell_of(Mesh mesh, const double* query, intp width) noexcept nogil:
    cdef intp j, cell = 0
    cdef double along
    for j in range(width):
        along = (query[j] - mesh.low[j]) * mesh.density[j]
        cell = cell * mesh.side + <intp>min(max(along, 0.0), mesh.side - 1.0)
    return cell


cdef inline intp weigh(Simplex simplex, const double* query, double* weights,
                       intp width) noexcept nogil:
    """Write the query's affine weights, and return the vertex that has the least."""
    cdef intp i, j, lightest = 0
    cdef double weight, least, rest = 1
    for i in range(1, width + 1):
        weight = 0
        for j in range(width):
            weight += gradient_of(simplex, i, width)[j] * (query[j] - simplex[j])
        weights[i] = weight
        rest -= weight
    least = weights[0] = rest
    for i in range(1, width + 1):
        lightest = i if weights[i] < least else lightest
        least = min(weights[i], least)
    return lightest
