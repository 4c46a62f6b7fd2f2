from bregcore._kernels.arrays cimport intp
from bregcore._kernels.entries cimport Entry
from bregcore._kernels.face cimport padded
from bregcore._kernels.simd cimport LANES, vd
from bregcore._kernels.tree cimport Layout
from bregcore._kernels.vectors cimport dot


cdef struct Sphere:
    # A row's offset y from `origin` has the power height(y) − ⟨slope, y⟩ − level, which is negative
    # inside, and the rate ⟨direction, y⟩ − plane. A step of t takes t · rate off every power.
    intp width
    const double* tilt  # height(y) = stretch · ‖y‖² − ⟨tilt, y⟩², which is at least ‖y‖²
    double stretch
    double* origin
    double* slope  # twice the centre
    double* direction  # a unit vector, or zero
    double level, plane
    double ahead  # a step can only meet rows with a greater rate
    double behind  # rows with no greater rate are of no account, even inside
    double reach  # the longest step


cdef struct Pool:
    # The rows that a walk chooses from. The last strip is filled up with copies.
    vd* strips
    intp* rows  # their positions in the tree
    intp size, capacity
    vd* heights  # if not NULL, these stand in for the rows' own: see `measure_finely`


cdef class Cloud:
    cdef Layout tree
    cdef const vd* strips
    cdef const double* tilt
    cdef const double* spans  # of the bulk
    cdef object sample  # of the rows, with each column sorted
    cdef object bulk  # the least and greatest of the sample's middle four fifths, free of outliers
    cdef object arrays

    cdef intp nearest(self, const Sphere* sphere, intp k, Entry* found) noexcept nogil
    cdef intp intruders(self, const Sphere* sphere, const Pool* pool, intp k,
                        Entry* found) noexcept nogil
    cdef void offset(self, intp row, const double* origin, double* out) noexcept nogil
    cdef int enlist(self, Pool* pool, intp row) except -1 nogil


cdef Entry first_met(const Sphere* sphere, const Pool* pool) noexcept nogil
cdef intp count_within(const Sphere* sphere, const Pool* pool, double power) noexcept nogil
cdef Entry measure_finely(const Sphere* sphere, Pool* pool) noexcept nogil


cdef inline double height(const Sphere* sphere, const double* y) noexcept nogil:
    cdef double lean = dot(sphere.tilt, y, padded(sphere.width))
    return sphere.stretch * dot(y, y, padded(sphere.width)) - lean * lean


cdef inline double* column_of(const vd* strips, intp row, intp width) noexcept nogil:
    """A row's first coordinate. The others follow LANES apart."""
    return <double*>(strips + row // LANES * width) + row % LANES
