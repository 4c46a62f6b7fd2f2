"""The arrays of a binary tree over prepared rows, whichever way it was constructed.

Rows are stored leaf after leaf, so a node's rows are one range, until updates scatter them. Each
node has the box around its rows, which every divergence can bound. tree.pxd describes the fields.
"""

import numpy as np

from libc.math cimport INFINITY, log2
from libc.stdint cimport INT64_MAX
from libc.string cimport memcpy, memmove

from bregcore._kernels.arrays cimport (
    Matrix, address, as_matrix, doubles, entries, indices, intp, row_of)
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport LANES, load_part, prefetch, splat, store_part, vd, vmax, vmin

NODE = np.dtype([(name, np.int64) for name in "left right parent start size least_id".split()]
                + [("cut", np.float64), ("axis", np.int32), ("room", np.int32)])
DEEPEST = MAX_DEPTH - 1

cdef enum:
    TASK_VALUES = 1 << 16
    LOOKAHEAD = 16  # rows being fetched while one is copied
    SPARE_HEIGHT = 4  # levels that a subtree may have beyond twice those of a balanced one
    # `outline` stops here. Median splits add under 48 levels more, for any rows that fit in memory.
    OUTLINE_DEPTH = 64


cdef class Tree:
    """A view of the four arrays, which may have unused space at their ends."""

    def __init__(self, nodes, boxes, rows, ids, intp columns):
        self.nodes, self.boxes, self.rows, self.ids = nodes, boxes, rows, ids
        self.layout = Layout(<Node*>address(nodes), doubles(boxes), indices(ids), as_matrix(rows),
                             columns)

    @staticmethod
    def fitted(nodes, rows, ids, intp columns, order=None):
        """The tree with these links and ranges, over a copy rows[order], or else `rows` itself."""
        stored = rows
        if order is not None:
            stored = np.empty((len(order), rows.shape[1]), rows.dtype)
            ids = order if ids is None else ids[order]
        cdef Tree tree = Tree(nodes, np.empty((len(nodes), 2, rows.shape[1])), stored, ids, columns)
        _FitLeaves(tree, rows, order).run()
        cdef intp index
        for index in reversed(range(len(nodes))):
            if tree.layout.nodes[index].left >= 0:
                _fit(&tree.layout, index)
        return tree

    @property
    def columns(self):
        return self.layout.columns

    def __len__(self):
        return self.layout.nodes[0].size

    def node_labels(self, row_labels):
        """For each node, the label that all its rows share, or −1. Labels go by position."""
        labels = np.full(len(self.nodes), -1, np.int64)
        _label(&self.layout, 0, indices(row_labels), indices(labels))
        return labels

    # These two are for a tree whose inner nodes are all marked as scattered.

    def add(self, rows, intp i, intp id):
        """Put rows[i] in its leaf. Returns that leaf and the position, or −1 if it is full."""
        cdef Matrix source = as_matrix(rows)
        cdef Node* node = self.layout.nodes
        if source.stride != self.layout.rows.stride or source.width != self.layout.rows.width:
            raise TypeError("these rows do not fit the tree")
        while node.left >= 0:
            node = &self.layout.nodes[
                node.right if leans_right(&self.layout, node, row_of(&source, i)) else node.left]
        cdef intp leaf = node - self.layout.nodes, at = node.start + node.size
        if node.size >= node.room:
            return leaf, -1
        memcpy(<char*>row_of(&self.layout.rows, at).data, row_of(&source, i).data, source.stride)
        self.layout.ids[at] = id
        node.size += 1
        refit_upward(&self.layout, leaf)
        return leaf, at

    def drop(self, intp leaf, intp id):
        """Remove a row from the leaf that holds it. Returns the position that has changed."""
        return drop_row(&self.layout, leaf, id)

    def scapegoat(self, intp leaf, intp leaf_size):
        """The leaf's lowest ancestor that is too tall above it for its size, or else the leaf."""
        cdef intp height = 0, index = leaf
        while index >= 0:
            if height > SPARE_HEIGHT + 2 * log2(1 + <double>self.layout.nodes[index].size
                                                / leaf_size):
                return index
            height, index = height + 1, self.layout.nodes[index].parent
        return leaf


cdef class _FitLeaves(Job):
    cdef Layout tree
    cdef Matrix source
    cdef const intp* order
    cdef intp n_nodes, block

    def __init__(self, Tree tree, source, order):
        self.tree, self.source, self.order = tree.layout, as_matrix(source), indices(order)
        self.n_nodes = len(tree.nodes)
        cdef intp values = tree.rows.size + 1
        self.block = blocks_of(self.n_nodes, blocks_of(values, TASK_VALUES))
        self.plan(blocks_of(self.n_nodes, self.block), values + 5.0 * len(tree), 0)

    cdef int task(self, intp block, int thread) except -1 nogil:
        cdef intp index, i, last = self.tree.rows.n - 1
        cdef const Node* node
        for index in range(block * self.block, min((block + 1) * self.block, self.n_nodes)):
            node = &self.tree.nodes[index]
            if node.left >= 0:
                continue
            for i in range(node.start, node.start + (node.size if self.order else 0)):
                prefetch(row_of(&self.source, self.order[min(i + LOOKAHEAD, last)]).data)
                memcpy(<char*>row_of(&self.tree.rows, i).data,
                       row_of(&self.source, self.order[i]).data, self.source.stride)
            _fit(&self.tree, index)
        return 0


cdef void _fit(const Layout* tree, intp index) noexcept nogil:
    """Work out a node's box, least id and cut: a leaf's from its rows, others' from children."""
    cdef Node* node = &tree.nodes[index]
    cdef intp i, j, width = tree.rows.width
    cdef double* lower = lower_of(tree, index)
    cdef double* upper = upper_of(tree, index)
    cdef vd x, least, greatest
    for j from 0 <= j < width by LANES:
        if node.left < 0:
            least, greatest = splat(INFINITY), splat(-INFINITY)
            for i in range(node.start, node.start + node.size):
                x = entries(row_of(&tree.rows, i), j, width)
                least, greatest = vmin(least, x), vmax(greatest, x)
        else:
            least = vmin(load_part(lower_of(tree, node.left) + j, width - j),
                         load_part(lower_of(tree, node.right) + j, width - j))
            greatest = vmax(load_part(upper_of(tree, node.left) + j, width - j),
                            load_part(upper_of(tree, node.right) + j, width - j))
        store_part(lower + j, least, width - j)
        store_part(upper + j, greatest, width - j)

    cdef intp least_id = INT64_MAX
    node.axis = OVERLAP
    if node.left < 0:
        for i in range(node.start, node.start + node.size):
            least_id = min(least_id, tree.ids[i])
    else:
        least_id = min(tree.nodes[node.left].least_id, tree.nodes[node.right].least_id)
        node.size = tree.nodes[node.left].size + tree.nodes[node.right].size
        _find_cut(tree, node)
    node.least_id = least_id
    for j in range(width):
        if lower[j] != upper[j]:
            return
    node.axis = COPIES


cdef void refit_upward(const Layout* tree, intp index) noexcept nogil:
    while index >= 0:
        _fit(tree, index)
        index = tree.nodes[index].parent


cdef intp position_of(const Layout* tree, intp leaf, intp id) noexcept nogil:
    """Where a row is, given the leaf that holds it."""
    cdef intp at = tree.nodes[leaf].start
    while tree.ids[at] != id:
        at += 1
    return at


cdef intp drop_row(const Layout* tree, intp leaf, intp id) noexcept nogil:
    """Remove a row from the leaf that holds it. The leaf's last moves to the position returned."""
    cdef Node* node = &tree.nodes[leaf]
    cdef intp at = position_of(tree, leaf, id), last = node.start + node.size - 1
    memmove(<char*>row_of(&tree.rows, at).data, row_of(&tree.rows, last).data, tree.rows.stride)
    tree.ids[at] = tree.ids[last]
    node.size -= 1
    refit_upward(tree, leaf)
    return at


cdef void _find_cut(const Layout* tree, Node* node) noexcept nogil:
    """Of the columns that separate the children, take the one in which they span the most."""
    cdef intp j, low, high, left = node.left, right = node.right
    cdef int _side
    cdef double span, widest = 0
    if not (tree.nodes[left].size and tree.nodes[right].size):
        return
    low, high = left, right
    for _side in range(2):
        for j in range(tree.columns):
            if upper_of(tree, low)[j] < lower_of(tree, high)[j]:
                span = upper_of(tree, high)[j] - lower_of(tree, low)[j]
                if span > widest:
                    widest, node.axis, node.left, node.right = span, <int>j, low, high
                    node.cut = 0.5 * upper_of(tree, low)[j] + 0.5 * lower_of(tree, high)[j]
        low, high = right, left


cdef intp _label(const Layout* tree, intp index, const intp* row_labels, intp* out) noexcept nogil:
    cdef const Node* node = &tree.nodes[index]
    cdef intp i, label = -1
    if node.left >= 0:
        label = _label(tree, node.left, row_labels, out)
        if label != _label(tree, node.right, row_labels, out):
            label = -1
    elif node.size:
        label = row_labels[node.start]
        for i in range(node.start, node.start + node.size):
            label = label if row_labels[i] == label else -1
    out[index] = label
    return label


cdef struct Outline:
    const Node* source
    Node* nodes
    intp* order
    intp* stack
    intp n_nodes, n_rows, leaf_size


def outline(nodes, intp root, intp leaf_size):
    """New nodes for the hierarchy under `root`, and the old position of each of its rows.

    Every node gets one range of rows. Empty leaves go, and a subtree that is small enough, or that
    lies too deep, becomes a leaf. Only links, sizes and the leaves' starts are read.
    """
    cdef const Node* source = <Node*>address(nodes)
    order = np.empty(source[root].size, np.int64)
    result = np.empty(min(len(nodes), 2 * len(order) + 1), NODE)
    stack = np.empty(len(nodes), np.int64)
    cdef Outline state = Outline(source, <Node*>address(result), indices(order), indices(stack),
                                 1, 0, leaf_size)
    with nogil:
        _outline(&state, root, 0, -1, 0)
    return result[:state.n_nodes].copy(), order


cdef void _outline(Outline* state, intp old, intp new, intp parent, int depth) noexcept nogil:
    cdef const Node* source = state.source
    cdef const Node* node = &source[old]
    cdef intp i, left = state.n_nodes, pending = 1
    while node.left >= 0 and not (source[node.left].size and source[node.right].size):
        node = &source[node.left if source[node.left].size else node.right]
    state.nodes[new] = leaf_of(parent, state.n_rows, node.size)
    if node.left >= 0 and node.size > state.leaf_size and depth < OUTLINE_DEPTH:
        state.nodes[new].left, state.nodes[new].right = left, left + 1
        state.n_nodes += 2
        _outline(state, node.left, left, new, depth + 1)
        _outline(state, node.right, left + 1, new, depth + 1)
        return
    state.stack[0] = node - source
    while pending:
        pending -= 1
        node = &source[state.stack[pending]]
        if node.left >= 0:
            state.stack[pending], state.stack[pending + 1] = node.right, node.left
            pending += 2
        else:
            for i in range(node.size):
                state.order[state.n_rows + i] = node.start + i
            state.n_rows += node.size
