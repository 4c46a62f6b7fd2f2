# What the spanning tree kernels share. Edges are ordered by weight, then by their lower and higher
# row. No two are equal in that order, so there is one minimum spanning tree, however it is found.

from bregcore._kernels.arrays cimport intp


cdef struct Edge:
    double weight
    intp low, high


cdef inline Edge edge(double weight, intp a, intp b) noexcept nogil:
    return Edge(weight, min(a, b), max(a, b))


cdef inline bint lighter(Edge a, Edge b) noexcept nogil:
    if a.weight != b.weight:
        return a.weight < b.weight
    return a.low < b.low or (a.low == b.low and a.high < b.high)


cdef inline intp find_root(intp* parents, intp node) noexcept nogil:
    """The root of a node in a union-find forest, halving the path on the way."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node
