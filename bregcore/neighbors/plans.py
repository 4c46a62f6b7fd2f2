"""Which way to search: by measuring, by the lift, by an inverted index or by a tree.

No choice here changes an answer. Times are one thread's, in nanoseconds, fitted to measurements.
"""

from math import log2

import numpy as np

from bregcore._kernels.balls import SquarelessForm
from bregcore._kernels.collect import Nearest
from bregcore._kernels.form import Form
from bregcore._kernels.pairwise import measure_pairs
from bregcore._kernels.parallel import max_threads
from bregcore._kernels.walk import walk
from bregcore._rows.inverted import index_pays
from bregcore.divergences import Array, Divergence, get_divergence
from bregcore.neighbors.constructions import build_tree

# Adding up the columns of a pair. From this many queries on, they share that as a packet.
_SUM, _QUERIES_PER_SUM = 2.5, 3
# Fitting a frame and lifting a row, each at all and per column. A column takes measurements too.
_FRAME, _FRAME_COLUMN = 20_000, 100
_LIFT, _LIFT_COLUMN, _MEASUREMENTS_PER_LIFT = 5, 0.4, 1.3
# The lifted filter, per pair and per column of a pair. Fewer queries than a packet take as long.
_FILTER, _FILTER_COLUMN, _PACKET = 0.04, 0.01, 16
# A Jensen form's filter is loose on zeros, so there it costs this many times as much.
_LOOSE_ON_ZEROS = 7
# Taking a row into a neighbour list.
_HIT = 12
# Building a tree, at all, per row and level, and per byte; and a query's way down it.
_TREE, _TREE_LEVEL, _TREE_BYTE, _DESCENT = 25_000, 3, 0.2, 60
# Gathering rows that fill more than any cache takes this many times as long per byte.
_CACHE_BYTES, _UNCACHED = 1 << 27, 5

# Threads share out the rows if queries are too few to go round. So they do if one group holds all
# queries, and lifting the rows outweighs a list for each part: from so many rows a neighbour.
_QUERIES_PER_THREAD, _ONE_GROUP, _ROWS_PER_LISTED = 16, 256, 32
_PART = 100_000  # of measuring, which repays a thread and the merging of its lists
# Up to this time per pair, a tree's leaves are quicker to measure than to filter.
_CHEAP_PAIR = 0.45
# With fewer rows than this, a walk reaches most of them.
_FEWEST_ROWS, _ROWS_PER_NEIGHBOR = 96, 4
# Even uniform rows prune well once each column is split about twice, give or take this many levels.
_STRUCTURE_BITS = 2
# Otherwise a tree is built only if the scan takes this many times as long, and a trial goes well.
_SCANS_AT_RISK = 4
# A tree on one row in 16 was measured to prune about as the whole one does. Queries walk in groups,
# so a walk gains nothing on the scan when each of them reaches more than this share of the rows.
_TRIAL_STRIDE, _TRIAL_LEAF_SIZE, _TRIAL_QUERIES, _MOST_REACHED = 16, 32, 3, 0.6
# The Euclidean distances whose squares leave room to prune by, and the rows that are worth a look.
_LEAST_SQUARED, _GREATEST_SQUARED, _ROWS_TO_LOOK_AT = 1e-135, 1e145, 256


def lift_pays(rows: Array, queries: Array, k: int, form: Form) -> bool:
    """Whether a scan for k rows a query is quicker with the lift than by measuring every pair."""
    (n, width), m = rows.shape, len(queries)
    pair = form.cost * width
    measuring = n * (m * pair + _SUM * min(m, _QUERIES_PER_SUM))
    if not form.liftable or measuring < _FRAME:
        return False
    lift = _LIFT + _LIFT_COLUMN * width + _MEASUREMENTS_PER_LIFT * pair
    # A query is lifted and then transposed, and what it finds is still measured.
    lifting = _FRAME + _FRAME_COLUMN * width + n * lift + m * (2 * lift + k * pair)
    return lifting + n * max(m, _PACKET) * (_FILTER + _FILTER_COLUMN * width) < measuring


def uses_index(queries: Array, rows: Array, divergence: Divergence) -> bool:
    """Whether dense rows have so many zeros that a scan goes through an inverted index."""
    looseness = _LOOSE_ON_ZEROS if divergence.form.has_midpoints else 1
    return index_pays(queries, rows, divergence, looseness * _FILTER_COLUMN)


def parts_for(rows: Array, queries: Array, k: int, divergence: Divergence) -> int:
    """The number of ranges of rows that a scan gives to different threads."""
    n, m = len(rows), len(queries)
    if (worth := int(m * rows.size * divergence.form.cost / _PART)) < 2:
        return 1
    threads = max_threads()
    few = m < max(_QUERIES_PER_THREAD * threads, min(_ONE_GROUP, n / (_ROWS_PER_LISTED * k)))
    if not few or uses_index(queries, rows, divergence):
        return 1
    return max(1, min(threads, n // k, worth))


def form_for(rows: Array, divergence: Divergence) -> Form:
    """The form by which to search a tree of these rows."""
    if len(rows) < _ROWS_TO_LOOK_AT or divergence != get_divergence("euclidean"):
        return divergence.form
    typical = sorted(measure_pairs(divergence.form, rows[:9], rows[-9:]))[4]
    if not typical or _LEAST_SQUARED < typical < _GREATEST_SQUARED:
        return divergence.form
    return SquarelessForm(divergence.form, get_divergence("chebyshev").form)


def tree_wants_lift(form: Form, width: int) -> bool:
    """Not for cheap pairs, nor on a line, where neighbours are too close for float32 to rank."""
    cheap = width == 1 or form.cost * width <= _CHEAP_PAIR
    return form.liftable and not (form.columnwise and cheap)


def default_leaf_size(form: Form, width: int) -> int:
    """Leaves that cost about as much to visit as to bound. A search may stop above them."""
    if not tree_wants_lift(form, width):
        return 32
    pair = form.cost * width  # a bound costs a packet of these
    return 128 if pair < 1.5 else 256 if pair < 4 else 512


def tree_pays(rows: Array, queries: Array, k: int, divergence: Divergence) -> bool:
    """Whether to build a tree for these queries alone."""
    form, (n, width), m = divergence.form, rows.shape, len(queries)
    if not form.bounded or n < _FEWEST_ROWS + _ROWS_PER_NEIGHBOR * k:
        return False
    pair = _FILTER + width * (_FILTER_COLUMN if form.liftable else form.cost)
    # A scan meets rows in no order, so about k log n of them enter a list for a while.
    saved = m * (n * pair + _HIT * k * log2(n / k) - _DESCENT)
    per_byte = _TREE_BYTE * (_UNCACHED if rows.nbytes > _CACHE_BYTES else 1)
    build = _TREE + _TREE_LEVEL * n * log2(n) + per_byte * rows.nbytes
    sure_to_prune = 2 * width < log2(n) + _STRUCTURE_BITS
    margin = 1 if sure_to_prune else _SCANS_AT_RISK
    if saved < margin * build or uses_index(queries, rows, divergence):
        return False
    return sure_to_prune or prunes_a_sample(rows, queries, k, divergence)


def prunes_a_sample(rows: Array, queries: Array, k: int, divergence: Divergence) -> bool:
    """Whether a tree on a few of the rows spares any of a few queries much of the work."""
    tree = build_tree(rows[1::_TRIAL_STRIDE].copy(), divergence, "kd", _TRIAL_LEAF_SIZE)
    # Even places, so that if the queries are the rows, none finds itself in the sample.
    for i in 2 * (np.arange(_TRIAL_QUERIES) * len(queries) // (2 * _TRIAL_QUERIES)):
        found = Nearest(divergence.form, queries[i : i + 1], tree.rows, 1 + k // _TRIAL_STRIDE)
        if walk(tree, found, counting=True)[1] < _MOST_REACHED * len(tree):
            return True
    return False
