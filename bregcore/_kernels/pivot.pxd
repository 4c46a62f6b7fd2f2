from bregcore._kernels.arrays cimport intp
from bregcore._kernels.entries cimport Entry
from bregcore._kernels.face cimport Face
from bregcore._kernels.parallel cimport Job
from bregcore._kernels.sphere cimport Cloud, Pool, Sphere


cdef struct Walker:
    # One thread's state. The face and the target are measured from the sphere's origin.
    int thread
    Face face
    Sphere sphere
    Pool pool
    intp batch  # the rows that join the pool at a time
    Entry* found
    double* query
    double* target
    double* slope  # of the sphere that a second, finer walk is measured from
    double* simplex  # for one that the mesh has no room for
    const double* noise  # each column's error beyond its last digit
    bint project
    double flatness  # a gap under this share of the extent is not worth a sliver
    double covered  # the pool has every row within this distance of the query
    double extent  # of all the vertices that the walk has held
    double distance  # from the face to the target
    double tolerance  # the distance that rounding can account for


cdef class Pivoting(Job):
    cdef Cloud cloud
    cdef intp width

    cdef char* _lay_out(self, Walker* walker, char* memory) noexcept nogil
    cdef int solve(self, Walker* walker) except -1 nogil
    cdef int search(self, Walker* walker) except -1 nogil
    cdef int _settle(self, Walker* walker) except -1 nogil
    cdef int _walk(self, Walker* walker, Entry met) except -1 nogil
    cdef void _aim(self, Walker* walker) noexcept nogil
    cdef intp _recruit(self, Walker* walker) except -1 nogil
    cdef intp _enlist_intruders(self, Walker* walker) except -1 nogil


cdef inline bint arrived(const Walker* walker) noexcept nogil:
    return walker.distance <= walker.tolerance
