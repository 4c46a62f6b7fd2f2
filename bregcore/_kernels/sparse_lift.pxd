# One sparse row's share of an estimate, with the bound on its rounding.
#
# This is the lift of lift.pyx, about a mass of 0 and a pivot that is the same in every column.
# Write u = f + δu and v = g + δv, where f and g are the lifted fills. Then ⟨u, v⟩ is
# ⟨δu, δv⟩ + f · Σv + Σδu · g: a product over the shared columns, and two that only smoothing needs.
# A row's δ comes in *parts*, one after another: one for each value that a single column lifts to.

from libc.math cimport INFINITY, fabs, isinf
from libc.string cimport memset

from bregcore._kernels.arrays cimport as_row, intp
from bregcore._kernels.form cimport UNIT_ROUNDOFF, Form, Offset
from bregcore._kernels.merge cimport Entries, measure_arrays
from bregcore._kernels.parallel cimport blocks_of
from bregcore._kernels.simd cimport (
    LANES, first_lanes, less, load_part, splat, store, store_part, total, vabs, vd, where)

cdef extern from *:
    # A row that lifts to more could overflow in a product, so it is always measured instead.
    const double LARGEST "1e140"
    # A smaller δ is raised to this, so that neither a product nor its rounding error underflows.
    const double SMALLEST "1e-140"

cdef enum:
    MOST_PARTS = 2


cdef struct Recipe:
    intp width
    int parts
    bint smoothed
    double gamma  # the relative rounding of a row's offset plus that of a pair's sum
    double overlap  # as in `Frame`: what the two sides' offsets count once too often
    const double* zeros  # this and `pivots` are as long as any row
    const double* pivots


cdef struct LiftedRow:
    double offset, slack
    double size  # at least Σ|u| and Σ|δu|
    double fills[MOST_PARTS]  # f. A pole stands as zero
    double sums[MOST_PARTS]  # Σδu


cdef inline Offset lift_values(Form form, const Recipe* recipe, const double* values, intp count,
                               bint second, double* out) noexcept nogil:
    return form.lift(as_row(values), count, second, recipe.zeros, recipe.pivots, out)


cdef inline LiftedRow lift_row(Form form, const Recipe* recipe, Entries row, bint second,
                               double* out) noexcept nogil:
    """Write the row's δ."""
    cdef LiftedRow lifted = _bare(0, 0)
    cdef intp j, p, n_absent = recipe.width - row.count
    cdef vd gap, gaps, sizes
    cdef Offset absent = lift_values(form, recipe, &row.fill, 1, second, out)
    for p in range(recipe.parts):
        lifted.fills[p] = 0 if isinf(out[p]) and not recipe.smoothed else out[p]
    cdef Offset stored = lift_values(form, recipe, row.values, row.count, second, out)
    for p in range(recipe.parts):
        gaps = sizes = splat(0)
        for j from 0 <= j < row.count by LANES:
            gap = load_part(out + p * row.count + j, row.count - j)
            sizes += vabs(gap)
            gap = where(first_lanes(row.count - j), gap - lifted.fills[p], splat(0))
            gaps += gap
            gap = where(less(vabs(gap), splat(SMALLEST)), splat(SMALLEST), gap)
            store_part(out + p * row.count + j, gap, row.count - j)
        lifted.size += total(sizes) + recipe.width * fabs(lifted.fills[p])
        lifted.sums[p] = total(gaps)
    cdef double weight = stored.weight + n_absent * absent.weight + recipe.overlap
    lifted.offset = stored.value + n_absent * absent.value - recipe.overlap / 2
    # Raising moves each δ of the other row by at most twice SMALLEST.
    lifted.slack = recipe.gamma * weight + 4 * SMALLEST * (lifted.size + row.count * SMALLEST)
    if weight < LARGEST and lifted.size < LARGEST:
        return lifted
    return _unusable(out, recipe.parts * row.count)


cdef inline LiftedRow halve_row(Form form, const Recipe* recipe, Entries row,
                                double* out) noexcept nogil:
    """For a Jensen form, write two other parts: the halves, and F of each.

    J(x, y) = J(x, 0) + J(0, y) − Σ [F(x/2 + y/2) − F(x/2) − F(y/2)] over the shared columns. The
    brackets are positive and add up to at most the two offsets, so adding them costs one unit of
    the offsets per entry. Each is rounded by at most 16 units of its entries' weights,
    2 (|F(x/2)| + x/2), where the second part covers the logarithm's error near 1.
    """
    cdef intp j, n = row.count
    cdef vd weights = splat(0)
    for j from 0 <= j < n by LANES:
        store(out + j, 0.5 * load_part(row.values + j, n - j))
    form.midpoints(<vd*>out, blocks_of(n, LANES), recipe.zeros, 1, <vd*>(out + n))
    for j from 0 <= j < n by LANES:
        weights += load_part(out + j, n - j) + vabs(load_part(out + n + j, n - j))
    cdef double weight = 2 * total(weights)
    cdef double offset = measure_arrays(form, row.values, recipe.zeros, n)
    if weight < LARGEST:
        return _bare(offset, recipe.gamma * offset + 32 * UNIT_ROUNDOFF * weight)
    return _unusable(out, 2 * n)


cdef inline LiftedRow _unusable(double* out, intp count) noexcept nogil:
    """A row about which nothing is known, but for the columns that it stores."""
    cdef intp j
    for j in range(count):
        out[j] = SMALLEST
    return _bare(0, INFINITY)


cdef inline LiftedRow _bare(double offset, double slack) noexcept nogil:
    cdef LiftedRow lifted
    memset(&lifted, 0, sizeof(LiftedRow))
    lifted.offset, lifted.slack = offset, slack
    return lifted
