from bregcore._kernels.arrays cimport intp

cdef extern from * nogil:
    intp fetch_and_add "__sync_fetch_and_add" (intp* counter, intp amount)


cdef class Job:
    cdef readonly int n_threads
    cdef intp n_tasks
    cdef double next_poll
    cdef bint stopped
    cdef object memory, interruption
    cdef char* scratch_start
    cdef intp scratch_bytes

    cdef int plan(self, intp n_tasks, double nanoseconds, intp scratch_bytes) except -1
    cdef int run(self) except -1
    cdef int task(self, intp index, int thread) except -1 nogil
    cdef void* scratch(self, int thread) noexcept nogil
    cdef int poll(self, int thread) except -1 nogil


cpdef int max_threads() noexcept
cdef bint abandoned() noexcept nogil


cdef inline intp blocks_of(intp n, intp size) noexcept nogil:
    """How many blocks of this size cover n items."""
    return (n + size - 1) // size
