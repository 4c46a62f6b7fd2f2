from bregcore._kernels.arrays cimport Picks, intp
from bregcore._kernels.form cimport Form


cdef int measure_sparse(Form form, Form raw, Picks x, Picks y, intp count,
                        double* out) except -1 nogil
