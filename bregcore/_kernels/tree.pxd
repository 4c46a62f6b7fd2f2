from libc.stdint cimport int32_t

from bregcore._kernels.arrays cimport Matrix, Row, entry, intp

cdef enum:
    MAX_DEPTH = 128  # no leaf lies this deep, so a fixed stack serves any walk
    COPIES = -1  # as a node's axis: all its rows are the same
    OVERLAP = -2  # as a node's axis: no column separates its children


cdef struct Node:
    intp left, right  # −1 in a leaf. Children come after their parent, and the root is node 0
    intp parent
    intp start  # its rows are start .. start + size; −1 if updates have scattered them
    intp size  # may be 0 after removals, and then the box is inside out
    intp least_id
    double cut  # the left child's rows are <= cut in column `axis`, and the right child's >= cut
    int32_t axis
    int32_t room  # the rows that a leaf can hold where it is


cdef struct Layout:
    Node* nodes
    double* boxes  # per node, the least of each column of its rows, then the greatest
    intp* ids  # by position
    Matrix rows  # prepared, in the order of the leaves
    intp columns  # how many leading columns are the point itself


cdef class Tree:
    cdef Layout layout
    cdef readonly object nodes, boxes, rows, ids


cdef void refit_upward(const Layout* tree, intp index) noexcept nogil
cdef intp position_of(const Layout* tree, intp leaf, intp id) noexcept nogil
cdef intp drop_row(const Layout* tree, intp leaf, intp id) noexcept nogil


cdef inline double* lower_of(const Layout* tree, intp index) noexcept nogil:
    return tree.boxes + 2 * index * tree.rows.width


cdef inline double* upper_of(const Layout* tree, intp index) noexcept nogil:
    return lower_of(tree, index) + tree.rows.width


cdef inline Node leaf_of(intp parent, intp start, intp size) noexcept nogil:
    return Node(-1, -1, parent, start, size, 0, 0, OVERLAP, <int32_t>size)


cdef inline double _remoteness(const Layout* tree, intp index, Row row) noexcept nogil:
    """The distance to a node's box, in L1. A little of that to its middle settles ties."""
    cdef intp j
    cdef double below, above, remoteness = 0
    for j in range(tree.columns):
        below = lower_of(tree, index)[j] - entry(row, j)
        above = entry(row, j) - upper_of(tree, index)[j]
        remoteness += max(below, above, 0.0) + 0.01 * max(below - above, above - below)
    return remoteness


cdef inline bint leans_right(const Layout* tree, const Node* node, Row row) noexcept nogil:
    """Whether a row belongs with an inner node's right child rather than its left."""
    if node.axis >= 0:
        return entry(row, node.axis) > node.cut
    if node.axis == COPIES or not (tree.nodes[node.left].size and tree.nodes[node.right].size):
        return tree.nodes[node.right].least_id < tree.nodes[node.left].least_id
    return _remoteness(tree, node.right, row) < _remoteness(tree, node.left, row)
