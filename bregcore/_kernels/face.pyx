"""A simplex of any dimension that gains and loses vertices, and its nearest point to a target.

Vectors are padded with zeros to whole registers. The edges from vertex 0 are kept as a thin QR
factorisation, which a change of one vertex updates in O(size · width).
"""

from libc.math cimport sqrt
from libc.string cimport memmove, memset

from bregcore._kernels.simd cimport vd
from bregcore._kernels.vectors cimport dot


cdef char* lay_out_face(Face* face, intp width, char* memory) noexcept nogil:
    """Point the face into zeroed memory, and return where its share ends."""
    face.width, face.stride, face.size = width, padded(width), 0
    face.rows = <intp*>carve(&memory, width + 1)
    face.weights = carve(&memory, width + 1)
    face.trial = carve(&memory, width + 1)
    face.residual = carve(&memory, width)
    face.spare = carve(&memory, width)
    face.corners = carve(&memory, (width + 1) * face.stride)
    face.basis = carve(&memory, width * face.stride)
    face.factor = carve(&memory, width * face.stride)
    return memory


cdef inline void _resolve(const Face* face, const double* vector, double* along) noexcept nogil:
    cdef intp i
    for i in range(face.size - 1):
        along[i] = dot(face.basis + i * face.stride, vector, face.stride)


cdef inline void _deflate(const Face* face, double* vector, const double* along) noexcept nogil:
    cdef intp i, j
    cdef vd rest
    for j from 0 <= j < face.stride by LANES:
        rest = load(vector + j)
        for i in range(face.size - 1):
            rest -= along[i] * load(face.basis + i * face.stride + j)
        store(vector + j, rest)


cdef void _orthogonalize(Face* face, double* vector, double* along) noexcept nogil:
    """Remove a vector's parts `along` the basis. A second pass removes the first one's rounding."""
    cdef intp i
    _deflate(face, vector, along)
    _resolve(face, vector, face.trial)
    _deflate(face, vector, face.trial)
    for i in range(face.size - 1):
        along[i] += face.trial[i]


cdef void add_vertex(Face* face, intp row) noexcept nogil:
    """Take in the next corner, which the caller has written, and which is off the face's flat."""
    cdef intp last = face.size - 1
    cdef double* edge
    cdef double* column
    if face.size:
        edge, column = face.basis + last * face.stride, face.factor + last * face.stride
        add_scaled(edge, corner(face, face.size), -1, face.corners, face.stride)
        _resolve(face, edge, column)
        _orthogonalize(face, edge, column)
        column[last] = sqrt(dot(edge, edge, face.stride))
        set_scaled(edge, 1 / column[last], edge, face.stride)
    face.rows[face.size], face.weights[face.size] = row, 0
    face.size += 1


cdef void _drop_vertex(Face* face, intp vertex) noexcept nogil:
    cdef intp stride = face.stride, n_edges = face.size - 2, gap = max(vertex - 1, 0)
    cdef intp i, j
    cdef double cosine, sine, length
    cdef double* pair
    cdef vd upper, lower
    face.size -= 1
    for i in range(vertex, face.size):
        face.rows[i], face.weights[i] = face.rows[i + 1], face.weights[i + 1]
    memmove(corner(face, vertex), corner(face, vertex + 1),
            (face.size - vertex) * stride * sizeof(double))
    if vertex == 0:  # edges now start at the end of the first one
        for i in range(1, n_edges + 1):
            face.factor[i * stride] -= face.factor[0]
    memmove(face.factor + gap * stride, face.factor + (gap + 1) * stride,
            (n_edges - gap) * stride * sizeof(double))

    # The columns that moved have an entry below the diagonal, which a Givens rotation clears.
    for i in range(gap, n_edges):
        pair = face.factor + i * stride + i
        length = sqrt(pair[0] * pair[0] + pair[1] * pair[1])
        cosine, sine = pair[0] / length, pair[1] / length
        for j in range(i, n_edges):
            pair = face.factor + j * stride + i
            pair[0], pair[1] = cosine * pair[0] + sine * pair[1], cosine * pair[1] - sine * pair[0]
        pair = face.basis + i * stride
        for j from 0 <= j < stride by LANES:
            upper, lower = load(pair + j), load(pair + stride + j)
            store(pair + j, cosine * upper + sine * lower)
            store(pair + stride + j, cosine * lower - sine * upper)


cdef void affine_weights(const Face* face, double* along) noexcept nogil:
    """Turn a vector's parts along the basis into its multiples of the edges, in place."""
    cdef intp i, j
    cdef double multiple
    cdef const double* column
    for j in range(face.size - 2, -1, -1):
        column = face.factor + j * face.stride
        multiple = along[j] / column[j]
        along[j] = multiple
        for i in range(j):
            along[i] -= multiple * column[i]


cdef void approach(Face* face, const double* target) noexcept nogil:
    """Move the weights towards the target, dropping each vertex whose weight reaches zero.

    This is the minor cycle of Wolfe's algorithm. It ends at the target's projection on the flat of
    the vertices that are left, with no negative weight.
    """
    cdef intp i, leaving
    cdef double step, ratio
    while True:
        add_scaled(face.residual, target, -1, face.corners, face.stride)
        _resolve(face, face.residual, face.spare)
        for i in range(1, face.size):
            face.trial[i] = face.spare[i - 1]
        affine_weights(face, face.trial + 1)
        face.trial[0] = 1
        for i in range(1, face.size):
            face.trial[0] -= face.trial[i]

        leaving, step = -1, 2
        for i in range(face.size):
            if face.trial[i] < 0:
                ratio = face.weights[i] / (face.weights[i] - face.trial[i])
                if ratio < step:
                    leaving, step = i, ratio
        if leaving < 0:
            break
        for i in range(face.size):
            face.weights[i] = max(0, face.weights[i] + step * (face.trial[i] - face.weights[i]))
        _drop_vertex(face, leaving)

    for i in range(face.size):
        face.weights[i] = face.trial[i]
    if face.size > face.width:
        memset(face.residual, 0, face.stride * sizeof(double))
    else:
        _orthogonalize(face, face.residual, face.spare)
