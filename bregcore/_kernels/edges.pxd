# What the spanning tree kernels share. Edges are ordered by weight, then by their lower and higher
# row. No two are equal in that order, so there is one minimum spanning tree, however it is found.

from bregcore._kernels.arrays cimport Matrix, Row, entry, intp, repeated, row_of, rows_at
from bregcore._kernels.form cimport Form


cdef struct Ends:
    intp low, high


cdef inline intp find_root(intp* parents, intp node) noexcept nogil:
    """The root of a node in a union-find forest, halving the path on the way."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


cdef inline int weigh(Form form, const Matrix* rows, intp row, const intp* others, intp count,
                      double* out) except -1 nogil:
    """The weights of the edges from one row to some others. With no form, rows are distances."""
    cdef intp t
    cdef Row distances = row_of(rows, row)
    if form is not None:
        return form.measure(repeated(rows, row), rows_at(rows, others), count, out)
    for t in range(count):
        out[t] = entry(distances, others[t])
    return 0
