# What the spanning tree kernels share. Edges are ordered by weight, then by their lower and higher
# row. No two are equal in that order, so there is one minimum spanning tree, however it is found.

from libc.stdint cimport int32_t

from bregcore._kernels.arrays cimport (
    Matrix, Row, as_matrix, entry, intp, repeated, row_of, rows_at)
from bregcore._kernels.form cimport Form


ctypedef fused node_t:
    int32_t
    intp


cdef struct Ends:
    intp low, high


cdef inline Ends ends_of(intp a, intp b) noexcept nogil:
    return Ends(min(a, b), max(a, b))


cdef inline intp find_root(node_t* parents, intp node) noexcept nogil:
    """The root of a node in a union-find forest, halving the path on the way."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


cdef inline Matrix as_source(rows):
    """Prepared rows or square distances as they are, and condensed distances as one row."""
    return as_matrix(rows[None] if len(rows.shape) == 1 else rows)


cdef inline int weigh(Form form, const Matrix* source, intp n, intp row, const intp* others,
                      intp count, double* out) except -1 nogil:
    """The weights of the edges from one of n rows to some others. With no form they are stored."""
    cdef intp t, low
    cdef Row stored = row_of(source, row if source.n == n else 0)
    if form is not None:
        return form.measure(repeated(source, row), rows_at(source, others), count, out)
    if source.n == n:
        for t in range(count):
            out[t] = entry(stored, others[t])
    else:
        for t in range(count):
            low = min(row, others[t])
            out[t] = entry(stored, (low * (2 * n - 5 - low) >> 1) + others[t] + row - 1)
    return 0
