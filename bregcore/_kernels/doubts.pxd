# Labelling by the direct form, for the rows that a filter leaves in doubt.
#
# Pairs of a row and a centre wait to be measured together. A row's centres must come in ascending
# order, so that a tie goes to the lowest. A row that is at inf from them all keeps the label −1.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from bregcore._kernels.arrays cimport Matrix, intp, rows_at
from bregcore._kernels.form cimport Form

cdef enum:
    MOST_ROWS = 4096  # in a task
    MOST_PAIRS = 2048  # per call of the form, which costs sparse rows O(d) for each centre in it


cdef struct Doubts:
    const Matrix* all_rows
    const Matrix* all_centers
    int32_t* labels
    intp start  # the task's first row
    intp count  # of pairs
    intp n_unreached  # rows that were put in doubt and have no label yet
    intp rows[MOST_PAIRS]
    intp centers[MOST_PAIRS]
    double least[MOST_ROWS]


cdef inline void open_doubts(Doubts* doubts, const Matrix* rows, const Matrix* centers,
                             int32_t* labels, intp start) noexcept nogil:
    doubts.all_rows, doubts.all_centers, doubts.labels = rows, centers, labels
    doubts.start, doubts.count, doubts.n_unreached = start, 0, 0


cdef inline void doubt_row(Doubts* doubts, intp row) noexcept nogil:
    """Call this before any of the row's pairs."""
    doubts.labels[row], doubts.least[row - doubts.start] = -1, INFINITY
    doubts.n_unreached += 1


cdef inline bint doubt_pair(Doubts* doubts, intp row, intp center) noexcept nogil:
    """Add a pair, and return whether it is time to `settle`."""
    doubts.rows[doubts.count], doubts.centers[doubts.count] = row, center
    doubts.count += 1
    return doubts.count == MOST_PAIRS


cdef inline int settle(Doubts* doubts, Form form) except -1 nogil:
    """Measure the pairs that wait."""
    cdef double values[MOST_PAIRS]
    cdef intp t, row
    cdef int32_t better
    if doubts.count:
        form.measure(rows_at(doubts.all_rows, doubts.rows),
                     rows_at(doubts.all_centers, doubts.centers), doubts.count, values)
    for t in range(doubts.count):
        row = doubts.rows[t]
        better = values[t] < doubts.least[row - doubts.start]
        doubts.n_unreached -= better & (doubts.labels[row] < 0)
        doubts.labels[row] += better * (doubts.centers[t] - doubts.labels[row])
        doubts.least[row - doubts.start] = min(doubts.least[row - doubts.start], values[t])
    doubts.count = 0
    return 0
