"""What a kernel knows of a divergence. Algorithms call these methods and nothing else.

A form reads prepared rows (see `Divergence.prepare`). Its *raw* value is the divergence before the
square root, if it takes one; filters and bounds work in raw units.

A *strip* is LANES rows, transposed: column j is the vector strip[j], with a row in each lane.
A *packet* is PACKET queries, transposed: column j is the two vectors packet[2j] and packet[2j + 1].
A packet that is at most half full passes n_vectors = 1, and only the first of each two is used.
"""

from libc.math cimport NAN

from bregcore._kernels.simd cimport splat


cdef class Form:

    def screen(self, rows, center):
        """A `Screen` that reads these dense rows in place, if there is one for this form."""
        return None

    def sharpened(self):
        """The same form with a costlier lift, if there is one with `low` closer to `high`."""
        return self

    cdef intp columns(self, intp width) noexcept nogil:
        """How many leading columns of a prepared row are the point itself."""
        return width

    cdef int measure(self, Picks x, Picks y, intp count, double* out) except -1 nogil:
        """out[t] = D(x[t], y[t]) by the direct form: the value that every search is defined by."""
        raise NotImplementedError

    cdef void tile(self, const vd* packet, int n_vectors, Picks y, intp count,
                   vd* out) noexcept nogil:
        """out[2t], out[2t + 1] = the raw form from each query to y[t], summed left to right."""

    cdef void bound(self, const vd* packet, int n_vectors, const double* lower,
                    const double* upper, intp width, vd* out) noexcept nogil:
        """out[0], out[1] <= the raw form from each query to any row in the box, up to rounding."""
        out[0] = splat(0)
        out[1] = splat(0)

    cdef intp lifted_width(self, intp width) noexcept nogil:
        return width

    cdef Offsets lift_strip(self, const vd* strip, intp width, bint second, const vd* mass,
                            const vd* pivot, vd* out) noexcept nogil:
        """Write u and return a, or for the second argument v and b, of the lift a + b − ⟨u, v⟩.

        `mass` and `pivot` hold, in every lane, the prepared rows on which points and gradients are
        centred. `out` has room for `width` more vectors, as scratch.
        """
        return Offsets(splat(NAN), splat(NAN), splat(NAN))

    cdef void strip_slopes(self, const vd* x, const vd* y, intp width, vd* out) noexcept nogil:
        """out = ∇F(x) − ∇F(y), without cancellation, for a form that has a generator."""

    cdef Offset lift(self, Row row, intp width, bint second, const double* mass,
                     const double* pivot, double* out) noexcept nogil:
        """`lift_strip` for one row of any length, such as the stored entries of a sparse one."""
        return Offset(NAN, NAN)

    cdef void slopes(self, Row x, Row y, intp width, double* out) noexcept nogil:
        """`strip_slopes` for one pair of rows."""

    cdef void midpoints(self, const vd* strips, intp n_strips, const double* half, intp width,
                        vd* out) noexcept nogil:
        """out[s] = F(x/2 + y/2), for each strip of halved rows and one lane, `half`, of another."""
