from bregcore._kernels.arrays cimport carve_bytes, intp
from bregcore._kernels.simd cimport LANES, load, store


cdef struct Face:
    intp width
    intp stride  # the width, rounded up to whole registers
    intp size  # its vertices: 1 to width + 1
    intp* rows  # which stored row each vertex is
    double* corners  # their coordinates
    double* weights  # of the face's point that is nearest the target
    double* residual  # from that point to the target
    double* basis  # Q, a vector for each edge
    double* factor  # R, a column for each edge
    double* trial
    double* spare


cdef char* lay_out_face(Face* face, intp width, char* memory) noexcept nogil
cdef void add_vertex(Face* face, intp row) noexcept nogil
cdef void approach(Face* face, const double* target) noexcept nogil
cdef void affine_weights(const Face* face, double* along) noexcept nogil


cdef inline intp padded(intp n) noexcept nogil:
    return (n + LANES - 1) // LANES * LANES


cdef inline double* carve(char** memory, intp n) noexcept nogil:
    return <double*>carve_bytes(memory, n * sizeof(double))


cdef inline double* corner(const Face* face, intp i) noexcept nogil:
    return face.corners + i * face.stride


cdef inline void add_scaled(double* out, const double* a, double scale, const double* b,
                            intp stride) noexcept nogil:
    """out = a + scale · b."""
    cdef intp j
    for j from 0 <= j < stride by LANES:
        store(out + j, load(a + j) + scale * load(b + j))


cdef inline void set_scaled(double* out, double scale, const double* a, intp stride) noexcept nogil:
    cdef intp j
    for j from 0 <= j < stride by LANES:
        store(out + j, scale * load(a + j))
